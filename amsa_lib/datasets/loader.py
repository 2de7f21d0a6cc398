"""Batches: the sampler that shuffles the training split, and the DataLoader."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader, Sampler

from amsa_lib.datasets.dataset import Batch
from amsa_lib.errors import AmsaError

EVAL_BATCH_SIZE = 16


class GroupedBatchSampler(Sampler[list[int]]):
    """Shuffles images rather than people, so that the people of one image share a context crop in a batch.

    Args:
        group_ids: Each sample's image, numbered from 0.
        batch_size: The total over all processes.
        seed: With the epoch, determines the order.
        rank: This process's index. It receives its part of every batch.
        world_size: The number of processes.
    """

    def __init__(
        self, group_ids: np.ndarray, batch_size: int, seed: int, rank: int = 0, world_size: int = 1
    ) -> None:
        self.group_ids = group_ids
        self.seed = seed
        self.rank = rank
        self.world_size = world_size
        self.batch_count = count_batches(len(group_ids), batch_size)
        if len(group_ids) // self.batch_count < 2 * world_size:  # batch norm needs two samples
            raise AmsaError(
                f"{batch_size=} gives fewer than two samples to each of {world_size} processes. Increase it."
            )
        self.set_epoch(1)

    def set_epoch(self, epoch: int) -> None:
        """Reshuffle. `epoch_seed` is for the epoch's other randomness, so that a resumed run repeats it."""
        rng = np.random.default_rng([self.seed, epoch])
        self.epoch_seed = int(rng.integers(2**31)) + self.rank
        group_positions = rng.permutation(self.group_ids.max() + 1)
        self.order = np.argsort(group_positions[self.group_ids], kind="stable")

    def __len__(self) -> int:
        return self.batch_count

    def __iter__(self) -> Iterator[list[int]]:
        for batch in np.array_split(self.order, self.batch_count):
            yield np.array_split(batch, self.world_size)[self.rank].tolist()


def count_batches(sample_count: int, batch_size: int) -> int:
    """Return the number of training batches. Each has at most `batch_size` samples, and at least two."""
    return max(min(math.ceil(sample_count / batch_size), sample_count // 2), 1)


class ReadAheadLoader(DataLoader[Batch]):
    """Reads the next batch in a thread while the model runs. It needs no worker process."""

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        batches = super().__iter__()
        with ThreadPoolExecutor(max_workers=1) as pool:
            pending = pool.submit(next, batches, None)
            for _ in range(len(self)):
                batch: Any = pending.result()
                pending = pool.submit(next, batches, None)
                yield batch


def build_loader(
    dataset: Any,
    indices: Iterable[int] | GroupedBatchSampler | None = None,
    batch_size: int = EVAL_BATCH_SIZE,
) -> DataLoader[Batch]:
    """Load a sampler's batches, or else the samples `indices` in order. By default, all samples.

    `dataset` is indexed with a list for each batch, which avoids the copy that collating samples would make.
    """
    batches: Any = range(len(dataset)) if indices is None else indices
    if not isinstance(batches, GroupedBatchSampler):
        batches = BatchSampler(batches, batch_size, drop_last=False)
    # Without its own generator, a DataLoader would advance the global one.
    return ReadAheadLoader(dataset, sampler=batches, batch_size=None, generator=torch.Generator())
