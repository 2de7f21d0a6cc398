"""A user's own table: one row per person, with labels as tick columns or as one column of names."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from amsa_lib.constants import BOX, SPLITS, VAD
from amsa_lib.datasets.readers.csv_table import FALSE_VALUES, TRUE_VALUES, AnnotationTable, get_column_key
from amsa_lib.datasets.table import FILE_COLUMNS, hash_images, list_label_columns
from amsa_lib.errors import AmsaError
from amsa_lib.utils.logging import logger

SAMPLE_COUNT = 200
SPLIT_FRACTIONS = {"train": 0.7, "val": 0.15, "test": 0.15}

RESERVED_KEYS = set(map(get_column_key, [*list_label_columns([]), *FILE_COLUMNS, "labels"]))
ID_KEYS = {"index", "id", "person"}
SPLIT_ALIASES = {"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"}


def check_box_format(table: pd.DataFrame, name: str) -> None:
    """Refuse a file whose boxes as a whole are in another format. A few bad boxes are excluded later."""
    rows = table[table["has_image"]]
    rows = rows.iloc[:: len(rows) // SAMPLE_COUNT + 1]
    longer_sides = rows["path"].map(read_longer_side).to_numpy(float)
    boxes = rows[BOX].to_numpy(float)[np.isfinite(longer_sides)]
    extents, sides = boxes[:, 2:].max(axis=1, initial=0), longer_sides[np.isfinite(longer_sides)]
    if len(boxes) < 5:
        return
    causes = {
        "x, y, width, height": (boxes[:, 2:] <= boxes[:, :2]).any(axis=1).mean() > 0.15,
        "percentages or fractions of the image": extents.max() <= 100.5 and np.median(sides) > 250,
        "for larger copies of the images": (extents > 1.1 * sides).mean() > 0.15,
    }
    if cause := next((text for text, applies in causes.items() if applies), None):
        raise AmsaError(f"The boxes of {name} seem to be {cause}. Expected x1, y1, x2, y2 in pixels.")


def read_longer_side(path: str) -> float:
    with suppress(Exception), Image.open(path) as image:  # preprocessing names an unreadable image
        return max(image.size)
    return np.nan


def assign_splits(table: pd.DataFrame) -> pd.Series:
    """Split the images in the order of their content hashes, whatever the row order and file names."""
    hashes = hash_images(table[table["has_image"]])
    position = (hashes.rank(method="dense") - 0.5) / max(hashes.nunique(), 1)
    bins = np.cumsum([0, *SPLIT_FRACTIONS.values()])
    splits = pd.cut(position.astype(float), bins, labels=list(SPLIT_FRACTIONS)).astype(object)
    return splits.reindex(table.index, fill_value="train")


class LabeledRows(NamedTuple):
    rows: pd.DataFrame
    labels: pd.DataFrame  # a bool column for each label name in the file, with the index of `rows`


def read_custom_table(table: AnnotationTable, categories: Sequence[str] | None) -> LabeledRows:
    """By default, a box refers to the image after its EXIF rotation."""
    labels, upright = parse_labels(table, categories), table.get_column("upright", required=False)
    if unused := [n for key, n in table.header.items() if key not in RESERVED_KEYS and n not in labels]:
        logger.warning(f"Unused columns of {table.file.name}: {', '.join(unused)}.")
    rows = build_rows(table, get_columns(table, BOX), get_columns(table, VAD, required=False)).assign(
        split=parse_splits(table),
        upright=table.parse_booleans(upright) | (upright == ""),
        path_hint=table.get_column("path", required=False),
    )
    return LabeledRows(rows, labels)


def build_rows(table: AnnotationTable, box: list[pd.Series], vad: list[pd.Series]) -> pd.DataFrame:
    columns = {"filename": table.get_column("filename")}
    table.reject_cells(columns["filename"], columns["filename"] == "", "is not a file name")
    columns |= {name: table.parse_coordinates(cells) for name, cells in zip(BOX, box, strict=True)}
    for name, cells in zip(VAD, vad, strict=True):
        columns[name] = ratings = table.parse_numbers(cells, allow_empty=True)
        table.reject_cells(cells, (ratings < 1) | (ratings > 10), "is not from 1 to 10")
    for name in ("age", "gender"):
        cells = table.get_column(name, required=False)
        columns[name] = cells.str.capitalize().where(cells != "")
    return pd.DataFrame(columns)


def get_columns(table: AnnotationTable, names: Sequence[str], required: bool = True) -> list[pd.Series]:
    return [table.get_column(name, required) for name in names]


def parse_labels(table: AnnotationTable, categories: Sequence[str] | None) -> pd.DataFrame:
    """A label column is one of `categories`, or holds mostly ticks. Its other cells are errors."""
    labels, requested_keys = {}, set(map(get_column_key, categories or []))
    for key, name in table.header.items():
        filled = table.cells[key][table.cells[key] != ""].str.lower()
        is_ticks = (
            key not in RESERVED_KEYS | ID_KEYS and filled.isin(TRUE_VALUES | FALSE_VALUES).mean() >= 0.8
        )
        if key in requested_keys or is_ticks:
            labels[name] = table.parse_booleans(table.get_column(name))
    names = table.get_column("labels", required=False).str.split("[,;|]").explode().str.strip(" []'\"")
    for _, group in names[names != ""].groupby(names[names != ""].str.lower().to_numpy()):
        labels[group.iloc[0]] = pd.Series(table.cells.index.isin(group.index), table.cells.index)
    return pd.DataFrame(labels, table.cells.index, dtype=bool)


def parse_splits(table: AnnotationTable) -> pd.Series | str | None:
    """Return the split column, or else the split in the file's name, or else None."""
    if "split" not in table.cells:
        return get_split_name(table.file.stem)
    cells = table.get_column("split")
    splits = cells.map(get_split_name)
    table.reject_cells(cells, splits.isna(), "is not train, val or test")
    return splits


def get_split_name(text: str) -> str | None:
    name = text.lower().removeprefix("annot_arrs_")
    return name if name in SPLITS else SPLIT_ALIASES.get(name)
