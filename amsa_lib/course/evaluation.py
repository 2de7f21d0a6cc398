"""Lesson 05: its plots, widgets, solutions and checks."""

from collections.abc import Callable, Mapping, Sequence
from textwrap import fill

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from sklearn.calibration import calibration_curve
from sklearn.metrics import f1_score, precision_recall_curve

from amsa_lib.course.checks import Answer, Exercise, IncorrectAnswerError, assert_result, is_close
from amsa_lib.course.lesson import load_published_scores
from amsa_lib.course.plots import draw_thumbnail, plot_bars
from amsa_lib.course.widgets import Blitter, Explorer, create_dropdown, create_slider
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


def explore_errors(report: Report) -> Explorer:
    """Show three samples of `report` at any percentile of the ranking by Jaccard index."""
    ranking = np.argsort(-report.jaccard, kind="stable").tolist()

    def render(percentile: int) -> Image.Image:
        """Three people from one position in the ranking by Jaccard index."""
        start = round(percentile / 100 * max(len(ranking) - 3, 0))
        return draw_examples(report, ranking[start : start + 3])

    return Explorer(render, percentile=create_slider("best to worst", 0, 0, 100, 1))


@apply_style
def explore_threshold(report: Report) -> Explorer:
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
    return Explorer(render, category=category, threshold=create_slider("threshold", 0.5, 0, 1, 0.01))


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


def compute_average_precision(labels: np.ndarray, scores: np.ndarray) -> float:
    """Return the mean of the precision at each positive, or NaN if there is none."""
    if not labels.any():
        return np.nan
    is_predicted = scores >= scores[labels, None]  # a row for each positive's threshold, with its ties
    precisions = (is_predicted & labels).sum(axis=1) / is_predicted.sum(axis=1)
    return precisions.mean()


def check_average_precision(answer: Answer) -> None:
    rng = np.random.default_rng(0)
    scores = rng.random(60)
    labels = rng.random(60) < scores**2
    assert_result(
        answer(labels.copy(), scores.copy()),
        expected := compute_average_precision(labels, scores),
        "60 people with distinct scores",
        (compute_average_precision(labels, -scores), "Rank the highest score first."),
        (expected * labels.mean(), "Divide by the number of positives, not of people."),
        (100 * expected, "Return a fraction, not a percentage."),
    )
    for tied in (scores.round(1), np.full(60, 0.5)):
        actual, expected = answer(labels.copy(), tied.copy()), compute_average_precision(labels, tied)
        assert_result(actual, expected, "tied scores", (actual, "Tied people pass a threshold together."))
    assert_result(answer(np.zeros(60, bool), scores), np.nan, "no positive", (0, "AP is undefined there."))


def compute_macro_f1(labels: np.ndarray, predicted_labels: np.ndarray) -> float:
    """Return the mean F1 of the categories that have a positive, from bool arrays (N, K)."""
    true_positives = (labels & predicted_labels).sum(axis=0)
    errors = (labels != predicted_labels).sum(axis=0)  # FP + FN
    f1 = 2 * true_positives / (2 * true_positives + errors).clip(min=1)
    return f1[labels.any(axis=0)].mean()


def check_macro_f1(answer: Answer) -> None:
    rng = np.random.default_rng(0)
    labels = rng.random((80, 5)) < [0.6, 0.3, 0.1, 0.1, 0]
    predicted = (labels ^ (rng.random((80, 5)) < 0.2)) & [True, True, True, False, True]
    for count in (3, 4, 5):  # the fourth category is never predicted, and the fifth has no positive
        pair = labels[:, :count], predicted[:, :count]
        assert_result(
            answer(pair[0].copy(), pair[1].copy()),
            compute_macro_f1(*pair),
            f"80 people and {count} categories",
            (f1_score(*pair, average="micro"), "That is micro F1. Compute an F1 for each category first."),
            (compute_macro_f1(pair[0].T, pair[1].T), "Count over the people, for each category."),
            (f1_score(*pair, average="macro"), "Exclude a category with no positive from the mean."),
            (compute_macro_f1(labels[:, :3], predicted[:, :3]), "A category never predicted has an F1 of 0."),
        )


def compute_bootstrap_interval(
    metric: Callable[[np.ndarray], float], groups: np.ndarray, resample_count: int, seed: int
) -> tuple[float, float]:
    """Return the 95% confidence interval of `metric(indices)`, by resampling whole `groups`."""
    rng = np.random.default_rng(seed)
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    resampled_scores = []
    for _ in range(resample_count):
        drawn = rng.choice(len(members), size=len(members), replace=True)
        resampled_scores.append(metric(np.concatenate([members[index] for index in drawn])))
    estimate, margin = metric(np.arange(len(groups))), 1.96 * np.std(resampled_scores)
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
    margin = 1.96 * np.std([score for _, score in resamples])
    hint = "Center it on the metric of the original rows, with 1.96 standard deviations on each side."
    assert_result(actual, values.mean() + np.array([-margin, margin]), "30 images", (actual, hint))


EXERCISES = [
    Exercise(compute_average_precision, check_average_precision),
    Exercise(compute_macro_f1, check_macro_f1),
    Exercise(compute_bootstrap_interval, check_bootstrap_interval),
]
