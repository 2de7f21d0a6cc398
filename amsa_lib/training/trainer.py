"""The epoch loop around the engine: the scheduler, the best epoch and checkpoints."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import Dataset

from amsa_lib.datasets.dataset import (
    Batch,
    EmotionDataset,
    GroupedBatchSampler,
    augment_batch,
    build_loader,
    split_into_batches,
)
from amsa_lib.datasets.features import FeatureDataset, wrap_dataset, wrap_model
from amsa_lib.errors import AmsaError
from amsa_lib.models.amsa import EmotionModel
from amsa_lib.training.checkpoint import copy_state
from amsa_lib.training.components import compute_reference_outputs
from amsa_lib.training.distillation import DistillationDataset, add_distillation_loss
from amsa_lib.training.engine import LossFunction, train_one_epoch, validate
from amsa_lib.training.objective import MultiTaskLoss
from amsa_lib.training.resume import save_progress
from amsa_lib.training.scheduling import attach_scheduler
from amsa_lib.utils.device import select_device, select_mixed_precision


@contextmanager
def open_accelerator(log_with: str | None = None, directory: Path | None = None) -> Iterator[Accelerator]:
    """Yield an Accelerator. Its settings are process-wide, so the previous ones are restored on exit."""
    shared_state = AcceleratorState._shared_state
    previous_state = dict(shared_state)
    shared_state.clear()
    try:
        handlers = [
            DistributedDataParallelKwargs(find_unused_parameters=True)
        ]  # a custom model may skip layers
        yield Accelerator(
            cpu=select_device().type == "cpu",
            mixed_precision=select_mixed_precision(),
            kwargs_handlers=handlers,
            log_with=log_with,
            project_dir=directory,
        )
    finally:
        shared_state.clear()
        shared_state.update(previous_state)


@dataclass
class Trainer:
    model: EmotionModel
    loss_function: MultiTaskLoss
    optimizer: Optimizer
    scheduler: LRScheduler
    scheduler_interval: str | None
    accelerator: Accelerator

    def fit(
        self,
        train_set: EmotionDataset,
        val_set: EmotionDataset,
        best_weights: dict[str, Tensor],
        teacher_outputs: Tensor | None,
        directory: Path | None,
        on_epoch: Callable[[], None],
    ) -> None:
        """Run the epochs that the model's history lacks, then load the weights of the best epoch.

        Args:
            train_set: The training split.
            val_set: The validation split, whose mAP selects the best epoch.
            best_weights: The state to checkpoint: that of the best epoch so far, or the initial one.
            teacher_outputs: Distillation targets for `train_set`, or None.
            directory: Where to save progress after each epoch, or None.
            on_epoch: Called after each epoch.
        """
        config, record, accelerator = self.model.config, self.model.record, self.accelerator

        dataset: Dataset[Batch] = wrap_dataset(self.model, train_set)
        cached_branches = dataset.features if isinstance(dataset, FeatureDataset) else {}
        augmented_branches = [branch for branch in config.sizes if branch not in cached_branches]
        augment = partial(augment_batch, branches=augmented_branches) if config.augment else None
        train_loss_function: LossFunction = self.loss_function
        if teacher_outputs is not None:
            dataset = DistillationDataset(dataset, teacher_outputs)
            train_loss_function = add_distillation_loss(train_loss_function, config.teacher_weight)

        image_ids = pd.factorize(train_set.annotations["path"])[0]
        rank, world_size = accelerator.process_index, accelerator.num_processes
        sampler = GroupedBatchSampler(image_ids, config.batch_size, config.seed, rank, world_size)
        train_loader = build_loader(dataset, sampler)
        val_batches = split_into_batches(range(len(val_set)), config.batch_size)
        val_loader = build_loader(wrap_dataset(self.model, val_set), val_batches)

        prepared_model, optimizer = accelerator.prepare(
            AutocastWrapper(wrap_model(self.model)), self.optimizer
        )
        checkpoint_keys = list(best_weights)
        with attach_scheduler(
            self.scheduler, record.history, len(train_loader), self.scheduler_interval
        ) as step_scheduler:
            for epoch in range(len(record.history) + 1, config.epochs + 1):
                start_time = time.perf_counter()
                sampler.set_epoch(epoch)
                torch.manual_seed(sampler.epoch_seed)
                learning_rate = float(optimizer.param_groups[0]["lr"])

                loss = train_one_epoch(
                    prepared_model, train_loader, train_loss_function, optimizer, accelerator, augment
                )
                if not math.isfinite(loss):
                    raise AmsaError(f"The loss is {loss} in epoch {epoch}. Lower the learning rates.")
                metrics = validate(prepared_model, val_loader, self.loss_function)
                step_scheduler(metrics)

                if epoch == 1 or metrics["val_map"] > record.val_map:
                    record.best_epoch, best_weights = epoch, copy_state(self.model, checkpoint_keys)
                row = {"epoch": epoch, "loss": loss, **metrics, "seconds": time.perf_counter() - start_time}
                record.history.append(row | {"learning_rate": learning_rate})
                if directory:
                    record.reference_outputs = compute_reference_outputs(self.model)
                    save_progress(directory, self.model, self.loss_function, self.optimizer, best_weights)
                on_epoch()

        self.model.load_state_dict(best_weights, strict=False)
        self.model.zero_grad()


class AutocastWrapper(nn.Module):
    """accelerate patches the `forward` of the module that it prepares, so it gets this wrapper."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.model(*inputs)
