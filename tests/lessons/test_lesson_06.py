"""The checks of lesson 06 reject plausible wrong answers, and accept other correct ones."""

import pytest
import torch
from lesson_utils import grade_code, grade_edit, read_exercise
from simulated_gpu import FAKE_DEVICE, FakeGPU
from sklearn.linear_model import Ridge

from amsa_lib.course.exercises import lesson_06
from amsa_lib.ops import ridge

COSINES = "torch.cosine_similarity(image_embeddings[:, None], directions, dim=2)"
WRONG_EDITS = [  # exercise, old, new, part of the feedback
    ("6.1", " - category_embeddings.mean(dim=0)", "", "Subtract"),
    ("6.1", COSINES, "image_embeddings @ directions.T / directions.norm(dim=1)", "Normalize the image"),
    ("6.1", "prompt_embeddings.mean(dim=1)", "prompt_embeddings[:, 0]", "all the prompts"),
    (
        "6.1",
        COSINES,
        "torch.nn.functional.normalize(image_embeddings) @ directions.T",
        "Normalize each category",
    ),
    ("6.1", COSINES, f"{COSINES}.T", "shape"),
    ("6.2", " - features.mean(dim=0)", "", "Center"),
    ("6.2", " + penalty * identity", "", "to the diagonal."),
    ("6.2", " * identity", "", "diagonal only"),
    ("6.2", "penalty * identity", "3 * identity", "penalty=0.5"),
    ("6.3", ".std(dim=0).clamp(min=1e-9)", ".std(dim=0).clamp(1, 1)", "First divide"),
    ("6.3", "(features @ ", "(", "not the weights"),
    ("6.3", ".clamp(min=1e-9)", "", "Do not divide by 0"),
    ("6.3", "= positive_counts /", "= prior /", "multiplies the probe"),
    ("6.3", "labels.sum(dim=0)", "labels.mean(dim=0)", "a count"),
]
CORRECT_EDITS = [
    ("6.1", "prompt_embeddings.mean(dim=1)", "prompt_embeddings.sum(dim=1)"),
    ("6.2", "centered.T @ labels", "centered.T @ (labels - labels.mean(dim=0))"),
    ("6.3", ".std(dim=0).clamp(min=1e-9)", ".std(dim=0, correction=0).add(1e-8)"),
]


@pytest.mark.parametrize(("exercise", "old", "new", "hint"), WRONG_EDITS)
def test_check_rejects_a_wrong_answer(exercise, old, new, hint):
    feedback = grade_edit(exercise, old, new)
    assert feedback.startswith("Not yet.") and hint in feedback


@pytest.mark.parametrize(("exercise", "old", "new"), CORRECT_EDITS)
def test_check_accepts_an_equivalent_answer(exercise, old, new):
    assert grade_edit(exercise, old, new) == "Correct."


def test_checks_run_on_the_selected_device(monkeypatch):
    monkeypatch.setattr(lesson_06, "select_device", lambda: FAKE_DEVICE)
    with FakeGPU():
        for exercise in ("6.1", "6.2", "6.3"):
            assert grade_code(exercise, read_exercise(exercise).solution) == "Correct."
        assert grade_edit("6.2", ", device=features.device", "").startswith("Not yet.")


def test_solutions_match_scikit_learn_and_the_clip_preset():
    torch.manual_seed(0)
    features, labels, text = torch.randn(30, 8) + 1, torch.rand(30, 3).round(), torch.randn(8, 3)
    probe = lesson_06.fit_linear_probe(features, labels, 2)
    assert probe.numpy() == pytest.approx(Ridge(2).fit(features.numpy(), labels.numpy()).coef_.T, abs=1e-5)
    scaled = (ridge.scale_to_unit_variance(weights, features) for weights in (probe, text))
    expected = ridge.blend_with_prior(*scaled, labels.sum(dim=0), 10)
    assert torch.allclose(lesson_06.blend_weights(probe, text, features, labels, 10), expected)
