"""The optimizer and the learning rate scheduler: the config's, or the caller's own."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR, ReduceLROnPlateau, StepLR

from amsa_lib.config import Config
from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.models.metadata import EmotionModel

type OptimizerArgument = Optimizer | Callable[[list[nn.Parameter]], Optimizer] | None
type SchedulerArgument = LRScheduler | Callable[[Optimizer], LRScheduler] | None


def build_optimizer(model: EmotionModel, loss_function: nn.Module, optimizer: OptimizerArgument) -> Optimizer:
    """The default is Adam, with `encoder_learning_rate` for the parameters under `model.encoders`."""
    head_parameters = []
    encoder_parameters = []
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        if name.startswith("encoders."):
            encoder_parameters.append(parameter)
        else:
            head_parameters.append(parameter)
    head_parameters += loss_function.parameters()

    if optimizer is None:
        groups = [
            {"params": head_parameters, "lr": model.config.learning_rate},
            {"params": encoder_parameters, "lr": model.config.encoder_learning_rate},
        ]
        return torch.optim.Adam(groups, weight_decay=model.config.weight_decay, fused=True)
    if not isinstance(optimizer, Optimizer):
        return optimizer(head_parameters + encoder_parameters)
    if set(list_parameters(optimizer)).isdisjoint(head_parameters + encoder_parameters):
        raise AmsaError(
            "The optimizer holds none of the model's parameters. Pass its model as model=, or pass a "
            "function such as optimizer=lambda parameters: torch.optim.SGD(parameters, lr=0.01)."
        )
    return optimizer


def list_parameters(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def build_scheduler(
    optimizer: Optimizer, config: Config, scheduler: SchedulerArgument, interval: str | None
) -> tuple[LRScheduler, str]:
    """Return the scheduler, and when it steps: "epoch" or "batch". The default is StepLR, by epoch."""
    if scheduler is not None and not isinstance(scheduler, LRScheduler):
        scheduler = scheduler(optimizer)
    if interval is None:
        interval = "batch" if isinstance(scheduler, OneCycleLR | CyclicLR) else "epoch"
    check_choice("scheduler_interval", interval, ["epoch", "batch"])
    if interval == "batch" and isinstance(scheduler, ReduceLROnPlateau | None):
        raise AmsaError("scheduler_interval='batch' requires scheduler=, other than ReduceLROnPlateau.")
    if scheduler is None:
        scheduler = StepLR(optimizer, config.lr_step_size, gamma=0.1)
    if scheduler.optimizer is not optimizer:
        raise AmsaError("The scheduler belongs to another optimizer. Pass that one as optimizer=.")
    return scheduler, interval
