"""Predictions for the people in an image, a directory of images or a video."""

import io
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import chain, groupby

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import StackDataset

from amsa_lib.constants import DEFAULT_FPS, FACE_BOX, VAD
from amsa_lib.datasets.dataset import get_eval_batch_size
from amsa_lib.datasets.features import has_standard_forward
from amsa_lib.datasets.preprocessing import crop_regions, find_regions_in_batch
from amsa_lib.detection.mtcnn import Detections
from amsa_lib.detection.persons import detect_persons_in_batch
from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.inference.outputs import ModelOutputs, build_prediction_table, run_inference
from amsa_lib.inference.sources import Frame, batch_frames, get_source_type, read_source
from amsa_lib.inference.tracking import track_persons
from amsa_lib.models.amsa import EmotionModel, check_model
from amsa_lib.ops.boxes import validate_boxes
from amsa_lib.utils.device import apply_to_unique, evaluation_mode, get_device, map_in_threads, prefetch
from amsa_lib.utils.files import FileCache, hash_values
from amsa_lib.utils.image import ImageSource, limit_size
from amsa_lib.utils.logging import logger, show_progress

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
    table = pd.concat(
        [table for _, table in predict_frames(model, image, boxes, fps, branches)], ignore_index=True
    )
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

    if branches is not None:
        branches = validate_branches(model, branches)

    def predict_batch(frames: list[Frame]) -> Iterable[tuple[Frame, pd.DataFrame]]:
        images = [frame.image for frame in frames]
        function = partial(predict_images, model, boxes=boxes, branches=branches)
        tables = function(images) if cache is None else map_cached(function, images, cache, (boxes, branches))
        return zip(frames, tables, strict=True)

    is_cpu = get_device(model).type == "cpu"
    batches = batch_frames(read_source(source, fps), 2 if is_cpu else 16)
    results = chain.from_iterable(map(predict_batch, batches if is_cpu else prefetch(batches)))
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
    return branches


def map_cached(
    function: Callable[[list[Image.Image]], list[pd.DataFrame]],
    images: list[Image.Image],
    cache: FileCache,
    settings: tuple[object, ...],
) -> list[pd.DataFrame]:
    """Return `function(images)`. It is called only for the images whose table is not in `cache`."""
    keys = [hash_values(np.asarray(limit_size(image, 2048)), image.size, *settings) for image in images]
    entries = {key: cache.get(key) for key in keys}
    if misses := {key: image for key, image in zip(keys, images, strict=True) if not entries[key]}:
        for key, table in zip(misses, function(list(misses.values())), strict=True):
            entries[key] = table.to_json(orient="table").encode()
            cache.set(key, entries[key])
    return [pd.read_json(io.BytesIO(entries[key]), orient="table") for key in keys]


def predict_images(
    model: EmotionModel, images: list[Image.Image], boxes: ArrayLike | None, branches: Collection[str] | None
) -> list[pd.DataFrame]:
    """Return each image's table. The people of all `images` share the model's batches."""
    persons = detect_persons_in_batch(images) if boxes is None else [wrap_boxes(boxes, x) for x in images]
    regions = find_regions_in_batch(images, [detections.boxes for detections in persons], model.config.face)
    crops = list(
        map_in_threads(
            partial(crop_regions, sizes=model.config.sizes), list(zip(images, regions, strict=True))
        )
    )
    inputs = {key: torch.cat([image_crops[key] for image_crops in crops]) for key in crops[0]}
    outputs = predict_crops(model, inputs, branches)

    tables, start = [], 0
    for detections, image_regions in zip(persons, regions, strict=True):
        end = start + len(detections.boxes)
        image_outputs = ModelOutputs(*(tensor[start:end] for tensor in outputs))
        table = build_prediction_table(image_outputs, detections.boxes, model.record)
        table["person"], table["detection_score"] = np.arange(1, len(table) + 1), detections.scores
        table[FACE_BOX] = image_regions["face"]
        tables.append(table)
        start = end
    return tables


def wrap_boxes(boxes: ArrayLike, image: Image.Image) -> Detections:
    """Return the caller's `boxes` as detections without a score."""
    array = validate_boxes(boxes, image.size)
    if len(array) > MAX_BOX_COUNT:
        raise AmsaError(f"An image may have at most {MAX_BOX_COUNT:,} boxes, got {len(array):,}.")
    return Detections(array, np.full(len(array), np.nan))


@torch.no_grad()
def predict_crops(
    model: EmotionModel, inputs: dict[str, Tensor], branches: Collection[str] | None
) -> ModelOutputs:
    """Run the model on the result of `crop_regions`.

    A branch that is not in `branches` gets its training mean as features: an input with no evidence.
    """
    has_face = inputs["has_face"]
    if not len(has_face):
        return ModelOutputs(torch.empty(0, len(model.record.categories)), torch.empty(0, len(VAD)), has_face)
    if not has_standard_forward(model):
        return run_inference(model, StackDataset(**inputs))  # type: ignore[arg-type]

    features = {name: module.mean.repeat(len(has_face), 1) for name, module in model.standardizers.items()}
    branches = branches or list(features)
    with evaluation_mode(model):
        for branch in branches:
            rows = has_face if branch == "face" else torch.ones_like(has_face)
            if rows.any():
                encode = partial(encode_in_batches, model.encoders[branch], model.device)
                features[branch][rows] = apply_to_unique(encode, inputs[branch][rows])
        logits, vad = model.forward_head(features, (has_face & ("face" in branches)).to(model.device))
    return ModelOutputs(logits.cpu(), vad.cpu(), has_face)


def encode_in_batches(encoder: nn.Module, device: torch.device, crops: Tensor) -> Tensor:
    batches = show_progress(crops.split(get_eval_batch_size(device)), "Predicting", "batch")
    return torch.cat([encoder(batch.to(device)).float() for batch in batches])
