"""Keep the detected face boxes in the run directory, as a new Colab machine has an empty cache."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd

from amsa_lib.datasets.preprocessing import hash_regions
from amsa_lib.datasets.table import group_by_image
from amsa_lib.utils.cache import FileCache
from amsa_lib.utils.files import write_atomically
from amsa_lib.utils.outputs import check_outputs, claim_output

FACE_BOXES_FILE = "faces.json"


@contextmanager
def persist_face_boxes(directory: Path | None, annotations: pd.DataFrame) -> Iterator[None]:
    """Copy the face boxes of `annotations` from `directory` to the cache, and back on exit."""
    if directory is None:
        yield
        return
    check_outputs(directory, [FACE_BOXES_FILE])
    cache = FileCache("regions")
    keys = sorted(map(hash_regions, group_by_image(annotations)))
    stored = {}
    with suppress(FileNotFoundError, ValueError):
        stored = json.loads((directory / FACE_BOXES_FILE).read_bytes())
    for key in stored.keys() & keys:
        if key not in cache:
            cache.set(key, json.dumps(stored[key]).encode())
    try:
        yield
    finally:
        current = {key: json.loads(cache.get(key)) for key in keys if cache.get(key)}
        if current != stored:
            write_atomically(claim_output(directory, FACE_BOXES_FILE), json.dumps(current).encode())
