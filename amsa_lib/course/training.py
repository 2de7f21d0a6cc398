"""Lesson 04: its plots, widgets, solutions and checks."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from itertools import cycle
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch
from IPython.display import DisplayHandle, display
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image
from torch import Tensor, nn

from amsa_lib.config import Config
from amsa_lib.constants import BRANCHES, VAD
from amsa_lib.course.attention import share_random_weights
from amsa_lib.course.checks import IncorrectAnswerError, assert_result, is_close
from amsa_lib.course.widgets import Blitter, Explorer, create_slider
from amsa_lib.datasets.dataset import EmotionDataset
from amsa_lib.datasets.features import compute_features
from amsa_lib.datasets.table import get_categories, select_split
from amsa_lib.errors import AmsaError
from amsa_lib.models.amsa import AMSA
from amsa_lib.models.heads import AdaptiveHead
from amsa_lib.ops import metrics
from amsa_lib.ops.losses import MultiTaskLoss, focal_loss, masked_mse_loss
from amsa_lib.training.engine import LossFunction, train_one_epoch
from amsa_lib.training.train import train
from amsa_lib.utils.device import select_device
from amsa_lib.visualization.curves import plot_curves
from amsa_lib.visualization.style import (
    BASELINE_COLOR,
    PRIMARY_COLOR,
    StyledFigure,
    apply_style,
    render_figure,
    rotate_tick_labels,
)

EXAMPLE_TYPES = ["easy negatives", "hard negatives", "easy positives", "hard positives"]
EASY_THRESHOLD = 0.8  # an example is easy if p_t is at least this value
MAX_SAMPLE_COUNT = 500


@apply_style
def plot_runs(histories: dict[str, pd.DataFrame], data_name: str) -> Figure:
    """Plot the training loss, validation loss and validation mAP of each of `histories`, by run name."""
    figure = StyledFigure(9.5, 3.6)
    labels = {"loss": "training loss", "val_loss": "validation loss", "val_map": "validation mAP"}
    for axes, (column, label) in zip(figure.subplots(1, 3), labels.items(), strict=True):
        for (name, history), marker in zip(histories.items(), cycle("os^D")):
            axes.plot("epoch", column, data=history, marker=marker, ms=4, label=name)
        axes.set(xlabel="epoch", title=label)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.axhline(history["val_random_map"].iloc[0], color=BASELINE_COLOR, ls="--", label="random scores")
    figure.legend(handles=list(axes.lines), loc="outside lower center", ncols=4)
    figure.suptitle(f"Training on {data_name}", x=0.01, ha="left")
    return figure


class LiveCurves:
    """A callback that updates one notebook output: `train(..., on_epoch=LiveCurves(data_name))`."""

    def __init__(self, data_name: str) -> None:
        self.data_name = data_name
        self.display_handle: DisplayHandle | None = None

    def __call__(self, history: pd.DataFrame) -> None:
        image = render_figure(plot_curves(history, self.data_name))
        if self.display_handle is None:
            self.display_handle = display(image, display_id=True)
        else:
            self.display_handle.update(image)


def estimate_seconds_per_sample(annotations: pd.DataFrame, config: Config) -> float:
    """Train on a few batches for two epochs, and time the second. Nothing is saved."""
    batch_count = 1 if select_device().type == "cpu" else 8
    train_rows = select_split(annotations, "train")[: batch_count * config.batch_size]
    val_rows = select_split(annotations, "val")
    val_rows = val_rows[val_rows[get_categories(annotations)].any(axis=1)][:2]
    short_config = replace(config, epochs=2, initialize_head=False)
    model = train(pd.concat([train_rows, val_rows]), short_config, on_epoch=None)
    return model.record.history[-1]["seconds"] / len(train_rows)


def compute_gradient_shares(logits: Tensor, labels: Tensor, alpha: float, gamma: float) -> dict[str, float]:
    """Return the percentage of focal loss's absolute gradient that comes from each of EXAMPLE_TYPES."""
    logits = logits.detach().requires_grad_()
    with torch.enable_grad():
        (gradient,) = torch.autograd.grad(focal_loss(logits, labels, alpha, gamma).sum(), logits)
    is_hard = torch.where(labels.bool(), logits, -logits).sigmoid() < EASY_THRESHOLD
    type_indices = 2 * labels.long() + is_hard
    sums = torch.bincount(type_indices.flatten(), gradient.abs().flatten(), len(EXAMPLE_TYPES))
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
        for bar, share in zip(
            bars, compute_gradient_shares(logits, labels, alpha, gamma).values(), strict=True
        ):
            bar.set_width(share)
        return blitter.render()

    return Explorer(
        render, gamma=create_slider("γ", 2, 0, 5, 0.25), alpha=create_slider("α", 0.5, 0.05, 0.95, 0.05)
    )


@apply_style
def explore_fusion_weights(model: AMSA, annotations: pd.DataFrame) -> Explorer:
    """Show each category's validation AP under other weights in eq. 14. `model` is not modified.

    Args:
        model: A model with fusion="adaptive". If it has a face branch, only people with a face are scored.
        annotations: A table from `read_annotations`.
    """
    if not isinstance(model.head, AdaptiveHead):
        raise AmsaError(f"Fusion weights require fusion='adaptive', got a {type(model.head).__name__}.")
    head, uses_face = copy.deepcopy(model.head).eval(), model.config.face
    dataset = EmotionDataset(annotations, "val", model.config)
    indices = np.flatnonzero(dataset.has_face.numpy() == uses_face)[:MAX_SAMPLE_COUNT].tolist()
    if not indices:
        raise AmsaError("No face was found in the val split.")
    has_face = dataset.has_face[indices].to(model.device)
    features = {branch: x.to(model.device) for branch, x in compute_features(model, dataset, indices).items()}
    features = model.standardize_features(features, has_face)
    labels = dataset.annotations[model.categories].to_numpy(bool)[indices]
    has_positives = labels.any(axis=0)
    trained_weights = head.weights_with_face if uses_face else (0, *head.weights_without_face)

    @torch.no_grad()
    def compute_ap(*weights: float) -> np.ndarray:
        head.weights_with_face, head.weights_without_face = weights, weights[1:]
        logits = head(features, has_face)[:, : len(model.categories)]
        return 100 * metrics.category_ap(labels, logits.cpu().numpy())[has_positives]

    figure, categories = StyledFigure(9.5, 4), np.array(model.categories)[has_positives]
    trained_ap, random_map = compute_ap(*trained_weights), 100 * np.nanmean(metrics.random_ap(labels))
    group = "validation people with a face" if uses_face else "validation people"
    xlabel = f"{len(labels)} {group}, of {dataset.annotations['dataset'].iloc[0]}"
    axes = figure.add_subplot(xlabel=xlabel, ylabel="AP", ylim=(0, 103))
    bars, title = axes.bar(categories, trained_ap, color=PRIMARY_COLOR), axes.set_title("mAP")
    (markers,) = axes.plot(categories, trained_ap, "_", color=BASELINE_COLOR, ms=18, mew=3)
    rotate_tick_labels(axes)
    blitter = Blitter(figure, [*bars, markers, title])

    def render(face: float = 0, body: float = 0, context: float = 0) -> Image.Image:
        """Each category's AP under other fusion weights."""
        ap = compute_ap(face, body, context)
        for bar, height in zip(bars, ap, strict=True):
            bar.set_height(height)
        title.set_text(
            f"mAP {ap.mean():.1f} (as trained, in gray: {trained_ap.mean():.1f}; random: {random_map:.1f})"
        )
        return blitter.render()

    defaults = dict(zip(BRANCHES, trained_weights, strict=True))
    sliders = {b: create_slider(b, defaults[b], 0, max(defaults[b], 1), 0.05) for b in model.encoders}
    return Explorer(render, **sliders)


class ReferenceAMSA(AdaptiveHead):
    """The reference for exercise 4.1: `encoders`, then the package's head without dropout."""

    def __init__(self, encoders: Mapping[str, Any], category_count: int, width: int = 256) -> None:
        feature_sizes = {branch: encoder.feature_size for branch, encoder in encoders.items()}
        super().__init__(feature_sizes, category_count + len(VAD), width, dropout=0)
        self.encoders = nn.ModuleDict(encoders)

    def forward(self, face: Tensor, body: Tensor, context: Tensor, has_face: Tensor) -> Any:  # type: ignore[override]
        crops = {"face": face, "body": body, "context": context}
        outputs = super().forward({b: encoder(crops[b]) for b, encoder in self.encoders.items()}, has_face)
        return outputs[:, : -len(VAD)], outputs[:, -len(VAD) :]


def train_reference_epoch(
    model: nn.Module, loader: Any, loss_function: LossFunction, optimizer: Any, device: torch.device
) -> float:
    """The reference for exercise 4.3: the package's loop, in full precision on `device`."""
    accelerator: Any = SimpleNamespace(device=device, backward=Tensor.backward, reduce=lambda loss, _: loss)
    return train_one_epoch(model, loader, loss_function, optimizer, accelerator)


def build_encoders() -> dict[str, nn.Module]:
    """Return linear encoders for crops (N, 3, 2, 2), each with a different feature size."""
    encoders: dict[str, Any] = {}
    for feature_size, branch in enumerate(BRANCHES, 5):
        encoders[branch] = nn.Sequential(nn.Flatten(), nn.Linear(12, feature_size))
        encoders[branch].feature_size = feature_size
    return encoders


def generate_batch() -> dict[str, Tensor]:
    """Return six random samples with four categories. Two have no face."""
    crops = {branch: torch.randn(6, 3, 2, 2) for branch in BRANCHES}
    targets = {"labels": torch.rand(6, 4).round(), "vad": torch.randn(6, len(VAD))}
    return crops | targets | {"has_face": torch.arange(6) % 3 > 0}


def check_model(answer: Any) -> None:
    torch.default_generator.manual_seed(0)
    reference, batch = ReferenceAMSA(build_encoders(), 4, 32), generate_batch()
    model = share_random_weights(answer(build_encoders(), 4, 32), reference)
    crops, has_face = [batch[branch] for branch in BRANCHES], batch["has_face"]
    outputs = model(*crops, has_face)
    if not isinstance(outputs, tuple) or len(outputs) != 2:
        raise IncorrectAnswerError("`forward` must return a tuple of two tensors: the logits and the VAD.")
    logits, vad = reference(*crops, has_face)
    assert_result(
        outputs[0],
        logits,
        "the logits of six people, of whom two have no face",
        (logits.sigmoid(), "Return logits: the loss applies the sigmoid."),
        (reference(*crops, ~has_face)[0], "The two cases of eq. 14 are swapped."),
        (reference(*crops, has_face | True)[0], "Choose the weights for each person, by `has_face`."),
    )
    assert_result(outputs[1], vad, "the VAD, which is the last three outputs")
    torch.cat(outputs, dim=1).sum().backward()
    if any(parameter.grad is None for parameter in model.parameters()):
        raise IncorrectAnswerError("A parameter gets no gradient. Do not detach the features.")


def check_focal_loss(answer: Any) -> None:
    torch.default_generator.manual_seed(0)
    logits, labels = (2 * torch.randn(8, 5)).requires_grad_(), torch.rand(8, 5).round()
    for alpha, gamma in [(0.25, 2.0), (0.7, 0.0), (0.5, 1.5)]:
        actual, expected = answer(logits, labels, alpha, gamma), focal_loss(logits, labels, alpha, gamma)
        assert_result(
            actual,
            expected,
            f"random logits with {alpha=} and {gamma=}",
            (-expected, "A loss is positive: check the sign."),
            (focal_loss(logits, labels, 1 - alpha, gamma), "alpha is the weight of the positives."),
            (alpha * focal_loss(logits, labels, None, gamma), "The weight of a negative is 1 - alpha."),
            (focal_loss(logits, labels, alpha, 0), "The factor (1 - p_t) ** gamma is missing."),
            (expected.mean(), "Return a loss for each logit, without reduction."),
        )
        gradients = [torch.autograd.grad(loss.sum(), logits)[0] for loss in (actual, expected)]
        assert_result(gradients[0], gradients[1], "the gradient, which must flow through both factors")
    assert_result(answer(logits, labels), focal_loss(logits, labels), "the default alpha and gamma")
    logits, labels = torch.tensor([-200.0, 200, -200, 200]), torch.tensor([0.0, 0, 1, 1])
    if not is_close(answer(logits, labels), focal_loss(logits, labels)):
        raise IncorrectAnswerError("At logits of ±200, p_t rounds to 0. Compute log(p_t) from the logit.")


def check_training_loop(answer: Any) -> None:
    torch.default_generator.manual_seed(0)
    initial_model, device = ReferenceAMSA(build_encoders(), 4, 32).eval(), select_device()
    batches = [generate_batch() for _ in range(3)]

    def run_epoch(function: Any, clears_gradients: bool = True) -> tuple[Any, Tensor, bool]:
        model = copy.deepcopy(initial_model).to(device)
        optimizer: Any = torch.optim.SGD(model.parameters(), 0.5)
        if not clears_gradients:
            optimizer.zero_grad = lambda: None
        loss_function = MultiTaskLoss(focal_loss, masked_mse_loss, 0.1)
        loss = function(model, copy.deepcopy(batches), loss_function, optimizer, device)
        return loss, nn.utils.parameters_to_vector(model.parameters()), model.training

    loss, weights, is_training = run_epoch(answer)
    expected_loss, expected_weights, _ = run_epoch(train_reference_epoch)
    assert_result(
        weights,
        expected_weights,
        "the weights after three batches",
        (
            run_epoch(lambda *_: None)[1],
            "They did not change. Call `backward`, and directly after it `step`.",
        ),
        (run_epoch(train_reference_epoch, False)[1], "Gradients accumulate: clear them for each batch."),
    )
    assert_result(
        loss, expected_loss, "the mean loss", (3 * expected_loss, "Divide by the number of batches.")
    )
    if not isinstance(loss, float):
        raise IncorrectAnswerError("Return a Python float: use `loss.item()`.")
    if not is_training:
        raise IncorrectAnswerError("Call `model.train()`: validation may leave it in evaluation mode.")


CHECKS = [check_model, check_focal_loss, check_training_loop]
