"""Lesson 00: its checks, its figure's control, and its agreement with lesson 01."""

import numpy as np
import pytest
from lesson_utils import NOTEBOOKS, grade_edit

import amsa_lib as amsa
from amsa_lib.course.lesson_00 import draw_context_steps, score_views
from amsa_lib.course.lesson_07 import draw_staged_scene

WRONG_EDITS = [  # exercise, old, new, the start of the feedback
    ("0.1", "evidence[evidence > 0]", "scores[evidence > 0]", "That ranks by the score"),
    ("0.1", "scores - mean_scores", "scores", "That ranks by the score"),
    ("0.1", "evidence[evidence > 0]", "evidence", "Omit the categories"),
    ("0.1", "nlargest(max_count)", "nlargest(26)", "Return at most max_count"),
    ("0.1", "nlargest", "nsmallest", "The largest evidence comes first"),
    ("0.1", ".index", "", "Return the names"),
    ("0.2", "return predict_scores(image, box) -", "return -predict_scores(image, box) +", "The sign"),
    ("0.2", "(0, 0, body_crop.width, body_crop.height)", "box", "Within the crop"),
    ("0.2", "body_crop.width, body_crop.height", "body_crop.height, body_crop.width", "A box ends"),
    ("0.2", "predict_scores(body_crop,", "predict_scores(image,", "The control gets the crop"),
]


@pytest.mark.parametrize(("exercise", "old", "new", "hint"), WRONG_EDITS)
def test_check_rejects_a_wrong_answer(exercise, old, new, hint):
    assert grade_edit(exercise, old, new).startswith(f"Not yet. {hint}")


def test_scene_step_changes_nothing_if_the_image_is_the_body_crop(starter, astronaut):
    image, box = astronaut
    crop = image.crop(box)
    row = amsa.predict(starter, crop, (0, 0, *crop.size)).iloc[0]
    scores = score_views(starter, crop, row)
    assert np.allclose(scores["context"], scores["body"], atol=1e-4)
    assert not np.allclose(scores["body"], scores["face"], atol=0.01)


def test_figure_omits_the_face_view_without_a_face(starter):
    figure = draw_context_steps(starter, *draw_staged_scene([], is_face_visible=False), "A title")
    assert figure.info["alt"] == "A title; With the body; With the scene"


def test_esteem_has_the_definition_of_lesson_01():
    for name in ("00_quickstart.ipynb", "01_emotic_and_imbalance.ipynb"):
        assert "look up to or thank someone" in (NOTEBOOKS / name).read_text("utf-8")
