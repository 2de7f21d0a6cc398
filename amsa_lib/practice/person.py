"""Draw a person whose face and pose show some of the labels."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from PIL import ImageColor, ImageDraw

type Color = str | tuple[int, ...]
type Point = tuple[float, float]

FACE_CUES = {
    "Happiness": "a wide smile",
    "Disconnection": "dark glasses",
    "Surprise": "an open mouth",
    "Sadness": "tears",
    "Anger": "lowered brows",
}
BODY_CUES = {"Engagement": "an open book", "Excitement": "raised arms", "Confidence": "a wide stance"}

SKIN_COLORS = ["#f6d3b5", "#ecbc94", "#d9a06f", "#b97d52", "#996440"]
HAIR_COLORS = ["#2b2019", "#4e3423", "#7a4a26", "#b5853f", "#5c5c62"]
SHIRT_COLORS = ["#e76f51", "#2a9d8f", "#e9b44c", "#5b7fc7", "#9b6bb3", "#d65a7e", "#4f9d69"]
TROUSER_COLORS = ["#2f3e5c", "#4a4a55", "#5d4636", "#24525b"]
HEAD_BOX = (-22, -190, 22, -136)


@dataclass(frozen=True)
class Painter:
    draw: ImageDraw.ImageDraw
    x: float = 0
    y: float = 0
    scale: float = 1  # pixels per unit of the local coordinates

    def move_origin(self, x: float, y: float, scale: float = 1) -> "Painter":
        """Return a painter whose origin is at (`x`, `y`), and whose units are `scale` times as long."""
        return replace(self, x=self.x + x * self.scale, y=self.y + y * self.scale, scale=self.scale * scale)

    def convert_to_pixels(self, *points: Point) -> list[Point]:
        return [(self.x + x * self.scale, self.y + y * self.scale) for x, y in points]

    def draw_ellipse(self, x: float, y: float, rx: float, ry: float, color: Color) -> None:
        self.draw.ellipse(self.convert_to_pixels((x - rx, y - ry), (x + rx, y + ry)), color)

    def draw_sector(
        self, x: float, y: float, rx: float, ry: float, start: float, end: float, color: Color
    ) -> None:
        """Draw a sector of an ellipse. `start` and `end` are in degrees, clockwise from the x axis."""
        self.draw.pieslice(self.convert_to_pixels((x - rx, y - ry), (x + rx, y + ry)), start, end, color)

    def draw_arc(self, x: float, y: float, rx: float, ry: float, width: float, color: Color) -> None:
        corners = self.convert_to_pixels((x - rx, y - ry), (x + rx, y + ry))
        self.draw.arc(corners, 180, 360, color, round(width * self.scale))

    def draw_rectangle(
        self, x1: float, y1: float, x2: float, y2: float, color: Color, radius: float = 0
    ) -> None:
        self.draw.rounded_rectangle(self.convert_to_pixels((x1, y1), (x2, y2)), radius * self.scale, color)

    def draw_polygon(self, points: list[Point], color: Color) -> None:
        self.draw.polygon(self.convert_to_pixels(*points), color)

    def draw_line(self, points: list[Point], width: float, color: Color) -> None:
        self.draw.line(self.convert_to_pixels(*points), color, max(round(width * self.scale), 1))
        for x, y in points:
            self.draw_ellipse(x, y, width / 2, width / 2, color)


def draw_person(
    painter: Painter, labels: Collection[str], is_face_visible: bool, rng: np.random.Generator
) -> tuple[float, float, float, float]:
    """Draw a person who stands at the painter's origin, and return the body box in its coordinates."""
    palettes = SKIN_COLORS, HAIR_COLORS, SHIRT_COLORS, TROUSER_COLORS
    skin, hair, shirt, trousers = (str(rng.choice(colors)) for colors in palettes)
    stance = rng.uniform(36, 44) if "Confidence" in labels else rng.uniform(8, 12)
    elbow, hand = ((42, -136), (50, -170)) if "Excitement" in labels else ((33, -102), (35, -74))
    painter.draw_ellipse(0, -2, stance + 18, 6, (0, 0, 0, 45))
    for side in (-1, 1):
        painter.draw_line([(10 * side, -68), (stance * side, -12)], 16, trousers)
        painter.draw_ellipse((stance + 3) * side, -6, 12, 6, "#26262b")
        painter.draw_line([(x * side, y) for x, y in [(20, -124), elbow, hand]], 11, shirt)
        painter.draw_ellipse(hand[0] * side, hand[1], 7, 7, skin)
    painter.draw_rectangle(-7, -142, 7, -126, scale_brightness(skin, 0.88))
    painter.draw_rectangle(-23, -131, 23, -62, shirt, 10)
    if "Engagement" in labels:
        draw_book(painter.move_origin(0, -97))

    head = painter.move_origin(0, -162)
    has_long_hair = rng.random() < 0.4
    head.draw_ellipse(*((0, 0, 27, 30) if has_long_hair else (0, -6, 24, 24)), hair)
    if is_face_visible:
        draw_face(head, labels, skin, hair)
    else:
        draw_sun_hat(head, skin, shirt)
    half_width = max(stance + 16, hand[0] + 8)
    return -half_width, -194, half_width, 2


def draw_book(painter: Painter) -> None:
    painter.draw_rectangle(-31, -16, 31, 21, "#7d2231", 2)
    for side in (-1, 1):
        painter.draw_polygon([(side, -13), (28 * side, -19), (28 * side, 14), (side, 19)], "#fffaf0")
        for y in (-8, -1, 6):
            painter.draw_line([(6 * side, y + 2), (23 * side, y - 2)], 1.5, "#6b6b75")


def draw_sun_hat(painter: Painter, skin: str, ribbon: str) -> None:
    """Draw a hat that occludes the face."""
    painter.draw_ellipse(0, 2, 19, 25, scale_brightness(skin, 0.85))
    painter.draw_ellipse(0, -3, 34, 24, "#e3c27d")
    painter.draw_ellipse(0, -9, 20, 16, ribbon)
    painter.draw_ellipse(0, -15, 19, 16, "#f0d79b")


def draw_face(painter: Painter, labels: Collection[str], skin: str, hair: str) -> None:
    painter.draw_ellipse(0, 0, 21, 26, skin)
    painter.draw_sector(0, -17, 18, 11, 180, 360, hair)
    painter.draw_ellipse(0, 6.5, 4.5, 2.2, scale_brightness(skin, 0.72))
    painter.draw_ellipse(0, 2.5, 2.3, 4.5, scale_brightness(skin, 1.07))
    inner, outer = (-7.5, -14) if "Anger" in labels else (-15, -10) if "Sadness" in labels else (-13, -12)
    for side in (-1, 1):
        painter.draw_ellipse(9 * side, -5, 6.5, 4.8, scale_brightness(skin, 0.78))
        painter.draw_ellipse(9 * side, -4.5, 4.2, 4 if "Surprise" in labels else 2.3, "#f5f1ea")
        painter.draw_ellipse(9 * side, -4.5, 2.3, 2.4, "#241a14")
        brow_width = 3 if "Anger" in labels else 1.8
        painter.draw_line([(4 * side, inner), (14 * side, outer)], brow_width, scale_brightness(hair, 0.7))
        if "Sadness" in labels:
            painter.draw_line([(11 * side, 0), (13 * side, 11)], 3.2, "#58b4f0")
        if "Disconnection" in labels:
            painter.draw_ellipse(9 * side, -4.5, 7.8, 5.8, "#1d1d24")
            painter.draw_line([(0, -6), (20 * side, -7)], 1.5, "#1d1d24")
    if "Happiness" in labels:
        painter.draw_sector(0, 11.5, 10.5, 7.5, 0, 180, "#8c2f36")
        painter.draw_sector(0, 12.3, 8.5, 3.8, 0, 180, "white")
    elif "Surprise" in labels:
        painter.draw_ellipse(0, 16, 5, 6, "#5c1f26")
    else:
        painter.draw_sector(0, 13.2, 7, 3, 0, 180, "#8f4444")


def scale_brightness(color: str, factor: float) -> Color:
    return tuple(min(round(channel * factor), 255) for channel in ImageColor.getrgb(color))
