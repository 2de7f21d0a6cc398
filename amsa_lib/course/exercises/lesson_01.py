"""Lesson 01's exercises: the solution and the check of each."""

from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset
from torchvision.transforms.functional import pil_to_tensor

import amsa_lib as amsa
from amsa_lib.constants import BOX, CATEGORIES
from amsa_lib.course import plots
from amsa_lib.course.checks import Answer, Exercise, IncorrectAnswerError, assert_result
from amsa_lib.utils.device import select_device

MAX_PIXEL_ERROR = 6  # the mean, out of 255. It allows any interpolation and any rounding of a box


class PersonDataset(Dataset):
    def __init__(self, annotations: pd.DataFrame, size: int) -> None:
        self.annotations = annotations
        self.size = size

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


def write_annotations(directory: str) -> pd.DataFrame:
    """Write five random images to `directory`, and return their rows, with a shuffled index."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((5, 26)) < 0.3, [3, 0, 4, 1, 2], CATEGORIES)
    table[BOX] = rng.uniform([20, 20, 150, 120], [70, 70, 200, 170], (5, 4))
    paths = [f"{directory}/{index}.png" for index in table.index]
    for path in paths:
        Image.frombytes("RGB", (4, 3), rng.bytes(36)).resize((240, 180)).save(path)
    return table.assign(split="train", filename=paths, path=paths, upright=True)


def check_dataset(answer: Answer) -> None:
    with TemporaryDirectory() as directory:
        annotations = write_annotations(directory)
        for size in (32, 48):
            dataset = answer(annotations.copy(), size)
            assert_result(len(dataset), 5, "the length of a dataset, which has a sample per row")
            for index in range(5):
                actual = dataset[index]
                expected = PersonDataset(annotations, size)[index]
                for key in ("labels", "body", "context"):
                    assert_tensor(actual[key], expected[key], f'dataset[{index}]["{key}"]')


def assert_tensor(actual: object, expected: Tensor, name: str) -> None:
    """Compare one item of a sample: labels exactly, and images within MAX_PIXEL_ERROR."""
    if not isinstance(actual, Tensor) or actual.dtype != expected.dtype or actual.shape != expected.shape:
        raise IncorrectAnswerError(
            f"{name} must be a {expected.dtype} tensor of shape {tuple(expected.shape)}."
        )
    error = F.l1_loss(actual.cpu().float(), expected.float())
    if expected.ndim == 1 and error != 0:
        raise IncorrectAnswerError(f"Select the row by position, with iloc. {name} is incorrect.")
    if error > MAX_PIXEL_ERROR:
        raise IncorrectAnswerError(f"Crop only the body, before resizing. {name} shows another region.")


def generate_labels() -> tuple[Tensor, Tensor]:
    """Return random labels (40, 4) and the rates (4,) that they were sampled at, on the selected device."""
    rates = torch.tensor([0.6, 0.3, 0.2, 0.1], device=select_device())
    return rates.expand(40, 4).bernoulli(), rates


def check_sample_weights(answer: Answer) -> None:
    labels, _ = generate_labels()
    expected = compute_sample_weights(labels)
    summed = (labels / labels.mean(dim=0)).sum(dim=1).clamp(min=1)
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
    logits = torch.randn_like(labels, requires_grad=True)
    actual = answer(logits, labels, rates)
    expected = compute_weighted_loss(logits, labels, rates)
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

    logits = 100 * logits
    expected = compute_weighted_loss(logits, labels, rates)
    assert_result(answer(logits, labels, rates), expected, "large logits, which need F.logsigmoid")


EXERCISES = [
    Exercise(PersonDataset, check_dataset),
    Exercise(compute_sample_weights, check_sample_weights),
    Exercise(compute_weighted_loss, check_weighted_loss),
]
