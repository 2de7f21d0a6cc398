"""A user's own tables: labels as columns of 1 and 0, or as one column of names."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from amsa_lib.constants import BOX, VAD
from amsa_lib.datasets.readers.annotation_table import (
    BOOLEAN_VALUES,
    FALSE_VALUES,
    MISSING_VALUES,
    AnnotationTable,
)
from amsa_lib.datasets.readers.coco import SIZE_COLUMNS
from amsa_lib.datasets.readers.split_names import SPLIT_NAMES
from amsa_lib.datasets.table import RESERVED_NAMES, get_name_key
from amsa_lib.errors import AmsaError
from amsa_lib.utils.logging import format_list, log_count, logger

KNOWN_KEYS = set(map(get_name_key, [*RESERVED_NAMES, *SIZE_COLUMNS, "id"]))
MIN_ZERO_FRACTION = 0.25  # of a column of vote counts


def read_custom_tables(
    tables: list[AnnotationTable], categories: Sequence[str], infer_categories: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of all `tables`, and their labels. Without a box, a row's box is NaN.

    The labels are the columns named by `categories`, and the names in the column "labels".
    With `infer_categories`, every other column of yes and no is a label too.
    """
    cells = pd.concat([table.cells for table in tables]).fillna("")
    header = {key: name for table in tables for key, name in table.header.items() if key not in KNOWN_KEYS}
    requested_keys = set(map(get_name_key, categories))
    label_keys = [
        key for key in header if key in requested_keys or (infer_categories and is_boolean_column(cells[key]))
    ]
    count_keys = [key for key in header if is_count_column(cells[key])]
    if len(count_keys) > 1 and (set(count_keys) & set(label_keys) or not (label_keys or "labels" in cells)):
        raise AmsaError(
            f"{tables[0].name}: the columns {format_list(header[key] for key in count_keys)} look like "
            "counts of votes. Convert each to 1 or 0, or put the winning name in a column 'label'."
        )
    has_groups = "group" in header and "group" not in label_keys
    unused_keys = [key for key in header if key not in [*label_keys, "group"]]
    if unused_keys:
        names = format_list(header[key] for key in unused_keys)
        logger.warning(f"Unused columns, as not requested or not a varying yes or no: {names}.")

    # Columns that look like a box under other names make x1, y1, x2 and y2 required.
    numeric_keys = [key for key in unused_keys if cells[key].str.fullmatch(r"[-\d.,\[\] ]+").all()]
    has_box = any(name in cells for name in BOX) or any("box" in key for key in unused_keys)
    has_box |= len(numeric_keys) >= len(BOX) and len(count_keys) < 3  # more are votes, not coordinates
    rows = pd.concat([read_rows(table, has_box) for table in tables], ignore_index=True)
    rows["split_group"] = cells["group"].to_numpy() if has_groups else ""
    label_columns = [header[key] for key in label_keys]
    labels = pd.concat([parse_labels(table, label_columns) for table in tables], ignore_index=True)
    return rows, labels.eq(True)  # NaN where one file lacks a name


def is_boolean_column(cells: pd.Series) -> bool:
    """Whether the filled cells are mostly yes or no, and some cell means no. The others are then errors."""
    values = cells.str.lower()
    is_boolean = values[values != ""].isin(BOOLEAN_VALUES)
    may_negate_with_x = (values == "x").any() and values.nunique() > 1
    return is_boolean.mean() >= 0.8 and (values.isin(FALSE_VALUES).any() or may_negate_with_x)


def is_count_column(cells: pd.Series) -> bool:
    numbers = pd.to_numeric(cells, errors="coerce")
    return (numbers == 0).mean() >= MIN_ZERO_FRACTION and numbers.max() > 1


def parse_labels(table: AnnotationTable, columns: list[str]) -> pd.DataFrame:
    """Return a bool column for each of `columns`, and for each name in the column "labels"."""
    is_required = table.file.suffix.lower() != ".json"  # a COCO file lacks the classes that it does not use
    labels = {name: table.parse_booleans(table.get_column(name, is_required)) for name in columns}
    name_lists = table.get_column("labels", required=False).str.split("[,;|]")
    names = name_lists.explode().str.strip(" []'\"")  # indexed by row number
    names = names[~names.str.lower().isin(MISSING_VALUES)]
    for name in sorted(sorted(set(names)), key=str.lower):  # the inner sort orders "A" and "a"
        has_name = table.cells.index.isin(names.index[names == name])
        labels[name] = has_name | labels.get(name, False)
    return pd.DataFrame(labels, table.cells.index, dtype=bool)


def read_rows(table: AnnotationTable, has_box: bool) -> pd.DataFrame:
    """By default, a box refers to the image after its EXIF rotation."""
    get_optional_column = partial(table.get_column, required=False)
    box = list(map(table.get_column, BOX)) if has_box else []
    rows = build_rows(table, box, list(map(get_optional_column, VAD)))
    split_cells = get_optional_column("split")
    rows["split"] = split_cells.str.lower().map(SPLIT_NAMES).astype(object)
    if "split" in table.cells:
        table.reject_cells(split_cells, rows["split"].isna(), "is not train, val or test")
    upright_cells = get_optional_column("upright")
    rows["upright"] = table.parse_booleans(upright_cells) | (upright_cells == "")
    for name in SIZE_COLUMNS:
        rows[name] = table.parse_numbers(get_optional_column(name), allow_empty=True)
    return rows.assign(path=get_optional_column("path"), file=str(table.file), sheet=table.sheet)


def build_rows(table: AnnotationTable, box: list[pd.Series], vad: list[pd.Series]) -> pd.DataFrame:
    """Parse the file name, the four `box` columns if any, the three `vad` columns, the age and the gender."""
    filenames = table.get_column("filename")
    table.reject_cells(filenames, filenames == "", "is not a file name")
    columns = {"filename": filenames, **dict.fromkeys(BOX, np.nan)}
    columns.update(zip(BOX, map(table.parse_coordinates, box), strict=False))
    for name, cells in zip(VAD, vad, strict=True):
        ratings = table.parse_numbers(cells, allow_empty=True)
        table.reject_cells(cells, (ratings < 1) | (ratings > 10), "is not from 1 to 10")
        columns[name] = ratings
    for name in ("age", "gender"):
        cells = table.get_column(name, required=False)
        columns[name] = cells.str.capitalize().mask(cells.str.lower().isin(MISSING_VALUES))
    return pd.DataFrame(columns)


def merge_rows(table: pd.DataFrame, categories: Sequence[str]) -> pd.DataFrame:
    """Rows of one file with the same image, box and split are one person, with all their labels."""
    keys = table[["file", "sheet", "split", *BOX]].assign(image=table["path"].fillna(table["filename"]))
    person_ids = keys.groupby(list(keys), sort=False, dropna=False).ngroup()
    is_repeated = person_ids.duplicated()
    if not is_repeated.any():
        return table
    log_count("Merged {:,} rows into an earlier one with the same image and box.", is_repeated)
    functions = dict.fromkeys(table, "first") | dict.fromkeys(categories, "any") | dict.fromkeys(VAD, "mean")
    return table.groupby(person_ids).agg(functions)
