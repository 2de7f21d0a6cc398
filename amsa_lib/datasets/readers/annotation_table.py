"""The cells of an annotation file, and their parsing. Every error names the file, the row and the cell."""

import difflib
import re
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from amsa_lib.constants import VAD
from amsa_lib.datasets.table import get_name_key
from amsa_lib.errors import AmsaError

MAX_HEADER_ROW_NUMBER = 20  # titles may precede the header
TRUE_VALUES = {
    "1", "1.0", "1,0", "true", "yes", "y", "x", "✓",
    "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar",
}  # fmt: skip
FALSE_VALUES = {"0", "0.0", "0,0", "false", "no", "n", "", "falsch", "faux", "falso", "onwaar"}
BOOLEAN_VALUES = TRUE_VALUES | FALSE_VALUES
MISSING_VALUES = {"", "nan", "n/a", "#n/a", "na", "null", "none", "-", "__undefined__"}  # the last is CVAT's
COLUMN_ALIASES = {
    "file": "filename", "image": "filename", "label": "labels", "emotion": "labels", "emotions": "labels"
}  # fmt: skip
AMBIGUOUS_NUMBER = r"[1-9]\d?[.,]\d{3}"  # its mark may separate thousands or decimals
DECIMAL_NUMBER = r"^-?\d+([.,])\d+$"

type Rows = dict[int, list[str]]  # by the row number that a spreadsheet shows


class AnnotationTable:
    """`cells` holds strings by row number and column key. `header` gives each key's name in the file."""

    def __init__(self, file: Path, rows: Rows, sheet: str = "", decimal_mark: str = ".") -> None:
        self.file = file
        self.sheet = sheet
        self.decimal_mark = decimal_mark
        self.name = f"{file}, sheet {sheet!r}" if sheet else str(file)
        header_number = find_header(rows)
        data_rows = {number: row for number, row in rows.items() if number > header_number and any(row)}
        if not header_number or not data_rows:
            raise AmsaError(f"{self.name} needs a header with 'filename', then one row per person.")
        names = rows[header_number]
        for number, row in data_rows.items():
            if any(row[len(names) :]):
                raise AmsaError(
                    f"{self.name}, row {number} has more cells than the header. Quote a cell that contains "
                    "the delimiter."
                )

        self.header = {}
        columns = {}
        for index, name in enumerate(names):
            cells = [row[index] if index < len(row) else "" for row in data_rows.values()]
            if name or any(cells):
                name = name or f"column {index + 1}"
                key = get_column_key(name)
                if key in columns:
                    raise AmsaError(f"{self.name} has two columns for {key!r}. Rename or delete one.")
                self.header[key] = name
                columns[key] = cells
        self.cells = pd.DataFrame(columns, list(data_rows))

    def get_column(self, name: str, required: bool = True) -> pd.Series:
        """Return a column's strings. A missing column is an error if `required`, and otherwise empty."""
        key = get_column_key(name)
        if key in self.cells:
            return self.cells[key].rename(name)
        if required:
            raise AmsaError(f"{self.name} has no column {name!r}. Add it, or rename the one that holds it.")
        return pd.Series("", self.cells.index, name=name)

    def parse_numbers(self, cells: pd.Series, allow_empty: bool = False) -> pd.Series:
        """Parse floats with a decimal point or a decimal comma."""
        values = pd.to_numeric(cells.str.replace(",", "."), errors="coerce").astype(float)
        is_empty = cells.str.lower().isin(MISSING_VALUES) & allow_empty
        self.reject_cells(cells, ~np.isfinite(values) & ~is_empty, "is not a number")
        return values

    def parse_coordinates(self, cells: pd.Series) -> pd.Series:
        """As `parse_numbers`, but 1.200 and 1,200 are refused unless that mark is clearly the decimal one."""
        is_ambiguous = cells.str.fullmatch(AMBIGUOUS_NUMBER)
        if is_ambiguous.any():
            all_cells = self.cells.stack()
            clear_cells = all_cells[~all_cells.str.fullmatch(AMBIGUOUS_NUMBER)]
            decimal_marks = [*clear_cells.str.extract(DECIMAL_NUMBER)[0].dropna(), self.decimal_mark]
            has_decimal_mark = cells.str[-4].isin(decimal_marks)
            self.reject_cells(cells, is_ambiguous & ~has_decimal_mark, "may be thousands or a decimal")
        return self.parse_numbers(cells)

    def parse_booleans(self, cells: pd.Series) -> pd.Series:
        values = cells.str.lower()
        self.reject_cells(cells, ~values.isin(BOOLEAN_VALUES), "is neither 1 nor 0, nor TRUE nor FALSE")
        if values.isin(TRUE_VALUES - {"x"}).any():
            self.reject_cells(cells, values == "x", "is ambiguous beside another mark for yes. Write 1 and 0")
        return values.isin(TRUE_VALUES)

    def reject_cells(self, cells: pd.Series, is_invalid: pd.Series, reason: str) -> None:
        """Raise AmsaError for the first invalid cell, if there is one."""
        if is_invalid.any():
            row, cell = next(cells[is_invalid.to_numpy(bool)].items())
            raise AmsaError(f"{self.name}, row {row}, {cells.name}: {cell!r} {reason}.")


def get_column_key(name: str) -> str:
    """Ignore case and separators. A rating's name may also have a unit in brackets, or one wrong letter."""
    key = get_name_key(name.strip())
    word = re.sub(r"[(\[].*", "", key)
    for rating in difflib.get_close_matches(word, VAD, cutoff=0.85):
        if len(rating) == len(word):
            return rating
    return COLUMN_ALIASES.get(key, key)


def is_header(cells: list[str]) -> bool:
    return len(cells) > 1 and "filename" in map(get_column_key, cells)


def find_header(rows: Rows) -> int:
    """Return the number of the first row with a filename column, or else 0."""
    for number, cells in islice(rows.items(), MAX_HEADER_ROW_NUMBER):
        if is_header(cells):
            return number
    return 0
