"""Lesson 06: its widgets, solutions and checks."""

from collections.abc import Sequence

import ipywidgets as widgets
import torch
from PIL import Image
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import scale
from torch import Tensor

from amsa_lib.config import CLIP_BACKBONE
from amsa_lib.course.checks import Answer, IncorrectAnswerError, assert_result
from amsa_lib.course.widgets import Blitter, Explorer, create_slider
from amsa_lib.datasets.statistics import Statistics
from amsa_lib.errors import AmsaError
from amsa_lib.models.clip import encode_text
from amsa_lib.ops import ridge
from amsa_lib.visualization.drawing import add_title, make_grid
from amsa_lib.visualization.style import (
    PRIMARY_COLOR,
    SECONDARY_COLOR,
    StyledFigure,
    apply_style,
    rotate_tick_labels,
)


def explore_prompts(images: Sequence[Image.Image], embeddings: Tensor, data_name: str) -> Explorer:
    """Rank images by their similarity to a prompt.

    Args:
        images: N thumbnails.
        embeddings: Their CLIP embeddings (N, D).
        data_name: The dataset's name, for the title.
    """

    def render(prompt: str) -> Image.Image:
        """The images that best match a prompt."""
        if not prompt.strip():
            raise AmsaError("Type a prompt, then press Enter.")
        similarities, indices = (embeddings @ encode_text(CLIP_BACKBONE, [prompt])[0]).topk(
            min(8, len(images))
        )
        grid = make_grid([images[i] for i in indices], [f"{x:.3f}" for x in similarities], column_count=4)
        return add_title(grid, f"Closest to {prompt[:60]!r}, of {len(images)} images of {data_name}")

    text = widgets.Text("a person cheering with raised arms", description="prompt", continuous_update=False)
    text.layout.width = "36em"
    return Explorer(render, prompt=text)


@apply_style
def explore_prior(statistics: Statistics) -> Explorer:
    """Show each category's mixture of fitted and zero-shot weights, from EMOTIC's `statistics`."""
    counts, figure = statistics.counts["train"].sort_values(ascending=False), StyledFigure(9.5, 4)
    axes = figure.add_subplot(ylabel="share of the score", ylim=(0, 1.15), yticks=[0, 0.5, 1])
    axes.bar(counts.index, 1, color=SECONDARY_COLOR, label="zero-shot")
    bars = axes.bar(counts.index, 0, color=PRIMARY_COLOR, label="linear probe")
    title = axes.set_title("EMOTIC")
    axes.legend(ncols=2, loc="upper right", borderaxespad=0)
    rotate_tick_labels(axes)
    blitter = Blitter(figure, [*bars, title])

    def render(percent: int, prior: int) -> Image.Image:
        """The share of each category's score that comes from the linear probe."""
        for bar, positive_count in zip(bars, counts * percent / 100, strict=True):
            bar.set_height(positive_count / (positive_count + prior))
        sample_count = statistics.splits["people"]["train"] * percent // 100
        title.set_text(f"With {sample_count:,} of EMOTIC's training people")
        return blitter.render()

    return Explorer(
        render,
        percent=create_slider("% of EMOTIC", 5, 1, 100, 1),
        prior=create_slider("prior", 50, 0, 500, 10),
    )


def classify_zero_shot(image_embeddings: Tensor, prompt_embeddings: Tensor) -> Tensor:
    """Return the cosines (N, K) of images (N, D) with the centered means of the prompts (K, P, D)."""
    directions = scale(prompt_embeddings.double().mean(dim=1).numpy(), with_std=False)
    return torch.tensor(cosine_similarity(image_embeddings.numpy(), directions)).float()


def fit_linear_probe(features: Tensor, labels: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """Return the weights (D, K) and bias (K,) of scikit-learn's ridge regression."""
    model = Ridge(penalty).fit(features.double().numpy(), labels.numpy())
    return torch.tensor(model.coef_.T).float(), torch.tensor(model.intercept_).float()


def blend_weights(
    probe_weights: Tensor, text_weights: Tensor, features: Tensor, labels: Tensor, prior: float
) -> Tensor:
    """Scale both weights (D, K) to scores of unit variance, and interpolate by the positives in `labels`."""
    probe_weights, text_weights = (
        ridge.scale_to_unit_variance(w, features) for w in (probe_weights, text_weights)
    )
    return ridge.blend_with_prior(probe_weights, text_weights, labels.sum(dim=0), prior)


def check_zero_shot(answer: Answer) -> None:
    torch.manual_seed(0)
    images, prompts = torch.randn(7, 16), torch.nn.functional.normalize(torch.randn(4, 3, 16) + 1, dim=2)
    assert_result(
        answer(images.clone(), prompts.clone()),
        expected := classify_zero_shot(images, prompts),
        "7 images and 4 categories of 3 prompts",
        (expected * images.norm(dim=1, keepdim=True), "Normalize the image embeddings too."),
        (cosine_similarity(images.numpy(), prompts.mean(dim=1).numpy()), "Subtract the categories' mean."),
        (classify_zero_shot(images, prompts[:, :1]), "Average all the prompts of a category."),
        (expected.softmax(dim=1), "Use no softmax: a person can have several labels."),
    )


def check_linear_probe(answer: Answer) -> None:
    torch.manual_seed(0)
    for sample_count, feature_size, penalty in [(40, 6, 3.0), (10, 20, 0.5)]:
        features, labels = torch.randn(sample_count, feature_size) + 1, torch.rand(sample_count, 4).round()
        weights, bias = fit_linear_probe(features, labels, penalty)
        actual = answer(features.clone(), labels.clone(), penalty)
        if not isinstance(actual, tuple | list) or len(actual) != 2:
            raise IncorrectAnswerError("Return two tensors: the weights and the bias.")
        case = f"features of shape {tuple(features.shape)} and penalty={penalty}"
        assert_result(
            actual[0],
            weights,
            f"the weights, with {case}",
            (ridge.solve_ridge(features, labels, penalty), "Center the features first."),
            (fit_linear_probe(features, labels, 1e-6)[0], "Add the penalty to the diagonal."),
        )
        hint = "The mean features must give the mean labels."
        assert_result(actual[1], bias, f"the bias, with {case}", (actual[1], hint))


def check_blend(answer: Answer) -> None:
    torch.manual_seed(0)
    features = torch.randn(2000, 8) * torch.arange(1, 9) / 20  # with this many rows, N and N - 1 both pass
    for rates, prior, case in [
        ([0.005, 0.03, 0.4], 50, "3 categories and prior=50"),
        ([0, 0.01, 0.1], 20, "a category with no positive, whose probe weights are all 0"),
    ]:
        labels = (torch.rand(2000, 3) < torch.tensor(rates)).float()
        probe_weights, text_weights = torch.randn(8, 3) * labels.any(dim=0) / 10, torch.randn(8, 3)
        unscaled = ridge.blend_with_prior(probe_weights, text_weights, labels.sum(dim=0), prior)
        assert_result(
            answer(*(x.clone() for x in (probe_weights, text_weights, features, labels)), prior),
            blend_weights(probe_weights, text_weights, features, labels, prior),
            case,
            (unscaled, "First scale each column by the standard deviation of its scores."),
            (blend_weights(text_weights, probe_weights, features, labels, prior), "t multiplies the probe."),
            (blend_weights(probe_weights, text_weights, features, labels / 2000, prior), "n is a count."),
        )


CHECKS = [check_zero_shot, check_linear_probe, check_blend]
