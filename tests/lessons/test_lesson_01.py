"""The checks of lesson 01 reject plausible wrong answers."""

import pytest
from emotic_statistics import compute_statistics
from lesson_utils import NOTEBOOKS, grade_edit
from PIL import Image
from simulated_gpu import FAKE_DEVICE, FakeGPU

from amsa_lib import CATEGORIES
from amsa_lib.course.exercises import lesson_01
from amsa_lib.datasets.statistics import load_emotic_statistics

WRONG_EDITS = [  # exercise, old, new, part of the feedback
    ("1.1", ".iloc[", ".loc[", "iloc"),
    ("1.1", "body.resize", "image.resize", "another region"),
    ("1.1", 'row["x2"], row["y2"]', 'row["x1"] + row["x2"], row["y1"] + row["y2"]', "another region"),
    ("1.1", "(self.size, self.size)", "(32, 32)", "(3, 48, 48)"),
    ("1.1", '"float32"', '"bool"', "float32"),
    ("1.1", "len(self.annotations)", "self.annotations.shape[1]", "length"),
    ("1.2", " / weights.sum()", "", "their sum"),
    ("1.2", ".amax(", ".sum(", "rarest"),
    ("1.2", "weights.clamp(min=1)", "weights", "no label"),
    ("1.2", ".clamp(min=1e-9)", "", "no positive"),
    ("1.3", "-(positive_terms", "(positive_terms", "negative"),
    ("1.3", ".mean()", ".sum()", "mean"),
    ("1.3", "(1 - rates) / rates", "rates / (1 - rates)", "inverted"),
    ("1.3", "(1 - rates) / rates", "1 / rates", "numerator"),
    ("1.3", ".mean()", ".mean().item()", "gradient"),
    ("1.3", "F.logsigmoid(-logits)", "(1 - logits.sigmoid()).log()", "large logits"),
]
CPU_EDITS = [  # correct only on a CPU
    ("1.2", "weights.clamp(min=1)", "weights.maximum(torch.ones(len(labels)))"),
    ("1.3", "(1 - labels)", "torch.ones(labels.shape).sub(labels)"),
]


@pytest.mark.parametrize(("exercise", "old", "new", "hint"), WRONG_EDITS)
def test_check_rejects_a_wrong_answer(exercise, old, new, hint):
    feedback = grade_edit(exercise, old, new)
    assert feedback.startswith("Not yet.") and hint in feedback


@pytest.mark.parametrize("interpolation", ["NEAREST", "BILINEAR", "LANCZOS"])
def test_dataset_check_accepts_any_interpolation(interpolation):
    argument = f"(self.size, self.size), {Image.Resampling[interpolation].value}"
    assert grade_edit("1.1", "(self.size, self.size)", argument) == "Correct."


@pytest.mark.parametrize(("exercise", "old", "new"), CPU_EDITS)
def test_check_runs_on_the_selected_device(exercise, old, new, monkeypatch):
    assert grade_edit(exercise, old, new) == "Correct."
    monkeypatch.setattr(lesson_01, "select_device", lambda: FAKE_DEVICE)
    with FakeGPU():
        assert grade_edit(exercise, old, old) == "Correct."
        assert grade_edit(exercise, old, new).startswith("Not yet. A tensor is on the wrong device.")


def test_lesson_defines_every_category():
    text = (NOTEBOOKS / "01_emotic_and_imbalance.ipynb").read_text("utf-8")
    assert [name for name in CATEGORIES if f"| {name} |" not in text] == []


def test_co_occurrence_counts_only_training_people_with_both_labels(tiny_annotations):
    annotations = tiny_annotations.assign(**dict.fromkeys(CATEGORIES, False))
    train_index = annotations.index[annotations["split"] == "train"]
    annotations.loc[train_index[:3], "Anger"] = True
    annotations.loc[train_index[1:5], "Fear"] = True
    annotations.loc[annotations["split"] != "train", ["Anger", "Fear"]] = True
    counts = compute_statistics(annotations).co_occurrence
    assert counts.loc[["Anger", "Fear"], ["Anger", "Fear"]].to_numpy().tolist() == [[3, 2], [2, 4]]
    assert counts.to_numpy().sum() == 11


def test_shipped_co_occurrence_has_the_training_counts_on_its_diagonal():
    statistics = load_emotic_statistics()
    assert statistics.co_occurrence.to_numpy().diagonal().tolist() == statistics.counts["train"].tolist()
