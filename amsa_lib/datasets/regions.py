"""Locate and crop a person's face, body and context regions. Training and prediction share this."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from amsa_lib.detection.faces import locate_faces
from amsa_lib.ops.boxes import clamp_boxes, expand_to_squares
from amsa_lib.utils.image import resize_image

FACE_MARGIN = 1.2  # MTCNN's boxes are tight, so the crop adds some forehead and chin

type Regions = dict[str, np.ndarray]  # branch -> boxes (N, 4), NaN where the branch has no input


def find_regions(image: Image.Image, boxes: np.ndarray, detect_faces: bool = True) -> Regions:
    """Return each branch's region for the people whose body `boxes` (N, 4) are given."""
    face_boxes = locate_faces(image, boxes) if detect_faces else np.full(boxes.shape, np.nan)
    return {
        "face": clamp_boxes(expand_to_squares(face_boxes, FACE_MARGIN), image.size),
        "body": boxes,
        "context": np.tile([0.0, 0, *image.size], (len(boxes), 1)),
    }


def select_person(regions: Regions, index: int) -> dict[str, list[float]]:
    """Return one person's box by branch, without a face if none was found."""
    return {name: boxes[index].tolist() for name, boxes in regions.items() if np.isfinite(boxes[index, 0])}


def crop_region(image: Image.Image, box: Sequence[float], size: int) -> np.ndarray:
    """Resize one region to a square, as a uint8 array (3, size, size)."""
    return np.asarray(resize_image(image, (size, size), box)).transpose(2, 0, 1)


def crop_regions(image: Image.Image, regions: Regions, sizes: dict[str, int]) -> dict[str, Tensor]:
    """Return the model's inputs: face, body, context and has_face. A branch not in `sizes` has size 0."""
    crop_once = cache(partial(crop_region, image))  # people share the context
    inputs = {}
    for branch, boxes in regions.items():
        size = sizes.get(branch, 0)
        crops = np.zeros((len(boxes), 3, size, size), np.uint8)
        for crop, box in zip(crops, boxes, strict=True):
            if size and np.isfinite(box[0]):
                crop[:] = crop_once(tuple(box), size)
        inputs[branch] = torch.from_numpy(crops)
    inputs["has_face"] = torch.from_numpy(np.isfinite(regions["face"][:, 0]))
    return inputs
