"""Convert between PyTorch's nested state dicts and the flat dict of tensors that safetensors stores.

A value's key is its path: {"scaler": {"scale": 2.0}} becomes {"scaler/scale": tensor(2.0)}.
"""

from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from torch import Tensor


def flatten_state(state: Any, path: str = "") -> dict[str, Tensor]:
    """Return the tensors and numbers in `state`. Training changes no other value, so none is stored."""
    if isinstance(state, Tensor):
        return {path: state.detach().cpu().contiguous()}
    if isinstance(state, int | float | np.number):
        return {path: torch.from_numpy(np.array(state))}
    if isinstance(state, list | tuple):
        state = dict(enumerate(state))
    tensors: dict[str, Tensor] = {}
    if isinstance(state, dict):
        for name, value in state.items():
            tensors |= flatten_state(value, f"{path}/{name}".lstrip("/"))
    return tensors


def unflatten_state(template: Any, tensors: dict[str, Tensor], path: str) -> Any:
    """The inverse of `flatten_state`: return `template` with the stored value at each of its paths."""
    if type(template) in (dict, OrderedDict):  # and not MultiStepLR's Counter, which never changes
        return {name: unflatten_state(value, tensors, f"{path}/{name}") for name, value in template.items()}
    if isinstance(template, list | tuple):
        items = unflatten_state(dict(enumerate(template)), tensors, path)
        return type(template)(items.values())
    if path not in tensors:
        return template
    return tensors[path] if isinstance(template, Tensor) else tensors[path].item()


def select_prefix(tensors: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    """Return the tensors under the top-level `name`, by the rest of their paths."""
    prefix = f"{name}/"
    return {path.removeprefix(prefix): tensor for path, tensor in tensors.items() if path.startswith(prefix)}
