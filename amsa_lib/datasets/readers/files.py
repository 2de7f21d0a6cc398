"""Find files by name under a directory, whatever its layout, and inside its zip archives."""

import os
import shutil
import unicodedata
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from amsa_lib.errors import AmsaError
from amsa_lib.utils.cache import get_or_build_directory, is_cache_key
from amsa_lib.utils.hashing import hash_values
from amsa_lib.utils.logging import logger, show_progress

MAX_FILE_COUNT = 500_000
MAX_EXTRACTED_BYTES = 40_000_000_000
ZIP_ERRORS = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError  # the last: encrypted or unsupported


class FileIndex:
    """A lazy, case-insensitive index. An archive is extracted only for a file that is found nowhere else."""

    def __init__(self, root: Path) -> None:
        self.paths: dict[str, list[str]] = defaultdict(list)
        self.archives: dict[Path, set[str]] = {}
        self.root = root
        self.pending_directories = [root]

    def add_directory(self, root: Path) -> None:
        for count, path in enumerate(walk_files(root)):
            if count == MAX_FILE_COUNT:
                raise AmsaError(f"{root} holds over {MAX_FILE_COUNT:,} files. Pass the dataset's directory.")
            self.paths[get_basename(path)].append(path)
            if path.lower().endswith(".zip"):
                try:
                    self.archives[Path(path)] = {get_basename(m.filename) for m in list_members(Path(path))}
                except AmsaError as error:
                    logger.warning(f"Skipped. {error}")

    def find(self, filename: str) -> list[str]:
        """Return the paths of all files with the basename of `filename`."""
        basename = get_basename(filename)
        while self.pending_directories:
            self.add_directory(self.pending_directories.pop())
        while basename not in self.paths:
            archive = next((path for path, names in self.archives.items() if basename in names), None)
            if archive is None:
                return []
            del self.archives[archive]
            self.add_directory(extract_archive(archive))
        return self.paths[basename]

    def find_first(self, filename: str) -> str | None:
        return next(iter(self.find(filename)), None)

    def list_files(self) -> list[Path]:
        self.find("")  # indexes the root
        return [Path(path) for paths in self.paths.values() for path in paths]

    def resolve(self, filename: str, path_hint: str, directory: Path) -> str | None:
        """Find an image relative to `directory`, or else by a path of which one is the end of the other."""
        filename = filename.replace("\\", "/")
        for path in (directory / filename, directory / path_hint):
            if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a very long name)
                return os.path.normpath(path)
        stated = [part for part in normalize_name(filename).split("/") if part != "."]
        matches = {}
        for candidate in self.find(filename):
            parts = list(Path(normalize_name(os.path.relpath(candidate, self.root))).parts)
            parts = parts[parts[0] == "images" and stated[-len(parts) :] != parts :]  # as exporters name it
            if (length := min(len(parts), len(stated))) and parts[-length:] == stated[-length:]:
                matches[candidate] = length
        best = [path for path, length in matches.items() if length == max(matches.values())]
        if len(best) > 1:
            raise AmsaError(f"{filename} could be {' or '.join(best[:3])}. Add its directory to its name.")
        return best[0] if best else None


def normalize_name(name: str) -> str:
    """Ignore letter case, and how accents are composed, which differs on macOS."""
    return unicodedata.normalize("NFC", name).lower()


def get_basename(path: str) -> str:
    return normalize_name(path.replace("\\", "/").rpartition("/")[2])


def walk_files(root: Path) -> Iterator[str]:
    """Yield every file but hidden ones, Excel's locks and macOS metadata. Each link is followed once."""
    visited = set()
    for directory, subdirectories, filenames in os.walk(root, followlinks=True):
        if (real_path := os.path.realpath(directory)) in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if name[0] != "." and name != "__MACOSX")
        yield from (f"{directory}{os.sep}{name}" for name in sorted(filenames) if name[0] not in ".~")


def list_members(archive: Path) -> list[zipfile.ZipInfo]:
    try:
        with zipfile.ZipFile(archive) as zip_file:
            return zip_file.infolist()
    except (*ZIP_ERRORS, OSError) as error:
        raise AmsaError(f"{archive} is not a complete zip archive ({error}). Download it again.") from error


def extract_archive(archive: Path) -> Path:
    """Extract the archive once into the cache, and return that directory."""
    members = list_members(archive)
    if len(members) > MAX_FILE_COUNT or sum(member.file_size for member in members) > MAX_EXTRACTED_BYTES:
        raise AmsaError(
            f"{archive} is too large to extract: the limits are {MAX_EXTRACTED_BYTES / 1e9:g} GB "
            f"and {MAX_FILE_COUNT:,} files. Extract it yourself, and pass the directory."
        )

    def extract_members(directory: Path) -> None:
        try:
            with zipfile.ZipFile(archive) as zip_file:
                for member in show_progress(members, f"Extracting {archive.name}", "file"):
                    member.filename = member.filename.replace("\\", "/")  # PowerShell writes backslashes
                    zip_file.extract(member, directory)  # removes "..", drive letters and leading slashes
        except NotImplementedError as error:
            raise AmsaError(
                f"{archive} uses an unsupported compression, such as Windows InteractiveImage's Deflate64. "
                "Extract it yourself, and pass the directory."
            ) from error
        except ZIP_ERRORS as error:
            raise AmsaError(f"Cannot extract {archive} ({error}). Download it again.") from error

    key = hash_values([(member.filename, member.file_size, member.CRC) for member in members])
    directory = get_or_build_directory(f"archives/{hash_values(archive.resolve())}", key, extract_members)
    for other in directory.parent.iterdir():  # extracted before the archive was edited
        if other != directory and is_cache_key(other.name):
            shutil.rmtree(other, ignore_errors=True)
    return directory
