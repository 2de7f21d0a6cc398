"""The decision rule: from logits to calibrated scores, and from those to labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from amsa_lib.models.amsa import ModelMetadata

MAX_LABELS = 8
SLOPE_BOUNDS = 0.05, 50  # positive, so that calibration never changes a ranking


def fit_decision_rule(
    record: ModelMetadata, logits: Tensor, labels: Tensor, is_zero_shot: bool = False
) -> ModelMetadata:
    """Return a copy of `record`, with the calibration and thresholds of validation `logits` and `labels`.

    A category without any positive is never predicted. If `is_zero_shot`, its text prior ranks the people,
    and it is assumed to be as frequent as the average category.
    """

    def map_to_categories(values: np.ndarray) -> dict[str, float]:
        return dict(zip(record.categories, values.tolist(), strict=True))

    targets, values = labels.numpy().astype(bool), logits.double().numpy()
    rates, slope = estimate_label_rates(targets, record.label_rates), 1 / max(values.std(axis=0).mean(), 1e-6)
    is_assumed = (rates == 0) & is_zero_shot
    rates[is_assumed] = min(rates[rates > 0].mean() if rates.any() else 1 / len(rates), 0.5)
    biases = np.zeros(len(rates))
    if not is_assumed.all():
        slope, biases[~is_assumed] = fit_calibration(values[:, ~is_assumed], targets[:, ~is_assumed])
    assumed_rates = rates[is_assumed]
    biases[is_assumed] = np.log(assumed_rates / (1 - assumed_rates)) - slope * values.mean(axis=0)[is_assumed]
    record = replace(record, calibration_slope=slope, calibration_biases=map_to_categories(biases))
    scores = compute_scores(logits, record)
    return replace(
        record,
        thresholds=map_to_categories(fit_rate_thresholds(scores, rates)),
        mean_scores=map_to_categories(scores.mean(axis=0)),
        max_labels=MAX_LABELS,
    )


def fit_calibration(logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """Platt scaling: the slope and biases (K,) that minimize the cross-entropy of the scaled `logits`.

    The slope is shared, as a rare category has too few positives to fit its own.
    """
    from scipy.optimize import minimize  # slow to import
    from scipy.special import expit

    positive_counts, means = labels.sum(axis=0), logits.mean(axis=0)
    smoothing = 0.5 / (len(labels) + 1)  # adds half a positive and half a negative, so the biases stay finite
    targets, centered = labels * (1 - 2 * smoothing) + smoothing, logits - means

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = parameters[0] * centered + parameters[1:]
        errors = expit(scaled) - targets
        loss = (np.logaddexp(0, scaled) - targets * scaled).sum()
        return loss, np.append((errors * centered).sum(), errors.sum(axis=0))

    start = np.append(1, np.log((positive_counts + 0.5) / (len(labels) - positive_counts + 0.5)))
    bounds = [SLOPE_BOUNDS, *[(None, None)] * len(means)]
    slope, *biases = minimize(compute_loss_and_gradient, start, jac=True, bounds=bounds).x
    return float(slope), biases - slope * means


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
        logits = record.calibration_slope * logits + biases
    return logits.clamp(-30, 30).sigmoid().numpy()


def compute_evidence(scores: np.ndarray, record: ModelMetadata) -> np.ndarray:
    """Return how far `scores` (N, K) are from the usual: their log-odds minus those of the mean scores."""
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
