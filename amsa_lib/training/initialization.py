"""A model's weights before the first epoch: from the data's statistics, or from another run."""

import numpy as np
import torch
from torch import Tensor, nn

from amsa_lib.checkpoint.format import Checkpoint
from amsa_lib.checkpoint.weights import list_mismatches
from amsa_lib.constants import VAD
from amsa_lib.datasets.dataset import EmotionDataset
from amsa_lib.datasets.table import compute_mean_vad
from amsa_lib.errors import AmsaError
from amsa_lib.inference.features import compute_features
from amsa_lib.models.amsa import AMSA
from amsa_lib.models.heads import (
    BUILT_IN_HEADS,
    Features,
    select_present,
)
from amsa_lib.models.metadata import EmotionModel
from amsa_lib.ops.losses import compute_label_rates
from amsa_lib.utils.device import evaluation_mode, move_to_device

STANDARDIZATION_SAMPLE_COUNT = 512
WEIGHT_SHAPE_FIELDS = [
    "face", "body", "context", "cbam", "fusion", "width", "face_backbone", "body_backbone", "context_backbone"
]  # fmt: skip
MIN_BIAS_GAIN = 0.05  # an output that follows its bias less than this is left as it is


def initialize_weights(
    model: EmotionModel, weights: dict[str, Tensor], train_set: EmotionDataset, prior_logits: Tensor
) -> None:
    """Load `weights`, if any. An AMSA head that is then still untrained starts at `prior_logits`."""
    model.load_state_dict(weights, strict=False)
    is_requested = model.config.initialize_head and model.config.fusion != "ridge"
    if is_requested and isinstance(model, AMSA) and model.is_untrained:
        initialize_head(model, train_set, prior_logits)


@torch.no_grad()
def initialize_head(model: AMSA, dataset: EmotionDataset, prior_logits: Tensor | None = None) -> None:
    """Fit the standardizers, and set the head's last bias so that it starts at the best constant prediction.

    `train` calls this for an untrained model. Call it before a custom loop, or VAD starts near 0.

    Args:
        model: Modified in place.
        dataset: The training split.
        prior_logits: The initial logits (K,). By default, the log-odds of the label rates.
    """
    order = np.random.default_rng(model.config.seed).permutation(len(dataset))
    indices = order[:STANDARDIZATION_SAMPLE_COUNT].tolist()
    features = compute_features(model, dataset, indices)
    has_face = dataset.has_face[indices]
    for branch, standardizer in model.standardizers.items():
        standardizer.fit_unit_variance(select_present(features, has_face, branch))

    if prior_logits is None:
        prior_logits = compute_label_rates(dataset.labels).logit()
    mean_vad = torch.tensor(compute_mean_vad(dataset.annotations))
    target = torch.cat([prior_logits, mean_vad]).to(model.device)
    if isinstance(model.head, BUILT_IN_HEADS):
        model.head.output.bias.copy_(target)
    else:
        shift_mean_output(model, move_to_device(features, model.device), has_face.to(model.device), target)


def shift_mean_output(model: AMSA, features: Features, has_face: Tensor, target: Tensor) -> None:
    """Move a custom head's mean output to `target`, through the last bias of that size.

    The head may scale or combine its layers, so this measures how the output follows that bias.
    """

    def compute_mean_output() -> Tensor:
        with evaluation_mode(model):
            return torch.cat(model.forward_head(features, has_face), dim=1).mean(dim=0)

    for layer in reversed(list(model.head.modules())):
        if isinstance(layer, nn.Linear) and layer.bias is not None and layer.out_features == len(target):
            initial_output = compute_mean_output()
            layer.bias.add_(1)
            gain = compute_mean_output() - initial_output
            shift = torch.where(gain.abs() > MIN_BIAS_GAIN, (target - initial_output) / gain, 0)
            layer.bias.add_(shift - 1)
            return


def read_initial_weights(source: Checkpoint, model: EmotionModel) -> dict[str, Tensor]:
    """Return the trained weights of `source` for `model`. Raise AmsaError if the architectures differ."""
    weights = dict(source.tensors)
    if source.record.categories != model.record.categories:  # only the output layer's VAD rows still apply
        state = model.state_dict()
        for key in weights.keys() & state.keys() & {"head.output.weight", "head.output.bias"}:
            category_rows = state[key][: -len(VAD)].cpu()
            weights[key] = torch.cat([category_rows, weights[key][-len(VAD) :]])
    mismatches = list_mismatches(model, weights)
    if not mismatches and source.config.backbones == model.config.backbones:
        return weights

    settings = []
    for name in WEIGHT_SHAPE_FIELDS:
        value = getattr(source.config, name)
        if value != getattr(model.config, name):
            settings.append(f"{name}={value!r}")
    error_hint = f"Set {', '.join(settings)}" if settings else f"The model has no matching {mismatches[0]}"
    raise AmsaError(
        f"initial_weights={model.config.initial_weights!r} has a different architecture. {error_hint}."
    )
