"""The checks of lesson 05 reject plausible wrong answers, and accept other correct ones."""

import pytest
from lesson_utils import grade_code, grade_edit

from amsa_lib.course.checks import grade_answer
from amsa_lib.course.evaluation import estimate_interval

RESAMPLE = "np.concatenate([members[index] for index in drawn])"
WRONG_EDITS = [  # exercise, old, new, part of the feedback
    ("5.1", "    order =", "    scores = -scores\n    order =", "highest score first"),
    ("5.1", 'np.searchsorted(-scores, -scores[labels], side="right")', "np.flatnonzero(labels) + 1", "Tied"),
    ("5.1", ".mean()", ".sum() / len(labels)", "number of positives"),
    (
        "5.1",
        "(true_positives / predicted_counts).mean()",
        "np.median(true_positives / predicted_counts)",
        "incorrect",
    ),
    ("5.1", "return np.nan", "return 0", "undefined"),
    ("5.2", "return label_rates, mean_scores", "return mean_scores, label_rates", "label rates first"),
    ("5.2", "np.unique(bin_indices)]", "range(n_bins)]", "empty"),
    ("5.2", "n_bins - 1", "n_bins", "exactly 0 and 1"),
    ("5.2", "scores[mask].mean()", "np.median(scores[mask])", "incorrect"),
    ("5.3", "f1[labels.any(axis=0)].mean()", "2 * true_positives.sum() / denominators.sum()", "micro"),
    ("5.3", "axis=0", "axis=1", "incorrect"),
    ("5.3", "f1[labels.any(axis=0)]", "f1", "no positive"),
    ("5.3", "labels.any(axis=0)", "predicted_labels.any(axis=0)", "F1 of 0"),
    ("5.4", "replace=True", "replace=False", "with replacement"),
    ("5.4", RESAMPLE, f"np.unique({RESAMPLE})", "every repeat"),
    ("5.4", RESAMPLE, "rng.choice(len(groups), len(groups))", "whole images"),
    ("5.4", "size=len(members)", "size=len(groups)", "as many images"),
    ("5.4", "rng.choice", "np.random.default_rng(seed).choice", "only once"),
    ("5.4", "default_rng(seed)", "default_rng()", "seed"),
    ("5.4", "range(resample_count)", "range(100)", "resample_count"),
    (
        "5.4",
        "1.96 * np.std(resampled_scores)",
        "1.96 * np.std(resampled_scores) / resample_count**0.5",
        "1.96",
    ),
    ("5.4", "metric(np.arange(len(groups)))", "np.mean(resampled_scores)", "original rows"),
    ("5.4", "estimate - margin, estimate + margin", "np.percentile(resampled_scores, [2.5, 97.5])", "1.96"),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the mean of an empty bin
@pytest.mark.parametrize(("exercise", "old", "new", "hint"), WRONG_EDITS)
def test_check_rejects_a_wrong_answer(exercise, old, new, hint):
    feedback = grade_edit(exercise, old, new)
    assert feedback.startswith("Not yet.") and hint in feedback


def test_average_precision_check_accepts_a_loop():
    code = """
def compute_average_precision(labels, scores):
    precisions = [labels[scores >= score].mean() for score in scores[labels]]
    return sum(precisions) / len(precisions) if precisions else float("nan")
"""
    assert grade_code("5.1", code) == "Correct."


def test_bootstrap_check_accepts_the_sample_standard_deviation_and_the_fallback():
    assert grade_edit("5.4", "np.std(resampled_scores)", "np.std(resampled_scores, ddof=1)") == "Correct."
    assert grade_answer("5.4", estimate_interval) == "Correct."
