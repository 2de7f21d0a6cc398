"""Lesson 04: its plot, widget."""

import pandas as pd
import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from amsa_lib.course.widgets import Blitter, InteractiveImage, create_slider
from amsa_lib.ops.losses import focal_loss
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
def explore_focal_loss(logits: Tensor, labels: Tensor) -> InteractiveImage:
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
    return InteractiveImage(render, gamma=gamma_slider, alpha=create_slider("α", 0.5, 0.05, 0.95, 0.05))
