"""Lesson 04's exercises: the solution and the check of each."""

import copy
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader, StackDataset

from amsa_lib.constants import BRANCHES
from amsa_lib.course.checks import Answer, Exercise, IncorrectAnswerError, assert_result, is_close
from amsa_lib.course.exercises.lesson_03 import share_random_weights
from amsa_lib.utils.device import select_device


class ThreeBranchModel(nn.Module):
    def __init__(self, encoders: dict, category_count: int, width: int = 256) -> None:
        super().__init__()
        self.encoders = nn.ModuleDict(encoders)
        self.projections = nn.ModuleDict({b: nn.Linear(e.feature_size, width) for b, e in encoders.items()})
        self.hidden = nn.Linear(width, width // 2)
        self.output = nn.Linear(width // 2, category_count + 3)

    def forward(self, face: Tensor, body: Tensor, context: Tensor, has_face: Tensor) -> tuple[Tensor, Tensor]:
        crops = {"face": face, "body": body, "context": context}
        f = {b: self.projections[b](self.encoders[b](x)) for b, x in crops.items()}  # each (N, width)
        with_face = 0.5 * f["face"] + 0.2 * f["body"] + 0.3 * f["context"]
        without_face = 0.4 * f["body"] + 0.6 * f["context"]
        y = torch.where(has_face[:, None], with_face, without_face).sigmoid()
        outputs = self.output(self.hidden(4 * y - 2).relu())
        return outputs[:, :-3], outputs[:, -3:]


def compute_focal_loss(logits: Tensor, labels: Tensor, alpha: float = 0.5, gamma: float = 2.0) -> Tensor:
    cross_entropy = F.binary_cross_entropy_with_logits(logits, labels, reduction="none")  # -log(p_t)
    p_t = torch.where(labels == 1, logits.sigmoid(), 1 - logits.sigmoid())
    alpha_t = torch.where(labels == 1, alpha, 1 - alpha)
    return alpha_t * (1 - p_t) ** gamma * cross_entropy


def train_one_epoch(
    model: nn.Module, loader: DataLoader, loss_function: Callable, optimizer: Optimizer, device: torch.device
) -> float:
    model.train()
    total_loss = 0.0
    for batch in loader:
        batch = {key: tensor.to(device) for key, tensor in batch.items()}
        optimizer.zero_grad()
        logits, vad = model(batch["face"], batch["body"], batch["context"], batch["has_face"])
        loss = loss_function(logits, vad, batch)
        loss.backward()
        optimizer.step()
        total_loss += loss.item()
    return total_loss / len(loader)


def build_model(model_class: Answer) -> Any:
    """Return a model of four categories, with linear encoders for crops (N, 3, 2, 2)."""
    encoders: dict[str, Any] = {}
    for feature_size, branch in enumerate(BRANCHES, 5):
        encoders[branch] = nn.Sequential(nn.Flatten(), nn.Linear(12, feature_size))
        encoders[branch].feature_size = feature_size
    return model_class(encoders, 4, 32)


def trace_model(model: Any, *inputs: Tensor) -> dict[str, Any]:
    """Return the "result" of `model(*inputs)`, and the inputs of its layers "hidden" and "output"."""
    trace: dict[str, Any] = {}
    with (
        model.hidden.register_forward_pre_hook(lambda _, arguments: trace.update(hidden=arguments[0])),
        model.output.register_forward_pre_hook(lambda _, arguments: trace.update(output=arguments[0])),
    ):
        trace["result"] = model(*inputs)
    return trace


def check_model(answer: Answer) -> None:
    model = share_random_weights(build_model(answer), reference := build_model(ThreeBranchModel))
    crops, has_face = torch.randn(3, 6, 3, 2, 2).to(select_device()), torch.arange(6).to(select_device()) > 1
    actual, expected = trace_model(model, *crops, has_face), trace_model(reference, *crops, has_face)
    y, (logits, vad) = (expected["hidden"] + 2) / 4, expected["result"]
    assert_result(
        actual.get("hidden", expected["hidden"]),
        expected["hidden"],
        "step 2, the input of `self.hidden`",
        (y, "Center the fused features, as 4 * y - 2."),
        *((values, "Apply the sigmoid of eq. 14.") for values in (y.logit(), 4 * y.logit() - 2)),
        (trace_model(reference, *crops, ~has_face)["hidden"], "The two cases of eq. 14 are swapped."),
        (trace_model(reference, *crops, has_face | True)["hidden"], "Choose the weights for each person."),
    )
    hint = reference.hidden(expected["hidden"]), "Apply a ReLU after `self.hidden`."
    assert_result(actual.get("output", expected["output"]), expected["output"], "step 3", hint)
    if not isinstance(outputs := actual["result"], tuple) or len(outputs) != 2:
        raise IncorrectAnswerError("In step 4, return a tuple of two tensors: the logits and the VAD.")
    assert_result(outputs[0], logits, "step 4, the logits", (logits.sigmoid(), "Return logits, not scores."))
    assert_result(outputs[1], vad, "step 4, the VAD")
    torch.cat(outputs, dim=1).sum().backward()
    if any(parameter.requires_grad and parameter.grad is None for parameter in model.parameters()):
        raise IncorrectAnswerError("Do not detach the features: a parameter gets no gradient.")


def check_focal_loss(answer: Answer) -> None:
    logits = torch.linspace(-4, 4, 40).view(8, 5).to(select_device()).requires_grad_()
    labels = (torch.arange(40) % 3 == 0).view(8, 5).float().to(logits.device)
    for alpha, gamma in [(0.25, 2.0), (0.7, 0.0), (0.5, 1.5)]:
        actual, expected = (f(logits, labels, alpha, gamma) for f in (answer, compute_focal_loss))
        cross_entropy = compute_focal_loss(logits, labels, alpha, 0)
        assert_result(
            actual,
            expected,
            f"logits from -4 to 4 with {alpha=} and {gamma=}",
            (-expected, "A loss is positive: check the sign."),
            (compute_focal_loss(logits, labels, 1 - alpha, gamma), "alpha is the weight of the positives."),
            (2 * alpha * compute_focal_loss(logits, labels, 0.5, gamma), "A negative's weight is 1 - alpha."),
            (cross_entropy, "The factor (1 - p_t) ** gamma is missing."),
            ((1 - logits.sigmoid()) ** gamma * cross_entropy, "Use p_t, which is 1 - p for a negative."),
            (expected.mean(), "Return a loss for each logit, without reduction."),
        )
        gradients = [torch.autograd.grad(loss.sum(), logits)[0] for loss in (actual, expected)]
        assert_result(gradients[0], gradients[1], "the gradient, which must flow through both factors")
    assert_result(answer(logits, labels), compute_focal_loss(logits, labels), "the default alpha and gamma")
    if not is_close(answer(200 * logits.sign(), labels), compute_focal_loss(200 * logits.sign(), labels)):
        raise IncorrectAnswerError("Compute log(p_t) from the logit: at logits of ±200, p_t rounds to 0.")


class HostTensor(Tensor):
    """Operations keep this type until `to` is called, which reveals a missing transfer on a CPU too."""

    def to(self, *arguments: Any, **options: Any) -> Tensor:
        return self.as_subclass(Tensor).to(*arguments, **options)


def check_training_loop(answer: Answer) -> None:
    initial_model = build_model(ThreeBranchModel).eval()
    columns = {branch: torch.randn(6, 3, 2, 2) for branch in BRANCHES}
    columns |= {"has_face": torch.arange(6) > 1, "labels": torch.rand(6, 4), "vad": torch.rand(6, 3)}
    samples = StackDataset(**{key: x.as_subclass(HostTensor) for key, x in columns.items()})  # type: ignore

    def compute_loss(logits: Tensor, vad: Tensor, batch: dict[str, Tensor]) -> Tensor:
        if isinstance(logits, HostTensor) or isinstance(batch["labels"], HostTensor):
            raise IncorrectAnswerError("In step 1, move each tensor of the batch with `.to(device)`.")
        return F.mse_loss(logits, batch["labels"])

    def run_epoch(function: Answer, clears_gradients: bool = True) -> tuple[Any, Tensor]:
        model, steps = copy.deepcopy(initial_model).to(select_device()), []
        optimizer: Any = torch.optim.SGD(model.parameters(), 0.5)
        optimizer.register_step_post_hook(lambda *_: steps.append(model.training))
        optimizer.zero_grad = optimizer.zero_grad if clears_gradients else lambda: None
        loss = function(model, DataLoader(samples, 2), compute_loss, optimizer, select_device())
        if len(steps) != 3:
            raise IncorrectAnswerError(f"In step 4, call `step` for each of 3 batches, not {len(steps)}.")
        if not all(steps):
            raise IncorrectAnswerError("Call `model.train()` first: validation may leave evaluation mode on.")
        return loss, nn.utils.parameters_to_vector(model.parameters())

    (loss, weights), (expected_loss, expected_weights) = run_epoch(answer), run_epoch(train_one_epoch)
    if is_close(weights, nn.utils.parameters_to_vector(initial_model.parameters())):
        raise IncorrectAnswerError("In step 4, `backward` directly precedes `step`: no weight changed.")
    hint = run_epoch(train_one_epoch, False)[1], "In step 2, clear the gradients for each batch."
    assert_result(weights, expected_weights, "the weights after three batches", hint)
    assert_result(loss, expected_loss, "the mean loss", (3 * expected_loss, "Divide by the batch count."))
    if not isinstance(loss, float):
        raise IncorrectAnswerError("Return a Python float: use `loss.item()`.")


EXERCISES = [
    Exercise(ThreeBranchModel, check_model),
    Exercise(compute_focal_loss, check_focal_loss),
    Exercise(train_one_epoch, check_training_loop),
]
