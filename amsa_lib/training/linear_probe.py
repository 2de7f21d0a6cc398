"""Fit a linear head on frozen features in closed form, with the steps of ops/ridge.py."""

import pandas as pd
import torch
from torch import Tensor

from amsa_lib.datasets.dataset import EmotionDataset
from amsa_lib.models.amsa import AMSA
from amsa_lib.models.clip import compute_text_weights
from amsa_lib.models.heads import Features, concatenate_features
from amsa_lib.ops import ridge
from amsa_lib.training.initialization import compute_features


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
    features, val_features = (compute_features(model, d, list(range(len(d)))) for d in (train_set, val_set))
    for branch, x in features.items():
        model.standardizers[branch].fit_unit_norm(x[train_set.has_face] if branch == "face" else x)
    x, positive_counts = build_design_matrix(model, features, train_set.has_face), train_set.labels.sum(dim=0)

    weights = ridge.scale_to_unit_variance(ridge.solve_ridge(x, train_set.labels, config.ridge_penalty), x)
    text_weights = torch.zeros_like(weights)
    if config.word_prior:
        by_branch = [
            compute_text_weights(name, model.categories, config.descriptions).T
            for name in config.backbones.values()
        ]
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
    model.head.load_state_dict(
        {
            "output.weight": torch.cat([slope * weights, vad_weights], dim=1).T,
            "output.bias": torch.cat([bias, vad_bias]),
        }
    )


def build_design_matrix(model: AMSA, features: Features, has_face: Tensor) -> Tensor:
    """Return the head's input (N, D) on the CPU."""
    features = {branch: x.to(model.device) for branch, x in features.items()}
    return concatenate_features(model.standardize_features(features, has_face.to(model.device))).cpu()
