"""Detect the faces of a table's people, and cache their crops on disk, keyed by content."""

import json
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from amsa_lib.constants import BRANCHES
from amsa_lib.datasets.regions import crop_region, find_regions, select_person
from amsa_lib.datasets.table import ImageGroup, group_by_image
from amsa_lib.errors import AmsaError
from amsa_lib.ops.boxes import clamp_boxes, validate_boxes
from amsa_lib.utils.cache import FileCache
from amsa_lib.utils.hashing import hash_file, hash_values
from amsa_lib.utils.image import read_image
from amsa_lib.utils.logging import format_list, logger
from amsa_lib.utils.threads import map_in_threads

CROPS_VERSION = 1  # increment when decoding or resizing changes
REGIONS_VERSION = 3  # increment when face detection changes

type Index = int | Sequence[int]


class Crop(NamedTuple):
    """A crop's cache key, and the arguments that recompute it."""

    key: str
    group: ImageGroup
    box: list[float]


class CropArray:
    """One branch's crops, indexed like a uint8 tensor (N, 3, size, size), and read from disk on demand."""

    def __init__(self, entries: Sequence[Crop | None], size: int) -> None:
        self.entries = entries
        self.size = size
        self.cache = FileCache("crops")

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: Index) -> Tensor:
        indices = np.asarray(index)
        pixels = np.empty((indices.size, 3, self.size, self.size), np.uint8)
        for output, entry_index in zip(pixels, indices.flat, strict=True):
            crop = self.entries[entry_index]
            if crop is None:
                output.fill(0)
            elif not self.cache.read_into(crop.key, output):  # deleted or truncated since preprocessing
                image = read_image(crop.group.path, crop.group.upright)
                output[:] = crop_region(image, crop.box, self.size)
                self.cache.set(crop.key, output.tobytes())
        return torch.from_numpy(pixels if indices.ndim else pixels[0])


def preprocess_annotations(
    annotations: pd.DataFrame, sizes: dict[str, int]
) -> tuple[pd.DataFrame, dict[str, CropArray]]:
    """Return the usable rows, and each branch's crops for them. Other rows are logged with their error."""
    groups = group_by_image(annotations)
    results = map_in_threads(partial(preprocess_image, sizes=sizes), groups, "Cropping")
    crops_by_row = {}
    errors = []
    for group, people in zip(groups, results, strict=True):
        for row_index, person in zip(group.row_indices, people, strict=True):
            if isinstance(person, str):
                errors.append(person)
            else:
                crops_by_row[row_index] = person
    if not crops_by_row:
        raise AmsaError(f"None of these {len(annotations)} people can be used. {format_list(errors[:1])}")
    if errors:
        listing = format_list(errors, "\n  ")
        logger.warning(f"Excluded {len(errors)} of {len(annotations)} people:\n  {listing}")

    row_indices = sorted(crops_by_row)
    arrays = {}
    for branch in BRANCHES:
        entries = [crops_by_row[row_index].get(branch) for row_index in row_indices]
        arrays[branch] = CropArray(entries, sizes.get(branch, 0))
    return annotations.iloc[row_indices], arrays


def hash_regions(group: ImageGroup, detect_faces: bool = True) -> str:
    return hash_values(REGIONS_VERSION, (hash_file(group.path), group.upright), group.boxes, detect_faces)


def preprocess_image(group: ImageGroup, sizes: dict[str, int]) -> Iterable[dict[str, Crop] | str]:
    """Cache one image's crops. Return each person's crops by branch, or an error message."""
    get_image = cache(partial(read_image, group.path, group.upright))  # decoded only on a cache miss
    crop_cache = FileCache("crops")

    def serialize_regions() -> bytes:
        return json.dumps(compute_regions(get_image(), group.boxes, "face" in sizes)).encode()

    def cache_crop(box: list[float], size: int) -> Crop:
        key = hash_values(CROPS_VERSION, (hash_file(group.path), group.upright), box, size)
        if key not in crop_cache:
            crop_cache.set(key, crop_region(get_image(), box, size).tobytes())
        return Crop(key, group, box)

    try:
        content = FileCache("regions").get_or_compute(hash_regions(group, "face" in sizes), serialize_regions)
    except AmsaError as error:  # not cached, so the next run retries
        return [str(error)] * len(group.boxes)
    people: list[dict[str, Crop] | str] = []
    for boxes in json.loads(content):
        if isinstance(boxes, str):
            people.append(f"{group.path}: {boxes}")
        else:
            people.append({name: cache_crop(boxes[name], sizes[name]) for name in sizes if name in boxes})
    return people


def compute_regions(
    image: Image.Image, boxes: np.ndarray, detect_faces: bool
) -> list[dict[str, list[float]] | str]:
    """Return each person's boxes by branch, or an error message if the body box is invalid."""
    people: dict[int, dict[str, list[float]] | str] = {}
    valid_indices = []
    for index, box in enumerate(boxes):
        try:
            validate_boxes(box, image.size)
            valid_indices.append(index)
        except AmsaError as error:
            people[index] = str(error)
    regions = find_regions(image, clamp_boxes(boxes[valid_indices], image.size), detect_faces)
    for region_index, index in enumerate(valid_indices):
        people[index] = select_person(regions, region_index)
    return [people[index] for index in range(len(boxes))]
