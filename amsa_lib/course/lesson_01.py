"""Lesson 01: its widgets, and the drawn people with planted labels."""

from itertools import compress

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageDraw
from torchvision.transforms.functional import pil_to_tensor

from amsa_lib.constants import CATEGORIES
from amsa_lib.course.plots import GALLERY_SIZE, draw_gallery
from amsa_lib.course.widgets import InteractiveImage, create_dropdown, create_slider
from amsa_lib.datasets.splits import select_split
from amsa_lib.datasets.statistics import Statistics
from amsa_lib.datasets.table import get_categories
from amsa_lib.errors import AmsaError
from amsa_lib.practice.person import Painter, draw_person
from amsa_lib.visualization.rendering import render_figure
from amsa_lib.visualization.style import BASELINE_COLOR, ERROR_COLOR, StyledFigure, apply_style

PLANTED_RATES = {"Confidence": 0.4, "Engagement": 0.01, "Excitement": 0.01}  # stance, book, raised arms


def explore_samples(annotations: pd.DataFrame) -> InteractiveImage:
    """Page through the training rows of `annotations` that have one label."""
    rows = select_split(annotations, "train").sample(frac=1, random_state=0)
    data_name = rows["dataset"].iloc[0]

    def render(category: str, page: int) -> Image.Image:
        """Eight people who have one label."""
        positives = rows[rows[category]]
        if positives.empty:
            raise AmsaError(f"No training sample has the label {category}. Select another category.")
        page_starts = range(0, len(positives), GALLERY_SIZE)
        start = page_starts[(page - 1) % len(page_starts)]
        title = f"{category}: {len(positives):,} of {len(rows):,} training people of {data_name}"
        return draw_gallery(positives[start:], title, category)

    categories = get_categories(rows)
    counts = rows[categories].sum()
    third_most_frequent = counts[counts > 0].nlargest(3).index[-1]
    dropdown = create_dropdown("category", categories, third_most_frequent)
    return InteractiveImage(render, category=dropdown, page=create_slider("page", 1, 1, 20, 1))


def explore_vad(statistics: Statistics) -> InteractiveImage:
    """Show the valence and arousal of one category in EMOTIC's `statistics`."""
    means = statistics.mean_vad
    ratings = range(1, 11)

    @apply_style
    def render(category: str) -> Image.Image:
        """The ratings of the people with one label."""
        figure = StyledFigure(5.5, 4.6)
        axes = figure.add_subplot(xlabel="valence", ylabel="arousal", xticks=ratings, yticks=ratings)
        axes.pcolormesh(ratings, ratings, statistics.valence_arousal.loc[category], cmap="Purples")
        axes.plot("valence", "arousal", ".", data=means, color=BASELINE_COLOR, label="each category's mean")
        axes.plot(
            "valence", "arousal", "o", data=means.loc[category], color=ERROR_COLOR, ms=11, label="this one's"
        )
        axes.legend(loc="lower left")
        axes.set_title(f"{category} in EMOTIC")
        return render_figure(figure)

    dropdown = create_dropdown("category", CATEGORIES, "Sadness")
    return InteractiveImage(render, category=dropdown)


def draw_planted_samples(count: int, seed: int) -> list[dict[str, torch.Tensor]]:
    """Draw `count` people. A sample has a `body` crop (3, 64, 64), and `labels` at exactly PLANTED_RATES."""
    rng = np.random.default_rng(seed)
    columns = [rng.permutation(count) < rate * count for rate in PLANTED_RATES.values()]
    samples = []
    for labels in np.transpose(columns):
        background_color = tuple(rng.integers(150, 256, 3))
        image = Image.new("RGB", (128, 128), background_color)
        painter = Painter(ImageDraw.Draw(image, "RGBA"), rng.uniform(54, 74), 124, rng.uniform(0.52, 0.62))
        names = list(compress(PLANTED_RATES, labels))
        is_face_visible = rng.random() < 2 / 3
        draw_person(painter, names, is_face_visible, rng)
        samples.append({"body": pil_to_tensor(image.reduce(2)), "labels": torch.tensor(labels).float()})
    return samples
