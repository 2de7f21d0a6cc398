"""Lesson 01: its plots, widgets, solutions and checks."""

import math
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from PIL import Image, ImageDraw
from torch.utils.data import Dataset
from torchvision.transforms.functional import pil_to_tensor

import amsa_lib as amsa
from amsa_lib.course import plots
from amsa_lib.course.checks import Answer, Exercise, IncorrectAnswerError, assert_result
from amsa_lib.course.plots import rotate_tick_labels
from amsa_lib.course.widgets import Blitter, Explorer, create_dropdown, create_slider
from amsa_lib.datasets.statistics import Statistics
from amsa_lib.datasets.table import get_categories, select_split
from amsa_lib.practice.person import Painter, draw_person
from amsa_lib.utils.device import select_device
from amsa_lib.visualization import style

MAX_PIXEL_ERROR = 6  # the mean, out of 255. It allows any interpolation and any rounding of a box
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


def explore_samples(annotations: pd.DataFrame) -> Explorer:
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
    return Explorer(render, category=category, page=create_slider("page", 1, 1, 20, 1))


@style.apply_style
def explore_vad(statistics: Statistics) -> Explorer:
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

    return Explorer(render, category=create_dropdown("category", list(statistics.counts.index), "Sadness"))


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


class PersonDataset(Dataset):
    def __init__(self, annotations: pd.DataFrame, size: int) -> None:
        self.annotations, self.size = annotations, size

    def __len__(self) -> int:
        return len(self.annotations)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        row = self.annotations.iloc[index]
        image = plots.read_row_image(row)
        body = image.crop((row["x1"], row["y1"], row["x2"], row["y2"]))
        return {
            "body": pil_to_tensor(body.resize((self.size, self.size))),
            "context": pil_to_tensor(image.resize((self.size, self.size))),
            "labels": torch.tensor(row[amsa.CATEGORIES].to_numpy("float32")),
        }


def compute_sample_weights(labels: torch.Tensor) -> torch.Tensor:
    rates = labels.mean(dim=0).clamp(min=1e-9)  # (categories,)
    weights = (labels / rates).amax(dim=1)  # (people,)
    weights = weights.clamp(min=1)
    return weights / weights.sum()


def compute_weighted_loss(logits: torch.Tensor, labels: torch.Tensor, rates: torch.Tensor) -> torch.Tensor:
    weights = (1 - rates) / rates
    positive_terms = weights * labels * F.logsigmoid(logits)
    negative_terms = (1 - labels) * F.logsigmoid(-logits)
    return -(positive_terms + negative_terms).mean()


def write_annotations(directory: Path, row_count: int) -> pd.DataFrame:
    """Write random images to `directory`, and return their rows, with a shuffled index."""
    rng, paths = np.random.default_rng(0), [str(directory / f"{index}.png") for index in range(row_count)]
    for path in paths:
        Image.fromarray(rng.integers(256, size=(3, 4, 3), dtype=np.uint8)).resize((240, 180)).save(path)
    table = pd.DataFrame(rng.random((row_count, 26)) < 0.3, rng.permutation(row_count), amsa.CATEGORIES)
    table[["x1", "y1", "x2", "y2"]] = rng.uniform(20, 70, (row_count, 4)) + np.array([0, 0, 130, 100])
    return table.assign(split="train", filename=paths, path=paths, upright=True)


def check_dataset(answer: Answer) -> None:
    with TemporaryDirectory() as directory:
        annotations = write_annotations(Path(directory), 5)
        for size in (32, 48):
            dataset, reference = answer(annotations.copy(), size), PersonDataset(annotations, size)
            assert_result(len(dataset), len(reference), "the length of a dataset, which has a sample per row")
            for index in range(len(reference)):
                for key in ("labels", "body", "context"):
                    assert_tensor(dataset[index][key], reference[index][key], f'dataset[{index}]["{key}"]')


def assert_tensor(actual: object, expected: torch.Tensor, name: str) -> None:
    dtype, shape = expected.dtype, tuple(expected.shape)
    if not isinstance(actual, torch.Tensor) or actual.dtype != dtype or actual.shape != shape:
        raise IncorrectAnswerError(f"{name} must be a {dtype} tensor of shape {shape}.")
    error = (actual.cpu().float() - expected.float()).abs().mean()
    if expected.ndim == 1 and error != 0:
        raise IncorrectAnswerError(f"Select the row by position, with iloc. {name} is incorrect.")
    if error > MAX_PIXEL_ERROR:
        raise IncorrectAnswerError(f"Crop only the body, before resizing. {name} shows another region.")


def generate_labels() -> tuple[torch.Tensor, torch.Tensor]:
    """Return random labels (40, 4) and the rates (4,) that they were sampled at, on the selected device."""
    rates = torch.tensor([0.6, 0.3, 0.2, 0.1])
    labels = (torch.rand(40, 4, generator=torch.manual_seed(0)) < rates).float()
    return labels.to(select_device()), rates.to(select_device())


def check_sample_weights(answer: Answer) -> None:
    labels, _ = generate_labels()
    summed = (labels / labels.mean(dim=0)).sum(dim=1).clamp(min=1)
    expected = compute_sample_weights(labels)
    without_unlabeled = expected * labels.amax(dim=1)
    assert_result(
        answer(labels.clone()),
        expected,
        "40 rows of random labels",
        (expected / expected.min(), "Divide the weights by their sum."),
        (summed / summed.sum(), "That sums over a row's labels. Use only the rarest."),
        (without_unlabeled / without_unlabeled.sum(), "A row with no label has a weight of 1."),
    )
    labels[:, -1] = 0
    assert_result(answer(labels.clone()), compute_sample_weights(labels), "a category with no positive")


def check_weighted_loss(answer: Answer) -> None:
    labels, rates = generate_labels()
    logits = torch.randn(40, 4).to(labels.device).requires_grad_()
    actual, expected = answer(logits, labels, rates), compute_weighted_loss(logits, labels, rates)
    assert_result(
        actual,
        expected,
        "random logits and labels",
        (-expected, "The loss is the negative of the log-likelihood."),
        (expected * labels.numel(), "Take the mean, not the sum."),
        (compute_weighted_loss(logits, labels, 1 - rates), "The weight is inverted."),
        (compute_weighted_loss(logits, labels, rates / (1 + rates)), "The weight's numerator is 1 - rate."),
    )
    if not getattr(actual, "requires_grad", False):
        raise IncorrectAnswerError("The loss has no gradient. Return a tensor, without item() or detach().")
    expected = compute_weighted_loss(100 * logits, labels, rates)
    assert_result(answer(100 * logits, labels, rates), expected, "large logits, which need F.logsigmoid")


EXERCISES = [
    Exercise(PersonDataset, check_dataset),
    Exercise(compute_sample_weights, check_sample_weights),
    Exercise(compute_weighted_loss, check_weighted_loss),
]
