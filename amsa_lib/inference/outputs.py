"""The batched inference loop, and the conversion of a model's outputs to a prediction table."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from accelerate.utils import send_to_device
from torch import Tensor, nn
from torch.utils.data import Dataset

from amsa_lib.constants import BOX, BRANCHES, VAD
from amsa_lib.datasets.dataset import (
    Batch,
    EmotionDataset,
    build_loader,
    get_eval_batch_size,
    split_into_batches,
)
from amsa_lib.datasets.features import wrap_dataset, wrap_model
from amsa_lib.inference.thresholds import compute_scores, select_labels
from amsa_lib.models.metadata import ModelMetadata
from amsa_lib.utils.device import evaluation_mode, get_device
from amsa_lib.utils.logging import show_progress

INPUT_KEYS = [*BRANCHES, "has_face", "features"]  # only a FeatureDataset has "features"


class ModelOutputs(NamedTuple):
    logits: Tensor  # (N, K)
    vad: Tensor  # (N, 3)
    has_face: Tensor  # (N,)


def get_inputs(batch: Batch) -> list[Tensor]:
    """Return the positional arguments of the model's `forward`: face, body, context and has_face.

    A batch of a FeatureDataset adds the cached features, for the `forward` of a CachedFeatureModel.
    """
    return [batch[key] for key in INPUT_KEYS if key in batch]


@torch.no_grad()
def map_batches(
    function: Callable[[Batch], Sequence[Tensor]], model: nn.Module, loader: Iterable[Batch], description: str
) -> list[Tensor]:
    """Call `function` on each batch, with `model` in evaluation mode. Concatenate the results on the CPU."""
    device, results = get_device(model), []
    with evaluation_mode(model):
        for batch in show_progress(loader, description, "batch"):
            results.append([tensor.cpu() for tensor in function(send_to_device(batch, device))])
    return [torch.cat(parts) for parts in zip(*results, strict=True)]


def run_inference(model: nn.Module, dataset: Dataset[Batch]) -> ModelOutputs:
    """Return the outputs for each sample of `dataset`, in order. An EmotionDataset uses the feature cache."""
    if isinstance(dataset, EmotionDataset):
        model, dataset = wrap_model(model), wrap_dataset(model, dataset)
    indices = range(len(dataset))  # type: ignore[arg-type]
    loader = build_loader(dataset, split_into_batches(indices, get_eval_batch_size(get_device(model))))

    def forward_batch(batch: Batch) -> ModelOutputs:
        logits, vad = model(*get_inputs(batch))
        return ModelOutputs(logits.float(), vad.float(), batch["has_face"])

    return ModelOutputs(*map_batches(forward_batch, model, loader, "Predicting"))


def build_prediction_table(outputs: ModelOutputs, boxes: np.ndarray, record: ModelMetadata) -> pd.DataFrame:
    """Return one row per person: the box, has_face, a score for each category, VAD and labels."""
    scores = compute_scores(outputs.logits, record)
    values = np.hstack([boxes, scores, outputs.vad.clamp(1, 10).numpy() * (1 if record.has_vad else np.nan)])
    table = pd.DataFrame(values, columns=BOX + record.categories + VAD)
    table.insert(len(BOX), "has_face", outputs.has_face.numpy())
    return table.assign(labels=pd.Series(select_labels(scores, record), dtype=object))
