"""AMSA: an encoder for each of face, body and context, and a fusion head."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, cast

import torch
from torch import Tensor, nn

from amsa_lib.config import Config
from amsa_lib.constants import CATEGORIES, SPLITS, VAD
from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.models.cbam import insert_cbam
from amsa_lib.models.encoder import Encoder
from amsa_lib.models.heads import AdaptiveHead, ConcatHead, Features, HeadFactory, LinearHead, Standardizer
from amsa_lib.utils.device import get_device, hash_tensors


@dataclass
class ModelMetadata:
    """A model's categories, training data, training history and decision rule."""

    categories: list[str]

    # Training.
    trained_on: str = ""
    sample_counts: dict[str, int] = field(default_factory=dict)  # by split
    dataset_hash: str = ""
    image_hashes: dict[str, list[str]] = field(default_factory=dict)  # the image ids of each split
    constant_labels: list[str] = field(default_factory=list)  # the best constant prediction on validation
    label_rates: list[float] = field(default_factory=list)  # of the training split
    has_vad: bool = True  # False if no training row has a rating
    mean_vad: list[float] = field(default_factory=list)  # of the training split
    components: dict[str, str] = field(default_factory=dict)  # the name of each custom one, by role
    history: list[dict[str, float]] = field(default_factory=list)  # one row per epoch
    best_epoch: int = 0

    # Decision rule, fitted on validation. A score is sigmoid(slope * logit + bias).
    slope_spread: float = 0.5  # the prior standard deviation of a slope, relative to the common one
    calibration_slopes: dict[str, float] = field(default_factory=dict)
    calibration_biases: dict[str, float] = field(default_factory=dict)
    thresholds: dict[str, float] = field(default_factory=dict)
    mean_scores: dict[str, float] = field(default_factory=dict)  # the usual ones: of the mean features
    max_labels: int | None = None  # per person
    min_evidence: float | None = None  # of a label
    ranking: Literal["evidence", "difference"] = "evidence"  # of labels: by log-odds or score above the mean

    @property
    def val_map(self) -> float:
        """The validation mAP of the best epoch."""
        return self.history[self.best_epoch - 1]["val_map"]

    def get_excluded_ids(self, split: str) -> set[str]:
        """Return the images that would leak into an evaluation on `split`: those of the earlier splits."""
        check_choice("split", split, SPLITS)
        return {x for earlier in SPLITS[: SPLITS.index(split)] for x in self.image_hashes.get(earlier, [])}


class EmotionModel(nn.Module):
    """The interface that evaluation and prediction use: AMSA's `forward`, a config and a record.

    `train` and `save_model` set the two attributes on any module, so a custom model need not inherit this.
    """

    config: Config
    record: ModelMetadata


class AMSA(EmotionModel):
    """The three-branch network.

    Args:
        config: The backbones, crop sizes and fusion.
        categories: The names of the K categories.
        head: A custom fusion head in place of `config.fusion`: a module, or a class that is built as
            `head(feature_sizes, K + 3)`. Its `forward(features, has_face)` returns (N, K + 3).
        extra_feature_sizes: The size of each further feature that `forward_features` returns, by name.
    """

    def __init__(
        self,
        config: Config,
        categories: Sequence[str] = CATEGORIES,
        head: nn.Module | HeadFactory | None = None,
        extra_feature_sizes: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__()
        self.config, self.record = config, ModelMetadata(list(categories))
        encoders = build_encoders(config)
        feature_sizes = {branch: encoder.feature_size for branch, encoder in encoders.items()}
        standardizers = {branch: Standardizer(size) for branch, size in feature_sizes.items()}

        # The casts only tell the type checker what each ModuleDict holds.
        self.encoders = cast(Mapping[str, Encoder], nn.ModuleDict(encoders))
        self.standardizers = cast(Mapping[str, Standardizer], nn.ModuleDict(standardizers))
        feature_sizes |= extra_feature_sizes or {}
        self.head = build_head(config, feature_sizes, len(categories) + len(VAD), head)
        self.initial_head_hash = hash_tensors(self.head.parameters())

    def forward(
        self, face: Tensor, body: Tensor, context: Tensor, has_face: Tensor, **extra_inputs: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return logits (N, K) and VAD (N, 3).

        Args:
            face: Face crops (N, 3, H, W), as uint8 or as floats from 0 to 1.
            body: Body crops, likewise.
            context: Whole images, likewise.
            has_face: (N,), bool. Where it is False, the face crop is ignored.
            **extra_inputs: The batch's other entries, such as those of `config.extra_inputs`.
        """
        return self.forward_head(self.forward_features(face, body, context, **extra_inputs), has_face)

    def forward_features(
        self, face: Tensor, body: Tensor, context: Tensor, **extra_inputs: Tensor
    ) -> Features:
        """Return the features (N, D) of each enabled branch, and `extra_inputs` unchanged."""
        images = {"face": face, "body": body, "context": context}
        return {branch: encoder(images[branch]) for branch, encoder in self.encoders.items()} | extra_inputs

    def forward_head(self, features: Features, has_face: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits (N, K) and VAD (N, 3) from the output of `forward_features`."""
        with torch.autocast(has_face.device.type, enabled=False):  # half precision is too coarse for VAD
            outputs = self.head(self.standardize_features(features, has_face), has_face)
        if not isinstance(outputs, Tensor):
            raise AmsaError(f"A head must return one tensor (N, K + 3), got {type(outputs).__name__}.")
        return outputs[:, : -len(VAD)], outputs[:, -len(VAD) :]

    def forward_subset(self, features: Features, has_face: Tensor) -> tuple[Tensor, Tensor]:
        """As `forward_head`, but a branch that `features` lacks gets its training mean: no evidence."""
        means = {name: module.mean.expand(len(has_face), -1) for name, module in self.standardizers.items()}
        return self.forward_head(means | features, has_face & ("face" in features))

    def standardize_features(self, features: Features, has_face: Tensor) -> Features:
        """Standardize each encoder's features, in the branches' order. A missing face's become zero."""
        extras = {name: x.float() for name, x in features.items() if name not in self.standardizers}
        features = {name: f(features[name].float()) for name, f in self.standardizers.items()} | extras
        if "face" in features:
            features["face"] = features["face"] * has_face[:, None]
        return features

    @property
    def is_untrained(self) -> bool:
        return hash_tensors(self.head.parameters()) == self.initial_head_hash

    @property
    def categories(self) -> list[str]:
        return self.record.categories

    @property
    def device(self) -> torch.device:
        return get_device(self)


def build_encoders(config: Config) -> dict[str, Encoder]:
    encoders: dict[str, Encoder] = {}
    frozen_clip: dict[tuple[str, int], Encoder] = {}  # shared between branches, as one takes 350 MB or more
    for branch, size in config.sizes.items():
        name = config.backbones[branch]
        encoders[branch] = frozen_clip.get((name, size)) or Encoder(name, size, config.finetune)
        if encoders[branch].is_clip and not config.finetune:
            frozen_clip[name, size] = encoders[branch]
    if config.cbam and config.context:
        insert_cbam(encoders["context"].backbone, config.cbam_replaces_se)
        encoders["context"].to(memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    return encoders


def build_head(
    config: Config, feature_sizes: dict[str, int], output_size: int, head: nn.Module | HeadFactory | None
) -> nn.Module:
    if head is not None:
        return head if isinstance(head, nn.Module) else head(feature_sizes, output_size)
    if config.fusion == "ridge":
        return LinearHead(feature_sizes, output_size)
    if config.fusion == "concat":
        return ConcatHead(feature_sizes, output_size, config.width, config.dropout)
    fusion_weights = config.weights_with_face, config.weights_without_face
    return AdaptiveHead(feature_sizes, output_size, config.width, config.dropout, *fusion_weights)


def check_model(model: nn.Module) -> None:
    if not isinstance(getattr(model, "record", None), ModelMetadata):
        raise AmsaError(
            f"This {type(model).__name__} has no config or record. Pass a model from load or train, or call "
            "save_model(model, directory, annotations, config) on your own module first."
        )
