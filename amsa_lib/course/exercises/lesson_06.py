"""Lesson 06's exercises: the solution and the check of each."""

import torch
from torch import Tensor
from torch.linalg import solve
from torch.nn.functional import normalize

from amsa_lib.course.checks import Answer, Exercise, assert_result
from amsa_lib.utils.device import select_device


def classify_zero_shot(image_embeddings: Tensor, prompt_embeddings: Tensor) -> Tensor:
    """Return the cosine similarities (N, K) of images (N, D) with K categories of P prompts (K, P, D)."""
    category_embeddings = prompt_embeddings.mean(dim=1)
    directions = category_embeddings - category_embeddings.mean(dim=0)
    return torch.cosine_similarity(image_embeddings[:, None], directions, dim=2)  # broadcast to (N, K, D)


def check_zero_shot(answer: Answer) -> None:
    with select_device():
        images = torch.randn(7, 16)
        prompts = torch.rand(4, 3, 16)
    means = prompts.mean(dim=1)
    directions = means - means.mean(dim=0)
    assert_result(
        answer(images.clone(), prompts.clone()),
        classify_zero_shot(images, prompts),
        "7 images and 4 categories of 3 prompts",
        (images @ normalize(directions).T, "Normalize the image embeddings too."),
        (normalize(images) @ directions.T, "Normalize each category's vector, after centering."),
        (normalize(images) @ normalize(means).T, "Subtract the categories' mean."),
        (classify_zero_shot(images, prompts[:, :1]), "Average all the prompts of a category."),
    )


def fit_linear_probe(features: Tensor, labels: Tensor, penalty: float) -> Tensor:
    """Return the weights (D, K) of a ridge regression from `features` (N, D) to `labels` (N, K)."""
    centered = features - features.mean(dim=0)
    identity = torch.eye(features.shape[1], device=features.device)
    return torch.linalg.solve(centered.T @ centered + penalty * identity, centered.T @ labels)


def check_linear_probe(answer: Answer) -> None:
    with select_device():
        features = torch.rand(40, 6)
        labels = torch.rand(40, 4).round()
        ridge = 3 * torch.eye(6)
    centered = features - features.mean(dim=0)
    assert_result(
        answer(features.clone(), labels.clone(), 3.0),
        fit_linear_probe(features, labels, 3),
        "40 people with 6 features, and penalty=3",
        (solve(features.T @ features + ridge, features.T @ labels), "Center the features first."),
        (solve(centered.T @ centered + 3, centered.T @ labels), "Add the penalty to the diagonal only."),
        (fit_linear_probe(features, labels, 0), "Add the penalty to the diagonal."),
    )
    arguments = features[:4], labels[:4], 0.5
    expected = fit_linear_probe(*arguments)
    assert_result(answer(*arguments), expected, "fewer people than features, and penalty=0.5")


def blend_weights(probe: Tensor, text: Tensor, features: Tensor, labels: Tensor, prior: float) -> Tensor:
    """Scale both weights (D, K) to scores of unit variance, and interpolate by each category's positives."""
    probe = probe / (features @ probe).std(dim=0).clamp(min=1e-9)
    text = text / (features @ text).std(dim=0).clamp(min=1e-9)
    positive_counts = labels.sum(dim=0)
    probe_fraction = positive_counts / (positive_counts + prior)  # t, of shape (K,)
    return probe_fraction * probe + (1 - probe_fraction) * text


def check_blend(answer: Answer) -> None:
    with select_device():
        probe, text = torch.randn(2, 8, 3)
        features = torch.rand(2000, 8)  # with this many rows, a variance over N or N - 1 passes
        labels = torch.tensor([0.005, 0.03, 0.4]).repeat(2000, 1).bernoulli()  # three label rates
    counts = labels.sum(dim=0)
    fraction = counts / (counts + 50)
    unscaled = torch.lerp(text, probe, fraction)  # fraction * probe + (1 - fraction) * text
    scaled_by_weights = torch.lerp(text / text.std(dim=0), probe / probe.std(dim=0), fraction)
    assert_result(
        answer(probe.clone(), text.clone(), features.clone(), labels.clone(), 50),
        blend_weights(probe, text, features, labels, 50),
        "3 categories and prior=50",
        (unscaled, "First divide each column by the standard deviation of its scores."),
        (scaled_by_weights, "Scale by the scores, not the weights."),
        (blend_weights(text, probe, features, labels, 50), "t multiplies the probe."),
        (blend_weights(probe, text, features, labels / 2000, 50), "n is a count, not a rate."),
    )
    arguments = 0 * probe, text, features, 0 * labels, 20
    expected = blend_weights(*arguments)
    assert_result(
        answer(*arguments),
        expected,
        "no positive, and prior=20",
        (torch.nan * expected, "With no positive, the probe's scores are all 0. Do not divide by 0."),
    )


EXERCISES = [
    Exercise(classify_zero_shot, check_zero_shot),
    Exercise(fit_linear_probe, check_linear_probe),
    Exercise(blend_weights, check_blend),
]
