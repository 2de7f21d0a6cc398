"""A zero-shot model for a description that the user types into the explorer."""

from dataclasses import replace
from typing import Any

import torch

from amsa_lib.models.amsa import AMSA
from amsa_lib.models.clip import encode_text

NEUTRAL_PROMPT = "a photo of a person"
CLIP_LOGIT_SCALE = 100


def supports_text(model: AMSA) -> bool:
    return model.is_clip and not model.config.finetune


@torch.no_grad()
def build_prompt_model(model: AMSA, text: str) -> AMSA:
    """Return a zero-shot model on the CLIP encoders of `model`, whose only category is `text`.

    Its score is CLIP's probability that `text` fits better than NEUTRAL_PROMPT, with the branches averaged.
    """
    directions = []
    for backbone in model.config.backbones.values():
        described, neutral = encode_text(backbone, [f"{NEUTRAL_PROMPT}, {text}", NEUTRAL_PROMPT])
        directions.append(described - neutral)
    config = replace(model.config, fusion="ridge", teacher="", initial_weights="")
    with torch.random.fork_rng([]):
        prompt_model: Any = AMSA(config, [text])
    prompt_model.encoders = model.encoders
    prompt_model.head.output.weight[0] = CLIP_LOGIT_SCALE * torch.cat(directions) / len(directions)
    prompt_model.head.output.bias.zero_()
    return prompt_model.to(model.device).eval()
