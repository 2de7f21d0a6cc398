"""The settings of a model and its training, and the named presets."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, get_type_hints

from pydantic import BeforeValidator, Field, StrictBool, TypeAdapter, ValidationError

from amsa_lib.constants import BRANCHES
from amsa_lib.errors import AmsaError, check_choice

CLIP_BACKBONE = "hf-hub:timm/vit_base_patch16_clip_224.openai"

type NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
type Fraction = Annotated[float, Field(ge=0, le=1)]
type Count = Annotated[int, Field(ge=1)]
type ModelName = Annotated[str, BeforeValidator(lambda name: str(name) if isinstance(name, Path) else name)]
type CropSize = Annotated[int, Field(ge=32, le=1024)]


@dataclass(frozen=True)
class Config:
    """The defaults are the `quick` preset. Start from `Config.preset(name, field=value, ...)`."""

    # Branches. A backbone is a timm name or "hf-hub:REPOSITORY". A size is a square crop's side in pixels.
    context_backbone: str = "resnet18.tv_in1k"
    body_backbone: str = "resnet18.tv_in1k"
    face_backbone: str = "efficientnet_b0.ra_in1k"
    context_size: CropSize = 224
    body_size: CropSize = 128
    face_size: CropSize = 96
    face: StrictBool = True  # False disables the branch
    body: StrictBool = True
    context: StrictBool = True
    extra_inputs: tuple[str, ...] = ()  # columns of the table that the model gets as keyword arguments
    cbam: StrictBool = True  # add CBAM to every block of the context backbone
    cbam_replaces_se: StrictBool = False  # discard a block's pretrained SE or ECA attention
    finetune: StrictBool = False  # train the backbones too. Their batch norm statistics stay fixed

    # Head. "adaptive" is eq. 14, "concat" concatenates, and "ridge" is a linear probe solved in closed form.
    fusion: Literal["adaptive", "concat", "ridge"] = "adaptive"
    weights_with_face: tuple[NonNegative, NonNegative, NonNegative] = (0.5, 0.2, 0.3)  # face, body, context
    weights_without_face: tuple[NonNegative, NonNegative] = (0.4, 0.6)  # body, context
    width: Count = 256  # of the hidden layer
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.7
    initialize_head: StrictBool = True  # standardize the features, and start the biases at the label priors
    initial_weights: ModelName = ""  # a shipped model or a run directory to start from

    # Linear probe. Each prior is measured in positive training examples.
    ridge_penalty: Annotated[float, Field(ge=0.001, allow_inf_nan=False)] = 25.0
    word_prior: NonNegative = 0.0  # weight of a category's text prompts
    neighbour_prior: NonNegative = 0.0  # weight of the categories that correlate with it
    descriptions: dict[str, str] = field(default_factory=dict, hash=False)  # category: "a person who is ..."

    # Loss.
    loss: Literal["focal", "cross_entropy", "weighted_mse"] = "focal"
    alpha: Fraction = 0.5
    gamma: NonNegative = 2.0
    vad_weight: NonNegative = 0.1
    teacher: ModelName = ""  # a shipped model or a run directory to distill from
    teacher_weight: NonNegative = 0.3

    # Optimization, with Adam and StepLR.
    epochs: Count = 4
    batch_size: Annotated[int, Field(ge=2)] = 32
    learning_rate: Fraction = 1e-3  # of the head
    encoder_learning_rate: Fraction = 1e-3  # of the trainable parameters in the backbones
    weight_decay: NonNegative = 5e-3
    lr_step_size: Count = 3  # epochs between divisions of the learning rates by 10
    augment: StrictBool = True  # random flip and color jitter, for each encoder that trains
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    def __post_init__(self) -> None:
        for name, validator in VALIDATORS.items():
            value = getattr(self, name)
            try:
                object.__setattr__(self, name, validator.validate_python(value))
            except ValidationError as error:
                raise AmsaError(f"Invalid {name}={value!r}: {error.errors()[0]['msg']}.") from None
        if not self.sizes:
            raise AmsaError("At least one of face, body and context must be True.")
        if self.fusion == "ridge" and (self.cbam or self.finetune or self.teacher or self.initial_weights):
            raise AmsaError("fusion='ridge' excludes cbam, finetune, teacher and initial_weights.")
        if self.descriptions and not self.has_text_prior:
            raise AmsaError("descriptions require fusion='ridge' and word_prior > 0, as in the clip preset.")

    @classmethod
    def preset(cls, name: str, **changes: Any) -> "Config":
        """Create a config from a preset.

        Args:
            name: "paper", "quick", "frozen", "baseline" or "clip".
            **changes: Fields to override. `backbone` sets the backbone of all three branches.
        """
        check_choice("preset", name, PRESETS)
        backbone = changes.pop("backbone", None)
        if backbone:
            changes = {f"{branch}_backbone": backbone for branch in BRANCHES} | changes
        for setting in changes:
            check_choice("setting", setting, VALIDATORS)
        return cls(**PRESETS[name] | changes)

    @property
    def has_text_prior(self) -> bool:
        return self.fusion == "ridge" and self.word_prior > 0

    @property
    def sizes(self) -> dict[str, int]:
        """The crop size of each enabled branch."""
        return {branch: getattr(self, f"{branch}_size") for branch in BRANCHES if getattr(self, branch)}

    @property
    def backbones(self) -> dict[str, str]:
        """The backbone name of each enabled branch."""
        return {branch: getattr(self, f"{branch}_backbone") for branch in self.sizes}


VALIDATORS = {name: TypeAdapter(hint) for name, hint in get_type_hints(Config, include_extras=True).items()}

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "finetune": True,
        "dropout": 0.5,
        "encoder_learning_rate": 2e-5,
        "weight_decay": 1e-4,
        "epochs": 12,
        "lr_step_size": 8,
    },
    "quick": {},
    "frozen": {"cbam": False, "epochs": 8, "lr_step_size": 5},
    # The Colab notebook of github.com/Tandon-A/emotic, with ImageNet weights for both backbones.
    "baseline": {
        "cbam": False,
        "face": False,
        "fusion": "concat",
        "dropout": 0.5,
        "initialize_head": False,
        "loss": "weighted_mse",
        "epochs": 15,
        "batch_size": 26,
        "weight_decay": 5e-4,
        "lr_step_size": 7,
    },
    "clip": {
        **{f"{branch}_backbone": CLIP_BACKBONE for branch in BRANCHES},
        **{f"{branch}_size": 224 for branch in BRANCHES},
        "cbam": False,
        "fusion": "ridge",
        "loss": "cross_entropy",
        "epochs": 1,
        "word_prior": 50.0,
        "neighbour_prior": 300.0,
    },
}
