"""The plot style. The palette is Okabe and Ito's, safe for color-blind readers."""

from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# reserved for the branches
FACE_COLOR = "#E69F00"
BODY_COLOR = "#0072B2"
CONTEXT_COLOR = "#009E73"
PRIMARY_COLOR = "#4B3F8F"
SECONDARY_COLOR = "#CC79A7"
TERTIARY_COLOR = "#56B4E9"
BASELINE_COLOR = "#8C8C8C"
ERROR_COLOR = "#C62F00"
TEXT_COLOR = "#1A1A1A"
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
