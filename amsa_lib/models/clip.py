"""Image-text models in open_clip's format: CLIP (Radford et al., 2021, arxiv.org/abs/2103.00020), SigLIP."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import pandas as pd
import safetensors.torch
import timm
import torch
import torch.nn.functional as F
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
from torch import Tensor, nn

from amsa_lib.constants import DATA_DIRECTORY
from amsa_lib.errors import AmsaError, require_extra
from amsa_lib.utils.cache import FileCache
from amsa_lib.utils.hashing import hash_values
from amsa_lib.utils.hub import HUB_PREFIX, download_hub_file, translate_hub_errors

if TYPE_CHECKING:
    from open_clip import CLIP

WEIGHTS_FILE = "open_clip_model.safetensors"
PLAIN_VIT_KEYS = {"image_size", "layers", "width", "patch_size"}

CACHE_VERSION = 1
PROMPTS = pd.read_csv(DATA_DIRECTORY / "prompts.csv", index_col=0).T.to_dict("list")  # by EMOTIC category


def read_clip_config(name: str) -> dict[str, Any] | None:
    """Return the open_clip_config.json of backbone `name`, or None if it is not an image-text model."""
    if not name.startswith(HUB_PREFIX):
        return None
    with translate_hub_errors(name):
        path = download_hub_file(name, "open_clip_config.json")
    return json.loads(path.read_bytes()) if path else None


def load_image_tower(name: str, model_config: dict[str, Any]) -> nn.Module:
    """Load the image encoder. Standard vision transformers need only timm, and others need open_clip."""
    vision = model_config["vision_cfg"]
    with translate_hub_errors(name):
        path = download_hub_file(name, WEIGHTS_FILE)
        if not path:
            raise AmsaError(f"{name} has no {WEIGHTS_FILE}, and pickled weights are never loaded.")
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
        tower.load_state_dict(checkpoint_filter_fn(safetensors.torch.load_file(path), tower), assign=True)
    return tower.float()


@cache
def load_clip(name: str) -> "CLIP":
    with require_extra("clip", f"Encoding text with {name}, or a tower that timm lacks,"):
        import open_clip
    with translate_hub_errors(name):
        return open_clip.create_model(name).requires_grad_(False).eval()


@cache
def load_tokenizer(name: str) -> Callable[[list[str]], Tensor]:
    import open_clip

    with translate_hub_errors(name):
        return open_clip.get_tokenizer(name)


@torch.no_grad()
def encode_text(name: str, prompts: Sequence[str]) -> Tensor:
    """Return unit-norm embeddings (len(prompts), D). CLIP truncates a prompt to 75 tokens."""
    return load_clip(name).encode_text(load_tokenizer(name)(list(prompts)), normalize=True)


def build_prompts(category: str, description: str | None = None) -> list[str]:
    """Return the prompts of a category: from its `description`, or else from its name and PROMPTS."""
    if description:
        return [f"a photo of a person who is {description}"]
    name = category.lower().replace("/", " or ").replace("_", " ")
    phrases = PROMPTS.get(category.title(), [name])
    return [f"a photo of a person feeling {name}"] + [
        f"a photo of a person who is {text}" for text in phrases
    ]


def embed_category(backbone: str, category: str, description: str | None = None) -> Tensor:
    """Return the mean embedding (D,) of a category's prompts, cached on disk."""
    prompts = build_prompts(category, description)

    def serialize_embedding() -> bytes:
        return encode_text(backbone, prompts).mean(dim=0).numpy().tobytes()

    key = hash_values(CACHE_VERSION, backbone, prompts)
    content = FileCache("prompts").get_or_compute(key, serialize_embedding)
    return torch.frombuffer(bytearray(content), dtype=torch.float32)


def compute_text_weights(
    backbone: str, categories: Sequence[str], descriptions: Mapping[str, str] | None = None
) -> Tensor:
    """Return zero-shot classifier weights (K, D): the category embeddings, centered and normalized."""
    descriptions = descriptions or {}
    embeddings = torch.stack([embed_category(backbone, name, descriptions.get(name)) for name in categories])
    center = embeddings.mean(dim=0) if len(categories) > 1 else embed_category(backbone, "neutral")
    return F.normalize(embeddings - center, dim=1)
