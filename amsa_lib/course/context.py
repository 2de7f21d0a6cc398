"""Lesson 07: staged scenes, solutions and checks."""

from collections.abc import Collection, Mapping
from itertools import combinations

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFilter

from amsa_lib.constants import BRANCHES
from amsa_lib.course.checks import Answer, Exercise, IncorrectAnswerError, assert_result
from amsa_lib.errors import check_choice
from amsa_lib.practice import scene as practice_scene
from amsa_lib.practice.person import BODY_CUES, FACE_CUES, Painter, draw_person
from amsa_lib.practice.scene import COLUMN_CENTERS, PROPS, SUPERSAMPLING, Box
from amsa_lib.visualization.drawing import draw_boxes, make_grid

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
    canvas = practice_scene.draw_background(rng)
    painter = Painter(ImageDraw.Draw(canvas, "RGBA"), scale=SUPERSAMPLING)
    for name, draw_prop in PROPS.items():
        if name in labels:
            draw_prop(painter.move_origin(*PROP_CENTERS[name], 1.17))
    painter = painter.move_origin(COLUMN_CENTERS[1], 328, 0.95)
    box = practice_scene.convert_to_image_box(painter, draw_person(painter, labels, is_face_visible, rng))
    return canvas.reduce(SUPERSAMPLING).filter(ImageFilter.BoxBlur(0.3)), box


def draw_ambiguous_scenes(seed: int = 0) -> dict[str, tuple[Image.Image, Box]]:
    """Return an image and a body box for each of four labels. Only a prop outside the box shows the label."""
    labels = "Anticipation", "Pleasure", "Peace", "Affection"
    return {name: draw_staged_scene([name], seed) for name in labels}


def draw_scene_grid(scenes: Mapping[str, tuple[Image.Image, Box]]) -> Image.Image:
    """Draw each of `scenes` at half size with its body box, below its key."""
    return make_grid([draw_boxes(image, box).reduce(2) for image, box in scenes.values()], list(scenes))


def compute_shapley_values(scores: dict[frozenset[str], float], branches: list[str]) -> list[float]:
    from itertools import permutations

    orders, totals = list(permutations(branches)), dict.fromkeys(branches, 0.0)
    for order in orders:
        for index, branch in enumerate(order):
            subset = frozenset(order[:index])
            totals[branch] += scores[subset | {branch}] - scores[subset]
    return [totals[branch] / len(orders) for branch in branches]


def check_shapley_values(answer: Answer) -> None:
    rng = np.random.default_rng(0)
    for branches in (list(BRANCHES), [*BRANCHES, "depth"]):
        subsets = [frozenset(s) for size in range(5) for s in combinations(branches, size)]
        scores = dict(zip(subsets, rng.uniform(15, 35, len(subsets)).tolist(), strict=True))
        gains = np.array([[scores[s | {b}] - scores[s] for s in subsets if b not in s] for b in branches])
        expected, result = compute_shapley_values(scores, branches), answer(dict(scores), list(branches))
        if isinstance(result, Mapping):
            raise IncorrectAnswerError("Return a list of the values in the order of `branches`, not a dict.")
        assert_result(
            result,
            expected,
            f"random scores of {len(branches)} branches",
            (gains[:, 0], "That is each branch's gain when it comes first. Average over all orders."),
            (gains[:, -1], "That is each branch's gain when it comes last. Average over all orders."),
            (gains.mean(axis=1), "Average over the orders, not the subsets: some subsets occur more often."),
            (np.negative(expected), "A gain is the score with the branch minus the score without it."),
        )


def compute_group_accuracies(labels: np.ndarray, predictions: np.ndarray, has_cue: np.ndarray) -> np.ndarray:
    accuracies = np.full((2, 2), np.nan)
    for label in (0, 1):
        for cue in (0, 1):
            in_group = (labels == label) & (has_cue == cue)
            if in_group.any():
                accuracies[label, cue] = (predictions[in_group] == label).mean()
    return accuracies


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


def balance_groups(rows: pd.DataFrame, columns: list[str], seed: int) -> pd.DataFrame:
    largest_size = rows.groupby(columns).size().max()
    parts = [rows]
    for _, group in rows.groupby(columns):
        parts.append(group.sample(largest_size - len(group), replace=True, random_state=seed))
    return pd.concat(parts)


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
    if result["person"].value_counts().max() > sizes.max() / 2:
        raise IncorrectAnswerError("One row fills most of its group. Sample each duplicate separately.")
    if not result.equals(repeated):
        raise IncorrectAnswerError("Two calls with the same seed differ. Pass `seed` to the sampling.")
    if result.equals(answer(rows.copy(), list(columns), 1)):
        raise IncorrectAnswerError("Seeds 0 and 1 give the same duplicates. Pass `seed` to the sampling.")


EXERCISES = [
    Exercise(compute_shapley_values, check_shapley_values),
    Exercise(compute_group_accuracies, check_group_accuracies),
    Exercise(balance_groups, check_balance_groups),
]
