"""Read CBAM's attention weights."""

from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from amsa_lib.datasets.regions import crop_region
from amsa_lib.errors import AmsaError
from amsa_lib.models.amsa import AMSA
from amsa_lib.models.cbam import CBAM
from amsa_lib.utils.image import ImageSource, read_image


class AttentionWeights(NamedTuple):
    """From 0 to 1. A weight of 0.5 leaves the features unchanged."""

    channel: np.ndarray  # (C,)
    spatial: np.ndarray  # (h, w)


@torch.no_grad()
def cbam_gates(model: AMSA, image: ImageSource) -> dict[str, AttentionWeights]:
    """Return the attention weights of each block of the context branch, by block name.

    Args:
        model: A model with CBAM.
        image: A path, a URL, a file's bytes, a PIL image or an array. The weights depend on no body box.
    """
    if not (model.config.cbam and model.config.context):
        raise AmsaError('This model has no CBAM. Load "starter", or train with cbam=True.')
    encoder = model.encoders["context"]
    image = read_image(image)
    blocks = {name: module for name, module in encoder.backbone.named_modules() if isinstance(module, CBAM)}
    outputs: dict[nn.Module, np.ndarray] = {}

    def save_output(module: nn.Module, arguments: object, output: Tensor) -> None:
        outputs[module] = output[0].cpu().numpy()

    with ExitStack() as hooks:
        for cbam in blocks.values():
            for module in cbam.children():
                hooks.enter_context(module.register_forward_hook(save_output))
        crop = crop_region(image, (0, 0, *image.size), model.config.context_size)
        encoder(torch.tensor(crop[None], device=model.device))
    return {
        name.partition(".se")[0]: AttentionWeights(
            channel=outputs[cbam.channel_attention].ravel(), spatial=outputs[cbam.spatial_attention][0]
        )
        for name, cbam in blocks.items()
    }
