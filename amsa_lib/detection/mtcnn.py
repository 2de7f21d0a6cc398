"""MTCNN (Zhang et al., 2016, arxiv.org/abs/1604.02878): a cascade of three face classifiers.

Each stage scores boxes, discards the low scores, applies NMS (eq. 3) and regresses the boxes (eq. 5).
"""

from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from amsa_lib.ops.boxes import (
    apply_offsets,
    box_iom,
    cells_to_boxes,
    clamp_boxes,
    compute_sizes,
    expand_to_squares,
    nms,
)

WINDOW_SIZE = 12  # P-Net's receptive field, in pixels
SCALE_FACTOR = 0.709  # each level has half the area of the previous one
MIN_FACE_SIZE = 20  # pixels

MAX_WINDOW_COUNT = 1500  # bounds the memory of NMS, which is quadratic
INPUT_SIZES = {"R-Net": 24, "O-Net": 48}

SCORE_THRESHOLDS = {"P-Net": 0.6, "R-Net": 0.7, "O-Net": 0.7}

type NmsFunction = Callable[..., np.ndarray]  # with the parameters of `nms`


class SearchLimits(NamedTuple):
    min_face_fraction: float  # of the image's longer side
    max_face_depth: int  # in a tall image, the distance from the top that is searched, in face heights
    max_pnet_candidates: int  # passed to R-Net
    max_rnet_candidates: int  # passed to O-Net


BODY_LIMITS = SearchLimits(0.08, 6, 24, 4)  # in a body crop, smaller or lower faces belong to bystanders
SCENE_LIMITS = SearchLimits(0.03, 1000, 300, 100)


class Level(NamedTuple):
    scale: float
    image: Image.Image


def build_pyramid(crop: Image.Image, limits: SearchLimits = BODY_LIMITS) -> list[Level]:
    """Return the levels, largest first. In a tall crop, the levels for small faces cover only the top."""
    levels: list[Level] = []
    scale = WINDOW_SIZE / max(MIN_FACE_SIZE, limits.min_face_fraction * max(crop.size))
    while min(crop.size) * scale >= WINDOW_SIZE:
        width = int(crop.width * scale)
        height = int(crop.height * scale)
        if height > width:
            height = min(height, limits.max_face_depth * WINDOW_SIZE)
        region = (0, 0, min(width / scale, crop.width), min(height / scale, crop.height))
        levels.append(Level(scale, crop.resize((width, height), Image.Resampling.BOX, region)))
        scale *= SCALE_FACTOR
    return levels


def pack_levels(levels: list[Level]) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate the levels horizontally. Return the canvas (H, W, 3) and each level's first column."""
    widths = [level.image.width + level.image.width % 2 for level in levels]  # even, as P-Net's stride is 2
    starts = np.cumsum([0, *widths])
    canvas = np.full((max(level.image.height for level in levels), starts[-1], 3), 128, np.uint8)
    for start, (_, image) in zip(starts, levels, strict=False):
        canvas[: image.height, start : start + image.width] = image
    return canvas, starts[:-1]


class NetworkOutputs(NamedTuple):
    """One network's outputs for the boxes of one crop that reach the score threshold."""

    boxes: np.ndarray  # (N, 4): the network's input regions
    scores: np.ndarray  # (N,)
    offsets: np.ndarray  # (N, 4)
    landmarks: np.ndarray = np.empty((0, 5, 2))  # (N, 5, 2), from O-Net only


def score_pyramid(levels: list[Level], threshold: float) -> NetworkOutputs:
    """Run P-Net on every window of every level. The levels are packed, so that one call suffices."""
    if not levels:
        return NetworkOutputs(np.empty((0, 4)), np.empty(0), np.empty((0, 4)))
    canvas, starts = pack_levels(levels)
    offsets, probabilities = run_network("P-Net", canvas[None])  # (1, 4, rows, columns), (1, 2, ...)
    rows, columns = np.nonzero(probabilities[0, 1] >= threshold)
    best = np.argsort(-probabilities[0, 1, rows, columns], kind="stable")[:MAX_WINDOW_COUNT]
    rows = rows[best]
    columns = columns[best]
    level_indices = np.searchsorted(starts, 2 * columns + WINDOW_SIZE // 2, side="right") - 1
    cells = np.stack([columns - starts[level_indices] // 2, rows], axis=1)
    windows = cells_to_boxes(cells, np.array([level.scale for level in levels])[level_indices])  # eq. 4
    return NetworkOutputs(windows, probabilities[0, 1, rows, columns], offsets[0, :, rows, columns])


def score_boxes(
    stage: str, crops: Sequence[Image.Image], boxes_per_crop: list[np.ndarray], threshold: float
) -> list[NetworkOutputs]:
    """Run "R-Net" or "O-Net" on the square around each box, for all crops in one call."""
    size = INPUT_SIZES[stage]
    squares = []
    crop_indices = []
    patches = []
    for index, (crop, boxes) in enumerate(zip(crops, boxes_per_crop, strict=True)):
        for x1, y1, x2, y2 in clamp_boxes(expand_to_squares(boxes), crop.size).tolist():
            if min(x2 - x1, y2 - y1) >= 1:
                squares.append((x1, y1, x2, y2))
                crop_indices.append(index)
                patches.append(crop.resize((size, size), Image.Resampling.BOX, squares[-1]).tobytes())

    pixels = np.frombuffer(b"".join(patches), np.uint8).reshape(-1, size, size, 3)
    offsets, *points, probabilities = run_network(stage, pixels)
    boxes = np.reshape(squares, (-1, 4))
    scores = probabilities[:, 1]
    columns = [boxes, scores, offsets]
    if points:  # five x and five y coordinates, as fractions of the square
        corners = boxes[:, None, :2]
        sides = compute_sizes(boxes)[:, None]
        columns.append(corners + sides * points[0].reshape(-1, 2, 5).transpose(0, 2, 1))
    masks = ((scores >= threshold) & np.equal(crop_indices, index) for index in range(len(crops)))
    return [NetworkOutputs(*(column[mask] for column in columns)) for mask in masks]


@torch.inference_mode()
def run_network(stage: str, pixels: np.ndarray) -> list[np.ndarray]:
    """Return the raw outputs of "P-Net", "R-Net" or "O-Net" for uint8 `pixels` (N, H, W, 3)."""
    if len(pixels) == 0:  # the networks do not accept an empty batch
        return [output[:0] for output in run_network(stage, np.zeros((1, *pixels.shape[1:]), np.uint8))]
    inputs = torch.from_numpy((pixels - np.float32(127.5)) / 128).permute(0, 3, 1, 2)
    with torch.autocast("cpu", enabled=False):
        return [output.numpy() for output in load_mtcnn_stage(stage)(inputs)]


@cache
def load_mtcnn_stage(stage: str) -> torch.nn.Module:
    """The networks stay on the CPU: they are tiny, and a GPU would plan its kernels for each input shape."""
    from facenet_pytorch import ONet, PNet, RNet

    with torch.device("meta"):  # skip the random initialization
        network = {"P-Net": PNet, "R-Net": RNet, "O-Net": ONet}[stage](pretrained=False)
    # The weight files predate PyTorch's safe loader. They are trusted like the library's own code.
    with (files("facenet_pytorch") / "data" / f"{type(network).__name__.lower()}.pt").open("rb") as file:
        network.load_state_dict(torch.load(file, weights_only=False), assign=True)
    return network.eval().to(memory_format=torch.channels_last)


class Detections(NamedTuple):
    """One crop's boxes after one stage, by decreasing score."""

    boxes: np.ndarray  # (N, 4)
    scores: np.ndarray  # (N,)
    landmarks: np.ndarray | None = None  # (N, 5, 2) after O-Net: eyes, nose and mouth corners


def run_cascade(
    crops: Sequence[Image.Image], limits: SearchLimits = BODY_LIMITS, nms: NmsFunction = nms
) -> dict[str, list[Detections]]:
    """Return, for each stage, the candidates of each RGB crop. Every stage calls `nms`."""
    pnet_outputs = [score_pyramid(build_pyramid(crop, limits), SCORE_THRESHOLDS["P-Net"]) for crop in crops]
    proposals = [select_candidates(outputs, nms, 0.5, limits.max_pnet_candidates) for outputs in pnet_outputs]

    rnet_outputs = score_boxes("R-Net", crops, [c.boxes for c in proposals], SCORE_THRESHOLDS["R-Net"])
    refined = [select_candidates(outputs, nms, 0.7, limits.max_rnet_candidates) for outputs in rnet_outputs]

    onet_outputs = score_boxes("O-Net", crops, [c.boxes for c in refined], SCORE_THRESHOLDS["O-Net"])
    faces = [select_faces(outputs, nms) for outputs in onet_outputs]
    return {"P-Net": proposals, "R-Net": refined, "O-Net": faces}


def select_candidates(
    outputs: NetworkOutputs, nms: NmsFunction, iou_threshold: float, max_count: int
) -> Detections:
    """After P-Net and R-Net: NMS, then box regression."""
    keep = nms(outputs.boxes, outputs.scores, iou_threshold)[:max_count]
    return Detections(apply_offsets(outputs.boxes[keep], outputs.offsets[keep]), outputs.scores[keep])


def select_faces(outputs: NetworkOutputs, nms: NmsFunction) -> Detections:
    """After O-Net: box regression, then an NMS that also suppresses nested boxes."""
    boxes = apply_offsets(outputs.boxes, outputs.offsets)
    keep = nms(boxes, outputs.scores, 0.7, overlap=box_iom)
    return Detections(boxes[keep], outputs.scores[keep], outputs.landmarks[keep])
