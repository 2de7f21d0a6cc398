"""A model's outputs on a dataset, and their conversion to a prediction table."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from amsa_lib.constants import BOX, VAD
from amsa_lib.datasets.dataset import Batch, EmotionDataset
from amsa_lib.datasets.loader import build_loader
from amsa_lib.errors import AmsaError
from amsa_lib.inference.features import attach_cached_features
from amsa_lib.inference.labels import compute_scores, select_labels
from amsa_lib.inference.loop import call_model, map_batches
from amsa_lib.models.cached import CachedModel, has_standard_forward
from amsa_lib.models.metadata import EmotionModel, ModelMetadata
from amsa_lib.utils.device import evaluation_mode


class ModelOutputs(NamedTuple):
    logits: Tensor  # (N, K)
    vad: Tensor  # (N, 3)
    has_face: Tensor  # (N,)


def run_inference(
    model: nn.Module, dataset: Dataset[Batch], branches: Collection[str] | None = None
) -> ModelOutputs:
    """Return the outputs for each sample of `dataset`, in order, from all branches or from `branches`."""
    if isinstance(dataset, EmotionDataset):
        dataset = attach_cached_features(model, dataset)
    cached_model = CachedModel(model, branches)

    def forward_batch(batch: Batch) -> Batch:
        logits, vad = call_model(cached_model, batch)
        return {"logits": logits.float(), "vad": vad.float(), "has_face": batch["has_face"]}

    outputs = ModelOutputs(**map_batches(forward_batch, model, build_loader(dataset), "Predicting"))
    if outputs.logits.isnan().any():
        raise AmsaError("The model returned NaN. Check its weights and its inputs, or train it again.")
    return outputs


def build_prediction_table(outputs: ModelOutputs, boxes: np.ndarray, record: ModelMetadata) -> pd.DataFrame:
    """Return one row per person: the box, has_face, a score for each category, VAD and labels."""
    scores = compute_scores(outputs.logits, record)
    vad = np.where(record.has_vad, outputs.vad.clamp(1, 10).numpy(), np.nan)
    table = pd.DataFrame(np.hstack([boxes, scores, vad]), columns=BOX + record.categories + VAD)
    table.insert(len(BOX), "has_face", outputs.has_face.numpy())
    return table.assign(labels=pd.Series(select_labels(scores, record), dtype=object))


def compute_baseline_logits(model: EmotionModel, dataset: EmotionDataset) -> Tensor | None:
    """Return the logits (1, K) with every branch switched off, or None if a custom model has no such mode."""
    if has_standard_forward(model) and not model.config.extra_inputs:
        with torch.no_grad(), evaluation_mode(model):
            logits, _ = model.forward_subset({}, dataset.has_face[:1].to(model.device))
        return logits.cpu()
    return None
