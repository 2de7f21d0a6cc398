"""The record of the files that the package wrote in a directory.

Only a recorded file is ever replaced or deleted, and a recorded file is never read as input.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import pandas as pd

from amsa_lib.errors import AmsaError
from amsa_lib.utils.files import write_atomically
from amsa_lib.utils.hashing import hash_file

RECORD_FILE = ".amsa-outputs.json"
RUN_FILES = [
    "model.json", "model.safetensors", "progress.safetensors", "progress.1.safetensors",
    "history.csv", "faces.json", "samples.jpg", "curves.png",
]  # fmt: skip
PREDICTIONS_FILE = "predictions.csv"
PREDICTION_SUFFIXES = [".annotated.jpg", ".annotated.html", ".annotated.mp4", ".timeline.annotated.png"]

# By path relative to the directory. A prediction's entry is its content hash, so that an edited file no
# longer counts as the package's. The other files change with every epoch, and their entry is "".
type OutputRecord = dict[str, str]


def read_output_record(directory: Path) -> OutputRecord:
    """Return the entries of the files that exist and are unedited."""
    try:
        record = json.loads((directory / RECORD_FILE).read_bytes())
    except (OSError, ValueError):
        record = infer_output_record(directory)
    return {
        name: content_hash
        for name, content_hash in record.items()
        if is_unedited(directory, name, content_hash)
    }


def is_unedited(directory: Path, name: str, content_hash: str) -> bool:
    path = directory / name
    is_inside = path.resolve().is_relative_to(directory.resolve())
    return is_inside and path.exists() and (not content_hash or content_hash == hash_file(path))


def infer_output_record(directory: Path) -> OutputRecord:
    """Recognize a run or predictions by their content. A copy of them, or 0.3.0's, may have no record."""
    record = {}
    for name in ("model.json", "progress.safetensors", "progress.1.safetensors"):
        with suppress(OSError), (directory / name).open("rb") as file:
            if b"context_backbone" in file.read(1000):  # the first field of a stored config
                record = {name: "" for name in RUN_FILES if (directory / name).exists()}
    with suppress(OSError, ValueError):
        table = pd.read_csv(directory / PREDICTIONS_FILE, usecols=["file", "detection_score"], dtype=str)
        names = [name + suffix for name in table["file"].unique() for suffix in PREDICTION_SUFFIXES]
        record |= {name: hash_file(directory / name) for name in [PREDICTIONS_FILE, *names]}
    return record


def check_outputs(directory: Path, names: Iterable[str]) -> None:
    """Raise AmsaError if writing `names` in `directory` would replace a file that is not in the record."""
    record = read_output_record(directory)
    for name in names:
        if name not in record and (directory / name).is_file():
            raise AmsaError(
                f"{directory / name} was not written by amsa_lib, or has been edited, so it is not replaced. "
                "Move it, or choose another directory."
            )


def claim_output(directory: Path, name: str) -> Path:
    """Check and record a file that is about to be written, and return its path."""
    record = read_output_record(directory)
    if name not in record or not (directory / RECORD_FILE).exists():
        check_outputs(directory, [name])
        write_output_record(directory, record | {name: ""})
    return directory / name


def write_output_record(directory: Path, record: OutputRecord) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    write_atomically(directory / RECORD_FILE, json.dumps(record, indent=1).encode())


def walk_inputs(root: Path) -> Iterator[Path]:
    """Yield the files under `root`, except outputs, hidden files, Excel's locks and macOS metadata."""
    outputs = {parent / name for parent in root.absolute().parents for name in read_output_record(parent)}
    visited = set()
    for directory, subdirectories, filenames in root.walk(follow_symlinks=True):
        if directory.resolve() in visited:  # each link is followed once
            subdirectories.clear()
            continue
        visited.add(directory.resolve())
        outputs.update(directory.absolute() / name for name in read_output_record(directory))
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith((".", "__MACOSX")))
        for name in sorted(filenames):
            path = directory / name
            if not name.startswith((".", "~$")) and path.absolute() not in outputs:
                yield path
