"""Evaluate a model, or any array of scores, on one split."""

from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from amsa_lib.constants import BOX, VAD
from amsa_lib.datasets.dataset import EmotionDataset
from amsa_lib.datasets.duplicates import hash_pixels
from amsa_lib.datasets.table import get_categories, get_name_key, select_split
from amsa_lib.errors import AmsaError
from amsa_lib.evaluation.report import Report
from amsa_lib.inference.outputs import ModelOutputs, build_prediction_table, run_inference
from amsa_lib.inference.thresholds import fit_decision_rule
from amsa_lib.migration import restore_table
from amsa_lib.models.amsa import EmotionModel, ModelMetadata, check_model
from amsa_lib.ops.metrics import find_best_constant_labels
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
    dataset = EmotionDataset(select_unseen_rows(people, split, record), split, model.config)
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


def evaluate_scores(
    annotations: pd.DataFrame,
    scores: ArrayLike,
    vad: ArrayLike | None = None,
    split: str = "test",
    *,
    val_scores: ArrayLike | None = None,
) -> Report:
    """Evaluate the outputs of any model.

    Args:
        annotations: A table from `read_annotations`.
        scores: (N, K), in the row order of `EmotionDataset(annotations, split, config)`, or with a row for
            every row of the split. A DataFrame may instead have the table's index.
            If any value is outside [0, 1], all are taken as logits.
        vad: (N, 3), in the same order. Without it, the VAD metrics are NaN.
        split: "train", "val" or "test".
        val_scores: Scores for the val split, on which the thresholds are fitted. Without them, all are 0.5.
    """
    record = ModelMetadata(get_categories(annotations))
    rows, values = align_values(annotations, split, scores, record.categories, "scores")
    ratings = np.full((len(rows), len(VAD)), np.nan)
    if vad is not None:
        _, ratings = align_values(annotations, split, vad, VAD, "vad")
    parts = [values]
    if val_scores is not None:
        val_rows, val_values = align_values(annotations, "val", val_scores, record.categories, "val_scores")
        parts.append(val_values)
    are_probabilities = all(part.min() >= 0 and part.max() <= 1 for part in parts)
    logits = [torch.logit(torch.tensor(p), 1e-15) if are_probabilities else torch.tensor(p) for p in parts]
    if val_scores is not None:
        labels = torch.tensor(val_rows[record.categories].to_numpy(float))
        record = fit_decision_rule(add_label_rates(record, annotations), logits[1], labels)
    outputs = ModelOutputs(logits[0], torch.tensor(ratings), torch.zeros(len(rows)))
    report = build_report(annotations, rows, outputs, record)
    return replace(report, predictions=report.predictions.assign(has_face=pd.NA))


def align_values(
    annotations: pd.DataFrame, split: str, values: ArrayLike, columns: list[str], name: str
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the usable rows of `split`, and the matching rows of `values`, the argument called `name`."""
    rows, split_index = select_split(annotations, split), annotations.index[annotations["split"] == split]
    if isinstance(values, pd.DataFrame):
        table: pd.DataFrame = values
        if not table.index.equals(pd.RangeIndex(len(table))):
            if not (split_index.is_unique and table.index.is_unique and table.index.isin(split_index).all()):
                raise AmsaError(f"The index of {name} must be 0 to N - 1, or that of the {split} rows.")
            rows = rows[rows.index.isin(table.index)]
            table, split_index = table.loc[rows.index], rows.index
        values = table[columns] if set(columns) <= set(table) else table
    array = np.asarray(values.detach().cpu().double() if isinstance(values, Tensor) else values, dtype=float)
    if len(rows) < len(split_index) == len(array) and split_index.is_unique:
        array = array[split_index.isin(rows.index)]
    if array.shape != (len(rows), len(columns)):
        raise AmsaError(
            f"Expected {name} of shape {(len(rows), len(columns))} for the {split} split, got {array.shape}. "
            "If EmotionDataset excluded unreadable images, pass a DataFrame with its annotations' index."
        )
    if not np.isfinite(array).all():
        raise AmsaError(f"{name} contains NaN or infinity.")
    return rows, array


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
    train_rows, val_rows = find_split(annotations, "train"), find_split(annotations, "val")
    if not record.mean_vad and (train_rows is None or val_rows is None):
        logger.warning("The table lacks train or val rows, so the baselines come from the evaluated rows.")
        train_rows, val_rows = (rows if part is None else part for part in (train_rows, val_rows))
    if val_rows is not None:
        mask = find_best_constant_labels(val_rows[record.categories].to_numpy(bool))
        record = replace(record, constant_labels=np.array(record.categories)[mask].tolist())
    if train_rows is not None:
        record = replace(record, mean_vad=train_rows[VAD].mean().fillna(5.5).tolist())
    predictions = build_prediction_table(outputs, rows[BOX].to_numpy(float), record)
    return Report(rows.assign(image_hash=hash_pixels(rows)).reset_index(drop=True), predictions, record)
