"""A user's own tables: labels as columns of 1 and 0, or as one column of names."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from amsa_lib.constants import BOX, CATEGORIES, SPLITS, VAD
from amsa_lib.datasets.duplicates import split_images
from amsa_lib.datasets.readers.coco import SIZE_COLUMNS
from amsa_lib.datasets.readers.csv_table import MISSING_VALUES, AnnotationTable, is_boolean_column
from amsa_lib.datasets.table import RESERVED_NAMES, get_name_key
from amsa_lib.errors import AmsaError
from amsa_lib.utils.image import ORIENTATION_TAG
from amsa_lib.utils.logging import logger

KNOWN_KEYS = set(map(get_name_key, [*RESERVED_NAMES, *SIZE_COLUMNS, "id"]))
SPLIT_NAMES = {name: name for name in SPLITS} | {"training": "train", "testing": "test"}
SPLIT_NAMES |= dict.fromkeys(["valid", "validation", "dev"], "val")


def read_custom_tables(
    tables: list[AnnotationTable], categories: Sequence[str] | None
) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows of all `tables`, and the category names. Without a box, a row's box is NaN."""
    header = {key: name for table in tables for key, name in table.header.items() if key not in KNOWN_KEYS}
    cells = pd.concat([table.cells for table in tables]).fillna("")
    requested = set(map(get_name_key, categories or []))
    is_open = categories is None or categories is CATEGORIES  # read_emotic must notice other labels
    keys = [key for key in header if key in requested or (is_open and is_boolean_column(cells[key]))]
    columns = [header[key] for key in keys]
    labels = pd.concat([parse_labels(table, columns) for table in tables], ignore_index=True).eq(True)
    spellings = {get_name_key(x): x for x in [*labels.columns[::-1], *CATEGORIES, *(categories or [])]}
    labels = labels.T.groupby(lambda name: spellings[get_name_key(name)], sort=False).any().T

    names = list(categories or labels)
    unused = [name for name in header.values() if name not in columns]
    others = [name for name in labels if name not in names and labels[name].any()]
    if reserved := [name for name in names if get_name_key(name) in set(map(get_name_key, RESERVED_NAMES))]:
        raise AmsaError(f"A category cannot be called {reserved[0]!r}, which is a reserved column name.")
    if others and categories is CATEGORIES:
        raise AmsaError(
            f"{tables[0].name} has the label {others[0]!r}, which is not one of the 26. Use read_annotations."
        )
    if not set(names) & set(labels):
        raise AmsaError(f"{tables[0].name} has no labels: no column of 1 and 0, and no column 'labels'.")
    if categories is not CATEGORIES:
        logger.info(f"Categories: {', '.join(names)}." + f" Unused: {', '.join(others)}." * bool(others))
    if unused:
        logger.warning(f"Unused columns, as not requested or not a varying yes or no: {', '.join(unused)}.")
    is_numeric = [cells[key].str.fullmatch(r"[-\d.,\[\] ]+").all() for key in header.keys() - keys]
    has_box = bool(set(BOX) & set(cells) or "box" in "".join(header) or sum(is_numeric) >= len(BOX))
    rows = pd.concat([read_rows(table, has_box) for table in tables], ignore_index=True)
    return rows.join(labels.reindex(columns=names, fill_value=False)), names


def parse_labels(table: AnnotationTable, columns: list[str]) -> pd.DataFrame:
    """Return a bool column for each of `columns`, and for each name in the column "labels"."""
    is_required = table.file.suffix.lower() != ".json"  # a COCO file lacks the classes that it does not use
    labels = {name: table.parse_booleans(table.get_column(name, is_required)) for name in columns}
    names = table.get_column("labels", required=False).str.split("[,;|]").explode().str.strip(" []'\"")
    for name in sorted(set(names[~names.str.lower().isin(MISSING_VALUES)]), key=lambda x: (x.lower(), x)):
        labels[name] = table.cells.index.isin(names.index[names == name]) | labels.get(name, False)
    return pd.DataFrame(labels, table.cells.index, dtype=bool)


def read_rows(table: AnnotationTable, has_box: bool) -> pd.DataFrame:
    """By default, a box refers to the image after its EXIF rotation."""
    box = [table.get_column(name) for name in BOX if has_box]
    rows = build_rows(table, box, [table.get_column(name, required=False) for name in VAD])
    upright = table.get_column("upright", required=False)
    splits = table.get_column("split", required=False)
    if "split" in table.cells:
        table.reject_cells(splits, ~splits.str.lower().isin(SPLIT_NAMES), "is not train, val or test")
    return rows.assign(
        split=splits.str.lower().map(SPLIT_NAMES).astype(object),
        upright=table.parse_booleans(upright) | (upright == ""),
        path=table.get_column("path", required=False),
        source=[(table.file, table.sheet)] * len(rows),
        **{
            name: table.parse_numbers(table.get_column(name, False), allow_empty=True)
            for name in SIZE_COLUMNS
        },
    )


def build_rows(table: AnnotationTable, box: list[pd.Series], vad: list[pd.Series]) -> pd.DataFrame:
    columns = {"filename": table.get_column("filename"), **dict.fromkeys(BOX, np.nan)}
    table.reject_cells(columns["filename"], columns["filename"] == "", "is not a file name")
    columns |= {name: table.parse_coordinates(cells) for name, cells in zip(BOX, box, strict=False)}
    for name, cells in zip(VAD, vad, strict=True):
        columns[name] = ratings = table.parse_numbers(cells, allow_empty=True)
        table.reject_cells(cells, (ratings < 1) | (ratings > 10), "is not from 1 to 10")
    for name in ("age", "gender"):
        cells = table.get_column(name, required=False)
        columns[name] = cells.str.capitalize().where(~cells.str.lower().isin(MISSING_VALUES))
    return pd.DataFrame(columns)


def find_split_name(*names: str) -> str | None:
    """Return the split of the first of `names` that has just one as a word, such as instances_train2017."""
    splits = ({SPLIT_NAMES.get(x) for x in re.findall("[a-z]+", name.lower())} - {None} for name in names)
    return next((found.pop() for found in splits if len(found) == 1), None)


def check_boxes(table: pd.DataFrame) -> pd.DataFrame:
    """Compare a user's boxes with the images. A row without a box gets its whole image."""
    headers = {path: read_header(path) for path in table["path"].dropna().unique()}
    width, height, is_turned = np.array([headers.get(path, [np.nan] * 3) for path in table["path"]], float).T
    sizes = np.stack([width, height], axis=1)
    stated = table[SIZE_COLUMNS].to_numpy(float)
    is_other = (np.abs(stated - sizes) > 1).any(axis=1)
    is_stored = is_other & (is_turned == 1) & (stated == sizes[:, ::-1]).all(axis=1)  # the tool ignored EXIF
    if (is_other := is_other & ~is_stored).any():
        row = is_other.argmax()
        raise AmsaError(
            f"{table['filename'][row]} is {width[row]:g}x{height[row]:g}, but was labeled at "
            f"{stated[row, 0]:g}x{stated[row, 1]:g}. Use the images that were labeled."
        )
    boxes = table[BOX].to_numpy(float)[width > 0]
    sides = np.maximum(width, height)[width > 0]
    extents = boxes[:, 2:].max(axis=1, initial=0)
    causes = {  # a few bad boxes are only excluded, later
        "x, y, width, height": (boxes[:, 2:] <= boxes[:, :2]).any(axis=1).sum() > 0.15 * len(boxes),
        "percentages or fractions of the image": ((extents <= 100.5) & (sides > 250)).sum()
        > 0.99 * len(boxes),
        "for larger copies of the images": (extents > 1.1 * sides).sum() > 0.15 * len(boxes),
    }
    if len(boxes) >= 5 and any(causes.values()):
        raise AmsaError(
            f"The boxes seem to be {max(causes, key=causes.__getitem__)}. Expected x1, y1, x2, y2 in pixels."
        )
    whole = pd.DataFrame({"x1": 0.0, "y1": 0.0, "x2": width, "y2": height}).fillna(1)
    return table.fillna(whole).assign(upright=table["upright"] & ~is_stored)


def read_header(path: str) -> tuple[float, float, float]:
    """Return the upright image's width and height, and whether its EXIF orientation swaps them."""
    with suppress(Exception), Image.open(path) as image:  # preprocessing names an unreadable image
        is_turned = image.getexif().get(ORIENTATION_TAG, 1) > 4 and image.format != "TIFF"
        return *(image.size[::-1] if is_turned else image.size), is_turned
    return np.nan, np.nan, np.nan


def merge_rows(table: pd.DataFrame, categories: Sequence[str]) -> pd.DataFrame:
    """Rows of one file with the same image, box and split are one person, with all their labels."""
    keys = [table["path"].fillna(table["filename"]), *(table[name] for name in ["source", "split", *BOX])]
    groups = table.groupby([key.astype(str).to_numpy() for key in keys], sort=False, dropna=False)
    if count := len(table) - groups.ngroups:
        logger.info(f"Merged {count:,} rows into an earlier one with the same image and box.")
    functions = dict.fromkeys(table, "first") | dict.fromkeys(categories, "any") | dict.fromkeys(VAD, "mean")
    return groups.agg(functions).reset_index(drop=True) if count else table


def assign_splits(table: pd.DataFrame, directory: Path, root: Path) -> pd.DataFrame:
    """Without a split column, use the name of a row's sheet, file or directory, or else split by image."""

    def find_split(source: tuple[Path, str], path: str | None) -> str | None:
        file, sheet = source
        image_names = Path(os.path.relpath(path, root)).parent.parts if isinstance(path, str) else ()
        names = [sheet, file.stem * file.is_file(), file.parent.name * (directory in file.parent.parents)]
        return find_split_name(*names, *(name for name in image_names if name.lower() in SPLIT_NAMES))

    named = pd.Series(map(find_split, table["source"], table["path"]), dtype=object)
    stem = table["source"][0][0].stem.lower().removeprefix("instances_")
    is_named = named.nunique() > 1 or stem in SPLIT_NAMES  # a lone my_test.csv is not a test split
    splits = table["split"].where(table["split"].notna(), named if is_named else None)
    if splits.isna().all():
        logger.info("No split is named, so the images are split 70 / 15 / 15. Near-duplicates stay together.")
        return table.assign(split=split_images(table, {"train": 0.7, "val": 0.15, "test": 0.15}))
    if (is_unnamed := splits.isna() & table["has_image"]).any():
        raise AmsaError(f"Only some images have a split, not {table['filename'][is_unnamed].iloc[0]}.")
    if "val" not in set(splits) and (is_train := splits == "train").any():
        logger.info("There is no validation split, so it takes 15% of the training images.")
        splits = splits.mask(is_train, split_images(table[is_train], {"train": 0.85, "val": 0.15}))
    return table.assign(split=splits.fillna("train").astype(str))
