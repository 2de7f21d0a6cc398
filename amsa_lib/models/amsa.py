"""AMSA: an encoder for each of face, body and context, and a fusion head."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from amsa_lib.config import Config
from amsa_lib.constants import CATEGORIES, VAD
from amsa_lib.errors import AmsaError
from amsa_lib.models.cbam import insert_cbam
from amsa_lib.models.encoder import Encoder
from amsa_lib.models.heads import (
    BUILT_IN_HEADS,
    AdaptiveHead,
    ConcatHead,
    Features,
    HeadArgument,
    LinearHead,
    Standardizer,
)
from amsa_lib.models.metadata import EmotionModel, ModelMetadata
from amsa_lib.utils.device import get_device
from amsa_lib.utils.hashing import hash_tensors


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
        head: HeadArgument = None,
        extra_feature_sizes: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__()
        self.config = config
        self.record = ModelMetadata(list(categories))
        encoders = build_encoders(config)
        feature_sizes = {branch: encoder.feature_size for branch, encoder in encoders.items()}
        standardizers = {branch: Standardizer(size) for branch, size in feature_sizes.items()}

        # The annotations tell the type checker what each ModuleDict holds.
        self.encoders: Mapping[str, Encoder] = nn.ModuleDict(encoders)  # type: ignore[assignment]
        self.standardizers: Mapping[str, Standardizer] = nn.ModuleDict(standardizers)  # type: ignore[assignment]
        feature_sizes |= extra_feature_sizes or {}
        self.head = build_head(config, feature_sizes, len(categories) + len(VAD), head)
        self.feature_sizes = feature_sizes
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
        standardized = {name: module(features[name].float()) for name, module in self.standardizers.items()}
        if "face" in standardized:
            standardized["face"] = standardized["face"] * has_face[:, None]
        for name in features:
            if name not in self.feature_sizes and isinstance(self.head, BUILT_IN_HEADS):
                raise AmsaError(
                    f"The head has no input for {name}. Pass a subclass of AMSA that gives "
                    'extra_feature_sizes, as under "A fourth branch" in docs/extending.md.'
                )
            standardized.setdefault(name, features[name].float())  # a custom model's further features
        return standardized

    @property
    def is_clip(self) -> bool:
        return all(encoder.is_clip for encoder in self.encoders.values())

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
    config: Config, feature_sizes: dict[str, int], output_size: int, head: HeadArgument
) -> nn.Module:
    if head is not None:
        return head if isinstance(head, nn.Module) else head(feature_sizes, output_size)
    if config.fusion == "ridge":
        return LinearHead(feature_sizes, output_size)
    if config.fusion == "concat":
        return ConcatHead(feature_sizes, output_size, config.width, config.dropout)
    fusion_weights = config.weights_with_face, config.weights_without_face
    return AdaptiveHead(feature_sizes, output_size, config.width, config.dropout, *fusion_weights)
