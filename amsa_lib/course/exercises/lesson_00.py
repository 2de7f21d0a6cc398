"""Lesson 00's exercises: the solution and the check of each."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from PIL import Image

from amsa_lib.constants import CATEGORIES
from amsa_lib.course.checks import Answer, Exercise, assert_result


def rank_by_evidence(scores: pd.Series, mean_scores: pd.Series, max_count: int) -> list[str]:
    evidence = scores - mean_scores
    return list(evidence[evidence > 0].nlargest(max_count).index)


def check_evidence_ranking(answer: Answer) -> None:
    scores = pd.Series(torch.rand(26), CATEGORIES)
    means = pd.Series(torch.rand(26), CATEGORIES)
    evidence = scores - means
    ranked = rank_by_evidence(scores, means, 26)
    for count in (5, 26):
        expected = ranked[:count]
        assert_result(
            answer(scores.copy(), means.copy(), count),
            expected,
            f"26 random scores and max_count={count}",
            (scores[ranked].nlargest(count).index, "That ranks by the score. Subtract the usual score."),
            (scores.nlargest(count).index, "That ranks by the score. Subtract the usual score."),
            (evidence.nlargest(count).index, "Omit the categories that are not above their mean."),
            (ranked[::-1][:count], "The largest evidence comes first."),
            (ranked, "Return at most max_count names."),
            (evidence[expected], "Return the names, which are the index of that Series."),
        )


def measure_scene_effect(predict_scores: Callable, image: Image.Image, box: tuple) -> pd.Series:
    body_crop = image.crop(box)
    control_scores = predict_scores(body_crop, (0, 0, body_crop.width, body_crop.height))
    return predict_scores(image, box) - control_scores


def check_scene_effect(answer: Answer) -> None:
    def predict_scores(image: Image.Image, box: tuple) -> pd.Series:
        """A mock model, whose scores are the mean brightness of `image` and of its `box`."""
        return pd.Series([np.asarray(region).mean() for region in (image, image.crop(box))])

    image = Image.radial_gradient("L").convert("RGB")
    box = (20, 10, 60, 80)  # 40 x 70 pixels
    crop = image.crop(box)
    scores = predict_scores(image, box)
    expected = measure_scene_effect(predict_scores, image, box)
    assert_result(
        answer(predict_scores, image.copy(), box),
        expected,
        f"a synthetic image and {box=}",
        (-expected, "The sign is reversed: subtract the control's scores."),
        (scores - predict_scores(crop, box), "Within the crop, the person's box starts at (0, 0)."),
        (scores - predict_scores(crop, (0, 0, 70, 40)), "A box ends with the width, then height."),
        (scores - predict_scores(image, (0, 0, 40, 70)), "The control gets the crop, not the image."),
    )


EXERCISES = [
    Exercise(rank_by_evidence, check_evidence_ranking),
    Exercise(measure_scene_effect, check_scene_effect),
]
