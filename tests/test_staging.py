"""Staged scenes: a label changes only the pixels of its own cue."""

import pytest
from PIL import ImageChops

from amsa_lib import AmsaError
from amsa_lib.course.lesson_07 import draw_staged_scene
from amsa_lib.practice import PLANTED


@pytest.mark.parametrize("seed", range(3))
def test_ambiguous_scenes_differ_only_outside_the_body_box(seed):
    labels = ["Anticipation", "Pleasure", "Peace", "Affection"]
    scenes = {name: draw_staged_scene([name], seed) for name in labels}
    assert set(scenes) <= set(PLANTED["context"])
    assert len({image.tobytes() for image, _ in scenes.values()}) == len(scenes) == 4
    assert len({(box, image.crop(box).tobytes()) for image, box in scenes.values()}) == 1


@pytest.mark.parametrize(("branch", "label"), [(b, label) for b in PLANTED for label in PLANTED[b]])
def test_label_is_visible_in_its_branch(branch, label):
    (plain, _), (image, box) = draw_staged_scene([]), draw_staged_scene([label])
    difference = ImageChops.difference(plain, image)
    assert difference.getbbox()
    assert (difference.crop(box).getbbox() is None) == (branch == "context")


def test_hat_occludes_the_face_cues():
    assert draw_staged_scene(["Happiness"], is_face_visible=False) == draw_staged_scene([], 0, False)


def test_seed_determines_the_image():
    assert draw_staged_scene([], 1) == draw_staged_scene([], 1) != draw_staged_scene([], 2)


def test_label_without_a_cue_is_refused():
    with pytest.raises(AmsaError, match="Yearning"):
        draw_staged_scene(["Yearning"])
