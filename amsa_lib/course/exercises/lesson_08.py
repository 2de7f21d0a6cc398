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
        scores, labels = rng.random(30), rng.random(30) < 0.5
        expected, differences = find_worst_errors(scores, labels, count), labels - scores
        assert_result(
            answer(scores.copy(), labels.copy(), count),
            expected,
            f"30 random scores and {count=}",
            (find_worst_errors(scores, ~labels, count), "Start from the largest error: argsort ascends."),
            (expected[::-1], "Order the indices by decreasing error."),
            *((np.argsort(x)[:count], "Take the absolute value.") for x in (differences, -differences)),
        )


def check_masked_loss(answer: Answer) -> None:
    logits, labels = torch.randn(24, 5).to(select_device()), (torch.rand(24, 5) < 0.4).to(select_device())
    logits, labels = logits.requires_grad_(), labels.float()
    losses, counts = focal_loss(logits, labels), labels.cumsum(dim=1)
    for weight in (0.0, 0.25):
        actual = answer(logits, labels_copy := labels.clone(), weight)
        expected = compute_masked_loss(logits, labels, weight)
        incorrect_masks = [
            (counts > 0, "A positive is never unknown, and keeps its loss."),
            (counts > labels, "A positive is never unknown, even after another."),
            ((counts[:, -1:] > 0) & (labels == 0), "A negative to the left of the first positive is known."),
            ((labels.cumsum(dim=0) > 0) & (labels == 0), "Count along the categories, with dim=1."),
        ]
        assert_result(
            actual,
            expected,
            f"random logits and {weight=}",
            (expected.mean(), "Return one loss for each logit."),
            (expected.sum(), "Return one loss for each logit."),
            (compute_masked_loss(logits, labels), "Multiply an unknown entry's loss by `weight`."),
            *((torch.where(mask, weight, 1.0) * losses, hint) for mask, hint in incorrect_masks),
        )
        if not getattr(actual, "requires_grad", False):
            raise IncorrectAnswerError("The loss has no gradient. Use only PyTorch operations on `logits`.")
        if not torch.equal(labels_copy, labels):
            raise IncorrectAnswerError("Do not modify `labels`: the training loop still uses them.")


def check_seed_interval(answer: Answer) -> None:
    rng = np.random.default_rng(0)
    for seed_count in (3, 8):
        first = rng.normal(30, 2, seed_count)
        second = first + rng.normal(1, 0.5, seed_count)
        mean, low, high = compute_seed_interval(first.tolist(), second.tolist())
        offsets, standard_error = np.array([0, -1, 1]), stats.sem(second - first)
        assert_result(
            answer(first.tolist(), second.tolist()),
            (mean, low, high),
            f"{seed_count} seeds",
            ((-mean, -high, -low), "Subtract `first` from `second`."),
            (mean + offsets * 1.96 * standard_error, "With few seeds, Student's t is far above 1.96."),
            (mean + offsets * (high - mean) * np.sqrt(1 - 1 / seed_count), "Use `std(ddof=1)`."),
            (mean + offsets * (high - mean) * np.sqrt(seed_count), "Divide by the square root of n."),
        )


EXERCISES = [
    Exercise(find_worst_errors, check_worst_errors),
    Exercise(compute_masked_loss, check_masked_loss),
    Exercise(compute_seed_interval, check_seed_interval),
]
