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
