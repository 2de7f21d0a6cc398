"""Custom models, heads, criteria, optimizers and schedulers: build them, and describe them for the record.

Code cannot be stored without pickling. A run instead stores each component's name and its outputs on a
fixed input, so that an edited component is detected when the run is resumed or loaded.
"""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, StepLR

from amsa_lib.config import Config
from amsa_lib.constants import BRANCHES, VAD
from amsa_lib.errors import AmsaError
from amsa_lib.models.amsa import AMSA, EmotionModel
from amsa_lib.models.heads import HeadFactory
from amsa_lib.models.metadata import ModelMetadata
from amsa_lib.training.objective import Criterion
from amsa_lib.utils.device import evaluation_mode, get_device, is_trainable
from amsa_lib.utils.files import hash_values

type ModelArgument = nn.Module | Callable[..., nn.Module] | None
type OptimizerArgument = Optimizer | Callable[[list[nn.Parameter]], Optimizer] | None
type SchedulerArgument = LRScheduler | Callable[[Optimizer], LRScheduler] | None

ARCHITECTURE_FIELDS = [
    *(f"{branch}{suffix}" for branch in BRANCHES for suffix in ("", "_backbone", "_size")),
    *("cbam", "cbam_replaces_se", "finetune", "fusion", "weights_with_face", "weights_without_face"),
    *("width", "dropout"),
]


def build_model(
    config: Config, categories: Sequence[str], model: ModelArgument, head: nn.Module | HeadFactory | None
) -> EmotionModel:
    """Build AMSA, or adopt `model`: an instance, a subclass of AMSA, or a callable without arguments."""
    if model is None or (isinstance(model, type) and issubclass(model, AMSA)):
        return (model or AMSA)(config, categories, **({} if head is None else {"head": head}))
    if head is not None:
        raise AmsaError("Pass either model or head. To combine them, use model=AMSA(config, head=head).")
    try:
        module = cast(EmotionModel, model if isinstance(model, nn.Module) else model())
    except TypeError as error:
        raise AmsaError(f"Cannot build model without arguments ({error}). Pass an instance.") from error
    for name, expected_type in [("config", Config), ("record", ModelMetadata)]:
        if hasattr(module, name) and not isinstance(getattr(module, name), expected_type):
            raise AmsaError(
                f"A run is stored in model.{name}, which {type(module).__name__} already uses. Rename it."
            )
    if not hasattr(module, "record"):
        module.record = ModelMetadata(list(categories))
    if module.record.categories != list(categories):
        raise AmsaError(
            f"The model's categories are {module.record.categories}, but the data's are {categories}."
        )
    if isinstance(module, AMSA):
        for name in ARCHITECTURE_FIELDS:
            if (actual := getattr(module.config, name)) != (expected := getattr(config, name)):
                raise AmsaError(
                    f"The model was built with {name}={actual!r}, but config has {name}={expected!r}."
                )
    module.config = config
    return module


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


def inspect_model(model: EmotionModel, is_custom: bool) -> tuple[dict[str, str], list[str]]:
    """Compare `model` with a new AMSA. Return its custom components, and the weights to store."""
    state = model.state_dict()
    if not isinstance(model, AMSA):
        return {"model": describe_module(model)}, list(state)
    components, reference = {}, model
    if is_custom:
        with torch.random.fork_rng([]):
            reference = AMSA(model.config, model.categories)
        if type(model) is not AMSA or repr(model.encoders) != repr(reference.encoders):
            components["model"] = describe_module(model)
        elif repr(model.head) != repr(reference.head) or type(model.head) is not type(reference.head):
            components["head"] = describe_module(model.head)
        trainable_names = list_trainable_names(model)
        if trainable_names != list_trainable_names(reference):
            components["trainable"] = (
                f"{len(trainable_names)} encoder tensors ({hash_values(trainable_names)[:8]})"
            )
    pretrained = reference.state_dict()
    trainable = {*list_trainable_names(model), *list_trainable_names(reference)}

    def is_pretrained(name: str) -> bool:
        if name in trainable or not name.startswith("encoders.") or name not in pretrained:
            return False
        return reference is model or torch.equal(state[name].cpu(), pretrained[name])

    return components, [name for name in state if not is_pretrained(name)]


def list_trainable_names(model: nn.Module) -> list[str]:
    parameters = model.named_parameters(remove_duplicate=False)
    return [
        name for name, parameter in parameters if parameter.requires_grad and name.startswith("encoders.")
    ]


def describe_module(module: nn.Module) -> str:
    return f"{type(module).__name__} (architecture {hash_values(repr(module))[:8]})"


def describe_criterion(criterion: Criterion, category_count: int, device: torch.device) -> str:
    """Return the criterion's name and its value on a fixed batch. Raise AmsaError if it has no gradient."""
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        logits, labels = 2 * torch.randn(16, category_count), (torch.rand(16, category_count) < 0.3).float()
        loss = criterion(logits.to(device).requires_grad_(), labels.to(device))
    if not isinstance(loss, Tensor) or not loss.requires_grad:
        raise AmsaError(
            f"criterion(logits, labels) must return a tensor that depends on logits, got {loss!r}."
        )
    if isinstance(criterion, nn.Module) and is_trainable(criterion):  # its value changes during training
        return describe_module(criterion)
    function = getattr(criterion, "func", criterion)  # of a functools.partial
    return (
        f"{getattr(function, '__name__', type(function).__name__)} (reference loss {loss.sum().item():.5g})"
    )


def describe_optimizer(optimizer: Optimizer) -> str:
    learning_rates = [float(group.get("initial_lr", group["lr"])) for group in optimizer.param_groups]
    weight_decays = [group.get("weight_decay") for group in optimizer.param_groups]
    return format_call(optimizer, optimizer.defaults | {"lr": learning_rates, "weight_decay": weight_decays})


def describe_scheduler(scheduler: LRScheduler) -> str:
    names = [name for name in inspect.signature(type(scheduler)).parameters if name != "last_epoch"]
    arguments = {name: getattr(scheduler, name, None) for name in names}
    if functions := getattr(scheduler, "lr_lambdas", None):
        arguments["first_factors"] = [round(float(functions[0](epoch)), 6) for epoch in range(10)]
    if children := getattr(scheduler, "_schedulers", None):  # of SequentialLR or ChainedScheduler
        arguments |= {
            "schedulers": list(map(describe_scheduler, children)),
            "milestones": getattr(scheduler, "_milestones", None),
        }
    return format_call(scheduler, arguments)


def format_call(instance: object, arguments: dict[str, object]) -> str:
    plain = {
        name: value
        for name, value in arguments.items()
        if isinstance(value, int | float | str | tuple | list | dict)
    }
    return f"{type(instance).__name__}({', '.join(f'{name}={value!r}' for name, value in plain.items())})"


@torch.no_grad()
def compute_reference_outputs(model: EmotionModel) -> list[float]:
    """Return a custom model's outputs on two fixed inputs, and validate their shapes. Others return []."""
    if not model.record.components.keys() & {"model", "head"}:
        return []
    generator, device = torch.Generator().manual_seed(0), get_device(model)
    sizes = [model.config.sizes.get(branch, 0) for branch in BRANCHES]
    images = [torch.randint(256, (2, 3, n, n), generator=generator, dtype=torch.uint8) for n in sizes]
    with evaluation_mode(model), torch.random.fork_rng([]):
        outputs = model(*(x.to(device) for x in [*images, torch.tensor([model.config.face, False])]))
    shapes = [tuple(x.shape) for x in outputs] if isinstance(outputs, tuple | list) else tuple(outputs.shape)
    if shapes != (expected := [(2, len(model.record.categories)), (2, len(VAD))]):
        raise AmsaError(
            f"For a batch of 2, the model must return logits and VAD of shapes {expected}, got {shapes}."
        )
    return torch.cat(list(outputs), dim=1).flatten().tolist()


def check_reference_outputs(model: EmotionModel, directory: Path) -> None:
    expected = torch.tensor(model.record.reference_outputs)
    if len(expected) and not torch.allclose(
        torch.tensor(compute_reference_outputs(model)), expected, 0.02, 0.02
    ):
        raise AmsaError(
            f"With the weights in {directory}, this model's outputs differ from those of the model that was "
            "trained. Use the original class, or train in a new directory."
        )
