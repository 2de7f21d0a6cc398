"""Evaluate a model, or any array of scores, on one split."""

from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd
import torch

from amsa_lib.checkpoint.migration import restore_table
from amsa_lib.constants import BOX
from amsa_lib.datasets.dataset import EmotionDataset
from amsa_lib.datasets.duplicates import hash_pixels
from amsa_lib.datasets.splits import select_split
from amsa_lib.datasets.table import compute_mean_vad, find_constant_labels, get_categories, get_name_key
from amsa_lib.errors import AmsaError
from amsa_lib.evaluation.report import Report
from amsa_lib.inference.calibration import fit_decision_rule
from amsa_lib.inference.outputs import ModelOutputs, build_prediction_table, run_inference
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
    if (restored := restore_table(people, model.record)) is not None:
        people = restored
    spellings = {get_name_key(name): name for name in model.record.categories}
    people = people.rename(columns={x: spellings.get(get_name_key(x), x) for x in get_categories(people)})
    is_shared = [name in people for name in model.record.categories]
    if not any(is_shared):
        raise AmsaError(f"The table has none of the model's categories: {', '.join(spellings.values())}.")
    record = replace(model.record, categories=list(compress(model.record.categories, is_shared)))
    dataset = EmotionDataset(select_unseen_rows(people, split, record), None, model.config)
    if not record.thresholds and find_split(people, "val") is not None:
        val_set = EmotionDataset(people, "val", model.config)
        labels = torch.tensor(val_set.annotations[record.categories].to_numpy("float32"))
        val_logits = run_inference(model, val_set).logits[:, is_shared]
        record = fit_decision_rule(add_label_rates(record, people), val_logits, labels)
    logits, *others = run_inference(model, dataset)
    report = build_report(people, dataset.annotations, ModelOutputs(logits[:, is_shared], *others), record)
    unscored = {name: "the table lacks them" for name in model.record.categories if name not in people}
    unscored |= {x: "the model lacks them" for x in get_categories(people) if x not in record.categories}
    return replace(report, unscored=unscored)


def select_unseen_rows(annotations: pd.DataFrame, split: str, record: ModelMetadata) -> pd.DataFrame:
    rows = select_split(annotations, split, record.get_excluded_ids(split))
    candidates = annotations[(annotations["split"] == split) & annotations["has_image"]]
    # The leaks that is_leaked marks were already reported when the table was read.
    if (count := len(candidates) - len(rows) - np.sum(candidates.get("is_leaked", 0))) > 0:
        logger.warning(f"Excluded {count:,} {split} people whose image is the model's or an earlier split's.")
    return rows.assign(is_leaked=False)


def find_split(annotations: pd.DataFrame, split: str) -> pd.DataFrame | None:
    try:
        return select_split(annotations, split)
    except AmsaError:
        return None


def add_label_rates(record: ModelMetadata, annotations: pd.DataFrame) -> ModelMetadata:
    rows = find_split(annotations, "train")
    return record if rows is None else replace(record, label_rates=rows[record.categories].mean().tolist())


def build_report(
    annotations: pd.DataFrame, rows: pd.DataFrame, outputs: ModelOutputs, record: ModelMetadata
) -> Report:
    """The baselines come from the table's val and train rows, or else from `record`, or else from `rows`."""
    train_rows = find_split(annotations, "train")
    val_rows = find_split(annotations, "val")
    if not record.mean_vad and (train_rows is None or val_rows is None):
        logger.warning("The table lacks train or val rows, so the baselines come from the evaluated rows.")
        train_rows, val_rows = (rows if part is None else part for part in (train_rows, val_rows))
    if val_rows is not None:
        record = replace(record, constant_labels=find_constant_labels(val_rows[record.categories]))
    if train_rows is not None:
        record = replace(record, mean_vad=compute_mean_vad(train_rows))
    predictions = build_prediction_table(outputs, rows[BOX].to_numpy(float), record)
    return Report(rows.assign(image_hash=hash_pixels(rows)).reset_index(drop=True), predictions, record)
