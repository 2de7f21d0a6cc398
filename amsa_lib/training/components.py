"""Build the parts of a training run from the config, or from a caller's own model, loss and optimizer."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR, ReduceLROnPlateau, StepLR

from amsa_lib.config import Config
from amsa_lib.constants import BRANCHES
from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.models.amsa import AMSA, EmotionModel, ModelMetadata
from amsa_lib.models.heads import AdaptiveHead, ConcatHead, HeadFactory, LinearHead
from amsa_lib.ops import losses
from amsa_lib.ops.losses import Criterion, MultiTaskLoss
from amsa_lib.utils.device import get_device, select_training_dtype

type ModelArgument = nn.Module | Callable[..., nn.Module] | None
type OptimizerArgument = Optimizer | Callable[[list[nn.Parameter]], Optimizer] | None
type SchedulerArgument = LRScheduler | Callable[[Optimizer], LRScheduler] | None

ROLES = ["model", "head", "criterion", "optimizer", "scheduler", "scheduler_interval"]
ARCHITECTURE_FIELDS = [
    *(f"{branch}{suffix}" for branch in BRANCHES for suffix in ("", "_backbone", "_size")),
    *("cbam", "cbam_replaces_se", "finetune", "fusion", "weights_with_face", "weights_without_face"),
    *("width", "dropout"),
]

initial_settings: WeakKeyDictionary[Optimizer | LRScheduler, dict[str, Tensor]] = WeakKeyDictionary()


def build_model(
    config: Config, categories: Sequence[str], model: ModelArgument, head: nn.Module | HeadFactory | None
) -> EmotionModel:
    """Build AMSA, or adopt `model`: an instance, a subclass of AMSA, or a callable without arguments."""
    if model is None or (isinstance(model, type) and issubclass(model, AMSA)):
        cls = model or AMSA
        return cls(config, categories) if head is None else cls(config, categories, head=head)
    if head is not None:
        raise AmsaError("Pass either model or head. To combine them, use model=AMSA(config, head=head).")
    try:
        module = cast(EmotionModel, model if isinstance(model, nn.Module) else model())
    except TypeError as error:
        raise AmsaError(f"Cannot build model without arguments ({error}). Pass an instance.") from error
    for name, expected_type in [("config", Config), ("record", ModelMetadata)]:
        if hasattr(module, name) and not isinstance(getattr(module, name), expected_type):
            raise AmsaError(f"A run is stored in model.{name}, which this model already uses. Rename it.")
    if not hasattr(module, "record"):
        module.record = ModelMetadata(list(categories))
    if module.record.categories != list(categories):
        raise AmsaError(f"The model's categories are {module.record.categories}, not {categories}.")
    if isinstance(module, AMSA):
        for name in ARCHITECTURE_FIELDS:
            if (actual := getattr(module.config, name)) != (expected := getattr(config, name)):
                raise AmsaError(f"The model was built with {name}={actual!r}, but config has {expected!r}.")
    module.config = config
    return module


def list_custom_roles(*arguments: object) -> list[str]:
    """Return the ROLES whose argument is not None."""
    return [role for role, argument in zip(ROLES, arguments, strict=True) if argument is not None]


def describe_components(state: "TrainingState", roles: list[str]) -> tuple[dict[str, str], list[str]]:
    """Return the name of the component in each of the custom `roles`, and the state dict's keys to store."""
    names, keys = describe_model(state.model, is_custom="model" in roles)
    criterion = getattr(state.loss_function.criterion, "func", state.loss_function.criterion)  # of a partial
    others = {
        "criterion": getattr(criterion, "__name__", type(criterion).__name__),
        "optimizer": type(state.optimizer).__name__,
        "scheduler": type(state.scheduler).__name__,
        "scheduler_interval": "batch" if state.is_scheduled_per_batch else "epoch",
    }
    return names | {role: others[role] for role in roles if role in others}, keys


def describe_model(model: EmotionModel, is_custom: bool) -> tuple[dict[str, str], list[str]]:
    """Return the names of the classes that `load` will need, by role, and the state dict's keys to store.

    A frozen encoder's pretrained weights are not stored, as they come from the model hub.
    """
    state = model.state_dict()
    if not isinstance(model, AMSA):
        return {"model": type(model).__name__}, list(state)
    with torch.random.fork_rng([]):
        plain = AMSA(model.config, model.categories) if is_custom else model
    names, plain_state = {}, plain.state_dict()
    if type(model.head) not in (AdaptiveHead, ConcatHead, LinearHead):
        names["head"] = type(model.head).__name__
    actual, expected = (repr(x.encoders if names else x) for x in (model, plain))
    if type(model) is not AMSA or actual != expected:
        names = {"model": type(model).__name__}
    parameters = [x for module in (model, plain) for x in module.named_parameters(remove_duplicate=False)]
    candidates = plain_state.keys() - {name for name, parameter in parameters if parameter.requires_grad}

    def is_pretrained(key: str) -> bool:
        is_frozen = key.startswith("encoders.") and key in candidates
        return is_frozen and (plain is model or torch.equal(state[key].cpu(), plain_state[key]))

    return names, [key for key in state if not is_pretrained(key)]


def build_loss_function(config: Config, criterion: Criterion | None = None) -> MultiTaskLoss:
    """Build the objective of `config`. A custom `criterion` replaces its category loss."""
    if criterion is None and config.loss == "weighted_mse":
        return MultiTaskLoss(losses.weighted_mse_loss, losses.masked_smooth_l1_loss, 1.0)
    if criterion is None:
        criterion = partial(losses.focal_loss, alpha=config.alpha, gamma=get_gamma(config))
    return MultiTaskLoss(criterion, losses.masked_mse_loss, config.vad_weight)


def get_gamma(config: Config) -> float:
    """Cross-entropy is focal loss with gamma 0."""
    return config.gamma if config.loss == "focal" else 0.0


def compute_prior_logits(labels: Tensor, config: Config, has_custom_criterion: bool) -> Tensor:
    """Return the constant outputs (K,) that minimize the loss, or the log-odds for a custom criterion."""
    rates = losses.compute_label_rates(labels)
    if has_custom_criterion:
        return rates.logit()
    if config.loss == "weighted_mse":
        return rates
    return losses.compute_prior_bias(rates, config.alpha, get_gamma(config))


def build_optimizer(model: EmotionModel, loss_function: nn.Module, optimizer: OptimizerArgument) -> Optimizer:
    """The default is Adam, with `encoder_learning_rate` for the parameters under `model.encoders`."""
    config, trainable = model.config, {name: p for name, p in model.named_parameters() if p.requires_grad}
    encoder_parameters = [p for name, p in trainable.items() if name.startswith("encoders.")]
    head_parameters = [p for name, p in trainable.items() if not name.startswith("encoders.")]
    head_parameters += loss_function.parameters()
    if optimizer is None:
        groups = [
            {"params": head_parameters, "lr": config.learning_rate},
            {"params": encoder_parameters, "lr": config.encoder_learning_rate},
        ]
        return torch.optim.Adam(groups, weight_decay=config.weight_decay, fused=True)
    if not isinstance(optimizer, Optimizer):
        return optimizer(head_parameters + encoder_parameters)
    if not {p for group in optimizer.param_groups for p in group["params"]} & set(trainable.values()):
        raise AmsaError(
            "optimizer holds none of the model's parameters. Pass its model as model=, or pass a function "
            "such as optimizer=lambda parameters: torch.optim.SGD(parameters, lr=0.01)."
        )
    return optimizer


def build_scheduler(optimizer: Optimizer, config: Config, scheduler: SchedulerArgument) -> LRScheduler:
    if scheduler is None:
        return StepLR(optimizer, config.lr_step_size, gamma=0.1)
    scheduler = scheduler if isinstance(scheduler, LRScheduler) else scheduler(optimizer)
    if scheduler.optimizer is not optimizer:
        raise AmsaError("scheduler belongs to another optimizer. Pass that one as optimizer=.")
    return scheduler


@dataclass
class TrainingState:
    """Everything that training changes. A run resumes by loading its `state_dict`."""

    model: EmotionModel
    loss_function: MultiTaskLoss
    optimizer: Optimizer
    scheduler: LRScheduler
    is_scheduled_per_batch: bool
    scaler: GradScaler
    best_weights: dict[str, Tensor] = field(default_factory=dict)  # only the keys that a checkpoint stores

    def step_scheduler(self, metrics: dict[str, float], batch_count: int = 0) -> None:
        """Step after an epoch with these validation `metrics`, or else `batch_count` times if per batch."""
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(metrics["val_loss" if self.scheduler.mode == "min" else "val_map"])
        else:
            for _ in range(batch_count if self.is_scheduled_per_batch else 1):
                self.scheduler.step()

    def record_epoch(self, metrics: dict[str, float]) -> None:
        """Append `metrics` to the model's history, and keep the weights if they are the best so far."""
        record = self.model.record
        if not record.history or metrics["val_map"] > record.val_map:
            record.best_epoch = len(record.history) + 1
            self.best_weights = copy_weights(self.model, self.best_weights)
        record.history.append(metrics)

    def get_settings(self) -> dict[str, Tensor]:
        """Return the optimizer's and the scheduler's numbers as they were when `train` first saw each."""
        groups = [{k: v for k, v in group.items() if k != "params"} for group in self.optimizer.param_groups]
        schedule = {k: v for k, v in self.scheduler.state_dict().items() if k != "_last_lr"}
        settings = initial_settings.setdefault(self.optimizer, flatten_state(groups, "optimizer"))
        return settings | initial_settings.setdefault(self.scheduler, flatten_state(schedule, "scheduler"))

    def state_dict(self) -> dict[str, Tensor]:
        """Return a flat dict of tensors, which safetensors can store."""
        optimizer_state = self.optimizer.state_dict()
        state = {
            "latest": copy_weights(self.model, self.best_weights),
            "best": self.best_weights,
            "settings": self.get_settings(),
            "param_groups": optimizer_state["param_groups"],
            **{name: getattr(self, name).state_dict() for name in ("loss_function", "scheduler", "scaler")},
            **optimizer_state["state"],  # by parameter index
        }
        return flatten_state(state)

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        load_weights(self.model, select_prefix(tensors, "latest"))
        self.best_weights = select_prefix(tensors, "best")
        for name in ("loss_function", "scheduler", "scaler"):
            component = getattr(self, name)
            component.load_state_dict(fill_state(component.state_dict(), tensors, name))
        moments = {}
        parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        for index, parameter in enumerate(parameters):
            moments[index] = {  # a fused optimizer requires each moment to have its parameter's memory layout
                name: torch.empty_like(parameter).copy_(x) if x.shape == parameter.shape else x
                for name, x in select_prefix(tensors, str(index)).items()
            }
        groups = fill_state(self.optimizer.state_dict()["param_groups"], tensors, "param_groups")
        moments = {index: state for index, state in moments.items() if state}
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
    scheduler = build_scheduler(optimizer, model.config, custom_scheduler := scheduler)
    interval = scheduler_interval or ("batch" if isinstance(scheduler, OneCycleLR | CyclicLR) else "epoch")
    check_choice("scheduler_interval", interval, ["epoch", "batch"])
    if interval == "batch" and (custom_scheduler is None or isinstance(scheduler, ReduceLROnPlateau)):
        raise AmsaError("scheduler_interval='batch' requires scheduler=, other than ReduceLROnPlateau.")
    scaler = GradScaler(device.type, enabled=select_training_dtype(device) == torch.float16)
    return TrainingState(model, loss_function, optimizer, scheduler, interval == "batch", scaler)


def flatten_state(state: Any, key: str = "") -> dict[str, Tensor]:
    """Return the tensors and numbers in nested dicts and lists, by path. Other values never change."""
    if isinstance(state, dict | list | tuple):
        items = state.items() if isinstance(state, dict) else enumerate(state)
        return {k: x for name, y in items for k, x in flatten_state(y, f"{key}/{name}".lstrip("/")).items()}
    if isinstance(state, Tensor):
        return {key: state.detach().cpu().contiguous()}
    return {key: torch.from_numpy(np.array(state))} if isinstance(state, int | float | np.number) else {}


def fill_state(template: Any, tensors: dict[str, Tensor], key: str) -> Any:
    """The inverse of `flatten_state`: return `template` with the stored value at each of its paths."""
    if type(template) in (dict, OrderedDict):
        return {name: fill_state(x, tensors, f"{key}/{name}") for name, x in template.items()}
    if isinstance(template, list | tuple):
        return type(template)(fill_state(x, tensors, f"{key}/{index}") for index, x in enumerate(template))
    if key not in tensors:
        return template
    return tensors[key] if isinstance(template, Tensor) else tensors[key].item()


def select_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.partition("/")[2]: x for key, x in tensors.items() if key.startswith(f"{prefix}/")}


def copy_weights(module: nn.Module, keys: Collection[str]) -> dict[str, Tensor]:
    """Return a CPU copy of these entries of the state dict."""
    state = module.state_dict()
    return {key: state[key].to("cpu", copy=True).contiguous() for key in keys}


def load_weights(model: nn.Module, weights: dict[str, Tensor]) -> None:
    """Like `load_state_dict`, but pretrained encoder weights may be absent, and an error changes nothing."""
    state, optional = model.state_dict(), "encoders." if isinstance(model, AMSA) else ()
    mismatches = [key for key in weights if key not in state or state[key].shape != weights[key].shape]
    mismatches += [key for key in state if key not in weights and not key.startswith(optional)]
    if mismatches:
        raise AmsaError(f"The stored weights do not match the model, at {mismatches[0]}.")
    model.load_state_dict(weights, strict=False)
