"""Run an encoder once for each distinct crop. A frozen encoder's features are also cached on disk."""

import copy
from collections.abc import Collection, Iterable
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.utils.data import StackDataset

from amsa_lib.datasets.dataset import Batch, EmotionDataset, build_loader, call_model, map_batches
from amsa_lib.datasets.preprocessing import CropArray
from amsa_lib.models.amsa import AMSA
from amsa_lib.models.encoder import Encoder
from amsa_lib.models.heads import Features
from amsa_lib.utils.device import apply_to_unique, hash_tensors, is_patched
from amsa_lib.utils.files import FileCache, hash_values

CACHE_VERSION = 1


class CachedModel(nn.Module):
    """Computes what `model` does, but accepts cached features (N, D) in place of a branch's crops.

    Missing faces and repeated crops are not encoded. A custom or hooked module always gets the whole batch.

    Args:
        model: Any module with AMSA's `forward`.
        branches: The branches to use, if `has_standard_forward(model)`. By default, all.
    """

    def __init__(self, model: nn.Module, branches: Collection[str] | None = None) -> None:
        super().__init__()
        self.model: Any = model
        self.branches, self.is_standard = branches, has_standard_forward(model)
        self.plain_branches = list_cacheable_branches(model)

    def forward(self, *inputs: Tensor, **extra_inputs: Tensor) -> tuple[Tensor, Tensor]:
        if not self.is_standard:
            return self.model(*inputs, **extra_inputs)
        return self.model.forward_subset(self.forward_features(*inputs, **extra_inputs), inputs[-1])

    def forward_features(
        self, face: Tensor, body: Tensor, context: Tensor, has_face: Tensor, **extra_inputs: Tensor
    ) -> Features:
        if not self.is_standard:
            return self.model.forward_features(face, body, context, **extra_inputs)
        inputs, features = {"face": face, "body": body, "context": context}, {}
        for branch in self.branches or self.model.encoders:
            x, encoder = inputs[branch], self.model.encoders[branch]
            if x.ndim == 2:
                features[branch] = x
            elif branch not in self.plain_branches:
                features[branch] = encoder(x)
            else:
                features[branch] = torch.zeros(len(x), encoder.feature_size, device=x.device)
                if (is_present := has_face | (branch != "face")).any():
                    features[branch][is_present] = apply_to_unique(encoder, x[is_present]).float()
        return features | extra_inputs


def has_standard_forward(model: nn.Module) -> TypeGuard[AMSA]:
    """Whether `model` is an AMSA whose `forward` and `forward_features` are unchanged, so can be bypassed."""
    methods = [getattr(model, name, None) for name in ("forward", "forward_features")]
    functions = [getattr(method, "__func__", None) for method in methods]
    return functions == [AMSA.forward, AMSA.forward_features] and not is_patched(model)


def list_cacheable_branches(model: nn.Module) -> list[str]:
    """Return the branches whose features depend only on the crop and the weights."""
    encoders = model.encoders.items() if has_standard_forward(model) else []
    return [name for name, e in encoders if type(e) is Encoder and not any(map(is_patched, e.modules()))]


def attach_cached_features(model: Any, dataset: EmotionDataset) -> EmotionDataset:
    """Return a copy of `dataset` for CachedModel, with features in place of each frozen encoder's crops."""
    dataset, hashes = copy.copy(dataset), dict[Encoder, str]()
    for branch in [] if dataset.transform else list_cacheable_branches(model):
        encoder = model.encoders[branch]
        if not any(parameter.requires_grad for parameter in encoder.parameters()):
            hashes[encoder] = hashes.get(encoder) or hash_encoder(encoder)  # branches may share an encoder
            features: Any = extract_features(encoder, hashes[encoder], dataset.crops[branch], branch)
            dataset.crops = dataset.crops | {branch: features}
    return dataset


def hash_encoder(encoder: Encoder) -> str:
    weights_hash = hash_tensors(encoder.state_dict().values())
    return hash_values(repr(encoder), weights_hash, encoder.mean.tolist(), encoder.std.tolist())


def extract_features(encoder: Encoder, encoder_hash: str, crops: CropArray, branch: str) -> Tensor:
    """Return the features (N, D) of `crops`, with zeros for a missing face. Cache misses are computed."""
    cache = FileCache(f"features/{hash_values(CACHE_VERSION, encoder_hash)}")
    features = torch.zeros(len(crops), encoder.feature_size)
    keys = {index: crop.key for index, crop in enumerate(crops.entries) if crop}
    rows, misses = features.numpy(), dict[str, list[int]]()
    for index, key in keys.items():
        if not cache.read_into(key, rows[index]):
            misses.setdefault(key, []).append(index)

    def encode_batch(batch: Batch) -> list[Tensor]:
        for index, output in zip(batch["index"].tolist(), encoder(batch["crops"]).cpu().numpy(), strict=True):
            rows[misses[keys[index]]] = output
            cache.set(keys[index], output.tobytes())
        return []

    dataset: Any = StackDataset(crops=crops, index=torch.arange(len(crops)))  # type: ignore[arg-type]
    loader = build_loader(dataset, [indices[0] for indices in misses.values()])
    map_batches(encode_batch, encoder, loader, f"Encoding {branch} crops")
    return features


def compute_features(model: AMSA, dataset: EmotionDataset, indices: Iterable[int]) -> Features:
    """Return the result of `model.forward_features` for the samples `indices`, on the CPU."""
    loader = build_loader(attach_cached_features(model, dataset), indices)
    cached_model, names = CachedModel(model), list[str]()

    def encode_batch(batch: Batch) -> list[Tensor]:
        features = call_model(cached_model.forward_features, batch)
        names[:] = features
        return list(features.values())

    outputs = map_batches(encode_batch, model, loader, "Encoding")
    return dict(zip(names, outputs, strict=True))
