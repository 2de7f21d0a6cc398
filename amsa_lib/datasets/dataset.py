"""The PyTorch dataset."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.data import Dataset

from amsa_lib.config import Config
from amsa_lib.constants import VAD
from amsa_lib.datasets.preprocessing import Index, preprocess_annotations
from amsa_lib.datasets.splits import select_split
from amsa_lib.datasets.table import check_values, get_categories
from amsa_lib.models.encoder import check_pixel_range

type Batch = dict[str, Tensor]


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
            the attribute `annotations` holds the others in sample order. None takes the rows as they are.
        config: Gives the enabled branches and their crop sizes.
        transform: An optional function that is applied to each crop, such as a torchvision transform.
            It must not normalize: each encoder does that, from uint8 or from floats between 0 and 1.
    """

    def __init__(
        self,
        annotations: pd.DataFrame,
        split: str | None,
        config: Config,
        transform: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        rows = annotations if split is None else select_split(annotations, split)
        check_values(rows, config.extra_inputs)
        self.annotations, self.crops = preprocess_annotations(rows, config.sizes)
        self.categories = get_categories(rows)
        self.transform = transform
        self.has_face = torch.tensor([crop is not None for crop in self.crops["face"].entries])
        self.labels = convert_to_tensor(self.annotations[self.categories])
        self.vad = convert_to_tensor(self.annotations[VAD])
        self.tensors = {
            "has_face": self.has_face,
            "labels": self.labels,
            "vad": self.vad,
            "index": torch.arange(len(self)),
        }
        for name in config.extra_inputs:
            self.tensors[name] = convert_to_tensor(self.annotations[name].tolist())

    def __len__(self) -> int:
        return len(self.annotations)

    def __getitem__(self, index: Index) -> Batch:
        sample = {}
        for branch, crops in self.crops.items():
            sample[branch] = crops[index]
            if self.transform and crops.size:
                sample[branch] = self.transform(sample[branch])
                check_pixel_range(sample[branch])
        return sample | {name: tensor[index] for name, tensor in self.tensors.items()}


def convert_to_tensor(values: ArrayLike) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32, order="C"))
