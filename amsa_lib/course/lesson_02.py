"""Lesson 02: its drawings of the cascade, and its widgets."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from PIL.Image import Resampling

from amsa_lib.course.widgets import InteractiveImage, create_slider
from amsa_lib.detection.mtcnn import WINDOW_SIZE, Level, pack_levels
from amsa_lib.ops.boxes import box_intersection, box_iou, nms
from amsa_lib.utils.image import resize_to_fit
from amsa_lib.visualization.drawing import add_title, draw_boxes, make_grid, overlay_heat_map
from amsa_lib.visualization.style import BODY_COLOR, ERROR_COLOR, FACE_COLOR


def draw_pyramid(levels: list[Level]) -> Image.Image:
    """Draw the levels at three times their size, each with P-Net's window in its corner."""
    canvas, starts = pack_levels(levels)
    image = ImageOps.scale(Image.fromarray(canvas), 3, Resampling.NEAREST)
    windows = [(start, 0, start + WINDOW_SIZE, WINDOW_SIZE) for start in starts]
    image = draw_boxes(image, 3 * np.array(windows), FACE_COLOR)
    return add_title(image, f"The pyramid's {len(levels)} levels and the window, 3 times their real size")


def draw_score_maps(levels: list[Level], score_maps: list[np.ndarray]) -> Image.Image:
    """Overlay each level with its P-Net score map. A score is drawn at the center of its window."""
    panels = []
    captions = []
    for (scale, image), scores in zip(levels, score_maps, strict=True):
        heat_map = scores.repeat(2, axis=0).repeat(2, axis=1)  # P-Net's stride is 2
        heat_map = np.pad(heat_map, 5)[: image.height, : image.width]
        thumbnail, _ = resize_to_fit(image, 132, 200)
        panels.append(overlay_heat_map(thumbnail, heat_map))
        captions.append(f"scale {scale:.2f}\nbest score {scores.max():.2f}")
    return make_grid(panels, captions, column_count=7)


def draw_panels(
    images: Sequence[Image.Image], boxes: Sequence[np.ndarray], captions: Sequence[str], title: str
) -> Image.Image:
    """Draw each of `images` with its `boxes` (N, 4), below its caption. A row has at most six panels."""
    column_count = min(len(images), 6)
    side = min(960 // column_count, 400)
    panels = []
    for image, image_boxes in zip(images, boxes, strict=True):
        thumbnail, scale = resize_to_fit(image, side, side)
        panels.append(draw_boxes(thumbnail, scale * image_boxes, FACE_COLOR, width=2))
    return add_title(make_grid(panels, captions, column_count), title)


def explore_iou() -> InteractiveImage:
    """Show the IoU of a fixed box and a movable box."""

    def render(x_offset: int, y_offset: int, size: int) -> Image.Image:
        """Two boxes and their intersection over union."""
        image = Image.new("RGB", (640, 340), "#f4f4f4")
        blue = draw_square(image, 240, 90, 160, BODY_COLOR)
        orange = draw_square(image, 240 + x_offset, 90 + y_offset, size, FACE_COLOR)
        intersection = box_intersection(blue, orange).item()
        union = 160**2 + size**2 - intersection
        return add_title(image, f"IoU = {intersection:,.0f} / {union:,.0f} = {intersection / union:.2f}")

    return InteractiveImage(
        render,
        x_offset=create_slider("x offset", 60, -200, 200, 5),
        y_offset=create_slider("y offset", 30, -80, 80, 5),
        size=create_slider("orange size", 160, 20, 170, 5),
    )


def draw_square(image: Image.Image, x: int, y: int, side: int, color: str) -> np.ndarray:
    """Draw a translucent square whose corner is (x, y) on `image`, in place. Return its box (1, 4)."""
    box = (x, y, x + side, y + side)
    ImageDraw.Draw(image, "RGBA").rectangle(box, color + "60", color, 3)  # 60 is the alpha, in hexadecimal
    return np.array([box])


def explore_nms(crop: Image.Image, boxes: np.ndarray, scores: np.ndarray) -> InteractiveImage:
    """Step through NMS on the `boxes` (N, 4) of `crop`, with their `scores` (N,)."""
    step_slider = create_slider("step", 1, 0, len(boxes), 1)

    def render(threshold: float, step: int) -> Image.Image:
        """Non-maximum suppression after some of its steps."""
        result = nms(boxes, scores, threshold)
        step_slider.max = len(result)  # each step keeps one box
        keep = result[:step]
        is_overlapping = box_iou(boxes[keep], boxes) >= threshold  # (steps, N)
        is_remaining = ~is_overlapping.any(0)
        is_suppressed = ~is_remaining & ~is_overlapping[:-1].any(0)  # by the last step, and no earlier one
        is_suppressed[keep] = False

        image = draw_boxes(crop, boxes[is_remaining], "white", width=1)
        image = draw_boxes(image, boxes[is_suppressed], ERROR_COLOR, width=1)
        image = draw_boxes(image, boxes[keep], FACE_COLOR)
        return add_title(
            image,
            f"{len(keep)} kept (orange), {is_suppressed.sum()} just suppressed (red), "
            f"{is_remaining.sum()} remaining",
        )

    return InteractiveImage(
        render, threshold=create_slider("IoU threshold", 0.5, 0.05, 0.95, 0.05), step=step_slider
    )
