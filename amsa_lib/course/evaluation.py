"""Lesson 05: its plots, widgets, solutions and checks."""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image, ImageDraw
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, f1_score, precision_recall_curve

from amsa_lib.course.checks import Answer, IncorrectAnswerError, assert_result, is_close
from amsa_lib.course.lesson import load_published_map
from amsa_lib.course.plots import (
    draw_thumbnail,
)
from amsa_lib.course.widgets import Blitter, Explorer, create_dropdown, create_slider
from amsa_lib.datasets.statistics import load_emotic_statistics
from amsa_lib.evaluation.report import Report, compute_interval
from amsa_lib.ops.metrics import find_best_constant_labels, jaccard_index, sample_bootstrap_weights
from amsa_lib.visualization.drawing import add_title, load_font, make_grid
from amsa_lib.visualization.style import (
    BASELINE_COLOR,
    ERROR_COLOR,
    PRIMARY_COLOR,
    SECONDARY_COLOR,
    TEXT_COLOR,
    StyledFigure,
    apply_style,
)

MAX_LABEL_LINES = 9


def draw_examples(report: Report, indices: Sequence[int]) -> Image.Image:
    """Draw the rows `indices` of `report` with their true and predicted labels. False positives are red."""
    categories, panels = report.record.categories, []
    for index in indices:
        row, predicted_labels = report.annotations.iloc[index], report.predictions["labels"][index]
        true_labels = [name for name in categories if row[name]]
        line_count = min(max(len(true_labels), len(predicted_labels)), MAX_LABEL_LINES)
        panel = Image.new("RGB", (296, 249 + 19 * line_count), "white")
        panel.paste(draw_thumbnail(row, 284, 220))
        draw = ImageDraw.Draw(panel)
        for x, heading, labels in [(0, "ground truth", true_labels), (146, "predicted", predicted_labels)]:
            if len(labels) > MAX_LABEL_LINES:
                labels = [*labels[: MAX_LABEL_LINES - 1], f"and {len(labels) - MAX_LABEL_LINES + 1} more"]
            draw.text((x, 226), heading, BASELINE_COLOR, load_font())
            for line, name in enumerate(labels):
                color = ERROR_COLOR if name in categories and name not in true_labels else TEXT_COLOR
                draw.text((x, 246 + 19 * line), name, color, load_font())
        panels.append(panel)
    captions = [f"Jaccard {report.jaccard[i]:.2f}, VAD MAE {report.mae[i]:.2f}" for i in indices]
    return add_title(make_grid(panels, captions), f"From {report.data_description}")


@apply_style
def plot_precision_recall(report: Report, categories: Sequence[str]) -> Figure:
    """Plot a precision-recall curve for each of `categories`, with its rate of positives as the baseline."""
    figure = StyledFigure(9.5, 3.4)
    for axes, name in zip(figure.subplots(1, len(categories), squeeze=False)[0], categories, strict=True):
        labels, scores = report.annotations[name].to_numpy(bool), report.predictions[name].to_numpy()
        precision, recall, _ = precision_recall_curve(labels, scores)
        axes.fill_between(recall, precision, step="post", color=PRIMARY_COLOR, alpha=0.15, lw=0)
        axes.step(recall, precision, where="post", color=PRIMARY_COLOR)
        axes.axhline(labels.mean(), color=BASELINE_COLOR, ls="--", label="the label's rate")
        title = f"{name}\nAP {report.categories['ap'][name]:.0f}, positives: {labels.sum()}"
        axes.set(title=title, xlabel="recall", xlim=(0, 1), ylim=(0, 1.03))
    figure.axes[0].set(ylabel="precision")
    figure.axes[0].legend(loc="lower left")
    figure.suptitle(report.data_description, x=0.01, ha="left")
    return figure


@apply_style
def plot_reliability(curves: Mapping[str, tuple[np.ndarray, np.ndarray]], title: str) -> Figure:
    """Plot a reliability diagram. Each of `curves` is its bins' label rates, then their mean scores."""
    figure = StyledFigure(7, 4.4)
    axes = figure.add_subplot(title=title, xlabel="mean score in the bin", ylabel="label rate in the bin")
    axes.plot([0, 1], [0, 1], color=BASELINE_COLOR, ls="--", label="perfect calibration")
    for (name, (label_rates, mean_scores)), marker in zip(curves.items(), cycle("os^")):
        axes.plot(mean_scores, label_rates, marker=marker, label=name)
    axes.legend(loc="upper left")
    return figure


@apply_style
def plot_published_map(results: pd.DataFrame) -> Figure:
    """Plot rows of `load_results("models")`, and the published mAP on full EMOTIC in a separate panel."""
    figure, table = StyledFigure(10, 3.8), load_published_map()
    years = table["year"].map(" ({:.0f})".format, na_action="ignore").fillna("")
    chance = load_emotic_statistics().chance_map["test"]
    published = pd.concat([pd.Series({"random scores": chance}), table["map"].set_axis(table.index + years)])
    recorded = pd.concat([pd.Series({"random scores": results["random_map"].iloc[0]}), results["map"]])
    panels = [
        (recorded, PRIMARY_COLOR, "Ours, on a partial copy of EMOTIC"),
        (published, SECONDARY_COLOR, "Published, on full EMOTIC"),
    ]
    for axes, (scores, color, title) in zip(figure.subplots(1, 2, sharex=True), panels, strict=True):
        colors = np.where(scores.index == "random scores", BASELINE_COLOR, color)
        axes.bar_label(axes.barh(scores.index, scores, 0.65, color=colors), fmt="%.1f", padding=3)
        axes.set(title=title, xlabel="test mAP", xlim=(0, 45), ylim=(len(published) - 0.5, -0.5))
    return figure


def fit_jaccard_thresholds(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return thresholds (K,) that raise the mean Jaccard index, by one pass of coordinate ascent.

    Lesson 05 uses it to show why models do not: on EMOTIC it gives nearly everyone the same labels.
    """
    lowest, highest = np.nextafter(scores.min(axis=0), 0), scores.max(axis=0)
    thresholds = np.where(find_best_constant_labels(labels), lowest, highest)
    for category in np.argsort(-labels.sum(axis=0), kind="stable"):
        predicted = scores > thresholds
        predicted[:, category] = False
        jaccard_without = jaccard_index(labels, predicted)
        predicted[:, category] = True
        gains = jaccard_index(labels, predicted) - jaccard_without
        candidates = np.append(np.quantile(scores[:, category], np.linspace(1, 0.02, 50)), lowest[category])
        thresholds[category] = candidates[((scores[:, category] > candidates[:, None]) @ gains).argmax()]
    return thresholds


@apply_style
def explore_threshold(report: Report) -> Explorer:
    """Show the score histograms of one category in `report`, and a threshold's precision and recall."""
    figure, bin_edges = StyledFigure(9, 3.8), np.linspace(0, 1, 41)
    left, right = figure.subplots(1, 2, width_ratios=[3, 2])
    histograms = [
        left.stairs(0 * bin_edges[1:], bin_edges, fill=True, color=color, alpha=0.6, label=label)
        for label, color in [("negatives", BASELINE_COLOR), ("positives", PRIMARY_COLOR)]
    ]
    threshold_line, title = left.axvline(0.5, color=ERROR_COLOR), left.set_title("Scores")
    left.set(xlabel=f"score, for {report.data_description}", ylabel="people (each group scaled)", yticks=[])
    left.set(xlim=(0, 1), ylim=(0, 1.3))
    legend = left.legend(ncols=2, loc="upper center", frameon=True, framealpha=1, edgecolor="white")
    (curve,) = right.plot([], [], color=PRIMARY_COLOR)
    (operating_point,) = right.plot([], [], "o", color=ERROR_COLOR, ms=10)
    right.set(xlabel="recall", ylabel="precision", xlim=(-0.03, 1.03), ylim=(0, 1.03))
    blitter = Blitter(figure, [*histograms, threshold_line, legend, title, curve, operating_point])

    def render(category: str, threshold: float) -> Image.Image:
        """One category's scores, and the precision and recall of a threshold on them."""
        index = report.record.categories.index(category)
        labels, scores = report.labels[:, index], report.scores[:, index]
        for histogram, mask in zip(histograms, [~labels, labels], strict=True):
            counts = np.histogram(scores[mask], bin_edges)[0]
            histogram.set_data(counts / counts.max(initial=1))
        true_positives, predicted_count = (
            labels[np.argsort(-scores)].cumsum(),
            int((scores > threshold).sum()),
        )
        recall, precision = true_positives / labels.sum(), true_positives / np.arange(1, len(labels) + 1)
        curve.set_data(recall, precision)
        operating_point.set_data(recall[:predicted_count][-1:], precision[:predicted_count][-1:])
        threshold_line.set_xdata([threshold] * 2)
        correct_count = labels[scores > threshold].sum()
        false_positives, false_negatives = predicted_count - correct_count, labels.sum() - correct_count
        title.set_text(f"{category}: TP {correct_count}, FP {false_positives}, FN {false_negatives}")
        return blitter.render()

    positive_counts = report.categories.query("positives > 0")["positives"]
    category = create_dropdown("category", list(positive_counts.index), positive_counts.nlargest(3).index[-1])
    return Explorer(render, category=category, threshold=create_slider("threshold", 0.5, 0, 1, 0.01))


def explore_errors(report: Report) -> Explorer:
    """Show three samples of `report` at any percentile of the ranking by Jaccard index or VAD error."""
    rankings = {"Jaccard": np.argsort(-report.jaccard, kind="stable"), "VAD error": np.argsort(report.mae)}

    def render(metric: str, percentile: int) -> Image.Image:
        """Three people from one position in the ranking."""
        start = round(percentile / 100 * max(len(report.annotations) - 3, 0))
        return draw_examples(report, rankings[metric][start : start + 3].tolist())

    return Explorer(
        render,
        metric=create_dropdown("rank by", list(rankings)),
        percentile=create_slider("best to worst", 100, 0, 100, 1),
    )


def check_average_precision(answer: Answer) -> None:
    rng = np.random.default_rng(0)
    scores = rng.random(60)
    labels = rng.random(60) < scores**2
    assert_result(
        answer(labels.copy(), scores.copy()),
        expected := average_precision_score(labels, scores),
        "60 people with distinct scores",
        (average_precision_score(labels, -scores), "Rank the highest score first."),
        (expected * labels.mean(), "Divide by the number of positives, not of people."),
        (100 * expected, "Return a fraction, not a percentage."),
    )
    for tied_scores in (scores.round(1), np.full(60, 0.5)):
        actual, expected = (
            answer(labels.copy(), tied_scores.copy()),
            average_precision_score(labels, tied_scores),
        )
        assert_result(actual, expected, "tied scores", (actual, "Tied people pass a threshold together."))
    actual = answer(np.zeros(60, bool), scores)
    assert_result(actual, np.nan, "labels with no positive", (0, "AP is undefined there."))


def check_calibration_curve(answer: Answer) -> None:
    rng = np.random.default_rng(0)
    for bin_count, scores, case in [
        (4, rng.random(200), "200 scores in 4 bins"),
        (5, rng.uniform(0.3, 0.7, 90), "5 bins, of which the first and the last are empty"),
        (3, np.append(rng.random(30), [0, 1]), "scores that include exactly 0 and 1"),
    ]:
        labels = rng.random(len(scores)) < scores**2
        assert_result(
            answer(labels.copy(), scores.copy(), n_bins=bin_count),
            expected := calibration_curve(labels, scores, n_bins=bin_count, strategy="uniform"),
            case,
            (expected[::-1], "Return the label rates first."),
            (calibration_curve(labels, scores, n_bins=bin_count, strategy="quantile"), "Use equal widths."),
        )


def check_macro_f1(answer: Answer) -> None:
    rng = np.random.default_rng(0)
    labels = rng.random((80, 5)) < [0.6, 0.3, 0.1, 0.1, 0]
    predicted = (labels ^ (rng.random((80, 5)) < 0.2)) & [True, True, True, False, True]
    for count, case in [
        (3, "80 people and 3 categories"),
        (4, "4 categories, of which one is never predicted"),
        (5, "5 categories, of which one has no positive"),
    ]:
        pair = labels[:, :count], predicted[:, :count]
        f1 = f1_score(*pair, average=None, zero_division=0)
        assert_result(
            answer(pair[0].copy(), pair[1].copy()),
            f1[:4].mean(),
            case,
            (f1_score(*pair, average="micro"), "That is micro F1. Compute an F1 for each category first."),
            (f1_score(*pair, average="samples", zero_division=0), "Count over people, for each category."),
            (f1.mean(), "Exclude a category with no positive from the mean."),
            (f1[:3].mean(), "A category with positives and no prediction has an F1 of 0."),
        )


def estimate_interval(
    metric: Callable[[np.ndarray], float], groups: np.ndarray, resample_count: int, seed: int
) -> tuple[float, float]:
    """The fallback for exercise 5.4: the 95% interval of `metric(indices)`, by resampling whole `groups`."""
    indices, counts = (
        np.arange(len(groups)),
        sample_bootstrap_weights(groups, resample_count, seed).astype(int),
    )
    estimate, margin = metric(indices), 1.96 * float(np.std([metric(indices.repeat(row)) for row in counts]))
    return estimate - margin, estimate + margin


def check_bootstrap_interval(answer: Answer) -> None:
    """Test the indices that `answer` passes to the metric, so that any use of the generator is accepted."""
    rng = np.random.default_rng(0)
    group_indices = rng.permutation(np.arange(30).repeat(rng.integers(1, 4, 30)))
    groups, values = np.char.mod("image_%d.jpg", group_indices), 20 + rng.exponential(10, len(group_indices))
    calls: list[tuple[np.ndarray, float]] = []  # each row's multiplicity, and the score

    def compute_metric(indices: np.ndarray) -> float:
        score = float(np.unique(values[indices]).sum() / len(indices))  # biased under resampling, as AP is
        calls.append((np.bincount(indices, minlength=len(groups)), score))
        return score

    actual = answer(compute_metric, groups.copy(), 400, 1)
    resamples = [(row, score) for row, score in calls if (row != 1).any()]
    counts = np.array([row for row, _ in resamples], int).reshape(-1, len(groups))
    group_counts = counts[:, np.unique(group_indices, return_index=True)[1]]
    for is_valid, hint in [
        (counts.max(initial=0) > 1, "Draw with replacement, and keep every repeat of an image."),
        (len(counts) == 400, f"For resample_count=400, `metric` got {len(counts)} resamples."),
        ((counts == group_counts[:, group_indices]).all(), "Draw whole images, each with all of its people."),
        ((group_counts.sum(axis=1) == 30).all(), "Draw as many images as there are distinct images."),
        (len(np.unique(counts, axis=0)) == 400, "The resamples repeat. Create the generator only once."),
        (is_close(answer(compute_metric, groups, 400, 1), actual), "One `seed` must give one interval."),
    ]:
        if not is_valid:
            raise IncorrectAnswerError(hint)
    _, low, high = compute_interval(np.array([values.mean(), *(score for _, score in resamples)]), np.inf)
    hint = "Center it on the metric of the original rows, with 1.96 standard deviations on each side."
    assert_result(actual, (low, high), "a metric on 30 images", (actual, hint))


CHECKS = [check_average_precision, check_calibration_curve, check_macro_f1, check_bootstrap_interval]
