"""Draw on images with Pillow, which is fast enough for a widget's slider."""

import math
from collections.abc import Sequence
from functools import cache

import matplotlib
import numpy as np
from anyascii import anyascii
from matplotlib.font_manager import findfont, get_font
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from amsa_lib.visualization.style import BODY_COLOR, COLORMAP, TEXT_COLOR

OVERLAY_ALPHA = 0.55


@cache
def load_font(size: int = 14) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(findfont("DejaVu Sans"), size)


def transliterate_text(text: str) -> str:
    """Transliterate `text` to ASCII if the font lacks any of its characters, as for Chinese or Hindi."""
    font = get_font(findfont("DejaVu Sans"))
    is_supported = all(character.isspace() or font.get_char_index(ord(character)) for character in text)
    return text if is_supported else anyascii(text)


def draw_label(
    image: Image.Image, x: float, y: float, text: str, color: str = TEXT_COLOR, font_size: int = 14
) -> None:
    """Draw white `text` on a rectangle of `color`, in place. The position is clamped to the image."""
    draw = ImageDraw.Draw(image)
    *_, width, height = draw.textbbox((0, 0), text, load_font(font_size))
    x = max(min(x, image.width - width - 8), 0)
    y = max(min(y, image.height - height - 6), 0)
    draw.rectangle((x, y, x + width + 8, y + height + 6), color)
    draw.text((x + 4, y + 2), text, "white", load_font(font_size))


def draw_boxes(
    image: Image.Image, boxes: ArrayLike, color: str = BODY_COLOR, labels: Sequence[str] = (), width: int = 3
) -> Image.Image:
    """Return a copy of `image` with `boxes` (N, 4). The first boxes get `labels` above them."""
    image = image.copy()
    corners = np.asarray(boxes, float).reshape(-1, 4).tolist()
    draw = ImageDraw.Draw(image)
    for box in corners:
        draw.rectangle(box, outline=color, width=width)
    font_size = max(13, max(image.size) // 60)
    for (x, y, _, _), label in zip(corners, labels, strict=False):
        draw_label(image, x, y - (font_size + 4) * (label.count("\n") + 1), label, color, font_size)
    return image


def overlay_heat_map(image: Image.Image, heat_map: np.ndarray) -> Image.Image:
    """Blend `image` with a map of any size, from 0 to 1. A map of zeros gets a label that says so."""
    levels = Image.fromarray((255 * heat_map).astype(np.uint8)).resize(image.size, Image.Resampling.BILINEAR)
    levels.putpalette(matplotlib.colormaps[COLORMAP](np.arange(256), bytes=True)[:, :3].tobytes())
    blended = Image.blend(image, levels.convert("RGB"), OVERLAY_ALPHA)
    if not heat_map.any():
        draw_label(blended, 0, 0, "no positive\nevidence")
    return blended


def make_grid(
    images: Sequence[Image.Image], captions: Sequence[str] = (), column_count: int | None = None
) -> Image.Image:
    """Arrange `images` on white, each below its caption. By default they form one row."""
    column_count = column_count or len(images)
    padding = 10
    caption_height = 19 * max((caption.count("\n") + 1 for caption in captions), default=0)
    cell_width = max(image.width for image in images) + padding
    cell_height = max(image.height for image in images) + caption_height + padding
    row_count = math.ceil(len(images) / column_count)
    grid = Image.new("RGB", (column_count * cell_width + padding, row_count * cell_height + padding), "white")
    draw = ImageDraw.Draw(grid)
    for index, image in enumerate(images):
        row, column = divmod(index, column_count)
        x = padding + column * cell_width
        y = padding + row * cell_height
        grid.paste(image, (x, y + caption_height))
        if index < len(captions):
            draw.text((x, y - 2), transliterate_text(captions[index]), TEXT_COLOR, load_font())
    grid.info["alt"] = "; ".join(captions)
    return grid


def add_title(image: Image.Image, title: str) -> Image.Image:
    """Return `image` below one line of text."""
    title = transliterate_text(title)
    width = max(image.width, round(load_font(16).getlength(title)) + 20)
    canvas = Image.new("RGB", (width, image.height + 30), "white")
    canvas.paste(image, (0, 30))
    ImageDraw.Draw(canvas).text((10, 6), title, TEXT_COLOR, load_font(16))
    canvas.info["alt"] = title
    return canvas
