"""The device, its precision and its threads, and helpers for modules."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import batched
from typing import Any

import torch
from torch import Tensor, nn

from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.utils.files import hash_values
from amsa_lib.utils.logging import logger

DTYPES = {"no": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
MAX_THREAD_COUNT = 8


def select_device() -> torch.device:
    """Return the device in AMSA_DEVICE. By default it is a GPU, if PyTorch can run on it."""
    if name := os.environ.get("AMSA_DEVICE", "").strip().lower():
        check_choice("AMSA_DEVICE", name, ["cpu", "cuda", "mps"])
        if error := find_device_error(name):
            raise AmsaError(f"AMSA_DEVICE={name}, but PyTorch cannot run on that device: {error}")
        return torch.device(name)
    return find_default_device()


@cache
def find_default_device() -> torch.device:
    name = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    if error := find_device_error(name):
        logger.warning(f"Using the CPU, as PyTorch {torch.__version__} cannot run on this GPU: {error}")
    return torch.device("cpu" if error else name)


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


def select_training_dtype(device: torch.device) -> torch.dtype:
    """Return the autocast dtype of a training step on `device`. Everything else runs in float32."""
    if name := os.environ.get("ACCELERATE_MIXED_PRECISION"):
        check_choice("ACCELERATE_MIXED_PRECISION", name, DTYPES)
        return DTYPES[name]
    if device.type == "cuda":  # GPUs before Ampere, such as the T4, only emulate bfloat16
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else torch.float32


@contextmanager
def translate_memory_errors(remedy: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        message = f"The GPU is out of memory. Close other programs and notebooks that use it, or {remedy}."
        raise AmsaError(message) from error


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


def is_patched(module: nn.Module) -> bool:
    """Whether a hook or an instance attribute may change what the module's class computes."""
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def hash_tensors(tensors: Iterable[Tensor]) -> str:
    return hash_values([zlib.crc32(x.detach().cpu().float().numpy().ravel("K").data) for x in tensors])


def apply_to_unique(function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """Return `function(images)`, computed once for consecutive equal images, such as a group's scene."""
    is_first = torch.ones(len(images), dtype=torch.bool, device=images.device)
    is_first[1:] = (images[1:] != images[:-1]).flatten(1).any(dim=1)
    return function(images[is_first])[is_first.cumsum(dim=0) - 1]


def map_in_threads[T](function: Callable[..., T], *iterables: Iterable[Any]) -> Iterator[T]:
    """Like `map`, with a thread for each core. Pillow and PyTorch release the GIL."""
    previous_count, thread_count = torch.get_num_threads(), min(os.process_cpu_count() or 1, MAX_THREAD_COUNT)
    try:  # MTCNN is too small for intra-op parallelism
        with ThreadPoolExecutor(thread_count, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            for batch in batched(zip(*iterables, strict=True), 256):  # bounds the memory of pending results
                yield from pool.map(lambda arguments: function(*arguments), batch)
    finally:
        torch.set_num_threads(previous_count)
