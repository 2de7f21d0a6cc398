"""Lesson 05's widgets: a model's errors, and the effect of a threshold."""

from collections.abc import Sequence
from textwrap import fill

import numpy as np
from PIL import Image, ImageOps
from sklearn.metrics import confusion_matrix, precision_recall_curve

from amsa_lib.course.plots import draw_thumbnail
from amsa_lib.course.widgets import Blitter, InteractiveImage, create_dropdown, create_slider
from amsa_lib.evaluation.report import Report
from amsa_lib.visualization.drawing import add_title, make_grid
from amsa_lib.visualization.style import BASELINE_COLOR, ERROR_COLOR, StyledFigure, apply_style

THUMBNAIL_SIZE = 300, 230


def draw_examples(report: Report, indices: Sequence[int]) -> Image.Image:
    """Draw the rows `indices` of `report`, each below its correct, false and missed labels."""
    images = []
    captions = []
    for index in indices:
        labels = report.labels[index]
        predicted = report.predicted_labels[index]
        masks = {"correct": labels & predicted, "false": ~labels & predicted, "missed": labels & ~predicted}
        lines = []
        for outcome, mask in masks.items():
            names = ", ".join(np.compress(mask, report.record.categories))
            lines.append(fill(f"{outcome}: {names or '-'}", 36))
        captions.append("\n".join(lines))
        thumbnail = draw_thumbnail(report.annotations.iloc[index], *THUMBNAIL_SIZE)
        images.append(ImageOps.pad(thumbnail, THUMBNAIL_SIZE, color="white", centering=(0, 0)))
    return add_title(make_grid(images, captions), f"From {report.data_description}")


def explore_errors(report: Report) -> InteractiveImage:
    """Show three samples of `report` at any percentile of the ranking by Jaccard index."""
    ranking = np.argsort(-report.jaccard, kind="stable").tolist()
    last_start = max(len(ranking) - 3, 0)

    def render(percentile: int) -> Image.Image:
        """Three people from one position in the ranking by Jaccard index."""
        start = last_start * percentile // 100
        return draw_examples(report, ranking[start : start + 3])

    return InteractiveImage(render, percentile=create_slider("best to worst", 0, 0, 100, 1))


@apply_style
def explore_threshold(report: Report) -> InteractiveImage:
    """Show one category's precision-recall curve in `report`, and the point that a threshold gives."""
    figure = StyledFigure(7, 3.8)
    axes = figure.add_subplot(xlabel=f"recall, on {report.data_description}", ylabel="precision")
    title = axes.set_title("Counts")
    (curve,) = axes.step([0, 1], [0, 1], where="post", label="every threshold")  # this sets the axis limits
    (point,) = axes.plot([], "o", color=ERROR_COLOR, markersize=10, label="your threshold")
    chance_line = axes.axhline(color=BASELINE_COLOR, linestyle="--", label="the label's rate")
    figure.legend(loc="outside right center")
    blitter = Blitter(figure, [title, curve, point, chance_line])

    def render(category: str, threshold: float) -> Image.Image:
        """One category's precision-recall curve, and the precision and recall of a threshold."""
        labels = report.annotations[category].to_numpy(bool)
        scores = report.predictions[category]
        precisions, recalls, _ = precision_recall_curve(labels, scores)
        curve.set_data(recalls, precisions)
        chance_line.set_ydata([labels.mean()])

        _, fp, fn, tp = confusion_matrix(labels, scores >= threshold, labels=[False, True]).ravel()
        title.set_text(f"{category}, at {threshold:.2f}: TP {tp}, FP {fp}, FN {fn}")
        precision = tp / (tp + fp) if tp + fp else np.nan  # undefined if nobody is predicted
        point.set_data([tp / (tp + fn)], [precision])
        return blitter.render()

    categories = list(report.categories.query("positives > 0").index)
    return InteractiveImage(
        render,
        category=create_dropdown("category", categories, "Happiness"),
        threshold=create_slider("threshold", 0.5, 0, 1, 0.01),
    )
