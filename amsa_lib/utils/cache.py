"""The disk cache of crops, features, face boxes and extracted archives, and its size limit."""

import io
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from amsa_lib.errors import AmsaError
from amsa_lib.utils.hashing import HASH_LENGTH

DEFAULT_LIMIT_GB = 20


def get_cache_directory() -> Path:
    return Path(os.environ.get("AMSA_CACHE") or user_cache_path("amsa")).expanduser().absolute()


def create_lock(key: str, timeout: float = -1) -> FileLock:
    """Create an inter-process lock. It is in the cache because Google Drive does not support locks."""
    return FileLock(get_cache_directory() / "locks" / f"{key}.lock", timeout=timeout)


class FileCache:
    """A key-value store of bytes, with one file per entry. It is safe across threads and processes."""

    def __init__(self, namespace: str | Path) -> None:
        """`namespace` is a subdirectory of the cache, or an absolute path."""
        self.directory = get_cache_directory() / namespace

    def __contains__(self, key: str) -> bool:
        return (self.directory / key).exists()

    def get(self, key: str) -> bytes:
        """Return the entry, or b"" on a cache miss."""
        try:
            return (self.directory / key).read_bytes()
        except FileNotFoundError:
            return b""

    def get_or_compute(self, key: str, compute: Callable[[], bytes]) -> bytes:
        content = self.get(key)
        if not content:
            content = compute()
            self.set(key, content)
        return content

    def read_into(self, key: str, array: np.ndarray) -> bool:
        """Fill a contiguous `array` from the entry. Return False if the entry is missing or truncated."""
        try:
            with io.FileIO(f"{self.directory}/{key}") as file:
                return file.readinto(array.data) == array.nbytes
        except FileNotFoundError:
            return False

    def set(self, key: str, content: bytes) -> None:
        temporary_path = self.directory / f"{uuid.uuid4().hex}.partial"
        with translate_write_errors():
            self.directory.mkdir(parents=True, exist_ok=True)
            try:
                temporary_path.write_bytes(content)
                temporary_path.replace(self.directory / key)
            except PermissionError:  # Windows cannot replace an entry that another writer or reader has open
                if key not in self:
                    raise
            finally:
                temporary_path.unlink(missing_ok=True)
        # Keys are uniformly random, so this holds about 50 times while the limit's worth of bytes is written.
        if is_cache_key(key) and int(key, 16) / 16**HASH_LENGTH * get_cache_limit() < 50 * len(content):
            evict_entries()


def is_cache_key(name: str) -> bool:
    """Whether `name` has the form of `hash_values`. The cache deletes nothing of another name."""
    return bool(re.fullmatch(f"[0-9a-f]{{{HASH_LENGTH}}}", name))


def get_cache_limit() -> float:
    """Return AMSA_CACHE_GB in bytes."""
    text = os.environ.get("AMSA_CACHE_GB") or str(DEFAULT_LIMIT_GB)
    with suppress(ValueError):
        if float(text) >= 0:
            return 1e9 * float(text)
    raise AmsaError(f"AMSA_CACHE_GB must be a number of gigabytes, such as 5, but is {text!r}.")


def evict_entries() -> None:
    """Delete the least recently used crops and features beyond 80% of the limit. A miss recomputes them."""
    root = get_cache_directory()
    entries = []
    for path in [*root.glob("crops/*"), *root.glob("features/*/*")]:
        with suppress(FileNotFoundError):  # another process may be evicting too
            if all(map(is_cache_key, path.relative_to(root).parts[1:])):
                stat = path.stat()
                entries.append((max(stat.st_atime, stat.st_mtime), stat.st_size, path))
    remaining_bytes = 0.8 * get_cache_limit()
    for _, size, path in sorted(entries, reverse=True):
        remaining_bytes -= size
        if remaining_bytes < 0:
            with suppress(OSError):
                path.unlink()


def get_or_build_directory(namespace: str, key: str, build: Callable[[Path], object]) -> Path:
    """Return a cached directory. On a cache miss, `build` fills it first, once and atomically."""
    directory = get_cache_directory() / namespace / key
    if directory.exists():
        return directory
    with translate_write_errors(), create_lock(key):
        if not directory.exists():  # another process may have built it while this one waited for the lock
            temporary_directory = directory.with_suffix(".partial")
            shutil.rmtree(temporary_directory, ignore_errors=True)
            try:
                temporary_directory.mkdir(parents=True)
                build(temporary_directory)
                temporary_directory.rename(directory)
            finally:
                shutil.rmtree(temporary_directory, ignore_errors=True)
    return directory


@contextmanager
def translate_write_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AmsaError(
            f"Cannot write to the cache, {get_cache_directory()}: {error.strerror or error}. "
            "Free disk space there, or set AMSA_CACHE to another directory."
        ) from error
