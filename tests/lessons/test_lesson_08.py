"""Lesson 08: its checks, and the notebook as a template for other data."""

import re

import nbformat
import numpy as np
import pandas as pd
import pytest
from lesson_utils import NOTEBOOKS, grade_edit
from PIL import Image
from simulated_gpu import FAKE_DEVICE, FakeGPU

import amsa_lib as amsa
from amsa_lib.course import lesson
from amsa_lib.course.exercises import lesson_08 as exercises
from amsa_lib.course.lesson_07 import draw_staged_scene

WRONG_EDITS = [  # exercise, old, new, part of the feedback
    ("8.1", "-errors", "errors", "argsort ascends"),
    ("8.1", "np.argsort(-errors)[:count]", "np.argsort(errors)[-count:]", "decreasing error"),
    ("8.1", "np.abs(", "(", "absolute value"),
    ("8.1", ":count]", ":8]", "count=5"),
    ("8.2", " & (labels == 0)", "", "A positive is never unknown"),
    ("8.2", "(earlier_counts > 0) & (labels == 0)", "labels.cumsum(1) > 0", "A positive is never unknown"),
    ("8.2", "labels.cumsum(dim=1) - labels", "labels.sum(dim=1, keepdim=True)", "left of the first positive"),
    ("8.2", "dim=1", "dim=0", "dim=1"),
    ("8.2", "is_unknown, weight", "is_unknown, 0.0", "by `weight`"),
    ("8.2", "* focal_loss(logits, labels)", ".mul(focal_loss(logits, labels)).mean()", "each logit"),
    ("8.2", "focal_loss(logits,", "focal_loss(logits.detach(),", "no gradient"),
    ("8.2", "focal_loss(logits, labels)", "focal_loss(logits, labels) + labels.zero_()", "Do not modify"),
    ("8.3", "ddof=1", "ddof=0", "ddof=1"),
    ("8.3", "stats.t.ppf(0.975, len(differences) - 1)", "1.96", "Student's t"),
    ("8.3", "second, first)", "first, second)", "Subtract `first`"),
    ("8.3", " / np.sqrt(len(differences))", "", "square root"),
    ("8.3", "0.975", "0.95", "is incorrect"),
]
CORRECT_EDITS = [
    ("8.1", "np.argsort(-errors)[:count]", "errors.argsort()[::-1][:count].tolist()"),
    ("8.2", "labels.cumsum(dim=1) - labels", "labels.cummax(dim=1).values"),
]
CPU_EDITS = [("8.2", "(labels == 0)", "labels.eq(torch.zeros(labels.shape))")]  # correct only on a CPU


@pytest.mark.parametrize(("exercise", "old", "new", "expected_feedback"), WRONG_EDITS)
def test_check_rejects_a_wrong_answer(exercise, old, new, expected_feedback):
    feedback = grade_edit(exercise, old, new)
    assert feedback.startswith("Not yet") and expected_feedback in feedback


@pytest.mark.parametrize(("exercise", "old", "new"), CORRECT_EDITS)
def test_check_accepts_an_equivalent_answer(exercise, old, new):
    assert grade_edit(exercise, old, new) == "Correct."


@pytest.mark.parametrize(("exercise", "old", "new"), CPU_EDITS)
def test_check_runs_on_the_selected_device(exercise, old, new, monkeypatch):
    assert grade_edit(exercise, old, new) == "Correct."
    monkeypatch.setattr(exercises, "select_device", lambda: FAKE_DEVICE)
    with FakeGPU():
        assert grade_edit(exercise, old, old) == "Correct."
        assert grade_edit(exercise, old, new).startswith("Not yet. A tensor is on the wrong device.")


def write_other_dataset(directory, image_count):
    """Write images and a CSV to `directory`, with no split column. One category has a single positive."""
    rng, rows = np.random.default_rng(1), []
    for index in range(image_count):
        is_calm, is_proud = index % 2, rng.integers(2)
        scene, box = draw_staged_scene(["Happiness"] * is_calm + ["Excitement"] * is_proud, index)
        image = Image.fromarray(rng.integers(256, size=(12, 16, 3), dtype=np.uint8)).resize(scene.size)
        image.paste(scene.crop(box), box)  # on its own background, so that it is no near-duplicate
        image.save(directory / f"photo_{index}.png")
        rows.append([f"photo_{index}.png", *box, is_proud, is_calm, int(index == 0)])
    columns = ["filename", "x1", "y1", "x2", "y2", "Stolz", "at ease", "rare"]
    pd.DataFrame(rows, columns=columns).to_csv(directory / "people.csv", index=False)
    return directory / "people.csv"


@pytest.mark.parametrize("use_clip", [False, pytest.param(True, marks=pytest.mark.release)])
def test_template_runs_when_its_path_is_changed(use_clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = nbformat.read(NOTEBOOKS / "08_your_own_project.ipynb", 4).cells[2:]
    code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    code = code.replace('LABELS_PATH = ""', f"LABELS_PATH = {str(write_other_dataset(tmp_path, 30))!r}")
    clip_line, saving_code = re.findall(r"(?s)```py\n(.*?)```", "".join(cell.source for cell in cells))
    if use_clip:
        code = re.sub(r"config = amsa.Config.*", clip_line, code)
    exec(f"{code}\n{saving_code}", namespace := {"amsa": amsa, "lesson": lesson})
    assert set(namespace["model"].record.categories) == {"Stolz", "at ease", "rare"}
    assert ("clip" in namespace["model"].config.body_backbone) == use_clip
    assert np.isfinite(namespace["difference"]) and namespace["single_label_model"].record.is_single_label
