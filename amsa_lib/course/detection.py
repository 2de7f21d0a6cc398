"""Lesson 02: its plots, widgets, solutions and checks."""

import time

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from amsa_lib.course.checks import Answer, Exercise, IncorrectAnswerError, assert_result
from amsa_lib.course.widgets import Explorer, create_slider
from amsa_lib.detection.mtcnn import WINDOW_SIZE, Detections, Level, pack_levels
from amsa_lib.ops.boxes import box_area, box_intersection, box_iom, box_iou, nms
from amsa_lib.visualization.drawing import add_title, draw_boxes, make_grid, overlay_heat_map, resize_to_fit
from amsa_lib.visualization.style import BODY_COLOR, ERROR_COLOR, FACE_COLOR, SECONDARY_COLOR

MAX_IOU_SECONDS = 0.1  # of CPU time, for 500 x 500 pairs. A loop over the pairs takes several times longer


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


def explore_iou() -> Explorer:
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

    return Explorer(
        render,
        x_offset=create_slider("x offset", 60, -200, 200, 5),
        y_offset=create_slider("y offset", 30, -80, 80, 5),
        orange_size=create_slider("orange size", 160, 20, 180, 5),
        blue_size=create_slider("blue size", 160, 20, 320, 5),
    )


def explore_nms(crop: Image.Image, boxes: np.ndarray, scores: np.ndarray) -> Explorer:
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
    return Explorer(render, threshold=threshold, step=create_slider("step", 1, 0, len(boxes), 1))


def decode_score_map(scores: np.ndarray, offsets: np.ndarray, scale: float, threshold: float) -> tuple:
    rows, columns = np.nonzero(scores >= threshold)
    x, y = 2 * columns, 2 * rows
    windows = np.stack([x, y, x + 12, y + 12], axis=1) / scale  # eq. 4
    boxes = windows + 12 / scale * offsets[:, rows, columns].T  # eq. 5: w = h = 12 / scale
    return boxes, scores[rows, columns]


def compute_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    top_left = np.maximum(a[:, None, :2], b[:, :2])  # (N, M, 2)
    bottom_right = np.minimum(a[:, None, 2:], b[:, 2:])
    intersection = (bottom_right - top_left).clip(min=0).prod(axis=2)  # 0 for disjoint boxes
    area_a = (a[:, 2:] - a[:, :2]).prod(axis=1)
    area_b = (b[:, 2:] - b[:, :2]).prod(axis=1)
    return intersection / (area_a[:, None] + area_b - intersection)


def generate_boxes(count: int, seed: int = 0) -> np.ndarray:
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 50, (count, 2))
    return np.hstack([corners, corners + rng.uniform(10, 50, (count, 2))])


def check_decoding(answer: Answer) -> None:
    rng = np.random.default_rng(0)
    for scale, threshold in [(0.3, 0.6), (0.5, 0.8), (0.2, 1.0)]:
        scores, offsets = rng.random((5, 7)), rng.normal(0, 0.2, (4, 5, 7))
        expected, expected_scores = decode_score_map(scores, offsets, scale, threshold)
        windows, _ = decode_score_map(scores, 0 * offsets, scale, threshold)
        actual, actual_scores = answer(scores, offsets, scale, threshold)
        case = f"a random 5 x 7 score map, scale={scale} and threshold={threshold}"
        assert_result(actual_scores, expected_scores, f"the scores of {case}")
        assert_result(
            actual,
            expected,
            f"the boxes of {case}",
            (windows, "Those are the windows. Apply the offsets too."),
            (expected - windows + windows[:, [1, 0, 3, 2]], "x comes from the column, and y from the row."),
            (windows + (expected - windows) * scale, "Scale the offsets by the window's side in the crop."),
        )
    _, selected_scores = answer(scores, offsets, scale, scores.max())
    assert_result(selected_scores, [scores.max()], "a score equal to threshold", ([], "Compare with >=."))


def check_iou(answer: Answer) -> None:
    a, b = np.array([[0.0, 0, 4, 4]]), np.array([[8.0, 8, 12, 12], [8, 0, 12, 4]])
    if np.any(answer(a, b)):
        raise IncorrectAnswerError("Disjoint boxes have an IoU of 0. Clamp each side of the intersection.")
    for row_count, column_count in [(12, 7), (1, 4), (0, 3)]:
        a, b = generate_boxes(row_count), generate_boxes(column_count, seed=1)
        actual, expected = answer(a.copy(), b.copy()), compute_iou(a, b)
        padding = np.array([0, 0, 1, 1])
        assert_result(
            actual,
            expected,
            f"{row_count} and {column_count} random boxes",
            (compute_iou(a + padding, b + padding), "A width is x2 - x1, without + 1."),
            (expected.T, "The rows belong to a, and the columns to b."),
            (expected / (1 + expected), "The sum of the two areas counts the intersection twice."),
            (box_iom(a, b), "Divide by the union, not by the smaller area."),
        )
    boxes, start_time = generate_boxes(500), time.thread_time()
    answer(boxes, boxes)
    if time.thread_time() - start_time > MAX_IOU_SECONDS:
        raise IncorrectAnswerError("The values are correct, but slow. Replace the loops by broadcasting.")


def check_nms(answer: Answer) -> None:
    boxes, scores = generate_boxes(40), np.random.default_rng(2).random(40)
    order = np.argsort(-scores)
    for threshold, overlap in [(0.3, box_iou), (0.5, box_iou), (0.7, box_iom)]:
        expected, arguments = nms(boxes, scores, threshold, overlap), (boxes.copy(), scores.copy())
        is_below_any = np.triu(overlap(boxes[order], boxes[order]) >= threshold, 1).any(axis=0)
        assert_result(
            answer(*arguments, threshold, overlap=overlap),
            expected,
            f"40 random boxes, threshold={threshold} and overlap={overlap.__name__}",
            (np.sort(expected), "Order the indices by decreasing score."),
            (nms(boxes, -scores, threshold, overlap), "Start from the highest score: argsort is ascending."),
            (nms(boxes, scores, threshold), "Call the overlap argument, and not box_iou."),
            (order[~is_below_any], "A suppressed box must not suppress others."),
        )
        if not (np.array_equal(arguments[0], boxes) and np.array_equal(arguments[1], scores)):
            raise IncorrectAnswerError("Do not modify boxes or scores: the cascade uses them afterwards.")
    halves = np.array([[0.0, 0, 4, 4], [0, 0, 4, 2]])
    keep = answer(halves, scores[order[:2]], 0.5, overlap=box_iou)
    assert_result(keep, [0], "an IoU of 0.5", ([0, 1], "Suppress a box whose overlap equals threshold too."))
    keep = answer(boxes[:0], scores[:0], 0.5, overlap=box_iou)
    assert_result(keep, [], "no boxes")
    if not (isinstance(keep, list) or (isinstance(keep, np.ndarray) and keep.dtype.kind == "i")):
        raise IncorrectAnswerError("Return a list, or an array with dtype=int, even for no boxes.")


EXERCISES = [
    Exercise(decode_score_map, check_decoding),
    Exercise(compute_iou, check_iou),
    Exercise(nms, check_nms),
]
