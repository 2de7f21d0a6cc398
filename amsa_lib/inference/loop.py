"""The one inference loop. Validation, evaluation, prediction and feature extraction all run through it."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import torch
from torch import nn

from amsa_lib.constants import BRANCHES
from amsa_lib.datasets.dataset import Batch
from amsa_lib.utils.device import evaluation_mode, get_device, move_to_device, translate_memory_errors
from amsa_lib.utils.logging import show_progress

INPUT_KEYS = [*BRANCHES, "has_face"]
TARGET_KEYS = ["labels", "vad", "index"]


def call_model[T](model: Callable[..., T], batch: Batch) -> T:
    """Call `model(face, body, context, has_face)`. Entries that the package does not know go by keyword."""
    inputs = [batch[name] for name in INPUT_KEYS]
    extra_inputs = {name: batch[name] for name in batch if name not in INPUT_KEYS + TARGET_KEYS}
    return model(*inputs, **extra_inputs)


@torch.no_grad()
def map_batches(
    function: Callable[[Batch], Batch], model: nn.Module, loader: Iterable[Batch], description: str
) -> Batch:
    """Call `function` on each batch, on the model's device. Concatenate its results on the CPU, by key."""
    device = get_device(model)
    results = defaultdict(list)
    with evaluation_mode(model), translate_memory_errors("set AMSA_DEVICE=cpu"):
        for batch in show_progress(loader, description, "batch"):
            for name, tensor in function(move_to_device(batch, device)).items():
                results[name].append(tensor.cpu())
    return {name: torch.cat(tensors) for name, tensors in results.items()}
