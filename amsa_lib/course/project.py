"""Lesson 08: its solutions and checks."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
import torch
from scipy import stats
from timm.loss import AsymmetricLossMultiLabel
from torch import Tensor, nn

from amsa_lib.constants import SPLITS
from amsa_lib.course.checks import Answer, IncorrectAnswerError, assert_result, is_close
from amsa_lib.models.heads import Features


def split_by_group(groups: pd.Series, seed: int) -> pd.Series:
    """Return each row's split. Whole groups are assigned at random, 60 / 20 / 20."""
    names = np.random.default_rng(seed).permutation(sorted(groups.unique()))
    parts = np.split(names, [round(0.6 * len(names)), round(0.8 * len(names))])
    return groups.map({name: split for split, part in zip(SPLITS, parts, strict=True) for name in part})


def asymmetric_loss(
    logits: Tensor, labels: Tensor, gamma_positive: float = 1, gamma_negative: float = 4, margin: float = 0.05
) -> Tensor:
    """timm's asymmetric loss for each logit, without reduction."""
    loss = AsymmetricLossMultiLabel(gamma_negative, gamma_positive, margin)  # timm 1.0 always reduces
    return torch.vmap(loss)(logits.reshape(-1, 1, 1), labels.reshape(-1, 1, 1)).view_as(logits)


class GatedHead(nn.Module):
    """A fusion head that computes each person's branch weights from their features."""

    def __init__(self, feature_sizes: dict[str, int], output_size: int, width: int = 256) -> None:
        super().__init__()
        self.dropout = nn.Dropout(0.7)
        self.projections = nn.ModuleDict({name: nn.Linear(n, width) for name, n in feature_sizes.items()})
        self.gate = nn.Linear(width, 1)
        self.output = nn.Linear(width, output_size)

    def forward(self, features: Features, has_face: Tensor) -> Tensor:
        projected = torch.stack([self.projections[n](self.dropout(x)).relu() for n, x in features.items()], 1)
        is_missing = torch.stack([~has_face & (name == "face") for name in features], dim=1)
        weights = self.gate(projected).masked_fill(is_missing[..., None], -1e4).softmax(dim=1)
        return self.output((weights * projected).sum(dim=1))


def compute_seed_interval(first: Sequence[float], second: Sequence[float]) -> tuple[float, float, float]:
    """Return the mean of `second` minus `first`, and the limits of its paired 95% confidence interval."""
    low, high = stats.ttest_rel(second, first).confidence_interval()
    return (low + high) / 2, low, high


def check_split_by_group(answer: Answer) -> None:
    rng = np.random.default_rng(0)
    names = rng.permutation(np.repeat([f"subject_{i}" for i in range(40)], rng.integers(1, 9, 40)))
    groups = pd.Series(names, rng.permutation(len(names)) + 100)
    result, repeated, reseeded = (answer(groups.copy(), seed) for seed in (0, 0, 1))
    if not isinstance(result, pd.Series) or not result.index.equals(groups.index):
        raise IncorrectAnswerError("Return a Series with the same index as `groups`.")
    if set(result) != set(SPLITS):
        raise IncorrectAnswerError(f"The values must be {list(SPLITS)}, got {result.unique().tolist()}.")
    if result.groupby(groups).nunique().max() > 1:
        raise IncorrectAnswerError("A group is in two splits. Shuffle the distinct groups, not the rows.")
    counts, expected = (
        groups.groupby(x).nunique()[list(SPLITS)] for x in (result, split_by_group(groups, 0))
    )
    assert_result(counts, expected, "the number of groups in train, val and test, out of 40")
    if not result.equals(repeated) or result.equals(reseeded):
        raise IncorrectAnswerError("The split must depend on `seed`, and repeat when `seed` does.")


def check_asymmetric_loss(answer: Answer) -> None:
    torch.manual_seed(0)
    logits, labels = 2 * torch.randn(16, 5), (torch.rand(16, 5) < 0.4).float()
    for arguments in [(), (2, 3, 0.2), (0, 0, 0)]:
        positive, negative, margin = arguments or (1, 4, 0.05)
        expected = asymmetric_loss(logits, labels, *arguments)
        assert_result(
            answer(logits.clone(), labels.clone(), *arguments),
            expected,
            f"random logits, gamma_positive={positive}, gamma_negative={negative} and {margin=}",
            (-expected, "A loss is positive: check the sign."),
            (expected.mean(), "Return one loss for each logit."),
            (expected.sum(), "Return one loss for each logit."),
            (asymmetric_loss(logits, labels, positive, negative, 0), "Shift a negative's p by the margin."),
            (asymmetric_loss(logits, labels, negative, positive, margin), "The two gammas are swapped."),
        )
    extremes = torch.tensor([[-200.0, 200], [-200, 200]], requires_grad=True)
    loss = answer(extremes, torch.tensor([[1.0, 1], [0, 0]]))
    if not isinstance(loss, Tensor) or not loss.requires_grad:
        raise IncorrectAnswerError("The loss has no gradient. Use only PyTorch operations on `logits`.")
    if not (loss.isfinite().all() and torch.autograd.grad(loss.sum(), extremes)[0].isfinite().all()):
        raise IncorrectAnswerError("Logits of -200 and 200 give NaN or infinity. Avoid the logarithm of 0.")


def check_gated_head(answer: Answer) -> None:
    torch.manual_seed(0)
    all_sizes = [{"face": 7, "body": 5, "context": 6}, {"body": 5, "context": 6}]
    for sizes, has_face in product(all_sizes, [torch.ones(4, dtype=torch.bool), torch.arange(4) < 2]):
        head, reference = answer(sizes, 9, 8), GatedHead(sizes, 9, 8).eval()
        if not isinstance(head, nn.Module) or head.state_dict().keys() != reference.state_dict().keys():
            raise IncorrectAnswerError(
                "The layers must be `projections` (a ModuleDict), `gate` and `output`."
            )
        head.load_state_dict(reference.state_dict())
        features = {name: 3 * torch.randn(4, size) for name, size in sizes.items()}
        if any(module.p != 0.7 for module in head.modules() if isinstance(module, nn.Dropout)):
            raise IncorrectAnswerError("The dropout probability `p` must be 0.7.")
        if not is_close(head.eval()(dict(features), has_face), head(dict(features), has_face)):
            raise IncorrectAnswerError("Two calls in evaluation mode differ. Use an `nn.Dropout` layer.")
        assert_result(
            head.eval()(dict(features), has_face),
            reference(features, has_face),
            f"the branches {list(sizes)} and has_face={has_face.tolist()}",
            (reference(features, torch.ones_like(has_face)), "A missing face must get a weight of 0."),
        )
        if torch.equal(head.train()(dict(features), has_face), head(dict(features), has_face)):
            raise IncorrectAnswerError("Two calls in training mode are equal. Apply dropout to the features.")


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


CHECKS = [check_split_by_group, check_asymmetric_loss, check_gated_head, check_seed_interval]
