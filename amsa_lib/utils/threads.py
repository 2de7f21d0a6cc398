"""Process many images in parallel threads."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from amsa_lib.utils.logging import show_progress

MAX_THREAD_COUNT = 8


def map_in_threads[T, R](function: Callable[[T], R], items: Sequence[T], description: str) -> list[R]:
    """Like `map`, with a thread for each core and a progress bar. Pillow and PyTorch release the GIL."""
    previous_count = torch.get_num_threads()
    thread_count = min(os.process_cpu_count() or 1, MAX_THREAD_COUNT)
    # Each thread gets one core, as MTCNN is too small for PyTorch's own parallelism.
    pool = ThreadPoolExecutor(thread_count, initializer=torch.set_num_threads, initargs=(1,))
    try:
        return list(show_progress(pool.map(function, items), description, "image", len(items)))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(previous_count)
