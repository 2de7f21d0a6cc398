"""Augmentation of a whole batch, on the model's device: a horizontal flip and color jitter."""

import torch
from torch import Tensor

from amsa_lib.constants import BRANCHES, LUMA
from amsa_lib.datasets.dataset import Batch
from amsa_lib.utils.device import apply_to_unique

JITTER = 0.4


def augment_batch(batch: Batch) -> Batch:
    """Augment the crops, but not cached features. People of one image keep a common context crop."""
    batch = dict(batch)
    for branch in BRANCHES:
        if batch[branch].ndim == 4 and batch[branch].numel():
            batch[branch] = apply_to_unique(augment_images, batch[branch])
    return batch


def augment_images(images: Tensor) -> Tensor:
    """Apply a random horizontal flip and color jitter to uint8 `images` (N, 3, H, W)."""
    is_flipped = torch.rand(len(images), 1, 1, 1) < 0.5
    factors = torch.empty(3, len(images), 1, 1).uniform_(1 - JITTER, 1 + JITTER)
    images = torch.where(is_flipped.to(images.device), images.flip(3), images)
    return adjust_colors(images, *factors.to(images.device))


def adjust_colors(images: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor) -> Tensor:
    """Apply three factors (N, 1, 1) to uint8 `images`. Together they are one affine map of the RGB values."""
    luma = torch.tensor(LUMA, device=images.device)
    identity = torch.eye(3, device=images.device)
    colors = images.flatten(2).float()  # (N, 3, H * W)
    mean_gray = colors.mean(dim=2) @ luma  # (N,)
    matrix = brightness * contrast * (saturation * identity + (1 - saturation) * luma)  # (N, 3, 3)
    offset = brightness * (1 - contrast) * mean_gray[:, None, None]
    adjusted = torch.baddbmm(offset + 0.5, matrix, colors)  # the 0.5 makes the conversion to uint8 round
    return adjusted.clamp_(0, 255).to(torch.uint8).view(images.shape)
