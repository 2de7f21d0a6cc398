"""Lesson 00: its opening figure."""

import pandas as pd
from numpy.typing import ArrayLike
from PIL import Image

from amsa_lib.constants import BOX, FACE_BOX
from amsa_lib.errors import AmsaError
from amsa_lib.inference.predict import predict
from amsa_lib.models.metadata import EmotionModel
from amsa_lib.ops.boxes import box_area
from amsa_lib.utils.image import ImageSource, read_image, resize_to_fit
from amsa_lib.visualization.drawing import draw_boxes
from amsa_lib.visualization.rendering import render_figure
from amsa_lib.visualization.style import BASELINE_COLOR, BRANCH_COLORS, StyledFigure, apply_style

VIEW_TITLES = {"face": "The face alone", "body": "With the body", "context": "With the scene"}


def score_views(model: EmotionModel, image: Image.Image, row: pd.Series) -> pd.DataFrame:
    """Return category x view for a `row` of `predict`. A narrower view is given to all the wider branches."""
    regions = {"face": FACE_BOX, "body": BOX} if row["has_face"] else {"body": BOX}
    scores = pd.DataFrame(index=model.categories)
    for view, columns in regions.items():
        crop = image.crop(tuple(row[columns]))
        scores[view] = predict(model, crop, (0, 0, *crop.size)).iloc[0]
    return scores.assign(context=row).astype(float)


def highlight_region(image: Image.Image, box: ArrayLike, color: str) -> Image.Image:
    """Return a thumbnail of `image` that is faded outside `box`, with a frame of `color`."""
    thumbnail, scale = resize_to_fit(image, 480, 480)
    region = [round(scale * edge) for edge in box]
    faded = thumbnail.point(lambda value: 224 + value // 8)
    faded.paste(thumbnail.crop(region), region)
    return draw_boxes(faded, region, color, width=6)


@apply_style
def draw_context_steps(model: EmotionModel, image: ImageSource, box: ArrayLike | None = None) -> Image.Image:
    """Draw `score_views` for the person in `box`, or else for the largest detected person."""
    image = read_image(image)
    people = predict(model, image, box)
    if people.empty:
        raise AmsaError("No person was detected in the image. Pass box=(x1, y1, x2, y2).")
    row = people.iloc[box_area(people[BOX].values).argmax()]
    scores = score_views(model, image, row)
    changes = scores.diff(axis=1)  # NaN for the first view
    means = pd.Series(model.record.mean_scores)

    # Select the first view's highest score that exceeds its mean, and each later view's two largest changes.
    first_scores = scores.iloc[:, 0]
    names = list(first_scores[first_scores.gt(means)].nlargest(1).index)
    for view in scores.columns[1:]:
        names.extend(changes[view].drop(names).abs().nlargest(2).index)

    regions = {"face": row[FACE_BOX], "body": row[BOX], "context": (0, 0, *image.size)}
    figure = StyledFigure(9.6, 5.2)
    grid = figure.subplots(2, scores.shape[1], height_ratios=[5, 3], sharey="row")
    for view, image_axes, score_axes in zip(scores, *grid, strict=True):
        image_axes.imshow(highlight_region(image, regions[view], BRANCH_COLORS[view]))
        image_axes.set_title(VIEW_TITLES[view])
        image_axes.set_axis_off()
        score_axes.barh(names, scores[view][names], 0.65, color=BRANCH_COLORS[view])
        score_axes.plot(means[names], names, "|", color=BASELINE_COLOR, mew=3, ms=18)
        for name, change in changes[view][names].items():
            text = f"{scores[view][name]:.2f}"
            if pd.notna(change):
                text += f" ({change:+z.2f})"
            weight = "bold" if abs(change) > 0.15 else "normal"
            score_axes.text(1, name, text, va="center", size=10, weight=weight)
        score_axes.set(xlim=(0, 1.5), xticks=[0, 0.5, 1])
    score_axes.invert_yaxis()
    figure.supxlabel("Scores from only the framed pixels (and their change). Gray: the usual score.", size=11)
    return render_figure(figure)
