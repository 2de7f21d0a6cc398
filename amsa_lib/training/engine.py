"""The training and validation loops."""

from collections.abc import Callable

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from amsa_lib.datasets.dataset import Batch
from amsa_lib.inference.outputs import get_inputs, map_batches
from amsa_lib.inference.thresholds import compute_scores
from amsa_lib.ops import metrics
from amsa_lib.utils.logging import show_progress

type LossFunction = Callable[[Tensor, Tensor, Batch], Tensor]  # logits, VAD, batch -> scalar


def train_one_epoch(
    model: nn.Module,
    loader: DataLoader[Batch],
    loss_function: LossFunction,
    optimizer: Optimizer,
    accelerator: Accelerator,
    augment: Callable[[Batch], Batch] | None = None,
) -> float:
    """Run one optimization step for each batch, and return the mean loss.

    Args:
        model: AMSA, or its CachedFeatureModel, which skips the frozen encoders. It is prepared by
            `accelerator`, as is `optimizer`.
        loader: Yields dicts with face, body, context, has_face, labels and vad. For a
            CachedFeatureModel they also hold features.
        loss_function: Called as `loss_function(logits, vad, batch)`.
        optimizer: Updates the model's parameters.
        accelerator: Handles the device, mixed precision and multiple processes.
        augment: An optional transform of each batch, applied on the device.
    """
    model.train()
    losses = []
    for batch in show_progress(loader, "Training", "batch"):
        batch = send_to_device(batch, accelerator.device)
        if augment:
            batch = augment(batch)

        optimizer.zero_grad()
        logits, predicted_vad = model(*get_inputs(batch))
        loss = loss_function(logits, predicted_vad, batch)
        accelerator.backward(loss)
        optimizer.step()

        losses.append(loss.detach())
    return accelerator.reduce(torch.stack(losses).mean(), "mean").item()


def validate(model: nn.Module, loader: DataLoader[Batch], loss_function: LossFunction) -> dict[str, float]:
    """Return the loss, the mAP in percent, the mAP of random scores and the VAD error over `loader`."""

    def validate_batch(batch: Batch) -> list[Tensor]:
        logits, predicted_vad = model(*get_inputs(batch))
        losses = loss_function(logits, predicted_vad, batch).expand(len(logits))  # weighted by batch size
        return [losses, logits, predicted_vad.float(), batch["labels"], batch["vad"]]

    losses, logits, predicted_vad, labels, target_vad = map_batches(
        validate_batch, model, loader, "Validating"
    )
    ap = metrics.category_ap(labels.numpy(), compute_scores(logits))
    vad_errors = metrics.mean_absolute_error(target_vad.numpy(), predicted_vad.clamp(1, 10).numpy())
    return {
        "val_loss": losses.mean().item(),
        "val_map": 100 * float(metrics.weighted_mean(ap)),
        "val_random_map": 100 * float(metrics.weighted_mean(metrics.random_ap(labels.numpy()))),
        "val_vad_mae": float(metrics.weighted_mean(vad_errors)),
    }
