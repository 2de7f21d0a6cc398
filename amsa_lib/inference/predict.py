"""Predictions for the people in an image, a directory of images or a video."""

import io
from collections.abc import Collection, Iterator
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch.utils.data import StackDataset

from amsa_lib.constants import DEFAULT_FPS, FACE_BOX, VAD
from amsa_lib.datasets.regions import crop_regions, find_regions
from amsa_lib.detection.mtcnn import Detections
from amsa_lib.detection.persons import detect_persons
from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.inference.outputs import ModelOutputs, build_prediction_table, run_inference
from amsa_lib.inference.sources import Frame, get_source_type, read_source
from amsa_lib.inference.tracking import track_persons
from amsa_lib.models.cached import has_standard_forward
from amsa_lib.models.metadata import EmotionModel, check_model
from amsa_lib.ops.boxes import validate_boxes
from amsa_lib.utils.cache import FileCache
from amsa_lib.utils.hashing import hash_values
from amsa_lib.utils.image import ImageSource, limit_size
from amsa_lib.utils.logging import logger

MAX_BOX_COUNT = 1000


def predict(
    model: EmotionModel,
    image: ImageSource,
    boxes: ArrayLike | None = None,
    fps: float = DEFAULT_FPS,
    *,
    branches: Collection[str] | None = None,
) -> pd.DataFrame:
    """Predict the categories and VAD of each person.

    Args:
        model: A model from `load`, `train` or `save_model`.
        image: A path, a URL, a file's bytes, a PIL image or an array. A path may be a directory or a video.
        boxes: The body boxes, as x1, y1, x2, y2. By default a detector finds the people.
        fps: The frames per second to analyze in a video.
        branches: A subset of "face", "body" and "context" to predict from. By default, all.

    Returns:
        One row per person: x1, y1, x2, y2, has_face, a score for each category, VAD, labels, person (the
        number in annotated images), detection_score (NaN for given boxes) and face_x1 to face_y2 (the face
        crop). A directory adds the column file, and a video adds seconds.
    """
    source_type = get_source_type(image)
    results = predict_frames(model, image, boxes, fps, branches)
    table = pd.concat([table for _, table in results], ignore_index=True)
    if table.empty:
        logger.info(f"Found nobody in this {source_type}.")
    return table.drop(columns="file") if source_type != "directory" else table


def predict_frames(
    model: EmotionModel,
    source: ImageSource,
    boxes: ArrayLike | None,
    fps: float,
    branches: Collection[str] | None = None,
    cache: FileCache | None = None,
) -> Iterator[tuple[Frame, pd.DataFrame]]:
    """Yield each frame of `source` with its predictions. Given `boxes` apply to every frame of a video.

    `cache` stores each frame's predictions, so that a repeated job resumes. It must be specific to `model`.
    """
    check_model(model)
    if boxes is not None and get_source_type(source) == "directory":
        raise AmsaError("boxes apply to one image or video. Omit them for a directory.")
    if model.config.extra_inputs:
        raise AmsaError(f"An image does not give extra_inputs={model.config.extra_inputs}. Use evaluate.")
    if branches is not None:
        branches = validate_branches(model, branches)

    def predict_frame(frame: Frame) -> tuple[Frame, pd.DataFrame]:
        compute_table = partial(predict_image, model, frame.image, boxes, branches)
        if cache is None:
            return frame, compute_table()
        key = hash_values(np.asarray(limit_size(frame.image, 2048)), frame.image.size, boxes, branches)
        content = cache.get_or_compute(key, lambda: compute_table().to_json(orient="table").encode())
        return frame, pd.read_json(io.BytesIO(content), orient="table")

    results = map(predict_frame, read_source(source, fps))
    for (name, is_image), group in groupby(results, lambda result: result[0].file_key):
        for frame, table in group if is_image else track_persons(group):
            table.insert(0, "file", name)
            yield frame, table


def validate_branches(model: EmotionModel, branches: Collection[str]) -> list[str]:
    if not has_standard_forward(model):
        raise AmsaError(f"branches requires AMSA's own forward method, which {type(model).__name__} lacks.")
    branches = [branches] if isinstance(branches, str) else list(branches)
    for branch in branches or [""]:
        check_choice("branch", branch, model.config.sizes)
    return [branch for branch in model.config.sizes if branch in branches]


def predict_image(
    model: EmotionModel, image: Image.Image, boxes: ArrayLike | None, branches: Collection[str] | None
) -> pd.DataFrame:
    persons = detect_persons(image) if boxes is None else wrap_boxes(boxes, image)
    regions = find_regions(image, persons.boxes, model.config.face)
    inputs: dict[str, Any] = crop_regions(image, regions, model.config.sizes)
    if len(persons.boxes):
        outputs = run_inference(model, StackDataset(**inputs), branches)
    else:
        logits = torch.empty(0, len(model.record.categories))
        vad = torch.empty(0, len(VAD))
        outputs = ModelOutputs(logits, vad, inputs["has_face"])
    table = build_prediction_table(outputs, persons.boxes, model.record)
    table["person"] = np.arange(1, len(table) + 1)
    table["detection_score"] = persons.scores
    table[FACE_BOX] = regions["face"]
    return table


def wrap_boxes(boxes: ArrayLike, image: Image.Image) -> Detections:
    """Return the caller's `boxes` as detections without a score."""
    array = validate_boxes(boxes, image.size)
    if len(array) > MAX_BOX_COUNT:
        raise AmsaError(f"An image may have at most {MAX_BOX_COUNT:,} boxes, got {len(array):,}.")
    return Detections(array, np.full(len(array), np.nan))
