"""The checks of lesson 04 reject plausible wrong answers, and accept other correct ones."""

import pytest
from lesson_utils import grade_edit
from torchvision.ops import sigmoid_focal_loss

from amsa_lib.course.checks import grade_answer
from amsa_lib.course.training import ReferenceAMSA, train_reference_epoch
from amsa_lib.ops.losses import focal_loss

WRONG_EDITS = [  # exercise, old, new, part of the feedback
    ("4.1", "nn.ModuleDict(encoders)", "encoders", "no parameter encoders"),
    ("4.1", "with_face, without_face)", "without_face, with_face)", "swapped"),
    ("4.1", "has_face[:, None]", "has_face.any()", "for each person"),
    ("4.1", '0.4 * f["body"] + 0.6', '0.2 * f["body"] + 0.3', "incorrect"),
    ("4.1", "4 * y - 2", "y", "incorrect"),
    ("4.1", ".relu()", "", "incorrect"),
    ("4.1", "outputs[:, :-3], ", "outputs[:, :-3].sigmoid(), ", "Return logits"),
    ("4.1", "outputs[:, -3:]", "outputs[:, :3]", "VAD"),
    ("4.1", "outputs[:, :-3], outputs[:, -3:]", "outputs", "tuple"),
    ("4.1", "[b](x))", "[b](x).detach())", "no gradient"),
    ("4.2", "alpha, 1 - alpha", "1 - alpha, alpha", "weight of the positives"),
    ("4.2", "alpha_t *", "alpha *", "weight of a negative"),
    ("4.2", "(1 - p_t) ** gamma * ", "", "factor"),
    ("4.2", "(1 - p_t)", "(1 - p)", "incorrect"),
    ("4.2", "(1 - p_t)", "(1 - p_t.detach())", "gradient"),
    ("4.2", "* cross_entropy", "* p_t.log()", "sign"),
    ("4.2", "* cross_entropy", "* -p_t.log()", "from the logit"),
    ("4.2", "* cross_entropy", "* -p_t.clamp(min=1e-8).log()", "from the logit"),
    ("4.2", "alpha=0.5", "alpha=0.25", "default"),
    ("4.3", "optimizer.zero_grad()", "pass", "accumulate"),
    ("4.3", "optimizer.step()", "pass", "did not change"),
    ("4.3", "loss.backward()", "loss.backward(); optimizer.zero_grad()", "did not change"),
    ("4.3", "    return", "        return", "incorrect"),
    ("4.3", "model.train()", "pass", "model.train()"),
    ("4.3", " / len(loader)", "", "number of batches"),
    ("4.3", "total_loss / len(loader)", "loss.item()", "mean loss"),
    ("4.3", "loss.item()", "loss", "float"),
]
CORRECT_EDITS = [  # exercise, old, new
    ("4.1", "outputs[:, :-3], outputs[:, -3:]", "outputs.tensor_split([-3], dim=1)"),
    ("4.2", "torch.where(labels == 1, p, 1 - p)", "torch.exp(-cross_entropy)"),
    ("4.3", "optimizer.zero_grad()", "model.zero_grad()"),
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


@pytest.mark.parametrize(
    ("exercise", "fallback"), [("4.1", ReferenceAMSA), ("4.2", focal_loss), ("4.3", train_reference_epoch)]
)
def test_fallback_has_the_interface_of_its_exercise(exercise, fallback):
    assert grade_answer(exercise, fallback) == "Correct."
