"""The run directory: it is locked while in use, and gets a checkpoint after every epoch."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
from filelock import Timeout
from torch import Tensor

from amsa_lib.checkpoint.format import (
    METADATA_FILE,
    PROGRESS_FILES,
    WEIGHTS_FILE,
    read_checkpoint,
    serialize_metadata,
    serialize_tensors,
)
from amsa_lib.errors import AmsaError
from amsa_lib.models.metadata import EmotionModel
from amsa_lib.training.state import TrainingState
from amsa_lib.utils.cache import create_lock
from amsa_lib.utils.files import write_atomically, write_durably
from amsa_lib.utils.hashing import hash_values
from amsa_lib.utils.logging import get_rank, is_main_process
from amsa_lib.utils.outputs import check_outputs, claim_output, read_output_record

HISTORY_FILE = "history.csv"
DRIVE_ROOTS = {"MyDrive", "My Drive", "Shareddrives"}


class Run:
    """Writes a run's files. Without a `directory`, or in any process but the first, it writes nothing."""

    def __init__(self, directory: Path | None) -> None:
        self.directory = directory
        self.output_directory = directory if is_main_process() else None
        self.checkpoint = read_checkpoint(directory) if directory else None
        self.latest_filename = self.checkpoint.filename if self.checkpoint else ""
        if self.output_directory and not self.checkpoint:
            check_outputs(self.output_directory, [WEIGHTS_FILE, *PROGRESS_FILES, HISTORY_FILE])

    def save_progress(self, state: TrainingState) -> None:
        """Overwrite the older progress file, so that the newer one survives an interrupted write.

        No file is replaced, which would fill Google Drive's Trash.
        """
        if self.output_directory:
            content = serialize_tensors(state.state_dict(), description=serialize_metadata(state.model))
            filename = next(name for name in PROGRESS_FILES if name != self.latest_filename)
            write_durably(claim_output(self.output_directory, filename), content)
            self.latest_filename = filename

    def save_history(self, history: pd.DataFrame) -> None:
        if self.output_directory:
            with suppress(OSError):  # Excel locks an open file on Windows. The metadata has the history too
                history.to_csv(claim_output(self.output_directory, HISTORY_FILE), index=False)

    def finish(self, model: EmotionModel, weights: dict[str, Tensor]) -> None:
        """Write the finished run. model.json is written last, and marks it as finished."""
        directory = self.output_directory
        if directory:
            write_atomically(claim_output(directory, WEIGHTS_FILE), serialize_tensors(weights))
            write_atomically(claim_output(directory, METADATA_FILE), serialize_metadata(model).encode())
            # Drive may receive a deletion before the new files, and its Trash counts towards the quota.
            if DRIVE_ROOTS.isdisjoint(directory.resolve().parts):
                for filename in read_output_record(directory).keys() & PROGRESS_FILES:
                    (directory / filename).unlink()


@contextmanager
def open_run(out: str | Path | None) -> Iterator[Run]:
    """Create and lock the directory `out`, and read its checkpoint. With None, nothing is stored."""
    if out is None:
        yield Run(None)
        return
    directory = Path(out).expanduser()
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with create_lock(hash_values(directory.resolve(), get_rank()), timeout=0):
            yield Run(directory)
    except Timeout:
        raise AmsaError(f"Another training is using {out}. Wait for it, or choose a new directory.") from None
