"""The checks of lesson 03 reject plausible wrong answers, and accept other correct ones."""

from unittest import mock

import numpy as np
import pytest
import torch
from heat_maps import run_deletion_test
from lesson_utils import grade_code, grade_edit, read_exercise
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from simulated_gpu import FAKE_DEVICE, FakeGPU
from torch import nn

import amsa_lib as amsa
from amsa_lib.course.exercises import lesson_03
from amsa_lib.course.lesson_03 import draw_cluttered_images

MLP_SUM = "(self.mlp(average) + self.mlp(maximum))"
WRONG_EDITS = [  # exercise, old, new, part of the feedback
    ("3.1", ".sigmoid()", "", "sigmoid"),
    ("3.1", MLP_SUM, "self.mlp(average + maximum)", "after the MLP"),
    ("3.1", MLP_SUM, "self.mlp(average)", "maximum too"),
    ("3.1", "nn.ReLU()", "nn.Identity()", "incorrect"),
    ("3.1", "[:, :, None, None]", "", "broadcast"),
    ("3.1", "return (", "return x * (", "without applying"),
    ("3.1", "// reduction", "// 16", "Check the sizes"),
    ("3.1", "self.mlp", "self.layers", "no parameter mlp"),
    ("3.2", ".sigmoid()", "", "sigmoid"),
    ("3.2", "x.mean(dim=1), x.max(dim=1).values", "x.amax(dim=1), x.mean(dim=1)", "mean comes first"),
    ("3.2", "kernel_size // 2", "0", "Pad"),
    ("3.2", "kernel_size // 2", "3", "shape"),
    ("3.2", "bias=False", "bias=True", "extra parameter conv.bias"),
    ("3.3", ".relu()", "", "ReLU"),
    ("3.3", ".mean(dim=(2, 3), keepdim=True)", "", "Average the gradient"),
    ("3.3", "gradients.mean", "gradients.sum", "not a sum"),
    ("3.3", "(weights * activations)", "(weights * activations).relu()", "after the sum"),
    ("3.3", "logits[0, category_index]", "logits.max()", "incorrect"),
    ("3.3", "with layer.register", "if layer.register", "still registered"),
    ("3.3", "output.detach().requires_grad_()", "output", "Your line `[gradients] = "),
    ("3.3", ".relu().detach()", ".relu()", "detached"),
    ("3.4", "topk(39)", "topk(39, largest=False)", "highest"),
    ("3.4", "cells.topk", "cells.abs().topk", "signed"),
    ("3.4", "topk(39)", "topk(40)", "incorrect"),
    ("3.4", ", 128)", ", 0)", "gray"),
    ("3.4", "mask.bool()", "~mask.bool()", "inverted"),
    ("3.4", "masked_fill", "masked_fill_", "modified"),
    ("3.4", '"nearest"', '"bilinear"', "incorrect"),
]
CORRECT_EDITS = [  # exercise, old, new
    ("3.1", "F.adaptive_max_pool2d(x, 1).flatten(1)", "x.amax(dim=(2, 3))"),
    ("3.2", "kernel_size // 2", '"same"'),
    (
        "3.3",
        "[gradients] = torch.autograd.grad(logits[0, category_index], activations)",
        "logits[0, category_index].backward(); gradients = activations.grad",
    ),
    ("3.4", "cells.topk(39).indices", "cells.argsort()[-39:]"),
]


@pytest.mark.parametrize(("exercise", "old", "new", "hint"), WRONG_EDITS)
def test_check_rejects_a_wrong_answer(exercise, old, new, hint):
    feedback = grade_edit(exercise, old, new)
    assert feedback.startswith("Not yet.") and hint in feedback


@pytest.mark.parametrize(("exercise", "old", "new"), CORRECT_EDITS)
def test_check_accepts_another_correct_answer(exercise, old, new):
    assert grade_edit(exercise, old, new) == "Correct."


@pytest.mark.parametrize("exercise", ["3.1", "3.2", "3.3", "3.4"])
def test_check_accepts_the_solution_on_a_gpu(exercise, monkeypatch):
    monkeypatch.setattr(lesson_03, "select_device", lambda: FAKE_DEVICE)
    with FakeGPU():
        assert grade_code(exercise, read_exercise(exercise).solution) == "Correct."


def test_check_rejects_a_cpu_mask_on_a_gpu(monkeypatch):
    monkeypatch.setattr(lesson_03, "select_device", lambda: FAKE_DEVICE)
    with FakeGPU():
        assert "wrong device" in grade_edit("3.4", ".to(images.device)", ".cpu()")


def test_grad_cam_solution_matches_the_grad_cam_library():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 6, 1), nn.Tanh(), nn.Flatten(), nn.Linear(120, 4))
    image = torch.randn(1, 3, 4, 5)
    actual = lesson_03.compute_grad_cam(model, model[0], image, 2)
    with GradCAM(model, [model[0]]) as cam:
        [expected] = cam(image, [ClassifierOutputTarget(2)])
    assert expected.max() > 0.99 and np.allclose(actual / actual.max(), expected, atol=1e-3)


def test_cluttered_image_has_its_labelled_object_under_its_mask():
    images, labels, masks = draw_cluttered_images(20, seed=0)
    objects = torch.stack([image[:, mask] for image, mask in zip(images, masks, strict=True)])
    is_same_object = (objects[:, None] == objects).flatten(2).all(dim=2)
    assert torch.equal(is_same_object, labels[:, None] == labels)


def test_deletion_control_is_the_previous_image_map_and_differences_are_paired(tiny_annotations):
    cams = torch.rand(3, 26, 7, 7, generator=torch.Generator().manual_seed(0))
    with (
        mock.patch("heat_maps.compute_raw_cams", side_effect=list(cams)),
        mock.patch("heat_maps.delete_top_cells", wraps=lesson_03.delete_top_cells) as delete_cells,
    ):
        table = run_deletion_test(amsa.load("starter"), tiny_annotations, image_count=3)
    heat_maps = [call.args[1] for call in delete_cells.call_args_list]
    for row in range(3):
        own_map, control_map = heat_maps[4 * row : 4 * row + 2]
        [category] = [index for index in range(26) if cams[row, index].equal(own_map)]
        assert control_map.equal(cams[row - 1, category])
    expected = table["Grad-CAM"] - table["another image's map"]
    assert table["Grad-CAM minus another image's map"].equals(expected) and expected.abs().min() > 0
