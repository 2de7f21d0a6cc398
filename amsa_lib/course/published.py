"""Charts of a report beside the published scores, for lessons 05 and 09."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from amsa_lib.course.lesson import load_published_scores
from amsa_lib.datasets.statistics import load_emotic_statistics
from amsa_lib.datasets.table import PRACTICE_SET, get_dataset_name, has_official_splits
from amsa_lib.evaluation.report import Report
from amsa_lib.visualization.style import BASELINE_COLOR, TERTIARY_COLOR, TEXT_COLOR, StyledFigure, apply_style

# Of 7,280. Published scores also omit a few people: the most widely used conversion keeps 7,203.
MIN_OFFICIAL_TEST_COUNT = 7200
CHANCE_STYLE: dict[str, Any] = {"color": TEXT_COLOR, "linestyle": "--", "linewidth": 1}


def is_official_test_split(report: Report) -> bool:
    """Return whether `report` covers EMOTIC's whole test split, as the published scores do."""
    test_count = report.annotations["split"].eq("test").sum()
    is_emotic = (
        has_official_splits(report.annotations) and get_dataset_name(report.annotations) != PRACTICE_SET
    )
    return is_emotic and bool(test_count >= MIN_OFFICIAL_TEST_COUNT)


def create_panels(figure: Figure, report: Report, **layout: Any) -> tuple[Axes, Axes]:
    """Return the axes for `report` and for the published scores: the same one, if they are comparable.

    Otherwise they are two rows, and `layout` goes to `Figure.subplots`.
    """
    if is_official_test_split(report):
        axes = figure.subplots()
        axes.set_title(f"Ours, on {report.data_description}, and the published scores")
        return axes, axes
    axes, published_axes = figure.subplots(2, **layout)
    figure.suptitle(
        "The panels are not comparable: ours is not from EMOTIC's whole test split", weight="bold"
    )
    axes.set_title(f"Ours, on {report.data_description}")
    published_axes.set_title("Published, on full EMOTIC")
    return axes, published_axes


@apply_style
def plot_test_map(reports: Mapping[str, Report]) -> Figure:
    """Plot the mAP of `reports`, which cover the same people, with 95% intervals and the published mAP."""
    report = next(iter(reports.values()))
    scores = pd.DataFrame({name: reports[name].summary.loc["mAP"] for name in reports}).T
    published = load_published_scores("map")["map"].sort_values(ascending=False)

    figure = StyledFigure(9.5, 6)
    axes, published_axes = create_panels(figure, report, height_ratios=[len(reports), len(published)])
    published_bars = published_axes.barh(published.index, published, color=BASELINE_COLOR, alpha=0.5)
    published_axes.bar_label(published_bars, fmt="%.2f", padding=3)

    margins = scores["high"] - scores["score"]
    bars = axes.barh(
        scores.index, scores["score"], xerr=margins, color=TERTIARY_COLOR, label="ours, with 95% interval"
    )
    axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.axvline(scores["baseline"].iloc[0], label="random scores", **CHANCE_STYLE)
    if published_axes is not axes:
        published_axes.axvline(load_emotic_statistics().chance_map["test"], **CHANCE_STYLE)

    for panel in figure.axes:
        panel.set(xlabel="test mAP", xmargin=0.1)
    figure.legend(loc="outside lower center", ncols=2)
    return figure


@apply_style
def plot_test_ap(report: Report) -> Figure:
    """Plot the AP of `report` and the published AP by category, in order of frequency in EMOTIC."""
    order = load_emotic_statistics().counts["test"].sort_values(ascending=False).index
    table = report.categories.loc[order]
    published = load_published_scores("ap").loc[order]

    figure = StyledFigure(10, 6.5)
    axes, published_axes = create_panels(figure, report, sharex=True)
    axes.bar(order, table["random"], color=BASELINE_COLOR, alpha=0.4, label="random scores")
    errors = [table["ap"] - table["low"], table["high"] - table["ap"]]
    label = "ours, with 95% interval"
    axes.errorbar(order, table["ap"], errors, fmt="o", color=TEXT_COLOR, lw=1, ms=3, capsize=4, label=label)
    for method, marker in zip(published, "sv^D", strict=True):
        published_axes.plot(published[method], marker, label=method, ms=5)

    for panel in figure.axes:
        panel.set(ylabel="AP", ylim=(0, 105))
    published_axes.tick_params("x", rotation=90)
    figure.legend(loc="outside lower center", ncols=3)
    return figure
