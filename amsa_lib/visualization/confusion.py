"""The confusion matrix of a report."""

import seaborn as sns
from matplotlib.figure import Figure

from amsa_lib.evaluation.report import Report
from amsa_lib.visualization.drawing import transliterate_text
from amsa_lib.visualization.style import StyledFigure, apply_style


@apply_style
def plot_confusion(report: Report) -> Figure:
    """Plot `report.confusion`. A cell's color is its share of the row, so the diagonal shows each recall."""
    counts = report.confusion.rename(index=transliterate_text, columns=transliterate_text)
    side = 3 + 0.45 * len(counts)
    figure = StyledFigure(side + 1, side)
    axes = figure.add_subplot()
    shares = counts.div(counts.sum(axis=1).clip(lower=1), axis=0)
    sns.heatmap(
        shares, vmin=0, vmax=1, cmap="Purples", annot=counts, fmt="d", cbar=False, square=True, ax=axes
    )
    axes.tick_params("y", rotation=0)
    accuracy, majority = report.summary.loc["accuracy", ["score", "baseline"]]
    title = f"Accuracy {accuracy:.1f}% (the majority class: {majority:.1f}%)\non {report.data_description}"
    figure.suptitle(title, wrap=True)
    return figure
