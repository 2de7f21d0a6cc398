"""Lesson 00: its plots, solutions and checks."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from PIL import Image

from amsa_lib.constants import BOX, BRANCHES, CATEGORIES, FACE_BOX, VAD
from amsa_lib.course.checks import Answer, assert_result
from amsa_lib.inference.predict import predict
from amsa_lib.inference.thresholds import select_labels
from amsa_lib.models.amsa import EmotionModel, ModelMetadata
from amsa_lib.ops.boxes import clamp_boxes, expand_to_squares
from amsa_lib.visualization.drawing import draw_boxes, resize_to_fit
from amsa_lib.visualization.style import (
    BASELINE_COLOR,
    BRANCH_COLORS,
    PRIMARY_COLOR,
    StyledFigure,
    apply_style,
    render_figure,
)


@apply_style
def draw_context_steps(model: EmotionModel, image: Image.Image, box: ArrayLike) -> Image.Image:
    """Draw the scores of the person in `box` from the face alone, then with the body, then with the scene.

    The categories are the one furthest above its mean at the first step, and those that change most after it.
    """
    branches = list(model.config.sizes)
    rows = [predict(model, image, box, branches=branches[: i + 1]).iloc[0] for i in range(len(branches))]
    scores = [row[model.record.categories].astype(float) for row in rows]
    means = pd.Series(model.record.mean_scores, model.record.categories, dtype=float)
    changes = (scores[-1] - scores[0]).abs().nlargest(5)
    names = list(dict.fromkeys([(scores[0] - means.fillna(0)).idxmax(), *changes.index]))[:5]
    thumbnail, scale = resize_to_fit(image, 480, 480)
    regions = {"face": rows[0][FACE_BOX], "body": rows[0][BOX], "context": (0, 0, *image.size)}
    figure = StyledFigure(9.6, 5.2)
    grid = figure.subplots(2, len(branches), squeeze=False, height_ratios=[5, 3])
    for index, (branch, (image_axes, score_axes)) in enumerate(zip(branches, grid.T, strict=True)):
        panel = Image.blend(thumbnail, Image.new("RGB", thumbnail.size, "white"), 0.88)
        region, name = scale * np.asarray(regions[branch], float), branch.replace("context", "scene")
        title = f"With the {name}" if index else f"The {name} alone"
        if np.isnan(region).any():
            title = "No face found"
        else:
            corners = region.round().astype(int).tolist()
            panel.paste(thumbnail.crop(corners), corners[:2])
            panel = draw_boxes(panel, region, BRANCH_COLORS[branch], width=6)
        image_axes.imshow(panel)
        image_axes.set(title=title, xticks=[], yticks=[], frame_on=False)
        score_axes.barh(names, scores[index][names], 0.65, color=BRANCH_COLORS[branch])
        score_axes.plot(means[names], names, color=BASELINE_COLOR, marker="|", mew=3, ms=18, ls="")
        for y, category in enumerate(names):
            score = scores[index][category]
            score_axes.text(np.fmax(score, means[category]) + 0.03, y, f"{score:.2f}", va="center")
        score_axes.set(xlim=(0, 1.15), xticks=[0, 0.5, 1], ylim=(len(names) - 0.5, -0.5))
        score_axes.tick_params(labelleft=index == 0)
    figure.supxlabel("The model's scores. A gray mark is the category's mean score.", size=11)
    return render_figure(figure)


@apply_style
def plot_prediction(row: pd.Series, record: ModelMetadata, category_count: int = 10) -> Figure:
    """Plot one person's highest scores and VAD, beside their means.

    Args:
        row: A row of the result of `predict`.
        record: The model's record.
        category_count: The number of scores to show.
    """
    figure = StyledFigure(9, 3.8)
    score_axes, vad_axes = figure.subplots(1, 2, width_ratios=[3, 2])
    scores = row[record.categories].astype(float).nlargest(category_count)[::-1]
    mean_scores = [record.mean_scores.get(name, np.nan) for name in scores.index]
    marker = {"color": BASELINE_COLOR, "marker": "|", "mew": 3, "ls": ""}
    score_axes.barh(scores.index, scores, color=PRIMARY_COLOR, height=0.55, label="this person")
    score_axes.plot(mean_scores, scores.index, **marker, ms=16, label="mean score")
    title = f"The {len(scores)} highest of the {len(record.categories)} categories"
    score_axes.set(xlabel="score", xlim=(0, 1), title=title)
    score_axes.legend(loc="lower right")
    vad_axes.barh(VAD[::-1], row[VAD[::-1]].astype(float) - 1, left=1, color=PRIMARY_COLOR, height=0.3)
    if record.mean_vad:
        vad_axes.plot(record.mean_vad[::-1], VAD[::-1], **marker, ms=34)
    vad_axes.set(xlabel="rating", xlim=(1, 10), xticks=range(1, 11), title="The three dimensions")
    return figure


def check_label_selection(answer: Answer) -> None:
    rng = np.random.default_rng(0)
    for count in (8, 3, 26):
        scores, thresholds, means = (pd.Series(rng.uniform(0.05, 0.95, 26), CATEGORIES) for _ in range(3))
        thresholds.iloc[:4] = scores.iloc[:4]  # a score equal to its threshold does not exceed it
        record = ModelMetadata(
            list(CATEGORIES), thresholds=thresholds.to_dict(), mean_scores=means.to_dict(), max_labels=26
        )
        variants = [
            replace(record, mean_scores={}),
            replace(record, max_labels=None),
            replace(record, thresholds={}),
        ]
        ranked, by_score, by_difference, at_one_half = (
            select_labels(scores.to_numpy()[None], variant)[0] for variant in [record, *variants]
        )
        inclusive_record = replace(record, thresholds=(thresholds - 1e-6).to_dict())
        [with_ties] = select_labels(scores.to_numpy()[None], inclusive_record)
        assert_result(
            answer(scores, thresholds, means, count),
            ranked[:count],
            f"26 random scores and max_count={count}",
            (by_score[:count], "That ranks by the score. Divide its odds by the odds of the mean score."),
            (by_difference[:count], "That ranks by the difference from the mean, not by the odds ratio."),
            (at_one_half[:count], "Each category has its own threshold."),
            (with_ties[:count], "A score equal to its threshold does not exceed it."),
            (ranked, "Return at most max_count names."),
            (ranked[::-1][:count], "The highest odds ratio comes first."),
        )


def check_face_crop(answer: Answer) -> None:
    rng, size = np.random.default_rng(0), (200, 120)
    for corner, scale in [((80, 40), 1.2), ((60, 30), 1.5), ((0, 1), 1.5), ((175, 95), 2.0)]:
        box: np.ndarray = np.hstack([corner, corner + rng.permutation([rng.integers(10, 18), 24])])
        square = expand_to_squares(box[None], scale)
        assert_result(
            answer(tuple(box.tolist()), size, scale),
            clamp_boxes(square, size)[0],
            f"box={tuple(box.tolist())}, image_size={size} and scale={scale}",
            (square[0], "Clamp the square to the image."),
            (expand_to_squares(box[None])[0], "Multiply the side by scale."),
            (square[0].clip(0, [*size, *size[::-1]]), "image_size is the width, then the height."),
        )


def measure_branch_effects(predict_scores: Callable[[list[str]], pd.Series]) -> pd.DataFrame:
    """Return category x branch: the scores from all branches, minus those without that branch."""
    ablated = {name: predict_scores([other for other in BRANCHES if other != name]) for name in BRANCHES}
    return pd.DataFrame(ablated).rsub(predict_scores(list(BRANCHES)), axis=0)


def check_branch_effects(answer: Answer) -> None:
    evidence = pd.DataFrame(np.random.default_rng(0).uniform(size=(26, 3)), CATEGORIES, BRANCHES)

    def predict_scores(branches: Collection[str]) -> pd.Series:
        return 1 - (1 - evidence[list(branches)]).prod(axis=1)

    expected, scores = measure_branch_effects(predict_scores), predict_scores(BRANCHES)
    assert_result(
        answer(predict_scores),
        expected,
        "a model with random scores",
        (-expected, "The sign is reversed: a branch that raises a score has a positive effect."),
        (expected.T, "Categories are the rows, and branches are the columns."),
        (evidence.rsub(scores, axis=0), "That keeps only the branch. Keep the other two."),
    )


CHECKS = [check_label_selection, check_face_crop, check_branch_effects]
