"""What assignment 2 builds helps: its solution's cells run here, and their results are compared."""

import nbformat
import pytest
from lesson_utils import NOTEBOOKS

import amsa_lib as amsa


@pytest.fixture(scope="module")
def namespace():
    cells = nbformat.read(next(NOTEBOOKS.glob("assignments/assignment_2_*.ipynb")), 4).cells
    namespace = {"amsa": amsa}
    for cell in cells[2:]:
        if cell.cell_type == "code":
            exec(cell.source, namespace)
    return namespace


def test_mixup_and_early_stopping_each_lower_the_validation_loss(namespace):
    (plain_losses, stopped_losses), (mixup_losses, _) = namespace["val_losses"].values()
    assert max(*mixup_losses, *stopped_losses) < min(plain_losses) - 0.1
    assert max(mixup_losses.mean(), stopped_losses.mean()) < namespace["constant_loss"]


def test_attention_pooling_beats_average_pooling(namespace):
    accuracies = namespace["accuracies"]
    assert min(accuracies["attention pooling"]) > max(accuracies["average pooling"]) + 10


def test_attributions_sum_to_the_logit_difference(namespace):
    attribution_sums, logit_differences = zip(*namespace["sums"].values(), strict=True)
    assert attribution_sums == pytest.approx(logit_differences, rel=0.1)
