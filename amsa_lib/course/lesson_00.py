"""Lesson 00: its opening figure."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from PIL import Image

from amsa_lib.constants import BOX, FACE_BOX
from amsa_lib.errors import AmsaError
from amsa_lib.inference.predict import predict
from amsa_lib.models.metadata import EmotionModel
from amsa_lib.utils.image import ImageSource, read_image, resize_to_fit
from amsa_lib.visualization import style
from amsa_lib.visualization.drawing import draw_boxes
from amsa_lib.visualization.rendering import render_figure

VIEW_TITLES = {"face": "The face alone", "body": "With the body", "context": "With the scene"}


def score_views(model: EmotionModel, image: Image.Image, row: pd.Series) -> pd.DataFrame:
    """Return category x view for a `row` of `predict`. A narrower view is given to all the wider branches."""
    regions = {"face": FACE_BOX, "body": BOX} if row["has_face"] else {"body": BOX}
    crops = {view: image.crop(tuple(row[columns])) for view, columns in regions.items()}
    rows = {view: predict(model, crop, [(0, 0, *crop.size)]).iloc[0] for view, crop in crops.items()}
    return pd.DataFrame(rows | {"context": row}).loc[model.record.categories].astype(float)


@style.apply_style
def draw_context_steps(model: EmotionModel, image: ImageSource, box: ArrayLike | None = None) -> Image.Image:
    """Draw `score_views` for the person in `box`, or else for the largest detected person.

    The categories are the first view's highest that exceeds its usual score, and those that change most.
    """
    image = read_image(image)
    if (people := predict(model, image, box)).empty:
        raise AmsaError("No person was detected in the image. Pass box=(x1, y1, x2, y2).")
    row = people.loc[((people["x2"] - people["x1"]) * (people["y2"] - people["y1"])).idxmax()]
    scores, means = score_views(model, image, row), pd.Series(model.record.mean_scores)
    changes, first_scores = scores.diff(axis=1), scores.iloc[:, 0]
    names = first_scores[first_scores.gt(means)].nlargest(1).index.tolist()
    for view in scores.columns[1:]:
        names += changes[view].drop(names).abs().nlargest(2).index.tolist()

    thumbnail, scale = resize_to_fit(image, 480, 480)
    regions = {"face": row[FACE_BOX], "body": row[BOX], "context": (0, 0, *image.size)}
    figure = style.StyledFigure(9.6, 5.2)
    grid = figure.subplots(2, scores.shape[1], height_ratios=[5, 3], sharey="row")
    for view, (image_axes, score_axes) in zip(scores.columns, grid.T, strict=True):
        x1, y1, x2, y2 = (round(scale * edge) for edge in regions[view])
        panel = Image.blend(thumbnail, Image.new("RGB", thumbnail.size, "white"), 0.88)
        panel.paste(thumbnail.crop((x1, y1, x2, y2)), (x1, y1))
        image_axes.imshow(draw_boxes(panel, [x1, y1, x2, y2], style.BRANCH_COLORS[view], width=6))
        image_axes.set(title=VIEW_TITLES[view], xticks=[], yticks=[], frame_on=False)
        score_axes.barh(names, scores[view][names], 0.65, color=style.BRANCH_COLORS[view])
        score_axes.plot(means[names], names, color=style.BASELINE_COLOR, marker="|", mew=3, ms=18, ls="")
        for y, name in enumerate(names):
            score, change = scores[view][name], changes[view][name]
            text = f"{score:.2f}" if np.isnan(change) else f"{score:.2f} ({change:+z.2f})"
            weight = "bold" if abs(change) > 0.15 else "normal"
            score_axes.text(max(score, means[name]) + 0.03, y, text, va="center", size=10, weight=weight)
        score_axes.set(xlim=(0, 1.5), xticks=[0, 0.5, 1], ylim=(len(names) - 0.5, -0.5))
    figure.supxlabel("Scores from only the framed pixels (and their change). Gray: the usual score.", size=11)
    return render_figure(figure)
