"""Fusion heads. A head maps the branches' features to K logits and 3 VAD values.

A custom head is built as `head(feature_sizes, output_size)`, and has the same `forward` as these.
Its features are standardized, and are zero for a missing face.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from amsa_lib.constants import BRANCHES

type Features = dict[str, Tensor]  # branch -> (N, D)
type HeadArgument = nn.Module | Callable[[dict[str, int], int], nn.Module] | None


class Standardizer(nn.Module):
    """Computes (x - mean) / std, so that all branches have one scale. It is the identity until fitted."""

    mean: Tensor
    std: Tensor

    def __init__(self, feature_size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(feature_size))
        self.register_buffer("std", torch.ones(feature_size))

    def fit_unit_variance(self, features: Tensor) -> None:
        """Standardize each column of `features` (N, D) to zero mean and unit variance."""
        if len(features) > 1 and features.std(dim=0).any():
            std = features.std(dim=0)
            self.mean.copy_(features.mean(dim=0))
            self.std.copy_(std.clamp(min=0.1 * std.mean()))  # do not amplify nearly constant features

    def fit_unit_norm(self, features: Tensor) -> None:
        """Center `features` (N, D), and scale all columns equally so that the mean squared norm is 1."""
        if len(features) > 1 and features.std(dim=0).any():
            self.mean.copy_(features.mean(dim=0))
            self.std.fill_(features.var(dim=0).sum().sqrt().item())

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.std


def fuse_features(
    features: Features, has_face: Tensor, with_face: Sequence[float], without_face: Sequence[float]
) -> Tensor:
    """Eq. 14: the sigmoid of a weighted sum of the branches, with weights that depend on `has_face`.

    Args:
        features: (N, width) for each enabled branch.
        has_face: (N,), bool.
        with_face: The weights of face, body and context where `has_face` is True.
        without_face: The weights of body and context elsewhere.
    """
    face, body, context = (features.get(branch, 0) for branch in BRANCHES)
    three_branches = with_face[0] * face + with_face[1] * body + with_face[2] * context
    two_branches = without_face[0] * body + without_face[1] * context
    others = sum(features[name] for name in features if name not in BRANCHES)  # of a custom model
    return (torch.where(has_face[:, None], three_branches, two_branches) + others).sigmoid()


def select_present(features: Features, has_face: Tensor, branch: str) -> Tensor:
    """Return one branch's features, without the rows of missing faces."""
    return features[branch][has_face] if branch == "face" else features[branch]


def concatenate_features(features: Features) -> Tensor:
    """Concatenate the branches to (N, sum of D)."""
    return torch.cat(list(features.values()), dim=1)


class AdaptiveHead(nn.Module):
    """AMSA's head: a linear projection for each branch, eq. 14, then two fully connected layers."""

    def __init__(
        self,
        feature_sizes: dict[str, int],
        output_size: int,
        width: int = 256,
        dropout: float = 0.5,
        weights_with_face: Sequence[float] = (0.5, 0.2, 0.3),
        weights_without_face: Sequence[float] = (0.4, 0.6),
    ) -> None:
        super().__init__()
        self.weights_with_face = weights_with_face
        self.weights_without_face = weights_without_face
        self.dropout = nn.Dropout(dropout)
        self.projections = nn.ModuleDict({name: nn.Linear(n, width) for name, n in feature_sizes.items()})
        self.hidden = nn.Linear(width, width // 2)
        self.output = nn.Linear(width // 2, output_size)

    def forward(self, features: Features, has_face: Tensor) -> Tensor:
        projected = {branch: self.projections[branch](self.dropout(x)) for branch, x in features.items()}
        fused = fuse_features(projected, has_face, self.weights_with_face, self.weights_without_face)
        centered = 4 * fused - 2  # zero mean and unit slope at the sigmoid's midpoint
        return self.output(self.hidden(centered).relu())  # (N, output_size)


class ConcatHead(nn.Module):
    """The baseline's head: concatenation, then two fully connected layers."""

    def __init__(
        self, feature_sizes: dict[str, int], output_size: int, width: int = 256, dropout: float = 0.5
    ) -> None:
        super().__init__()
        linear = nn.Linear(sum(feature_sizes.values()), width)
        self.hidden = nn.Sequential(linear, nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(dropout))
        self.output = nn.Linear(width, output_size)

    def forward(self, features: Features, has_face: Tensor) -> Tensor:
        return self.output(self.hidden(concatenate_features(features)))


class LinearHead(nn.Module):
    """A linear probe: concatenation, then one linear layer."""

    def __init__(self, feature_sizes: dict[str, int], output_size: int) -> None:
        super().__init__()
        self.output = nn.Linear(sum(feature_sizes.values()), output_size)

    def forward(self, features: Features, has_face: Tensor) -> Tensor:
        return self.output(concatenate_features(features))


BUILT_IN_HEADS = AdaptiveHead, ConcatHead, LinearHead
