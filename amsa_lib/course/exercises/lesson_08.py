"""Lesson 08's exercises: the solution and the check of each."""

import numpy as np
import torch
from scipy import stats

from amsa_lib.course.checks import Answer, Exercise, IncorrectAnswerError, assert_result
from amsa_lib.ops.losses import focal_loss
from amsa_lib.utils.device import select_device


def find_worst_errors(scores: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    errors = np.abs(labels - scores)
    return np.argsort(-errors)[:count]


def compute_masked_loss(logits: torch.Tensor, labels: torch.Tensor, weight: float = 0.0) -> torch.Tensor:
    earlier_counts = labels.cumsum(dim=1) - labels  # the positives to the left of each entry
    is_unknown = (earlier_counts > 0) & (labels == 0)
    return torch.where(is_unknown, weight, 1.0) * focal_loss(logits, labels)


def compute_seed_interval(first: list[float], second: list[float]) -> tuple[float, float, float]:
    differences = np.subtract(second, first)
    standard_error = differences.std(ddof=1) / np.sqrt(len(differences))
    margin = stats.t.ppf(0.975, len(differences) - 1) * standard_error
    mean = differences.mean()
    return mean, mean - margin, mean + margin


def check_worst_errors(answer: Answer) -> None:
    rng = np.random.default_rng(0)
    for count in (8, 5, 40):
        scores = rng.random(30)
        labels = rng.random(30) < 0.5
        expected = find_worst_errors(scores, labels, count)
        assert_result(
            answer(scores.copy(), labels.copy(), count),
            expected,
            f"30 random scores and {count=}",
            (find_worst_errors(scores, ~labels, count), "Start from the largest error: argsort ascends."),
            (expected[::-1], "Order the indices by decreasing error."),
            (np.argsort(labels - scores)[:count], "Take the absolute value."),
            (np.argsort(scores - labels)[:count], "Take the absolute value."),
        )


def check_masked_loss(answer: Answer) -> None:
    with select_device():
        logits = torch.randn(24, 5, requires_grad=True)
        labels = torch.rand(24, 5).round()
    original_labels = labels.clone()
    losses = focal_loss(logits, labels)
    counts = labels.cumsum(dim=1)
    is_negative = labels == 0
    has_positive = labels.any(dim=1, keepdim=True)
    for weight in (0.0, 0.25):
        expected = compute_masked_loss(logits, labels, weight)
        incorrect_masks = [
            (counts > 0, "A positive is never unknown, and keeps its loss."),
            (counts > labels, "A positive is never unknown, even after another."),
            (has_positive & is_negative, "A negative to the left of the first positive is known."),
            ((labels.cumsum(dim=0) > 0) & is_negative, "Count along the categories, with dim=1."),
        ]
        actual = answer(logits, labels, weight)
        if not torch.equal(labels, original_labels):
            raise IncorrectAnswerError("Do not modify `labels`: the training loop still uses them.")
        assert_result(
            actual,
            expected,
            f"random logits and {weight=}",
            (expected.mean(), "Return one loss for each logit."),
            (expected.sum(), "Return one loss for each logit."),
            (compute_masked_loss(logits, labels), "Multiply an unknown entry's loss by `weight`."),
            *[(torch.where(mask, weight, 1.0) * losses, hint) for mask, hint in incorrect_masks],
        )
        if not getattr(actual, "requires_grad", False):
            raise IncorrectAnswerError("The loss has no gradient. Use only PyTorch operations on `logits`.")


def check_seed_interval(answer: Answer) -> None:
    rng = np.random.default_rng(0)
    for seed_count in (3, 8):
        first, second = rng.normal(30, 2, (2, seed_count)).tolist()
        expected = compute_seed_interval(first, second)
        mean = expected[0]
        margins = np.subtract(expected, mean)  # 0, minus the margin, plus the margin
        t_quantile = stats.t.ppf(0.975, seed_count - 1)
        assert_result(
            answer(first, second),
            expected,
            f"{seed_count} seeds",
            (margins - mean, "Subtract `first` from `second`."),
            (mean + margins * 1.96 / t_quantile, "With few seeds, Student's t is far above 1.96."),
            (mean + margins * np.sqrt(1 - 1 / seed_count), "Use `std(ddof=1)`."),
            (mean + margins * np.sqrt(seed_count), "Divide by the square root of n."),
        )


EXERCISES = [
    Exercise(find_worst_errors, check_worst_errors),
    Exercise(compute_masked_loss, check_masked_loss),
    Exercise(compute_seed_interval, check_seed_interval),
]
