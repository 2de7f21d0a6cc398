"""A CSV file or an Excel workbook, as people save it. Every error names the file, the row and the cell."""

import csv
import difflib
import io
import re
import zipfile
from itertools import islice, zip_longest
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from bs4 import UnicodeDammit

from amsa_lib.constants import VAD
from amsa_lib.datasets.table import get_name_key
from amsa_lib.errors import AmsaError
from amsa_lib.utils.logging import logger

MAX_BYTES = 200_000_000
TRUE_VALUES = {
    "1", "1.0", "1,0", "true", "yes", "y", "x", "✓",
    "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar",
}  # fmt: skip
FALSE_VALUES = {"0", "0.0", "0,0", "false", "no", "n", "", "falsch", "faux", "falso", "onwaar"}
BOOLEAN_VALUES = TRUE_VALUES | FALSE_VALUES
MISSING_VALUES = {"", "nan", "n/a", "#n/a", "na", "null", "none", "-", "__undefined__"}  # the last is CVAT's
COLUMN_ALIASES = {"file": "filename", "image": "filename"} | dict.fromkeys(
    ["label", "emotion", "emotions"], "labels"
)
GROUPED_NUMBER = r"[1-9]\d?[.,]\d{3}"

type Rows = dict[int, list[str]]  # by the row number that a spreadsheet shows


class AnnotationTable:
    """`cells` holds strings by row number and column key. `header` gives each key's name in the file."""

    def __init__(self, file: Path, rows: Rows, sheet: str = "", decimal_mark: str = ".") -> None:
        self.file = file
        self.sheet = sheet
        self.decimal_mark = decimal_mark
        self.name = f"{file}, sheet {sheet!r}" if sheet else str(file)
        names = rows.get(header_number := find_header(rows), [])
        rows = {number: row for number, row in rows.items() if number > header_number and any(row)}
        if not names or not rows:
            raise AmsaError(f"{self.name} needs a header with 'filename', then one row per person.")
        cells = pd.DataFrame(zip_longest(names, *rows.values(), fillvalue=""), columns=[0, *rows]).T[1:]
        if (is_too_long := cells.iloc[:, len(names) :].ne("").any(axis=1)).any():
            raise AmsaError(f"{self.name}, row {is_too_long.idxmax()} has more cells than the header.")
        names = [name or f"column {index + 1}" * any(cells[index]) for index, name in enumerate(names)]
        self.header = {get_column_key(name): name for name in names if name}
        cells = cells.iloc[:, : len(names)].set_axis(list(map(get_column_key, names)), axis=1)
        self.cells = cells.drop(columns="", errors="ignore")
        if (is_duplicate := self.cells.columns.duplicated()).any():
            raise AmsaError(f"{self.name} has two columns for {self.cells.columns[is_duplicate][0]!r}.")

    @classmethod
    def from_records(cls, file: Path, records: list[dict[str, str]]) -> Self:
        """Join the entries whose names have one key, such as a class Happy and an attribute happy."""
        header = {get_column_key(name): name for record in records for name in record}
        rows = [{get_column_key(name): cell for name, cell in record.items()} for record in records]
        cells = ([row.get(key, "") for key in header] for row in rows)
        return cls(file, dict(enumerate([list(header.values()), *cells], 1)))

    def get_column(self, name: str, required: bool = True) -> pd.Series:
        """Return a column's strings. A missing column is an error if `required`, and otherwise empty."""
        if (key := get_column_key(name)) in self.cells:
            return self.cells[key].rename(name)
        if required:
            raise AmsaError(f"{self.name} has no column {name!r}.")
        return pd.Series("", self.cells.index, name=name)

    def parse_numbers(self, cells: pd.Series, allow_empty: bool = False) -> pd.Series:
        """Parse floats with a decimal point or a decimal comma."""
        values = pd.to_numeric(cells.str.replace(",", "."), errors="coerce").astype(float)
        is_empty = cells.str.lower().isin(MISSING_VALUES) & allow_empty
        self.reject_cells(cells, ~np.isfinite(values) & ~is_empty, "is not a number")
        return values

    def parse_coordinates(self, cells: pd.Series) -> pd.Series:
        """As `parse_numbers`, but 1.200 and 1,200 are refused unless that mark is clearly the decimal one."""
        if (is_grouped := cells.str.fullmatch(GROUPED_NUMBER)).any():
            others = self.cells.stack()
            marks = others[~others.str.fullmatch(GROUPED_NUMBER)].str.extract(r"^-?\d+([.,])\d+$")[0].dropna()
            is_clear = cells.str[-4].isin([*marks.unique(), self.decimal_mark])
            self.reject_cells(cells, is_grouped & ~is_clear, "may be thousands or a decimal")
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
    ratings = [rating for rating in difflib.get_close_matches(word, VAD, 1, 0.85) if len(rating) == len(word)]
    return ratings[0] if ratings else COLUMN_ALIASES.get(key, key)


def find_header(rows: Rows) -> int:
    """Return the number of the first row with a filename column, which skips titles, or else 0."""
    first_rows = islice(rows.items(), 20)
    return next((n for n, row in first_rows if len(row) > 1 and "filename" in map(get_column_key, row)), 0)


def read_tables(file: Path) -> list[AnnotationTable]:
    """Return a CSV file's table, or that of each sheet with a header."""
    if file.stat().st_size > MAX_BYTES:
        raise AmsaError(f"{file} is larger than {MAX_BYTES / 1e6:g} MB, the limit for a CSV or a workbook.")
    return read_workbook(file) if file.suffix.lower() == ".xlsx" else [read_csv(file)]


def read_csv(file: Path) -> AnnotationTable:
    """The delimiter is the one that makes a row the header."""
    decoded = UnicodeDammit(file.read_bytes() or b" ", user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup or ""
    lines = text.splitlines()[:20]
    splits = {x: dict(enumerate((line.replace('"', "").split(x) for line in lines), 1)) for x in ",;\t|"}
    delimiter = next((x for x, rows in splits.items() if find_header(rows)), ",")
    stream = io.StringIO(text, newline="")
    rows = dict[int, list[str]]()
    try:
        for row in csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True):
            if any("\n" in x and x.count(delimiter) >= len(rows.get(find_header(rows), x)) - 1 for x in row):
                raise csv.Error("a cell contains other rows")
            rows[len(rows) + 1] = [cell.strip() for cell in row]
    except csv.Error as error:
        raise AmsaError(f"{file}, row {len(rows) + 1} has an unclosed quote ({error}).") from error
    return AnnotationTable(file, rows, decimal_mark="." if delimiter == "," else "")


def read_workbook(file: Path) -> list[AnnotationTable]:
    try:
        frames = pd.read_excel(file, None, header=None, dtype=str, keep_default_na=False, engine="openpyxl")
    except (ValueError, KeyError, zipfile.BadZipFile) as error:
        raise AmsaError(f"Cannot read {file} as an Excel workbook ({error}).") from error
    frames = {name: frame.fillna("").map(str.strip) for name, frame in frames.items()}
    sheets = {name: dict(enumerate(frame.to_numpy().tolist(), 1)) for name, frame in frames.items()}
    if unused := [name for name, rows in sheets.items() if rows and not find_header(rows)]:
        logger.warning(f"Unused sheets of {file.name}, which have no column 'filename': {', '.join(unused)}.")
    tables = [AnnotationTable(file, rows, name) for name, rows in sheets.items() if find_header(rows)]
    return tables or [AnnotationTable(file, {})]  # which raises the error for a missing header


def is_boolean_column(cells: pd.Series) -> bool:
    """Whether the filled cells are mostly yes or no, and some cell means no. The others are then errors."""
    values = cells.str.lower()
    is_boolean = values[values != ""].isin(BOOLEAN_VALUES)
    has_negative = values.isin(FALSE_VALUES).any() or (values == "x").any() and values.nunique() > 1
    return bool(is_boolean.mean() >= 0.8 and has_negative)
