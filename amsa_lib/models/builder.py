"""Build the model that a config describes, or adopt a caller's own module."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import nn

from amsa_lib.config import Config
from amsa_lib.errors import AmsaError
from amsa_lib.models.amsa import AMSA
from amsa_lib.models.heads import HeadArgument
from amsa_lib.models.metadata import EmotionModel, ModelMetadata

ARCHITECTURE_FIELDS = [
    "face", "body", "context", "face_backbone", "body_backbone", "context_backbone",
    "face_size", "body_size", "context_size", "cbam", "cbam_replaces_se", "finetune",
    "fusion", "weights_with_face", "weights_without_face", "width", "dropout",
]  # fmt: skip

type ModelArgument = nn.Module | Callable[..., nn.Module] | None


def build_model(
    config: Config, categories: Sequence[str], model: ModelArgument = None, head: HeadArgument = None
) -> EmotionModel:
    """Build AMSA, or adopt `model`: an instance, a subclass of AMSA, or a callable without arguments."""
    model = AMSA if model is None else model
    if isinstance(model, type) and issubclass(model, AMSA):
        return model(config, categories) if head is None else model(config, categories, head=head)
    if head is not None:
        raise AmsaError("Pass either model or head. To combine them, use model=AMSA(config, head=head).")
    try:
        module = model if isinstance(model, nn.Module) else model()
    except TypeError as error:
        raise AmsaError(f"Cannot build the model without arguments ({error}). Pass an instance.") from error
    return adopt_module(module, config, list(categories))


def adopt_module(module: Any, config: Config, categories: list[str]) -> EmotionModel:
    """Give `module` the attributes `config` and `record`. Those that it already has must be compatible."""
    own_config = getattr(module, "config", config)
    record = getattr(module, "record", ModelMetadata(categories))
    if not (isinstance(own_config, Config) and isinstance(record, ModelMetadata)):
        raise AmsaError(
            "A run is stored in model.config and model.record, and this model already uses one of those "
            "attributes. Rename it."
        )
    if record.categories != categories:
        raise AmsaError(
            f"The model's categories are {record.categories}, but the data's are {categories}. "
            "Build the model with the data's categories."
        )
    for name in ARCHITECTURE_FIELDS:
        actual = getattr(own_config, name)
        if isinstance(module, AMSA) and actual != getattr(config, name):
            raise AmsaError(f"The model was built with {name}={actual!r}. Pass a config with that value.")
    module.config = config
    module.record = record
    return module
