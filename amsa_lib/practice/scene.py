"""Generate one practice image: a background, props and people, with the cause of each label."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from amsa_lib.constants import CATEGORIES
from amsa_lib.practice.person import BODY_CUES, FACE_CUES, HEAD_BOX, Painter, draw_person

WIDTH = 432
HEIGHT = 336
SUPERSAMPLING = 2
COLUMN_CENTERS = [72, 216, 360]
BACKGROUND_COLORS = [  # sky, horizon, far hills, near ground
    ("#7fbbea", "#e3f2fb", "#9cc99a", "#7fb77e"),
    ("#f0ae8c", "#fdebcf", "#c9b184", "#b3ad70"),
    ("#8fd0e3", "#f0f8f4", "#6fb6cf", "#ecd9a8"),
    ("#aab4e6", "#f7e4ec", "#a3b8b4", "#93b395"),
]

type Box = tuple[float, ...]


def draw_hot_air_balloon(painter: Painter) -> None:
    painter.draw_polygon([(-33, 6), (33, 6), (10, 30), (-10, 30)], "#d1495b")
    for radius, color in [(44, "#d1495b"), (31, "#fcbf49"), (18, "#00798c"), (6, "#fff3d6")]:
        painter.draw_ellipse(0, -14, radius, 36, color)
    for side in (-1, 1):
        painter.draw_line([(10 * side, 30), (8 * side, 39)], 1.5, "#4a3524")
    painter.draw_rectangle(-11, 38, 11, 50, "#8a5a33", 3)


def draw_rainbow(painter: Painter) -> None:
    for band, color in enumerate(["#e4572e", "#f9a03f", "#f7e15b", "#5bb974", "#4c8fe0", "#8562c6"]):
        painter.draw_arc(0, 30, 48 - 6 * band, 76 - 6 * band, 6.6, color)
    for x in (-40, -26, 26, 40):
        painter.draw_ellipse(x, 35, 11, 12, "white")


def draw_heart(painter: Painter) -> None:
    for side in (-1, 1):
        painter.draw_ellipse(23 * side, -19, 26, 27, "#ec4c84")
    painter.draw_polygon([(-44, -3), (0, -19), (44, -3), (0, 48)], "#ec4c84")
    painter.draw_ellipse(-27, -27, 8, 6, "#fbc3d6")


def draw_thunderstorm(painter: Painter) -> None:
    for x in (-38, -25, 25, 38):
        painter.draw_line([(x, 14), (x - 5, 40)], 2.5, "#3d6fb6")
    painter.draw_polygon([(-2, -4), (17, -4), (6, 17), (17, 17), (-10, 50), (-3, 26), (-14, 26)], "#ffd23f")
    for x, y, radius in [(-30, -12, 19), (-8, -25, 24), (18, -20, 21), (33, -9, 16), (2, -8, 16)]:
        painter.draw_ellipse(x, y, radius, radius, "#414759")


def draw_cake(painter: Painter) -> None:
    painter.draw_ellipse(0, 43, 50, 7, "#f4f1ea")
    for half_width, top, bottom in [(42, 10, 43), (29, -20, 10)]:
        painter.draw_rectangle(-half_width, top, half_width, bottom, "#7b4a32", 4)
        painter.draw_rectangle(-half_width, top, half_width, top + 9, "#ffd6e0", 4)
        for x in range(-half_width + 7, half_width, 14):
            painter.draw_ellipse(x, top + 9, 7, 6, "#ffd6e0")
            painter.draw_ellipse(x, top + 23, 2.5, 2.5, "white")
    for x in (-17, 0, 17):
        painter.draw_rectangle(x - 2, -38, x + 2, -20, "#4c8fe0")
        painter.draw_ellipse(x, -44, 3.5, 6, "#ffb627")


def draw_trophy(painter: Painter) -> None:
    for side in (-1, 1):
        handle = [(30, -40), (46, -38), (43, -18), (22, -6)]
        painter.draw_line([(x * side, y) for x, y in handle], 5, "#d99a1c")
    painter.draw_rectangle(-6, 0, 6, 30, "#d99a1c")
    painter.draw_sector(0, -47, 36, 58, 0, 180, "#f6c231")
    painter.draw_ellipse(-16, -28, 4, 13, "#fff0b3")
    painter.draw_rectangle(-32, 28, 32, 50, "#4a3524", 3)
    painter.draw_rectangle(-15, 35, 15, 43, "#f6c231")


SKY_PROPS = {
    "Anticipation": draw_hot_air_balloon,
    "Peace": draw_rainbow,
    "Affection": draw_heart,
    "Fear": draw_thunderstorm,
}
GROUND_PROPS = {"Pleasure": draw_cake, "Esteem": draw_trophy}
PROPS = SKY_PROPS | GROUND_PROPS


@dataclass
class Person:
    box: Box
    labels: list[str]
    is_face_visible: bool
    causes: dict[str, Box]  # the box that shows each visible label


def draw_scene(rates: dict[str, float], rng: np.random.Generator) -> tuple[Image.Image, list[Person]]:
    """Draw one or two people. Each label is sampled independently, with its probability in `rates`."""
    canvas = draw_background(rng)
    painter = Painter(ImageDraw.Draw(canvas, "RGBA"), scale=SUPERSAMPLING)
    sky_columns, ground_columns = (rng.permutation(COLUMN_CENTERS).tolist() for _ in range(2))
    person_columns = [ground_columns.pop() for _ in range(1 + (rng.random() < 0.35))]

    prop_boxes = {}
    for name, draw_prop in PROPS.items():
        free_columns, y = (sky_columns, 64) if name in SKY_PROPS else (ground_columns, 248)
        if rng.random() < rates[name] and free_columns:
            origin = free_columns.pop() + rng.uniform(-6, 6), y + rng.uniform(-3, 3)
            local_painter = painter.move_origin(*origin, rng.uniform(1.12, 1.22))
            draw_prop(local_painter)
            prop_boxes[name] = convert_to_image_box(local_painter, (-50, -50, 50, 50))

    people = []
    for x in person_columns:
        person_labels = [name for name in CATEGORIES if name not in PROPS and rng.random() < rates[name]]
        is_face_visible = bool(rng.random() < 2 / 3)
        origin = x + rng.uniform(-8, 8), rng.uniform(322, 332)
        local_painter = painter.move_origin(*origin, rng.uniform(0.85, 1.0))
        local_box = draw_person(local_painter, person_labels, is_face_visible, rng)
        box = convert_to_image_box(local_painter, local_box)
        causes = prop_boxes | {name: box for name in person_labels if name in BODY_CUES}
        face_labels = [name for name in person_labels if name in FACE_CUES and is_face_visible]
        causes |= dict.fromkeys(face_labels, convert_to_image_box(local_painter, HEAD_BOX))
        people.append(Person(box, sorted([*person_labels, *prop_boxes]), is_face_visible, causes))
    return canvas.reduce(SUPERSAMPLING).filter(ImageFilter.BoxBlur(0.3)), people


def draw_background(rng: np.random.Generator) -> Image.Image:
    top, horizon, far, near = BACKGROUND_COLORS[rng.integers(len(BACKGROUND_COLORS))]
    sky = Image.new("RGB", (1, 2), horizon)
    sky.paste(top, (0, 0, 1, 1))
    size = WIDTH * SUPERSAMPLING, HEIGHT * SUPERSAMPLING
    canvas = sky.resize((1, size[1]), Image.Resampling.BILINEAR).resize(size, Image.Resampling.NEAREST)
    painter = Painter(ImageDraw.Draw(canvas, "RGBA"), scale=SUPERSAMPLING)
    for x, y in rng.uniform((0, 20), (WIDTH, 150), (3, 2)):
        for dx, dy in [(-16, 3), (0, -3), (17, 3)]:
            painter.draw_ellipse(x + dx, y + dy, 19, 9, (255, 255, 255, 70))
    for color, center_y in [(far, 270), (near, 330)]:
        for center_x in (0, 216, 432):
            center = center_x + rng.uniform(-50, 50), center_y + rng.uniform(0, 20)
            painter.draw_ellipse(*center, 230, 85, color)
    return canvas


def convert_to_image_box(painter: Painter, box: Box) -> Box:
    (x1, y1), (x2, y2) = painter.convert_to_pixels((box[0], box[1]), (box[2], box[3]))
    return tuple(round(edge / SUPERSAMPLING) for edge in (x1, y1, x2, y2))
