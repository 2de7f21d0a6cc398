"""A user's own tables: labels as columns of 1 and 0, or as one column of names."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from amsa_lib.constants import BOX, CATEGORIES, SPLITS, VAD
from amsa_lib.datasets.readers.coco import SIZE_COLUMNS
from amsa_lib.datasets.readers.csv_table import (
    FALSE_VALUES,
    MISSING_VALUES,
    TRUE_VALUES,
    AnnotationTable,
    get_column_key,
)
from amsa_lib.datasets.table import RESERVED_NAMES, get_name_key
from amsa_lib.errors import AmsaError
from amsa_lib.utils.logging import logger

KNOWN_KEYS = set(map(get_column_key, [*RESERVED_NAMES, *SIZE_COLUMNS, "id"]))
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
    columns = [
        name
        for key, name in header.items()
        if key in requested or (is_open and is_boolean_column(cells[key]))
    ]
    labels = pd.concat([parse_labels(table, columns) for table in tables], ignore_index=True).eq(True)
    spellings = {
        get_name_key(name): name for name in [*labels.columns[::-1], *CATEGORIES, *(categories or [])]
    }
    labels = labels.T.groupby(lambda name: spellings[get_name_key(name)], sort=False).any().T

    names, unused = list(categories or labels), [name for name in header.values() if name not in columns]
    others = [name for name in labels if name not in names and labels[name].any()]
    if reserved := [name for name in names if get_name_key(name) in set(map(get_name_key, RESERVED_NAMES))]:
        raise AmsaError(f"A category cannot be called {reserved[0]!r}, which is a reserved column name.")
    if others and categories is CATEGORIES:
        raise AmsaError(
            f"{tables[0].name} has the label {others[0]!r}, which is not one of the 26. Use read_annotations."
        )
    if not set(names) & set(labels):
        raise AmsaError(
            f"{tables[0].name} has no labels. Add a column of 1 and 0 for each, or a column 'labels'."
        )
    if categories is not CATEGORIES:
        logger.info(
            f"Categories: {', '.join(names)}." + f" Labels not asked for: {', '.join(others)}." * bool(others)
        )
    if unused:
        logger.warning(
            f"Unused columns, which are not a requested or varying yes or no: {', '.join(unused)}."
        )
    is_numeric = [cells[get_column_key(name)].str.fullmatch(r"[-\d.,\[\] ]+").all() for name in unused]
    has_box = bool(set(BOX) & set(cells) or "box" in "".join(header) or sum(is_numeric) >= len(BOX))
    rows = pd.concat([read_rows(table, has_box) for table in tables], ignore_index=True)
    return rows.join(labels.reindex(columns=names, fill_value=False)), names


def is_boolean_column(cells: pd.Series) -> bool:
    """Whether the filled cells are mostly yes or no, and some cell means no. The others are then errors."""
    values = cells.str.lower()
    is_boolean = values[values != ""].isin(TRUE_VALUES | FALSE_VALUES)
    return bool(
        is_boolean.mean() >= 0.8
        and (values.isin(FALSE_VALUES).any() or ("x" in set(values) and values.nunique() > 1))
    )


def parse_labels(table: AnnotationTable, columns: list[str]) -> pd.DataFrame:
    """Return a bool column for each of `columns`, and for each name in the column "labels"."""
    is_required = table.file.suffix.lower() != ".json"  # a COCO file lacks the classes that it does not use
    labels = {name: table.parse_booleans(table.get_column(name, is_required)) for name in columns}
    names = table.get_column("labels", required=False).str.split("[,;|]").explode().str.strip(" []'\"")
    for name in names[~names.str.lower().isin(MISSING_VALUES)].unique():
        labels[name] = table.cells.index.isin(names.index[names == name]) | labels.get(name, False)
    return pd.DataFrame(labels, table.cells.index, dtype=bool)


def read_rows(table: AnnotationTable, has_box: bool) -> pd.DataFrame:
    """By default, a box refers to the image after its EXIF rotation."""
    rows = build_rows(
        table, [table.get_column(name) for name in BOX * has_box], [table.get_column(x, False) for x in VAD]
    )
    upright, splits = table.get_column("upright", required=False), table.get_column("split", required=False)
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
    splits = (
        {SPLIT_NAMES[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_NAMES}
        for name in names
    )
    return next((found.pop() for found in splits if len(found) == 1), None)
