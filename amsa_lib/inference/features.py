"""The features of a dataset's crops. A frozen encoder's are computed once, and cached on disk."""

import copy
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import StackDataset

from amsa_lib.datasets.dataset import Batch, EmotionDataset
from amsa_lib.datasets.loader import build_loader
from amsa_lib.datasets.preprocessing import CropArray
from amsa_lib.inference.loop import call_model, map_batches
from amsa_lib.models.amsa import AMSA
from amsa_lib.models.cached import CachedModel, list_cacheable_branches
from amsa_lib.models.encoder import Encoder
from amsa_lib.models.heads import Features
from amsa_lib.utils.cache import FileCache
from amsa_lib.utils.hashing import hash_tensors, hash_values

FEATURES_VERSION = 1


def compute_features(model: AMSA, dataset: EmotionDataset, indices: Iterable[int] | None = None) -> Features:
    """Return the result of `model.forward_features` for the samples `indices`, on the CPU."""
    loader = build_loader(attach_cached_features(model, dataset), indices)
    encode_batch = partial(call_model, CachedModel(model).forward_features)
    return map_batches(encode_batch, model, loader, "Encoding")


def attach_cached_features(model: Any, dataset: EmotionDataset) -> EmotionDataset:
    """Return a copy of `dataset` for CachedModel, with features in place of each frozen encoder's crops."""
    if dataset.transform:
        return dataset
    open_cache = cache(open_feature_cache)  # branches may share an encoder, which is slow to hash
    inputs: dict[str, Any] = dict(dataset.crops)
    for branch in list_cacheable_branches(model):
        encoder = model.encoders[branch]
        if not any(parameter.requires_grad for parameter in encoder.parameters()):
            inputs[branch] = extract_features(encoder, open_cache(encoder), inputs[branch], branch)
    dataset = copy.copy(dataset)
    dataset.crops = inputs
    return dataset


def open_feature_cache(encoder: Encoder) -> FileCache:
    """Return the cache of an encoder with these layers, weights and input normalization."""
    weights_hash = hash_tensors(encoder.state_dict().values())
    encoder_hash = hash_values(repr(encoder), weights_hash, encoder.mean.tolist(), encoder.std.tolist())
    return FileCache(f"features/{hash_values(FEATURES_VERSION, encoder_hash)}")


def extract_features(encoder: Encoder, feature_cache: FileCache, crops: CropArray, branch: str) -> Tensor:
    """Return the features (N, D) of `crops`, with zeros for a missing face. Cache misses are computed."""
    features = np.zeros((len(crops.entries), encoder.feature_size), np.float32)
    keys = {index: crop.key for index, crop in enumerate(crops.entries) if crop}
    missing_indices = defaultdict(list)  # by key, as the people of one image share a crop
    for index, key in keys.items():
        if not feature_cache.read_into(key, features[index]):
            missing_indices[key].append(index)

    def encode_batch(batch: Batch) -> Batch:
        outputs = encoder(batch["crops"]).cpu().numpy()
        for index, output in zip(batch["index"].tolist(), outputs, strict=True):
            features[missing_indices[keys[index]]] = output
            feature_cache.set(keys[index], output.tobytes())
        return {}

    dataset: Any = StackDataset(crops=crops, index=torch.arange(len(crops)))  # type: ignore[arg-type]
    first_indices = [indices[0] for indices in missing_indices.values()]
    map_batches(encode_batch, encoder, build_loader(dataset, first_indices), f"Encoding {branch} crops")
    return torch.from_numpy(features)
