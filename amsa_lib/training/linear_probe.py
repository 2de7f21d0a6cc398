"""Fit a linear head in closed form, by ridge regression on frozen features."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from amsa_lib.datasets.dataset import EmotionDataset
from amsa_lib.inference.features import compute_features
from amsa_lib.models.amsa import AMSA
from amsa_lib.models.clip import compute_text_weights
from amsa_lib.models.heads import Features, concatenate_features, select_present
from amsa_lib.ops import metrics, ridge
from amsa_lib.utils.device import move_to_device
from amsa_lib.utils.logging import logger


@torch.no_grad()
def fit_linear_probe(
    model: AMSA, train_set: EmotionDataset, val_set: EmotionDataset, all_train_labels: pd.DataFrame
) -> None:
    """Set the standardizers and the head of `model`.

    Args:
        model: A model with fusion="ridge".
        train_set: Determines the weights.
        val_set: Determines the biases. Like test, it has several annotators for each person.
        all_train_labels: The category columns of all training rows, with or without an image.
    """
    config = model.config
    features = compute_features(model, train_set)
    for branch, standardizer in model.standardizers.items():
        standardizer.fit_unit_norm(select_present(features, train_set.has_face, branch))
    train_inputs = build_design_matrix(model, features, train_set.has_face)
    val_inputs = build_design_matrix(model, compute_features(model, val_set), val_set.has_face)
    positive_counts = train_set.labels.sum(dim=0)

    # The categories' weights: from the labels, the prompts, and the correlated categories.
    fitted_weights = ridge.solve_ridge(train_inputs, train_set.labels, config.ridge_penalty)
    fitted_weights = ridge.scale_to_unit_variance(fitted_weights, train_inputs)
    text_weights = torch.zeros_like(fitted_weights)
    if config.word_prior:
        text_weights = ridge.scale_to_unit_variance(stack_text_weights(model), train_inputs)
    correlation = torch.tensor(all_train_labels.corr().to_numpy("float32"))

    def combine_weights(word_prior: float) -> Tensor:
        weights = ridge.blend_with_prior(fitted_weights, text_weights, positive_counts, word_prior)
        if config.neighbour_prior:
            weights = ridge.add_correlated_weights(
                weights, correlation, positive_counts, config.neighbour_prior
            )
        return ridge.scale_to_unit_variance(weights, train_inputs)

    def compute_val_map(weights: Tensor) -> np.ndarray:
        return metrics.weighted_mean(
            metrics.category_ap(val_set.labels.numpy(), (val_inputs @ weights).numpy())
        )

    # The prompts must earn their weight on validation: a category's name may mean nothing to CLIP.
    weights = combine_weights(config.word_prior)
    if compute_val_map(combine_weights(0)) > compute_val_map(weights):
        logger.info("The prompts lower the validation mAP, so only a category without examples uses them.")
        weights = combine_weights(0)
    slope, bias = ridge.fit_logit_scale(val_inputs @ weights, val_set.labels)

    # The ratings' weights.
    vad_weights = ridge.solve_vad_ridge(train_inputs, train_set.vad, text_weights, config.ridge_penalty)
    vad_bias = (val_set.vad - val_inputs @ vad_weights).nanmedian(dim=0).values
    vad_bias = torch.where(vad_bias.isnan(), torch.tensor(model.record.mean_vad), vad_bias)

    weight = torch.cat([slope * weights, vad_weights], dim=1).T
    model.head.load_state_dict({"output.weight": weight, "output.bias": torch.cat([bias, vad_bias])})


def stack_text_weights(model: AMSA) -> Tensor:
    """Return the zero-shot weights (D, K) of all branches, in the order of the head's input."""
    backbones = model.config.backbones.values()
    weights = [compute_text_weights(name, model.categories, model.config.descriptions) for name in backbones]
    return torch.cat(weights, dim=1).T


def build_design_matrix(model: AMSA, features: Features, has_face: Tensor) -> Tensor:
    """Return the head's input (N, D) on the CPU."""
    features = move_to_device(features, model.device)
    return concatenate_features(model.standardize_features(features, has_face.to(model.device))).cpu()
