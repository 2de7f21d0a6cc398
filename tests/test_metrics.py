import itertools

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import average_precision_score, f1_score, jaccard_score

from amsa_lib.inference.calibration import estimate_label_rates, fit_calibration, fit_decision_rule
from amsa_lib.inference.labels import compute_scores, select_labels
from amsa_lib.models.metadata import ModelMetadata
from amsa_lib.ops import metrics


@pytest.mark.parametrize("seed", range(10))
def test_ap_matches_scikit_learn_with_ties_and_weights(seed):
    rng = np.random.default_rng(seed)
    labels, scores, weights = (
        rng.random(80) < 0.3,
        rng.random(80).round(seed % 3),
        rng.integers(0, 3, (4, 80)),
    )
    assert metrics.average_precision(labels, scores) == pytest.approx(average_precision_score(labels, scores))
    expected = [average_precision_score(labels.repeat(row), scores.repeat(row)) for row in weights]
    assert metrics.average_precision(labels, scores, weights) == pytest.approx(expected)


def test_category_without_positives_is_excluded_from_map():
    ap = metrics.category_ap(np.array([[1, 0], [0, 0]]), np.array([[0.9, 0.5], [0.1, 0.4]]))
    assert np.isnan(ap[1]) and metrics.weighted_mean(ap) == 1


def test_random_ap_is_mean_over_permutations():
    labels = np.array([1, 1, 0, 0, 0])
    permutation_aps = [average_precision_score(labels, order) for order in itertools.permutations(range(5))]
    assert metrics.random_ap(labels[:, None]) == pytest.approx([np.mean(permutation_aps)])


def test_jaccard_matches_scikit_learn_including_empty_sets():
    labels, predicted = np.random.default_rng(0).random((2, 200, 6)) < 0.2
    assert not (labels | predicted).any(axis=1).all()
    expected = jaccard_score(labels, predicted, average="samples", zero_division=1)
    assert metrics.jaccard_index(labels, predicted).mean() == pytest.approx(expected)


def test_mae_ignores_missing_ratings():
    errors = metrics.mean_absolute_error(np.array([[1, 2, np.nan], [np.nan] * 3]), np.full((2, 3), 4))
    assert errors[0] == 2.5 and np.isnan(errors[1])


def test_bootstrap_resamples_whole_groups():
    weights = metrics.sample_bootstrap_weights(np.array(["a", "b", "a", "c"]))
    assert (weights[:, 0] == weights[:, 2]).all()
    assert (weights[:, [0, 1, 3]].sum(axis=1) == 3).all() and weights.std() > 0


@pytest.mark.parametrize("seed", range(3))
def test_macro_f1_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    (labels, predicted), weights = (
        rng.random((2, 300, 5)) < np.linspace(0.1, 0.7, 5),
        rng.integers(0, 3, (1, 300)),
    )
    expected = f1_score(labels, predicted, average="macro", sample_weight=weights[0])
    assert metrics.macro_f1(labels, predicted, weights) == pytest.approx([expected])
    shuffled = [metrics.macro_f1(labels, rng.permutation(predicted), np.ones(300)) for _ in range(300)]
    assert metrics.shuffled_macro_f1(labels, predicted) == pytest.approx(np.mean(shuffled), abs=0.003)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (0.3, 1), (4, -2)])
def test_decision_rule_recovers_true_probabilities_and_label_rates(scale, shift):
    generator = torch.Generator().manual_seed(0)
    true_logits = torch.randn(5000, 4, generator=generator) + torch.tensor([-3, -1, 0, 2])
    labels, logits = torch.bernoulli(true_logits.sigmoid(), generator=generator), scale * true_logits + shift
    record = fit_decision_rule(ModelMetadata(list("abcd")), logits, labels)
    scores = compute_scores(logits, record)
    np.testing.assert_allclose(scores, true_logits.sigmoid(), atol=0.05)
    np.testing.assert_allclose(
        (scores > list(record.thresholds.values())).mean(axis=0), labels.mean(dim=0), atol=1e-3
    )


def test_calibration_never_reverses_a_ranking():
    logits = torch.linspace(-1, 1, 50)[:, None]
    record = fit_decision_rule(ModelMetadata(["a"]), logits, (logits < 0).float())
    assert (np.diff(compute_scores(logits, record)[:, 0]) > 0).all()


def test_labels_are_ranked_by_odds_ratio_and_limited():
    means = {"common": 0.5, "rare": 0.01, "other": 0.3}
    record = ModelMetadata(list(means), thresholds=means, mean_scores=means, max_labels=2)
    assert select_labels(np.array([[0.9, 0.2, 0.4], [0.4, 0.001, 0.4]]), record) == [
        ["rare", "common"],
        ["other"],
    ]


def test_label_rates_are_weighted_by_labels_per_person():
    val_labels = np.array([[1, 1], [1, 0]])  # 1.5 labels per person, and 0.5 in train
    assert estimate_label_rates(val_labels, [0.2, 0.3]) == pytest.approx([0.8, 0.45])


def test_category_that_is_predicted_badly_gets_a_flat_slope():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(2000, 3))
    slopes, _ = fit_calibration(logits, rng.random((2000, 3)) < expit(logits * [2, 1, 0]), 0.5)
    assert slopes == pytest.approx([2, 1, 0], abs=0.2) and slopes.min() > 0
