"""The annotation table: its columns, its categories, and splits without leaks."""

import re
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from amsa_lib.constants import BOX, CATEGORIES, FACE_BOX, SPLITS, VAD
from amsa_lib.datasets.duplicates import COPY_DISTANCE, find_copies, hash_pixels, identify_images
from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.utils.files import hash_values

FILE_COLUMNS = ["has_image", "path", "upright", "dataset", "is_leaked"]
PARTIAL_EMOTIC = "a partial copy of EMOTIC"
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
    if missing := [name for name in ["split", *BOX, *VAD, "path", "has_image"] if name not in columns]:
        raise AmsaError(f"The table has no column {missing[0]!r}. Start from the result of read_annotations.")
    categories = columns[columns.index("y2") + 1 : columns.index("valence")]
    if set(CATEGORIES) <= set(columns) and not set(CATEGORIES) < set(categories):
        return list(CATEGORIES)  # EMOTIC's are recognized in any column order
    if not categories:
        raise AmsaError("The table has no category columns between y2 and valence.")
    return categories


def hash_dataset(annotations: pd.DataFrame, extra_columns: Sequence[str] = ()) -> str:
    """Hash the train and val rows' images, boxes and labels, independently of row order and file names."""
    rows, categories = select_training_rows(annotations), get_categories(annotations)
    values = np.nan_to_num(rows[[*BOX, "upright", *categories, *VAD]].to_numpy(float)).tolist()
    extras = ([np.asarray(x).tolist() for x in rows[name]] for name in extra_columns if name in rows)
    entries = zip(rows["split"], hash_pixels(rows), values, *extras, strict=True)
    return hash_values(categories, sorted(entries))


def find_leaks(annotations: pd.DataFrame, split: str, known_ids: Collection[str] = ()) -> np.ndarray:
    """Return a mask of the rows of `split` whose image is a copy of an earlier split's, or of `known_ids`.

    EMOTIC's test split loses only identical files, so that its scores stay comparable with published ones.
    """
    has_image, is_leaked = annotations["has_image"].to_numpy(bool), np.zeros(len(annotations), bool)
    is_earlier = has_image & annotations["split"].isin(SPLITS[: SPLITS.index(split)]).to_numpy()
    is_candidate = has_image & (annotations["split"] == split).to_numpy()
    if is_candidate.any() and (known_ids or is_earlier.any()):
        others = frozenset([*known_ids, *identify_images(annotations[is_earlier])])
        limit = None if split == "test" and is_emotic(annotations) else COPY_DISTANCE
        ids = tuple(identify_images(annotations[is_candidate]))
        is_leaked[is_candidate] = find_copies(ids, others, limit)
    return is_leaked


def is_emotic(annotations: pd.DataFrame) -> bool:
    return annotations["dataset"].iloc[0].startswith(("EMOTIC", PARTIAL_EMOTIC))


def select_split(annotations: pd.DataFrame, split: str, excluded_ids: Collection[str] = ()) -> pd.DataFrame:
    """Return the rows of one split that have an image, without leaks from an earlier split.

    Args:
        annotations: A table from `read_annotations`, whole or filtered.
        split: "train", "val" or "test".
        excluded_ids: The ids of further images to exclude, from `identify_images`.
    """
    check_choice("split", split, SPLITS)
    get_categories(annotations)  # validates the columns
    in_split = (annotations["split"] == split).to_numpy()
    mask = in_split & annotations["has_image"].to_numpy(bool)
    if not in_split.any():
        reason = "the table has no such rows. Pass the whole table, or choose another split"
    elif not mask.any():
        reason = "none of its images was found. Put the images in the directory that holds the annotations"
    else:
        mask = mask & ~find_leaks(annotations, split, excluded_ids)
        if not set(SPLITS[: SPLITS.index(split)]) <= set(annotations["split"].unique()):
            # An earlier split was filtered out, so use the leaks that were found in the whole table.
            mask = mask & ~np.asarray(annotations.get("is_leaked", False), bool)
        if mask.any():
            return annotations[mask]
        reason = "all of its images were also used for training or validation"
    raise AmsaError(f"The {split} split is empty: {reason}.")


def select_training_rows(annotations: pd.DataFrame, excluded_ids: Collection[str] = ()) -> pd.DataFrame:
    """Return the usable train rows, and the usable val rows whose image is not among `excluded_ids`."""
    return pd.concat([select_split(annotations, "train"), select_split(annotations, "val", excluded_ids)])
