"""Content hashes of values, tensors and files."""

import hashlib
import zlib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import numpy as np
from torch import Tensor

HASH_LENGTH = 20  # hexadecimal digits


def hash_values(*values: object) -> str:
    """Hash arrays by their bytes, and other values by their repr."""
    digest = hashlib.sha256()
    for value in values:
        digest.update(value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode())
    return digest.hexdigest()[:HASH_LENGTH]


def hash_tensors(tensors: Iterable[Tensor]) -> str:
    """Hash the values in their order in memory, with a fast checksum."""
    arrays = (tensor.detach().cpu().float().numpy() for tensor in tensors)
    return hash_values([zlib.crc32(array.ravel("K").data) for array in arrays])


def stat_file(path: str | Path) -> tuple[int, ...]:
    """Return a file's size, modification time and change time, or () if it is inaccessible."""
    try:
        stat = Path(path).stat()
    except OSError:
        return ()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def hash_file(path: str | Path) -> str:
    """Hash a file's content. An unreadable file gets the hash of its path, so it equals no other file."""
    try:
        return hash_file_version(str(path), stat_file(path))
    except OSError:
        return hash_values(str(path))


@lru_cache(maxsize=500_000)
def hash_file_version(path: str, stat: tuple[int, ...]) -> str:
    """`stat` is only part of the cache key, so that a modified file is read again."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:HASH_LENGTH]
