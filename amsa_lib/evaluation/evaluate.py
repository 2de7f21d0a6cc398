"""Evaluate a model on one split."""

from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd
from torch import Tensor

from amsa_lib.checkpoint.restore import restore_table
from amsa_lib.constants import BOX
from amsa_lib.datasets.dataset import EmotionDataset, convert_to_tensor
from amsa_lib.datasets.fingerprints import identify_images
from amsa_lib.datasets.splits import select_split
from amsa_lib.datasets.table import (
    compute_mean_vad,
    find_constant_labels,
    get_categories,
    get_name_key,
    has_single_labels,
)
from amsa_lib.errors import AmsaError
from amsa_lib.evaluation.report import Report
from amsa_lib.inference.calibration import fit_decision_rule
from amsa_lib.inference.outputs import (
    ModelOutputs,
    build_prediction_table,
    compute_baseline_logits,
    run_inference,
)
from amsa_lib.models.metadata import EmotionModel, ModelMetadata, check_model
from amsa_lib.utils.logging import logger


def evaluate(model: EmotionModel, people: pd.DataFrame, split: str = "test") -> Report:
    """Evaluate a model. Images that it was trained or validated on are excluded from later splits.

    Args:
        model: A model from `load`, `train` or `save_model`, or an AMSA from a custom loop. If it has no
            thresholds, they are fitted on the val rows for this report.
        people: A table from `read_annotations`. The report covers the model's categories that it has.
        split: "train", "val" or "test".
    """
    check_model(model)
    categories = model.record.categories
    canonical_names = {get_name_key(name): name for name in categories}
    new_names = {name: canonical_names.get(get_name_key(name), name) for name in get_categories(people)}
    people = people.rename(columns=new_names)
    restored = restore_table(people, model.record, model.config.extra_inputs)
    if restored is not None:
        people = restored
    is_shared = [name in people for name in categories]
    if not any(is_shared):
        raise AmsaError(f"The table has none of the model's categories: {', '.join(categories)}.")
    record = replace(model.record, categories=list(compress(categories, is_shared)))

    if not record.thresholds and find_split(people, "val") is not None:
        val_set = EmotionDataset(people, "val", model.config)
        val_logits = run_inference(model, val_set).logits[:, is_shared]
        baseline_logits = compute_baseline_logits(model, val_set)
        if baseline_logits is not None:
            baseline_logits = baseline_logits[:, is_shared]
        record = fit_rule_to_table(record, people, val_set.annotations, val_logits, baseline_logits)
    # An older run keeps its rows: only its own record decides what is a copy, and not the table.
    candidates = people if restored is None else people[people["split"] == split]
    dataset = EmotionDataset(select_unseen_rows(candidates, split, record), None, model.config)
    outputs = run_inference(model, dataset)
    outputs = outputs._replace(logits=outputs.logits[:, is_shared])
    report = build_report(people, dataset.annotations, outputs, record)
    unscored = {name: "the table lacks them" for name in categories if name not in people}
    unscored |= {name: "the model lacks them" for name in new_names.values() if name not in categories}
    return replace(report, unscored=unscored)


def select_unseen_rows(annotations: pd.DataFrame, split: str, record: ModelMetadata) -> pd.DataFrame:
    rows = select_split(annotations, split, record.get_excluded_ids(split))
    candidates = annotations[(annotations["split"] == split) & annotations["has_image"]]
    # The leaks that is_leaked marks were already reported when the table was read.
    count = len(candidates) - len(rows) - np.sum(candidates.get("is_leaked", 0))
    if count > 0:
        logger.warning(f"Excluded {count:,} {split} people whose image is the model's or an earlier split's.")
    return rows.assign(is_leaked=False)


def find_split(annotations: pd.DataFrame, split: str) -> pd.DataFrame | None:
    try:
        return select_split(annotations, split)
    except AmsaError:
        return None


def fit_rule_to_table(
    record: ModelMetadata,
    annotations: pd.DataFrame,
    val_rows: pd.DataFrame,
    val_logits: Tensor,
    baseline_logits: Tensor | None = None,
) -> ModelMetadata:
    """Return `record` with the decision rule that `train` would fit on `annotations`."""
    train_rows = find_split(annotations, "train")
    if train_rows is not None:
        record = replace(record, label_rates=train_rows[record.categories].mean().tolist())
    record = replace(
        record, is_single_label=has_single_labels(pd.concat([train_rows, val_rows])[record.categories])
    )
    return fit_decision_rule(
        record, val_logits, convert_to_tensor(val_rows[record.categories]), baseline_logits
    )


def build_report(
    annotations: pd.DataFrame, rows: pd.DataFrame, outputs: ModelOutputs, record: ModelMetadata
) -> Report:
    """The baselines come from the table's val and train rows, or else from `record`, or else from `rows`."""
    train_rows = find_split(annotations, "train")
    val_rows = find_split(annotations, "val")
    if not record.mean_vad and (train_rows is None or val_rows is None):
        logger.warning("The table lacks train or val rows, so the baselines come from the evaluated rows.")
        train_rows = rows if train_rows is None else train_rows
        val_rows = rows if val_rows is None else val_rows
    if val_rows is not None:
        record = replace(record, constant_labels=find_constant_labels(val_rows[record.categories]))
    if train_rows is not None:
        record = replace(record, mean_vad=compute_mean_vad(train_rows))
    predictions = build_prediction_table(outputs, rows[BOX].to_numpy(float), record)
    image_hashes = [image.perceptual_hashes[0] for image in identify_images(rows)]
    return Report(rows.assign(image_hash=image_hashes).reset_index(drop=True), predictions, record)
