"""Write a file so that a crash or a full disk loses no earlier result."""

import os
from pathlib import Path

from amsa_lib.errors import AmsaError


def write_durably(path: Path, content: bytes, rename_to: Path | None = None) -> None:
    """Write `path` in place, flush it to the disk, and rename it if asked. On an error, it is deleted."""
    try:
        with path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if rename_to:
            path.replace(rename_to)
    except OSError as error:
        path.unlink(missing_ok=True)
        raise AmsaError(
            f"Cannot write {rename_to or path}: {error.strerror}. Earlier results are unchanged."
        ) from error


def write_atomically(path: Path, content: bytes) -> None:
    """Replace a file in one step, so that a killed process or a full disk leaves the old content."""
    write_durably(path.with_name(f".amsa-{path.name}.partial"), content, rename_to=path)
