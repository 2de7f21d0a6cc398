"""Lesson 03: its cluttered images, their display, and the center baseline of heat maps."""

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from amsa_lib.practice.person import Painter
from amsa_lib.practice.scene import PROPS
from amsa_lib.visualization.drawing import make_grid

OBJECT_NAMES = [draw_prop.__name__.removeprefix("draw_").replace("_", " ") for draw_prop in PROPS.values()]


def draw_cluttered_images(image_count: int, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Draw one of the practice set's six objects in each image, among 30 random fragments of them.

    Returns:
        Images (N, 3, 64, 64) from 0 to 1, indices (N,) into OBJECT_NAMES, and object masks (N, 64, 64).
    """
    sprites = []  # each is 24 pixels square
    for draw_prop in PROPS.values():
        sprite = Image.new("RGBA", (96, 96))
        draw_prop(Painter(ImageDraw.Draw(sprite), 48, 48, 0.95))
        sprites.append(sprite.reduce(4))

    rng = np.random.default_rng(seed)
    labels = rng.integers(len(sprites), size=image_count)
    masks = torch.zeros(image_count, 64, 64, dtype=torch.bool)
    images = []
    for label, mask in zip(labels, masks, strict=True):
        canvas = Image.new("RGBA", (64, 64), "black")
        probabilities = rng.dirichlet([0.5] * len(sprites))  # a few objects supply most of the fragments
        for index in rng.choice(len(sprites), 30, p=probabilities):
            x, y, left, top = rng.integers([0, 0, 2, 2], [56, 56, 15, 15]).tolist()
            canvas.alpha_composite(sprites[index], (x, y), (left, top, left + 8, top + 8))

        x, y = rng.integers(41, size=2).tolist()
        canvas.paste("black", (x, y, x + 24, y + 24))
        canvas.alpha_composite(sprites[label], (x, y))
        mask[y : y + 24, x : x + 24] = True
        images.append(canvas.convert("RGB"))
    pixels = torch.tensor(np.stack(images)).permute(0, 3, 1, 2)
    return pixels / 255, torch.tensor(labels), masks


def draw_images(images: Tensor, captions: list[str]) -> Image.Image:
    """Draw `images` (N, 3, H, W), from 0 to 1, enlarged and in rows of six."""
    panels = [to_pil_image(image).resize((150, 150)) for image in images]
    return make_grid(panels, captions, 6)


def create_center_map(size: int) -> Tensor:
    """Return the center-bias baseline (size, size): a Gaussian at the image's center."""
    profile = torch.exp(-2 * torch.linspace(-1, 1, size) ** 2)
    return profile.outer(profile)
