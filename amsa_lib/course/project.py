"""Lesson 08: its stand-in dataset, solutions and checks."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import nn

from amsa_lib.course.checks import Answer, Exercise, IncorrectAnswerError, assert_result, is_close
from amsa_lib.course.context import draw_staged_scene
from amsa_lib.utils.device import select_device


def write_stand_in(directory: Path = Path("runs/stand_in"), seed: int = 0) -> Path:
    """Draw 360 scenes in `directory`, and return their CSV. Two labels are the XOR of a pose and a storm."""
    directory.mkdir(parents=True, exist_ok=True)
    rng, rows = np.random.default_rng(seed), []
    for index, split in enumerate(["train"] * 220 + ["val"] * 60 + ["test"] * 80):
        smile, arms, book, storm = is_drawn = rng.random(4) < 0.5
        cues = np.array(["Happiness", "Excitement", "Engagement", "Fear"])[is_drawn].tolist()
        image, box = draw_staged_scene(cues, int(rng.integers(2**31)))
        image.save(directory / f"{index}.jpg")
        labels = {"cheerful": smile, "uneasy": storm, "contrary": arms == storm, "restless": book != storm}
        rows.append([split, f"{index}.jpg", *box, ";".join(name for name in labels if labels[name])])
    table = pd.DataFrame(rows, columns=["split", "filename", "x1", "y1", "x2", "y2", "labels"])
    table.to_csv(directory / "labels.csv", index=False)
    return directory / "labels.csv"


def find_worst_errors(scores: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    errors = np.abs(labels - scores)
    return np.argsort(-errors)[:count]


class ProductHead(nn.Module):
    def __init__(self, feature_sizes: dict[str, int], output_size: int, dropout: float = 0.7) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.projections = nn.ModuleDict({name: nn.Linear(size, 128) for name, size in feature_sizes.items()})
        self.output = nn.Linear(256, output_size)

    def forward(self, features: dict[str, torch.Tensor], has_face: torch.Tensor) -> torch.Tensor:
        projected = {name: self.projections[name](self.dropout(x)) for name, x in features.items()}
        scene = projected.pop("context")  # (N, 128)
        person = sum(projected.values())
        return self.output(torch.cat([person + scene, person * scene], dim=1))


def compute_seed_interval(first: list[float], second: list[float]) -> tuple[float, float, float]:
    differences = np.subtract(second, first)
    standard_error = differences.std(ddof=1) / np.sqrt(len(differences))
    margin = stats.t.ppf(0.975, len(differences) - 1) * standard_error
    mean = differences.mean()
    return mean, mean - margin, mean + margin


def check_worst_errors(answer: Answer) -> None:
    rng = np.random.default_rng(0)
    for count in (8, 5, 40):
        scores, labels = rng.random(30), rng.random(30) < 0.5
        assert_result(
            answer(scores.copy(), labels.copy(), count),
            find_worst_errors(scores, labels, count),
            f"30 random scores and {count=}",
            (find_worst_errors(scores, ~labels, count), "Start from the largest error: argsort ascends."),
            (find_worst_errors(scores, labels, count)[::-1], "Order the indices by decreasing error."),
            *(
                (np.argsort(x)[:count], "Take the absolute value.")
                for x in (labels - scores, scores - labels)
            ),
        )


def check_product_head(answer: Answer) -> None:
    torch.manual_seed(0)
    device, inputs = select_device(), {}  # each layer's latest input
    for sizes, dropout in [({"face": 7, "body": 5, "context": 6}, 0.7), ({"body": 5, "context": 6}, 0.3)]:
        head, reference = answer(sizes, 9, dropout).to(device), ProductHead(sizes, 9).to(device).eval()
        if head.state_dict().keys() != reference.state_dict().keys():
            raise IncorrectAnswerError("The layers must be `projections` (a ModuleDict) and `output`.")
        head.load_state_dict(reference.state_dict())
        for name, layer in [*head.projections.items(), ("output", head.output)]:
            layer.register_forward_pre_hook(lambda _, args, name=name: inputs.update({name: args[0]}))
        features = {name: torch.randn(200, size).to(device) for name, size in sizes.items()}
        has_face = torch.ones(200, dtype=torch.bool, device=device)
        outputs = head.train()(dict(features), has_face)
        if any(
            name not in inputs or abs((inputs[name] == 0).float().mean() - dropout) > 0.1 for name in sizes
        ):
            raise IncorrectAnswerError("Step 1: apply `dropout` to each branch, before its projection.")
        *parts, scene = (reference.projections[name](inputs[name]) for name in sizes)
        if not is_close(inputs["output"][:, :128], sum(parts) + scene):
            raise IncorrectAnswerError("Steps 2 and 3: the first half is the plain sum of all projections.")
        if not is_close(inputs["output"][:, 128:], sum(parts) * scene):
            raise IncorrectAnswerError("Step 3: the second half is the person times the scene.")
        if not is_close(outputs, reference.output(inputs["output"])):
            raise IncorrectAnswerError("Step 4: return the result of `output` as it is.")
        if not is_close(head.eval()(dict(features), has_face), reference(features, has_face)):
            raise IncorrectAnswerError("Step 1: dropout must stop in evaluation mode. Use `nn.Dropout`.")


def check_seed_interval(answer: Answer) -> None:
    rng = np.random.default_rng(0)
    for seed_count in (3, 8):
        first = rng.normal(30, 2, seed_count)
        second = first + rng.normal(1, 0.5, seed_count)
        mean, low, high = compute_seed_interval(first.tolist(), second.tolist())
        offsets, standard_error = np.array([0, -1, 1]), stats.sem(second - first)
        assert_result(
            answer(first.tolist(), second.tolist()),
            (mean, low, high),
            f"{seed_count} seeds",
            ((-mean, -high, -low), "Subtract `first` from `second`."),
            (mean + offsets * 1.96 * standard_error, "With few seeds, Student's t is far above 1.96."),
            (mean + offsets * (high - mean) * np.sqrt(1 - 1 / seed_count), "Use `std(ddof=1)`."),
            (mean + offsets * (high - mean) * np.sqrt(seed_count), "Divide by the square root of n."),
        )


EXERCISES = [
    Exercise(find_worst_errors, check_worst_errors),
    Exercise(ProductHead, check_product_head),
    Exercise(compute_seed_interval, check_seed_interval),
]
