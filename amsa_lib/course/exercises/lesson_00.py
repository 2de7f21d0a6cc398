"""Lesson 00's exercises: the solution and the check of each."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from PIL import Image, ImageStat

from amsa_lib.constants import CATEGORIES
from amsa_lib.course.checks import Answer, Exercise, assert_result


def rank_by_evidence(scores: pd.Series, mean_scores: pd.Series, max_count: int) -> list[str]:
    evidence = scores - mean_scores
    return list(evidence[evidence > 0].nlargest(max_count).index)


def check_evidence_ranking(answer: Answer) -> None:
    scores, means = (pd.Series(row, CATEGORIES) for row in np.random.default_rng(0).uniform(size=(2, 26)))
    ranked = rank_by_evidence(scores, means, 26)
    for count in (5, 26):
        assert_result(
            answer(scores.copy(), means.copy(), count),
            ranked[:count],
            f"26 random scores and max_count={count}",
            (scores[ranked].nlargest(count).index, "That ranks by the score. Subtract the usual score."),
            (scores.nlargest(count).index, "That ranks by the score. Subtract the usual score."),
            ((scores - means).nlargest(count).index, "Omit the categories that are not above their mean."),
            (ranked[::-1][:count], "The largest evidence comes first."),
            (ranked, "Return at most max_count names."),
            ((scores - means)[ranked[:count]], "Return the names, which are the index of that Series."),
        )


def measure_scene_effect(predict_scores: Callable, image: Image.Image, box: tuple) -> pd.Series:
    body_crop = image.crop(box)
    control_scores = predict_scores(body_crop, (0, 0, body_crop.width, body_crop.height))
    return predict_scores(image, box) - control_scores


def check_scene_effect(answer: Answer) -> None:
    def predict_scores(image: Image.Image, box: tuple) -> pd.Series:
        return pd.Series(ImageStat.Stat(image).mean + ImageStat.Stat(image.crop(tuple(box))).mean) / 255

    pixels = np.random.default_rng(0).integers(256, size=(9, 12, 3), dtype=np.uint8)
    image, box = Image.fromarray(pixels), (2, 1, 6, 8)
    scores, crop = predict_scores(image, box), image.crop(box)
    expected = measure_scene_effect(predict_scores, image, box)
    assert_result(
        answer(predict_scores, image.copy(), box),
        expected,
        f"a random image and {box=}",
        (-expected, "The sign is reversed: subtract the control's scores."),
        (scores - predict_scores(crop, box), "Within the crop, the person's box starts at (0, 0)."),
        (scores - predict_scores(crop, (0, 0, *crop.size[::-1])), "A box ends with the width, then height."),
        (scores - predict_scores(image, (0, 0, *crop.size)), "The control gets the crop, not the image."),
    )


EXERCISES = [
    Exercise(rank_by_evidence, check_evidence_ranking),
    Exercise(measure_scene_effect, check_scene_effect),
]
