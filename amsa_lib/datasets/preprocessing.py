"""Locate and crop the face, body and context regions. A dataset's crops are cached by their content."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain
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
from amsa_lib.utils.device import batch_by_weight, map_in_threads
from amsa_lib.utils.files import FileCache, hash_file, hash_values, stat_file
from amsa_lib.utils.image import read_image, resize_image
from amsa_lib.utils.logging import logger, show_progress

FACE_MARGIN = 1.2  # MTCNN's boxes are tight, so the crop adds some forehead and chin

type Regions = dict[str, np.ndarray]  # branch -> boxes (N, 4), NaN where the branch has no input

CROPS_VERSION = 1  # increment when decoding or resizing changes
REGIONS_VERSION = 2  # increment when face detection changes
BATCH_SIZE, MAX_BATCH_BYTES = 8, 1_000_000
MAX_LOGGED_ERRORS = 10

type Index = int | Sequence[int]
type PersonRegions = dict[str, list[float]] | str  # boxes by branch, or an error message


def find_regions(image: Image.Image, boxes: np.ndarray, detect_faces: bool = True) -> Regions:
    """Return each branch's region for the people whose body `boxes` (N, 4) are given."""
    return find_regions_in_batch([image], [boxes], detect_faces)[0]


def find_regions_in_batch(
    images: Sequence[Image.Image], boxes_per_image: Sequence[np.ndarray], detect_faces: bool
) -> list[Regions]:
    if detect_faces:
        faces_per_image = locate_faces(images, boxes_per_image)
    else:
        faces_per_image = [np.full(boxes.shape, np.nan) for boxes in boxes_per_image]
    return [
        {
            "face": clamp_boxes(expand_to_squares(face_boxes, FACE_MARGIN), image.size),
            "body": boxes,
            "context": np.tile([0.0, 0, *image.size], (len(boxes), 1)),
        }
        for image, boxes, face_boxes in zip(images, boxes_per_image, faces_per_image, strict=True)
    ]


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
    groups = group_by_image(annotations)
    arguments = [(batch, sizes) for batch in batch_groups(groups)]
    results = chain.from_iterable(map_in_threads(preprocess_images, arguments))

    crops_by_row: dict[int, dict[str, Crop]] = {}
    errors = []
    for image_results, group in zip(
        show_progress(results, "Cropping", "image", len(groups)), groups, strict=True
    ):
        for index, result in zip(group.rows.tolist(), image_results, strict=True):
            if isinstance(result, str):
                errors.append(result)
            else:
                crops_by_row[index] = result
    if not crops_by_row:
        raise AmsaError(f"None of these {len(annotations)} people can be used. {' '.join(errors[:1])}")
    if errors:
        log_errors(errors, len(annotations))
    rows = sorted(crops_by_row)
    crops = {b: CropArray([crops_by_row[row].get(b) for row in rows], sizes.get(b, 0)) for b in BRANCHES}
    return annotations.iloc[rows], crops


def group_by_image(annotations: pd.DataFrame) -> list[ImageGroup]:
    groups = annotations.groupby(["path", "upright"], sort=False).indices
    boxes = annotations[BOX].to_numpy(float)
    return [
        ImageGroup(str(path), bool(upright), boxes[rows], rows) for (path, upright), rows in groups.items()
    ]


def batch_groups(groups: list[ImageGroup]) -> Iterator[list[ImageGroup]]:
    """A batch's images are in memory together, so it ends early at MAX_BATCH_BYTES of files."""
    return batch_by_weight(groups, BATCH_SIZE, lambda group: sum(stat_file(group.path)[:1]), MAX_BATCH_BYTES)


def hash_regions(group: ImageGroup, detect_faces: bool = True) -> str:
    return hash_values(REGIONS_VERSION, (hash_file(group.path), group.upright), group.boxes, detect_faces)


def compute_region_keys(annotations: pd.DataFrame) -> set[str]:
    """Return the cache keys of the images' regions, with face detection."""
    return set(map(hash_regions, group_by_image(annotations)))


def preprocess_images(groups: list[ImageGroup], sizes: dict[str, int]) -> list[list[dict[str, Crop] | str]]:
    """Cache the images' crops. Return, for each image, each person's crops by branch or an error message."""
    get_image, crop_cache = cache(read_image), FileCache("crops")  # decoded only on a cache miss

    def cache_crops(group: ImageGroup, regions: dict[str, list[float]]) -> dict[str, Crop]:
        crops, image_key = {}, (hash_file(group.path), group.upright)
        for branch in sizes.keys() & regions.keys():
            key = hash_values(CROPS_VERSION, image_key, regions[branch], sizes[branch])
            if key not in crop_cache:
                image = get_image(group.path, group.upright)
                crop_cache.set(key, crop_region(image, regions[branch], sizes[branch]).tobytes())
            crops[branch] = Crop(key, group.path, group.upright, regions[branch])
        return crops

    return [
        [regions if isinstance(regions, str) else cache_crops(group, regions) for regions in image_regions]
        for group, image_regions in zip(groups, load_regions(groups, get_image, "face" in sizes), strict=True)
    ]


def load_regions(
    groups: list[ImageGroup], get_image: Callable[[str, bool], Image.Image], detect_faces: bool
) -> list[list[PersonRegions]]:
    """Return the regions of each image's people, from the cache or else by detection."""
    region_cache, keys = FileCache("regions"), [hash_regions(group, detect_faces) for group in groups]
    contents, images = [region_cache.get(key) for key in keys], {}
    errors: dict[int, list[PersonRegions]] = {}
    for index, group in enumerate(groups):
        if not contents[index]:
            try:
                images[index] = get_image(group.path, group.upright)
            except AmsaError as error:  # not cached, so the next run retries
                errors[index] = [str(error)] * len(group.boxes)

    boxes_per_image = [groups[index].boxes for index in images]
    for index, image_regions in zip(
        images, locate_people([*images.values()], boxes_per_image, detect_faces), strict=True
    ):
        contents[index] = json.dumps(image_regions).encode()
        region_cache.set(keys[index], contents[index])
    return [
        errors.get(index) or [f"{group.path}: {x}" if isinstance(x, str) else x for x in json.loads(content)]
        for index, (group, content) in enumerate(zip(groups, contents, strict=True))
    ]


def locate_people(
    images: list[Image.Image], boxes_per_image: list[np.ndarray], detect_faces: bool
) -> list[list[PersonRegions]]:
    """Return, for each image, each person's regions by branch, or an error message if the box is invalid."""
    errors_per_image = [
        [find_box_error(box, image.size) for box in boxes]
        for image, boxes in zip(images, boxes_per_image, strict=True)
    ]
    valid_boxes = [
        clamp_boxes(boxes[[not error for error in errors]], image.size)
        for image, boxes, errors in zip(images, boxes_per_image, errors_per_image, strict=True)
    ]
    results = []
    for errors, regions in zip(
        errors_per_image, find_regions_in_batch(images, valid_boxes, detect_faces), strict=True
    ):
        valid_regions = (
            {branch: x[row].tolist() for branch, x in regions.items() if np.isfinite(x[row, 0])}
            for row in range(len(regions["body"]))
        )
        results.append([error or next(valid_regions) for error in errors])
    return results


def find_box_error(box: np.ndarray, size: tuple[int, int]) -> str:
    try:
        validate_boxes(box, size)
    except AmsaError as error:
        return str(error)
    return ""


def log_errors(errors: list[str], row_count: int) -> None:
    messages = list(dict.fromkeys(errors))
    lines = [f"Excluded {len(errors)} of {row_count} people:", *messages[:MAX_LOGGED_ERRORS]]
    if len(messages) > MAX_LOGGED_ERRORS:
        error_cache, filename = FileCache("errors"), f"{hash_values(messages)}.txt"
        error_cache.set(filename, "\n".join(messages).encode(errors="backslashreplace"))
        lines.append(f"... all {len(messages)} errors are in {error_cache.directory / filename}")
    logger.warning("\n  ".join(lines))
