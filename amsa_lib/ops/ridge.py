"""The steps of the linear probe. `x` (N, D) is centered, and weights are (D, K)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from amsa_lib.ops.losses import compute_label_rates

VAD_TEXT_SCALE = 0.1  # scale of the zero-shot scores as additional inputs of the VAD regression


def solve_ridge(x: Tensor, y: Tensor, penalty: float) -> Tensor:
    """Minimize the squared error on `y` (N, K) plus `penalty` times the squared norm of the weights."""
    return torch.linalg.solve(x.T @ x + penalty * torch.eye(x.shape[1]), x.T @ (y - y.mean(dim=0)))


def scale_to_unit_variance(weights: Tensor, x: Tensor) -> Tensor:
    """Rescale each column so that its scores `x @ weights` have unit variance, and can be averaged."""
    return weights / (x @ weights).std(dim=0).clamp(min=1e-9)


def blend_with_prior(weights: Tensor, text_weights: Tensor, positive_counts: Tensor, prior: float) -> Tensor:
    """Interpolate between fitted and zero-shot weights. The prompts count as `prior` positive examples."""
    data_fraction = (positive_counts / (positive_counts + prior)).nan_to_num()  # 0 without any example
    return data_fraction * weights + (1 - data_fraction) * text_weights


def add_correlated_weights(
    weights: Tensor, correlation: Tensor, positive_counts: Tensor, prior: float
) -> Tensor:
    """Add the other categories' weights in proportion to `correlation` (K, K), most for rare categories."""
    off_diagonal = correlation.nan_to_num().fill_diagonal_(0)
    return weights + weights @ off_diagonal * prior / (positive_counts + prior)


def solve_vad_ridge(x: Tensor, vad: Tensor, text_weights: Tensor, penalty: float) -> Tensor:
    """Regress VAD on the features and the zero-shot scores, and return equivalent weights (D, 3) on `x`."""
    projection = torch.cat([torch.eye(x.shape[1]), VAD_TEXT_SCALE * text_weights], dim=1)
    imputed = torch.where(vad.isnan(), vad.nanmean(dim=0).nan_to_num(), vad)
    return projection @ solve_ridge(x @ projection, imputed, penalty)


def fit_logit_scale(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return a shared slope, and a bias (K,), that convert `scores` (N, K) to the log-odds of `labels`."""
    bias = compute_label_rates(labels).logit()
    slopes = torch.linspace(0.1, 3, 30)
    losses = torch.stack([F.binary_cross_entropy_with_logits(s * scores + bias, labels) for s in slopes])
    return slopes[losses.argmin()], bias
