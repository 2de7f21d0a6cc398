"""One box for each person: DETR's boxes, checked against the faces in the image.

DETR alone gives some people two boxes, and gives people who touch one box. A person has exactly one face,
so faces resolve both.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from PIL import Image
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torchvision.ops import box_convert
from torchvision.transforms.functional import normalize, to_tensor

from amsa_lib.detection.faces import compute_assignment_scores, detect_scene_faces
from amsa_lib.detection.mtcnn import Detections
from amsa_lib.ops.boxes import (
    box_area,
    box_intersection,
    box_iou,
    clamp_boxes,
    compute_centers,
    compute_sizes,
)
from amsa_lib.utils.device import evaluation_mode, select_device
from amsa_lib.utils.hub import translate_hub_errors
from amsa_lib.utils.image import resize_image

DETR_NAME = "facebook/detr-resnet-50"
PERSON_CLASS = 1  # in COCO
# every image is resized to about this many pixels
INPUT_AREA = 640 * 480
MAX_INPUT_SIDE = 1600
MIN_SCORE = 0.2
SCORE_THRESHOLD = 0.8  # a box with a lower score is kept only if a face confirms it, or in a close-up
FACE_THRESHOLD = 0.95
UNMATCHED_FACE_THRESHOLD = 0.99  # for a face that no box confirms
MIN_ASSIGNMENT_SCORE = -0.35  # minus a face's distance from the top center, for a box below SCORE_THRESHOLD
DETECTION_WEIGHT = 0.5  # of a box's score, beside that distance
DUPLICATE_IOU = 0.6
MIN_SIDE_FRACTION = 0.06  # a faceless box with a shorter long side, relative to the image's, is noise
CLOSE_UP_FRACTION = 0.2  # of the image's height. DETR finds no body in a close-up
BODY_CORNERS = (-1.5, -0.8), (1.5, 3.5)  # of an upper body, in face sizes from the face's center


def detect_persons(image: Image.Image) -> Detections:
    """Return the people in an RGB image, from left to right."""
    return select_persons(run_detr(image), detect_scene_faces(image), image.size)


@torch.no_grad()
def run_detr(image: Image.Image) -> Detections:
    """Return DETR's person boxes, down to MIN_SCORE. There are at most 100."""
    scale = min((INPUT_AREA / (image.width * image.height)) ** 0.5, MAX_INPUT_SIDE / max(image.size))
    resized = resize_image(image, (max(round(image.width * scale), 32), max(round(image.height * scale), 32)))
    pixels = normalize(to_tensor(resized), IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)[None]
    detr = load_detr(device := select_device())
    with evaluation_mode(detr):
        outputs = detr(pixels.to(device, memory_format=torch.channels_last))
    scores = outputs.logits[0].softmax(dim=1)[:, PERSON_CLASS].cpu().numpy()
    relative_boxes = box_convert(outputs.pred_boxes[0], "cxcywh", "xyxy").cpu().numpy().astype(float)
    boxes = clamp_boxes(relative_boxes * (image.size * 2), image.size).round()
    is_valid = (scores >= MIN_SCORE) & (compute_sizes(boxes).min(axis=1) >= 1)
    return Detections(boxes[is_valid], scores[is_valid])


@cache
def load_detr(device: torch.device) -> torch.nn.Module:
    from transformers import DetrForObjectDetection  # slow to import

    # transformers would print a progress bar, and a report on four unused batch norm counters.
    with translate_hub_errors(DETR_NAME), silence_transformers():
        detr = DetrForObjectDetection.from_pretrained(DETR_NAME, use_safetensors=True)
    return detr.to(device, memory_format=torch.channels_last)  # type: ignore


@contextmanager
def silence_transformers() -> Iterator[None]:
    from transformers import logging

    verbosity = logging.get_verbosity()
    has_progress_bar = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_progress_bar:
            logging.enable_progress_bar()


def select_persons(bodies: Detections, faces: Detections, size: tuple[int, int]) -> Detections:
    """Combine the body and face detections of an image of `size`."""
    is_confident = faces.scores >= FACE_THRESHOLD
    faces = Detections(faces.boxes[is_confident], faces.scores[is_confident])
    matches = match_faces(bodies, faces.boxes)
    keep = list(matches.values())

    for index in np.argsort(-bodies.scores).tolist():
        box = bodies.boxes[[index]]
        is_duplicate = (box_iou(box, bodies.boxes[keep]) >= DUPLICATE_IOU).any()
        is_large = compute_sizes(box).max() >= MIN_SIDE_FRACTION * max(size)
        is_close_up = not keep and box_area(box)[0] > size[0] * size[1] / 2
        if is_close_up or (bodies.scores[index] >= SCORE_THRESHOLD and is_large and not is_duplicate):
            keep.append(index)
    boxes: np.ndarray = bodies.boxes[keep]
    scores: np.ndarray = bodies.scores[keep]

    # A face without a box is a person whom DETR merged or missed, unless it is much smaller than the others.
    face_sizes = compute_sizes(faces.boxes)
    min_height = 0.6 * face_sizes[list(matches), 1].min() if matches else CLOSE_UP_FRACTION * size[1]
    for index in sorted(set(range(len(faces.boxes))) - set(matches)):
        is_large = face_sizes[index, 1] >= min_height
        if faces.scores[index] >= UNMATCHED_FACE_THRESHOLD and is_large:
            boxes = np.vstack([boxes, estimate_upper_body(faces.boxes[index], size)])
            scores = np.append(scores, faces.scores[index])

    order = np.argsort(compute_centers(boxes)[:, 0])
    return Detections(boxes[order], scores[order])


def estimate_upper_body(face_box: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    corners = compute_centers(face_box) + compute_sizes(face_box) * BODY_CORNERS
    return clamp_boxes(corners.ravel(), size).round()


def match_faces(bodies: Detections, face_boxes: np.ndarray) -> dict[int, int]:
    """Match faces greedily to bodies that contain them, one to one. Return body index by face index."""
    affinity = np.full((len(bodies.boxes), len(face_boxes)), -np.inf)
    is_inside = box_intersection(bodies.boxes, face_boxes) >= 0.7 * box_area(face_boxes)
    for index, (box, score) in enumerate(zip(bodies.boxes, bodies.scores, strict=True)):
        size = compute_sizes(box).tolist()
        fits = compute_assignment_scores(face_boxes - np.tile(box[:2], 2), np.zeros(len(face_boxes)), size)
        is_allowed = is_inside[index] & ((fits >= MIN_ASSIGNMENT_SCORE) | (score >= SCORE_THRESHOLD))
        affinity[index, is_allowed] = fits[is_allowed] + DETECTION_WEIGHT * score

    matches = {}
    while np.isfinite(affinity).any():
        body, face = np.unravel_index(affinity.argmax(), affinity.shape)
        matches[int(face)] = int(body)
        affinity[body] = -np.inf
        affinity[:, face] = -np.inf
    return matches
