"""The prediction table as a CSV file that is safe to open in a spreadsheet."""

from functools import partial
from pathlib import Path

import pandas as pd


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """A spreadsheet evaluates text such as =1+1, so a file name gets the prefix ./ and a category gets '."""
    table = table.round(4)
    table["labels"] = table["labels"].map(", ".join).map(escape_formula)
    if "file" in table:
        table["file"] = table["file"].map(partial(escape_formula, prefix="./"))
    first_columns = [name for name in ("file", "seconds", "person") if name in table]
    table = table.rename(columns=escape_formula).set_index(first_columns)
    table.to_csv(path, encoding="utf-8-sig", errors="backslashreplace")


def escape_formula(text: str, prefix: str = "'") -> str:
    return text if not text or text[0].isalnum() else prefix + text
