"""Select the rows of a split, without the images that leak from an earlier one."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from amsa_lib.constants import BOX, SPLITS, VAD
from amsa_lib.datasets.copies import find_copies
from amsa_lib.datasets.fingerprints import fingerprint_people, identify_images
from amsa_lib.datasets.table import check_values, get_categories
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

    def exclude_from_val(self, fingerprints: Collection[str]) -> "TrainingSplits":
        """Return a copy without the val rows whose image is a copy of one of `fingerprints`."""
        is_copy = find_copies(self.val, fingerprints)
        if is_copy.all():
            raise AmsaError("The val split is empty: the model was trained on all of its images. Add others.")
        return replace(self, val=self.val[~is_copy])


def resolve_splits(annotations: pd.DataFrame, extra_columns: Sequence[str] = ()) -> TrainingSplits:
    """Select the train and val rows. Their hash depends neither on the row order nor on the file names."""
    categories = get_categories(annotations)
    train = select_split(annotations, "train")
    val = select_split(annotations, "val")
    rows = pd.concat([train, val])
    check_values(rows, extra_columns)
    pixel_hashes = [image.pixel_hash for image in identify_images(rows)]
    dataset_hash = hash_rows(rows, pixel_hashes, extra_columns)
    all_train_labels = annotations.loc[annotations["split"] == "train", categories]
    return TrainingSplits(categories, train, val, all_train_labels, dataset_hash)


def hash_rows(rows: pd.DataFrame, image_hashes: Iterable[str], extra_columns: Sequence[str] = ()) -> str:
    """Hash the splits, images, boxes, labels and extra inputs of `rows`, in any order."""
    categories = get_categories(rows)
    values = np.nan_to_num(rows[[*BOX, "upright", *categories, *VAD]].to_numpy(float))
    columns = [rows["split"], image_hashes, values.tolist()]
    for name in extra_columns:
        columns.append([np.asarray(cell).tolist() for cell in rows[name]])
    return hash_values(categories, sorted(zip(*columns, strict=True)))


def find_leaks(annotations: pd.DataFrame, split: str, fingerprints: Collection[str] = ()) -> np.ndarray:
    """Mark the rows of `split` whose image is a copy of an earlier split's, or of `fingerprints`."""
    has_image = annotations["has_image"].to_numpy(bool)
    is_earlier = has_image & annotations["split"].isin(list_earlier_splits(split)).to_numpy()
    is_candidate = has_image & (annotations["split"] == split).to_numpy()
    is_leaked = np.zeros(len(annotations), bool)
    if is_candidate.any() and (fingerprints or is_earlier.any()):
        fingerprints = [*fingerprints, *fingerprint_people(annotations[is_earlier])]
        is_leaked[is_candidate] = find_copies(annotations[is_candidate], fingerprints, split == "test")
    return is_leaked


def list_earlier_splits(split: str) -> list[str]:
    return SPLITS[: SPLITS.index(split)]


def select_split(annotations: pd.DataFrame, split: str, excluded_ids: Collection[str] = ()) -> pd.DataFrame:
    """Return the rows of one split that have an image, without leaks from an earlier split.

    Args:
        annotations: A table from `read_annotations`, whole or filtered.
        split: "train", "val" or "test".
        excluded_ids: The fingerprints of further people to exclude, from `fingerprint_people`.
    """
    check_choice("split", split, SPLITS)
    get_categories(annotations)  # validates the columns
    in_split = (annotations["split"] == split).to_numpy()
    mask = in_split & annotations["has_image"].to_numpy(bool)
    if not in_split.any():
        reason = (
            "the table has no such rows. Pass the whole table, or choose another split. "
            "A file or a directory that is named like a split holds only that split"
        )
    elif not mask.any():
        reason = "none of its images was found. Move the annotations to a directory that holds the images"
    else:
        mask = mask & ~find_leaks(annotations, split, excluded_ids)
        if set(list_earlier_splits(split)) - set(annotations["split"].unique()):
            # An earlier split was filtered out, so use the leaks that were found in the whole table.
            mask = mask & ~np.asarray(annotations.get("is_leaked", False), bool)
        if mask.any():
            return annotations[mask]
        reason = "all of its images were also used for training or validation"
    raise AmsaError(f"The {split} split is empty: {reason}.")
