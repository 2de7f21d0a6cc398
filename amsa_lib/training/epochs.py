"""The epochs of a run: gradient descent, or the linear probe's single step."""

import math
import time
from collections.abc import Iterator

import pandas as pd
import torch
from torch import nn

from amsa_lib.datasets.dataset import EmotionDataset
from amsa_lib.datasets.loader import GroupedBatchSampler, build_loader
from amsa_lib.errors import AmsaError
from amsa_lib.inference.features import attach_cached_features
from amsa_lib.models.amsa import AMSA
from amsa_lib.models.cached import CachedModel
from amsa_lib.training.distributed import get_world_size
from amsa_lib.training.engine import LossFunction, train_one_epoch, validate
from amsa_lib.training.linear_probe import fit_linear_probe
from amsa_lib.training.record import compute_metrics
from amsa_lib.training.state import TrainingState
from amsa_lib.utils.logging import get_rank


def train_epochs(
    state: TrainingState, train_set: EmotionDataset, val_set: EmotionDataset, loss_function: LossFunction
) -> Iterator[dict[str, float]]:
    """Run the epochs that the model's history lacks, and yield the metrics of each."""
    model = state.model
    config = model.config
    image_ids, _ = pd.factorize(train_set.annotations["path"])
    sampler = GroupedBatchSampler(image_ids, config.batch_size, config.seed, get_rank(), get_world_size())
    train_loader = build_loader(attach_cached_features(model, train_set), sampler)
    val_loader = build_loader(attach_cached_features(model, val_set), batch_size=config.batch_size)
    module: nn.Module = CachedModel(model)
    if get_world_size() > 1:  # a batch without faces leaves an encoder unused
        module = nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)
    batch_scheduler = state.scheduler if state.scheduler_interval == "batch" else None

    for epoch in range(len(model.record.history) + 1, config.epochs + 1):
        start_time = time.perf_counter()
        learning_rate = float(state.optimizer.param_groups[0]["lr"])
        sampler.set_epoch(epoch)
        torch.manual_seed(sampler.epoch_seed)
        loss = train_one_epoch(
            module,
            train_loader,
            loss_function,
            state.optimizer,
            state.scaler,
            batch_scheduler,
            config.augment,
        )
        if not math.isfinite(loss):
            raise AmsaError(f"The loss is {loss} in epoch {epoch}. Lower the learning rates.")
        model.zero_grad()
        metrics = validate(CachedModel(model), val_loader, state.loss_function)
        if batch_scheduler is None:
            state.step_scheduler(metrics)
        seconds = time.perf_counter() - start_time
        yield {"epoch": epoch, "loss": loss, **metrics, "seconds": seconds, "learning_rate": learning_rate}


def train_linear_probe(
    model: AMSA, train_set: EmotionDataset, val_set: EmotionDataset, all_train_labels: pd.DataFrame
) -> Iterator[dict[str, float]]:
    """Fit the head in closed form, and yield that as the only epoch."""
    if not model.record.history:
        start_time = time.perf_counter()
        fit_linear_probe(model, train_set, val_set, all_train_labels)
        loss = compute_metrics(model, train_set)["val_loss"]
        metrics = compute_metrics(model, val_set)
        yield {"epoch": 1, "loss": loss, **metrics, "seconds": time.perf_counter() - start_time}
