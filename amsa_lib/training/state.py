"""Everything that training changes. A run resumes by loading its `state_dict`."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.amp import GradScaler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from amsa_lib.checkpoint.nested import flatten_state, select_prefix, unflatten_state
from amsa_lib.checkpoint.weights import copy_weights, load_weights
from amsa_lib.models.metadata import EmotionModel
from amsa_lib.ops.losses import Criterion, MultiTaskLoss
from amsa_lib.training.objective import build_loss_function
from amsa_lib.training.optimizer import (
    OptimizerArgument,
    SchedulerArgument,
    build_optimizer,
    build_scheduler,
    list_parameters,
)
from amsa_lib.utils.device import get_device, select_training_dtype

STATEFUL_COMPONENTS = "loss_function", "scheduler", "scaler"  # beside the model and the optimizer

# Training modifies a caller's optimizer and scheduler, which may then be passed again to resume.
initial_settings: WeakKeyDictionary[Optimizer | LRScheduler, dict[str, Tensor]] = WeakKeyDictionary()


@dataclass
class TrainingState:
    model: EmotionModel
    loss_function: MultiTaskLoss
    optimizer: Optimizer
    scheduler: LRScheduler
    scheduler_interval: str  # "epoch" or "batch"
    scaler: GradScaler
    best_weights: dict[str, Tensor] = field(default_factory=dict)  # only the keys that a checkpoint stores

    def step_scheduler(self, metrics: dict[str, float]) -> None:
        """Step once. Only ReduceLROnPlateau reads the validation `metrics`."""
        if isinstance(self.scheduler, ReduceLROnPlateau):
            metric = "val_loss" if self.scheduler.mode == "min" else "val_map"
            self.scheduler.step(metrics[metric])
        else:
            self.scheduler.step()

    def record_epoch(self, metrics: dict[str, float]) -> None:
        """Append `metrics` to the model's history, and keep the weights if they are the best so far."""
        record = self.model.record
        record.history.append(metrics)
        if not record.best_epoch or metrics["val_map"] > record.val_map:
            record.best_epoch = len(record.history)
            self.best_weights = copy_weights(self.model, self.best_weights.keys())

    def get_component_names(self, roles: Collection[str]) -> dict[str, str]:
        """Return the name of the component in each of `roles`, except the model and its head."""
        criterion = self.loss_function.criterion
        if isinstance(criterion, partial):
            criterion = criterion.func
        names = {
            "criterion": getattr(criterion, "__name__", type(criterion).__name__),
            "optimizer": type(self.optimizer).__name__,
            "scheduler": type(self.scheduler).__name__,
            "scheduler_interval": self.scheduler_interval,
        }
        return {role: names[role] for role in names if role in roles}

    def get_initial_settings(self) -> dict[str, Tensor]:
        """Return the optimizer's and the scheduler's numbers as they were when `train` first saw each."""
        # flatten_state skips None, so this excludes the parameters and the scheduler's latest rates.
        groups = [group | {"params": None} for group in self.optimizer.param_groups]
        schedule = self.scheduler.state_dict() | {"_last_lr": None}
        initial_settings.setdefault(self.optimizer, flatten_state(groups, "optimizer"))
        initial_settings.setdefault(self.scheduler, flatten_state(schedule, "scheduler"))
        return initial_settings[self.optimizer] | initial_settings[self.scheduler]

    def state_dict(self) -> dict[str, Tensor]:
        """Return a flat dict of tensors, which safetensors can store."""
        optimizer_state = self.optimizer.state_dict()
        state = {
            "latest": copy_weights(self.model, self.best_weights.keys()),
            "best": self.best_weights,
            "settings": self.get_initial_settings(),
            "param_groups": optimizer_state["param_groups"],
            **optimizer_state["state"],  # each parameter's moments, by its index
        }
        for name in STATEFUL_COMPONENTS:
            state[name] = getattr(self, name).state_dict()
        return flatten_state(state)

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        load_weights(self.model, select_prefix(tensors, "latest"))
        self.best_weights = select_prefix(tensors, "best")
        for name in STATEFUL_COMPONENTS:
            component = getattr(self, name)
            component.load_state_dict(unflatten_state(component.state_dict(), tensors, name))

        moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for index, parameter in enumerate(list_parameters(self.optimizer)):
            for name, moment in select_prefix(tensors, str(index)).items():
                if moment.shape == parameter.shape:  # a fused optimizer needs the parameter's memory layout
                    moment = torch.empty_like(parameter).copy_(moment)
                moments[index][name] = moment
        groups = unflatten_state(self.optimizer.state_dict()["param_groups"], tensors, "param_groups")
        self.optimizer.load_state_dict({"state": moments, "param_groups": groups})


def build_training_state(
    model: EmotionModel,
    criterion: Criterion | None = None,
    optimizer: OptimizerArgument = None,
    scheduler: SchedulerArgument = None,
    scheduler_interval: str | None = None,
) -> TrainingState:
    """Build the default for each component that is None. The arguments are those of `train`."""
    device = get_device(model)
    loss_function = build_loss_function(model.config, criterion).to(device)
    optimizer = build_optimizer(model, loss_function, optimizer)
    scheduler, scheduler_interval = build_scheduler(optimizer, model.config, scheduler, scheduler_interval)
    scaler = GradScaler(device.type, enabled=select_training_dtype(device) == torch.float16)
    return TrainingState(model, loss_function, optimizer, scheduler, scheduler_interval, scaler)
