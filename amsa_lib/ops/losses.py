"""Loss functions: eq. 8-13 of the paper, and the baseline's."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from amsa_lib.errors import AmsaError

type Criterion = Callable[[Tensor, Tensor], Tensor]  # predictions, targets -> loss


def focal_loss(logits: Tensor, labels: Tensor, alpha: float | None = 0.5, gamma: float = 2.0) -> Tensor:
    """Focal loss (eq. 12) for each logit, without reduction.

    Args:
        logits: Any shape.
        labels: 0 or 1, broadcastable to `logits`.
        alpha: The weight of the positives. Negatives get 1 - `alpha`. None disables the weighting.
        gamma: The focusing exponent. At 0 this is binary cross-entropy.
    """
    if gamma < 0 or not (alpha is None or 0 <= alpha <= 1):
        raise AmsaError(f"Expected alpha in [0, 1] or None, and gamma >= 0, got {alpha=} and {gamma=}.")
    is_positive = labels.bool()
    margin = torch.where(is_positive, logits, -logits).float()  # p_t = sigmoid(margin), eq. 9
    cross_entropy = -F.logsigmoid(margin)  # -log(p_t), eq. 10
    modulation = torch.exp(gamma * F.logsigmoid(-margin))  # (1 - p_t) ** gamma, with a finite gradient
    alpha_t = 1.0 if alpha is None else torch.where(is_positive, alpha, 1 - alpha)
    return alpha_t * modulation * cross_entropy


def compute_masked_errors(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return `predictions - targets`, with zero where the target is NaN."""
    return torch.where(targets.isnan(), 0, predictions.float() - targets)


def masked_mse_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    """Mean squared error (eq. 13) over the targets that are not NaN. It is zero if all are NaN."""
    target_count = (~targets.isnan()).sum()
    return compute_masked_errors(predictions, targets).square().sum() / target_count.clamp(min=1)


def masked_smooth_l1_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    """The baseline's VAD loss: half the sum of smooth L1 over the targets that are not NaN."""
    errors = compute_masked_errors(predictions, targets)
    return F.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="sum") / 2


def weighted_mse_loss(outputs: Tensor, labels: Tensor) -> Tensor:
    """The baseline's category loss: half the sum of squared errors, weighted by rarity within the batch."""
    positive_counts = labels.sum(dim=0)
    weights = torch.where(positive_counts > 0, 1 / torch.log(positive_counts + 1.2), 1e-4)
    return (weights * (outputs.float() - labels).square()).sum() / 2


def compute_label_rates(labels: Tensor) -> Tensor:
    """Return each category's rate of positives in `labels` (N, K), with Laplace smoothing."""
    return (labels.sum(dim=0) + 1) / (len(labels) + 2)


def compute_prior_bias(rates: Tensor, alpha: float | None, gamma: float) -> Tensor:
    """Return the constant logits (K,) that minimize focal loss for labels with these `rates` (K,)."""
    grid = torch.linspace(-10, 10, 2001)[:, None]
    positive_loss, negative_loss = (focal_loss(grid, torch.tensor(y), alpha, gamma) for y in (1, 0))
    return grid[(rates * positive_loss + (1 - rates) * negative_loss).argmin(dim=0), 0]


class MultiTaskLoss(nn.Module):
    """`criterion(logits, labels) + vad_weight * vad_criterion(vad, target_vad)`.

    If `criterion` returns an unreduced loss, it is summed over the categories and averaged over the batch.
    """

    def __init__(self, criterion: Criterion, vad_criterion: Criterion, vad_weight: float) -> None:
        super().__init__()
        self.criterion = criterion
        self.vad_criterion = vad_criterion
        self.vad_weight = vad_weight

    def forward(self, logits: Tensor, vad: Tensor, batch: dict[str, Tensor]) -> Tensor:
        shapes = [tuple(logits.shape), tuple(vad.shape)]
        expected = [tuple(batch["labels"].shape), tuple(batch["vad"].shape)]
        if shapes != expected:
            raise AmsaError(f"The model must return logits and VAD of shapes {expected}, got {shapes}.")
        category_loss = self.criterion(logits, batch["labels"])
        if getattr(category_loss, "requires_grad", None) not in (True, logits.requires_grad):
            raise AmsaError(f"criterion must return a tensor that depends on logits, got {category_loss!r}.")
        if category_loss.ndim:
            category_loss = category_loss.sum() / len(logits)
        return category_loss + self.vad_weight * self.vad_criterion(vad, batch["vad"])
