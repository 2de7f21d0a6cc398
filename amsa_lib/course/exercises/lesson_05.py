"""Lesson 05's exercises: the solution and the check of each."""

from collections.abc import Callable

import numpy as np
from sklearn.metrics import f1_score

from amsa_lib.course.checks import Answer, Exercise, IncorrectAnswerError, assert_result, is_close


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
    expected = compute_average_precision(labels, scores)
    assert_result(
        answer(labels.copy(), scores.copy()),
        expected,
        "60 people with distinct scores",
        (compute_average_precision(labels, -scores), "Rank the highest score first."),
        (expected * labels.mean(), "Divide by the number of positives, not of people."),
        (100 * expected, "Return a fraction, not a percentage."),
    )
    for tied_scores in (scores.round(1), np.ones(60)):
        if not is_close(
            answer(labels.copy(), tied_scores.copy()), compute_average_precision(labels, tied_scores)
        ):
            raise IncorrectAnswerError(
                "Tied people pass a threshold together. For tied scores, AP is incorrect."
            )
    assert_result(answer(np.zeros(60, bool), scores), np.nan, "no positive", (0, "AP is undefined there."))


def compute_macro_f1(labels: np.ndarray, predicted_labels: np.ndarray) -> float:
    """Return the mean F1 of the categories that have a positive, from bool arrays (N, K)."""
    true_positives = (labels & predicted_labels).sum(axis=0)
    errors = (labels != predicted_labels).sum(axis=0)  # FP + FN
    f1 = 2 * true_positives / (2 * true_positives + errors).clip(min=1)
    return f1[labels.any(axis=0)].mean()


def check_macro_f1(answer: Answer) -> None:
    rng = np.random.default_rng(0)
    all_labels = rng.random((80, 5)) < [0.6, 0.3, 0.1, 0.1, 0]  # the fifth category has no positive
    all_predicted = rng.random((80, 5)) < np.where(all_labels, 0.8, 0.2)
    all_predicted[:, 3] = False  # the fourth is never predicted
    for count in (3, 4, 5):
        labels = all_labels[:, :count]
        predicted = all_predicted[:, :count]
        category_f1 = f1_score(labels, predicted, average=None)
        assert_result(
            answer(labels.copy(), predicted.copy()),
            compute_macro_f1(labels, predicted),
            f"80 people and {count} categories",
            (
                f1_score(labels, predicted, average="micro"),
                "That is micro F1. Compute an F1 for each category first.",
            ),
            (compute_macro_f1(labels.T, predicted.T), "Count over the people, for each category."),
            (category_f1.mean(), "Exclude a category with no positive from the mean."),
            (category_f1[:3].mean(), "A category never predicted has an F1 of 0."),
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
        indices = np.concatenate([members[index] for index in drawn])
        resampled_scores.append(metric(indices))
    estimate = metric(np.arange(len(groups)))
    margin = 1.96 * np.std(resampled_scores)
    return estimate - margin, estimate + margin


def check_bootstrap_interval(answer: Answer) -> None:
    """Test the indices that `answer` passes to the metric, so that any use of the generator is accepted."""
    group_indices = np.arange(70) % 30  # 70 people, of whom the first 30 are one from each image
    groups = np.char.mod("image_%d.jpg", group_indices)
    values = 20 + np.random.default_rng(0).exponential(10, 70)
    resamples = []  # how often each person was drawn
    resampled_scores = []

    def compute_metric(indices: np.ndarray) -> float:
        score = np.unique(values[indices]).sum() / len(indices)  # biased under resampling, as AP is
        draw_counts = np.bincount(indices, minlength=70)
        if (draw_counts != 1).any():  # otherwise these are the original rows
            resamples.append(draw_counts)
            resampled_scores.append(score)
        return score

    actual = answer(compute_metric, groups.copy(), 400, 1)
    counts = np.array(resamples)
    if counts.max(initial=0) < 2:
        raise IncorrectAnswerError("Draw with replacement, and keep every repeat of an image.")
    if len(counts) != 400:
        raise IncorrectAnswerError(f"For resample_count=400, `metric` got {len(counts)} resamples.")
    image_counts = counts[:, :30]
    if (counts != image_counts[:, group_indices]).any():
        raise IncorrectAnswerError("Draw whole images, each with all of its people.")
    if (image_counts.sum(axis=1) != 30).any():
        raise IncorrectAnswerError("Draw as many images as there are distinct images.")
    if len(np.unique(counts, axis=0)) != 400:
        raise IncorrectAnswerError("The resamples repeat. Create the generator only once.")
    margin = 1.96 * np.std(resampled_scores)
    if not np.array_equal(answer(compute_metric, groups, 400, 1), actual):
        raise IncorrectAnswerError("One `seed` must give one interval.")
    if not is_close(actual, [values.mean() - margin, values.mean() + margin]):
        raise IncorrectAnswerError(
            "Return (low, high): the metric of the original rows, minus and plus 1.96 standard deviations."
        )


EXERCISES = [
    Exercise(compute_average_precision, check_average_precision),
    Exercise(compute_macro_f1, check_macro_f1),
    Exercise(compute_bootstrap_interval, check_bootstrap_interval),
]
