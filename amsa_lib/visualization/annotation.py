"""Draw a prediction table on its image, with captions that cover neither a face nor each other."""

import math
from functools import partial

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from amsa_lib.constants import BOX, FACE_BOX
from amsa_lib.ops.boxes import box_area, box_intersection, compute_centers, compute_sizes
from amsa_lib.utils.image import resize_to_fit
from amsa_lib.visualization.drawing import draw_boxes, draw_label, load_font, transliterate_text
from amsa_lib.visualization.style import BODY_COLOR, TEXT_COLOR

# the longer side is scaled into this range
MIN_SIDE = 480
MAX_SIDE = 1600
LABEL_COUNT = 3
MAX_CAPTIONED_PEOPLE = 8  # a larger group gets numbers, and a legend
MIN_CAPTIONED_AREA = 0.02  # of a video frame, in which the number of people changes
CAPTION_MARGINS = np.array([-2, -2, 2, 2])
GRID_STEP = 6  # pixels between the candidate positions of a caption


def annotate_image(image: Image.Image, table: pd.DataFrame, add_legend: bool = True) -> Image.Image:
    """Draw each person's box, number and first three labels.

    Args:
        image: The image that was passed to `predict`.
        table: The result of `predict`.
        add_legend: List the labels that do not fit below the image. This changes its height.
    """
    side: int = min(max(*image.size, MIN_SIDE), MAX_SIDE)
    resized, scale = resize_to_fit(image, side, side)
    boxes = scale * table[BOX].to_numpy(float)
    heads = estimate_heads(boxes, scale * table[FACE_BOX].to_numpy(float))
    canvas = draw_boxes(resized, boxes, width=max(2, side // 400))
    font_size = max(13, side // 60)
    if add_legend:
        has_caption = np.full(len(table), len(table) <= MAX_CAPTIONED_PEOPLE)
    else:
        has_caption = box_area(boxes) >= MIN_CAPTIONED_AREA * canvas.width * canvas.height

    occupied = list(heads)
    legend = []
    for index, (number, labels) in enumerate(table[["person", "labels"]].values):
        labels = list(map(transliterate_text, labels[:LABEL_COUNT]))
        draw_text = partial(draw_caption, canvas, font_size, heads[index], occupied)
        if not (has_caption[index] and draw_text(f"{number} " + "\n".join(labels))):
            draw_text(str(number))
            legend.append(f"{number}  {', '.join(labels)}")
    if legend and add_legend:
        canvas = append_legend(canvas, legend, min(font_size, 18))
    canvas.info["alt"] = "An image with a numbered box around each person, and the predicted labels"
    return canvas


def draw_caption(
    image: Image.Image, font_size: int, head: np.ndarray, occupied: list[np.ndarray], text: str
) -> bool:
    """Draw `text` with a line to `head`, and add its box to `occupied`. Return False if it fits nowhere."""
    box = place_caption(image, text, font_size, head, np.array(occupied))
    if box is None:
        return False
    start = np.clip(compute_centers(head), box[:2], box[2:])  # the caption's point nearest to the head
    end = np.clip(start, head[:2], head[2:])
    ImageDraw.Draw(image).line([*start, *end], BODY_COLOR, 2)
    draw_label(image, box[0], box[1], text, BODY_COLOR, font_size)
    occupied.append(box + CAPTION_MARGINS)
    return True


def estimate_heads(boxes: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return `faces`, with the top center of the body box where there is no face."""
    center: np.ndarray = compute_centers(boxes)[:, 0]
    half_side: np.ndarray = compute_sizes(boxes).min(axis=1) / 4
    estimates = np.c_[center - half_side, boxes[:, 1], center + half_side, boxes[:, 1] + 2 * half_side]
    return np.where(np.isnan(faces), estimates, faces)


def place_caption(
    image: Image.Image, text: str, font_size: int, head: np.ndarray, occupied: np.ndarray
) -> np.ndarray | None:
    """Return the free box for `text` that is nearest to the point above `head`, or None if there is none."""
    *_, width, height = ImageDraw.Draw(image).textbbox((0, 0), text, load_font(font_size))
    size: np.ndarray = np.array([width + 9, height + 7])
    max_x, max_y = (image.size - size).tolist()
    x, y = np.meshgrid(range(0, max_x + 1, GRID_STEP), range(0, max_y + 1, GRID_STEP))
    corners: np.ndarray = np.stack([x.ravel(), y.ravel()], axis=1)
    target: np.ndarray = np.array([compute_centers(head)[0], head[1] - size[1] / 2])
    gaps_before: np.ndarray = head[:2] - size - corners  # to the head, in x and y
    gaps_after: np.ndarray = corners - head[2:]
    gaps: np.ndarray = np.maximum(gaps_before, gaps_after)
    offsets: np.ndarray = corners + size / 2 - target
    distances: np.ndarray = np.linalg.norm(offsets, axis=1)
    costs: np.ndarray = 4 * gaps.clip(min=0).sum(axis=1) + distances
    candidates = np.hstack([corners, corners + size])[costs.argsort()]
    for start in range(0, len(candidates), 1000):  # in chunks, as one of the nearest is usually free
        chunk = candidates[start : start + 1000]
        is_occupied = box_intersection(chunk, occupied).any(axis=1)
        if not is_occupied.all():
            return chunk[is_occupied.argmin()]
    return None


def append_legend(image: Image.Image, lines: list[str], font_size: int) -> Image.Image:
    font = load_font(font_size)
    line_height = font_size + 6
    column_width = round(max(map(font.getlength, lines))) + 20
    row_count = math.ceil(len(lines) / max(image.width // column_width, 1))
    size = max(image.width, column_width), image.height + row_count * line_height + 12
    canvas = Image.new("RGB", size, "white")
    canvas.paste(image)
    for index, line in enumerate(lines):
        column, row = divmod(index, row_count)
        position = 8 + column * column_width, image.height + 6 + row * line_height
        ImageDraw.Draw(canvas).text(position, line, TEXT_COLOR, font)
    return canvas
