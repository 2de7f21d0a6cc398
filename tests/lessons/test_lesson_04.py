"""The checks of lesson 04 reject plausible wrong answers, and accept other correct ones."""

from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
import torch
from lesson_utils import NOTEBOOKS, grade_code, grade_edit, read_exercise
from simulated_gpu import FAKE_DEVICE, FakeGPU
from torchvision.ops import sigmoid_focal_loss

from amsa_lib.course.checks import grade_answer
from amsa_lib.course.exercises import lesson_03, lesson_04
from amsa_lib.models.heads import AdaptiveHead

WEIGHTED_SUM = "0.5 * f_face + 0.2 * f_body + 0.3 * f_context"
MATRIX_PRODUCT = "torch.matmul(torch.stack([f_face, f_body, f_context], dim=2), {})"
WRONG_EDITS = [  # exercise, old, new, part of the feedback
    ("4.1", "nn.ModuleDict(encoders)", "encoders", "Use an nn.ModuleDict"),
    ("4.1", "nn.ModuleDict()", "{}", "Use an nn.ModuleDict"),
    ("4.1", "has_face[:, None]", "has_face", "the shape (N, 1)"),
    ("4.1", "torch.where(has_face[:, None], with_face, without_face)", "(with_face * has_face)", "(N, 1)"),
    ("4.1", '["body"](body)', '["face"](body)', "Your line `f_body ="),
    ("4.1", "with_face, without_face)", "without_face, with_face)", "swapped"),
    ("4.1", "has_face[:, None]", "has_face.any()", "for each person"),
    ("4.1", "0.4 * f_body + 0.6", "0.2 * f_body + 0.3", "step 2"),
    ("4.1", "4 * y - 2", "y", "Center"),
    ("4.1", ".sigmoid()", "", "Apply the sigmoid"),
    ("4.1", ".relu()", "", "Apply a ReLU"),
    ("4.1", "outputs[:, :-3], ", "outputs[:, :-3].sigmoid(), ", "Return logits"),
    ("4.1", "outputs[:, -3:]", "outputs[:, :3]", "VAD"),
    ("4.1", "outputs[:, :-3], outputs[:, -3:]", "outputs", "tuple"),
    ("4.1", "(body))", "(body).detach())", "no gradient"),
    ("4.2", "alpha, 1 - alpha", "1 - alpha, alpha", "weight of the positives"),
    ("4.2", "alpha_t *", "alpha *", "negative's weight"),
    ("4.2", "alpha_t * ", "", "alpha_t is missing"),
    ("4.2", ', reduction="none"', "", 'reduction="none"'),
    ("4.2", '"none"', '"sum"', 'reduction="none"'),
    ("4.2", "alpha_t * (1 - p_t) ** gamma * cross_entropy", "cross_entropy.mean()", "for each logit"),
    ("4.2", "(1 - p_t) ** gamma", "p_t**gamma", "not p_t ** gamma"),
    ("4.2", "** gamma", "** 2", "not always 2"),
    ("4.2", "return ", "", "returned None"),
    ("4.2", "(1 - p_t) ** gamma * ", "", "factor"),
    ("4.2", "(1 - p_t)", "(1 - logits.sigmoid())", "Use p_t"),
    ("4.2", "(1 - p_t)", "(1 - p_t.detach())", "gradient"),
    ("4.2", "* cross_entropy", "* p_t.log()", "sign"),
    ("4.2", "* cross_entropy", "* -p_t.log()", "from the logit"),
    ("4.2", "* cross_entropy", "* -p_t.clamp(min=1e-8).log()", "from the logit"),
    ("4.2", "= 0.5, gamma", "= 0.25, gamma", "default"),
    ("4.3", "optimizer.zero_grad()", "pass", "clear the gradients"),
    ("4.3", "optimizer.step()", "pass", "not 0"),
    ("4.3", "loss.backward()", "loss.backward(); optimizer.zero_grad()", "precedes"),
    ("4.3", "    return", "        return", "not 1"),
    (
        "4.3",
        "optimizer.step()\n        total_loss += loss.item()",
        "total_loss += loss.item()\n    optimizer.step()",
        "not 1",
    ),
    ("4.3", "tensor.to(device)", "tensor", "In step 1"),
    ("4.3", 'batch["face"], batch["body"]', 'batch["body"], batch["face"]', "the weights after"),
    ("4.3", "model.train()", "pass", "model.train()"),
    ("4.3", " / len(loader)", "", "batch count"),
    ("4.3", "total_loss / len(loader)", "loss.item()", "mean loss"),
    ("4.3", "loss.item()", "loss", "float"),
]
CORRECT_EDITS = [  # exercise, old, new
    ("4.1", "outputs[:, :-3], outputs[:, -3:]", "outputs.tensor_split([-3], dim=1)"),
    ("4.2", "torch.where(labels == 1, logits.sigmoid(), 1 - logits.sigmoid())", "torch.exp(-cross_entropy)"),
    ("4.3", "optimizer.zero_grad()", "model.zero_grad()"),
    (
        "4.3",
        "loss.item()\n    return total_loss / len(loader)",
        "loss.item() * len(logits)\n    return total_loss / len(loader.dataset)",
    ),
    ("4.3", "tensor.to(device)", "tensor.to(device, non_blocking=True)"),
]


@pytest.mark.parametrize(("exercise", "old", "new", "hint"), WRONG_EDITS)
def test_check_rejects_a_wrong_answer(exercise, old, new, hint):
    feedback = grade_edit(exercise, old, new)
    assert feedback.startswith("Not yet.") and hint in feedback


@pytest.mark.parametrize(("exercise", "old", "new"), CORRECT_EDITS)
def test_check_accepts_another_correct_answer(exercise, old, new):
    assert grade_edit(exercise, old, new) == "Correct."


def test_focal_loss_check_accepts_torchvision():
    def compute_loss(logits, labels, alpha=0.5, gamma=2.0):
        return sigmoid_focal_loss(logits, labels, alpha, gamma)

    assert grade_answer("4.2", compute_loss) == "Correct."


@pytest.fixture
def fake_gpu(monkeypatch):
    for module in (lesson_03, lesson_04):
        monkeypatch.setattr(module, "select_device", lambda: FAKE_DEVICE)
    with FakeGPU():
        yield


@pytest.mark.parametrize("exercise", ["4.1", "4.2", "4.3"])
def test_check_accepts_the_solution_on_a_gpu(exercise, fake_gpu):
    assert grade_code(exercise, read_exercise(exercise).solution) == "Correct."


def test_model_check_rejects_cpu_fusion_weights_on_a_gpu(fake_gpu):
    assert "wrong device" in grade_edit(
        "4.1", WEIGHTED_SUM, MATRIX_PRODUCT.format("torch.tensor([.5, .2, .3])")
    )


def test_model_check_accepts_fusion_weights_in_a_buffer():
    code = read_exercise("4.1").solution.replace(WEIGHTED_SUM, MATRIX_PRODUCT.format("self.weights"))
    code = code.replace(
        "__init__()", '__init__(); self.register_buffer("weights", torch.tensor([.5, .2, .3]))'
    )
    assert grade_code("4.1", code) == "Correct."


def test_model_solution_matches_the_package_head():
    model = lesson_04.build_model(lesson_04.ThreeBranchModel)
    head = AdaptiveHead(
        {name: encoder.feature_size for name, encoder in model.encoders.items()}, 7, 32, dropout=0
    )
    assert not head.load_state_dict(model.state_dict(), strict=False).missing_keys
    crops, has_face = torch.randn(3, 6, 12), torch.arange(6) > 1
    features = {name: encoder(x) for (name, encoder), x in zip(model.encoders.items(), crops, strict=True)}
    torch.testing.assert_close(torch.cat(model(*crops, has_face), dim=1), head(features, has_face))


def test_saving_uses_a_new_directory_and_does_not_mount_drive(tmp_path, monkeypatch):
    cells = nbformat.read(next(NOTEBOOKS.glob("04_*.ipynb")), 4).cells
    sources = [cell.source for cell in cells if cell.cell_type == "code"]
    assert not any("get_runs_directory" in source for source in sources)
    field_source, save_source = (source for source in sources if "RUNS_DIRECTORY" in source)

    def save_model(model, directory, annotations):
        directory.mkdir()  # fails if the directory exists

    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs" / "lesson_04_1").mkdir(parents=True)
    namespace = {"amsa": SimpleNamespace(save_model=save_model), "package_model": None, "sample": None}
    for expected_name in ["lesson_04_2", "lesson_04_3"]:
        exec(f"{field_source}\n{save_source}", namespace)
        assert namespace["run_directory"] == Path("runs", expected_name)
