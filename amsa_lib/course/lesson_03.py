"""Lesson 03: its cluttered images, and its drawings of images and heat maps."""

import numpy as np
import torch
from matplotlib.colors import Normalize
from PIL import Image, ImageDraw
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from amsa_lib.practice.person import Painter
from amsa_lib.practice.scene import PROPS
from amsa_lib.visualization.drawing import make_grid, overlay_heat_map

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


def draw_heat_maps(image: Image.Image, maps: dict[str, np.ndarray], size: int = 224) -> Image.Image:
    """Overlay the square `image` with each of `maps`, scaled to its own range. The keys are the captions."""
    background = image.resize((size, size))
    panels = [overlay_heat_map(background, Normalize()(values)) for values in maps.values()]
    return make_grid(panels, list(maps), column_count=min(len(maps), 4))


def draw_images(images: Tensor, captions: list[str], column_count: int = 6, size: int = 150) -> Image.Image:
    """Draw `images` (N, 3, H, W), uint8 or from 0 to 1, each enlarged to `size` pixels square."""
    panels = [to_pil_image(image.cpu()).resize((size, size)) for image in images]
    return make_grid(panels, captions, column_count)


def create_center_map(height: int, width: int) -> np.ndarray:
    """Return the center-bias baseline: a Gaussian at the image's center."""
    y = np.linspace(-1, 1, height)[:, None]
    x = np.linspace(-1, 1, width)
    return np.exp(-2 * (x**2 + y**2))
