"""Select the rows of a split, without the images that leak from an earlier one."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from amsa_lib.constants import BOX, SPLITS, VAD
from amsa_lib.datasets.duplicates import COPY_DISTANCE, find_copies, hash_pixels, identify_images
from amsa_lib.datasets.table import get_categories, is_emotic
from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.utils.hashing import hash_values


@dataclass(frozen=True)
class TrainingSplits:
    """All that training needs from an annotation table."""

    categories: list[str]
    train: pd.DataFrame  # the usable rows
    val: pd.DataFrame
    all_train_labels: pd.DataFrame  # the category columns of every training row, with or without an image
    dataset_hash: str  # identifies the usable rows

    def exclude_from_val(self, image_ids: Collection[str]) -> "TrainingSplits":
        """Return a copy without the val rows whose image is among `image_ids`."""
        return replace(self, val=select_split(self.val, "val", image_ids))


def resolve_splits(annotations: pd.DataFrame, extra_columns: Sequence[str] = ()) -> TrainingSplits:
    """Select the train and val rows. Their hash depends neither on the row order nor on the file names."""
    categories = get_categories(annotations)
    train = select_split(annotations, "train")
    val = select_split(annotations, "val")
    rows = pd.concat([train, val])
    values = np.nan_to_num(rows[[*BOX, "upright", *categories, *VAD]].to_numpy(float))
    columns = [rows["split"], hash_pixels(rows), values.tolist()]
    for name in extra_columns:
        check_choice("column in extra_inputs", name, list(rows))
        columns.append([np.asarray(cell).tolist() for cell in rows[name]])
    dataset_hash = hash_values(categories, sorted(zip(*columns, strict=True)))
    all_train_labels = annotations.loc[annotations["split"] == "train", categories]
    return TrainingSplits(categories, train, val, all_train_labels, dataset_hash)


def find_leaks(annotations: pd.DataFrame, split: str, known_ids: Collection[str] = ()) -> np.ndarray:
    """Return a mask of the rows of `split` whose image is a copy of an earlier split's, or of `known_ids`.

    EMOTIC's test split loses only identical files, so that its scores stay comparable with published ones.
    """
    has_image = annotations["has_image"].to_numpy(bool)
    is_leaked = np.zeros(len(annotations), bool)
    is_earlier = has_image & annotations["split"].isin(SPLITS[: SPLITS.index(split)]).to_numpy()
    is_candidate = has_image & (annotations["split"] == split).to_numpy()
    if is_candidate.any() and (known_ids or is_earlier.any()):
        others = frozenset([*known_ids, *identify_images(annotations[is_earlier])])
        limit = None if split == "test" and is_emotic(annotations) else COPY_DISTANCE
        ids = tuple(identify_images(annotations[is_candidate]))
        is_leaked[is_candidate] = find_copies(ids, others, limit)
    return is_leaked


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
