"""The stored format: tensors in safetensors files, and metadata as JSON. Nothing is pickled."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from amsa_lib.checkpoint.migration import migrate_run
from amsa_lib.config import Config
from amsa_lib.errors import AmsaError
from amsa_lib.models.metadata import EmotionModel, ModelMetadata
from amsa_lib.utils.hashing import hash_tensors

FORMAT_VERSION = 4
METADATA_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
PROGRESS_FILES = "progress.safetensors", "progress.1.safetensors"  # written alternately


class Checkpoint(NamedTuple):
    """The stored state of a finished or unfinished run."""

    filename: str  # of the tensors: WEIGHTS_FILE, or one of PROGRESS_FILES
    config: Config
    record: ModelMetadata
    tensors: dict[str, Tensor]

    @property
    def is_finished(self) -> bool:
        return self.filename == WEIGHTS_FILE


def serialize_metadata(model: EmotionModel) -> str:
    metadata = {"format": FORMAT_VERSION, "config": asdict(model.config), **asdict(model.record)}
    return json.dumps(metadata, indent=1)


def serialize_tensors(tensors: dict[str, Tensor], **header: str) -> bytes:
    """Return a safetensors file, whose header holds `header` and a checksum."""
    return safetensors.torch.save(tensors, header | {"checksum": compute_checksum(tensors)})


def compute_checksum(tensors: dict[str, Tensor]) -> str:
    return hash_tensors(tensors[key] for key in sorted(tensors))


def read_checkpoint(directory: Path) -> Checkpoint | None:
    """Return the latest intact state, or None if `directory` holds no run. Any file may be damaged."""
    checkpoints = []
    for filename in (WEIGHTS_FILE, *PROGRESS_FILES):
        with suppress(FileNotFoundError, SafetensorError, json.JSONDecodeError, UnicodeDecodeError):
            checkpoint = read_file(directory / filename)
            if checkpoint.is_finished:
                return checkpoint
            checkpoints.append(checkpoint)
    if not checkpoints and (directory / METADATA_FILE).exists():
        raise AmsaError(
            f"{directory} is damaged: {METADATA_FILE} or {WEIGHTS_FILE} is missing or incomplete. "
            "Copy it again, or train in a new directory."
        )
    return max(checkpoints, key=lambda state: len(state.record.history), default=None)


def read_file(path: Path) -> Checkpoint:
    """Read one safetensors file. Its metadata is in its header, or else in METADATA_FILE."""
    with safe_open(path, "pt") as file:
        header = file.metadata() or {}
        tensors = {key: file.get_tensor(key).clone() for key in file.offset_keys()}
    if header.get("checksum") not in (None, compute_checksum(tensors)):  # format 1 has none
        raise SafetensorError("The checksum does not match the tensors.")
    metadata = json.loads(header.get("description") or path.with_name(METADATA_FILE).read_bytes())
    try:
        version = metadata.pop("format")
        if version > FORMAT_VERSION:
            raise AmsaError(f"It has format {version}, newer than {FORMAT_VERSION}. Update amsa_lib.")
        migrate_run(metadata, tensors, version)
        config = Config(**metadata.pop("config"))
        return Checkpoint(path.name, config, ModelMetadata(**metadata), tensors)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        reason = error if isinstance(error, AmsaError) else f"It is damaged ({error!r}). Copy it again."
        raise AmsaError(f"Cannot open {path.parent}. {reason}") from error
