"""Complete a model's record from the data, and save a model that was trained by a custom loop."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from torch import nn

from amsa_lib.config import Config
from amsa_lib.constants import CATEGORIES, VAD
from amsa_lib.datasets.dataset import EmotionDataset, build_loader, split_into_batches
from amsa_lib.datasets.features import wrap_dataset, wrap_model
from amsa_lib.datasets.table import get_categories, hash_dataset, hash_images, select_split
from amsa_lib.errors import AmsaError
from amsa_lib.inference.outputs import run_inference
from amsa_lib.inference.thresholds import fit_decision_rule
from amsa_lib.models.amsa import EmotionModel
from amsa_lib.models.metadata import ModelMetadata
from amsa_lib.ops.metrics import find_best_constant_labels
from amsa_lib.training.checkpoint import Checkpoint, write_checkpoint
from amsa_lib.training.components import build_model, compute_reference_outputs, inspect_model
from amsa_lib.training.engine import validate
from amsa_lib.training.objective import build_loss_function
from amsa_lib.training.resume import lock_run_directory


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
        raise AmsaError(
            f"{type(model).__name__} has no config. Pass the one given to EmotionDataset as config=."
        )
    directory, model = (
        Path(directory).expanduser(),
        build_model(config, get_categories(annotations), model, None),
    )
    with lock_run_directory(directory):
        if not overwrite and Checkpoint.read(directory):
            raise AmsaError(
                f"{directory} already holds a run. Choose a new directory, or pass overwrite=True."
            )
        rows = select_training_rows(annotations, [model.record])
        previous, model.record = model.record, create_record(rows, [model.record])
        components, checkpoint_keys = inspect_model(model, is_custom=True)
        model.record.components = components | {"training_loop": "custom"}
        val_set = EmotionDataset(rows, "val", config)
        model.record.history, model.record.best_epoch = [compute_metrics(model, val_set)], 1
        if previous.history and math.isclose(
            previous.val_map, model.record.val_map
        ):  # it was not trained further
            model.record = replace(previous, components=previous.components | components)
        finalize_record(model, val_set)
        write_checkpoint(model, checkpoint_keys, directory)


def select_training_rows(annotations: pd.DataFrame, source_records: Sequence[ModelMetadata]) -> pd.DataFrame:
    """Return the train and val rows. Val excludes the training images in `source_records`."""
    seen_hashes = {value for record in source_records for value in record.get_excluded_hashes("val")}
    return pd.concat([select_split(annotations, "train"), select_split(annotations, "val", seen_hashes)])


def create_record(
    rows: pd.DataFrame, source_records: Sequence[ModelMetadata], is_zero_shot: bool = False
) -> ModelMetadata:
    """Describe the train and val `rows`. The images in `source_records`, such as a teacher's, count too."""
    categories, splits = (
        get_categories(rows),
        {split: rows[rows["split"] == split] for split in ("train", "val")},
    )
    val_labels = splits["val"][categories].to_numpy(bool)
    if len(splits["train"]) < 2 or not (val_labels.any() or (is_zero_shot and len(val_labels))):
        raise AmsaError("Training requires at least two people in train, and one with a label in val.")
    return ModelMetadata(
        categories,
        trained_on=str(rows["dataset"].iloc[0]),
        sample_counts={split: len(part) for split, part in splits.items()},
        dataset_hash=hash_dataset(rows),
        image_hashes={
            split: sorted(
                set(hash_images(part)).union(*(r.image_hashes.get(split, []) for r in source_records))
            )
            for split, part in splits.items()
        },
        constant_labels=np.array(categories)[find_best_constant_labels(val_labels)].tolist(),
        label_rates=splits["train"][categories].mean().tolist(),
        has_vad=bool(splits["train"][VAD].notna().any(axis=None)),
        mean_vad=splits["train"][VAD].mean().fillna(5.5).tolist(),
    )


def compute_metrics(model: EmotionModel, dataset: EmotionDataset) -> dict[str, float]:
    """Call `validate` on `dataset`, with the loss of the model's config."""
    batches = split_into_batches(range(len(dataset)), model.config.batch_size)
    loader = build_loader(wrap_dataset(model, dataset), batches)
    return validate(wrap_model(model), loader, build_loss_function(model.config))


def finalize_record(model: EmotionModel, val_set: EmotionDataset) -> None:
    """Fit the decision rule to the model's final weights."""
    # `read_emotic` adds an empty column for each of the 26 categories that a labelled file lacks.
    is_padded = set(model.record.categories) == set(CATEGORIES) and any(model.record.label_rates)
    logits, is_zero_shot = run_inference(model, val_set).logits, model.config.has_text_prior and not is_padded
    model.record = fit_decision_rule(model.record, logits, val_set.labels, is_zero_shot)
    model.record.reference_outputs = compute_reference_outputs(model)
