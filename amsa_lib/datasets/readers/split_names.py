"""Give each of a user's rows a split: from a column, from a name, or else automatically."""

import re
from pathlib import Path

import pandas as pd

from amsa_lib.datasets.partition import partition_rows
from amsa_lib.errors import AmsaError
from amsa_lib.utils.logging import log_count, logger

SPLIT_NAMES = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val", "dev": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
SPLIT_DIRECTORY_SUFFIX = r"[\W_]*(set|data|images|split)$"  # as in test_set


def find_split_name(*names: str) -> str | None:
    """Return the split of the first of `names` that has just one as a word, such as instances_train2017."""
    for name in names:
        words = re.findall("[a-z]+", name.lower())
        splits = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
        if len(splits) == 1:
            return splits.pop()
    return None


def assign_splits(table: pd.DataFrame, categories: list[str], directory: Path, path: Path) -> pd.Series:
    """Return each row's split. `path` is what the user passed, and `directory` holds its annotations."""
    splits = table["split"].combine_first(find_named_splits(table, directory, path))
    has_image = table["has_image"]
    if splits.isna().all():
        logger.info("No split is named, so the images are split 70 / 15 / 15, category by category.")
        fractions = {"train": 0.7, "val": 0.15, "test": 0.15}
    else:
        for filename in table["filename"][splits.isna() & has_image]:  # raises for the first, if any
            raise AmsaError(f"Only some images have a split, and {filename} has none. Give every image one.")
        group_split_counts = splits.groupby(table["split_group"]).nunique().drop("", errors="ignore")
        log_count(
            "{:,} groups are in several of the named splits, so scores may be too high.",
            group_split_counts > 1,
        )
        if "val" in set(splits) or "train" not in set(splits):
            return splits.fillna("train").astype(str)
        logger.info("There is no validation split, so it takes 15% of the training images.")
        fractions = {"train": 0.85, "val": 0.15}

    splits = splits.fillna("train")
    rows = table[has_image & (splits == "train")]
    if not any(rows["split_group"]):
        logger.info(
            "Only copies of an image stay together. If a subject or a video gave several images, "
            "name it in a column 'group' of a CSV, or the scores will be too high."
        )
    if len(rows):
        splits.update(partition_rows(rows, categories, fractions))
    return splits.astype(str)


def find_named_splits(table: pd.DataFrame, directory: Path, path: Path) -> pd.Series:
    """Return the split that each row's sheet, file or directories name, or else None."""
    outer_name = directory.name if directory in (path, path.parent) else path.stem  # `path` may be an archive
    outer_split = SPLIT_NAMES.get(re.sub(SPLIT_DIRECTORY_SUFFIX, "", outer_name.lower()))
    root = directory.parent if directory.name.lower() == "annotations" else directory

    def find_split(sheet: str, file: str, image_path: str | None) -> str | None:
        names = [sheet, Path(file).stem]
        if directory in Path(file).parent.parents:
            names.append(Path(file).parent.name)
        if isinstance(image_path, str) and Path(image_path).is_relative_to(root):
            names += [
                name
                for name in Path(image_path).relative_to(root).parent.parts
                if name.lower() in SPLIT_NAMES
            ]
        return find_split_name(*names) or outer_split

    splits = pd.Series(map(find_split, table["sheet"], table["file"], table["path"]), dtype=object)
    # A lone train.csv has no test split, but a lone training_labels.csv or train/ is a whole dataset.
    stem = Path(table["file"][0]).stem.lower().removeprefix("instances_")
    if set(splits.dropna()) == {"train"} and stem not in SPLIT_NAMES:
        splits[:] = None
    return splits
