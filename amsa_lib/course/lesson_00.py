"""Lesson 00: its figure of one person in three views."""

import pandas as pd
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from amsa_lib.constants import BOX, FACE_BOX
from amsa_lib.inference.predict import predict
from amsa_lib.models.metadata import EmotionModel
from amsa_lib.visualization.drawing import draw_boxes
from amsa_lib.visualization.rendering import render_figure
from amsa_lib.visualization.style import BASELINE_COLOR, BRANCH_COLORS, StyledFigure, apply_style

VIEW_TITLES = {"face": "The face alone", "body": "With the body", "context": "With the scene"}


def crop_views(image: Image.Image, row: pd.Series) -> dict[str, Image.Image]:
    """Return the face, if one was found, and the body of the person in a `row` of `predict`."""
    regions = {"face": FACE_BOX, "body": BOX} if row["has_face"] else {"body": BOX}
    return {view: image.crop(tuple(row[columns])) for view, columns in regions.items()}


def score_views(model: EmotionModel, image: Image.Image, row: pd.Series) -> pd.DataFrame:
    """Return category x view for a `row` of `predict`. A narrower view is given to all the wider branches."""
    scores = pd.DataFrame(index=model.categories)
    for view, crop in crop_views(image, row).items():
        scores[view] = predict(model, crop, (0, 0, *crop.size)).iloc[0]
    scores["context"] = row
    return scores.astype(float)


@apply_style
def draw_context_steps(
    model: EmotionModel, image: Image.Image, box: ArrayLike, title: str = ""
) -> Image.Image:
    """Draw each view of the person in `box` above its `score_views`."""
    row = predict(model, image, box).iloc[0]
    views = crop_views(image, row)
    views["context"] = draw_boxes(image, box)
    scores = score_views(model, image, row)
    changes = scores.diff(axis=1)  # NaN for the first view
    means = pd.Series(model.record.mean_scores)

    # The rows are the first label, and the two largest changes in each view after the first.
    names = row["labels"][:1]
    for view in scores.columns[1:]:
        magnitudes = changes[view].drop(names).abs()
        names.extend(magnitudes.nlargest(2).index)

    figure = StyledFigure(9.6, 5.2)
    grid = figure.subplots(2, len(views), height_ratios=[5, 3], sharey="row")
    for view, image_axes, score_axes in zip(views, *grid, strict=True):
        image_axes.imshow(ImageOps.pad(views[view], (480, 400), color="white"))
        image_axes.set_title(VIEW_TITLES[view])
        image_axes.set_axis_off()
        score_axes.barh(names, scores[view][names], color=BRANCH_COLORS[view])
        score_axes.plot(means[names], names, "|", color=BASELINE_COLOR, mew=3, ms=18)
        for name, change in changes[view][names].items():
            text = f"{scores[view][name]:.2f}"
            if pd.notna(change):
                text += f" ({change:+z.2f})"
            score_axes.text(1, name, text, va="center")
        score_axes.set(xlim=(0, 1.5), xticks=[0, 0.5, 1])
    score_axes.invert_yaxis()
    figure.suptitle(title)
    figure.supxlabel("Scores from only the pixels above (and their change). Gray: the usual score.", size=11)
    return render_figure(figure)
