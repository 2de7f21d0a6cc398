"""The feature cache: a frozen encoder runs once on each crop, and its output is stored on disk."""

import copy
from typing import TypeGuard

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from amsa_lib.datasets.dataset import Batch, EmotionDataset, get_eval_batch_size, split_into_batches
from amsa_lib.datasets.preprocessing import CropArray, Index
from amsa_lib.models.amsa import AMSA
from amsa_lib.models.encoder import Encoder
from amsa_lib.models.heads import Features
from amsa_lib.utils.device import (
    autocast,
    get_device,
    hash_weights,
    is_patched,
    is_trainable,
    select_mixed_precision,
)
from amsa_lib.utils.files import FileCache, hash_values
from amsa_lib.utils.logging import show_progress

CACHE_VERSION = 1


class FeatureDataset(Dataset[Batch]):
    """Adds "features", a dict by branch, to each sample of `dataset`, and omits those branches' crops."""

    def __init__(self, dataset: EmotionDataset, features: Features) -> None:
        self.dataset, self.features = copy.copy(dataset), features
        self.dataset.crops = dataset.crops | dict.fromkeys(features, CropArray([None] * len(dataset), 0))

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Index) -> Batch:
        return self.dataset[index] | {"features": {branch: x[index] for branch, x in self.features.items()}}


class CachedFeatureModel(nn.Module):
    """Wraps `model` for a FeatureDataset: only the encoders without cached `features` run."""

    def __init__(self, model: AMSA) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, face: Tensor, body: Tensor, context: Tensor, has_face: Tensor, features: Features
    ) -> tuple[Tensor, Tensor]:
        return self.model.forward_head(self.forward_features(face, body, context, features), has_face)

    def forward_features(self, face: Tensor, body: Tensor, context: Tensor, features: Features) -> Features:
        images = {"face": face, "body": body, "context": context}
        return {
            branch: features[branch] if branch in features else encoder(images[branch])
            for branch, encoder in self.model.encoders.items()
        }


def wrap_model(model: nn.Module) -> nn.Module:
    """Return the module that takes the batches of `wrap_dataset`, which may be `model`."""
    if has_standard_forward(model):
        return CachedFeatureModel(model)
    return model


def wrap_dataset(model: nn.Module, dataset: EmotionDataset) -> EmotionDataset | FeatureDataset:
    """Replace crops by cached features, for each frozen encoder of `model`."""
    if has_standard_forward(model):
        return FeatureDataset(dataset, extract_frozen_features(model, dataset))
    return dataset


def has_standard_forward(model: nn.Module) -> TypeGuard[AMSA]:
    """Whether `model` is an AMSA whose `forward` and `forward_features` are unchanged, so can be bypassed."""
    if not isinstance(model, AMSA):
        return False
    overrides = (
        getattr(type(model), name) is not getattr(AMSA, name) for name in ("forward", "forward_features")
    )
    return not (any(overrides) or is_patched(model) or "forward_features" in vars(model))


def extract_frozen_features(model: AMSA, dataset: EmotionDataset) -> Features:
    frozen = {name: e for name, e in model.encoders.items() if is_cacheable(e)}
    hashes = {encoder: hash_encoder(encoder) for encoder in set(frozen.values())}
    return {name: extract_features(e, hashes[e], dataset.crops[name], name) for name, e in frozen.items()}


def is_cacheable(encoder: nn.Module) -> bool:
    return (
        type(encoder) is Encoder and not is_trainable(encoder) and not any(map(is_patched, encoder.modules()))
    )


def hash_encoder(encoder: Encoder) -> str:
    return hash_values(repr(encoder), hash_weights(encoder), encoder.mean.tolist(), encoder.std.tolist())


@torch.no_grad()
def extract_features(encoder: Encoder, encoder_hash: str, crops: CropArray, branch: str) -> Tensor:
    """Return the features (N, D) of `crops`, with zeros for a missing face. Cache misses are computed."""
    device, features = get_device(encoder), torch.zeros(len(crops), encoder.feature_size)
    mixed_precision = select_mixed_precision() if encoder.is_clip else "no"  # CLIP costs ten times a ResNet
    cache = FileCache(f"features/{hash_values(CACHE_VERSION, encoder_hash, mixed_precision)}")

    keys = {index: crop.key for index, crop in enumerate(crops.entries) if crop}
    rows, misses = features.numpy(), dict[str, list[int]]()
    for index, key in keys.items():
        if not cache.read_into(key, rows[index]):
            misses.setdefault(key, []).append(index)

    batches = split_into_batches([indices[0] for indices in misses.values()], get_eval_batch_size(device))
    for batch in show_progress(batches, f"Encoding {branch} crops", "batch"):
        with autocast(device, mixed_precision):
            outputs = encoder(crops[batch].to(device)).float().cpu().numpy()
        for index, output in zip(batch, outputs, strict=True):
            rows[misses[keys[index]]] = output
            cache.set(keys[index], output.tobytes())
    return features
