"""Face detection: the face of the person in a body box, and all the faces of a scene."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.optimize import linear_sum_assignment

from amsa_lib.detection.mtcnn import BODY_LIMITS, SCENE_LIMITS, Detections, SearchLimits, run_cascade
from amsa_lib.ops.boxes import box_iom, box_iou, clamp_boxes, round_outward
from amsa_lib.utils.image import ImageSource, limit_size, read_image

MAX_SEARCH_SIZE = 480  # larger body crops are downscaled to this side length
MAX_SCENE_SEARCH_SIZE = 1280
BATCH_SIZE = 16
SAME_FACE_IOM = 0.5
SAME_PERSON_IOU = 0.7


class Face(NamedTuple):
    box: tuple[float, float, float, float]  # x1, y1, x2, y2 in the crop
    score: float
    landmarks: np.ndarray  # (5, 2): eyes, nose and mouth corners


def find_faces(crops: Iterable[ImageSource]) -> list[Face | None]:
    """Detect each person's face with MTCNN.

    Args:
        crops: One image per person, cropped to the body box.

    Returns:
        For each crop, its person's face, or None.
    """
    detections = detect_faces(map(read_image, crops))
    return [max(faces, key=partial(score_face, size=size), default=None) for faces, size in detections]


def detect_faces(
    images: Iterable[Image.Image], limits: SearchLimits = BODY_LIMITS, max_size: int = MAX_SEARCH_SIZE
) -> Iterator[tuple[list[Face], tuple[int, int]]]:
    """Yield the faces in each image, in its own pixels, and its size."""
    for batch in batched(((limit_size(image, max_size), image.size) for image in images), BATCH_SIZE):
        detections = run_cascade([image for image, _ in batch], limits)["O-Net"]
        for (boxes, scores, landmarks), (image, size) in zip(detections, batch, strict=True):
            assert landmarks is not None
            scale = np.divide(size, image.size)
            rows = clamp_boxes(boxes * np.tile(scale, 2), size).tolist()
            yield list(map(Face, map(tuple, rows), scores.tolist(), landmarks * scale)), size


def detect_scene_faces(image: Image.Image) -> Detections:
    """Return every face whose side is at least 3% of the image's longer side."""
    [(faces, _)] = detect_faces([image], SCENE_LIMITS, MAX_SCENE_SEARCH_SIZE)
    return Detections(np.reshape([face.box for face in faces], (-1, 4)), np.array([f.score for f in faces]))


def compute_assignment_scores(boxes: np.ndarray, scores: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Rank faces in a body crop of `size`: the detection score minus the distance from the top center."""
    width, height = size
    horizontal_offset = np.abs((boxes[:, 0] + boxes[:, 2]) / 2 - width / 2) / width
    vertical_offset = np.abs(boxes[:, 1]) / height
    return scores - horizontal_offset - vertical_offset


def score_face(face: Face, size: tuple[int, int]) -> float:
    return compute_assignment_scores(np.array([face.box]), np.array([face.score]), size).item()


def locate_faces(image: Image.Image, boxes: np.ndarray) -> np.ndarray:
    """Return the face box (N, 4) of each of the body `boxes` in `image`, or NaN. No face has two people.

    Pairs of a body and a face are matched greedily, by decreasing score, and then exchange faces if
    that raises the total. A body without a face shares that of a nearly identical box: they are one person.
    """
    crop_boxes = round_outward(boxes)
    pairs = [
        (score_face(face, size), index, face.box + np.tile(crop_boxes[index, :2], 2))
        for index, (faces, size) in enumerate(detect_faces(map(image.crop, crop_boxes.tolist())))
        for face in faces
    ]
    pairs.sort(key=lambda pair: -pair[0])
    face_boxes, is_same_person = np.full((len(boxes), 4), np.nan), box_iou(boxes, boxes) >= SAME_PERSON_IOU
    for allow_sharing in (False, True):
        for _, index, face_box in pairs:
            conflicts = box_iom(face_box[None], face_boxes)[0] >= SAME_FACE_IOM
            conflicts &= ~(is_same_person[index] & allow_sharing)
            if np.isnan(face_boxes[index, 0]) and not conflicts.any():
                face_boxes[index] = face_box
        face_boxes = face_boxes if allow_sharing else optimize_face_assignment(face_boxes, pairs)
    return face_boxes


def optimize_face_assignment(
    face_boxes: np.ndarray, pairs: list[tuple[float, int, np.ndarray]]
) -> np.ndarray:
    """Permute the assigned faces for the highest total score. A pair is a score, a body and a face box."""
    scores = np.where(np.diag(np.isnan(face_boxes[:, 0])), 0, -1e6)  # a body without a face stays so
    views = np.full((len(face_boxes), *face_boxes.shape), np.nan)
    for score, index, face_box in reversed(pairs):  # the best pair of a body and a face is written last
        is_same = (box_iom(face_box[None], face_boxes)[0] >= SAME_FACE_IOM) & ~np.isnan(face_boxes[index, 0])
        scores[index, is_same], views[index, is_same] = score, face_box
    return views[linear_sum_assignment(scores, maximize=True)]
