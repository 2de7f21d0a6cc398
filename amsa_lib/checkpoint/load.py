"""Load a shipped model or a finished run."""

from pathlib import Path
from typing import Any

import torch

from amsa_lib.checkpoint.format import Checkpoint, read_checkpoint
from amsa_lib.checkpoint.weights import load_weights
from amsa_lib.constants import DATA_DIRECTORY
from amsa_lib.errors import AmsaError
from amsa_lib.models.amsa import AMSA
from amsa_lib.models.builder import ModelArgument, build_model
from amsa_lib.models.heads import HeadArgument
from amsa_lib.utils.device import select_device

SHIPPED_DIRECTORY = DATA_DIRECTORY / "models"


def load(name: str | Path, *, model: ModelArgument = None, head: HeadArgument = None) -> AMSA:
    """Load a trained model, in evaluation mode on the best available device.

    Args:
        name: The name of a shipped model, or a finished run's directory.
        model: For a run of a custom model: an instance or the class, as given to `train`.
        head: For a run with a custom fusion head: an instance or the class, as given to `train`.
    """
    _, config, record, weights = find_checkpoint(name)
    for role, argument in [("model", model), ("head", head)]:
        if role in record.components and argument is None and model is None:
            raise AmsaError(
                f"{name} was trained with a custom {role}, {record.components[role]}. "
                f"Open it with load(path, {role}=...)."
            )
    with torch.random.fork_rng([]):  # weight initialization must not advance the caller's generators
        module: Any = build_model(config, record.categories, model, head)
    load_weights(module, weights)
    module.record = record
    return module.to(select_device()).eval()


def find_checkpoint(name: str | Path) -> Checkpoint:
    """Resolve a shipped name or a directory to a finished run."""
    shipped_names = sorted(path.name for path in SHIPPED_DIRECTORY.iterdir())
    directory = Path(name).expanduser()
    if name in shipped_names:
        if read_checkpoint(directory):
            raise AmsaError(
                f"{name!r} is both a shipped model and a run in the working directory. "
                f"Pass './{name}' for the run, or '{SHIPPED_DIRECTORY / name}' for the shipped model."
            )
        directory = SHIPPED_DIRECTORY / name
    checkpoint = read_checkpoint(directory)
    if checkpoint and checkpoint.is_finished:
        return checkpoint
    error_hint = "Train again with the same settings to finish it" if checkpoint else "Pass a run directory"
    raise AmsaError(
        f"{directory} holds no finished model. {error_hint}, or use one of: {', '.join(shipped_names)}."
    )
