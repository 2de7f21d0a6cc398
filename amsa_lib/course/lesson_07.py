"""Lesson 07: staged scenes."""

from collections.abc import Collection, Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from amsa_lib.errors import check_choice
from amsa_lib.practice.person import BODY_CUES, FACE_CUES, Painter, draw_person
from amsa_lib.practice.scene import (
    COLUMN_CENTERS,
    PROPS,
    SUPERSAMPLING,
    Box,
    convert_to_image_box,
    draw_background,
)
from amsa_lib.visualization.drawing import draw_boxes, make_grid

LEFT, CENTER, RIGHT = COLUMN_CENTERS
PROP_CENTERS = {  # (x, y), all outside the body box
    "Anticipation": (LEFT, 64),
    "Peace": (CENTER, 64),
    "Affection": (RIGHT, 64),
    "Fear": (RIGHT, 64),
    "Pleasure": (LEFT, 248),
    "Esteem": (RIGHT, 248),
}


def draw_staged_scene(
    labels: Collection[str], seed: int = 0, is_face_visible: bool = True
) -> tuple[Image.Image, Box]:
    """Draw one person with the cue of each of `labels`, and return the image and the body box.

    Args:
        labels: Categories in `PLANTED`. The props of Affection and Fear have the same position, and overlap.
        seed: Determines the background and the person's appearance, whatever the labels.
        is_face_visible: If False, a hat occludes the face.
    """
    for name in labels:
        check_choice("label", name, [*FACE_CUES, *BODY_CUES, *PROPS])
    rng = np.random.default_rng(seed)
    canvas = draw_background(rng)
    painter = Painter(ImageDraw.Draw(canvas, "RGBA"), scale=SUPERSAMPLING)
    for name, draw_prop in PROPS.items():
        if name in labels:
            draw_prop(painter.move_origin(*PROP_CENTERS[name], 1.17))
    painter = painter.move_origin(CENTER, 328, 0.95)
    bounds = draw_person(painter, labels, is_face_visible, rng)
    image = canvas.reduce(SUPERSAMPLING).filter(ImageFilter.BoxBlur(0.3))
    return image, convert_to_image_box(painter, bounds)


def draw_scene_grid(scenes: Mapping[str, tuple[Image.Image, Box]]) -> Image.Image:
    """Draw each of `scenes` at half size with its body box, below its key."""
    images = [draw_boxes(image, box).reduce(2) for image, box in scenes.values()]
    return make_grid(images, list(scenes))
