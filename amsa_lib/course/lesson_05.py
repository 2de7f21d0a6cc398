"""Lesson 05: its plots, widgets."""

from collections.abc import Mapping, Sequence
from textwrap import fill

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve

from amsa_lib.course.lesson import load_published_scores
from amsa_lib.course.plots import draw_thumbnail, plot_bars
from amsa_lib.course.widgets import Blitter, InteractiveImage, create_dropdown, create_slider
from amsa_lib.datasets.statistics import load_emotic_statistics
from amsa_lib.evaluation.report import Report
from amsa_lib.visualization.drawing import add_title, make_grid
from amsa_lib.visualization.style import BASELINE_COLOR, ERROR_COLOR, PRIMARY_COLOR, StyledFigure, apply_style


def draw_examples(report: Report, indices: Sequence[int]) -> Image.Image:
    """Draw the rows `indices` of `report`, each below its correct, false and missed labels."""
    images, captions = [], []
    for index in indices:
        labels, predicted = report.labels[index], report.predicted_labels[index]
        masks = {"correct": labels & predicted, "false": ~labels & predicted, "missed": labels & ~predicted}
        names = {key: ", ".join(np.compress(mask, report.record.categories)) for key, mask in masks.items()}
        captions.append("\n".join(fill(f"{key}: {text or '-'}", 36) for key, text in names.items()))
        thumbnail = draw_thumbnail(report.annotations.iloc[index], 300, 230)
        images.append(ImageOps.pad(thumbnail, (300, 230), color="white", centering=(0, 0)))
    return add_title(make_grid(images, captions), f"From {report.data_description}")


def explore_errors(report: Report) -> InteractiveImage:
    """Show three samples of `report` at any percentile of the ranking by Jaccard index."""
    ranking = np.argsort(-report.jaccard, kind="stable").tolist()

    def render(percentile: int) -> Image.Image:
        """Three people from one position in the ranking by Jaccard index."""
        start = round(percentile / 100 * max(len(ranking) - 3, 0))
        return draw_examples(report, ranking[start : start + 3])

    return InteractiveImage(render, percentile=create_slider("best to worst", 0, 0, 100, 1))


@apply_style
def explore_threshold(report: Report) -> InteractiveImage:
    """Show one category's precision-recall curve in `report`, and the point that a threshold gives."""
    figure = StyledFigure(7, 3.8)
    axes = figure.add_subplot(ylabel="precision", xlim=(-0.02, 1.02), ylim=(0, 1.05))
    title = axes.set_title("Counts")
    axes.set_xlabel(f"recall, on {report.data_description}")
    (curve,) = axes.step([], [], where="post", label="every threshold")
    (point,) = axes.plot([], [], "o", color=ERROR_COLOR, ms=10, label="your threshold")
    chance_line = axes.axhline(0, color=BASELINE_COLOR, ls="--", label="the label's rate")
    figure.legend(loc="outside right center")
    blitter = Blitter(figure, [title, curve, point, chance_line])

    def render(category: str, threshold: float) -> Image.Image:
        """One category's precision-recall curve, and the precision and recall of a threshold."""
        labels, scores = report.annotations[category].to_numpy(bool), report.predictions[category].to_numpy()
        precision, recall, thresholds = precision_recall_curve(labels, scores)
        index, predicted = np.searchsorted(thresholds, threshold), scores >= threshold
        curve.set_data(recall, precision)
        point.set_data(recall[:-1][index : index + 1], precision[:-1][index : index + 1])
        chance_line.set_ydata([labels.mean()] * 2)
        masks = {"TP": labels & predicted, "FP": ~labels & predicted, "FN": labels & ~predicted}
        counts = ", ".join(f"{key} {mask.sum()}" for key, mask in masks.items())
        title.set_text(f"{category}, at {threshold:.2f}: {counts}")
        return blitter.render()

    category = create_dropdown("category", list(report.categories.query("positives > 0").index), "Happiness")
    return InteractiveImage(render, category=category, threshold=create_slider("threshold", 0.5, 0, 1, 0.01))


@apply_style
def plot_reliability(labels: np.ndarray, scores: Mapping[str, np.ndarray], title: str) -> Figure:
    """Plot a reliability diagram, with one curve for each array of `scores`. All categories are pooled."""
    figure = StyledFigure(7, 4.4)
    axes = figure.add_subplot(title=title, xlabel="mean score in the bin", ylabel="label rate in the bin")
    axes.plot([0, 1], [0, 1], color=BASELINE_COLOR, ls="--", label="perfect calibration")
    for (name, values), marker in zip(scores.items(), "os^", strict=False):
        rates, mean_scores = calibration_curve(labels.ravel(), values.ravel(), n_bins=8, strategy="uniform")
        axes.plot(mean_scores, rates, marker=marker, label=name)
    axes.legend(loc="upper left")
    return figure


@apply_style
def plot_coverage(intervals: Mapping[str, np.ndarray], true_value: float) -> Figure:
    """Plot each array (N, 2) of `intervals` in a panel. An interval that excludes `true_value` is red."""
    figure = StyledFigure(9.5, 3.4)
    for axes, name in zip(figure.subplots(1, len(intervals), sharey=True), intervals, strict=True):
        low, high = intervals[name].T
        is_covered = (low <= true_value) & (true_value <= high)
        axes.vlines(range(len(low)), low, high, np.where(is_covered, PRIMARY_COLOR, ERROR_COLOR), lw=1.5)
        axes.axhline(true_value, color=BASELINE_COLOR, ls="--")
        axes.set(title=f"{name}: {is_covered.mean():.0%} contain the true value", xlabel="simulated test set")
    figure.axes[0].set_ylabel("accuracy")
    return figure


def plot_published_map() -> Figure:
    """Plot the published mAP on full EMOTIC, beside that of random scores."""
    chance, published = load_emotic_statistics().chance_map["test"], load_published_scores("map")["map"]
    scores = {"random scores": chance, **published}
    return plot_bars(scores, "Published, on full EMOTIC", "test mAP", ["random scores"])
