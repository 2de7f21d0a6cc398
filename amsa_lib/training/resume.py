"""An unfinished run: its lock, and the files from which it resumes."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd
import safetensors.torch
import torch
from filelock import Timeout
from torch import Tensor, nn
from torch.optim import Optimizer

from amsa_lib.config import Config
from amsa_lib.datasets.preprocessing import compute_region_keys
from amsa_lib.errors import AmsaError
from amsa_lib.models.amsa import EmotionModel
from amsa_lib.training.checkpoint import (
    PROGRESS_FILES,
    Checkpoint,
    copy_state,
    find_latest_state,
    serialize_metadata,
    write_history,
)
from amsa_lib.training.migration import hash_dataset_format_1
from amsa_lib.utils.files import FileCache, create_lock, hash_values, write_atomically, write_durably


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, and exclude other training processes from it."""
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(create_lock(hash_values(directory.resolve()), timeout=0))
        except Timeout:
            raise AmsaError(f"Another training is using {directory}. Wait, or use a new directory.") from None
        yield


@contextmanager
def persist_face_boxes(directory: Path | None, annotations: pd.DataFrame, config: Config) -> Iterator[None]:
    """Copy detected faces from `directory` to the cache, and back on exit. A new Colab VM has no cache."""
    if directory is None or not config.face:
        yield
        return
    path, cache, keys = directory / "faces.json", FileCache("regions"), compute_region_keys(annotations)
    stored = {}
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


def find_matching_run(directory: Path, model: EmotionModel, annotations: pd.DataFrame) -> Checkpoint | None:
    """Return the run in `directory`, if any. Raise AmsaError if its settings or data are not `model`'s."""
    if (checkpoint := Checkpoint.read(directory)) is None:
        return None
    record = checkpoint.record
    if checkpoint.format_version == 1 and record.dataset_hash == hash_dataset_format_1(annotations):
        added_fields = ["dataset_hash", "image_hashes", "label_rates"]
        record = replace(record, **{name: getattr(model.record, name) for name in added_fields})
    stored, current = (
        asdict(checkpoint.config) | record.components,
        asdict(model.config) | model.record.components,
    )
    differences = [
        f"{name}={stored.get(name)!r}, not {current.get(name)!r}"
        for name in stored | current
        if stored.get(name) != current.get(name)
    ]
    if record.dataset_hash != model.record.dataset_hash:
        differences.append(f"other data ({record.sample_counts.get('train')} people of {record.trained_on})")
    if checkpoint.is_finished and model.record.start_hash not in ("", record.start_hash):
        state = model.state_dict()  # of a trained instance, which loading the run would overwrite
        if not all(
            name in state and torch.equal(state[name].cpu(), x)
            for name, x in checkpoint.read_weights().items()
        ):
            differences.append("other initial weights than the given model's")
    if differences:
        raise AmsaError(
            f"{directory} holds another run, with {'; '.join(differences)}. Choose a new directory."
        )
    return replace(checkpoint, record=record)


def save_progress(
    directory: Path,
    model: EmotionModel,
    loss_function: nn.Module,
    optimizer: Optimizer,
    best_weights: dict[str, Tensor],
) -> None:
    """Write the latest weights, the best weights and the optimizer's state over the older progress file.

    The newer file survives an interrupted write. No file is replaced, which would fill Google Drive's Trash.
    """
    groups = {
        "latest": copy_state(model, best_weights),
        "best": best_weights,
        "loss_function": loss_function.state_dict(),
    }
    groups |= optimizer.state_dict()["state"]  # keyed by parameter index
    tensors = {
        f"{group}/{name}": torch.as_tensor(value).cpu().contiguous()
        for group, state in groups.items()
        for name, value in state.items()
        if value is not None
    }
    content = safetensors.torch.save(tensors, {"description": serialize_metadata(model)})
    latest_filename, _ = find_latest_state(directory) or ("", {})
    older_filename = next(name for name in PROGRESS_FILES if name != latest_filename)
    write_durably(directory / older_filename, content)
    write_history(model.record, directory)


def load_progress(
    checkpoint: Checkpoint, model: EmotionModel, loss_function: nn.Module, optimizer: Optimizer
) -> dict[str, Tensor]:
    """Restore the model, the loss function and the optimizer. Return the best weights so far."""
    checkpoint.restore_model(model, checkpoint.read_weights("latest/"))
    loss_function.load_state_dict(checkpoint.read_weights("loss_function/"))
    state = {}
    for index, parameter in enumerate(p for group in optimizer.param_groups for p in group["params"]):
        state[index] = {  # a fused optimizer requires each moment to have its parameter's memory layout
            name: torch.empty_like(parameter).copy_(value) if value.shape == parameter.shape else value
            for name, value in checkpoint.read_weights(f"{index}/").items()
        }
    optimizer.load_state_dict(optimizer.state_dict() | {"state": {i: s for i, s in state.items() if s}})
    return checkpoint.read_weights("best/")
