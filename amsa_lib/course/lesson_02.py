"""Lesson 02: its plots, widgets."""

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from amsa_lib.course.widgets import InteractiveImage, create_slider
from amsa_lib.detection.mtcnn import WINDOW_SIZE, Detections, Level, pack_levels
from amsa_lib.ops.boxes import box_area, box_intersection, box_iou, nms
from amsa_lib.utils.image import resize_to_fit
from amsa_lib.visualization.drawing import add_title, draw_boxes, make_grid, overlay_heat_map
from amsa_lib.visualization.style import BODY_COLOR, ERROR_COLOR, FACE_COLOR, SECONDARY_COLOR


def draw_pyramid(levels: list[Level], zoom: int = 3) -> Image.Image:
    """Draw the levels at `zoom` times their size, each with P-Net's window in its corner."""
    canvas, starts = pack_levels(levels)
    windows = [zoom * np.array([start, 0, start + WINDOW_SIZE, WINDOW_SIZE]) for start in starts]
    image = ImageOps.scale(Image.fromarray(canvas), zoom, Image.Resampling.NEAREST)
    title = f"The pyramid's {len(levels)} levels and the window, {zoom} times their real size"
    return add_title(draw_boxes(image, windows, FACE_COLOR, width=2), title)


def draw_score_maps(levels: list[Level], score_maps: list[np.ndarray]) -> Image.Image:
    """Overlay each level with its P-Net score map. A score is drawn at the center of its window."""
    panels, captions = [], []
    for (scale, image), scores in zip(levels, score_maps, strict=True):
        row_count, column_count = scores.shape
        heat_map = np.zeros((image.height, image.width))
        heat_map[5 : 5 + 2 * row_count, 5 : 5 + 2 * column_count] = scores.repeat(2, axis=0).repeat(2, axis=1)
        panels.append(overlay_heat_map(resize_to_fit(image, 132, 200)[0], heat_map))
        captions.append(f"scale {scale:.2f}\nbest score {scores.max():.2f}")
    return make_grid(panels, captions, column_count=min(len(levels), 7))


def draw_cell_mapping(crop: Image.Image, level: Level, window: np.ndarray, box: np.ndarray) -> Image.Image:
    """Draw a cell's `window` (eq. 4) on its `level`, and on `crop` with the regressed `box` (eq. 5)."""
    zoom = 380 // level.image.height
    level_image = ImageOps.scale(level.image, zoom, Image.Resampling.NEAREST)
    image, scale = resize_to_fit(crop, 380, 380)
    boxed = draw_boxes(draw_boxes(image, scale * window, BODY_COLOR), scale * box, FACE_COLOR)
    panels = [draw_boxes(level_image, zoom * level.scale * window, BODY_COLOR), boxed]
    return make_grid(panels, ["the best cell's window on its level", "blue: eq. 4, orange: eq. 5"])


def draw_candidates(crop: Image.Image, candidates: Detections, size: int = 400) -> Image.Image:
    """Draw one stage's boxes on `crop`, with the highest score and any landmarks."""
    image, scale = resize_to_fit(crop, size, size)
    labels = [f"{score:.2f}" for score in candidates.scores[:1]]
    image = draw_boxes(image, scale * candidates.boxes, FACE_COLOR, labels, width=2)
    if candidates.landmarks is not None:
        for point in scale * candidates.landmarks.reshape(-1, 2):
            ImageDraw.Draw(image).circle(point.tolist(), 3, SECONDARY_COLOR, "white")
    image.info["alt"] = f"A body crop with {len(candidates.boxes)} face boxes"
    return image


def draw_stages(crop: Image.Image, stages: dict[str, list[Detections]]) -> Image.Image:
    """Draw each stage of `stages`, the result of `run_cascade([crop])`."""
    captions = [f"after {name}: {len(candidates.boxes)}" for name, [candidates] in stages.items()]
    return make_grid([draw_candidates(crop, candidates) for [candidates] in stages.values()], captions)


def explore_iou() -> InteractiveImage:
    """Show the IoU of a fixed box and a movable box."""

    def render(x_offset: int, y_offset: int, orange_size: int, blue_size: int) -> Image.Image:
        """Two boxes and their intersection over union."""
        center, corners = np.array([[320, 170] * 2]), np.array([-0.5, -0.5, 0.5, 0.5])
        blue, orange = center + blue_size * corners, center + [x_offset, y_offset] * 2 + orange_size * corners
        image = Image.new("RGB", (640, 340), "#f4f4f4")
        for box, color in [(blue, BODY_COLOR), (orange, FACE_COLOR)]:
            ImageDraw.Draw(image, "RGBA").rectangle(box[0].tolist(), color + "60", color, 3)
        intersection = box_intersection(blue, orange).item()
        union = (box_area(blue) + box_area(orange)).item() - intersection
        return add_title(image, f"IoU = {intersection:,.0f} / {union:,.0f} = {intersection / union:.2f}")

    return InteractiveImage(
        render,
        x_offset=create_slider("x offset", 60, -200, 200, 5),
        y_offset=create_slider("y offset", 30, -80, 80, 5),
        orange_size=create_slider("orange size", 160, 20, 180, 5),
        blue_size=create_slider("blue size", 160, 20, 320, 5),
    )


def explore_nms(crop: Image.Image, boxes: np.ndarray, scores: np.ndarray) -> InteractiveImage:
    """Step through NMS on the `boxes` (N, 4) of `crop`, with their `scores` (N,)."""
    background, scale = resize_to_fit(crop, 520, 520)
    overlaps = box_iou(boxes, boxes)

    def render(threshold: float, step: int) -> Image.Image:
        """Non-maximum suppression after some of its steps."""
        order = nms(boxes, scores, threshold)
        keep, previous_keep = order[:step], order[: max(step - 1, 0)]
        is_processed, was_processed = ((overlaps[k] >= threshold).any(axis=0) for k in (keep, previous_keep))
        is_suppressed = is_processed & ~was_processed & ~np.isin(np.arange(len(boxes)), keep)
        image = draw_boxes(background, scale * boxes[~is_processed], "white", width=1)
        image = draw_boxes(image, scale * boxes[is_suppressed], ERROR_COLOR, width=1)
        labels = [f"{score:.2f}" for score in scores[keep[-1:]]]  # the latest only, so that none overlap
        image = draw_boxes(image, scale * boxes[keep[::-1]], FACE_COLOR, labels)
        title = f"{len(keep)} kept (orange), {is_suppressed.sum()} just suppressed (red)"
        return add_title(image, f"{title}, {(~is_processed).sum()} remaining")

    threshold = create_slider("IoU threshold", 0.5, 0.05, 0.95, 0.05)
    return InteractiveImage(render, threshold=threshold, step=create_slider("step", 1, 0, len(boxes), 1))
