"""The run directory: model.json and model.safetensors, or the progress files. Nothing is pickled."""

import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, cast

import pandas as pd
import safetensors.torch
import torch
from filelock import Timeout
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from amsa_lib import migration
from amsa_lib.config import Config
from amsa_lib.constants import DATA_DIRECTORY
from amsa_lib.datasets.dataset import count_batches
from amsa_lib.datasets.preprocessing import compute_region_keys
from amsa_lib.datasets.table import get_categories, hash_dataset
from amsa_lib.errors import AmsaError, check_choice, require_extra
from amsa_lib.models.amsa import AMSA, EmotionModel, ModelMetadata
from amsa_lib.models.heads import HeadFactory
from amsa_lib.training.components import TrainingState, build_model, load_weights, select_prefix
from amsa_lib.utils.device import hash_tensors, select_device
from amsa_lib.utils.files import FileCache, create_lock, hash_values, write_atomically, write_durably
from amsa_lib.utils.logging import is_main_process, logger

FORMAT_VERSION = 3
SHIPPED_DIRECTORY = DATA_DIRECTORY / "models"
METADATA_FILE, WEIGHTS_FILE = "model.json", "model.safetensors"
PROGRESS_FILES = "progress.safetensors", "progress.1.safetensors"  # written alternately
DRIVE_ROOTS = {"MyDrive", "My Drive", "Shareddrives"}


class Checkpoint(NamedTuple):
    """The stored state of a finished or unfinished run."""

    filename: str  # of the tensors: WEIGHTS_FILE, or one of PROGRESS_FILES
    config: Config
    record: ModelMetadata
    tensors: dict[str, Tensor]

    @property
    def is_finished(self) -> bool:
        return self.filename == WEIGHTS_FILE


def load(
    name: str | Path,
    *,
    model: nn.Module | Callable[..., nn.Module] | None = None,
    head: nn.Module | HeadFactory | None = None,
) -> AMSA:
    """Load a trained model, in evaluation mode on the best available device.

    Args:
        name: The name of a shipped model, or a finished run's directory.
        model: For a run of a custom model: an instance or the class, as given to `train`.
        head: For a run with a custom fusion head: an instance or the class, as given to `train`.
    """
    _, config, record, weights = find_checkpoint(name)
    for role, is_given in [("model", model is not None), ("head", model is not None or head is not None)]:
        if role in record.components and not is_given:
            raise AmsaError(
                f"{name} was trained with a custom {role}, {record.components[role]}. "
                f"Open it with load(path, {role}=...)."
            )
    with torch.random.fork_rng([]):  # weight initialization must not advance the caller's RNG
        module = build_model(config, record.categories, model, head)
    load_weights(module, weights)
    module.record = record
    return cast(AMSA, module.to(select_device()).eval())


def find_checkpoint(name: str | Path) -> Checkpoint:
    """Resolve a shipped name or a directory to a finished run."""
    shipped_names = sorted(path.name for path in SHIPPED_DIRECTORY.iterdir())
    directory = Path(name).expanduser()
    if name in shipped_names:
        if any((directory / filename).exists() for filename in (METADATA_FILE, *PROGRESS_FILES)):
            raise AmsaError(
                f"{name!r} is both a shipped model and a run in the working directory. "
                f"Pass './{name}' for the run, or {str(SHIPPED_DIRECTORY / name)!r} for the shipped model."
            )
        directory = SHIPPED_DIRECTORY / name
    checkpoint = read_checkpoint(directory)
    if checkpoint is None or not checkpoint.is_finished:
        remedy = "Train again with the same settings to finish it" if checkpoint else "Pass a run directory"
        raise AmsaError(
            f"{directory} holds no finished model. {remedy}, or use one of: {', '.join(shipped_names)}."
        )
    return checkpoint


def read_checkpoint(directory: Path) -> Checkpoint | None:
    """Return the latest intact state, or None if `directory` holds no run. Any file may be damaged."""
    checkpoints = []
    for filename in (WEIGHTS_FILE, *PROGRESS_FILES):
        with suppress(FileNotFoundError, SafetensorError, json.JSONDecodeError, UnicodeDecodeError):
            with safe_open(directory / filename, "pt") as file:
                header = file.metadata() or {}
                tensors = {key: file.get_tensor(key).clone() for key in file.offset_keys()}
            if header.get("checksum") in (None, compute_checksum(tensors)):
                metadata = json.loads(header.get("description") or (directory / METADATA_FILE).read_bytes())
                checkpoints.append(parse_checkpoint(directory / filename, metadata, tensors))
    if not checkpoints and (directory / METADATA_FILE).exists():
        raise AmsaError(
            f"{directory} is damaged: {METADATA_FILE} or {WEIGHTS_FILE} is missing or incomplete. "
            "Copy it again, or train in a new directory."
        )
    return max(checkpoints, key=lambda x: (x.is_finished, len(x.record.history)), default=None)


def parse_checkpoint(path: Path, metadata: dict[str, Any], tensors: dict[str, Tensor]) -> Checkpoint:
    try:
        if (version := metadata.pop("format")) > FORMAT_VERSION:
            raise AmsaError(f"it has format {version}, which is newer than {FORMAT_VERSION}. Update amsa_lib")
        migration.migrate_run(metadata, tensors, version)
        return Checkpoint(path.name, Config(**metadata.pop("config")), ModelMetadata(**metadata), tensors)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        reason = str(error) if isinstance(error, AmsaError) else f"it is damaged ({error!r})"
        raise AmsaError(f"Cannot open {path.parent}: {reason.rstrip('.')}.") from error


def compute_checksum(tensors: dict[str, Tensor]) -> str:
    return hash_tensors(tensors[key] for key in sorted(tensors))


def serialize_metadata(model: EmotionModel) -> str:
    metadata = {"format": FORMAT_VERSION, "config": asdict(model.config), **asdict(model.record)}
    return json.dumps(metadata, indent=1)


class Run(ExitStack):
    """Owns a run directory, and locks it until the end of a `with` block.

    Args:
        directory: Created if necessary. With None, nothing is stored.
        log_with: "tensorboard", or None.
    """

    def __init__(self, directory: str | Path | None, log_with: str | None = None) -> None:
        super().__init__()
        self.directory = None if directory is None else Path(directory).expanduser()
        self.output_directory = self.directory if is_main_process() else None  # only one process writes
        self.writer_class = None
        if log_with:
            check_choice("log_with", log_with, ["tensorboard"])
            if not self.directory:
                raise AmsaError(f"{log_with=} requires a run directory. Pass out= too.")
            with require_extra("tensorboard", "Logging to TensorBoard"):
                from torch.utils.tensorboard import SummaryWriter
            self.writer_class = SummaryWriter
        if self.output_directory:
            self.output_directory.mkdir(parents=True, exist_ok=True)
            try:
                self.enter_context(create_lock(hash_values(self.output_directory.resolve()), timeout=0))
            except Timeout:
                raise AmsaError(f"Another training is using {directory}. Wait for it.") from None
        try:
            self.checkpoint = read_checkpoint(self.directory) if self.directory else None
        except BaseException:
            self.close()
            raise
        self.latest_filename = self.checkpoint.filename if self.checkpoint else ""

    def match_data(self, annotations: pd.DataFrame, config: Config, is_custom: bool) -> pd.DataFrame:
        """Refuse a stored run with other settings or data. Return the table in that run's column order."""
        if not self.checkpoint:
            return annotations
        stored, record, current = asdict(self.checkpoint.config), self.checkpoint.record, asdict(config)
        if self.checkpoint.is_finished and (is_custom or record.components):
            raise AmsaError(
                f"{self.directory} holds a finished run, and train cannot tell whether custom code "
                "has changed. Open it with load, or choose a new directory."
            )
        if set(categories := get_categories(annotations)) == set(record.categories):
            new_order = dict(zip(categories, record.categories, strict=True))
            annotations = annotations[[new_order.get(name, name) for name in annotations]]
        if (restored := migration.restore_table(annotations, record)) is not None:
            annotations = restored
        elif record.dataset_hash != hash_dataset(annotations, config.extra_inputs):
            stored["data"] = f"{record.sample_counts['train']} people of {record.trained_on}"
            current["data"] = "other data"
        self.require_equal(stored, current)
        return annotations

    def require_equal(self, stored: dict[str, Any], current: dict[str, Any]) -> None:
        """Raise AmsaError for any difference. A checkpoint without an epoch is discarded instead."""
        names = [name for name in stored | current if stored.get(name) != current.get(name)]
        if not names or not self.checkpoint:
            return
        if self.checkpoint.record.history:
            differences = "; ".join(f"{x}={stored.get(x)!r}, not {current.get(x)!r}" for x in names[:5])
            remedy = f" To train it further, set initial_weights={str(self.directory)!r} there."
            raise AmsaError(
                f"{self.directory} holds another run, with {differences}. Choose a new directory."
                + remedy * self.checkpoint.is_finished
            )
        self.checkpoint, self.latest_filename = None, ""

    def resume(self, state: TrainingState, record: ModelMetadata) -> bool:
        """Give the model its `record`, and load any stored progress. Return whether there was any."""
        current = state.get_settings()
        if self.checkpoint:
            stored = select_prefix(self.checkpoint.tensors, "settings")
            keys = sorted(stored.keys() & current.keys())
            self.require_equal(
                self.checkpoint.record.components | {key: stored[key].tolist() for key in keys},
                record.components | {key: current[key].tolist() for key in keys},
            )
        state.model.record = record
        if not self.checkpoint:
            return False
        _, config, previous, tensors = self.checkpoint
        logger.info(f"Resuming {self.directory} after epoch {len(previous.history)}.")
        state.load_state_dict(tensors)
        if not select_prefix(tensors, "scheduler"):  # an older run stored none, so repeat its steps
            batch_count = count_batches(previous.sample_counts["train"], config.batch_size)
            with warnings.catch_warnings(action="ignore"):  # PyTorch warns of a step before the optimizer's
                for metrics in previous.history:
                    state.step_scheduler(metrics, batch_count)
        record.history, record.best_epoch = previous.history, previous.best_epoch
        record.dataset_hash, record.slope_spread = previous.dataset_hash, previous.slope_spread
        self.checkpoint = None
        return True

    def save_progress(self, state: TrainingState) -> None:
        """Overwrite the older progress file, so that the newer one survives an interrupted write.

        No file is replaced, which would fill Google Drive's Trash.
        """
        if self.output_directory:
            tensors = state.state_dict()
            header = {"description": serialize_metadata(state.model), "checksum": compute_checksum(tensors)}
            filename = next(name for name in PROGRESS_FILES if name != self.latest_filename)
            write_durably(self.output_directory / filename, safetensors.torch.save(tensors, header))
            self.latest_filename = filename

    def log_epoch(self, history: list[dict[str, float]]) -> None:
        """Write history.csv, and the last epoch's metrics for TensorBoard."""
        if self.output_directory:
            with suppress(OSError):  # Excel locks an open file on Windows. The metadata has the history too
                pd.DataFrame(history).to_csv(self.output_directory / "history.csv", index=False)
            if self.writer_class:
                with self.writer_class(self.output_directory / "logs") as writer:
                    for name, value in history[-1].items():
                        writer.add_scalar(name, value, len(history))

    def finish(self, model: EmotionModel, weights: dict[str, Tensor]) -> None:
        """Write the finished run. model.json is written last, and marks it as finished."""
        if directory := self.output_directory:
            content = safetensors.torch.save(weights, {"checksum": compute_checksum(weights)})
            write_atomically(directory / WEIGHTS_FILE, content)
            write_atomically(directory / METADATA_FILE, serialize_metadata(model).encode())
            # Drive may receive a deletion before the new files, and its Trash counts towards the quota.
            if DRIVE_ROOTS.isdisjoint(directory.resolve().parts):
                for filename in PROGRESS_FILES:
                    (directory / filename).unlink(missing_ok=True)

    @contextmanager
    def persist_face_boxes(self, annotations: pd.DataFrame, config: Config) -> Iterator[None]:
        """Copy the run's face boxes to the cache, and back on exit. A new Colab machine has no cache."""
        if not (self.output_directory and config.face):
            yield
            return
        path, cache, stored = self.output_directory / "faces.json", FileCache("regions"), {}
        keys = compute_region_keys(annotations)
        with suppress(FileNotFoundError, ValueError):
            stored = json.loads(path.read_bytes())
        for key in keys & stored.keys():
            if key not in cache:
                cache.set(key, json.dumps(stored[key]).encode())
        try:
            yield
        finally:
            current = {key: json.loads(content) for key in sorted(keys) if (content := cache.get(key))}
            if current != stored:
                write_atomically(path, json.dumps(current).encode())
