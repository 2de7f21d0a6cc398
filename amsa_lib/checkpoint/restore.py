"""Give a table the splits that a run of an older format had. Today's rules may split it otherwise."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from amsa_lib.constants import BOX, CATEGORIES, VAD
from amsa_lib.datasets.fingerprints import ImageId, identify_images
from amsa_lib.datasets.splits import hash_rows
from amsa_lib.datasets.table import get_dataset_name, reorder_categories
from amsa_lib.models.metadata import ModelMetadata
from amsa_lib.utils.hashing import hash_values
from amsa_lib.utils.logging import logger


def restore_table(
    annotations: pd.DataFrame, record: ModelMetadata, extra_columns: Sequence[str] = ()
) -> pd.DataFrame | None:
    """Return the table with the splits that an older run had, or None if it is not that run's data.

    The val rows that the run excluded have `is_leaked` set.
    """
    version, _, stored_hash = record.dataset_hash.rpartition(":")
    has_columns = set(annotations) >= {*record.categories, *extra_columns}
    if version == "format1" and stored_hash == hash_format_1(annotations):
        return annotations
    if version in ("format2", "format3") and has_columns:
        rows = annotations[annotations["has_image"]]
        ids = identify_images(rows)
        in_train = find_stored_images(ids, record.image_hashes["train"])
        in_val = find_stored_images(ids, record.image_hashes["val"])
        stored_splits = np.select([in_train, in_val], ["train", "val"], "test")
        image_hashes = np.array([get_old_hash(image, version) for image in ids])
        # First try the table's own splits, and then those of an automatic split.
        for splits in (rows["split"].to_numpy(), stored_splits):
            rows = rows.assign(split=splits, is_leaked=(splits == "val") & (in_train | ~in_val))
            was_used = (splits != "test") & ~rows["is_leaked"].to_numpy()
            used_rows = reorder_categories(rows[was_used], record.categories)
            if stored_hash == hash_rows(used_rows, image_hashes[was_used].tolist(), extra_columns):
                return pd.concat([rows, annotations[~annotations["has_image"]]])
        if version == "format3" or in_train.any() or "train" not in set(annotations["split"]):
            return None
    if version in ("format1", "format2") and record.trained_on == get_dataset_name(annotations):
        logger.warning("This older run's training files are absent. If edited, they cannot be excluded.")
    return None


def find_stored_images(ids: list[ImageId], fingerprints: list[str]) -> np.ndarray:
    """Return a mask of the images whose file hash or perceptual hash is in one of `fingerprints`."""
    hashes = set(" ".join(fingerprints).split())
    return np.array(
        [image.file_hash in hashes or image.perceptual_hashes[0] in hashes for image in ids], bool
    )


def get_old_hash(image: ImageId, version: str) -> str:
    is_readable = image.pixel_hash != image.file_hash
    return image.perceptual_hashes[0] if version == "format3" and is_readable else image.file_hash


def hash_format_1(annotations: pd.DataFrame) -> str:
    rows = annotations[annotations["has_image"]]
    train_filenames = annotations["filename"][annotations["split"] == "train"]
    val = rows[(rows["split"] == "val") & ~rows["filename"].isin(train_filenames)]
    rows = pd.concat([rows[rows["split"] == "train"], val])
    values = np.nan_to_num(rows.reindex(columns=BOX + CATEGORIES + VAD).to_numpy(float))
    return hash_values(rows["split"].tolist(), rows["filename"].tolist(), values)
