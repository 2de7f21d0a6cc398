"""Plots and images that several lessons use."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from amsa_lib.constants import BOX
from amsa_lib.datasets.regions import find_regions
from amsa_lib.datasets.table import get_categories
from amsa_lib.ops.boxes import validate_boxes
from amsa_lib.utils.image import read_image, resize_to_fit
from amsa_lib.visualization.drawing import add_title, draw_boxes, make_grid
from amsa_lib.visualization.style import (
    BASELINE_COLOR,
    BRANCH_COLORS,
    PRIMARY_COLOR,
    StyledFigure,
    apply_style,
)

GALLERY_SIZE = 8


def read_row_image(row: pd.Series) -> Image.Image:
    """Read the image of one row of an annotation table, in the orientation that its box refers to."""
    return read_image(row["path"], row["upright"])


def draw_thumbnail(row: pd.Series, width: int = 216, height: int = 168) -> Image.Image:
    """Return the image of an annotation `row`, at most `width` x `height`, with the person's box."""
    with Image.open(row["path"]) as file:
        original_side = max(file.size)
        file.draft("RGB", (width, height))  # a JPEG decodes much faster at a half or a quarter of its size
        image, _ = resize_to_fit(read_image(file, row["upright"]), width, height)
    scale = max(image.size) / original_side
    return draw_boxes(image, scale * row[BOX], width=2)


def draw_gallery(annotations: pd.DataFrame, title: str, first_label: str = "") -> Image.Image:
    """Draw the first GALLERY_SIZE rows below their labels, of which `first_label` is listed first."""
    images = []
    captions = []
    for _, row in annotations[:GALLERY_SIZE].iterrows():
        labels = [name for name in get_categories(annotations) if row[name]]
        labels.sort(key=lambda name: name != first_label)
        caption = ", ".join(labels) or "no label"
        captions.append(textwrap.fill(caption, 28, max_lines=2, placeholder=f" … ({len(labels)} in all)"))
        images.append(draw_thumbnail(row))
    return add_title(make_grid(images, captions, column_count=4), title)


def draw_branch_inputs(image: Image.Image, box: ArrayLike) -> Image.Image:
    """Draw the face, body and context regions of the person in `box`."""
    regions = find_regions(image, validate_boxes(box, image.size))
    captions = ["face: found in the body box", "body: the person's box", "context: the whole scene"]
    panels = []
    for branch, [region] in regions.items():
        if np.isnan(region).any():  # only the face can be missing
            crop = Image.new("RGB", (1, 1), "#eeeeee")
            captions[0] = "face: none found"
        else:
            crop = image.crop(tuple(region))
        crop, _ = resize_to_fit(crop, 280, 280)
        panels.append(ImageOps.expand(crop, 5, BRANCH_COLORS[branch]))
    return make_grid(panels, captions)


@apply_style
def plot_bars(values: Mapping[str, float], title: str, xlabel: str, baselines: Sequence[str] = ()) -> Figure:
    """Plot a horizontal bar for each item of `values`. The keys in `baselines` are gray."""
    lengths = pd.Series(values)
    colors = [BASELINE_COLOR if name in baselines else PRIMARY_COLOR for name in lengths.index]
    figure = StyledFigure(9, 1.1 + 0.36 * len(values))
    axes = figure.add_subplot(title=title, xlabel=xlabel, xmargin=0.1)
    bars = axes.barh(lengths.index, lengths, 0.65, color=colors)
    axes.bar_label(bars, fmt="%.3g", padding=3)
    axes.invert_yaxis()
    return figure
