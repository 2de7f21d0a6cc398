"""Everything that the attention explorer shows, as JSON-compatible data. Its JavaScript only draws this."""

import base64
from dataclasses import replace
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from amsa_lib.datasets.preprocessing import Regions, crop_region
from amsa_lib.errors import AmsaError
from amsa_lib.explain.attention import cbam_gates
from amsa_lib.explain.gradcam import compute_head_gradients, list_methods, trace_encoder
from amsa_lib.explain.layers import Trace
from amsa_lib.inference.thresholds import compute_scores, select_labels
from amsa_lib.models.amsa import AMSA
from amsa_lib.models.clip import encode_text
from amsa_lib.utils.device import evaluation_mode

SATURATION_QUANTILE = 0.998  # of a person's map values; larger ones get the strongest color
NEUTRAL_PROMPT, CLIP_LOGIT_SCALE = "a photo of a person", 100

type Json = dict[str, Any]


def summarize_model(name: str, model: AMSA, image: Image.Image, regions: Regions) -> Json:
    """Return one panel: the model's categories, its results for each person, and its CBAM attention."""
    has_cbam = model.config.cbam and model.config.context
    return {
        "name": name,
        "categories": model.categories,
        "branches": list(model.encoders),
        "method": list_methods([*model.encoders.values()][-1])[-1],
        "meanScores": [
            round(model.record.mean_scores.get(category, 0.5), 3) for category in model.categories
        ],
        "people": summarize_people(model, image, regions),
        "blocks": [summarize_block(*item) for item in cbam_gates(model, image).items()] if has_cbam else [],
    }


@torch.no_grad()
def summarize_people(
    model: AMSA, image: Image.Image, regions: Regions, method: str | None = None
) -> list[Json]:
    """Return each person's scores and labels for every subset of the branches, and each branch's maps."""

    @cache
    def trace_region(branch: str, box: tuple[float, ...]) -> Trace:
        encoder, crop = model.encoders[branch], crop_region(image, box, model.config.sizes[branch])
        return trace_encoder(
            encoder, torch.tensor(crop[None], device=model.device), method or list_methods(encoder)[-1]
        )

    means = {branch: module.mean[None] for branch, module in model.standardizers.items()}
    subsets = [subset for size in range(len(means) + 1) for subset in combinations(means, size)]
    keys, people = ["+".join(subset) for subset in subsets], []
    for index in range(len(regions["body"])):
        boxes = {branch: tuple(regions[branch][index]) for branch in means}
        traces = {
            branch: trace_region(branch, box) for branch, box in boxes.items() if np.isfinite(box).all()
        }
        features = means | {branch: trace.embedding for branch, trace in traces.items()}
        has_face = torch.tensor(
            ["face" in traces and "face" in subset for subset in subsets], device=model.device
        )
        by_subset = {
            b: torch.cat([features[b] if b in subset else means[b] for subset in subsets]) for b in means
        }
        with evaluation_mode(model):
            scores = compute_scores(model.forward_head(by_subset, has_face)[0].cpu(), model.record)
        maps = {
            branch: trace.compute_maps(compute_head_gradients(model, features, has_face[-1:], branch)).cpu()
            for branch, trace in traces.items()
        }
        people.append(
            {
                "scores": dict(zip(keys, scores.round(3).tolist(), strict=True)),
                "labels": dict(zip(keys, select_labels(scores, model.record), strict=True)),
                "maps": encode_maps(maps),
            }
        )
    return people


def encode_maps(maps: dict[str, Tensor]) -> Json:
    """Quantize each branch's maps (K, h, w) on one scale, so that their strengths can be compared."""
    densities = {
        branch: x.numpy() * x[0].numel() for branch, x in maps.items()
    }  # independent of the grid size
    scale = max((np.quantile(np.abs(x), SATURATION_QUANTILE) for x in densities.values()), default=0)
    return {branch: quantize(x / max(scale, 1e-12)) for branch, x in densities.items()}


def summarize_block(name: str, weights: tuple[np.ndarray, np.ndarray]) -> Json:
    channel, spatial = weights
    deviation = spatial - spatial.mean()
    return {
        "name": name,
        "range": [round(float(x), 2) for x in (spatial.min(), spatial.max())],
        "spatial": quantize(deviation[None] / max(np.abs(deviation).max(), 1e-6)),
        "channel": np.sort(channel).astype(float).round(2).tolist(),
    }


def quantize(maps: np.ndarray) -> Json:
    """Encode square `maps` (K, side, side), from -1 to 1, as base64 int8."""
    values = (127 * maps.clip(-1, 1)).round().astype(np.int8)
    return {"side": maps.shape[-1], "values": base64.b64encode(values.tobytes()).decode()}


def dequantize(encoded: Json) -> np.ndarray:
    values = np.frombuffer(base64.b64decode(encoded["values"]), np.int8)
    return values.reshape(-1, encoded["side"], encoded["side"]) / 127


def supports_text(model: AMSA) -> bool:
    return not model.config.finetune and all(encoder.is_clip for encoder in model.encoders.values())


def build_prompt_model(model: AMSA, text: str) -> AMSA:
    """Return a zero-shot model on the CLIP encoders of `model`, whose only category is `text`.

    Its score is CLIP's probability that `text` fits better than NEUTRAL_PROMPT, with the branches averaged.
    """
    if not text.strip():
        raise AmsaError("Type an emotion or a description first.")
    with torch.random.fork_rng([]):
        prompt_model = AMSA(replace(model.config, fusion="ridge", teacher="", initial_weights=""), [text])
    prompt_model.encoders = model.encoders
    prompts = [f"{NEUTRAL_PROMPT}, {text}", NEUTRAL_PROMPT]
    directions = [torch.sub(*encode_text(name, prompts)) for name in model.config.backbones.values()]
    weight = torch.zeros_like(prompt_model.head.state_dict()["output.weight"])
    weight[0] = CLIP_LOGIT_SCALE * torch.cat(directions) / len(directions)
    prompt_model.head.load_state_dict({"output.weight": weight, "output.bias": torch.zeros(len(weight))})
    return prompt_model.to(model.device).eval()
