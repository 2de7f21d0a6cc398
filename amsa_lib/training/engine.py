"""The training and validation loops."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DataLoader

from amsa_lib.datasets.dataset import Batch, augment_batch, call_model, map_batches
from amsa_lib.inference.thresholds import compute_scores
from amsa_lib.ops import metrics
from amsa_lib.utils.device import get_device, select_training_dtype
from amsa_lib.utils.logging import show_progress

type LossFunction = Callable[[Tensor, Tensor, Batch], Tensor]  # logits, VAD, batch -> scalar


def train_one_epoch(
    model: nn.Module,
    loader: DataLoader[Batch],
    loss_function: LossFunction,
    optimizer: Optimizer,
    scaler: GradScaler,
    scheduler: LRScheduler | None = None,
    augment: bool = False,
) -> float:
    """Run one optimization step for each batch, in mixed precision, and return the mean loss.

    Args:
        model: Any module with AMSA's `forward`.
        loader: Yields the batches of an EmotionDataset.
        loss_function: Called as `loss_function(logits, vad, batch)`.
        optimizer: Updates the model's parameters.
        scaler: Keeps float16 gradients from underflowing. It is disabled for other dtypes.
        scheduler: A scheduler that steps after each batch, if any.
        augment: Whether to flip and jitter the crops, on the device.
    """
    device, losses = get_device(model), []
    dtype = select_training_dtype(device)
    model.train()
    for batch in show_progress(loader, "Training", "batch"):
        batch = {name: tensor.to(device) for name, tensor in batch.items()}
        if augment:
            batch = augment_batch(batch)

        optimizer.zero_grad()
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            logits, predicted_vad = call_model(model, batch)
        loss = loss_function(logits.float(), predicted_vad.float(), batch)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        if scheduler:
            scheduler.step()

        losses.append(loss.detach())
    mean_loss = torch.stack(losses).mean()
    if torch.distributed.is_initialized():
        torch.distributed.all_reduce(mean_loss.div_(torch.distributed.get_world_size()))
    return mean_loss.item()


def validate(model: nn.Module, loader: DataLoader[Batch], loss_function: LossFunction) -> dict[str, float]:
    """Return the loss, the mAP in percent, the mAP of random scores and the VAD error over `loader`."""

    def validate_batch(batch: Batch) -> list[Tensor]:
        logits, predicted_vad = call_model(model, batch)
        losses = loss_function(logits, predicted_vad, batch).expand(len(logits))  # weighted by batch size
        return [losses, logits, predicted_vad.float(), batch["labels"], batch["vad"]]

    outputs = map_batches(validate_batch, model, loader, "Validating")
    losses, logits, predicted_vad, labels, target_vad = outputs
    ap = metrics.category_ap(labels.numpy(), compute_scores(logits))
    vad_errors = metrics.mean_absolute_error(target_vad.numpy(), predicted_vad.clamp(1, 10).numpy())
    return {
        "val_loss": losses.mean().item(),
        "val_map": 100 * float(metrics.weighted_mean(ap)),
        "val_random_map": 100 * float(metrics.weighted_mean(metrics.random_ap(labels.numpy()))),
        "val_vad_mae": float(metrics.weighted_mean(vad_errors)),
    }
