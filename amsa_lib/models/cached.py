"""Run a model on cached features, and skip the crops that are missing or repeated."""

from collections.abc import Collection
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

from amsa_lib.models.amsa import AMSA
from amsa_lib.models.encoder import Encoder
from amsa_lib.models.heads import Features
from amsa_lib.utils.device import apply_to_unique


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
        self.branches = branches
        self.is_standard = has_standard_forward(model)
        self.cacheable_branches = list_cacheable_branches(model)

    def forward(self, *inputs: Tensor, **extra_inputs: Tensor) -> tuple[Tensor, Tensor]:
        if not self.is_standard:
            return self.model(*inputs, **extra_inputs)
        features = self.forward_features(*inputs, **extra_inputs)
        return self.model.forward_subset(features, has_face=inputs[-1])

    def forward_features(
        self, face: Tensor, body: Tensor, context: Tensor, has_face: Tensor, **extra_inputs: Tensor
    ) -> Features:
        if not self.is_standard:
            return self.model.forward_features(face, body, context, **extra_inputs)
        inputs = {"face": face, "body": body, "context": context}
        branches = self.branches or self.model.encoders
        return {branch: self.encode(branch, inputs[branch], has_face) for branch in branches} | extra_inputs

    def encode(self, branch: str, inputs: Tensor, has_face: Tensor) -> Tensor:
        """Return one branch's features (N, D). `inputs` are its crops, or those features."""
        if inputs.ndim == 2:
            return inputs
        encoder = self.model.encoders[branch]
        if branch not in self.cacheable_branches:
            return encoder(inputs)
        features = torch.zeros(len(inputs), encoder.feature_size, device=inputs.device)
        is_present = has_face | (branch != "face")
        if is_present.any():
            features[is_present] = apply_to_unique(encoder, inputs[is_present]).float()
        return features


def has_standard_forward(model: nn.Module) -> TypeGuard[AMSA]:
    """Whether `model` is an AMSA whose `forward` and `forward_features` are unchanged, so can be bypassed."""
    return (
        type(model).forward is AMSA.forward
        and getattr(model.forward_features, "__func__", None) is AMSA.forward_features
        and not is_patched(model)
    )


def list_cacheable_branches(model: nn.Module) -> list[str]:
    """Return the branches whose features depend only on the crop and the weights."""
    if not has_standard_forward(model):
        return []
    return [
        branch
        for branch, encoder in model.encoders.items()
        if type(encoder) is Encoder and not any(map(is_patched, encoder.modules()))
    ]


def is_patched(module: nn.Module) -> bool:
    """Whether a hook or an instance attribute may change what the module's class computes."""
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))
