"""Plots and images that several lessons use."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from PIL import Image

from amsa_lib.constants import BOX, BRANCHES
from amsa_lib.course.lesson import load_published_scores, load_results
from amsa_lib.datasets.regions import find_regions
from amsa_lib.datasets.statistics import load_emotic_statistics
from amsa_lib.datasets.table import get_categories
from amsa_lib.ops.boxes import validate_boxes
from amsa_lib.utils.image import read_image, resize_to_fit
from amsa_lib.visualization import style
from amsa_lib.visualization.drawing import add_title, draw_boxes, make_grid

GALLERY_SIZE = 8
DATA_NAMES = {"partial_emotic": "a partial copy of EMOTIC", "practice": "the practice set"}


def read_row_image(row: pd.Series) -> Image.Image:
    """Read the image of one row of an annotation table, in the orientation that its box refers to."""
    return read_image(row["path"], row["upright"])


def draw_thumbnail(row: pd.Series, width: int = 216, height: int = 168) -> Image.Image:
    """Return the image of an annotation `row`, at most `width` x `height`, with the person's box."""
    image, scale = load_thumbnail(row["path"], row["upright"], width, height)
    return draw_boxes(image, row[BOX].to_numpy(float) * scale, width=2)


@lru_cache(maxsize=256)
def load_thumbnail(path: str, upright: bool, width: int, height: int) -> tuple[Image.Image, float]:
    with Image.open(path) as file:
        original_side = max(file.size)
        file.draft("RGB", (width, height))  # a JPEG decodes much faster at a half or a quarter of its size
        image, _ = resize_to_fit(read_image(file, upright), width, height)
    return image, max(image.size) / original_side


def draw_gallery(annotations: pd.DataFrame, title: str, first_label: str = "") -> Image.Image:
    """Draw the first GALLERY_SIZE rows below their labels, of which `first_label` is listed first."""
    categories, images, captions = get_categories(annotations), [], []
    for _, row in annotations[:GALLERY_SIZE].iterrows():
        labels = sorted((name for name in categories if row[name]), key=lambda name: name != first_label)
        suffix = f" +{len(labels) - 3}" if len(labels) > 3 else ""
        captions.append(f"{', '.join(labels[:2]) or 'no label'}\n{''.join(labels[2:3])}{suffix}")
        images.append(draw_thumbnail(row))
    return add_title(make_grid(images, captions, column_count=4), title)


def draw_branch_inputs(image: Image.Image, box: ArrayLike, size: int = 280) -> Image.Image:
    """Draw the face, body and context regions of the person in `box`, each at most `size` pixels."""
    regions, panels = find_regions(image, validate_boxes(box, image.size)), []
    for branch in BRANCHES:
        is_missing = np.isnan(regions[branch]).any()
        crop = Image.new("RGB", (1, 1), "#eeeeee") if is_missing else image.crop(regions[branch][0].tolist())
        crop, _ = resize_to_fit(crop, size, size)
        border = (0, 0, crop.width - 1, crop.height - 1)
        panels.append(draw_boxes(crop, border, style.BRANCH_COLORS[branch], width=5))
    face_caption = "face: none found" if np.isnan(regions["face"]).any() else "face: found in the body box"
    return make_grid(panels, [face_caption, "body: the person's box", "context: the whole scene"])


@style.apply_style
def plot_bars(values: Mapping[str, float], title: str, xlabel: str, baselines: Sequence[str] = ()) -> Figure:
    """Plot a horizontal bar for each item of `values`. The keys in `baselines` are gray."""
    figure, names = style.StyledFigure(9, 1.1 + 0.36 * len(values)), list(values.keys())
    axes = figure.add_subplot(title=title, xlabel=xlabel)
    colors = [style.BASELINE_COLOR if name in baselines else style.PRIMARY_COLOR for name in names]
    bars = axes.barh(names, [values[name] for name in names], 0.65, color=colors)
    axes.bar_label(bars, fmt="%.3g", padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    return figure


@style.apply_style
def plot_category_ap(categories: pd.DataFrame, title: str) -> Figure:
    """Plot `Report.categories`, the most frequent first. EMOTIC's get a second panel with published AP."""
    emotic_counts = load_emotic_statistics().counts["test"]
    is_emotic = categories.index.isin(emotic_counts.index).all()
    counts = emotic_counts[categories.index] if is_emotic else categories["positives"]
    table = categories.loc[counts.sort_values(ascending=False).index]
    figure = style.StyledFigure(10, 6.2 if is_emotic else 3.8)
    panels = figure.subplots(2 if is_emotic else 1, sharex=True, sharey=True, squeeze=False)[:, 0]
    panels[0].bar(table.index, table["random"], color=style.BASELINE_COLOR, alpha=0.5, label="random scores")
    errors = [table["ap"] - table["low"], table["high"] - table["ap"]]
    panels[0].errorbar(table.index, table["ap"], errors, fmt="o", lw=1, label="the model, with 95% interval")
    panels[0].set(title=title, ylabel="AP", ylim=(0, 125), yticks=range(0, 101, 25))
    panels[0].legend(ncols=2, loc="upper right")
    if is_emotic:
        colors = [style.PRIMARY_COLOR, style.SECONDARY_COLOR, style.TERTIARY_COLOR, style.TEXT_COLOR]
        published = load_published_scores("ap")
        for (method, ap), marker, color in zip(published.items(), "os^D", colors, strict=True):
            panels[1].plot(ap[table.index], marker, color=color, label=method, ms=5)
        published_title = "Published, on full EMOTIC: other people, so not comparable with the above"
        panels[1].set(title=published_title, ylabel="AP")
        panels[1].legend(ncols=4, loc="upper right")
    rotate_tick_labels(panels[-1])
    return figure


@style.apply_style
def plot_differences(table_name: str, xlabel: str, data_keys: Sequence[str] = tuple(DATA_NAMES)) -> Figure:
    """Plot the differences in `load_results(table_name)` with 95% intervals, for each of `data_keys`."""
    figure = style.StyledFigure(9.5, 1.5 + 0.33 * len(load_results(table_name, data_keys[0])))
    panels = figure.subplots(1, len(data_keys), sharey=True, squeeze=False)[0]
    for axes, key in zip(panels, data_keys, strict=True):
        table = load_results(table_name, key)
        margins = table["high"] - table["difference"]
        axes.axvline(0, color=style.BASELINE_COLOR, ls="--")
        axes.errorbar(table["difference"], table.index, xerr=margins, fmt="o", capsize=3, lw=1.5)
        axes.set(title=f"On {DATA_NAMES[key]}", xlabel=xlabel, ylim=(len(table) - 0.5, -0.5))
    return figure


def rotate_tick_labels(axes: Axes) -> None:
    """Rotate the x tick labels, so that category names do not overlap."""
    for label in axes.get_xticklabels():
        label.set(rotation=50, ha="right", rotation_mode="anchor", size=10)
    axes.margins(x=0.01)
