"""The PyTorch dataset, its loaders, and augmentation."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

from amsa_lib.config import Config
from amsa_lib.constants import VAD
from amsa_lib.datasets.preprocessing import Index, preprocess_annotations
from amsa_lib.datasets.table import get_categories, select_split
from amsa_lib.errors import AmsaError
from amsa_lib.utils.device import apply_to_unique

type Batch = dict[str, Any]

JITTER = 0.4
LUMA = (0.299, 0.587, 0.114)  # the weights of red, green and blue in grayscale


class EmotionDataset(Dataset[dict[str, Tensor]]):
    """One sample per person. Faces are detected and crops are cached when the dataset is created.

    A sample is a dict of tensors:
        face, body, context: uint8 crops (3, size, size). A missing face is zeros, and a disabled branch
            has size 0.
        has_face: A bool.
        labels: (K,), 0.0 or 1.0 for each of `categories`.
        vad: (3,), NaN where there is no rating.

    As with TensorDataset, a list of indices returns a whole batch.

    Args:
        annotations: A table from `read_annotations`.
        split: "train", "val" or "test". Rows with a missing, unreadable or leaked image are excluded, and
            the attribute `annotations` holds the others in sample order.
        config: Gives the enabled branches and their crop sizes.
        transform: An optional function that is applied to each crop, such as a torchvision transform.
    """

    def __init__(
        self,
        annotations: pd.DataFrame,
        split: str,
        config: Config,
        transform: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self.categories, self.transform = get_categories(annotations), transform
        self.annotations, self.crops = preprocess_annotations(select_split(annotations, split), config.sizes)
        self.has_face = torch.tensor([crop is not None for crop in self.crops["face"].entries])
        self.labels = torch.tensor(self.annotations[self.categories].to_numpy("float32")).contiguous()
        self.vad = torch.tensor(self.annotations[VAD].to_numpy("float32")).contiguous()

    def __len__(self) -> int:
        return len(self.annotations)

    def __getitem__(self, index: Index) -> dict[str, Tensor]:
        images = {branch: crops[index] for branch, crops in self.crops.items()}
        if self.transform:
            images = {branch: self.transform(x) if x.numel() else x for branch, x in images.items()}
        return images | {
            "has_face": self.has_face[index],
            "labels": self.labels[index],
            "vad": self.vad[index],
        }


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


def augment_batch(batch: Batch, branches: Collection[str]) -> Batch:
    """Augment the crops of `branches`. Identical crops stay identical, so the encoder runs once on them."""
    return batch | {branch: apply_to_unique(augment_images, batch[branch]) for branch in branches}


def augment_images(images: Tensor) -> Tensor:
    """Apply a random horizontal flip and color jitter to uint8 `images` (N, 3, H, W)."""
    is_flipped = torch.rand(len(images), 1, 1, 1).to(images.device) < 0.5
    factors = torch.empty(3, len(images), 1, 1).uniform_(1 - JITTER, 1 + JITTER).to(images.device)
    return adjust_colors(torch.where(is_flipped, images.flip(3), images), *factors)


def adjust_colors(images: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor) -> Tensor:
    """Apply three factors (N, 1, 1) to uint8 `images`. Together they are one affine map of the RGB values."""
    luma, identity = torch.tensor(LUMA, device=images.device), torch.eye(3, device=images.device)
    colors = images.flatten(2).float()  # (N, 3, H * W)
    matrix = brightness * contrast * (saturation * identity + (1 - saturation) * luma)  # (N, 3, 3)
    offset = (1 - contrast) * brightness * (colors.mean(dim=2) @ luma)[:, None, None]
    return torch.baddbmm(offset + 0.5, matrix, colors).clamp_(0, 255).to(torch.uint8).view(images.shape)
