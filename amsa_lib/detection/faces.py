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


class Candidate(NamedTuple):
    """A face that was detected inside a body box."""

    score: float
    body_index: int
    box: np.ndarray  # in the image's pixels


def locate_faces(image: Image.Image, boxes: np.ndarray) -> np.ndarray:
    """Return the face box (N, 4) of each of the body `boxes` in `image`, or NaN. No face has two people."""
    crop_boxes = round_outward(boxes)
    candidates = []
    for body_index, (faces, size) in enumerate(detect_faces(map(image.crop, crop_boxes.tolist()))):
        offset = np.tile(crop_boxes[body_index, :2], 2)
        for face in faces:
            candidates.append(Candidate(score_face(face, size), body_index, face.box + offset))
    candidates.sort(key=lambda candidate: -candidate.score)

    face_boxes = np.full((len(boxes), 4), np.nan)
    assign_faces_greedily(face_boxes, candidates, may_share=np.eye(len(boxes), dtype=bool))
    face_boxes = optimize_face_assignment(face_boxes, candidates)
    # A body that still has no face shares that of a nearly identical box: they are one person.
    assign_faces_greedily(face_boxes, candidates, may_share=box_iou(boxes, boxes) >= SAME_PERSON_IOU)
    return face_boxes


def assign_faces_greedily(face_boxes: np.ndarray, candidates: list[Candidate], may_share: np.ndarray) -> None:
    """Give each body whose row of `face_boxes` is NaN its first candidate that no other body has, in place.

    `may_share` (N, N) marks the pairs of bodies that may have the same face.
    """
    for _, body_index, box in candidates:
        is_taken = find_same_face(box, face_boxes) & ~may_share[body_index]
        if np.isnan(face_boxes[body_index, 0]) and not is_taken.any():
            face_boxes[body_index] = box


def find_same_face(box: np.ndarray, face_boxes: np.ndarray) -> np.ndarray:
    return box_iom(box[None], face_boxes)[0] >= SAME_FACE_IOM


def optimize_face_assignment(face_boxes: np.ndarray, candidates: list[Candidate]) -> np.ndarray:
    """Permute the assigned `face_boxes` among their bodies, for the highest total score."""
    is_missing = np.isnan(face_boxes[:, 0])
    # Entry (i, j) is body i with body j's face. A body without a face can only keep its own NaN.
    scores = np.where(np.diag(is_missing), 0, -1e6)
    boxes = np.full((*scores.shape, 4), np.nan)
    for score, body_index, box in reversed(candidates):  # the best is written last
        if not is_missing[body_index]:
            is_same = find_same_face(box, face_boxes)
            scores[body_index, is_same] = score
            boxes[body_index, is_same] = box
    return boxes[linear_sum_assignment(scores, maximize=True)]
