"""Lesson 04: its plot, widget, solutions and checks."""

import copy
from collections.abc import Callable
from typing import Any

import pandas as pd
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader, StackDataset

from amsa_lib.constants import BRANCHES
from amsa_lib.course.attention import share_random_weights
from amsa_lib.course.checks import Answer, Exercise, IncorrectAnswerError, assert_result, is_close
from amsa_lib.course.widgets import Blitter, Explorer, create_slider
from amsa_lib.ops.losses import focal_loss
from amsa_lib.utils.device import select_device
from amsa_lib.visualization.style import BASELINE_COLOR, PRIMARY_COLOR, StyledFigure, apply_style

EXAMPLE_TYPES = ["easy negatives", "hard negatives", "easy positives", "hard positives"]
EASY_THRESHOLD = 0.8  # an example is easy if p_t is at least this value


@apply_style
def plot_runs(runs: dict[str, pd.DataFrame], columns: list[str], title: str, chance: float) -> Figure:
    """Plot `columns` of `runs`, indexed by seed and epoch. The last column has the baseline `chance`."""
    figure = StyledFigure(9.5, 3.6)
    for axes, column in zip(figure.subplots(1, len(columns)), columns, strict=True):
        for index, (name, history) in enumerate(runs.items()):
            axes.plot(history[column].unstack("seed"), color=f"C{index}", lw=1.5)[0].set_label(name)
        axes.set(xlabel="epoch", title=column)
        axes.locator_params("x", integer=True)
    axes.axhline(chance, color=BASELINE_COLOR, ls="--", label="random scores")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.suptitle(title, x=0.01, ha="left")
    return figure


@torch.enable_grad()
def compute_gradient_shares(logits: Tensor, labels: Tensor, alpha: float, gamma: float) -> dict[str, float]:
    """Return the percentage of focal loss's absolute gradient that comes from each of EXAMPLE_TYPES."""
    logits = logits.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(focal_loss(logits, labels, alpha, gamma).sum(), logits)
    is_hard = torch.where(labels.bool(), logits, -logits).sigmoid() < EASY_THRESHOLD
    types = (2 * labels.long() + is_hard).flatten()
    sums = torch.bincount(types, gradient.abs().flatten(), len(EXAMPLE_TYPES))
    return dict(zip(EXAMPLE_TYPES, (100 * sums / sums.sum()).tolist(), strict=True))


@apply_style
def explore_focal_loss(logits: Tensor, labels: Tensor) -> Explorer:
    """Show focal loss for any alpha and gamma, and its gradient on `logits` and `labels` (N, K)."""
    figure, p_t = StyledFigure(9, 3.6), torch.linspace(0.01, 0.99, 99)
    left, right = figure.subplots(1, 2)
    left.plot(p_t, -p_t.log() / 2, "--", color=BASELINE_COLOR, label="cross-entropy (α = 0.5, γ = 0)")
    curves = [*left.plot(p_t, p_t, "-", label="a positive"), *left.plot(p_t, p_t, ":", label="a negative")]
    left.set_xlabel("$p_t$, the probability of the ground truth", parse_math=True)
    left.set(ylabel="loss", xlim=(0, 1), ylim=(0, 2.5))
    left.legend()
    bars = right.barh(EXAMPLE_TYPES, 0, 0.6, color=PRIMARY_COLOR)
    baseline_shares = list(compute_gradient_shares(logits, labels, 0.5, 0).values())
    (markers,) = right.plot(baseline_shares, EXAMPLE_TYPES, "|", color=BASELINE_COLOR, ms=34, mew=3)
    right.set(xlabel="% of the gradient (gray: cross-entropy)", xlim=(0, 100), ylim=(3.5, -0.5))
    blitter = Blitter(figure, [*curves, *bars, markers])

    def render(gamma: float, alpha: float) -> Image.Image:
        """Focal loss, and the share of its gradient from each type of example."""
        for curve, sign in zip(curves, (1, -1), strict=True):
            curve.set_ydata(focal_loss(sign * p_t.logit(), torch.tensor(sign > 0), alpha, gamma))
        shares = compute_gradient_shares(logits, labels, alpha, gamma)
        for bar, share in zip(bars, shares.values(), strict=True):
            bar.set_width(share)
        return blitter.render()

    gamma_slider = create_slider("γ", 2, 0, 5, 0.25)
    return Explorer(render, gamma=gamma_slider, alpha=create_slider("α", 0.5, 0.05, 0.95, 0.05))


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
    torch.default_generator.manual_seed(0)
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
    torch.default_generator.manual_seed(0)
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
