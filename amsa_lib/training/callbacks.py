"""Report each epoch: to the log, and to TensorBoard."""

import math
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from amsa_lib.errors import AmsaError, check_choice, require_extra
from amsa_lib.utils.logging import logger

type EpochCallback = Callable[[pd.DataFrame], object] | None  # gets the history, with a row for each epoch


def log_epoch(history: pd.DataFrame) -> None:
    row = history.iloc[-1]
    vad_error = "" if math.isnan(row.val_vad_mae) else f"VAD MAE {row.val_vad_mae:.3f}  "
    logger.info(
        f"epoch {row.epoch:2.0f}  loss {row.loss:.3f}  validation mAP {row.val_map:.1f} "
        f"(random scores {row.val_random_map:.1f})  {vad_error}{row.seconds:.1f} s"
    )


def create_tracker_callback(log_with: str | None, directory: Path | None) -> EpochCallback:
    """Return the callback for `train`'s argument `log_with`, which writes to `directory`/logs."""
    if not log_with:
        return None
    check_choice("log_with", log_with, ["tensorboard"])
    if not directory:
        raise AmsaError("Logging to TensorBoard requires a run directory. Pass out= too.")
    with require_extra("tensorboard", "Logging to TensorBoard"):
        from torch.utils.tensorboard import SummaryWriter

    def write_scalars(history: pd.DataFrame) -> None:
        with SummaryWriter(directory / "logs") as writer:
            for name, value in history.iloc[-1].items():
                writer.add_scalar(name, value, len(history))

    return write_scalars
