"""Lesson 02: its drawings of the cascade, and its widgets."""

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from PIL.Image import Resampling

from amsa_lib.course.widgets import InteractiveImage, create_slider
from amsa_lib.detection.mtcnn import WINDOW_SIZE, Detections, Level, pack_levels
from amsa_lib.ops.boxes import box_intersection, box_iou, nms
from amsa_lib.utils.image import resize_to_fit
from amsa_lib.visualization.drawing import add_title, draw_boxes, make_grid, overlay_heat_map
from amsa_lib.visualization.style import BODY_COLOR, ERROR_COLOR, FACE_COLOR, SECONDARY_COLOR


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


def draw_cell_mapping(crop: Image.Image, level: Level, window: np.ndarray, box: np.ndarray) -> Image.Image:
    """Draw a cell's `window` (eq. 4) on its `level`, and on `crop` with the regressed `box` (eq. 5)."""
    enlarged_level = ImageOps.scale(level.image, 1 / level.scale, Resampling.NEAREST)
    crop = draw_boxes(crop, window)
    panels = [draw_boxes(enlarged_level, window), draw_boxes(crop, box, FACE_COLOR)]
    return make_grid(panels, ["the best cell's window on its level", "blue: eq. 4, orange: eq. 5"])


def draw_candidates(crop: Image.Image, candidates: Detections) -> Image.Image:
    """Draw the boxes and any landmarks on `crop`. Only the first box gets a label, so that none overlap."""
    labels = [f"{score:.2f}" for score in candidates.scores[:1]]
    image = draw_boxes(crop, candidates.boxes, FACE_COLOR, labels)
    if candidates.landmarks is not None:
        for point in candidates.landmarks.reshape(-1, 2):
            ImageDraw.Draw(image).circle(point, 3, SECONDARY_COLOR, "white")
    image.info["alt"] = f"A body crop with {len(candidates.boxes)} face boxes"
    return image


def draw_stages(crop: Image.Image, stages: dict[str, list[Detections]]) -> Image.Image:
    """Draw each stage of `stages`, the result of `run_cascade([crop])`."""
    panels = [draw_candidates(crop, candidates) for [candidates] in stages.values()]
    captions = [f"after {name}: {len(candidates.boxes)}" for name, [candidates] in stages.items()]
    return make_grid(panels, captions)


def explore_iou() -> InteractiveImage:
    """Show the IoU of a fixed box and a movable box."""

    def render(x_offset: int, y_offset: int, orange_size: int, blue_size: int) -> Image.Image:
        """Two boxes and their intersection over union."""
        image = Image.new("RGB", (640, 340), "#f4f4f4")
        blue = draw_square(image, 320, 170, blue_size, BODY_COLOR)
        orange = draw_square(image, 320 + x_offset, 170 + y_offset, orange_size, FACE_COLOR)
        intersection = box_intersection(blue, orange).item()
        union = blue_size**2 + orange_size**2 - intersection
        return add_title(image, f"IoU = {intersection:,.0f} / {union:,.0f} = {intersection / union:.2f}")

    return InteractiveImage(
        render,
        x_offset=create_slider("x offset", 60, -200, 200, 5),
        y_offset=create_slider("y offset", 30, -80, 80, 5),
        orange_size=create_slider("orange size", 160, 20, 180, 5),
        blue_size=create_slider("blue size", 160, 20, 320, 5),
    )


def draw_square(image: Image.Image, x: int, y: int, side: int, color: str) -> np.ndarray:
    """Draw a translucent square with the center (x, y) on `image`, in place. Return its box (1, 4)."""
    radius = side / 2
    box = (x - radius, y - radius, x + radius, y + radius)
    ImageDraw.Draw(image, "RGBA").rectangle(box, color + "60", color, 3)  # 60 is the alpha, in hexadecimal
    return np.array([box])


def explore_nms(crop: Image.Image, boxes: np.ndarray, scores: np.ndarray) -> InteractiveImage:
    """Step through NMS on the `boxes` (N, 4) of `crop`, with their `scores` (N,)."""

    def render(threshold: float, step: int) -> Image.Image:
        """Non-maximum suppression after some of its steps."""
        keep = nms(boxes, scores, threshold)[:step]
        is_overlapping = box_iou(boxes[keep], boxes) >= threshold  # (steps, N)
        is_remaining = ~is_overlapping.any(0)
        was_remaining = ~is_overlapping[: step - 1].any(0)
        is_suppressed = was_remaining & ~is_remaining
        is_suppressed[keep] = False

        image = draw_boxes(crop, boxes[is_remaining], "white", width=1)
        image = draw_boxes(image, boxes[is_suppressed], ERROR_COLOR, width=1)
        latest_first = keep[::-1]
        image = draw_candidates(image, Detections(boxes[latest_first], scores[latest_first]))
        title = f"{len(keep)} kept (orange), {is_suppressed.sum()} just suppressed (red)"
        return add_title(image, f"{title}, {is_remaining.sum()} remaining")

    return InteractiveImage(
        render,
        threshold=create_slider("IoU threshold", 0.5, 0.05, 0.95, 0.05),
        step=create_slider("step", 1, 0, len(boxes), 1),
    )
