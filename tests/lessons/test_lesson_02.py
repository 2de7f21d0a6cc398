"""The checks of lesson 02 reject plausible wrong answers."""

from functools import partial

import numpy as np
import pytest
from lesson_utils import grade_code, grade_edit, read_exercise
from PIL import Image

from amsa_lib.course.lesson import load_sample_images
from amsa_lib.course.lesson_02 import explore_nms
from amsa_lib.detection.mtcnn import run_cascade

WRONG_EDITS = [  # exercise, old, new, part of the feedback
    ("2.1", "2 * columns, 2 * rows", "2 * rows, 2 * columns", "from the column"),
    ("2.1", "2 * columns, 2 * rows", "columns, rows", "incorrect"),
    ("2.1", "return boxes", "return windows", "offsets too"),
    ("2.1", "12 / scale * offsets", "12 * offsets", "side in the crop"),
    ("2.1", ">= threshold", ">= 0.6", "shape"),
    ("2.1", ">= threshold", "> threshold", "Compare with >=."),
    ("2.2", ".clip(min=0)", "", "Disjoint"),
    ("2.2", " - intersection)", ")", "twice"),
    ("2.2", "area_a[:, None] + area_b - intersection", "np.minimum(area_a[:, None], area_b)", "union"),
    ("2.2", "area_a[:, None]", "area_a", "Your line `return intersection"),
    ("2.3", "-scores", "scores", "highest score"),
    ("2.3", 'np.argsort(-scores, kind="stable")', "np.arange(len(scores))", "before the loop"),
    ("2.3", ">= threshold", "< threshold", "comparison is inverted"),
    ("2.3", ">= threshold", "<= threshold", "comparison is inverted"),
    ("2.3", "np.array(keep, dtype=int)", "np.sort(keep)", "decreasing score"),
    ("2.3", ">= threshold", "> threshold", "overlap equals threshold"),
    ("2.3", "overlap(boxes", "box_iou(boxes", "overlap argument"),
    ("2.3", "is_suppressed |=", "pass\n        is_suppressed |=", "must not suppress others"),
    ("2.3", "keep.append(index)", "keep.append(index); scores[index] = 0", "Do not modify"),
    ("2.3", "keep, dtype=int", "keep", "dtype=int"),
    ("2.3", "np.array(keep, dtype=int)", "tuple(keep)", "Return a list"),
]


@pytest.mark.parametrize(("exercise", "old", "new", "hint"), WRONG_EDITS)
def test_check_rejects_a_wrong_answer(exercise, old, new, hint):
    feedback = grade_edit(exercise, old, new)
    assert feedback.startswith("Not yet.") and hint in feedback


WHILE_LOOP_NMS = """
def nms(boxes, scores, threshold, overlap=box_iou):
    order = np.argsort(-scores)
    keep = []
    while len(order):
        best = order[0]
        keep.append(best)
        order = order[1:]
        order = order[overlap(boxes[[best]], boxes[order])[0] < threshold]
    return keep
"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("", "", "Correct."),
        ("np.argsort(-scores)", "np.arange(len(scores))", "Not yet. Sort the boxes by decreasing score"),
        ("< threshold", ">= threshold", "Not yet. The comparison is inverted"),
    ],
)
def test_nms_check_grades_a_while_loop(old, new, expected):
    assert grade_code("2.3", WHILE_LOOP_NMS.replace(old, new)).startswith(expected)


def test_nms_slider_ends_at_the_last_step():
    boxes = np.array([[0.0, 0, 40, 40], [0, 0, 40, 30], [0, 0, 40, 10], [60, 60, 90, 90]])
    explorer = explore_nms(Image.new("RGB", (100, 100)), boxes, np.array([0.9, 0.8, 0.7, 0.6]))
    step_slider = explorer.controls["step"]
    for threshold, kept_count in [(0.5, 3), (0.9, 4), (0.1, 2)]:
        explorer.controls["threshold"].value = threshold
        assert step_slider.max == kept_count
        step_slider.value = kept_count - 1
        assert not explorer.image.info["alt"].endswith(" 0 remaining")
        step_slider.value = kept_count
        assert explorer.image.info["alt"].startswith(f"{kept_count} kept")
        assert explorer.image.info["alt"].endswith(" 0 remaining")


def test_iou_check_names_the_inclusive_pixel_convention():
    code = read_exercise("2.2").solution.replace("top_left).clip", "top_left + 1).clip")
    feedback = grade_code("2.2", code.replace(":2]).prod", ":2] + 1).prod"))
    assert feedback.startswith("Not yet. A width is x2 - x1, without + 1.")


def test_iou_check_rejects_a_loop_over_pairs():
    code = """
def compute_iou(a, b):
    a_areas = box_area(a)
    b_areas = box_area(b)
    result = np.zeros((len(a), len(b)))
    for row, first in enumerate(a):
        for column, second in enumerate(b):
            width = min(first[2], second[2]) - max(first[0], second[0])
            height = min(first[3], second[3]) - max(first[1], second[1])
            intersection = max(width, 0) * max(height, 0)
            result[row, column] = intersection / (a_areas[row] + b_areas[column] - intersection)
    return result
"""
    assert "broadcasting" in grade_code("2.2", code)


@pytest.fixture(scope="module")
def crops():
    """The body crops of the sample images, and a black crop, which has no proposals."""
    body_crops = [image.crop(box) for image, box in load_sample_images().values()]
    return [*body_crops, Image.new("RGB", (60, 90))]


@pytest.fixture(scope="module")
def expected_detections(crops):
    return run_cascade(crops)["O-Net"]


@pytest.mark.parametrize("result", ["np.array(keep, dtype=int)", "keep"])
def test_cascade_runs_on_the_solutions(result, crops, expected_detections):
    iou_exercise = read_exercise("2.2")
    nms_exercise = read_exercise("2.3")
    code = "\n".join([nms_exercise.imports, iou_exercise.solution, nms_exercise.solution])
    namespace = {}
    exec(code.replace("np.array(keep, dtype=int)", result), namespace)
    nms = partial(namespace["nms"], overlap=namespace["compute_iou"])
    detections = run_cascade(crops, nms=nms)["O-Net"]
    for actual, expected in zip(detections, expected_detections, strict=True):
        np.testing.assert_allclose(actual.boxes, expected.boxes)
