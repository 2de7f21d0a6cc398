"""Content hashes, atomic writes, and the disk cache that is built on them."""

import hashlib
import io
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from amsa_lib.errors import AmsaError

HASH_LENGTH = 20  # hexadecimal digits

DEFAULT_LIMIT_GB = 20


def hash_values(*values: object) -> str:
    """Hash arrays by their bytes, and other values by their repr."""
    digest = hashlib.sha256()
    for value in values:
        digest.update(value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode())
    return digest.hexdigest()[:HASH_LENGTH]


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
        return _hash_file(str(path), stat_file(path))
    except OSError:
        return hash_values(str(path))


@lru_cache(maxsize=500_000)
def _hash_file(path: str, stat: tuple[int, ...]) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:HASH_LENGTH]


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
    write_durably(path.with_name(path.name + ".partial"), content, rename_to=path)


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
    root, remaining_bytes, entries = get_cache_directory(), 0.8 * get_cache_limit(), []
    for path in [*root.glob("crops/*"), *root.glob("features/*/*")]:
        with suppress(FileNotFoundError):  # another process may be evicting too
            if all(map(is_cache_key, path.relative_to(root).parts[1:])):
                entries.append((path.stat(), path))
    for stat, path in sorted(entries, key=lambda entry: -max(entry[0].st_atime, entry[0].st_mtime)):
        if (remaining_bytes := remaining_bytes - stat.st_size) < 0:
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
