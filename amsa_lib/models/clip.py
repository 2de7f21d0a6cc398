"""Image-text models in open_clip's format: CLIP (Radford et al., 2021, arxiv.org/abs/2103.00020), SigLIP."""

import json
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import safetensors.torch
import timm
import torch
from huggingface_hub.errors import EntryNotFoundError
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
from torch import Tensor, nn

from amsa_lib.errors import require_extra
from amsa_lib.utils.hub import HUB_PREFIX, download_hub_file, loading_pretrained

if TYPE_CHECKING:
    from open_clip import CLIP

PLAIN_VIT_KEYS = {"image_size", "layers", "width", "patch_size"}


def read_clip_config(name: str) -> dict[str, Any] | None:
    """Return the open_clip_config.json of backbone `name`, or None if it is not an image-text model."""
    if not name.startswith(HUB_PREFIX):
        return None
    with loading_pretrained(name):
        try:
            return json.loads(download_hub_file(name, "open_clip_config.json").read_text(encoding="utf-8"))
        except EntryNotFoundError:
            return None


def load_image_tower(name: str, model_config: dict[str, Any]) -> nn.Module:
    """Load the image encoder. Standard vision transformers need only timm, and others need open_clip."""
    vision = model_config["vision_cfg"]
    with loading_pretrained(name):
        with torch.device("meta"):  # skip the random initialization
            if set(vision) == PLAIN_VIT_KEYS and isinstance(vision["layers"], int):
                tower = VisionTransformer(
                    vision["image_size"],
                    vision["patch_size"],
                    num_classes=model_config["embed_dim"],
                    embed_dim=vision["width"],
                    depth=vision["layers"],
                    num_heads=vision["width"] // 64,
                    pre_norm=True,
                    norm_layer=partial(nn.LayerNorm, eps=1e-5),  # type: ignore[arg-type]
                    act_layer="quick_gelu" if model_config.get("quick_gelu") else "gelu",
                )
            elif "siglip" in vision.get("timm_model_name", "") and vision.get("timm_proj") == "none":
                tower = timm.create_model(vision["timm_model_name"], num_classes=0)  # type: ignore[assignment]
            else:
                tower = None
        if tower is None:
            return load_clip.__wrapped__(name).visual
        weights = safetensors.torch.load_file(download_hub_file(name, "open_clip_model.safetensors"))
        tower.load_state_dict(checkpoint_filter_fn(weights, tower), assign=True)
    return tower.float()


@cache
def load_clip(name: str) -> "CLIP":
    with require_extra("clip", f"Encoding text with {name}, or a tower that timm lacks,"):
        import open_clip
    with loading_pretrained(name):
        return open_clip.create_model(name).requires_grad_(False).eval()


@cache
def load_tokenizer(name: str) -> Callable[[list[str]], Tensor]:
    import open_clip

    with loading_pretrained(name):
        return open_clip.get_tokenizer(name)


@torch.no_grad()
def encode_text(name: str, prompts: Sequence[str]) -> Tensor:
    """Return unit-norm embeddings (len(prompts), D). CLIP truncates a prompt to 75 tokens."""
    return load_clip(name).encode_text(load_tokenizer(name)(list(prompts)), normalize=True)
