"""A model's weights before the first epoch: copied from a checkpoint, or initialized from the data."""

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import Tensor, nn

from amsa_lib.constants import BRANCHES, VAD
from amsa_lib.datasets.dataset import (
    Batch,
    EmotionDataset,
    build_loader,
    get_eval_batch_size,
    split_into_batches,
)
from amsa_lib.datasets.features import CachedFeatureModel, FeatureDataset, extract_frozen_features
from amsa_lib.errors import AmsaError
from amsa_lib.inference.outputs import map_batches
from amsa_lib.models.amsa import AMSA, EmotionModel
from amsa_lib.models.heads import AdaptiveHead, ConcatHead, Features, LinearHead
from amsa_lib.ops.losses import compute_label_rates
from amsa_lib.training.checkpoint import Checkpoint
from amsa_lib.utils.device import evaluation_mode

STANDARDIZATION_SAMPLE_COUNT = 512


@torch.no_grad()
def initialize_head(model: AMSA, dataset: EmotionDataset, prior_logits: Tensor | None = None) -> None:
    """Fit the standardizers, and set the head's last bias so that it starts at the best constant prediction.

    `train` calls this for an untrained model. Call it before a custom loop, or VAD starts near 0.

    Args:
        model: Modified in place.
        dataset: The training split.
        prior_logits: The initial logits (K,). By default, the log-odds of the label rates.
    """
    indices = np.random.default_rng(model.config.seed).permutation(len(dataset)).tolist()
    indices = indices[:STANDARDIZATION_SAMPLE_COUNT]
    features, has_face = compute_features(model, dataset, indices), dataset.has_face[indices]
    for branch, x in features.items():
        model.standardizers[branch].fit_unit_variance(x[has_face] if branch == "face" else x)

    prior_logits = compute_label_rates(dataset.labels).logit() if prior_logits is None else prior_logits
    target = torch.cat([prior_logits, dataset.vad.double().nanmean(dim=0).nan_to_num(5.5).float()]).to(
        model.device
    )
    layers = [m for m in model.head.modules() if isinstance(m, nn.Linear) and m.bias is not None]
    if isinstance(model.head, AdaptiveHead | ConcatHead | LinearHead):
        model.head.output.bias.copy_(target)
    elif biases := [layer.bias for layer in layers if layer.out_features == len(target)]:
        # A custom head may scale or combine its layers, so measure how its mean output follows the last bias.
        inputs = send_to_device((features, has_face), model.device)
        with evaluation_mode(model):
            before = torch.cat(model.forward_head(*inputs), dim=1).mean(dim=0)
            biases[-1].add_(1)
            gain = torch.cat(model.forward_head(*inputs), dim=1).mean(dim=0) - before
        biases[-1].add_(torch.where(gain.abs() > 0.05, (target - before) / gain, 0) - 1)


def compute_features(model: AMSA, dataset: EmotionDataset, indices: list[int]) -> Features:
    """Return each branch's features (len(indices), D) on the CPU, from the cache where possible."""
    feature_dataset = FeatureDataset(dataset, extract_frozen_features(model, dataset))
    loader = build_loader(feature_dataset, split_into_batches(indices, get_eval_batch_size(model.device)))

    def encode_batch(batch: Batch) -> list[Tensor]:
        face, body, context = (batch[branch] for branch in BRANCHES)
        return list(
            CachedFeatureModel(model).forward_features(face, body, context, batch["features"]).values()
        )

    return dict(zip(model.encoders, map_batches(encode_batch, model, loader, "Encoding"), strict=True))


def read_initial_weights(source: Checkpoint, model: EmotionModel) -> dict[str, Tensor]:
    """Return the trained weights of `source` for `model`. Raise AmsaError if the architectures differ."""
    weights, state = source.read_weights(), model.state_dict()
    if source.record.categories != model.record.categories:  # only the output layer's VAD rows still apply
        for name in weights.keys() & state.keys() & {"head.output.weight", "head.output.bias"}:
            weights[name] = torch.cat([state[name][: -len(VAD)].cpu(), weights[name][-len(VAD) :]])
    mismatches = [
        name for name, tensor in weights.items() if name not in state or state[name].shape != tensor.shape
    ]
    if mismatches or source.config.backbones != model.config.backbones:
        fields = ["face", "body", "context", "cbam", "fusion", "width", *(f"{b}_backbone" for b in BRANCHES)]
        values = {name: getattr(source.config, name) for name in fields}
        settings = [
            f"{name}={value!r}" for name, value in values.items() if value != getattr(model.config, name)
        ]
        raise AmsaError(
            f"initial_weights={model.config.initial_weights!r} has a different architecture. "
            + (f"Set {', '.join(settings)}." if settings else f"The model has no matching {mismatches[0]}.")
        )
    return weights
