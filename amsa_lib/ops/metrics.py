"""Metrics: AP, Jaccard (eq. 15) and MAE (eq. 16), their chance levels, and the bootstrap."""

import numpy as np


def average_precision(
    labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """One category's AP, as scikit-learn defines it. It is NaN if there is no positive.

    Args:
        labels: (N,), 0 or 1.
        scores: (N,).
        weights: Optional sample weights (R, N). The result then has an AP for each of the R rows.
    """
    order = np.argsort(-scores)
    labels = labels[order].astype(bool)
    scores = scores[order]
    weights = np.ones(len(labels)) if weights is None else weights[..., order]
    # Tied scores pass a threshold together, so a positive takes the rank of the last score tied with it.
    rank = np.searchsorted(-scores, -scores[labels], side="right") - 1
    precision = (weights * labels).cumsum(-1)[..., rank] / weights.cumsum(-1)[..., rank].clip(min=1)
    return weighted_mean(precision, weights[..., labels])


def category_ap(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The AP of each column of `labels` and `scores` (N, K)."""
    return np.stack([average_precision(*pair, weights) for pair in zip(labels.T, scores.T, strict=True)], -1)


def random_ap(labels: np.ndarray) -> np.ndarray:
    """Each category's expected AP under random scores. For small N it exceeds the label rate."""
    sample_count = len(labels)
    positive_counts = labels.sum(axis=0)
    other_positive_rate = (positive_counts - 1) / max(sample_count - 1, 1)
    mean_reciprocal_rank = (1 / np.arange(1, sample_count + 1)).mean()
    expected = other_positive_rate + (1 - other_positive_rate) * mean_reciprocal_rank
    return np.where(positive_counts > 0, expected, np.nan)


def jaccard_index(labels: np.ndarray, predicted_labels: np.ndarray) -> np.ndarray:
    """Eq. 15 for each sample, from bool arrays (..., K). Two empty sets score 1."""
    intersection = (labels & predicted_labels).sum(axis=-1)
    union = (labels | predicted_labels).sum(axis=-1)
    return np.where(union == 0, 1.0, intersection / union.clip(min=1))


def macro_f1(labels: np.ndarray, predicted_labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean F1 over the categories that have a positive, for each row of sample `weights` (R, N)."""
    true_positives = weights @ (labels & predicted_labels)
    positives = weights @ labels
    with np.errstate(invalid="ignore"):
        f1 = 2 * true_positives / (positives + weights @ predicted_labels)
    return weighted_mean(np.where(positives > 0, f1, np.nan))


def balanced_accuracy(labels: np.ndarray, is_correct: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean recall of the classes in one-hot `labels` (N, K), for each row of sample `weights` (R, N)."""
    with np.errstate(invalid="ignore"):
        return weighted_mean((weights * is_correct) @ labels / (weights @ labels))


def shuffled_macro_f1(labels: np.ndarray, predicted_labels: np.ndarray) -> np.ndarray:
    """The expected macro F1 when the same predictions are assigned to the samples at random."""
    label_rates = labels.mean(axis=0)
    predicted_rates = predicted_labels.mean(axis=0)
    f1 = 2 * label_rates * predicted_rates / (label_rates + predicted_rates).clip(min=1e-12)
    return weighted_mean(np.where(label_rates > 0, f1, np.nan))


def mean_absolute_error(targets: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Eq. 16 for each sample, over the last axis, ignoring NaN."""
    return weighted_mean(np.abs(targets - predictions))


def weighted_mean(values: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """The mean along the last axis, ignoring NaN. It is NaN if all values are."""
    weights = weights * ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return (np.nan_to_num(values) * weights).sum(axis=-1) / weights.sum(axis=-1)


def find_best_constant_labels(labels: np.ndarray) -> np.ndarray:
    """Return a mask (K,) of the k most frequent labels, for the k that maximizes the mean Jaccard index."""
    rank = np.argsort(np.argsort(-labels.sum(axis=0), kind="stable"))
    masks = (rank < k for k in range(1, len(rank) + 1))
    return max(masks, key=lambda mask: jaccard_index(labels, mask).mean())


def sample_bootstrap_weights(groups: np.ndarray, resample_count: int = 500, seed: int = 0) -> np.ndarray:
    """Resample whole groups with replacement, and return each sample's multiplicity (resample_count, N).

    Args:
        groups: Each sample's group (N,), such as its image.
        resample_count: The number of bootstrap resamples.
        seed: The seed of the random generator.
    """
    unique, group_indices = np.unique(groups, return_inverse=True)
    probabilities = np.full(len(unique), 1 / len(unique))
    counts = np.random.default_rng(seed).multinomial(len(unique), probabilities, size=resample_count)
    return counts.astype(np.float32)[:, group_indices]
