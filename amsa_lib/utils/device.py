"""Where and how a module runs: the device, the precision, the mode and the random seed."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor, nn

from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.utils.logging import logger

DTYPES = {"no": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def select_device() -> torch.device:
    """Return the device in AMSA_DEVICE. By default it is a GPU, if PyTorch can run on it."""
    name = os.environ.get("AMSA_DEVICE", "").strip().lower()
    if not name:
        return find_default_device()
    check_choice("AMSA_DEVICE", name, ["cpu", "cuda", "mps"])
    error = find_device_error(name)
    if error:
        raise AmsaError(f"AMSA_DEVICE={name}, but PyTorch cannot run on that device: {error}")
    return torch.device(name)


@cache
def find_default_device() -> torch.device:
    for name in ("cuda", "mps"):
        if getattr(torch, name).is_available():
            error = find_device_error(name)
            if not error:
                return torch.device(name)
            logger.warning(f"Using the CPU, as PyTorch {torch.__version__} cannot run on this GPU: {error}")
    return torch.device("cpu")


@cache
def find_device_error(name: str) -> str:
    """Run one kernel: a GPU that is too old or too new for this build of PyTorch is still "available"."""
    try:
        torch.ones(1, device=name).add(1).item()
    except (RuntimeError, AssertionError) as error:
        return str(error).partition("\n")[0]
    return ""


def get_device(module: nn.Module) -> torch.device:
    return next(module.parameters()).device


def move_to_device(tensors: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    return {name: tensor.to(device) for name, tensor in tensors.items()}


def select_training_dtype(device: torch.device) -> torch.dtype:
    """Return the autocast dtype of a training step on `device`. Everything else runs in float32."""
    name = os.environ.get("ACCELERATE_MIXED_PRECISION")
    if name:
        check_choice("ACCELERATE_MIXED_PRECISION", name, DTYPES)
        return DTYPES[name]
    if device.type == "cuda":  # GPUs before Ampere, such as the T4, only emulate bfloat16
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else torch.float32


@contextmanager
def translate_memory_errors(error_hint: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise AmsaError(
            f"The GPU is out of memory. Close other programs and notebooks that use it, or {error_hint}."
        ) from error


@contextmanager
def evaluation_mode(module: nn.Module) -> Iterator[None]:
    """Run `module` in evaluation mode and in float32. On exit, restore the mode of each submodule."""
    training_modules = [submodule for submodule in module.modules() if submodule.training]
    if training_modules:
        module.eval()
    try:
        with torch.autocast(get_device(module).type, enabled=False):
            yield
    finally:
        for submodule in training_modules:
            submodule.training = True


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed PyTorch's generators on the CPU and the GPUs, and restore their states on exit."""
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield


def apply_to_unique(function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """Return `function(images)`, computed once for consecutive equal images, such as a group's scene."""
    is_first = torch.ones(len(images), dtype=torch.bool, device=images.device)
    is_first[1:] = (images[1:] != images[:-1]).flatten(1).any(dim=1)
    return function(images[is_first])[is_first.cumsum(dim=0) - 1]
