"""Read and write a run directory: model.json, model.safetensors and history.csv. Nothing is pickled."""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self, cast

import pandas as pd
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from amsa_lib.config import Config
from amsa_lib.errors import AmsaError
from amsa_lib.models.amsa import AMSA, EmotionModel
from amsa_lib.models.heads import HeadFactory
from amsa_lib.models.metadata import ModelMetadata
from amsa_lib.training import migration
from amsa_lib.training.components import build_model, check_reference_outputs
from amsa_lib.utils.device import select_device
from amsa_lib.utils.files import write_atomically

FORMAT_VERSION = 2
SHIPPED_DIRECTORY = Path(__file__).parents[1] / "data" / "models"
METADATA_FILE, WEIGHTS_FILE = "model.json", "model.safetensors"
PROGRESS_FILES = "progress.safetensors", "progress.1.safetensors"  # written alternately
DRIVE_ROOTS = {"MyDrive", "My Drive", "Shareddrives"}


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
    checkpoint = find_checkpoint(name)
    for role, is_given in [("model", model is not None), ("head", model is not None or head is not None)]:
        if role in checkpoint.record.components and not is_given:
            raise AmsaError(
                f"{checkpoint.directory} was trained with a custom {role}, "
                f"{checkpoint.record.components[role].split()[0]}. Open it with load(path, {role}=...)."
            )
    with torch.random.fork_rng([]):  # weight initialization must not advance the caller's RNG
        module = build_model(checkpoint.config, checkpoint.record.categories, model, head)
    checkpoint.restore_model(module.to(select_device()), checkpoint.read_weights())
    return cast(AMSA, module.eval())


@dataclass(frozen=True)
class Checkpoint:
    """The metadata of a finished or unfinished run."""

    directory: Path
    format_version: int
    config: Config
    record: ModelMetadata
    filename: str  # of the tensors: WEIGHTS_FILE, or one of PROGRESS_FILES

    @property
    def is_finished(self) -> bool:
        return self.filename == WEIGHTS_FILE

    @classmethod
    def read(cls, directory: Path) -> Self | None:
        """Return the latest state whose files are complete, or None if `directory` holds no run."""
        with translate_read_errors(directory):
            if (state := find_latest_state(directory)) is None:
                return None
            filename, metadata = state
            if (version := metadata.pop("format")) > FORMAT_VERSION:
                raise AmsaError(
                    f"it has format {version}, and this amsa_lib reads up to {FORMAT_VERSION}. Update it"
                )
            if version == 1:
                metadata = migration.migrate_metadata(metadata)
            return cls(
                directory, version, Config(**metadata.pop("config")), ModelMetadata(**metadata), filename
            )

    def read_weights(self, prefix: str = "") -> dict[str, Tensor]:
        """Return the tensors whose names start with `prefix`, without that prefix."""
        with translate_read_errors(self.directory), safe_open(self.directory / self.filename, "pt") as file:
            names = [name for name in file.offset_keys() if name.startswith(prefix)]
            weights = {name.removeprefix(prefix): file.get_tensor(name).clone() for name in names}
        if self.format_version == 1:
            return {migration.migrate_weight_name(name): tensor for name, tensor in weights.items()}
        return weights

    def restore_model(self, model: EmotionModel, weights: dict[str, Tensor]) -> None:
        """Give `model` the record and `weights`. Only pretrained encoder weights may be absent."""
        state = model.state_dict()
        mismatches = [
            name for name in weights if name not in state or state[name].shape != weights[name].shape
        ]
        is_pretrained = isinstance(model, AMSA)
        mismatches += [
            n for n in state if n not in weights and not (is_pretrained and n.startswith("encoders."))
        ]
        if mismatches:
            raise AmsaError(f"The weights in {self.directory} do not match the model, at {mismatches[0]}.")
        model.load_state_dict(weights, strict=False)
        model.record = self.record
        check_reference_outputs(model, self.directory)


def find_latest_state(directory: Path) -> tuple[str, dict[str, Any]] | None:
    """Return a tensor file's name and its metadata. After a disconnect, any recent file may be truncated."""
    states = []
    for filename in (name for name in (WEIGHTS_FILE, *PROGRESS_FILES) if (directory / name).is_file()):
        with (
            suppress(FileNotFoundError, SafetensorError, ValueError),
            safe_open(directory / filename, "pt") as file,
        ):
            if filename == WEIGHTS_FILE:
                return filename, json.loads((directory / METADATA_FILE).read_bytes())
            states.append((filename, json.loads(file.metadata()["description"])))
    if not states and (directory / METADATA_FILE).exists():
        raise AmsaError(
            f"it is damaged, as {METADATA_FILE} or {WEIGHTS_FILE} is missing or truncated. "
            "Copy it again, or train in a new directory"
        )
    return max(states, key=lambda state: len(state[1]["history"]), default=None)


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
    checkpoint = Checkpoint.read(directory)
    if checkpoint is None or not checkpoint.is_finished:
        remedy = "Train again with the same settings to finish it" if checkpoint else "Pass a run directory"
        raise AmsaError(
            f"{directory} holds no finished model. {remedy}, or use one of: {', '.join(shipped_names)}."
        )
    return checkpoint


def write_checkpoint(model: EmotionModel, checkpoint_keys: Collection[str], directory: Path) -> None:
    """Write a finished run. model.json is written last, and marks the run as finished."""
    write_atomically(directory / WEIGHTS_FILE, safetensors.torch.save(copy_state(model, checkpoint_keys)))
    write_history(model.record, directory)
    write_atomically(directory / METADATA_FILE, serialize_metadata(model).encode())
    # Google Drive may receive a deletion before the new files, and its Trash counts towards the quota anyway.
    if DRIVE_ROOTS.isdisjoint(directory.resolve().parts):
        for filename in PROGRESS_FILES:
            (directory / filename).unlink(missing_ok=True)


def write_history(record: ModelMetadata, directory: Path) -> None:
    with suppress(OSError):  # Excel locks an open file on Windows, and the metadata holds the history too
        pd.DataFrame(record.history).to_csv(directory / "history.csv", index=False)


def serialize_metadata(model: EmotionModel) -> str:
    return json.dumps(
        {"format": FORMAT_VERSION, "config": asdict(model.config), **asdict(model.record)}, indent=1
    )


def copy_state(module: nn.Module, names: Collection[str]) -> dict[str, Tensor]:
    """Return a CPU copy of these entries of the state dict."""
    state = module.state_dict()
    return {name: state[name].to("cpu", copy=True).contiguous() for name in names}


@contextmanager
def translate_read_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except AmsaError as error:
        raise AmsaError(f"Cannot open {directory}: {str(error).rstrip('.')}.") from error
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise AmsaError(
            f"{directory} is damaged ({error!r}). Copy it again, or train in a new directory."
        ) from error
