"""The checks of lesson 05 reject plausible wrong answers, and accept other correct ones."""

import nbformat
import pytest
from lesson_utils import NOTEBOOKS, grade_code, grade_edit

RESAMPLE = "np.concatenate([members[index] for index in drawn])"
WRONG_EDITS = [  # exercise, old, new, part of the hint
    ("5.1", "scores >= scores", "scores <= scores", "Rank the highest score first"),
    ("5.1", "    is_predicted =", "    scores = scores.argsort().argsort()\n    is_predicted =", "Tied"),
    ("5.1", "precisions.mean()", "precisions.sum() / len(labels)", "number of positives"),
    ("5.1", "precisions.mean()", "100 * precisions.mean()", "not a percentage"),
    ("5.1", "return np.nan", "return 0", "undefined"),
    ("5.1", "scores[labels, None]", "scores[labels]", "Your line `is_predicted = scores >= scores[labels]"),
    (
        "5.2",
        "    f1 =",
        "    true_positives, errors = true_positives.sum(), errors * 0 + errors.sum()\n    f1 =",
        "micro",
    ),
    ("5.2", "axis=0", "axis=1", "Count over the people"),
    ("5.2", "f1[labels.any(axis=0)]", "f1", "no positive"),
    ("5.2", "labels.any(axis=0)", "predicted_labels.any(axis=0)", "F1 of 0"),
    ("5.3", "replace=True", "replace=False", "with replacement"),
    ("5.3", RESAMPLE, f"np.unique({RESAMPLE})", "every repeat"),
    ("5.3", RESAMPLE, "rng.choice(len(groups), len(groups))", "whole images"),
    ("5.3", "size=len(members)", "size=len(groups)", "as many images"),
    ("5.3", "rng.choice", "np.random.default_rng(seed).choice", "only once"),
    ("5.3", "default_rng(seed)", "default_rng()", "seed"),
    ("5.3", "range(resample_count)", "range(100)", "resample_count"),
    ("5.3", "1.96 *", "1.96 / resample_count**0.5 *", "1.96"),
    ("5.3", "metric(np.arange(len(groups)))", "np.mean(resampled_scores)", "original rows"),
    ("5.3", "estimate - margin, estimate + margin", "np.percentile(resampled_scores, [2.5, 97.5])", "1.96"),
]


@pytest.mark.parametrize(("exercise", "old", "new", "hint"), WRONG_EDITS)
def test_check_rejects_a_wrong_answer(exercise, old, new, hint):
    feedback = grade_edit(exercise, old, new)
    assert feedback.startswith("Not yet.") and hint in feedback


def test_average_precision_check_accepts_scikit_learn():
    code = """
from sklearn.metrics import average_precision_score
def compute_average_precision(labels, scores):
    return average_precision_score(labels, scores) if labels.any() else float("nan")
"""
    assert grade_code("5.1", code) == "Correct."


def test_macro_f1_check_accepts_scikit_learn():
    code = """
from sklearn.metrics import f1_score
def compute_macro_f1(labels, predicted_labels):
    return f1_score(labels, predicted_labels, average=None)[labels.any(axis=0)].mean()
"""
    assert grade_code("5.2", code) == "Correct."


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("np.std(resampled_scores)", "np.std(resampled_scores, ddof=1)"),
        ("rng.choice(len(members), size=len(members), replace=True)", "(rng.random(30) * 30).astype(int)"),
    ],
)
def test_bootstrap_check_accepts_an_equivalent_answer(old, new):
    assert grade_edit("5.3", old, new) == "Correct."


def test_lesson_does_not_ask_the_student_to_judge_a_random_label():
    cells = nbformat.read(NOTEBOOKS / "05_evaluation.ipynb", 4).cells
    text = " ".join(word for cell in cells for word in cell.source.split())
    assert "Would you have given" not in text and "some categories are random and never drawn" in text
