"""EMOTIC's official annotations, a MATLAB file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from amsa_lib.constants import CATEGORIES, SPLITS, VAD
from amsa_lib.datasets.table import list_label_columns
from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.utils.cache import get_or_build_directory
from amsa_lib.utils.hashing import hash_file, hash_values

CACHE_VERSION = 1


def read_official(file: Path) -> pd.DataFrame:
    """Parsing takes many seconds, so the table is cached."""

    def write_table(directory: Path) -> None:
        parse_mat_file(file).to_csv(directory / "table.csv", index=False)

    directory = get_or_build_directory("tables", hash_values(CACHE_VERSION, hash_file(file)), write_table)
    return pd.read_csv(directory / "table.csv", dtype=dict.fromkeys(["filename", "age", "gender"], str))


def parse_mat_file(file: Path) -> pd.DataFrame:
    from scipy.io import loadmat  # slow to import

    try:
        rows = [
            row
            for split in SPLITS  # one at a time, to halve the peak memory
            for image in ensure_list(loadmat(file, variable_names=[split], simplify_cells=True)[split])
            for row in parse_image(split, image)
        ]
    except Exception as error:  # a corrupt file raises many exception types
        raise AmsaError(f"{file} is damaged or is not EMOTIC's ({error!r}). Download it again.") from error
    return pd.DataFrame(rows, columns=list_label_columns())


def parse_image(split: str, image: dict[str, Any]) -> Iterator[list[Any]]:
    for person in ensure_list(image["person"]):
        if split == "train":  # one annotator; the other splits combine several
            names = person["annotations_categories"]["categories"]
            vad = person["annotations_continuous"]
        else:
            names = person["combined_categories"]
            vad = person["combined_continuous"]
        labels = set(ensure_list(names))
        for label in labels:
            check_choice("category", label, CATEGORIES)
        yield [
            *(split, image["filename"]),
            *map(float, person["body_bbox"]),
            *(category in labels for category in CATEGORIES),
            *(float(vad[dimension]) if np.size(vad[dimension]) else np.nan for dimension in VAD),
            *(person["age"], person["gender"]),
        ]


def ensure_list(value: Any) -> list[Any]:
    """`simplify_cells` collapses a list of one item to the item."""
    return list(value) if isinstance(value, list | np.ndarray) else [value]
