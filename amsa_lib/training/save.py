"""Save a model that was trained by a custom loop."""

import math
from dataclasses import replace
from pathlib import Path

import pandas as pd
from torch import nn

from amsa_lib.checkpoint.weights import copy_weights, describe_model
from amsa_lib.config import Config
from amsa_lib.datasets.dataset import EmotionDataset
from amsa_lib.datasets.splits import resolve_splits
from amsa_lib.errors import AmsaError
from amsa_lib.models.builder import adopt_module
from amsa_lib.training.record import compute_metrics, create_record, fit_thresholds
from amsa_lib.training.run import open_run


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
    config = config or getattr(model, "config", None)
    if not isinstance(config, Config):
        raise AmsaError(
            f"This {type(model).__name__} has no config. Pass the dataset's Config as the argument config."
        )
    with open_run(directory) as run:
        if run.checkpoint and not overwrite:
            raise AmsaError(
                f"{directory} already holds a run. Choose a new directory, or pass overwrite=True."
            )
        splits = resolve_splits(annotations, config.extra_inputs)
        model = adopt_module(model, config, splits.categories)
        previous = model.record
        splits = splits.exclude_from_val(previous.get_excluded_ids("val"))
        record = create_record(splits, config, [previous])
        class_names, stored_keys = describe_model(model, is_custom=True)
        val_set = EmotionDataset(splits.val, None, config)
        metrics = compute_metrics(model, val_set)

        was_trained_on_data = previous.history and previous.dataset_hash == record.dataset_hash
        has_stored_metrics = was_trained_on_data and all(
            math.isclose(previous.history[previous.best_epoch - 1][name], metrics[name], rel_tol=1e-4)
            for name in ("val_map", "val_loss")
        )
        if has_stored_metrics:
            record = replace(
                previous, components=previous.components | class_names, image_hashes=record.image_hashes
            )
        else:  # the custom loop counts as one more epoch
            record.best_epoch = len(previous.history) + 1
            record.history = [*previous.history, {"epoch": record.best_epoch, "loss": math.nan, **metrics}]
            record.components = class_names | {"training_loop": "custom"}
        model.record = record
        fit_thresholds(model, val_set)
        run.save_history(pd.DataFrame(record.history))
        run.finish(model, copy_weights(model, stored_keys))
