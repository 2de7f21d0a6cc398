"""The plot style, and training curves. The palette is Okabe and Ito's, safe for color-blind readers."""

from collections.abc import Callable
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator

FACE_COLOR, BODY_COLOR, CONTEXT_COLOR = "#E69F00", "#0072B2", "#009E73"  # reserved for the branches
PRIMARY_COLOR, SECONDARY_COLOR, TERTIARY_COLOR = "#4B3F8F", "#CC79A7", "#56B4E9"
BASELINE_COLOR, ERROR_COLOR, TEXT_COLOR = "#8C8C8C", "#C62F00", "#1A1A1A"
BRANCH_COLORS = {"face": FACE_COLOR, "body": BODY_COLOR, "context": CONTEXT_COLOR}
SPLIT_COLORS = {"train": PRIMARY_COLOR, "val": SECONDARY_COLOR, "test": TERTIARY_COLOR}
COLORMAP = "inferno"

RC_PARAMS: dict[Any, Any] = {
    "font.size": 11,
    "text.parse_math": False,  # a dataset or category name may contain "$"
    "axes.titlesize": 12,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=[*SPLIT_COLORS.values(), ERROR_COLOR, BASELINE_COLOR]),
    "legend.frameon": False,
    "lines.linewidth": 2,
    "image.cmap": COLORMAP,
}


def apply_style[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function` so that RC_PARAMS apply during each call, and the caller's are restored after."""
    return matplotlib.rc_context(RC_PARAMS)(function)


class StyledFigure(Figure):
    """A figure that is also rendered with RC_PARAMS, as matplotlib creates ticks only when it renders.

    Args:
        width: In inches.
        height: In inches.
    """

    def __init__(self, width: float, height: float) -> None:
        super().__init__((width, height), dpi=100, facecolor="white", layout="constrained")

    @apply_style
    def draw(self, renderer: RendererBase) -> None:
        super().draw(renderer)


@apply_style
def plot_curves(history: pd.DataFrame | list[dict[str, float]], data_name: str) -> Figure:
    """Plot the loss and the validation mAP by epoch.

    Args:
        history: One row per epoch, as in `model.record.history`.
        data_name: The training data's name, for the title.
    """
    history, figure = pd.DataFrame(history), StyledFigure(9, 3.4)
    loss_axes, map_axes = figure.subplots(1, 2)
    epochs, best = history["epoch"], history.loc[history["val_map"].idxmax()]
    loss_axes.plot(epochs, history["loss"], "o-", color=SPLIT_COLORS["train"], label="train")
    loss_axes.plot(epochs, history["val_loss"], "o-", color=SPLIT_COLORS["val"], label="validation")
    map_axes.plot(epochs, history["val_map"], "o-", color=SPLIT_COLORS["val"], label="the model")
    map_axes.plot(best["epoch"], best["val_map"], "o", ms=13, mfc="none", color="black", label="best epoch")
    map_axes.axhline(best["val_random_map"], color=BASELINE_COLOR, ls="--", label="random scores")
    for axes, label in [(loss_axes, "loss"), (map_axes, "validation mAP")]:
        axes.set(xlabel="epoch", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend()
    figure.suptitle(f"Training on {data_name}", x=0.01, ha="left")
    return figure
