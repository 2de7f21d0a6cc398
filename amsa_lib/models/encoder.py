"""The encoder of one branch: input normalization and a pretrained backbone, loaded by name."""

import copy
import json
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import timm
import torch
import torch.nn.functional as F
from timm.data import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD, resolve_model_data_config
from torch import Tensor, nn

from amsa_lib.errors import AmsaError
from amsa_lib.models.clip import load_image_tower, read_clip_config
from amsa_lib.utils.hub import HUB_PREFIX, download_hub_file, translate_hub_errors

PIXEL_TOLERANCE = 0.2
SIZE_ERROR = "Backbone {!r} does not support crop size {}. Set its branch's size to {}."


class Backbone(NamedTuple):
    module: nn.Module
    feature_size: int
    mean: Sequence[float]  # of the RGB channels in pretraining, from 0 to 1
    std: Sequence[float]
    is_clip: bool = False


def load_backbone(name: str, size: int) -> Backbone:
    """Return a new instance of backbone `name` that accepts square inputs of side `size`."""
    clip_config = read_clip_config(name)
    if not clip_config:
        return copy.deepcopy(load_timm_backbone(name, size))
    model_config = clip_config["model_cfg"]
    valid_size = model_config["vision_cfg"]["image_size"]
    if size != valid_size:
        raise AmsaError(SIZE_ERROR.format(name, size, valid_size))
    preprocessing = clip_config.get("preprocess_cfg", {})
    mean = preprocessing.get("mean", OPENAI_CLIP_MEAN)
    std = preprocessing.get("std", OPENAI_CLIP_STD)
    return Backbone(load_image_tower(name, model_config), model_config["embed_dim"], mean, std, is_clip=True)


@lru_cache(maxsize=6)
def load_timm_backbone(name: str, size: int) -> Backbone:
    if ":" not in name and not timm.is_model(name):  # "hf-hub:" and "local-dir:" names are not registered
        raise AmsaError(f"timm has no model {name!r}. See timm.list_models(pretrained=True).")
    with translate_hub_errors(name):
        config_path = download_hub_file(name, "config.json") if name.startswith(HUB_PREFIX) else None
        if config_path and "architecture" not in json.loads(config_path.read_bytes()):
            raise AmsaError(
                f"{name} is not in timm's format. Look for its conversion at huggingface.co/timm."
            )
        module = timm.create_model(name, pretrained=True, num_classes=0)
        data_config = resolve_model_data_config(module)
        native_size = data_config["input_size"][-1]
        try:
            if size != native_size and module.pretrained_cfg.get("fixed_input_size"):  # type: ignore
                module = timm.create_model(name, pretrained=True, num_classes=0, img_size=size)
            with torch.no_grad():
                _, feature_size = module.eval()(torch.zeros(1, 3, size, size)).shape
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            if size == native_size:
                raise AmsaError(f"Backbone {name!r} returns no feature vector.") from error
            raise AmsaError(SIZE_ERROR.format(name, size, native_size)) from error
    patch_size = getattr(getattr(module, "patch_embed", None), "patch_size", (1, 1))[0]
    if size != native_size and size % patch_size:  # the right and bottom edges would be ignored
        raise AmsaError(SIZE_ERROR.format(name, size, size + -size % patch_size))
    return Backbone(module, feature_size, data_config["mean"], data_config["std"])


def check_pixel_range(images: Tensor) -> None:
    """Refuse floats that are not from 0 to 1. Interpolation may overshoot by PIXEL_TOLERANCE."""
    if images.dtype != torch.uint8 and not ((images - 0.5).abs() <= 0.5 + PIXEL_TOLERANCE).all():
        raise AmsaError(
            f"Crops must be uint8, or floats from 0 to 1, but these are from {images.min():g} to "
            f"{images.max():g}. Remove any Normalize: each encoder normalizes its own input."
        )


class Encoder(nn.Module):
    """Maps images (N, 3, size, size), as uint8 or as floats from 0 to 1, to features (N, feature_size).

    Args:
        name: The backbone's name in timm, or "hf-hub:REPOSITORY".
        size: The side of the square input, in pixels.
        finetune: Whether the backbone's parameters require gradients.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, size: int, finetune: bool = False) -> None:
        super().__init__()
        self.backbone, self.feature_size, mean, std, self.is_clip = load_backbone(name, size)
        self.backbone.requires_grad_(finetune)
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1), persistent=False)
        self.to(memory_format=torch.channels_last).eval()  # type: ignore[call-overload]

    def normalize(self, images: Tensor) -> Tensor:
        """Apply the mean and standard deviation of the backbone's pretraining."""
        if not torch.compiler.is_compiling():
            check_pixel_range(images)
        max_value = 255 if images.dtype == torch.uint8 else 1
        # This layout is the fastest for convolutions. An exported program checks the input's dtype here.
        images = images.to(self.mean.dtype, memory_format=torch.channels_last)
        return (images - max_value * self.mean) / (max_value * self.std)

    def embed(self, normalized_images: Tensor) -> Tensor:
        """Run the backbone. CLIP's embeddings are scaled to unit norm."""
        features = self.backbone(normalized_images)
        return F.normalize(features.float()) if self.is_clip else features

    def forward(self, images: Tensor) -> Tensor:
        return self.embed(self.normalize(images))

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, so that batch norm keeps its pretrained statistics."""
        return super().train(False)
