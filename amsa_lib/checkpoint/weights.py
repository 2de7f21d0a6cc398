"""The weights that a checkpoint stores. A frozen encoder's are omitted, as they come from the model hub."""

from collections.abc import Collection
from contextlib import suppress

import torch
from torch import Tensor, nn

from amsa_lib.constants import BRANCHES
from amsa_lib.errors import AmsaError
from amsa_lib.models.amsa import AMSA
from amsa_lib.models.heads import BUILT_IN_HEADS
from amsa_lib.models.metadata import EmotionModel
from amsa_lib.utils.device import evaluation_mode


def describe_model(model: EmotionModel, is_custom: bool) -> tuple[dict[str, str], list[str]]:
    """Return the names of the classes that `load` will need, by role, and the state dict's keys to store.

    Args:
        model: The model to store.
        is_custom: Whether the caller built `model`, and so may have modified it.
    """
    custom_model = {"model": type(model).__name__}
    if not isinstance(model, AMSA):
        return custom_model, list(model.state_dict())
    has_custom_head = type(model.head) not in BUILT_IN_HEADS
    reference_model = model
    if is_custom:
        with torch.random.fork_rng([]):
            head = model.head if has_custom_head else None
            reference_model = AMSA(model.config, model.categories, head).to(model.device)
    keys = list_stored_keys(model, reference_model)
    if is_custom and not can_replace(model, reference_model):
        return custom_model, keys
    return {"head": type(model.head).__name__} if has_custom_head else {}, keys


def list_stored_keys(model: AMSA, reference_model: AMSA) -> list[str]:
    """Return the keys of all entries but the frozen encoder weights that `reference_model` also has."""
    pretrained = reference_model.state_dict(keep_vars=True)

    def is_pretrained(key: str, tensor: Tensor) -> bool:
        if not key.startswith("encoders.") or key not in pretrained:
            return False
        is_trainable = tensor.requires_grad or pretrained[key].requires_grad
        return not is_trainable and torch.equal(tensor, pretrained[key])

    return [key for key, tensor in model.state_dict(keep_vars=True).items() if not is_pretrained(key, tensor)]


@torch.no_grad()
def can_replace(model: AMSA, reference_model: AMSA) -> bool:
    """Whether `reference_model`, given the weights of `model`, has the same outputs for random crops."""
    with suppress(RuntimeError), torch.random.fork_rng([]), evaluation_mode(model):  # the layers may differ
        if type(model) is AMSA:
            reference_model.eval().load_state_dict(model.state_dict())
            sizes = [model.config.sizes.get(branch, 0) for branch in BRANCHES]
            inputs = [torch.rand(2, 3, size, size).to(model.device) for size in sizes]
            inputs.append(torch.tensor([True, False]).to(model.device))
            return torch.allclose(model(*inputs)[0], reference_model(*inputs)[0], atol=1e-4)
    return False


def copy_weights(module: nn.Module, keys: Collection[str]) -> dict[str, Tensor]:
    """Return a CPU copy of these entries of the state dict."""
    state = module.state_dict()
    return {key: state[key].to("cpu", copy=True).contiguous() for key in keys}


def list_mismatches(model: nn.Module, weights: dict[str, Tensor]) -> list[str]:
    """Return the keys of `weights` that `model` lacks, or has in another shape."""
    state = model.state_dict()
    return [key for key in weights if key not in state or state[key].shape != weights[key].shape]


def load_weights(model: nn.Module, weights: dict[str, Tensor]) -> None:
    """Like `load_state_dict`, but pretrained encoder weights may be absent, and an error changes nothing."""
    mismatches = list_mismatches(model, weights)
    for key in model.state_dict():
        is_optional = isinstance(model, AMSA) and key.startswith("encoders.")
        if key not in weights and not is_optional:
            mismatches.append(key)
    if mismatches:
        raise AmsaError(
            f"The stored weights do not match the model, at {mismatches[0]}. Pass the model that was trained."
        )
    model.load_state_dict(weights, strict=False)
