"""Everything that the attention explorer shows, as JSON-compatible data. Its JavaScript only draws this."""

import base64
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image

from amsa_lib.constants import BRANCHES
from amsa_lib.datasets.regions import Regions, crop_region, find_regions, select_person
from amsa_lib.detection.persons import detect_persons
from amsa_lib.errors import AmsaError
from amsa_lib.explain.attention import cbam_gates
from amsa_lib.explain.gradcam import compute_attribution_maps
from amsa_lib.explain.layers import Trace, select_best_method, trace_encoder
from amsa_lib.inference.labels import compute_evidence, compute_scores, select_labels
from amsa_lib.models.amsa import AMSA
from amsa_lib.models.cached import has_standard_forward
from amsa_lib.ops.boxes import box_area, validate_boxes
from amsa_lib.utils.device import evaluation_mode
from amsa_lib.utils.image import limit_size
from amsa_lib.visualization.rendering import encode_data_url

MAX_DISPLAY_SIDE = 900
MAX_PERSON_COUNT = 30

type Json = dict[str, Any]


def summarize_image(
    models: Mapping[str, AMSA],
    image: Image.Image,
    name: str,
    boxes: ArrayLike | None = None,
    branches: Sequence[str] = BRANCHES,
) -> tuple[Json, Regions]:
    """Return the explorer's data for an RGB `image`, and the regions of the people that it shows.

    Args:
        models: The models to compare, by title. Each gets a panel.
        image: The photo.
        name: Its caption.
        boxes: The body boxes. By default a detector finds the people.
        branches: The branches that are switched on at first.
    """
    if not all(map(has_standard_forward, models.values())):
        raise AmsaError("The explorer requires AMSA's own forward method. Pass a model that has no hook.")
    all_boxes = detect_persons(image).boxes if boxes is None else validate_boxes(boxes, image.size)
    shown_indices = np.sort(np.argsort(-box_area(all_boxes))[:MAX_PERSON_COUNT])
    regions = {branch: found[shown_indices] for branch, found in find_regions(image, all_boxes).items()}
    # The page takes boxes as fractions of the image's width and height.
    relative_regions = {branch: (regions[branch] / np.tile(image.size, 2)).round(4) for branch in regions}
    people = [
        {"number": box_index + 1} | select_person(relative_regions, person_index)
        for person_index, box_index in enumerate(shown_indices.tolist())
    ]
    has_face = np.isfinite(regions["face"][:, 0])
    prominence = box_area(regions["body"]) * np.where(has_face, 2, 1)
    scene = {
        "name": name,
        "branches": list(branches),
        "image": encode_data_url(limit_size(image, MAX_DISPLAY_SIDE)),
        "personCount": len(all_boxes),
        "initialPerson": int(prominence.argmax()) if people else 0,
        "people": people,
    }
    return {"scene": scene, "panels": summarize_models(models, image, regions)}, regions


def summarize_models(models: Mapping[str, AMSA], image: Image.Image, regions: Regions) -> list[Json]:
    return [{"name": title} | summarize_model(model, image, regions) for title, model in models.items()]


@torch.no_grad()
def summarize_model(model: AMSA, image: Image.Image, regions: Regions) -> Json:
    """Return one panel: the model's categories, its results for each person, and its CBAM attention."""

    @cache  # people share the context
    def trace_region(branch: str, *box: float) -> Trace:
        encoder = model.encoders[branch]
        crop = torch.tensor(crop_region(image, box, model.config.sizes[branch]), device=model.device)
        return trace_encoder(encoder, crop[None], select_best_method(encoder))

    people = []
    blocks = []
    with evaluation_mode(model):
        for index in range(len(regions["body"])):
            boxes = select_person(regions, index)
            traces = {name: trace_region(name, *boxes[name]) for name in model.encoders if name in boxes}
            people.append(summarize_person(model, traces))
        if model.config.cbam and model.config.context:
            blocks = [summarize_block(name, *weights) for name, weights in cbam_gates(model, image).items()]
    return {
        "categories": model.categories,
        "branches": list(model.encoders),
        "thresholds": model.record.to_array(model.record.thresholds).round(3).tolist(),
        "isSingleLabel": model.record.is_single_label,
        "people": people,
        "blocks": blocks,
    }


def summarize_person(model: AMSA, traces: dict[str, Trace]) -> Json:
    """Return each branch's maps, and the scores, evidence and labels of each subset, such as "face+body"."""
    record = model.record
    features = {branch: trace.embedding for branch, trace in traces.items()}
    has_face = torch.tensor(["face" in traces], device=model.device)
    summary: Json = {"scores": {}, "evidence": {}, "labels": {}, "maps": {}}
    for size in range(len(model.encoders) + 1):
        for subset in combinations(model.encoders, size):
            subset_features = {branch: features[branch] for branch in subset if branch in features}
            logits, _ = model.forward_subset(subset_features, has_face)
            [scores] = compute_scores(logits.cpu(), record)
            key = "+".join(subset)
            summary["scores"][key] = scores.round(3).tolist()
            summary["evidence"][key] = compute_evidence(scores, record).round(3).tolist()
            summary["labels"][key] = select_labels(scores[None], record)[0]

    slopes = record.to_array(record.calibration_slopes, default=1)  # they convert logits to evidence
    for branch, trace in traces.items():
        maps = compute_attribution_maps(model, features, has_face, branch, trace)
        summary["maps"][branch] = encode_maps(slopes[:, None, None] * maps.cpu().numpy())
    return summary


def summarize_block(name: str, channel: np.ndarray, spatial: np.ndarray) -> Json:
    """Return one CBAM block's attention. The spatial map is scaled to its own range."""
    scaled = (spatial - spatial.min()) / max(np.ptp(spatial), 1e-6)
    return {
        "name": name,
        "range": [round(spatial.min().item(), 2), round(spatial.max().item(), 2)],
        "spatial": encode_maps(scaled[None]),
        "channel": np.sort(channel).astype(float).round(2).tolist(),
    }


def encode_maps(maps: np.ndarray) -> Json:
    """Encode square `maps` (K, side, side) as base64 int8. The square root keeps small values precise."""
    scale = max(np.abs(maps).max().item(), 1e-12)
    levels = 127 * np.sign(maps) * np.sqrt(np.abs(maps) / scale)
    content = levels.round().astype(np.int8).tobytes()
    return {"side": maps.shape[-1], "scale": scale, "values": base64.b64encode(content).decode()}


def decode_maps(encoded: Json) -> np.ndarray:
    levels = np.frombuffer(base64.b64decode(encoded["values"]), np.int8) / 127
    values = encoded["scale"] * levels * np.abs(levels)
    return values.reshape(-1, encoded["side"], encoded["side"])
