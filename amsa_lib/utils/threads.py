"""Thread pools. Pillow, PyAV and PyTorch release the GIL, so threads run in parallel."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

import torch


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
