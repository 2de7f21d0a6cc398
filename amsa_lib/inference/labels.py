"""Apply the decision rule: from logits to calibrated scores, and from those to labels."""

import numpy as np
from scipy.special import expit, logit
from torch import Tensor

from amsa_lib.models.metadata import ModelMetadata


def compute_scores(logits: Tensor, record: ModelMetadata | None = None) -> np.ndarray:
    """Return the sigmoid of `logits` (N, K), after the calibration in `record`."""
    values = logits.double().numpy()  # in float32, large logits would tie
    if record:
        slopes = record.to_array(record.calibration_slopes, default=1)
        values = slopes * values + record.to_array(record.calibration_biases, default=0)
    return expit(values.clip(-30, 30))


def compute_evidence(scores: np.ndarray, record: ModelMetadata) -> np.ndarray:
    """Return the log-odds of `scores` (N, K), minus those of the baseline scores."""
    return logit(scores) - logit(record.to_array(record.mean_scores))


def select_labels(scores: np.ndarray, record: ModelMetadata) -> list[list[str]]:
    """Return each sample's categories that exceed their thresholds, by decreasing evidence."""
    if record.is_single_label:
        return [[record.categories[index]] for index in scores.argmax(axis=1)]
    evidence = compute_evidence(scores, record)
    is_predicted = scores > record.to_array(record.thresholds)
    if record.min_evidence is not None:
        is_predicted &= evidence > record.min_evidence
    if record.ranking == "difference":
        evidence = scores - record.to_array(record.mean_scores)
    labels = []
    for order, mask in zip(np.argsort(-evidence), is_predicted, strict=True):
        names = [record.categories[index] for index in order if mask[index]]
        labels.append(names[: record.max_labels])
    return labels
