"""Lesson 01: its plots, widgets."""

import math

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from PIL import Image, ImageDraw
from torchvision.transforms.functional import pil_to_tensor

import amsa_lib as amsa
from amsa_lib.course import plots
from amsa_lib.course.plots import rotate_tick_labels
from amsa_lib.course.widgets import Blitter, InteractiveImage, create_dropdown, create_slider
from amsa_lib.datasets.splits import select_split
from amsa_lib.datasets.statistics import Statistics
from amsa_lib.datasets.table import get_categories
from amsa_lib.practice.person import Painter, draw_person
from amsa_lib.visualization import style

PLANTED_RATES = {"Confidence": 0.4, "Engagement": 0.01, "Excitement": 0.01}  # stance, book, raised arms


@style.apply_style
def plot_label_rates(statistics: Statistics) -> Figure:
    """Plot each category's rate of positives, in decreasing order."""
    figure, rates = style.StyledFigure(10, 4), 100 * statistics.rates.sort_values(ascending=False)
    axes = figure.add_subplot(title="EMOTIC's long tail, over all splits", ylabel="% of people")
    axes.bar_label(axes.bar(rates.index, rates), [f"{r:.{int(r < 10)}f}" for r in rates], size=9, padding=2)
    rotate_tick_labels(axes)
    axes.margins(y=0.1)
    return figure


def explore_samples(annotations: pd.DataFrame) -> InteractiveImage:
    """Page through the training rows of `annotations` that have one label."""
    rows = select_split(annotations, "train").sample(frac=1, random_state=0)
    categories, data_name = get_categories(rows), rows["dataset"].iloc[0]

    def render(category: str, page: int) -> Image.Image:
        """Eight people who have one label."""
        positives = rows[rows[category]]
        if positives.empty:
            raise amsa.AmsaError(f"No training sample has the label {category}.")
        start = plots.GALLERY_SIZE * ((page - 1) % math.ceil(len(positives) / plots.GALLERY_SIZE))
        title = f"{category}: {len(positives):,} of {len(rows):,} training people of {data_name}"
        return plots.draw_gallery(positives[start : start + plots.GALLERY_SIZE], title, category)

    counts = rows[categories].sum()
    category = create_dropdown("category", categories, counts[counts > 0].nlargest(3).index[-1])
    return InteractiveImage(render, category=category, page=create_slider("page", 1, 1, 20, 1))


@style.apply_style
def explore_vad(statistics: Statistics) -> InteractiveImage:
    """Show the valence and arousal of one category in EMOTIC's `statistics`."""
    figure, means, ratings = style.StyledFigure(5.5, 4.6), statistics.mean_vad, range(1, 11)
    axes = figure.add_subplot(xlabel="valence", ylabel="arousal", xticks=ratings, yticks=ratings)
    density = axes.imshow([[0]], "Purples", extent=(0.5, 10.5, 0.5, 10.5), origin="lower", vmin=0, vmax=1)
    [all_means] = axes.plot(means["valence"], means["arousal"], ".", color=style.BASELINE_COLOR)
    [selected_mean] = axes.plot([], [], "o", color=style.ERROR_COLOR, mec="white", ms=11)
    legend = axes.legend([all_means, selected_mean], ["each category's mean", "this one's"], loc="lower left")
    title = axes.set_title("In EMOTIC")
    blitter = Blitter(figure, [density, all_means, selected_mean, legend, title])

    def render(category: str) -> Image.Image:
        """The ratings of the people with one label."""
        joint_counts = statistics.valence_arousal.loc[category]
        density.set_data(joint_counts / joint_counts.max(axis=None))
        selected_mean.set_data([means["valence"][category]], [means["arousal"][category]])
        title.set_text(f"{category} in EMOTIC")
        return blitter.render()

    return InteractiveImage(
        render, category=create_dropdown("category", list(statistics.counts.index), "Sadness")
    )


def draw_planted_samples(count: int, seed: int) -> list[dict[str, torch.Tensor]]:
    """Draw `count` people. A sample has a `body` crop (3, 64, 64), and `labels` at exactly PLANTED_RATES."""
    rng, samples = np.random.default_rng(seed), []
    for labels in np.transpose([rng.permutation(count) < rate * count for rate in PLANTED_RATES.values()]):
        image = Image.new("RGB", (128, 128), tuple(rng.integers(150, 256, 3).tolist()))
        painter = Painter(ImageDraw.Draw(image, "RGBA"), rng.uniform(54, 74), 124, rng.uniform(0.52, 0.62))
        names = [name for name, is_positive in zip(PLANTED_RATES, labels, strict=True) if is_positive]
        draw_person(painter, names, rng.random() < 2 / 3, rng)
        samples.append({"body": pil_to_tensor(image.reduce(2)), "labels": torch.tensor(labels).float()})
    return samples
