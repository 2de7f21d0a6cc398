"""The training curves."""

import pandas as pd
from matplotlib.figure import Figure

from amsa_lib.visualization.style import BASELINE_COLOR, SECONDARY_COLOR, StyledFigure, apply_style


@apply_style
def plot_curves(history: pd.DataFrame | list[dict[str, float]], data_name: str) -> Figure:
    """Plot the loss and the validation mAP by epoch.

    Args:
        history: One row per epoch, as in `model.record.history`.
        data_name: The training data's name, for the title.
    """
    table = pd.DataFrame(history).set_index("epoch")
    best = table.nlargest(1, "val_map")
    figure = StyledFigure(9, 3.4)
    figure.suptitle(f"Training on {data_name}", x=0.01, ha="left")
    loss_axes, map_axes = figure.subplots(1, 2)
    loss_axes.plot(table[["loss", "val_loss"]], "o-", label=["train", "validation"])
    map_axes.plot(table["val_map"], "o-", color=SECONDARY_COLOR, label="the model")
    map_axes.plot(best["val_map"], "ko", ms=13, mfc="none", label="best epoch")
    map_axes.axhline(best["val_random_map"].item(), color=BASELINE_COLOR, ls="--", label="random scores")
    for axes, label in [(loss_axes, "loss"), (map_axes, "validation mAP")]:
        axes.set(xlabel="epoch", ylabel=label)
        axes.locator_params("x", integer=True, min_n_ticks=1)
        axes.legend()
    return figure
