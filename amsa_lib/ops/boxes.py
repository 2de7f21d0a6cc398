"""Bounding-box geometry: eq. 2-5 of the paper. Boxes are (N, 4) arrays of x1, y1, x2, y2."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from amsa_lib.errors import AmsaError


def compute_sizes(boxes: np.ndarray) -> np.ndarray:
    """Return the width and height (..., 2) of `boxes` (..., 4)."""
    return boxes[..., 2:] - boxes[..., :2]


def compute_centers(boxes: np.ndarray) -> np.ndarray:
    """Return the center's x and y (..., 2) of `boxes` (..., 4)."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def box_area(boxes: np.ndarray) -> np.ndarray:
    return compute_sizes(boxes).prod(axis=1)


def box_intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the pairwise intersection areas (N, M) of boxes `a` (N, 4) and `b` (M, 4)."""
    left = np.maximum(a[:, None, 0], b[:, 0])
    top = np.maximum(a[:, None, 1], b[:, 1])
    right = np.minimum(a[:, None, 2], b[:, 2])
    bottom = np.minimum(a[:, None, 3], b[:, 3])
    return (right - left).clip(min=0) * (bottom - top).clip(min=0)


def box_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the pairwise intersection over union (N, M): eq. 2."""
    intersection = box_intersection(a, b)
    return intersection / (box_area(a)[:, None] + box_area(b) - intersection)


def box_iom(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the pairwise intersection over the minimum area (N, M): 1 if one box contains the other."""
    smaller_area = np.minimum(box_area(a)[:, None], box_area(b))
    return box_intersection(a, b) / smaller_area


def nms(
    boxes: np.ndarray,
    scores: np.ndarray,
    threshold: float,
    overlap: Callable[[np.ndarray, np.ndarray], np.ndarray] = box_iou,
) -> np.ndarray:
    """Non-maximum suppression (eq. 3).

    Args:
        boxes: (N, 4).
        scores: (N,).
        threshold: A box is suppressed if its overlap with a kept box is at least this value.
        overlap: The pairwise overlap measure.

    Returns:
        The indices of the kept boxes, by decreasing score.
    """
    is_overlapping = overlap(boxes, boxes) >= threshold
    is_suppressed = np.zeros(len(boxes), dtype=bool)
    keep = []
    for index in np.argsort(-scores, kind="stable").tolist():
        if not is_suppressed[index]:
            keep.append(index)
            is_suppressed |= is_overlapping[index]
    return np.array(keep, dtype=int)


def cells_to_boxes(cells: np.ndarray, scale: ArrayLike, stride: int = 2, window: int = 12) -> np.ndarray:
    """Eq. 4: map score-map cells (N, 2) of column and row to their windows in the unscaled image."""
    corners = cells * stride
    return np.hstack([corners, corners + window]) / np.reshape(scale, (-1, 1))


def apply_offsets(boxes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Eq. 5: move each edge by its offset (N, 4), a fraction of the box's width or height."""
    size = compute_sizes(boxes)
    return boxes + offsets * np.hstack([size, size])


def expand_to_squares(boxes: np.ndarray, scale: float = 1.0) -> np.ndarray:
    """Return squares with the same centers, whose side is `scale` times each box's longer side."""
    center = compute_centers(boxes)
    half_side = scale * compute_sizes(boxes).max(axis=1, keepdims=True) / 2
    return np.hstack([center - half_side, center + half_side])


def round_outward(boxes: np.ndarray) -> np.ndarray:
    """Return the smallest integer boxes that contain `boxes`."""
    top_left = np.floor(boxes[..., :2])
    bottom_right = np.ceil(boxes[..., 2:])
    return np.concatenate([top_left, bottom_right], axis=-1).astype(int)


def clamp_boxes(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Clamp the coordinates to an image of `size` (width, height)."""
    return boxes.clip(0, size * 2)


def validate_boxes(boxes: ArrayLike, size: tuple[int, int]) -> np.ndarray:
    """Convert a box or boxes to (N, 4), clamped to an image of `size`. Raise AmsaError for an empty box."""
    try:
        array = np.asarray(boxes, dtype=float)
        array = array.reshape(-1, 4) if array.size == 0 else np.atleast_2d(array)
        _, _, _, _ = array.transpose(1, 0)
    except (TypeError, ValueError):
        raise AmsaError(f"A box is four numbers, x1, y1, x2, y2, but got {boxes!r}.") from None
    clamped = clamp_boxes(array, size)
    for box, sides in zip(array, compute_sizes(clamped), strict=True):
        if not all(sides >= 1):
            raise AmsaError(
                f"The box {box.tolist()} covers no pixel of this {size[0]}x{size[1]} image. "
                "A box is x1, y1, x2, y2 in pixels, with x1 < x2 and y1 < y2."
            )
    return clamped
