"""DataLoaders for training and for inference."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Sampler

from amsa_lib.errors import AmsaError

type Batch = dict[str, Any]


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
        self.group_ids, self.seed, self.rank, self.world_size = group_ids, seed, rank, world_size
        sample_count = len(group_ids)
        self.batch_count = max(min(math.ceil(sample_count / batch_size), sample_count // 2), 1)
        if sample_count // self.batch_count < 2 * world_size:  # batch norm needs two samples
            raise AmsaError(f"{batch_size=} gives fewer than two samples to each of {world_size} processes.")
        self.set_epoch(1)

    def set_epoch(self, epoch: int) -> None:
        """Reshuffle. `epoch_seed` is for the epoch's other randomness, so that a resumed run repeats it."""
        rng = np.random.default_rng([self.seed, epoch])
        self.epoch_seed = int(rng.integers(2**31)) + self.rank
        self.order = np.argsort(rng.permutation(self.group_ids.max() + 1)[self.group_ids], kind="stable")

    def __len__(self) -> int:
        return self.batch_count

    def __iter__(self) -> Iterator[list[int]]:
        for batch in np.array_split(self.order, self.batch_count):
            yield np.array_split(batch, self.world_size)[self.rank].tolist()


def build_loader(dataset: Dataset[Batch], batches: Sampler[list[int]] | list[list[int]]) -> DataLoader[Batch]:
    """Index `dataset` with each list in `batches`. This avoids the copy that collating samples would make."""
    # batch_size=None passes each list to the dataset as one index.
    # Without its own generator, a DataLoader would advance the global RNG.
    return DataLoader(dataset, sampler=batches, batch_size=None, generator=torch.Generator())


def split_into_batches(indices: Sequence[int], batch_size: int) -> list[list[int]]:
    return [list(indices[start : start + batch_size]) for start in range(0, len(indices), batch_size)]


def get_eval_batch_size(device: torch.device) -> int:
    """On a CPU, larger batches are slower: the allocator maps new pages for each activation above 32 MB."""
    return 8 if device.type == "cpu" else 128
