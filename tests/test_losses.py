import math

import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import sigmoid_focal_loss

from amsa_lib import Config
from amsa_lib.ops.losses import focal_loss, masked_mse_loss
from amsa_lib.training.objective import build_loss_function, compute_prior_logits


@pytest.fixture
def batch():
    torch.manual_seed(0)
    return (3 * torch.randn(40, 26)).requires_grad_(), (torch.rand(40, 26) < 0.2).float()


@pytest.mark.parametrize(("alpha", "gamma"), [(0.5, 2), (0.25, 1), (0.9, 5)])
def test_focal_loss_matches_torchvision(batch, alpha, gamma):
    torch.testing.assert_close(focal_loss(*batch, alpha, gamma), sigmoid_focal_loss(*batch, alpha, gamma))


def test_gamma_zero_is_weighted_cross_entropy_in_value_and_gradient(batch):
    logits, labels = batch
    actual = focal_loss(logits, labels, 0.3, 0).sum()
    expected = F.binary_cross_entropy_with_logits(logits, labels, 0.7 - 0.4 * labels, reduction="sum")
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, logits), torch.autograd.grad(expected, logits))


@pytest.mark.parametrize("gamma", [0, 0.5, 1, 2, 5])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_extreme_logits_stay_finite(gamma, dtype):
    logits = torch.tensor([100, -100, 100, -100], dtype=dtype, requires_grad=True)
    loss = focal_loss(logits, torch.tensor([1, 1, 0, 0]), 0.5, gamma)
    loss.sum().backward()
    assert loss.tolist() == pytest.approx([0, 50, 50, 0])
    assert logits.grad.isfinite().all()


def test_alpha_above_one_is_refused(batch):
    with pytest.raises(ValueError, match="alpha"):
        focal_loss(*batch, alpha=2)
    with pytest.raises(ValueError, match="alpha"):
        Config(alpha=2)


def test_mse_ignores_missing_ratings():
    assert masked_mse_loss(torch.tensor([[1.0, 2, 3]]), torch.tensor([[2, math.nan, 6]])) == 5


@pytest.mark.parametrize("loss", ["focal", "cross_entropy", "weighted_mse"])
def test_batch_without_vad_has_finite_loss_and_gradient(batch, loss):
    vad = torch.ones(40, 3, requires_grad=True)
    total = build_loss_function(Config(loss=loss))(
        batch[0], vad, {"labels": batch[1], "vad": torch.full((40, 3), math.nan)}
    )
    total.backward()
    assert total.isfinite() and not vad.grad.any()


def test_baseline_loss_matches_worked_example():
    loss = build_loss_function(Config(loss="weighted_mse"))(
        torch.tensor([[0.5]]),
        torch.tensor([[5.0, 5.5]]),
        {"labels": torch.ones(1, 1), "vad": torch.tensor([[8.0, 5]])},
    )
    assert loss.item() == pytest.approx((0.25 / math.log(2.2) + 2.5 + 0.125) / 2)


def test_cross_entropy_prior_bias_is_log_odds():
    rates = torch.tensor([0.01, 0.3, 0.8])
    labels = (torch.arange(100_000)[:, None] < 100_000 * rates).float()
    logits = compute_prior_logits(labels, Config(loss="cross_entropy"), has_custom_criterion=False)
    torch.testing.assert_close(logits, rates.logit(), atol=0.01, rtol=0)
