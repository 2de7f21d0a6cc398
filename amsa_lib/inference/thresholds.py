"""The decision rule: from logits to calibrated scores, and from those to labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit
from torch import Tensor

from amsa_lib.models.amsa import ModelMetadata

MAX_LABELS = 5
MIN_EVIDENCE = 0.001  # above rounding errors
SLOPE_BOUNDS = 0.05, 50  # positive, so that calibration never changes a ranking


def fit_decision_rule(
    record: ModelMetadata,
    logits: Tensor,
    labels: Tensor,
    usual: Tensor | None = None,
    is_zero_shot: bool = False,
) -> ModelMetadata:
    """Return a copy of `record`, with the calibration and thresholds of validation `logits` and `labels`.

    Evidence is measured from the `usual` logits (1, K), by default the mean ones. A category without any
    positive is never predicted, unless `is_zero_shot`: then it is assumed to be as frequent as the average.
    """

    def map_to_categories(values: np.ndarray) -> dict[str, float]:
        return dict(zip(record.categories, values.tolist(), strict=True))

    targets, values = labels.numpy().astype(bool), logits.double().numpy()
    rates = estimate_label_rates(targets, record.label_rates)
    is_assumed = (rates == 0) & is_zero_shot
    rates[is_assumed] = min(rates[rates > 0].mean() if rates.any() else 1 / len(rates), 0.5)
    slopes, biases = np.full(len(rates), 1 / max(values.std(axis=0).mean(), 1e-6)), np.zeros(len(rates))
    if (is_fitted := ~is_assumed).any():
        fitted = fit_calibration(values[:, is_fitted], targets[:, is_fitted], record.slope_spread)
        slopes[is_fitted], biases[is_fitted] = fitted
        slopes[is_assumed] = slopes[is_fitted].mean()
    biases[is_assumed] = (logit(rates) - slopes * values.mean(axis=0))[is_assumed]
    record = replace(record, max_labels=MAX_LABELS, min_evidence=MIN_EVIDENCE, ranking="evidence")
    record.calibration_slopes = map_to_categories(slopes)
    record.calibration_biases = map_to_categories(biases)
    record.thresholds = map_to_categories(fit_rate_thresholds(compute_scores(logits, record), rates))
    usual = logits.mean(dim=0, keepdim=True) if usual is None else usual
    record.mean_scores = map_to_categories(compute_scores(usual, record)[0])
    return record


def fit_calibration(logits: np.ndarray, labels: np.ndarray, spread: float) -> np.ndarray:
    """Platt scaling: the slopes and biases (2, K) that minimize the cross-entropy of the scaled `logits`.

    A prior of relative width `spread` ties each slope to a common one, as a rare category has few positives.
    A category that the model predicts badly gets a flat slope, and so little evidence. At 0 all are equal.
    """
    means, smoothing, scale = logits.mean(axis=0), 0.5 / (len(labels) + 1), spread and 1 / spread
    # Half a positive and half a negative are added, so that the biases stay finite.
    targets, centered = labels * (1 - 2 * smoothing) + smoothing, logits - means

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        common, (factors, biases) = parameters[0], parameters[1:].reshape(2, -1)
        scaled, deviations = common * factors * centered + biases, (factors - 1) * scale
        errors = expit(scaled) - targets
        loss, gradients = (np.logaddexp(0, scaled) - targets * scaled).sum(), (errors * centered).sum(axis=0)
        gradient = np.r_[gradients @ factors, common * gradients + deviations * scale, errors.sum(axis=0)]
        return loss + deviations @ deviations / 2, gradient

    start = np.r_[np.ones(1 + len(means)), np.log(targets.sum(axis=0) / (1 - targets).sum(axis=0))]
    bounds = [SLOPE_BOUNDS] + [SLOPE_BOUNDS if spread else (1, 1)] * len(means) + [(None, None)] * len(means)
    parameters = minimize(compute_loss_and_gradient, start, jac=True, bounds=bounds).x
    factors, biases = parameters[1:].reshape(2, -1)
    return np.stack([parameters[0] * factors, biases - parameters[0] * factors * means])


def estimate_label_rates(val_labels: np.ndarray, train_rates: Sequence[float]) -> np.ndarray:
    """Return the mean of the validation and training rates (K,), weighted by each split's labels per person.

    In EMOTIC, validation has five annotators and three times the labels, so it gets three times the weight.
    """
    rates = np.array([val_labels.mean(axis=0), *([train_rates] if len(train_rates) else [])])
    return np.average(rates, axis=0, weights=rates.sum(axis=1) + 1e-9)


def fit_rate_thresholds(scores: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Return the thresholds (K,) that a fraction `rates` (K,) of `scores` (N, K) exceeds."""
    thresholds = [np.quantile(column, 1 - rate) for column, rate in zip(scores.T, rates, strict=True)]
    return np.where(rates > 0, thresholds, 1.0)


def compute_scores(logits: Tensor, record: ModelMetadata | None = None) -> np.ndarray:
    """Return the sigmoid of `logits` (N, K), after the calibration in `record`."""
    logits = logits.double()  # in float32, large logits would tie
    if record and record.calibration_biases:
        biases = logits.new_tensor([record.calibration_biases[name] for name in record.categories])
        slopes = logits.new_tensor([record.calibration_slopes[name] for name in record.categories])
        logits = slopes * logits + biases
    return logits.clamp(-30, 30).sigmoid().numpy()


def compute_evidence(scores: np.ndarray, record: ModelMetadata) -> np.ndarray:
    """Return how far `scores` (N, K) are from the usual: their log-odds minus those of the usual scores."""
    means = np.array([record.mean_scores.get(name, 0.5) for name in record.categories])
    return np.log(scores / (1 - scores) * (1 - means) / means)


def select_labels(scores: np.ndarray, record: ModelMetadata) -> list[list[str]]:
    """Return each sample's categories that exceed their thresholds, by decreasing evidence."""
    evidence = compute_evidence(scores, record)
    is_predicted = scores > [record.thresholds.get(name, 0.5) for name in record.categories]
    if record.min_evidence is not None:
        is_predicted &= evidence > record.min_evidence
    if record.ranking == "difference":
        evidence = scores - [record.mean_scores[name] for name in record.categories]
    return [
        [record.categories[index] for index in np.argsort(-row) if mask[index]][: record.max_labels]
        for row, mask in zip(evidence, is_predicted, strict=True)
    ]
