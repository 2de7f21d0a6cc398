"""Training curves."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from amsa_lib.visualization.style import BASELINE_COLOR, SPLIT_COLORS, StyledFigure, apply_style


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
