"""Decode a CSV file or an Excel workbook, as people save it, into AnnotationTables."""

import csv
import io
import zipfile
from pathlib import Path

import pandas as pd
from bs4 import UnicodeDammit

from amsa_lib.datasets.readers.annotation_table import (
    MAX_HEADER_ROW_NUMBER,
    AnnotationTable,
    Rows,
    find_header,
    is_header,
)
from amsa_lib.errors import AmsaError
from amsa_lib.utils.logging import logger

MAX_BYTES = 200_000_000
DELIMITERS = ",;\t|"


def read_tables(file: Path) -> list[AnnotationTable]:
    """Return a CSV file's table, or that of each sheet with a header."""
    if file.stat().st_size > MAX_BYTES:
        raise AmsaError(f"{file} is larger than {MAX_BYTES / 1e6:g} MB, the limit for a CSV or a workbook.")
    return read_workbook(file) if file.suffix.lower() == ".xlsx" else [read_csv(file)]


def read_csv(file: Path) -> AnnotationTable:
    decoded = UnicodeDammit(file.read_bytes() or b" ", user_encodings=["utf-8", "windows-1252"])
    if not str(decoded.original_encoding).startswith("utf"):
        logger.warning(
            f"{file.name} is not UTF-8, so it is read as {decoded.original_encoding}. "
            "If its names look garbled, save it as CSV UTF-8."
        )
    text = decoded.unicode_markup or ""
    delimiter = find_delimiter(text)
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    rows: Rows = {}
    try:
        for cells in reader:
            for cell in cells:
                if "\n" in cell and contains_row(cell, delimiter, rows):
                    raise csv.Error("a cell contains other rows")
            rows[len(rows) + 1] = [cell.strip() for cell in cells]
    except csv.Error as error:
        raise AmsaError(f"{file}, row {len(rows) + 1} has an unclosed quote ({error}). Close it.") from error
    # Beside any delimiter but the comma, either mark may be the decimal one.
    return AnnotationTable(file, rows, decimal_mark="." if delimiter == "," else "")


def find_delimiter(text: str) -> str:
    """Return the delimiter that makes one of the first lines a header, or else the comma."""
    lines = text.replace('"', "").splitlines()[:MAX_HEADER_ROW_NUMBER]
    for delimiter in DELIMITERS:
        if any(is_header(line.split(delimiter)) for line in lines):
            return delimiter
    return ","


def contains_row(cell: str, delimiter: str, earlier_rows: Rows) -> bool:
    """Whether `cell` has as many columns as the header, as when two stray quotes join several rows."""
    header = earlier_rows.get(find_header(earlier_rows))
    return header is not None and len(cell.split(delimiter)) >= len(header)


def read_workbook(file: Path) -> list[AnnotationTable]:
    try:
        frames = pd.read_excel(file, None, header=None, dtype=str, keep_default_na=False, engine="openpyxl")
    except (ValueError, KeyError, zipfile.BadZipFile) as error:
        raise AmsaError(f"Cannot read {file} as an Excel workbook ({error}). Save it again.") from error
    tables = []
    for sheet, frame in frames.items():
        cells = frame.fillna("").map(str.strip)
        rows = dict(enumerate(cells.to_numpy().tolist(), 1))
        if find_header(rows):
            tables.append(AnnotationTable(file, rows, sheet))
        elif rows:
            logger.warning(f"Unused sheets of {file.name}, which have no column 'filename': {sheet}.")
    return tables or [AnnotationTable(file, {})]  # which raises the error for a missing header
