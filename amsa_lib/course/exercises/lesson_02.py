"""Lesson 02's exercises: the solution and the check of each."""

from time import thread_time

import numpy as np

from amsa_lib.course.checks import Answer, Exercise, IncorrectAnswerError, assert_result
from amsa_lib.ops.boxes import box_iom, box_iou, nms

MAX_IOU_SECONDS = 0.1  # of CPU time, for 500 x 500 pairs. A loop over the pairs takes several times longer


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


def generate_boxes(count: int) -> np.ndarray:
    """Return random boxes (count, 4), whose sides are 10 to 50 pixels long."""
    rng = np.random.default_rng(count)
    corners = rng.uniform(0, 50, (count, 2))
    return np.hstack([corners, corners + rng.uniform(10, 50, (count, 2))])


def check_decoding(answer: Answer) -> None:
    rng = np.random.default_rng(0)
    scores = rng.random((5, 7))
    offsets = rng.normal(0, 0.2, (4, 5, 7))
    for scale, threshold in [(0.3, 0.6), (0.5, scores.max()), (0.2, 1.0)]:  # many cells, one and none
        expected, expected_scores = decode_score_map(scores, offsets, scale, threshold)
        windows, _ = decode_score_map(scores, 0 * offsets, scale, threshold)
        shifts = expected - windows
        actual, actual_scores = answer(scores, offsets, scale, threshold)
        case = f"a random 5 x 7 score map, {scale=} and threshold={threshold}"
        strict_scores = scores[scores > threshold]
        assert_result(
            actual_scores, expected_scores, f"the scores of {case}", (strict_scores, "Compare with >=.")
        )
        assert_result(
            actual,
            expected,
            f"the boxes of {case}",
            (windows, "Those are the windows. Apply the offsets too."),
            (windows[:, [1, 0, 3, 2]] + shifts, "x comes from the column, and y from the row."),
            (windows + shifts * scale, "Scale the offsets by the window's side in the crop."),
        )


def check_iou(answer: Answer) -> None:
    box = np.array([[0.0, 0, 4, 4]])
    disjoint_boxes = np.array([[8.0, 8, 12, 12], [8, 0, 12, 4]])
    if np.any(answer(box, disjoint_boxes)):
        raise IncorrectAnswerError("Disjoint boxes have an IoU of 0. Clamp each side of the intersection.")

    padding = [0, 0, 1, 1]
    for row_count, column_count in [(12, 7), (1, 4), (0, 3)]:
        a = generate_boxes(row_count)
        b = generate_boxes(column_count)
        expected = compute_iou(a, b)
        assert_result(
            answer(a.copy(), b.copy()),
            expected,
            f"{row_count} and {column_count} random boxes",
            (compute_iou(a + padding, b + padding), "A width is x2 - x1, without + 1."),
            (expected.T, "The rows belong to a, and the columns to b."),
            (expected / (1 + expected), "The sum of the two areas counts the intersection twice."),
            (box_iom(a, b), "Divide by the union, not by the smaller area."),
        )

    boxes = generate_boxes(500)
    start_time = thread_time()
    answer(boxes, boxes)
    if thread_time() - start_time > MAX_IOU_SECONDS:
        raise IncorrectAnswerError("The values are correct, but slow. Replace the loops by broadcasting.")


def check_nms(answer: Answer) -> None:
    boxes = generate_boxes(40)
    scores = np.random.default_rng(2).random(40)
    box_copy = boxes.copy()
    score_copy = scores.copy()
    order = np.argsort(-scores)
    unsorted_result = nms(boxes, -np.arange(40), 0.3)  # these scores keep the boxes in their given order
    inverted_result = nms(boxes, scores, -0.3, lambda a, b: -box_iou(a, b))  # suppresses an IoU up to 0.3
    for threshold, overlap in [(0.3, box_iou), (0.5, box_iou), (0.7, box_iom)]:
        expected = nms(boxes, scores, threshold, overlap)
        is_overlapping = overlap(boxes[order], boxes[order]) >= threshold
        overlaps_higher_score = np.triu(is_overlapping, 1).any(axis=0)
        assert_result(
            answer(box_copy, score_copy, threshold, overlap=overlap),
            expected,
            f"40 random boxes, {threshold=} and overlap={overlap.__name__}",
            (unsorted_result, "Sort the boxes by decreasing score before the loop."),
            (inverted_result, "The comparison is inverted: suppress an overlap of threshold or more."),
            (np.sort(expected), "Order the indices by decreasing score."),
            (nms(boxes, -scores, threshold, overlap), "Start from the highest score: argsort is ascending."),
            (nms(boxes, scores, threshold), "Call the overlap argument, and not box_iou."),
            (order[~overlaps_higher_score], "A suppressed box must not suppress others."),
        )
        if (box_copy != boxes).any() or (score_copy != scores).any():
            raise IncorrectAnswerError("Do not modify boxes or scores: the cascade uses them afterwards.")

    box_and_half = np.array([[0.0, 0, 4, 4], [0, 0, 4, 2]])
    keep = answer(box_and_half, scores[order[:2]], 0.5, overlap=box_iou)
    assert_result(keep, [0], "an IoU of 0.5", ([0, 1], "Suppress a box whose overlap equals threshold too."))

    keep = answer(boxes[:0], scores[:0], 0.5, overlap=box_iou)
    assert_result(keep, [], "no boxes")
    is_index_array = isinstance(keep, np.ndarray) and keep.dtype.kind == "i"
    if not (is_index_array or isinstance(keep, list)):
        raise IncorrectAnswerError("Return a list, or an array with dtype=int, even for no boxes.")


EXERCISES = [
    Exercise(decode_score_map, check_decoding),
    Exercise(compute_iou, check_iou),
    Exercise(nms, check_nms),
]
