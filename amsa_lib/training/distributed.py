"""Training on several GPUs, with one process for each. A launcher such as torchrun starts them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist


@contextmanager
def join_processes() -> Iterator[None]:
    """Under a launcher, wait for the other processes on entry and on exit."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group()
    if dist.is_initialized():
        dist.barrier()  # every process has read the run directory before the first one writes
    yield
    if dist.is_initialized():
        dist.barrier()


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1
