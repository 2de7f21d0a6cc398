"""Grad-CAM (Selvaraju et al., 2017, arxiv.org/abs/1610.02391) for all categories, from one forward pass."""

import math
from typing import cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from amsa_lib.explain.inputs import look_at
from amsa_lib.explain.layers import Trace, trace_encoder
from amsa_lib.explain.lazy_array import LazyArray
from amsa_lib.models.amsa import AMSA
from amsa_lib.models.heads import Features
from amsa_lib.utils.device import evaluation_mode
from amsa_lib.utils.image import ImageSource

MAX_ARRAY_SIZE = 125_000_000  # elements of float32


def grad_cam(
    model: AMSA, image: ImageSource, box: ArrayLike, branch: str = "context", method: str = "Grad-CAM"
) -> np.ndarray:
    """Compute where one branch finds evidence for each category.

    Args:
        model: An AMSA model.
        image: A path, a URL, a file's bytes, a PIL image or an array.
        box: The person's body box, as x1, y1, x2, y2.
        branch: "face", "body" or "context".
        method: "Grad-CAM", or for a backbone with a class token, such as CLIP's, "attention-value".

    Returns:
        Maps (K, H, W) of the image's size, each from 0 to 1. A map is zero outside the branch's region, and
        all zeros if the category has no positive evidence. Beyond 500 MB, the result is a LazyArray.
    """
    subject = look_at(model, image, box)
    subject.get_region(branch)  # validates the branch
    maps = compute_raw_cams(model, subject.inputs, branch, method=method).relu()
    shape = len(maps), subject.image.height, subject.image.width
    if math.prod(shape) <= MAX_ARRAY_SIZE:
        return subject.project_to_image(maps, branch)
    return cast(np.ndarray, LazyArray(shape, lambda k: subject.project_to_image(maps[[k]], branch)[0]))


@torch.no_grad()
def compute_raw_cams(
    model: AMSA,
    inputs: dict[str, Tensor],
    branch: str,
    features: Features | None = None,
    method: str = "Grad-CAM",
) -> Tensor:
    """Return the signed maps (K, h, w), before Grad-CAM's ReLU, at the branch's last layer.

    Args:
        model: An AMSA model.
        inputs: A batch of one, as in `PersonInputs.inputs`.
        branch: The branch to explain.
        features: The other branches' features, if they are already computed.
        method: As in `grad_cam`.
    """
    with evaluation_mode(model):
        other_branches = model.encoders.keys() - {branch}
        features = features or {name: model.encoders[name](inputs[name]) for name in other_branches}
        trace = trace_encoder(model.encoders[branch], inputs[branch], method)
        features = features | {branch: trace.embedding}
        if method == "Grad-CAM":
            return trace.compute_maps(compute_head_gradients(model, features, inputs["has_face"], branch))[0]
        return compute_attribution_maps(model, features, inputs["has_face"], branch, trace)


def compute_attribution_maps(
    model: AMSA, features: Features, has_face: Tensor, branch: str, trace: Trace
) -> Tensor:
    """Return maps (K, h, w) that are measured from the average image: each sums to the branch's share.

    The share is what the logit loses without the branch. A raw map's sum misses it by an offset, which is
    divided among the cells in proportion to the size of their contributions.
    """
    maps, sizes = trace.compute_maps(compute_head_gradients(model, features, has_face, branch))
    others = {name: features[name] for name in features if name != branch}
    logits_with_branch, _ = model.forward_subset(features, has_face)
    logits_without_branch, _ = model.forward_subset(others, has_face)
    [shares] = logits_with_branch - logits_without_branch
    weights = sizes / sizes.sum(dim=(1, 2), keepdim=True).clamp(min=1e-30)
    return maps + (shares - maps.sum(dim=(1, 2)))[:, None, None] * weights


def compute_head_gradients(model: AMSA, features: Features, has_face: Tensor, branch: str) -> Tensor:
    """Return the Jacobian (K, D) of one sample's logits with respect to a branch's features."""
    category_count = len(model.categories)
    with torch.inference_mode(False), torch.enable_grad(), evaluation_mode(model):
        copies = {name: values.detach().repeat(category_count, 1) for name, values in features.items()}
        copies[branch].requires_grad_()
        logits, _ = model.forward_subset(copies, has_face.repeat(category_count))
        return torch.autograd.grad(logits.diagonal().sum(), copies[branch], materialize_grads=True)[0]
