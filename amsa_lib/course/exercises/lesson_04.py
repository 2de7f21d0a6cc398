"""Lesson 04's exercises: the solution and the check of each."""

import copy
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector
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
        self.projections = nn.ModuleDict()
        for branch, encoder in encoders.items():
            self.projections[branch] = nn.Linear(encoder.feature_size, width)
        self.hidden = nn.Linear(width, width // 2)
        self.output = nn.Linear(width // 2, category_count + 3)

    def forward(self, face: Tensor, body: Tensor, context: Tensor, has_face: Tensor) -> tuple[Tensor, Tensor]:
        f_face = self.projections["face"](self.encoders["face"](face))  # (N, width)
        f_body = self.projections["body"](self.encoders["body"](body))
        f_context = self.projections["context"](self.encoders["context"](context))
        with_face = 0.5 * f_face + 0.2 * f_body + 0.3 * f_context
        without_face = 0.4 * f_body + 0.6 * f_context
        y = torch.where(has_face[:, None], with_face, without_face).sigmoid()
        hidden = self.hidden(4 * y - 2).relu()
        outputs = self.output(hidden)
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
    """Return a model of four categories. Its encoders are linear layers, for crops (N, 12)."""
    encoders: dict[str, Any] = {}
    for feature_size, branch in enumerate(BRANCHES, start=5):
        encoders[branch] = nn.Linear(12, feature_size)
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
    model = build_model(answer)
    if vars(model).keys() & {"encoders", "projections"}:  # a submodule would be in `_modules` instead
        raise IncorrectAnswerError("Use an nn.ModuleDict: PyTorch does not find the layers in a plain dict.")
    reference = build_model(ThreeBranchModel)
    share_random_weights(model, reference)
    crops = torch.randn(3, 9, 12, device=select_device())  # three branches, nine people
    has_face = torch.arange(9, device=crops.device) > 1
    try:
        actual = trace_model(model, *crops, has_face)
    except RuntimeError as error:
        if "(9)" in str(error):  # the number of people did not match another size
            raise IncorrectAnswerError(
                "Give the mask `has_face` the shape (N, 1), to broadcast it."
            ) from error
        raise
    expected = trace_model(reference, *crops, has_face)

    centered = expected["hidden"]
    y = (centered + 2) / 4
    assert_result(
        actual.get("hidden", centered),
        centered,
        "step 2, the input of `self.hidden`",
        (y, "Center the fused features, as 4 * y - 2."),
        (y.logit(), "Apply the sigmoid of eq. 14."),
        (4 * y.logit() - 2, "Apply the sigmoid of eq. 14."),
        (trace_model(reference, *crops, ~has_face)["hidden"], "The two cases of eq. 14 are swapped."),
        (trace_model(reference, *crops, has_face | True)["hidden"], "Choose the weights for each person."),
    )
    assert_result(
        actual.get("output", expected["output"]),
        expected["output"],
        "step 3",
        (reference.hidden(centered), "Apply a ReLU after `self.hidden`."),
    )

    outputs = actual["result"]
    logits, vad = expected["result"]
    if not isinstance(outputs, tuple) or len(outputs) != 2:
        raise IncorrectAnswerError("In step 4, return a tuple of two tensors: the logits and the VAD.")
    assert_result(outputs[0], logits, "step 4, the logits", (logits.sigmoid(), "Return logits, not scores."))
    assert_result(outputs[1], vad, "step 4, the VAD")
    torch.cat(outputs, dim=1).sum().backward()
    if any(parameter.requires_grad and parameter.grad is None for parameter in model.parameters()):
        raise IncorrectAnswerError("Do not detach the features: a parameter gets no gradient.")


def check_focal_loss(answer: Answer) -> None:
    logits = torch.linspace(-4, 4, 40, device=select_device(), requires_grad=True).view(8, 5)
    labels = torch.randint_like(logits, 2)
    p_t = torch.where(labels == 1, logits, -logits).sigmoid()
    for alpha, gamma in [(0.25, 2.0), (0.7, 0.0), (0.5, 1.5)]:
        actual = answer(logits, labels, alpha, gamma)
        first_row = answer(logits[:1], labels[:1], alpha, gamma)
        if torch.is_tensor(actual) and not is_close(first_row, torch.atleast_2d(actual)[:1]):
            raise IncorrectAnswerError(
                'Return a loss for each logit: use reduction="none", and no mean or sum.'
            )
        expected = compute_focal_loss(logits, labels, alpha, gamma)
        cross_entropy = compute_focal_loss(logits, labels, alpha, 0)
        without_alpha = 2 * compute_focal_loss(logits, labels, 0.5, gamma)
        case = f"logits from -4 to 4 with {alpha=} and {gamma=}"
        with_p = (1 - logits.sigmoid()) ** gamma * cross_entropy  # p in place of p_t
        assert_result(
            actual,
            expected,
            case,
            (-expected, "A loss is positive: check the sign."),
            (without_alpha - expected, "alpha is the weight of the positives."),
            (alpha * without_alpha, "A negative's weight is 1 - alpha."),
            (without_alpha, "The weight alpha_t is missing."),
            (cross_entropy, "The factor (1 - p_t) ** gamma is missing."),
            (with_p, "Use p_t, which is 1 - p for a negative."),
            (p_t**gamma * cross_entropy, "The factor is (1 - p_t) ** gamma, not p_t ** gamma."),
            (compute_focal_loss(logits, labels, alpha), "The exponent is the argument gamma, not always 2."),
        )
        assert_result(
            torch.autograd.grad(actual.sum(), logits)[0],
            torch.autograd.grad(expected.sum(), logits)[0],
            "the gradient, which must flow through both factors",
        )
    assert_result(answer(logits, labels), compute_focal_loss(logits, labels), "the default alpha and gamma")
    extreme_logits = 200 * logits.sign()
    if not is_close(answer(extreme_logits, labels), compute_focal_loss(extreme_logits, labels)):
        raise IncorrectAnswerError("Compute log(p_t) from the logit: at logits of ±200, p_t rounds to 0.")


class HostTensor(Tensor):
    """Operations keep this type until `to` is called, which reveals a missing transfer on a CPU too."""

    def to(self, *arguments: Any, **options: Any) -> Tensor:
        return self.as_subclass(Tensor).to(*arguments, **options)


def compute_test_loss(logits: Tensor, vad: Tensor, batch: dict[str, Tensor]) -> Tensor:
    if isinstance(logits, HostTensor) or isinstance(batch["labels"], HostTensor):
        raise IncorrectAnswerError("In step 1, move each tensor of the batch with `.to(device)`.")
    return F.mse_loss(logits, batch["labels"])


def check_training_loop(answer: Answer) -> None:
    initial_model = build_model(ThreeBranchModel).eval()
    face, body, context = HostTensor(torch.randn(3, 6, 12))
    samples: Any = StackDataset(
        face=face, body=body, context=context, has_face=face[:, 0] > 0, labels=body[:, :4], vad=body
    )

    def run_epoch(function: Answer, clears_gradients: bool = True) -> tuple[Any, Tensor]:
        """Return what `function` returns for three batches, and the model's weights after them."""
        model = copy.deepcopy(initial_model).to(select_device())
        optimizer: Any = torch.optim.SGD(model.parameters(), 0.5)
        modes = []  # the value of model.training at each step
        optimizer.register_step_post_hook(lambda *_: modes.append(model.training))
        if not clears_gradients:
            optimizer.zero_grad = lambda: None
        loss = function(model, DataLoader(samples, 2), compute_test_loss, optimizer, select_device())
        if len(modes) != 3:
            raise IncorrectAnswerError(f"In step 4, call `step` for each of 3 batches, not {len(modes)}.")
        if not all(modes):
            raise IncorrectAnswerError("Call `model.train()` first: validation may leave evaluation mode on.")
        return loss, parameters_to_vector(model.parameters())

    loss, weights = run_epoch(answer)
    expected_loss, expected_weights = run_epoch(train_one_epoch)
    _, accumulated_weights = run_epoch(train_one_epoch, clears_gradients=False)
    initial_weights = parameters_to_vector(initial_model.parameters())
    assert_result(
        weights,
        expected_weights,
        "the weights after three batches",
        (initial_weights, "In step 4, `backward` directly precedes `step`: no weight changed."),
        (accumulated_weights, "In step 2, clear the gradients for each batch."),
    )
    assert_result(loss, expected_loss, "the mean loss", (3 * expected_loss, "Divide by the batch count."))
    if not isinstance(loss, float):
        raise IncorrectAnswerError("Return a Python float: use `loss.item()`.")


EXERCISES = [
    Exercise(ThreeBranchModel, check_model),
    Exercise(compute_focal_loss, check_focal_loss),
    Exercise(train_one_epoch, check_training_loop),
]
