"""Weights without gradient descent: from the data's statistics, a checkpoint, or ridge regression."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from amsa_lib.constants import BRANCHES, VAD
from amsa_lib.datasets.dataset import EmotionDataset
from amsa_lib.datasets.features import compute_features
from amsa_lib.errors import AmsaError
from amsa_lib.models.amsa import AMSA, EmotionModel
from amsa_lib.models.clip import compute_text_weights
from amsa_lib.models.heads import AdaptiveHead, ConcatHead, Features, LinearHead, concatenate_features
from amsa_lib.ops import ridge
from amsa_lib.ops.losses import compute_label_rates
from amsa_lib.training.checkpoint import Checkpoint
from amsa_lib.utils.device import evaluation_mode

STANDARDIZATION_SAMPLE_COUNT = 512


def initialize_weights(
    model: Any, weights: dict[str, Tensor], dataset: EmotionDataset, prior: Tensor
) -> None:
    """Load `weights`, if any. An AMSA head that is then still untrained starts at the `prior` logits."""
    model.load_state_dict(weights, strict=False)
    is_requested = model.config.initialize_head and model.config.fusion != "ridge"
    if is_requested and isinstance(model, AMSA) and model.is_untrained:
        initialize_head(model, dataset, prior)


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
    for branch, standardizer in model.standardizers.items():
        standardizer.fit_unit_variance(features[branch][has_face] if branch == "face" else features[branch])

    prior_logits = compute_label_rates(dataset.labels).logit() if prior_logits is None else prior_logits
    mean_vad = dataset.vad.double().nanmean(dim=0).nan_to_num(5.5).float()
    target = torch.cat([prior_logits, mean_vad]).to(model.device)
    layers = [m for m in model.head.modules() if isinstance(m, nn.Linear) and m.bias is not None]
    if isinstance(model.head, AdaptiveHead | ConcatHead | LinearHead):
        model.head.output.bias.copy_(target)
    elif biases := [layer.bias for layer in layers if layer.out_features == len(target)]:
        # A custom head may scale or combine its layers, so measure how its mean output follows the last bias.
        inputs = {name: x.to(model.device) for name, x in features.items()}, has_face.to(model.device)
        with evaluation_mode(model):
            before = torch.cat(model.forward_head(*inputs), dim=1).mean(dim=0)
            biases[-1].add_(1)
            gain = torch.cat(model.forward_head(*inputs), dim=1).mean(dim=0) - before
        biases[-1].add_(torch.where(gain.abs() > 0.05, (target - before) / gain, 0) - 1)


def read_initial_weights(source: Checkpoint, model: EmotionModel) -> dict[str, Tensor]:
    """Return the trained weights of `source` for `model`. Raise AmsaError if the architectures differ."""
    weights, state = dict(source.tensors), model.state_dict()
    if source.record.categories != model.record.categories:  # only the output layer's VAD rows still apply
        for name in weights.keys() & state.keys() & {"head.output.weight", "head.output.bias"}:
            weights[name] = torch.cat([state[name][: -len(VAD)].cpu(), weights[name][-len(VAD) :]])
    mismatches = [key for key, x in weights.items() if key not in state or state[key].shape != x.shape]
    if mismatches or source.config.backbones != model.config.backbones:
        fields = ["face", "body", "context", "cbam", "fusion", "width", *(f"{b}_backbone" for b in BRANCHES)]
        values = {name: getattr(source.config, name) for name in fields}
        settings = [f"{name}={x!r}" for name, x in values.items() if x != getattr(model.config, name)]
        raise AmsaError(
            f"initial_weights={model.config.initial_weights!r} has a different architecture. "
            + (f"Set {', '.join(settings)}." if settings else f"The model has no matching {mismatches[0]}.")
        )
    return weights


@torch.no_grad()
def fit_linear_probe(
    model: AMSA, train_set: EmotionDataset, val_set: EmotionDataset, train_labels: pd.DataFrame
) -> None:
    """Set the standardizers and the head of `model`.

    Args:
        model: A model with fusion="ridge".
        train_set: Determines the weights.
        val_set: Determines the biases. Like test, it has several annotators for each person.
        train_labels: The category columns of all training rows, with or without an image.
    """
    config = model.config
    features, val_features = (compute_features(model, d, range(len(d))) for d in (train_set, val_set))
    for branch, standardizer in model.standardizers.items():
        standardizer.fit_unit_norm(features[branch][train_set.has_face | (branch != "face")])
    x, positive_counts = build_design_matrix(model, features, train_set.has_face), train_set.labels.sum(dim=0)

    weights = ridge.scale_to_unit_variance(ridge.solve_ridge(x, train_set.labels, config.ridge_penalty), x)
    text_weights = torch.zeros_like(weights)
    if config.word_prior:
        backbones = config.backbones.values()
        by_branch = [compute_text_weights(x, model.categories, config.descriptions).T for x in backbones]
        text_weights = ridge.scale_to_unit_variance(torch.cat(by_branch), x)
        weights = ridge.blend_with_prior(weights, text_weights, positive_counts, config.word_prior)
    if config.neighbour_prior:
        correlation = torch.tensor(train_labels.corr().to_numpy("float32"))
        weights = ridge.add_correlated_weights(weights, correlation, positive_counts, config.neighbour_prior)
    weights = ridge.scale_to_unit_variance(weights, x)
    vad_weights = ridge.solve_vad_ridge(x, train_set.vad, text_weights, config.ridge_penalty)

    val_x = build_design_matrix(model, val_features, val_set.has_face)
    slope, bias = ridge.fit_logit_scale(val_x @ weights, val_set.labels)
    vad_bias = (val_set.vad - val_x @ vad_weights).nanmedian(dim=0).values
    vad_bias = torch.where(vad_bias.isnan(), torch.tensor(model.record.mean_vad), vad_bias)
    weight = torch.cat([slope * weights, vad_weights], dim=1).T
    model.head.load_state_dict({"output.weight": weight, "output.bias": torch.cat([bias, vad_bias])})


def build_design_matrix(model: AMSA, features: Features, has_face: Tensor) -> Tensor:
    """Return the head's input (N, D) on the CPU."""
    features = {branch: x.to(model.device) for branch, x in features.items()}
    return concatenate_features(model.standardize_features(features, has_face.to(model.device))).cpu()
