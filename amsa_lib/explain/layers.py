"""Trace an encoder once, so that the heat maps of all categories share one forward pass."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.models.encoder import Encoder

MAX_LAYER_COUNT = 4


class Trace(NamedTuple):
    """One forward pass of an encoder, from which any number of maps can be computed."""

    embedding: Tensor  # (1, D)
    # The logits' Jacobian (K, D) -> signed maps (K, h, w), and the size of each cell's contribution.
    compute_maps: Callable[[Tensor], tuple[Tensor, Tensor]]


@torch.inference_mode(False)
def backpropagate(embedding: Tensor, tensor: Tensor, jacobian: Tensor) -> Tensor:
    """Return the K logits' gradients (K, *tensor.shape), given their `jacobian` (K, D) at `embedding`."""
    vectors = jacobian[:, None]
    return torch.autograd.grad(embedding, tensor, vectors, retain_graph=True, is_grads_batched=True)[0]


def find_target_layers(backbone: nn.Module) -> dict[str, nn.Module]:
    """Return the last stages of a timm backbone by name, from early to late."""
    modules = dict(backbone.named_modules())
    names = [stage["module"] for stage in getattr(backbone, "feature_info", [])]
    if hasattr(backbone, "num_prefix_tokens"):
        # A transformer's patch tokens reach the class token through attention, so use each block's input.
        stride = max(len(names) // MAX_LAYER_COUNT, 1)
        names = [f"{name}.norm1" for name in reversed(names[::-stride])]
    names = names[-MAX_LAYER_COUNT:]
    if {"conv_head", "bn2"} <= modules.keys():  # EfficientNet has one more convolution before pooling
        names.append("bn2")
    layers = {name: modules[name] for name in names if name in modules}
    if not layers or type(backbone).__name__ == "PoolingVisionTransformer":  # whose stages return tuples
        raise AmsaError(f"Heat maps require stages that return feature maps, got {type(backbone).__name__}.")
    return layers


def reshape_to_feature_map(activations: Tensor, backbone: nn.Module) -> Tensor:
    """Convert a layer's output from tokens (N, L, C) or from (N, H, W, C) to (N, C, H, W)."""
    if activations.ndim == 3:
        token_count = activations.shape[1]
        patch_counts = token_count - getattr(backbone, "num_prefix_tokens", 0), token_count
        side = next((math.isqrt(n) for n in patch_counts if math.isqrt(n) ** 2 == n), None)
        if side is None:
            raise AmsaError(f"Heat maps require a square grid of patches, got {token_count} tokens.")
        return activations[:, -(side**2) :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    return activations.permute(0, 3, 1, 2) if getattr(backbone, "output_fmt", "") == "NHWC" else activations


def has_class_token(backbone: nn.Module) -> bool:
    """Whether `backbone` is a standard timm transformer with class-token pooling."""
    if type(backbone) is not VisionTransformer or backbone.global_pool != "token" or len(backbone.blocks) < 2:
        return False
    block = backbone.blocks[-1]
    return type(block) is Block and isinstance(block.attn.q_norm, nn.Identity)


def trace_transformer(encoder: Encoder, image: Tensor, method: str) -> Trace:
    """Run an encoder whose backbone satisfies `has_class_token` on `image` (1, 3, size, size).

    `method` is "Grad-CAM", at the last block's first layer norm, or "attention-value": each patch's value
    vector, times the class token's attention to it, projected on the logit's gradient.
    """
    vit: Any = encoder.backbone
    block = vit.blocks[-1]
    attention = block.attn
    prefix_count = vit.num_prefix_tokens
    patches = vit.patch_embed(encoder.normalize(image))
    [tokens] = vit.blocks[:-1](vit.norm_pre(vit._pos_embed(patches)))  # (L, C): the last block's input
    activations = block.norm1(tokens)  # (L, C)
    qkv = attention.qkv(activations)  # (L, 3 * C)

    with torch.enable_grad():
        # Grad-CAM needs the gradient summed over the patches: that of one offset added to all of them.
        offset = torch.zeros_like(activations[0], requires_grad=True)
        qkv = torch.cat([qkv[:prefix_count], qkv[prefix_count:] + F.linear(offset, attention.qkv.weight)])
        queries, keys, values = qkv.unflatten(1, (3, attention.num_heads, -1)).unbind(1)  # (L, heads, d)
        weights = (attention.scale * torch.einsum("hd,lhd->lh", queries[0], keys)).softmax(dim=0)
        attended = torch.einsum("lh,lhd->hd", weights, values)
        class_token = tokens[0] + block.ls1(attention.proj(attended.flatten()))
        class_token = class_token + block.ls2(block.mlp(block.norm2(class_token)))
        embedding = vit.forward_head(vit.norm(class_token)[None, None])
        embedding = F.normalize(embedding) if encoder.is_clip else embedding

    def compute_maps(jacobian: Tensor) -> tuple[Tensor, Tensor]:
        if method == "Grad-CAM":
            gradients = backpropagate(embedding, offset, jacobian) / (len(tokens) - prefix_count)
            parts = (gradients @ activations.T)[:, None]
        else:  # a token with an outlying norm stores global information, and says nothing about its patch
            is_local = tokens.norm(dim=1) < 2 * tokens.norm(dim=1).median()
            gradients = backpropagate(embedding, attended, jacobian)
            parts = torch.einsum("khd,lh,lhd->khl", gradients, weights, values) * is_local
        parts = parts[..., prefix_count:].unflatten(2, vit.patch_embed.dynamic_feat_size(image.shape[2:]))
        return parts.detach().sum(dim=1), parts.detach().abs().sum(dim=1)

    return Trace(embedding.detach(), compute_maps)


@torch.inference_mode(False)
@torch.no_grad()
def trace_encoder(encoder: Encoder, image: Tensor, method: str = "Grad-CAM") -> Trace:
    """Run `encoder` once on `image` (1, 3, size, size), and keep the graph after its last layer."""
    check_choice("method", method, sorted({"Grad-CAM", select_best_method(encoder)}))
    if has_class_token(encoder.backbone):
        return trace_transformer(encoder, image, method)
    activations = []

    def start_graph(layer: nn.Module, arguments: object, output: Tensor) -> Tensor:
        torch.set_grad_enabled(True)  # restored by the enclosing no_grad
        activations.append(output.detach().requires_grad_())
        return activations[0].clone()

    *_, layer = find_target_layers(encoder.backbone).values()
    with layer.register_forward_hook(start_graph), torch.no_grad():
        embedding = encoder.embed(encoder.normalize(image))

    def compute_maps(jacobian: Tensor) -> tuple[Tensor, Tensor]:
        gradients = backpropagate(embedding, activations[0], jacobian)[:, 0]
        weights = reshape_to_feature_map(gradients, encoder.backbone).mean(dim=(2, 3))  # (K, C)
        feature_map = reshape_to_feature_map(activations[0].detach(), encoder.backbone)[0]  # (C, h, w)
        maps = torch.einsum("kc,chw->khw", weights, feature_map)
        return maps, torch.ones_like(maps)  # average pooling weights all cells equally

    return Trace(embedding.detach(), compute_maps)


def select_best_method(encoder: Encoder) -> str:
    """Return the most faithful method for this backbone. "Grad-CAM" works with any."""
    return "attention-value" if has_class_token(encoder.backbone) else "Grad-CAM"
