"""Everything that the attention explorer shows, as JSON-compatible data. Its JavaScript only draws this."""

import base64
from dataclasses import replace
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
import torch
from PIL import Image

from amsa_lib.datasets.preprocessing import Regions, crop_region
from amsa_lib.explain.attention import cbam_gates
from amsa_lib.explain.gradcam import compute_attribution_maps
from amsa_lib.explain.layers import Trace, list_methods, trace_encoder
from amsa_lib.inference.thresholds import compute_evidence, compute_scores, select_labels
from amsa_lib.models.amsa import AMSA
from amsa_lib.models.clip import encode_text
from amsa_lib.utils.device import evaluation_mode

NEUTRAL_PROMPT, CLIP_LOGIT_SCALE = "a photo of a person", 100

type Json = dict[str, Any]


@torch.no_grad()
def summarize_model(name: str, model: AMSA, image: Image.Image, regions: Regions) -> Json:
    """Return one panel: the model's categories, its results for each person, and its CBAM attention."""

    @cache  # people share the context
    def trace_region(branch: str, box: tuple[float, ...]) -> Trace:
        encoder, crop = model.encoders[branch], crop_region(image, box, model.config.sizes[branch])
        images = torch.tensor(crop[None], device=model.device)
        return trace_encoder(encoder, images, list_methods(encoder)[-1])

    people, has_cbam = [], model.config.cbam and model.config.context
    with evaluation_mode(model):
        for index in range(len(regions["body"])):
            branches = [branch for branch in model.encoders if np.isfinite(regions[branch][index]).all()]
            traces = {branch: trace_region(branch, tuple(regions[branch][index])) for branch in branches}
            people.append(summarize_person(model, traces))
        attention = cbam_gates(model, image) if has_cbam else {}
        blocks = [summarize_block(block, *weights) for block, weights in attention.items()]
    panel = {"name": name, "categories": model.categories, "branches": list(model.encoders)}
    return panel | {"people": people, "blocks": blocks}


def summarize_person(model: AMSA, traces: dict[str, Trace]) -> Json:
    """Return the scores, evidence and labels for every subset of the branches, and each branch's maps."""
    features = {branch: trace.embedding for branch, trace in traces.items()}
    has_face = torch.tensor(["face" in traces], device=model.device)
    subsets = [x for size in range(len(model.encoders) + 1) for x in combinations(model.encoders, size)]
    logits = [model.forward_subset({b: features[b] for b in x if b in traces}, has_face)[0] for x in subsets]
    scores, keys = compute_scores(torch.cat(logits).cpu(), model.record), list(map("+".join, subsets))
    maps = {
        branch: compute_attribution_maps(model, features, has_face, branch, x) for branch, x in traces.items()
    }
    slopes = np.array([model.record.calibration_slopes.get(x, 1) for x in model.categories])[:, None, None]
    return {
        "scores": dict(zip(keys, scores.round(3).tolist(), strict=True)),
        "evidence": dict(zip(keys, compute_evidence(scores, model.record).round(3).tolist(), strict=True)),
        "labels": dict(zip(keys, select_labels(scores, model.record), strict=True)),
        "maps": {b: encode_maps(slopes * x.cpu().numpy()) for b, x in maps.items()},
    }


def summarize_block(name: str, channel: np.ndarray, spatial: np.ndarray) -> Json:
    return {
        "name": name,
        "range": [round(float(x), 2) for x in (spatial.min(), spatial.max())],
        "spatial": encode_maps((spatial[None] - spatial.min()) / max(np.ptp(spatial), 1e-6)),
        "channel": np.sort(channel).astype(float).round(2).tolist(),
    }


def encode_maps(maps: np.ndarray) -> Json:
    """Encode square `maps` (K, side, side) as base64 int8. The square root keeps small values precise."""
    scale = max(float(np.abs(maps).max()), 1e-12)
    levels = (127 * np.sign(maps) * np.sqrt(np.abs(maps) / scale)).round().astype(np.int8)
    return {"side": maps.shape[-1], "scale": scale, "values": base64.b64encode(levels.tobytes()).decode()}


def decode_maps(encoded: Json) -> np.ndarray:
    levels = np.frombuffer(base64.b64decode(encoded["values"]), np.int8) / 127
    return (encoded["scale"] * levels * np.abs(levels)).reshape(-1, encoded["side"], encoded["side"])


def supports_text(model: AMSA) -> bool:
    return not model.config.finetune and all(encoder.is_clip for encoder in model.encoders.values())


def build_prompt_model(model: AMSA, text: str) -> AMSA:
    """Return a zero-shot model on the CLIP encoders of `model`, whose only category is `text`.

    Its score is CLIP's probability that `text` fits better than NEUTRAL_PROMPT, with the branches averaged.
    """
    with torch.random.fork_rng([]):
        prompt_model = AMSA(replace(model.config, fusion="ridge", teacher="", initial_weights=""), [text])
    prompt_model.encoders = model.encoders
    prompts = [f"{NEUTRAL_PROMPT}, {text}", NEUTRAL_PROMPT]
    directions = [torch.sub(*encode_text(name, prompts)) for name in model.config.backbones.values()]
    weight = torch.zeros_like(prompt_model.head.state_dict()["output.weight"])
    weight[0] = CLIP_LOGIT_SCALE * torch.cat(directions) / len(directions)
    prompt_model.head.load_state_dict({"output.weight": weight, "output.bias": torch.zeros(len(weight))})
    return prompt_model.to(model.device).eval()
