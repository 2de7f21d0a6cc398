"""Fit the decision rule on validation: a calibration of the logits, and a threshold for each category."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from scipy.special import logit
from torch import Tensor

from amsa_lib.inference.labels import compute_scores
from amsa_lib.models.metadata import ModelMetadata

MAX_LABELS = 5
MIN_EVIDENCE = 0.001  # above rounding errors
SLOPE_BOUNDS = 0.05, 50  # positive, so that calibration never changes a ranking


def fit_decision_rule(
    record: ModelMetadata,
    logits: Tensor,
    labels: Tensor,
    baseline_logits: Tensor | None = None,
    is_zero_shot: bool = False,
) -> ModelMetadata:
    """Return a copy of `record`, with the calibration and the thresholds of the validation split.

    Args:
        record: Gives the categories, and their rates in training.
        logits: The model's outputs (N, K).
        labels: The ground truth (N, K).
        baseline_logits: (1, K). Evidence is measured from them. By default, the mean of `logits`.
        is_zero_shot: Whether a category without any positive is assumed to be as frequent as the average
            one. Otherwise it is never predicted.
    """

    def map_to_categories(values: np.ndarray) -> dict[str, float]:
        return dict(zip(record.categories, values.tolist(), strict=True))

    targets = labels.numpy().astype(bool)
    values = logits.double().numpy()
    rates = estimate_label_rates(targets, record.label_rates)
    is_assumed = (rates == 0) & is_zero_shot
    is_fitted = ~is_assumed
    mean_rate = rates[rates > 0].mean() if rates.any() else 1 / len(rates)
    rates[is_assumed] = min(mean_rate, 0.5)

    # An assumed category gets the mean of the fitted slopes, and the bias that gives it its assumed rate.
    slopes = np.full(len(rates), 1 / max(values.std(axis=0).mean(), 1e-6))
    biases = np.zeros(len(rates))
    if is_fitted.any():
        fitted = fit_calibration(values[:, is_fitted], targets[:, is_fitted], record.slope_spread)
        slopes[is_fitted], biases[is_fitted] = fitted
        slopes[is_assumed] = slopes[is_fitted].mean()
    biases = np.where(is_assumed, logit(rates) - slopes * values.mean(axis=0), biases)

    record = replace(record, max_labels=MAX_LABELS, min_evidence=MIN_EVIDENCE, ranking="evidence")
    record.calibration_slopes = map_to_categories(slopes)
    record.calibration_biases = map_to_categories(biases)
    record.thresholds = map_to_categories(fit_rate_thresholds(compute_scores(logits, record), rates))
    if baseline_logits is None:
        baseline_logits = logits.mean(dim=0, keepdim=True)
    record.mean_scores = map_to_categories(compute_scores(baseline_logits, record)[0])
    return record


@torch.inference_mode(False)
@torch.enable_grad()
def fit_calibration(logits: np.ndarray, labels: np.ndarray, spread: float) -> tuple[np.ndarray, np.ndarray]:
    """Platt scaling: the slopes and biases (K,) that minimize the cross-entropy of the scaled `logits`.

    Each slope is a common one times a factor. A prior of width `spread` holds the factors near 1, as a rare
    category has few positives. A category that the model predicts badly gets a flat slope, and so little
    evidence. With a `spread` of 0, all slopes are equal.
    """
    sample_count, category_count = labels.shape
    means = logits.mean(axis=0)
    centered = torch.tensor(logits - means)
    # Half a positive and half a negative are added, so that the biases stay finite.
    targets = torch.tensor((sample_count * labels + 0.5) / (sample_count + 1))

    def compute_loss_and_gradient(values: np.ndarray) -> tuple[float, Tensor]:
        parameters = torch.tensor(values, requires_grad=True)
        common_slope, factors, biases = parameters.split([1, category_count, category_count])
        scaled = common_slope * factors * centered + biases
        loss = F.binary_cross_entropy_with_logits(scaled, targets, reduction="sum")
        if spread:
            loss += ((factors - 1) / spread).square().sum() / 2
        return loss.item(), torch.autograd.grad(loss, parameters)[0]

    initial_values = [1] * (1 + category_count) + targets.mean(dim=0).logit().tolist()
    factor_bounds = SLOPE_BOUNDS if spread else (1, 1)
    bounds = [SLOPE_BOUNDS] + [factor_bounds] * category_count + [(None, None)] * category_count
    solution = minimize(compute_loss_and_gradient, initial_values, jac=True, bounds=bounds).x
    factors, biases = solution[1:].reshape(2, category_count)
    slopes = solution[0] * factors
    return slopes, biases - slopes * means


def estimate_label_rates(val_labels: np.ndarray, train_rates: Sequence[float]) -> np.ndarray:
    """Return the mean of the validation and training rates (K,), weighted by each split's labels per person.

    In EMOTIC, validation has five annotators and three times the labels, so it gets three times the weight.
    """
    val_rates = val_labels.mean(axis=0)
    rates = np.array([val_rates, train_rates if len(train_rates) else val_rates])
    return np.average(rates, axis=0, weights=rates.sum(axis=1) + 1e-9)


def fit_rate_thresholds(scores: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Return the thresholds (K,) that a fraction `rates` (K,) of `scores` (N, K) exceeds."""
    thresholds = list(map(np.quantile, scores.T, 1 - rates))
    return np.where(rates > 0, thresholds, 1.0)
