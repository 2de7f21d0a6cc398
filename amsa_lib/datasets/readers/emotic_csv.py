"""EMOTIC's annotations as CSV files: those of the converter mat2py, and Kaggle's."""

import numpy as np
import pandas as pd

from amsa_lib.constants import CATEGORIES, VAD
from amsa_lib.datasets.readers.annotation_table import AnnotationTable
from amsa_lib.datasets.readers.custom import build_rows
from amsa_lib.datasets.readers.split_names import find_split_name
from amsa_lib.errors import AmsaError


def read_mat2py(table: AnnotationTable) -> pd.DataFrame:
    """mat2py swaps emodb_small's width and height, then clamps its boxes to that size: those are flagged."""
    name_lists = table.get_column("Categorical_Labels").str.findall(r"['\"]([^'\"]*)['\"]")
    names = name_lists.explode().dropna()  # indexed by row number
    table.reject_cells(names, ~names.str.title().isin(CATEGORIES), "is not one of EMOTIC's 26 categories")
    labels = {name: table.cells.index.isin(names.index[names.str.title() == name]) for name in CATEGORIES}
    box = split_list_column(table, "BBox", 4)
    vad = split_list_column(table, "Continuous_Labels", 3)
    rows = build_rows(table, box, vad).join(pd.DataFrame(labels, table.cells.index))

    height, width = map(table.parse_numbers, split_list_column(table, "Image Size", 2))  # in emodb_small
    is_truncated = np.where(height < width, rows["x2"] == height, rows["y2"] == width) & (height != width)
    is_affected = table.get_column("Folder").str.lower().str.startswith("emodb_small")
    return rows.assign(split=parse_split_name(table), is_box_truncated=is_truncated & is_affected)


def read_kaggle(table: AnnotationTable) -> pd.DataFrame:
    box = list(map(table.get_column, ["X_min", "Y_min", "X_max", "Y_max"]))
    labels = {name: table.parse_booleans(table.get_column(name, required=False)) for name in CATEGORIES}
    rows = build_rows(table, box, list(map(table.get_column, VAD))).assign(**labels)
    width, height = (table.parse_numbers(table.get_column(name)) for name in ("Width", "Height"))
    is_size_correct = rows["filename"].str.lower().str.startswith(("coco_", "frame_", "sun_", "labelme_"))
    return rows.assign(
        split=parse_split_name(table),
        width=width.where(is_size_correct, height),  # the others are emodb_small, whose size is transposed
        height=height.where(is_size_correct, width),
        context_array=table.get_column("Arr_name"),
        body_array=table.get_column("Crop_name"),
    )


def split_list_column(table: AnnotationTable, name: str, length: int) -> list[pd.Series]:
    """Split cells such as [5, 3, 9], or [np.uint8(5), ...] from NumPy 2, without evaluating them."""
    cells = table.get_column(name)
    items = cells.str.replace(r"np\.\w+|[\[\]() ]", "", regex=True).str.split(",")
    table.reject_cells(cells, items.str.len() != length, f"is not a list of {length} numbers")
    return [items.str[index].astype(str).rename(name) for index in range(length)]


def parse_split_name(table: AnnotationTable) -> str:
    split = find_split_name(table.file.stem)
    if not split:
        raise AmsaError(f"The name of {table.file} must give its split: train, val or test.")
    return split
