"""The training and validation loops."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DataLoader

from amsa_lib.datasets.dataset import Batch
from amsa_lib.datasets.transforms import augment_batch
from amsa_lib.inference.labels import compute_scores
from amsa_lib.inference.loop import call_model, map_batches
from amsa_lib.ops import metrics
from amsa_lib.training.distributed import get_world_size
from amsa_lib.utils.device import get_device, move_to_device, select_training_dtype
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
    device = get_device(model)
    dtype = select_training_dtype(device)
    losses = []
    model.train()
    for batch in show_progress(loader, "Training", "batch"):
        batch = move_to_device(batch, device)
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
    if get_world_size() > 1:
        torch.distributed.all_reduce(mean_loss)  # the sum over the processes
    return mean_loss.item() / get_world_size()


def validate(model: nn.Module, loader: DataLoader[Batch], loss_function: LossFunction) -> dict[str, float]:
    """Return the loss, the mAP in percent, the mAP of random scores and the VAD error over `loader`."""

    def validate_batch(batch: Batch) -> Batch:
        logits, predicted_vad = call_model(model, batch)
        return {
            "loss": loss_function(logits, predicted_vad, batch).expand(len(logits)),  # one for each sample
            "logits": logits,
            "labels": batch["labels"],
            "vad_errors": (predicted_vad.clamp(1, 10) - batch["vad"]).abs().nanmean(dim=1),
        }

    outputs = map_batches(validate_batch, model, loader, "Validating")
    labels = outputs["labels"].numpy()
    ap = metrics.category_ap(labels, compute_scores(outputs["logits"]))
    return {
        "val_loss": outputs["loss"].mean().item(),
        "val_map": 100 * metrics.weighted_mean(ap).item(),
        "val_random_map": 100 * metrics.weighted_mean(metrics.random_ap(labels)).item(),
        "val_vad_mae": outputs["vad_errors"].nanmean().item(),
    }
