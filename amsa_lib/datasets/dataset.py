"""The PyTorch dataset, its loaders, and augmentation."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, Sampler

from amsa_lib.config import Config
from amsa_lib.constants import BRANCHES, VAD
from amsa_lib.datasets.preprocessing import Index, preprocess_annotations
from amsa_lib.datasets.table import get_categories, select_split
from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.utils.device import apply_to_unique, evaluation_mode, get_device, translate_memory_errors
from amsa_lib.utils.logging import show_progress

EVAL_BATCH_SIZE = 16
INPUT_KEYS, TARGET_KEYS = [*BRANCHES, "has_face"], ["labels", "vad", "index"]

type Batch = dict[str, Tensor]

JITTER = 0.4
LUMA = (0.299, 0.587, 0.114)  # the weights of red, green and blue in grayscale


class EmotionDataset(Dataset[Batch]):
    """One sample per person. Faces are detected and crops are cached when the dataset is created.

    A sample is a dict of tensors:
        face, body, context: uint8 crops (3, size, size). A missing face is zeros, and a disabled branch
            has size 0.
        has_face: A bool.
        labels: (K,), 0.0 or 1.0 for each of `categories`.
        vad: (3,), NaN where there is no rating.
        index: The sample's position in `annotations`.
        And each column that `config.extra_inputs` names, as float32.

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
        self.tensors = {"has_face": self.has_face, "labels": self.labels, "vad": self.vad}
        self.tensors["index"] = torch.arange(len(self))
        for name in config.extra_inputs:
            check_choice("column in extra_inputs", name, list(annotations))
            self.tensors[name] = torch.tensor(np.stack(self.annotations[name].tolist()), dtype=torch.float32)

    def __len__(self) -> int:
        return len(self.annotations)

    def __getitem__(self, index: Index) -> Batch:
        images = {branch: crops[index] for branch, crops in self.crops.items()}
        if self.transform:
            images = {branch: self.transform(x) if x.numel() else x for branch, x in images.items()}
        return images | {name: tensor[index] for name, tensor in self.tensors.items()}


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
        self.batch_count = count_batches(len(group_ids), batch_size)
        if len(group_ids) // self.batch_count < 2 * world_size:  # batch norm needs two samples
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


def count_batches(sample_count: int, batch_size: int) -> int:
    return max(min(math.ceil(sample_count / batch_size), sample_count // 2), 1)


def build_loader(
    dataset: Dataset[Batch], indices: Iterable[int] | GroupedBatchSampler, batch_size: int = EVAL_BATCH_SIZE
) -> DataLoader[Batch]:
    """Index `dataset` with a list for each batch, which avoids the copy that collating samples would make."""
    is_batched = isinstance(indices, GroupedBatchSampler)
    batches = indices if is_batched else list(map(list, batched(indices, batch_size)))
    # Without its own generator, a DataLoader would advance the global RNG.
    return DataLoader(dataset, sampler=batches, batch_size=None, generator=torch.Generator())


def call_model[T](model: Callable[..., T], batch: Batch) -> T:
    """Call `model(face, body, context, has_face)`. Entries that the package does not know go by keyword."""
    extra_inputs = {name: x for name, x in batch.items() if name not in INPUT_KEYS + TARGET_KEYS}
    return model(*(batch[name] for name in INPUT_KEYS), **extra_inputs)


@torch.no_grad()
def map_batches(
    function: Callable[[Batch], Sequence[Tensor]], model: nn.Module, loader: Iterable[Batch], description: str
) -> list[Tensor]:
    """The inference loop: call `function` on each batch, on the model's device. Concatenate its results."""
    device, results = get_device(model), []
    with evaluation_mode(model), translate_memory_errors("set AMSA_DEVICE=cpu"):
        for batch in show_progress(loader, description, "batch"):
            results.append([x.cpu() for x in function({name: x.to(device) for name, x in batch.items()})])
    return [torch.cat(parts) for parts in zip(*results, strict=True)]


def augment_batch(batch: Batch) -> Batch:
    """Augment the crops, but not cached features. People of one image keep a common context crop."""
    branches = [branch for branch in BRANCHES if batch[branch].ndim == 4 and batch[branch].numel()]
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
