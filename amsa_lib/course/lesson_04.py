"""Lesson 04's widget: focal loss, and which examples supply its gradient."""

import torch
from PIL import Image
from torch import Tensor

from amsa_lib.course.widgets import Blitter, InteractiveImage, create_slider
from amsa_lib.ops.losses import focal_loss
from amsa_lib.visualization.style import BASELINE_COLOR, StyledFigure, apply_style

EXAMPLE_TYPES = ["easy negatives", "hard negatives", "easy positives", "hard positives"]
EASY_THRESHOLD = 0.8  # an example is easy if p_t is at least this value


@torch.enable_grad()
def compute_gradient_shares(logits: Tensor, labels: Tensor, alpha: float, gamma: float) -> dict[str, float]:
    """Return the percentage of focal loss's absolute gradient that comes from each of EXAMPLE_TYPES."""
    logits = logits.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(focal_loss(logits, labels, alpha, gamma).sum(), logits)
    is_positive = labels.bool()
    p_t = torch.where(is_positive, logits, -logits).sigmoid()
    is_easy = p_t >= EASY_THRESHOLD
    masks = [~is_positive & is_easy, ~is_positive & ~is_easy, is_positive & is_easy, is_positive & ~is_easy]
    shares = 100 * gradient.abs() / gradient.abs().sum()
    return {name: shares[mask].sum().item() for name, mask in zip(EXAMPLE_TYPES, masks, strict=True)}


@apply_style
def explore_focal_loss(logits: Tensor, labels: Tensor) -> InteractiveImage:
    """Show focal loss for any alpha and gamma, and its gradient on `logits` and `labels` (N, K)."""
    figure = StyledFigure(9, 3.6)
    loss_axes, share_axes = figure.subplots(1, 2)

    p_t = torch.linspace(0.01, 0.99, 99)
    cross_entropy = -0.5 * p_t.log()
    loss_axes.plot(p_t, cross_entropy, "--", color=BASELINE_COLOR, label="cross-entropy (α = 0.5, γ = 0)")
    (positive_curve,) = loss_axes.plot(p_t, cross_entropy, label="a positive")
    (negative_curve,) = loss_axes.plot(p_t, cross_entropy, ":", label="a negative")
    loss_axes.set_xlabel("$p_t$, the probability of the ground truth", parse_math=True)
    loss_axes.set_ylabel("loss")
    loss_axes.legend()

    baseline_shares = compute_gradient_shares(logits, labels, 0.5, 0)
    share_axes.barh(EXAMPLE_TYPES, baseline_shares.values(), color=BASELINE_COLOR, alpha=0.5)
    bars = share_axes.barh(EXAMPLE_TYPES, 0, height=0.4)
    share_axes.set(xlabel="% of the gradient (gray: cross-entropy)", xlim=(0, 100))
    blitter = Blitter(figure, [positive_curve, negative_curve, *bars])

    def render(gamma: float, alpha: float) -> Image.Image:
        """Focal loss, and the share of its gradient from each type of example."""
        modulated_loss = -((1 - p_t) ** gamma) * p_t.log()
        positive_curve.set_ydata(alpha * modulated_loss)
        negative_curve.set_ydata((1 - alpha) * modulated_loss)
        shares = compute_gradient_shares(logits, labels, alpha, gamma)
        for bar, share in zip(bars, shares.values(), strict=True):
            bar.set_width(share)
        return blitter.render()

    return InteractiveImage(
        render,
        gamma=create_slider("γ", 2, 0, 5, 0.25),
        alpha=create_slider("α", 0.5, 0.05, 0.95, 0.05),
    )
