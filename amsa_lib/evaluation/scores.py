"""Evaluate the scores of any model, given as arrays."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from amsa_lib.constants import VAD
from amsa_lib.datasets.splits import select_split
from amsa_lib.datasets.table import check_values, get_categories, get_name_key, has_single_labels
from amsa_lib.errors import AmsaError
from amsa_lib.evaluation.evaluate import build_report, fit_rule_to_table
from amsa_lib.evaluation.report import Report
from amsa_lib.inference.outputs import ModelOutputs
from amsa_lib.models.metadata import ModelMetadata
from amsa_lib.utils.logging import format_list


def evaluate_scores(
    annotations: pd.DataFrame,
    scores: ArrayLike,
    vad: ArrayLike | None = None,
    split: str = "test",
    *,
    val_scores: ArrayLike | None = None,
    record: ModelMetadata | None = None,
) -> Report:
    """Evaluate the outputs of any model.

    Args:
        annotations: A table from `read_annotations`.
        scores: (N, K), in the row order of `EmotionDataset(annotations, split, config)`, or with a row for
            every row of the split. A DataFrame may instead have the table's index, and its named columns
            are matched by name. If any value is outside [0, 1], all are taken as logits.
        vad: (N, 3), from 1 to 10, in the same order. Without it, the VAD metrics are NaN.
        split: "train", "val" or "test".
        val_scores: Scores for the val split, on which the thresholds are fitted. Without them, all are 0.5.
        record: In place of `val_scores`, the `record` of the model whose logits or calibrated scores these
            are. Its decision rule gives the labels that `evaluate` gives.
    """
    categories = record.categories if record else get_categories(annotations)
    rows, values = align_values(annotations, split, scores, categories, "scores")
    check_values(rows)
    ratings = np.full((len(rows), len(VAD)), np.nan)
    if vad is not None:
        _, ratings = align_values(annotations, split, vad, VAD, "vad")
        if not 1 <= np.median(ratings) <= 10:
            raise AmsaError(
                f"vad must be from 1 to 10, but its median is {np.median(ratings):g}. Rescale it."
            )

    are_probabilities = is_probability(values)
    if record and are_probabilities:  # they are already calibrated
        record = replace(record, calibration_slopes={}, calibration_biases={})
    elif not record:
        record = ModelMetadata(categories, is_single_label=has_single_labels(rows[categories]))
        if val_scores is not None:
            val_rows, val_values = align_values(annotations, "val", val_scores, categories, "val_scores")
            are_probabilities &= is_probability(val_values)
            val_logits = convert_to_logits(val_values, are_probabilities)
            record = fit_rule_to_table(record, annotations, val_rows, val_logits)
    outputs = ModelOutputs(
        convert_to_logits(values, are_probabilities), torch.tensor(ratings), torch.zeros(len(rows))
    )
    report = build_report(annotations, rows, outputs, record)
    return replace(report, predictions=report.predictions.assign(has_face=pd.NA))


def is_probability(values: np.ndarray) -> bool:
    return values.min() >= 0 and values.max() <= 1


def convert_to_logits(values: np.ndarray, are_probabilities: bool) -> Tensor:
    return torch.tensor(values).logit(1e-15) if are_probabilities else torch.tensor(values)


def align_values(
    annotations: pd.DataFrame, split: str, values: Any, columns: list[str], name: str
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the usable rows of `split`, and the matching rows of `values`, the argument called `name`."""
    rows = select_split(annotations, split)
    split_index = annotations.index[annotations["split"] == split]
    if isinstance(values, Tensor):
        values = values.detach().cpu().double()
    elif isinstance(values, pd.DataFrame):
        values = select_columns(values, columns, name)
        if not values.index.equals(pd.RangeIndex(len(values))):
            if not (
                split_index.is_unique and values.index.is_unique and values.index.isin(split_index).all()
            ):
                raise AmsaError(f"The index of {name} must be 0 to N - 1, or that of the {split} rows.")
            rows = rows[rows.index.isin(values.index)]
            values = values.loc[rows.index]
    array = np.asarray(values, float)
    if len(rows) < len(split_index) == len(array) and split_index.is_unique:
        array = array[split_index.isin(rows.index)]
    if array.shape != (len(rows), len(columns)):
        raise AmsaError(
            f"Expected {name} of shape {(len(rows), len(columns))} for the {split} split, got {array.shape}. "
            "If EmotionDataset excluded unreadable images, pass a DataFrame with its annotations' index."
        )
    if not np.isfinite(array).all():
        raise AmsaError(f"{name} contains NaN or infinity. Pass a finite value for every person.")
    return rows, array


def select_columns(table: pd.DataFrame, columns: list[str], name: str) -> pd.DataFrame:
    """Return `columns` of `table`, matched by name. A table with unnamed columns is returned as it is."""
    names_by_key = {get_name_key(str(column)): column for column in table}
    missing = [column for column in columns if get_name_key(column) not in names_by_key]
    if not missing:
        return table[[names_by_key[get_name_key(column)] for column in columns]]
    if isinstance(table.columns, pd.RangeIndex):
        return table
    raise AmsaError(f"{name} has no column for {format_list(missing)}. Rename its columns, or pass an array.")
