"""Read annotations in any supported format as one table, with one row per person."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from amsa_lib.constants import CATEGORIES, SPLITS
from amsa_lib.datasets.copies import find_copies
from amsa_lib.datasets.fingerprints import fingerprint_people
from amsa_lib.datasets.readers.annotation_files import PATH_ADVICE, find_annotation_files
from amsa_lib.datasets.readers.archives import extract_archive
from amsa_lib.datasets.readers.box_checks import check_boxes
from amsa_lib.datasets.readers.categories import log_labels, select_categories
from amsa_lib.datasets.readers.class_directories import read_class_directories
from amsa_lib.datasets.readers.coco import read_coco
from amsa_lib.datasets.readers.csv_file import read_tables
from amsa_lib.datasets.readers.custom import merge_rows, read_custom_tables
from amsa_lib.datasets.readers.emotic import is_emotic_form, load_emotic_table
from amsa_lib.datasets.readers.file_index import FileIndex
from amsa_lib.datasets.readers.image_paths import find_images
from amsa_lib.datasets.readers.split_names import assign_splits
from amsa_lib.datasets.splits import find_leaks
from amsa_lib.datasets.table import FILE_COLUMNS, get_dataset_name, has_official_splits, list_label_columns
from amsa_lib.errors import AmsaError
from amsa_lib.utils.logging import log_count, logger

ANNOTATION_DIRECTORIES = {"annotations", "emotic_pre", "annots_arrs"}  # the images are beside these


def read_emotic(path: str | Path) -> pd.DataFrame:
    """Like `read_annotations`, but the table has all of EMOTIC's 26 categories. Other labels are refused."""
    return read_dataset(path, CATEGORIES, infer_categories=True)


def read_annotations(path: str | Path, categories: Sequence[str] | None = None) -> pd.DataFrame:
    """Read a dataset, and log what was used and what was not. Images may be missing.

    Args:
        path: An annotation file (EMOTIC's, CSV, Excel or COCO JSON), or a directory or zip archive with
            such files, or else with one directory of images for each class.
        categories: The categories to read. By default, every label in the file.

    Returns:
        One row per person, with the columns split, filename, x1, y1, x2, y2, a bool for each category,
        valence, arousal, dominance, age, gender, has_image, path, upright (whether the box refers to the
        image after its EXIF rotation), dataset (a name for reports) and is_leaked (whether the image is a
        copy of an earlier split's).
    """
    if isinstance(categories, str):
        categories = [categories]
    return read_dataset(path, [] if categories is None else list(categories), categories is None)


def read_dataset(path: str | Path, categories: list[str], infer_categories: bool) -> pd.DataFrame:
    """Read `categories`, or all labels if it is empty.

    With `infer_categories`, other labels are looked for too. They are an error unless `categories` is empty.
    """
    path = Path(path).expanduser().absolute()
    if not path.exists():
        raise AmsaError(f"{path} does not exist. {PATH_ADVICE}")
    is_archive = path.is_file() and path.suffix.lower() == ".zip"
    source = extract_archive(path) if is_archive else path
    directory = source if source.is_dir() else source.parent
    root = directory
    while root.name.lower() in ANNOTATION_DIRECTORIES:
        root = root.parent
    # The images are under `root`. If none is, they may be beside the archive, or in ../images.
    indexes = [FileIndex(root), FileIndex(path.parent if is_archive else root.parent / "images")]

    # Annotations come only from `path`.
    files = [source]
    if source.is_dir():
        files = find_annotation_files(indexes[0] if root == source else FileIndex(source))
    tables = []
    for file in files:
        if file.suffix.lower() == ".json":
            tables.append(read_coco(file, [] if infer_categories else categories))
        elif file.suffix.lower() != ".mat":
            tables += read_tables(file)

    if files and is_emotic_form(tables):
        categories = categories or CATEGORIES
        table = load_emotic_table(files[0], tables, indexes, categories)
    else:
        if files:
            rows, labels = read_custom_tables(tables, categories, infer_categories)
            rows = find_images(rows, indexes)
        else:
            rows, labels = read_class_directories(indexes[0], path)
        name = files[0].name if files else path.name
        labels = select_categories(labels, categories, infer_categories, name)
        categories = list(labels)
        table = merge_rows(check_boxes(rows).join(labels), categories)
        table["dataset"] = f"the images of {name}"
        table["split"] = assign_splits(table, categories, directory, path)
        log_labels(table, categories)
    table["is_leaked"] = find_leaks(table, "val") | find_leaks(table, "test")
    log_summary(table)
    return table[list_label_columns(categories) + FILE_COLUMNS].reset_index(drop=True)


def log_summary(table: pd.DataFrame) -> None:
    rows = table[table["has_image"] & ~table["is_leaked"]]
    counts = " / ".join(f"{(rows['split'] == split).sum():,}" for split in SPLITS)
    logger.info(f"Data: {get_dataset_name(table)}, with {counts} people (train / val / test).")
    log_count("Excluded: {:,} whose image was not found.", ~table["has_image"])
    log_count(
        "Excluded: {:,} of val or test whose image is a copy of one in an earlier split.", table["is_leaked"]
    )
    is_test = rows["split"] == "test"
    if has_official_splits(table) and is_test.any():
        is_copy = find_copies(rows[is_test], fingerprint_people(rows[~is_test]))
        log_count(
            "Kept, as in published scores: {:,} of test whose image is a copy of an earlier one.", is_copy
        )
