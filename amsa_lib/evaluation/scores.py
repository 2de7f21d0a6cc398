"""Evaluate the scores of any model, given as arrays."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from amsa_lib.constants import VAD
from amsa_lib.datasets.splits import select_split
from amsa_lib.datasets.table import get_categories
from amsa_lib.errors import AmsaError
from amsa_lib.evaluation.evaluate import add_label_rates, build_report
from amsa_lib.evaluation.report import Report
from amsa_lib.inference.calibration import fit_decision_rule
from amsa_lib.inference.outputs import ModelOutputs
from amsa_lib.models.metadata import ModelMetadata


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
    rows = select_split(annotations, split)
    split_index = annotations.index[annotations["split"] == split]
    if isinstance(values, pd.DataFrame):
        table: pd.DataFrame = values
        if not table.index.equals(pd.RangeIndex(len(table))):
            if not (split_index.is_unique and table.index.is_unique and table.index.isin(split_index).all()):
                raise AmsaError(f"The index of {name} must be 0 to N - 1, or that of the {split} rows.")
            rows = rows[rows.index.isin(table.index)]
            table = table.loc[rows.index]
            split_index = rows.index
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
