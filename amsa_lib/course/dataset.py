"""Lesson 01: its plots, widgets, solutions and checks."""

import math
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from PIL import Image
from torch import Tensor

from amsa_lib.config import Config
from amsa_lib.constants import BOX, CATEGORIES, SPLITS, VAD
from amsa_lib.course.checks import Answer, IncorrectAnswerError, assert_result
from amsa_lib.course.plots import GALLERY_SIZE, draw_gallery
from amsa_lib.course.widgets import Blitter, Explorer, create_dropdown, create_slider
from amsa_lib.datasets.dataset import EmotionDataset
from amsa_lib.datasets.statistics import Statistics
from amsa_lib.datasets.table import find_leaks, get_categories, select_split
from amsa_lib.errors import AmsaError
from amsa_lib.visualization.style import (
    BASELINE_COLOR,
    ERROR_COLOR,
    PRIMARY_COLOR,
    SPLIT_COLORS,
    StyledFigure,
    apply_style,
    rotate_tick_labels,
)

MAX_PIXEL_ERROR = 6  # the mean, out of 255. It allows any interpolation and any rounding of a box


@apply_style
def plot_label_rates(statistics: Statistics) -> Figure:
    """Plot each category's rate of positives, in decreasing order."""
    figure, rates = StyledFigure(10, 4), 100 * statistics.rates.sort_values(ascending=False)
    axes = figure.add_subplot(
        title="EMOTIC's long tail, over all three splits", ylabel="% of people with the label"
    )
    axes.bar_label(axes.bar(rates.index, rates), [f"{r:.{int(r < 10)}f}" for r in rates], size=9, padding=2)
    rotate_tick_labels(axes)
    axes.margins(y=0.1)
    return figure


@apply_style
def plot_co_occurrence(statistics: Statistics) -> Figure:
    """Plot the lift P(a, b) / (P(a) P(b)) of each pair of categories, ordered by mean valence."""
    import seaborn  # slow to import

    order = statistics.mean_vad["valence"].drop("everyone").sort_values(ascending=False).index
    pair_counts = statistics.co_occurrence.loc[order, order]
    counts = np.diag(pair_counts)
    lift = pair_counts * statistics.splits["people"]["train"] / np.outer(counts, counts)
    figure = StyledFigure(9, 7.4)
    axes = figure.add_subplot(title="Labels given together in EMOTIC's training split")
    log_lift = np.log2(lift.clip(1 / 16, 16)).mask(np.eye(len(order), dtype=bool))
    colorbar_options = {
        "ticks": [-4, -2, 0, 2, 4],
        "format": lambda x, _: f"{2.0**x:.2g}×",
        "label": "times as often as chance",
    }
    seaborn.heatmap(log_lift, cmap="PuOr", vmin=-4, vmax=4, square=True, cbar_kws=colorbar_options, ax=axes)
    axes.set(xlabel=None, ylabel=None)
    return figure


@apply_style
def plot_vad_histograms(statistics: Statistics) -> Figure:
    """Plot the distribution and the mean of each VAD dimension."""
    figure = StyledFigure(9, 2.9)
    for axes, name in zip(figure.subplots(1, 3, sharey=True), VAD, strict=True):
        counts, mean = statistics.vad.loc["everyone", name], statistics.mean_vad[name]["everyone"]
        axes.bar(counts.index, counts / counts.sum(), color=PRIMARY_COLOR)
        axes.axvline(mean, color=BASELINE_COLOR, ls="--")
        axes.set(xlabel=f"{name} (mean {mean:.1f})", xticks=counts.index)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.axes[0].set(ylabel="people", title="EMOTIC's ratings")
    return figure


@apply_style
def plot_labels_per_person(statistics: Statistics) -> Figure:
    """Plot the distribution of the number of labels per person, for each split."""
    figure = StyledFigure(9, 3.2)
    axes = figure.add_subplot(title="EMOTIC's splits differ", xlabel="labels of one person", ylabel="people")
    for split, marker in zip(SPLITS, "os^", strict=True):
        counts, mean = statistics.labels_per_person[split], statistics.splits["labels_per_person"][split]
        label = f"{split}: {mean:.1f} on average"
        axes.plot(counts / counts.sum(), marker=marker, color=SPLIT_COLORS[split], label=label)
    axes.set(xlim=(0.5, 15.5), xticks=range(1, 16))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend()
    return figure


def explore_samples(annotations: pd.DataFrame) -> Explorer:
    """Page through the training rows of `annotations` that have one label."""
    rows = select_split(annotations, "train").sample(frac=1, random_state=0)
    categories, data_name = get_categories(rows), rows["dataset"].iloc[0]

    def render(category: str, page: int) -> Image.Image:
        """Eight people who have one label."""
        positives = rows[rows[category]]
        if positives.empty:
            raise AmsaError(f"No training sample has the label {category}.")
        start = GALLERY_SIZE * ((page - 1) % math.ceil(len(positives) / GALLERY_SIZE))
        title = f"{category}: {len(positives):,} of {len(rows):,} training people of {data_name}"
        return draw_gallery(positives[start : start + GALLERY_SIZE], title, category)

    counts = rows[categories].sum()
    category = create_dropdown("category", categories, counts[counts > 0].nlargest(3).index[-1])
    return Explorer(render, category=category, page=create_slider("page", 1, 1, 20, 1))


@apply_style
def explore_vad(statistics: Statistics) -> Explorer:
    """Show the VAD ratings of one category in EMOTIC's `statistics`."""
    figure, means, ratings = StyledFigure(9, 4), statistics.mean_vad, range(1, 11)
    left, right = figure.subplots(1, 2)
    density = left.imshow([[0]], "Purples", extent=(0.5, 10.5, 0.5, 10.5), origin="lower", vmin=0, vmax=1)
    (all_means,) = left.plot(
        means["valence"], means["arousal"], ".", color=BASELINE_COLOR, label="each category's mean"
    )
    (selected_mean,) = left.plot([], [], "o", color=ERROR_COLOR, mec="white", ms=11, label="this one's")
    left.set(xlabel="valence", ylabel="arousal", xticks=ratings, yticks=ratings)
    legend, title = left.legend(loc="lower left", fontsize=9), left.set_title("In EMOTIC")
    bars = right.bar(ratings, 0, color=PRIMARY_COLOR, label="this category")
    totals = statistics.vad.loc["everyone", "dominance"]
    (baseline,) = right.step(
        ratings, 100 * totals / totals.sum(), BASELINE_COLOR, where="mid", label="everyone"
    )
    right.set(xlabel="dominance", ylabel="% of people", xticks=ratings, ylim=(0, 40))
    right.legend(loc="upper left")
    blitter = Blitter(figure, [density, all_means, selected_mean, legend, title, *bars, baseline])

    def render(category: str) -> Image.Image:
        """The ratings of the people with one label."""
        joint_counts = statistics.valence_arousal.loc[category]
        dominance_counts = statistics.vad.loc[category, "dominance"]
        density.set_data(joint_counts / joint_counts.max(axis=None))
        selected_mean.set_data(*means.loc[[category], VAD[:2]].to_numpy().T)
        title.set_text(f"{category} in EMOTIC: darker is commoner")
        for bar, count in zip(bars, dominance_counts, strict=True):
            bar.set_height(100 * count / dominance_counts.sum())
        return blitter.render()

    return Explorer(render, category=create_dropdown("category", list(statistics.counts.index), "Sadness"))


def build_dataset(annotations: pd.DataFrame, size: int) -> EmotionDataset:
    """Return the body and context crops, of side `size`, for the rows of one split."""
    config = Config.preset("frozen", face=False, body_size=size, context_size=size)
    return EmotionDataset(annotations, annotations["split"].iloc[0], config)


def compute_sample_weights(labels: Tensor) -> Tensor:
    """Return sampling probabilities (N,), inversely proportional to the rate of each row's rarest label."""
    weights = 1 / torch.where(labels > 0, labels.mean(dim=0), 1).amin(dim=1)
    return weights / weights.sum()


def compute_weighted_loss(logits: Tensor, labels: Tensor, rates: Tensor) -> Tensor:
    """Return the mean binary cross-entropy, with each category's positives weighted by their odds against."""
    return F.binary_cross_entropy_with_logits(logits, labels, pos_weight=(1 - rates) / rates)


def write_annotations(directory: str, image_indices: list[int]) -> pd.DataFrame:
    """Return random training rows with a shuffled index. Rows with equal `image_indices` have equal files."""
    rng, row_count = np.random.default_rng(0), len(image_indices)
    paths = [str(Path(directory, f"{index}.png")) for index in range(row_count)]
    for path, seed in zip(paths, image_indices, strict=True):
        pixels = np.random.default_rng(seed).integers(256, size=(3, 4, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((240, 180)).save(path)
    boxes: np.ndarray = rng.uniform(20, 70, (row_count, 4)) + np.array([0, 0, 130, 100])
    columns = dict(zip([*BOX, *CATEGORIES], [*boxes.T, *(rng.random((26, row_count)) < 0.3)], strict=True))
    table = pd.DataFrame(columns | dict.fromkeys(VAD, 5.0), index=rng.permutation(row_count))
    return table.assign(split="train", filename=paths, path=paths, has_image=True, upright=True)


def check_dataset(answer: Callable[..., Any]) -> None:
    with TemporaryDirectory() as directory:
        annotations = write_annotations(directory, [0, 1, 2, 3, 4])
        for size in (32, 48):
            dataset, reference = answer(annotations.copy(), size), build_dataset(annotations, size)
            assert_result(len(dataset), len(reference), "the length of a dataset, which has a sample per row")
            for index in range(len(reference)):
                for key in ("labels", "body", "context"):
                    assert_tensor(dataset[index][key], reference[index][key], f'dataset[{index}]["{key}"]')


def assert_tensor(actual: object, expected: Tensor, name: str) -> None:
    if not (isinstance(actual, Tensor) and (actual.dtype, actual.shape) == (expected.dtype, expected.shape)):
        raise IncorrectAnswerError(f"{name} must be a {expected.dtype} tensor of {tuple(expected.shape)}.")
    error = (actual.float() - expected.float()).abs().mean()
    if expected.ndim == 1 and error != 0:
        raise IncorrectAnswerError(f"{name} is incorrect. Select the row by position, with iloc.")
    if error > MAX_PIXEL_ERROR:
        raise IncorrectAnswerError(f"{name} shows another region. Only the body is cropped, before resizing.")


def check_sample_weights(answer: Answer) -> None:
    labels = (torch.rand(40, 4, generator=torch.manual_seed(0)) < torch.tensor([0.6, 0.3, 0.2, 0.1])).float()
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
    torch.manual_seed(0)
    rates = torch.tensor([0.6, 0.3, 0.2, 0.1])
    logits, labels = torch.randn(40, 4, requires_grad=True), (torch.rand(40, 4) < rates).float()
    actual, expected = answer(logits, labels, rates), compute_weighted_loss(logits, labels, rates)
    assert_result(
        actual,
        expected,
        "random logits and labels",
        (-expected, "The loss is the negative of the log-likelihood."),
        (expected * labels.numel(), "Take the mean, not the sum."),
        (
            compute_weighted_loss(logits, labels, 1 - rates),
            "The weight is inverted: rare positives get more.",
        ),
        (compute_weighted_loss(logits, labels, rates / (1 + rates)), "The weight's numerator is 1 - rate."),
    )
    if not getattr(actual, "requires_grad", False):
        raise IncorrectAnswerError("The loss has no gradient. Return a tensor, without item() or detach().")
    expected = compute_weighted_loss(100 * logits, labels, rates)
    assert_result(answer(100 * logits, labels, rates), expected, "large logits, which need F.logsigmoid")


def check_leaks(answer: Answer) -> None:
    rng = np.random.default_rng(0)
    with TemporaryDirectory() as directory:
        annotations = write_annotations(directory, image_indices := rng.integers(14, size=36).tolist())
        annotations["split"] = rng.choice(SPLITS, 36)
        is_val, expected = annotations["split"] == "val", find_leaks(annotations)
        assert_result(
            answer(annotations.copy()),
            expected,
            "36 rows in random splits",
            (np.zeros(36, bool), "A copy can have another name. Compare the files' contents."),
            (expected & is_val, "Test rows can leak too."),
            (pd.Series(image_indices).duplicated(), "A repeat within one split is not a leak."),
        )


CHECKS = [check_dataset, check_sample_weights, check_weighted_loss, check_leaks]
