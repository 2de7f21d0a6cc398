"""Lesson 07's exercises: the solution and the check of each."""

import numpy as np
import pandas as pd

from amsa_lib.course.checks import Answer, Exercise, IncorrectAnswerError, assert_result


def compute_group_accuracies(labels: np.ndarray, predictions: np.ndarray, has_cue: np.ndarray) -> np.ndarray:
    accuracies = np.full((2, 2), np.nan)
    for label in (0, 1):
        for cue in (0, 1):
            in_group = (labels == label) & (has_cue == cue)
            if in_group.any():
                accuracies[label, cue] = (predictions[in_group] == label).mean()
    return accuracies


def check_group_accuracies(answer: Answer) -> None:
    labels, predictions, has_cue = np.random.default_rng(0).random((3, 200)) < 0.4
    for cue, case in [(has_cue, "200 random people"), (has_cue & labels, "people with one empty group")]:
        expected = compute_group_accuracies(labels, predictions, cue)
        assert_result(
            answer(labels.copy(), predictions.copy(), cue.copy()),
            expected,
            case,
            (expected.T, "The row is the label, and the column is the cue."),
            ([1 - expected[0], expected[1]], "Where the label is absent, a prediction of False is correct."),
            (1 - expected, "That is the error rate."),
            (np.nan_to_num(expected), "An empty group's accuracy is NaN, not 0."),
        )


def balance_groups(rows: pd.DataFrame, columns: list[str], seed: int) -> pd.DataFrame:
    groups = rows.groupby(columns)
    largest_size = groups.size().max()
    parts = [rows]
    for _, group in groups:
        parts.append(group.sample(largest_size - len(group), replace=True, random_state=seed))
    return pd.concat(parts)


def check_balance_groups(answer: Answer) -> None:
    columns = ["a", "b"]
    labels = np.random.default_rng(0).random((120, 2)) < 0.35
    rows = pd.DataFrame(labels, columns=columns).reset_index(names="person")
    result = answer(rows.copy(), columns, 0)
    if not isinstance(result, pd.DataFrame) or set(result) != set(rows):
        raise IncorrectAnswerError("Return a DataFrame with the same columns as `rows`.")
    sizes = rows.groupby(columns).size()
    assert_result(
        result.groupby(columns).size(),
        np.full(4, sizes.max()),
        f"groups of sizes {sizes.tolist()}",
        (np.full(4, sizes.min()), "That shrinks the large groups. Grow the small ones."),
        (sizes + sizes.max(), "Add only as many rows as each group lacks."),
    )
    copy_counts = result["person"].value_counts()
    if len(copy_counts) < len(rows):
        raise IncorrectAnswerError("Some people are missing. Keep every row, and sample only the additions.")
    if copy_counts.max() > sizes.max() / 2:
        raise IncorrectAnswerError("One row fills most of its group. Sample each duplicate separately.")
    if not result.equals(answer(rows.copy(), columns, 0)):
        raise IncorrectAnswerError("Two calls with the same seed differ. Pass `seed` to the sampling.")
    if result.equals(answer(rows, columns, 1)):
        raise IncorrectAnswerError("Seeds 0 and 1 give the same duplicates. Pass `seed` to the sampling.")


EXERCISES = [
    Exercise(compute_group_accuracies, check_group_accuracies),
    Exercise(balance_groups, check_balance_groups),
]
