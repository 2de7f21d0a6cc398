"""Lesson 07: staged scenes."""

from collections.abc import Collection, Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from amsa_lib.errors import check_choice
from amsa_lib.practice import scene as practice_scene
from amsa_lib.practice.person import BODY_CUES, FACE_CUES, Painter, draw_person
from amsa_lib.practice.scene import COLUMN_CENTERS, PROPS, SUPERSAMPLING, Box
from amsa_lib.visualization.drawing import draw_boxes, make_grid

PROP_CENTERS = {  # all outside the body box
    "Anticipation": (COLUMN_CENTERS[0], 64),
    "Peace": (COLUMN_CENTERS[1], 64),
    "Affection": (COLUMN_CENTERS[2], 64),
    "Fear": (COLUMN_CENTERS[2], 64),
    "Pleasure": (COLUMN_CENTERS[0], 248),
    "Esteem": (COLUMN_CENTERS[2], 248),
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
    canvas = practice_scene.draw_background(rng)
    painter = Painter(ImageDraw.Draw(canvas, "RGBA"), scale=SUPERSAMPLING)
    for name, draw_prop in PROPS.items():
        if name in labels:
            draw_prop(painter.move_origin(*PROP_CENTERS[name], 1.17))
    painter = painter.move_origin(COLUMN_CENTERS[1], 328, 0.95)
    box = practice_scene.convert_to_image_box(painter, draw_person(painter, labels, is_face_visible, rng))
    return canvas.reduce(SUPERSAMPLING).filter(ImageFilter.BoxBlur(0.3)), box


def draw_ambiguous_scenes(seed: int = 0) -> dict[str, tuple[Image.Image, Box]]:
    """Return an image and a body box for each of four labels. Only a prop outside the box shows the label."""
    labels = "Anticipation", "Pleasure", "Peace", "Affection"
    return {name: draw_staged_scene([name], seed) for name in labels}


def draw_scene_grid(scenes: Mapping[str, tuple[Image.Image, Box]]) -> Image.Image:
    """Draw each of `scenes` at half size with its body box, below its key."""
    return make_grid([draw_boxes(image, box).reduce(2) for image, box in scenes.values()], list(scenes))
