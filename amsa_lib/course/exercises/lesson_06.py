"""Lesson 06's exercises: the solution and the check of each."""

import torch
from torch import Tensor

from amsa_lib.course.checks import Answer, Exercise, IncorrectAnswerError, assert_result
from amsa_lib.utils.device import select_device


def classify_zero_shot(image_embeddings: Tensor, prompt_embeddings: Tensor) -> Tensor:
    """Return the cosine similarities (N, K) of images (N, D) with K categories of P prompts (K, P, D)."""
    category_embeddings = prompt_embeddings.mean(dim=1)
    directions = category_embeddings - category_embeddings.mean(dim=0)
    directions = directions / directions.norm(dim=1, keepdim=True)
    images = image_embeddings / image_embeddings.norm(dim=1, keepdim=True)
    return images @ directions.T


def check_zero_shot(answer: Answer) -> None:
    images, prompts = torch.randn(7, 16).to(select_device()), torch.randn(4, 3, 16).to(select_device()) + 1
    means, unit_images = prompts.mean(dim=1), images / images.norm(dim=1, keepdim=True)
    assert_result(
        answer(images.clone(), prompts.clone()),
        expected := classify_zero_shot(images, prompts),
        "7 images and 4 categories of 3 prompts",
        (expected * images.norm(dim=1, keepdim=True), "Normalize the image embeddings too."),
        (unit_images @ (means - means.mean(dim=0)).T, "Normalize each category's vector, after centering."),
        (unit_images @ means.T / means.norm(dim=1), "Subtract the categories' mean."),
        (classify_zero_shot(images, prompts[:, :1]), "Average all the prompts of a category."),
    )


def fit_linear_probe(features: Tensor, labels: Tensor, penalty: float) -> Tensor:
    """Return the weights (D, K) of a ridge regression from `features` (N, D) to `labels` (N, K)."""
    centered = features - features.mean(dim=0)
    identity = torch.eye(features.shape[1], device=features.device)
    return torch.linalg.solve(centered.T @ centered + penalty * identity, centered.T @ labels)


def check_linear_probe(answer: Answer) -> None:
    x, y = torch.randn(40, 6).to(select_device()) + 1, torch.rand(40, 4).round().to(select_device())
    centered, ridge = x - x.mean(dim=0), 3 * torch.eye(6, device=x.device)
    assert_result(
        answer(x.clone(), y.clone(), 3.0),
        fit_linear_probe(x, y, 3),
        "40 people with 6 features, and penalty=3",
        (torch.linalg.solve(x.T @ x + ridge, x.T @ y), "Center the features first."),
        (
            torch.linalg.solve(centered.T @ centered + 3, centered.T @ y),
            "Add the penalty to the diagonal only.",
        ),
        (fit_linear_probe(x, y, 0), "Add the penalty to the diagonal."),
    )
    actual, expected = answer(x[:4].clone(), y[:4].clone(), 0.5), fit_linear_probe(x[:4], y[:4], 0.5)
    assert_result(actual, expected, "fewer people than features, and penalty=0.5")


def blend_weights(probe: Tensor, text: Tensor, features: Tensor, labels: Tensor, prior: float) -> Tensor:
    """Scale both weights (D, K) to scores of unit variance, and interpolate by each category's positives."""
    probe = probe / (features @ probe).std(dim=0).clamp(min=1e-9)
    text = text / (features @ text).std(dim=0).clamp(min=1e-9)
    positive_counts = labels.sum(dim=0)
    probe_fraction = positive_counts / (positive_counts + prior)  # t, of shape (K,)
    return probe_fraction * probe + (1 - probe_fraction) * text


def check_blend(answer: Answer) -> None:
    x = torch.randn(2000, 8) * torch.arange(1, 9) / 20  # with this many rows, N and N - 1 both pass
    y = (torch.rand(2000, 3) < torch.tensor([0.005, 0.03, 0.4])).float()
    probe, text, x, y = (value.to(select_device()) for value in (*torch.randn(2, 8, 3), x, y))
    t = y.sum(dim=0) / (y.sum(dim=0) + 50)
    assert_result(
        answer(probe.clone(), text.clone(), x.clone(), y.clone(), 50),
        blend_weights(probe, text, x, y, 50),
        "3 categories and prior=50",
        (t * probe + (1 - t) * text, "First divide each column by the standard deviation of its scores."),
        (t * probe / probe.std(0) + (1 - t) * text / text.std(0), "Scale by the scores, not the weights."),
        (blend_weights(text, probe, x, y, 50), "t multiplies the probe."),
        (blend_weights(probe, text, x, y / 2000, 50), "n is a count, not a rate."),
    )
    actual = answer(0 * probe, text.clone(), x, 0 * y, 20)
    if actual.isnan().any():
        raise IncorrectAnswerError("With no positive, the probe's scores are all 0. Do not divide by 0.")
    assert_result(actual, blend_weights(0 * probe, text, x, 0 * y, 20), "no positive, and prior=20")


EXERCISES = [
    Exercise(classify_zero_shot, check_zero_shot),
    Exercise(fit_linear_probe, check_linear_probe),
    Exercise(blend_weights, check_blend),
]
