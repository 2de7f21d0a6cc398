"""Lesson 07: staged scenes, solutions and checks."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations, permutations

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFilter

from amsa_lib.constants import BRANCHES
from amsa_lib.course.checks import Answer, IncorrectAnswerError, assert_result
from amsa_lib.errors import check_choice
from amsa_lib.practice.person import BODY_CUES, FACE_CUES, Painter, draw_person
from amsa_lib.practice.scene import (
    COLUMN_CENTERS,
    PROPS,
    SUPERSAMPLING,
    Box,
    convert_to_image_box,
    draw_background,
)

PROP_CENTERS = {  # all outside the body box
    "Anticipation": (COLUMN_CENTERS[0], 64),
    "Peace": (COLUMN_CENTERS[1], 64),
    "Affection": (COLUMN_CENTERS[2], 64),
    "Fear": (COLUMN_CENTERS[2], 64),
    "Pleasure": (COLUMN_CENTERS[0], 248),
    "Esteem": (COLUMN_CENTERS[2], 248),
}


def draw_staged_scene(
    labels: Collection[str], seed: int = 0, is_face_visible: bool = True
) -> tuple[Image.Image, Box]:
    """Draw one person with the cue of each of `labels`, and return the image and the body box.

    Args:
        labels: Categories in `PLANTED`. The props of Affection and Fear have the same position, and overlap.
        seed: Determines the background and the person's appearance, whatever the labels.
        is_face_visible: If False, a hat occludes the face.
    """
    for name in labels:
        check_choice("label", name, [*FACE_CUES, *BODY_CUES, *PROPS])
    rng = np.random.default_rng(seed)
    canvas = draw_background(rng)
    painter = Painter(ImageDraw.Draw(canvas, "RGBA"), scale=SUPERSAMPLING)
    for name, draw_prop in PROPS.items():
        if name in labels:
            draw_prop(painter.move_origin(*PROP_CENTERS[name], 1.17))
    painter = painter.move_origin(COLUMN_CENTERS[1], 328, 0.95)
    box = convert_to_image_box(painter, draw_person(painter, labels, is_face_visible, rng))
    return canvas.reduce(SUPERSAMPLING).filter(ImageFilter.BoxBlur(0.3)), box


def draw_ambiguous_scenes(seed: int = 0) -> dict[str, tuple[Image.Image, Box]]:
    """Return an image and a body box for each of four labels. Only a prop outside the box shows the label."""
    return {
        name: draw_staged_scene([name], seed) for name in ("Anticipation", "Pleasure", "Peace", "Affection")
    }


def compute_shapley_values(scores: Mapping[frozenset[str], float], branches: Sequence[str]) -> list[float]:
    """Return each branch's mean gain over all orders of `branches`. `scores` has a key for every subset."""
    gains = []
    for order in permutations(branches):
        steps = np.diff([scores[frozenset(order[:count])] for count in range(len(order) + 1)])
        gains.append([steps[order.index(branch)] for branch in branches])
    return np.mean(gains, axis=0).tolist()


def paste_person(
    image: Image.Image, box: Sequence[int], scene: Image.Image, height: int
) -> tuple[Image.Image, tuple[int, ...]]:
    """Paste `box` of `image` at the bottom left of a copy of `scene`. Return the copy and the new box."""
    x1, y1, x2, y2 = box
    width, composite = round((x2 - x1) * height / (y2 - y1)), scene.copy()
    composite.paste(image.crop((x1, y1, x2, y2)).resize((width, height)), (0, scene.height - height))
    return composite, (0, scene.height - height, width, scene.height)


def compute_group_accuracies(labels: np.ndarray, predictions: np.ndarray, has_cue: np.ndarray) -> np.ndarray:
    """Return the accuracy (2, 2) by label and cue, from three bool arrays (N,). An empty group has NaN."""
    accuracies = pd.Series(labels == predictions).groupby(2 * labels + has_cue).mean()
    return accuracies.reindex(range(4)).to_numpy().reshape(2, 2)


def balance_groups(rows: pd.DataFrame, columns: list[str], seed: int) -> pd.DataFrame:
    """Keep every row, and add random duplicates until all groups of `columns` have the largest one's size."""
    groups = [group for _, group in rows.groupby(columns)]
    size = max(map(len, groups))
    return pd.concat([rows, *(g.sample(size - len(g), replace=True, random_state=seed) for g in groups)])


def check_shapley_values(answer: Answer) -> None:
    rng = np.random.default_rng(0)
    for branches in (list(BRANCHES), [*BRANCHES, "depth"]):
        subsets = [frozenset(s) for size in range(len(branches) + 1) for s in combinations(branches, size)]
        scores = dict(zip(subsets, rng.uniform(15, 35, len(subsets)), strict=True))
        gains = np.array([[scores[s | {b}] - scores[s] for s in subsets if b not in s] for b in branches])
        expected = compute_shapley_values(scores, branches)
        assert_result(
            answer(dict(scores), list(branches)),
            expected,
            f"random scores of {len(branches)} branches",
            (gains[:, 0], "That is each branch's gain when it comes first. Average over all orders."),
            (gains[:, -1], "That is each branch's gain when it comes last. Average over all orders."),
            (gains.mean(axis=1), "Average over the orders, not the subsets: some subsets occur more often."),
            (np.negative(expected), "A gain is the score with the branch minus the score without it."),
        )


def check_paste_person(answer: Answer) -> None:
    rng = np.random.default_rng(0)
    for box, height in [((10, 20, 40, 80), 40), ((50, 5, 85, 35), 65)]:
        image, scene = (  # smooth, so that any resampling filter passes
            Image.fromarray(rng.integers(256, size=(3, 3, 3), dtype=np.uint8)).resize(size)
            for size in [(90, 100), (120, 70)]
        )
        expected, expected_box = paste_person(image, box, scene, height)
        result, case = answer(image, box, argument := scene.copy(), height), f"{box=} and {height=}"
        if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[0], Image.Image):
            raise IncorrectAnswerError("Return two values: the new PIL image and the new box.")
        if argument.tobytes() != scene.tobytes():
            raise IncorrectAnswerError("`paste` changed the caller's scene. Paste into a copy.")
        assert_result(
            result[1],
            expected_box,
            case,
            (box, "Return the person's box in the new image."),
            (np.subtract(expected_box, [0, 0, 1, 0]), "Round the width with round(): int() truncates."),
        )
        if result[0].size != scene.size or np.abs(np.asarray(result[0], float) - expected).max() > 24:
            raise IncorrectAnswerError(f"For {case}, the new box does not hold the resized crop of `box`.")


def check_group_accuracies(answer: Answer) -> None:
    labels, predictions, has_cue = np.random.default_rng(0).random((3, 200)) < [[0.4], [0.6], [0.3]]
    for cue, case in [(has_cue, "200 random people"), (has_cue & labels, "people with one empty group")]:
        expected = compute_group_accuracies(labels, predictions, cue)
        assert_result(
            answer(labels.copy(), predictions.copy(), cue.copy()),
            expected,
            case,
            (expected.T, "The row is the label, and the column is the cue."),
            ([1 - expected[0], expected[1]], "Where the label is absent, a prediction of False is correct."),
            (1 - expected, "That is the error rate."),
            (np.nan_to_num(expected), "An empty group's accuracy is NaN, not 0."),
        )


def check_balance_groups(answer: Answer) -> None:
    labels = np.random.default_rng(0).random((120, 2)) < [0.4, 0.25]
    rows, columns = pd.DataFrame(labels, columns=["a", "b"]).assign(person=range(120)), ["a", "b"]
    result, repeated = (answer(rows.copy(), list(columns), 0) for _ in range(2))
    if not isinstance(result, pd.DataFrame) or set(result) != set(rows):
        raise IncorrectAnswerError("Return a DataFrame with the same columns as `rows`.")
    sizes = rows.groupby(columns).size().to_numpy()
    assert_result(
        result.groupby(columns).size(),
        balance_groups(rows, columns, 0).groupby(columns).size(),
        f"groups of sizes {sizes.tolist()}",
        (np.full(4, sizes.min()), "That shrinks the large groups. Grow the small ones."),
        (sizes + sizes.max(), "Add only as many rows as each group lacks."),
    )
    if set(result["person"]) != set(rows["person"]):
        raise IncorrectAnswerError("Some people are missing. Keep every row, and sample only the additions.")
    if not result.equals(repeated):
        raise IncorrectAnswerError("Two calls with the same seed differ. Pass `seed` to the sampling.")
    if result.equals(answer(rows.copy(), list(columns), 1)):
        raise IncorrectAnswerError("Seeds 0 and 1 give the same duplicates. Pass `seed` to the sampling.")


CHECKS = [check_shapley_values, check_paste_person, check_group_accuracies, check_balance_groups]
