"""Resume a stored run, after checking that it has the same data, settings and components."""

from dataclasses import asdict, replace
from typing import Any

import pandas as pd

from amsa_lib.checkpoint.migration import replay_scheduler
from amsa_lib.checkpoint.nested import select_prefix
from amsa_lib.checkpoint.restore import restore_table
from amsa_lib.config import Config
from amsa_lib.datasets.splits import TrainingSplits, resolve_splits
from amsa_lib.datasets.table import reorder_categories
from amsa_lib.errors import AmsaError
from amsa_lib.models.metadata import ModelMetadata
from amsa_lib.training.run import Run
from amsa_lib.training.state import TrainingState
from amsa_lib.utils.logging import logger


def resolve_run_splits(run: Run, annotations: pd.DataFrame, config: Config) -> TrainingSplits:
    """Resolve the table as the stored run did, if there is one: in its category order, with its splits."""
    if not run.checkpoint:
        return resolve_splits(annotations, config.extra_inputs)
    record = run.checkpoint.record
    annotations = reorder_categories(annotations, record.categories)
    restored = restore_table(annotations, record, config.extra_inputs)
    if restored is None:
        return resolve_splits(annotations, config.extra_inputs)
    # An older run keeps its hash and its val rows, whatever today's rule for copies says.
    val = restored[(restored["split"] == "val") & restored["has_image"] & ~restored["is_leaked"]]
    return replace(resolve_splits(restored), val=val, dataset_hash=record.dataset_hash)


def check_run_identity(run: Run, config: Config, splits: TrainingSplits, has_custom_code: bool) -> None:
    """Raise AmsaError if the directory holds a run with other settings or other data."""
    if not run.checkpoint:
        return
    record = run.checkpoint.record
    if run.checkpoint.is_finished and (has_custom_code or record.components):
        raise AmsaError(
            f"{run.directory} holds a finished run, and train cannot tell whether custom code "
            "has changed. Open it with load, or choose a new directory."
        )
    stored = asdict(run.checkpoint.config)
    current = asdict(config)
    if record.dataset_hash != splits.dataset_hash:
        stored["data"] = f"{record.sample_counts['train']} people of {record.trained_on}"
        current["data"] = "other data"
    discard_or_reject_checkpoint(run, stored, current)


def discard_or_reject_checkpoint(run: Run, stored: dict[str, Any], current: dict[str, Any]) -> None:
    """Raise AmsaError for any difference. A checkpoint without an epoch is discarded instead."""
    differences = [
        f"{name}={stored.get(name)!r}, not {current.get(name)!r}"
        for name in stored | current
        if stored.get(name) != current.get(name)
    ]
    if not differences or not run.checkpoint:
        return
    if not run.checkpoint.record.history:
        run.checkpoint = None
        return
    message = f"{run.directory} holds another run, with {'; '.join(differences[:5])}. Choose a new directory."
    if run.checkpoint.is_finished:
        message += f" To train this run further, set initial_weights='{run.directory}' there."
    raise AmsaError(message)


def resume_run(run: Run, state: TrainingState, record: ModelMetadata) -> bool:
    """Load any stored progress into `state` and `record`. Return whether there was any."""
    settings = state.get_initial_settings()
    if run.checkpoint:
        stored: dict[str, Any] = dict(run.checkpoint.record.components)
        current: dict[str, Any] = dict(record.components)
        for name, value in select_prefix(run.checkpoint.tensors, "settings").items():
            if name in settings:
                stored[name] = value.tolist()
                current[name] = settings[name].tolist()
        discard_or_reject_checkpoint(run, stored, current)
    if not run.checkpoint:  # absent, or discarded above
        return False

    _, config, stored_record, tensors = run.checkpoint
    run.checkpoint = None  # frees its tensors when this function returns
    logger.info(f"Resuming {run.directory} after epoch {len(stored_record.history)}.")
    state.load_state_dict(tensors)
    if not select_prefix(tensors, "scheduler"):
        replay_scheduler(state.step_scheduler, state.scheduler_interval, stored_record, config.batch_size)
    record.history = stored_record.history
    record.best_epoch = stored_record.best_epoch
    record.slope_spread = stored_record.slope_spread
    record.is_single_label = stored_record.is_single_label
    return True
