"""Lesson 01: its widget, and the drawn people with planted labels."""

from itertools import compress

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageDraw
from torchvision.transforms.functional import pil_to_tensor

from amsa_lib.course.plots import GALLERY_SIZE, draw_gallery
from amsa_lib.course.widgets import InteractiveImage, create_dropdown, create_slider
from amsa_lib.datasets.splits import select_split
from amsa_lib.datasets.table import get_categories
from amsa_lib.errors import AmsaError
from amsa_lib.practice.person import Painter, draw_person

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
        start = (page - 1) * GALLERY_SIZE % len(positives)
        title = f"{category}: {len(positives):,} of {len(rows):,} training people of {data_name}"
        return draw_gallery(positives[start:], title, category)

    categories = get_categories(rows)
    most_frequent = rows[categories].sum().idxmax()
    dropdown = create_dropdown("category", categories, most_frequent)
    return InteractiveImage(render, category=dropdown, page=create_slider("page", 1, 1, 20, 1))


def draw_planted_samples(count: int, seed: int) -> list[dict[str, torch.Tensor]]:
    """Draw `count` people. A sample has a `body` crop (3, 64, 64), and `labels` at exactly PLANTED_RATES."""
    rng = np.random.default_rng(seed)
    columns = [rng.permutation(count) < rate * count for rate in PLANTED_RATES.values()]
    samples = []
    for labels in np.transpose(columns):
        background_color = tuple(rng.integers(150, 256, 3).tolist())
        image = Image.new("RGB", (128, 128), background_color)
        painter = Painter(ImageDraw.Draw(image, "RGBA"), rng.uniform(54, 74), 124, rng.uniform(0.52, 0.62))
        names = list(compress(PLANTED_RATES, labels))
        is_face_visible = rng.random() < 2 / 3
        draw_person(painter, names, is_face_visible, rng)
        samples.append({"body": pil_to_tensor(image.reduce(2)), "labels": torch.tensor(labels).float()})
    return samples
