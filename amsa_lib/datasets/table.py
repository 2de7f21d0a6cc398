"""The annotation table: its columns, its categories, and the constant predictions that they give."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from amsa_lib.constants import BOX, CATEGORIES, FACE_BOX, VAD
from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.ops.metrics import find_best_constant_labels

FILE_COLUMNS = ["has_image", "path", "upright", "dataset", "is_leaked"]
PARTIAL_EMOTIC = "a partial copy of EMOTIC"
PRACTICE_SET = "the practice set"
OFFICIAL_DATASETS = "EMOTIC", PARTIAL_EMOTIC, PRACTICE_SET  # the starts of the names of EMOTIC's forms
RESERVED_NAMES = [
    *("split", "filename", *BOX, *VAD, "age", "gender", *FILE_COLUMNS, *FACE_BOX),
    *("index", "labels", "person", "has_face", "detection_score", "file", "seconds", "source", "image_hash"),
    *("sheet", "split_group"),
]


def get_name_key(name: str) -> str:
    """Names with one key are the same column or category: case and inner separators do not count."""
    return re.sub(r"(?<=\w)[\s_-]+", "", unicodedata.normalize("NFC", name).lower())


def list_label_columns(categories: Sequence[str] = CATEGORIES) -> list[str]:
    """Return the columns that come from an annotation file. FILE_COLUMNS follow them in the table."""
    return ["split", "filename", *BOX, *categories, *VAD, "age", "gender"]


def get_categories(annotations: pd.DataFrame) -> list[str]:
    """Return a table's category names: its columns between y2 and valence."""
    columns = list(annotations.columns)
    for name in ["split", *BOX, *VAD, "path", "has_image"]:
        if name not in columns:
            raise AmsaError(f"The table has no column {name!r}. Start from the result of read_annotations.")
    categories = columns[columns.index("y2") + 1 : columns.index("valence")]
    has_more_categories = set(CATEGORIES) < set(categories)
    if set(CATEGORIES) <= set(columns) and not has_more_categories:
        return list(CATEGORIES)  # EMOTIC's are recognized in any column order
    if not categories:
        raise AmsaError("The table has no category columns. Put them between the columns y2 and valence.")
    return categories


def reorder_categories(annotations: pd.DataFrame, categories: list[str]) -> pd.DataFrame:
    """Return the table with its category columns in the order of `categories`, if it has exactly those."""
    current = get_categories(annotations)
    if set(current) != set(categories):
        return annotations
    replacements = dict(zip(current, categories, strict=True))
    return annotations[[replacements.get(name, name) for name in annotations]]


def get_dataset_name(annotations: pd.DataFrame) -> str:
    return annotations["dataset"].iloc[0]


def has_official_splits(annotations: pd.DataFrame) -> bool:
    return annotations["dataset"].iloc[:1].str.startswith(OFFICIAL_DATASETS).all()


def has_single_labels(labels: pd.DataFrame | np.ndarray) -> bool:
    """Whether each row of `labels` (N, K) has exactly one of several categories."""
    return np.shape(labels)[1] > 1 and bool(np.all(np.sum(labels, axis=1) == 1))


class ImageGroup(NamedTuple):
    """The annotations of one image."""

    path: str
    upright: bool
    boxes: np.ndarray
    row_indices: np.ndarray  # in the table


def group_by_image(annotations: pd.DataFrame) -> list[ImageGroup]:
    groups = annotations.groupby(["path", "upright"], sort=False).indices
    boxes = annotations[BOX].to_numpy(float)
    return [ImageGroup(path, bool(upright), boxes[rows], rows) for (path, upright), rows in groups.items()]


def check_values(rows: pd.DataFrame, extra_columns: Sequence[str] = ()) -> None:
    """Raise AmsaError for the first label, rating or extra input that is outside its range."""
    is_valid = rows[get_categories(rows)].isin([0, 1])
    for name in VAD:
        is_valid[name] = rows[name].between(1, 10) | rows[name].isna()
    for name in extra_columns:
        check_choice("column in extra_inputs", name, list(rows))
        is_valid[name] = [np.isfinite(np.asarray(cell, float)).all() for cell in rows[name]]
    for row_index, column_index in np.argwhere(~is_valid.to_numpy(bool)):  # raises for the first, if any
        row = rows.iloc[row_index]
        name = is_valid.columns[column_index]
        raise AmsaError(
            f"Row {row.name} of the table ({row['filename']}) has {name}={row[name]}. A label must be "
            "0 or 1, a rating from 1 to 10 or NaN, and an extra input finite. Correct the row, or drop it."
        )


def compute_mean_vad(annotations: pd.DataFrame) -> list[float]:
    """Return the mean of each rating, or the middle of the scale if no row has one."""
    return annotations[VAD].mean().fillna(5.5).tolist()


def find_constant_labels(labels: pd.DataFrame) -> list[str]:
    """Return the best prediction that ignores the image, for a table's category columns."""
    return labels.columns[find_best_constant_labels(labels.to_numpy(bool))].tolist()
