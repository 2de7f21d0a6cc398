"""The loss function that a config describes, and the constant prediction that minimizes it."""

from functools import partial

from torch import Tensor

from amsa_lib.config import Config
from amsa_lib.ops import losses
from amsa_lib.ops.losses import Criterion, MultiTaskLoss


def build_loss_function(config: Config, criterion: Criterion | None = None) -> MultiTaskLoss:
    """Build the objective of `config`. A custom `criterion` replaces its category loss."""
    if criterion is None and config.loss == "weighted_mse":
        return MultiTaskLoss(losses.weighted_mse_loss, losses.masked_smooth_l1_loss, 1.0)
    if criterion is None:
        criterion = partial(losses.focal_loss, alpha=config.alpha, gamma=get_gamma(config))
    return MultiTaskLoss(criterion, losses.masked_mse_loss, config.vad_weight)


def get_gamma(config: Config) -> float:
    """Cross-entropy is focal loss with gamma 0."""
    return config.gamma if config.loss == "focal" else 0.0


def compute_prior_logits(labels: Tensor, config: Config, has_custom_criterion: bool) -> Tensor:
    """Return the constant outputs (K,) that minimize the loss, or the log-odds for a custom criterion."""
    rates = losses.compute_label_rates(labels)
    if has_custom_criterion:
        return rates.logit()
    if config.loss == "weighted_mse":
        return rates
    return losses.compute_prior_bias(rates, config.alpha, get_gamma(config))
