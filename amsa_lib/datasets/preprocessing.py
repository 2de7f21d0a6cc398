"""Locate and crop the face, body and context regions. A dataset's crops are cached by their content."""

import json
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from amsa_lib.constants import BOX, BRANCHES
from amsa_lib.detection.faces import locate_faces
from amsa_lib.errors import AmsaError
from amsa_lib.ops.boxes import clamp_boxes, expand_to_squares, validate_boxes
from amsa_lib.utils.device import map_in_threads
from amsa_lib.utils.files import FileCache, hash_file, hash_values
from amsa_lib.utils.image import read_image, resize_image
from amsa_lib.utils.logging import format_list, logger, show_progress

FACE_MARGIN = 1.2  # MTCNN's boxes are tight, so the crop adds some forehead and chin

type Regions = dict[str, np.ndarray]  # branch -> boxes (N, 4), NaN where the branch has no input

CROPS_VERSION = 1  # increment when decoding or resizing changes
REGIONS_VERSION = 3  # increment when face detection changes

type Index = int | Sequence[int]
type PersonRegions = dict[str, list[float]] | str  # boxes by branch, or an error message


def find_regions(image: Image.Image, boxes: np.ndarray, detect_faces: bool = True) -> Regions:
    """Return each branch's region for the people whose body `boxes` (N, 4) are given."""
    face_boxes = locate_faces(image, boxes) if detect_faces else np.full(boxes.shape, np.nan)
    return {
        "face": clamp_boxes(expand_to_squares(face_boxes, FACE_MARGIN), image.size),
        "body": boxes,
        "context": np.tile([0.0, 0, *image.size], (len(boxes), 1)),
    }


def crop_region(image: Image.Image, box: Sequence[float], size: int) -> np.ndarray:
    """Resize one region to a square, as a uint8 array (3, size, size)."""
    return np.asarray(resize_image(image, (size, size), np.asarray(box))).transpose(2, 0, 1)


def crop_regions(image: Image.Image, regions: Regions, sizes: dict[str, int]) -> dict[str, Tensor]:
    """Return the model's inputs: face, body, context and has_face. A branch not in `sizes` has size 0."""
    inputs = {}
    for branch in BRANCHES:
        size, boxes = sizes.get(branch, 0), regions[branch]
        crops = np.zeros((len(boxes), 3, size, size), np.uint8)
        if size:
            for box in np.unique(boxes[~np.isnan(boxes[:, 0])], axis=0):
                crops[(boxes == box).all(axis=1)] = crop_region(image, box, size)
        inputs[branch] = torch.from_numpy(crops)
    return inputs | {"has_face": torch.from_numpy(~np.isnan(regions["face"][:, 0]))}


class ImageGroup(NamedTuple):
    """The annotations of one image."""

    path: str
    upright: bool
    boxes: np.ndarray
    rows: np.ndarray  # indices in the table


class Crop(NamedTuple):
    """A crop's cache key, and the arguments that recompute it."""

    key: str
    path: str
    upright: bool
    box: list[float]


class CropArray:
    """One branch's crops, indexed like a uint8 tensor (N, 3, size, size), and read from disk on demand."""

    def __init__(self, entries: Sequence[Crop | None], size: int) -> None:
        self.entries, self.size, self.cache = entries, size, FileCache("crops")

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: Index) -> Tensor:
        indices = np.asarray(index)
        pixels = np.empty((indices.size, 3, self.size, self.size), np.uint8)
        for output, crop in zip(pixels, (self.entries[i] for i in indices.ravel().tolist()), strict=True):
            if crop is None:
                output.fill(0)
            elif not self.cache.read_into(crop.key, output):  # deleted or truncated since preprocessing
                output[:] = crop_region(read_image(crop.path, crop.upright), crop.box, self.size)
                self.cache.set(crop.key, output.tobytes())
        return torch.from_numpy(pixels if indices.ndim else pixels[0])


def preprocess_annotations(
    annotations: pd.DataFrame, sizes: dict[str, int]
) -> tuple[pd.DataFrame, dict[str, CropArray]]:
    """Return the usable rows, and each branch's crops for them. Other rows are logged with their error."""
    groups, results = group_by_image(annotations), dict[int, dict[str, Crop] | str]()
    outputs = map_in_threads(partial(preprocess_image, sizes=sizes), groups)
    for output, group in zip(show_progress(outputs, "Cropping", "image", len(groups)), groups, strict=True):
        results |= zip(group.rows.tolist(), output, strict=True)
    crops = {row: result for row, result in sorted(results.items()) if isinstance(result, dict)}
    errors = [result for result in results.values() if isinstance(result, str)]
    if not crops:
        raise AmsaError(f"None of these {len(annotations)} people can be used. {' '.join(errors[:1])}")
    if errors:
        listing = format_list(errors, "\n  ")
        logger.warning(f"Excluded {len(errors)} of {len(annotations)} people:\n  {listing}")
    arrays = {b: CropArray([x.get(b) for x in crops.values()], sizes.get(b, 0)) for b in BRANCHES}
    return annotations.iloc[list(crops)], arrays


def group_by_image(annotations: pd.DataFrame) -> list[ImageGroup]:
    groups = annotations.groupby(["path", "upright"], sort=False).indices
    boxes = annotations[BOX].to_numpy(float)
    return [ImageGroup(path, bool(upright), boxes[rows], rows) for (path, upright), rows in groups.items()]


def hash_regions(group: ImageGroup, detect_faces: bool = True) -> str:
    return hash_values(REGIONS_VERSION, (hash_file(group.path), group.upright), group.boxes, detect_faces)


def compute_region_keys(annotations: pd.DataFrame) -> set[str]:
    """Return the cache keys of the images' regions, with face detection."""
    return set(map(hash_regions, group_by_image(annotations)))


def preprocess_image(group: ImageGroup, sizes: dict[str, int]) -> Sequence[dict[str, Crop] | str]:
    """Cache one image's crops. Return each person's crops by branch, or an error message."""
    get_image = cache(partial(read_image, group.path, group.upright))  # decoded only on a cache miss
    region_cache, crop_cache = FileCache("regions"), FileCache("crops")
    if not (content := region_cache.get(key := hash_regions(group, "face" in sizes))):
        try:
            content = json.dumps(compute_regions(get_image(), group.boxes, "face" in sizes)).encode()
        except AmsaError as error:  # not cached, so the next run retries
            return [str(error)] * len(group.boxes)
        region_cache.set(key, content)

    def cache_crop(box: list[float], size: int) -> Crop:
        key = hash_values(CROPS_VERSION, (hash_file(group.path), group.upright), box, size)
        if key not in crop_cache:
            crop_cache.set(key, crop_region(get_image(), box, size).tobytes())
        return Crop(key, group.path, group.upright, box)

    return [
        f"{group.path}: {regions}"
        if isinstance(regions, str)
        else {branch: cache_crop(box, sizes[branch]) for branch, box in regions.items() if branch in sizes}
        for regions in json.loads(content)
    ]


def compute_regions(image: Image.Image, boxes: np.ndarray, detect_faces: bool) -> list[PersonRegions]:
    """Return each person's regions by branch, or an error message if the box is invalid."""
    errors = {}
    for index, box in enumerate(boxes):
        try:
            validate_boxes(box, image.size)
        except AmsaError as error:
            errors[index] = str(error)
    regions = find_regions(image, clamp_boxes(np.delete(boxes, list(errors), 0), image.size), detect_faces)
    people = (
        {branch: x[row].tolist() for branch, x in regions.items() if np.isfinite(x[row, 0])}
        for row in range(len(regions["body"]))
    )
    return [errors.get(index) or next(people) for index in range(len(boxes))]
