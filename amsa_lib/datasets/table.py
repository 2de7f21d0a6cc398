"""The annotation table: its columns, its categories, and the constant predictions that they give."""

import re
import unicodedata
from collections.abc import Sequence

import pandas as pd

from amsa_lib.constants import BOX, CATEGORIES, FACE_BOX, VAD
from amsa_lib.errors import AmsaError
from amsa_lib.ops.metrics import find_best_constant_labels

FILE_COLUMNS = ["has_image", "path", "upright", "dataset", "is_leaked"]
PARTIAL_EMOTIC = "a partial copy of EMOTIC"
PRACTICE_SET = "the practice set"
RESERVED_NAMES = [
    *("split", "filename", *BOX, *VAD, "age", "gender", *FILE_COLUMNS, *FACE_BOX),
    *("index", "labels", "person", "has_face", "detection_score", "file", "seconds", "source", "image_hash"),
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


def is_emotic(annotations: pd.DataFrame) -> bool:
    return get_dataset_name(annotations).startswith(("EMOTIC", PARTIAL_EMOTIC))


def compute_mean_vad(annotations: pd.DataFrame) -> list[float]:
    """Return the mean of each rating, or the middle of the scale if no row has one."""
    return annotations[VAD].mean().fillna(5.5).tolist()


def find_constant_labels(labels: pd.DataFrame) -> list[str]:
    """Return the best prediction that ignores the image, for a table's category columns."""
    return labels.columns[find_best_constant_labels(labels.to_numpy(bool))].tolist()
