"""The device, its precision and its threads, and helpers for modules."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import batched

import torch
from torch import Tensor, nn

from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.utils.files import hash_values
from amsa_lib.utils.logging import logger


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


def select_mixed_precision() -> str:
    """Return "bf16", "fp16" or "no". GPUs before Ampere, such as the T4, only emulate bfloat16."""
    if setting := os.environ.get("ACCELERATE_MIXED_PRECISION"):
        return setting
    if select_device().type == "cuda":
        return "bf16" if torch.cuda.get_device_capability()[0] >= 8 else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "no"


def autocast(device: torch.device, mixed_precision: str) -> torch.autocast:
    dtype = torch.float16 if mixed_precision == "fp16" else torch.bfloat16
    return torch.autocast(device.type, dtype, enabled=mixed_precision != "no")


@contextmanager
def evaluation_mode(module: nn.Module) -> Iterator[None]:
    """Call `module.eval()`, and restore the mode of each submodule on exit."""
    training_modules = [submodule for submodule in module.modules() if submodule.training]
    if training_modules:
        module.eval()
    try:
        yield
    finally:
        for submodule in training_modules:
            submodule.training = True


def is_patched(module: nn.Module) -> bool:
    """Whether a hook or an instance attribute may change what the module's class computes."""
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def is_trainable(module: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())


def hash_weights(module: nn.Module) -> str:
    tensors = module.state_dict().values()
    return hash_values([zlib.crc32(tensor.cpu().float().numpy().ravel("K").data) for tensor in tensors])


def apply_to_unique(function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """Compute `function(images)`, evaluating it only once for identical images.

    People in one image share their context crop, and missing faces are all zeros, so this saves about a
    third of the work. It is skipped on a GPU, where a constant batch shape is faster.
    """
    if images.device.type != "cpu" or images.requires_grad:
        return function(images)
    first_index: dict[bytes, int] = {}
    representatives = [first_index.setdefault(image.numpy().tobytes(), i) for i, image in enumerate(images)]
    unique = list(first_index.values())
    if len(unique) == len(images):
        return function(images)
    return function(images[unique])[[unique.index(index) for index in representatives]]


def map_in_threads[T](function: Callable[..., T], arguments: Sequence[tuple[object, ...]]) -> Iterator[T]:
    """Like itertools.starmap, with one thread per core. MTCNN is too small for intra-op parallelism."""
    if len(arguments) == 1:
        yield function(*arguments[0])
        return
    thread_count = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(
            min(thread_count, 8), initializer=torch.set_num_threads, initargs=(1,)
        ) as pool:
            for batch in batched(arguments, 32):  # bounds the work that delays an interrupt
                yield from pool.map(lambda values: function(*values), batch)
    finally:
        torch.set_num_threads(thread_count)


def batch_by_weight[T](
    items: Iterable[T], batch_size: int, get_weight: Callable[[T], int], max_weight: int
) -> Iterator[list[T]]:
    """Like itertools.batched, but a batch ends early when its total weight reaches `max_weight`."""
    batch: list[T] = []
    for item in items:
        batch.append(item)
        if len(batch) == batch_size or sum(map(get_weight, batch)) >= max_weight:
            yield batch
            batch = []
    if batch:
        yield batch


def prefetch[T](items: Iterator[T]) -> Iterator[T]:
    """Compute each next item in a background thread. No item may be None."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, items, None)
        while (item := future.result()) is not None:
            future = pool.submit(next, items, None)
            yield item
