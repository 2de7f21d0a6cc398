"""Lesson 01's exercises: the solution and the check of each."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from PIL import Image
from torch.utils.data import Dataset
from torchvision.transforms.functional import pil_to_tensor

import amsa_lib as amsa
from amsa_lib.course import plots
from amsa_lib.course.checks import Answer, Exercise, IncorrectAnswerError, assert_result
from amsa_lib.utils.device import select_device

MAX_PIXEL_ERROR = 6  # the mean, out of 255. It allows any interpolation and any rounding of a box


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
