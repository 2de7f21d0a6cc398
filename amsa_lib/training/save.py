"""Complete a model's record from the data, and save a model that was trained by a custom loop."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

from amsa_lib.config import Config
from amsa_lib.constants import CATEGORIES, VAD
from amsa_lib.datasets.dataset import EmotionDataset, build_loader
from amsa_lib.datasets.duplicates import PIXEL_HASH, identify_images
from amsa_lib.datasets.features import CachedModel, attach_cached_features, has_standard_forward
from amsa_lib.datasets.table import get_categories, hash_dataset, select_training_rows
from amsa_lib.errors import AmsaError
from amsa_lib.inference.outputs import run_inference
from amsa_lib.inference.thresholds import fit_decision_rule
from amsa_lib.models.amsa import EmotionModel, ModelMetadata
from amsa_lib.ops.metrics import find_best_constant_labels
from amsa_lib.training.checkpoint import Run
from amsa_lib.training.components import build_loss_function, build_model, copy_weights, describe_model
from amsa_lib.training.engine import validate
from amsa_lib.utils.device import evaluation_mode


def save_model(
    model: nn.Module,
    directory: str | Path,
    annotations: pd.DataFrame,
    config: Config | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Fit the thresholds on validation, and save the model as a run. `model.record` is updated too.

    Args:
        model: An AMSA model, or any module with the same `forward`.
        directory: The run directory, for `load`.
        annotations: The table that the model was trained on, with its train and val rows.
        config: Gives the crop sizes. Required unless the model has its own `config`.
        overwrite: Replace a run that is already in `directory`.
    """
    if not isinstance(config := config or getattr(model, "config", None), Config):
        raise AmsaError(f"{type(model).__name__} has no config. Pass EmotionDataset's as config=.")
    with Run(directory) as run:
        if run.checkpoint and not overwrite:
            raise AmsaError(f"{directory} already holds a run. Choose another, or pass overwrite=True.")
        model = build_model(config, get_categories(annotations), model, None)
        previous, (names, keys) = model.record, describe_model(model, is_custom=True)
        record, rows = create_record(annotations, config, [previous])
        val_set = EmotionDataset(rows, "val", config)
        metrics = compute_metrics(model, val_set)
        if previous.history and math.isclose(previous.val_map, metrics["val_map"], abs_tol=1e-3):
            model.record = replace(previous, components=previous.components | names)  # not trained further
        else:
            history = [*previous.history, {"epoch": len(previous.history) + 1, "loss": math.nan, **metrics}]
            components = names | {"training_loop": "custom"}
            model.record = replace(record, components=components, history=history, best_epoch=len(history))
        fit_thresholds(model, val_set)
        run.log_epoch(model.record.history)
        run.finish(model, copy_weights(model, keys))


def create_record(
    annotations: pd.DataFrame, config: Config, sources: Sequence[ModelMetadata]
) -> tuple[ModelMetadata, pd.DataFrame]:
    """Return a description of the train and val rows, and those rows.

    The images that `sources`, such as a teacher, were fitted on count as the model's own.
    """
    rows = select_training_rows(annotations, set().union(*(x.get_excluded_ids("val") for x in sources)))
    categories = get_categories(rows)
    splits = {name: rows[rows["split"] == name] for name in ("train", "val")}
    val_labels = splits["val"][categories].to_numpy(bool)
    if len(splits["train"]) < 2 or not (val_labels.any() or config.has_text_prior):
        raise AmsaError("Training requires at least two people in train, and one with a label in val.")
    ids = {name: set(identify_images(part).str[: PIXEL_HASH.stop]) for name, part in splits.items()}
    record = ModelMetadata(
        categories,
        trained_on=str(rows["dataset"].iloc[0]),
        sample_counts={name: len(part) for name, part in splits.items()},
        dataset_hash=hash_dataset(annotations, config.extra_inputs),
        image_hashes={
            name: sorted(ids[name].union(*(x.image_hashes.get(name, []) for x in sources))) for name in ids
        },
        constant_labels=np.array(categories)[find_best_constant_labels(val_labels)].tolist(),
        label_rates=splits["train"][categories].mean().tolist(),
        has_vad=bool(splits["train"][VAD].notna().any(axis=None)),
        mean_vad=splits["train"][VAD].mean().fillna(5.5).tolist(),
    )
    return record, rows


def compute_metrics(model: EmotionModel, dataset: EmotionDataset) -> dict[str, float]:
    """Call `validate` on `dataset`, with the loss of the model's config."""
    dataset = attach_cached_features(model, dataset)
    loader = build_loader(dataset, range(len(dataset)), model.config.batch_size)
    return validate(CachedModel(model), loader, build_loss_function(model.config))


def fit_thresholds(model: EmotionModel, val_set: EmotionDataset) -> None:
    """Fit the decision rule to the model's final weights."""
    # `read_emotic` adds an empty column for each of the 26 categories that a labelled file lacks.
    is_padded = set(model.record.categories) == set(CATEGORIES) and any(model.record.label_rates)
    logits, usual = run_inference(model, val_set).logits, None
    if has_standard_forward(model) and not model.config.extra_inputs:
        with torch.no_grad(), evaluation_mode(model):
            usual = model.forward_subset({}, val_set.has_face[:1].to(model.device))[0].cpu()
    is_zero_shot = model.config.has_text_prior and not is_padded
    model.record = fit_decision_rule(model.record, logits, val_set.labels, usual, is_zero_shot)
