"""Find files by name under a directory, whatever its layout, and inside its zip archives."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from itertools import chain
from pathlib import Path

from amsa_lib.datasets.readers.archives import MAX_FILE_COUNT, extract_archive, list_members
from amsa_lib.errors import AmsaError
from amsa_lib.utils.logging import logger
from amsa_lib.utils.outputs import walk_inputs


class FileIndex:
    """A lazy, case-insensitive index. An archive is extracted only for a file that is found nowhere else."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.is_indexed = False
        self.paths: dict[str, list[Path]] = defaultdict(list)  # by basename
        self.archives: dict[Path, set[str]] = {}  # the basenames in each archive that is not yet extracted

    def add_directory(self, directory: Path) -> None:
        self.is_indexed = True
        for count, path in enumerate(walk_inputs(directory)):
            if count == MAX_FILE_COUNT:
                raise AmsaError(
                    f"{directory} holds over {MAX_FILE_COUNT:,} files. Pass the dataset's directory."
                )
            self.paths[normalize_name(path.name)].append(path)
            if path.suffix.lower() == ".zip":
                try:
                    self.archives[path] = {get_basename(member.filename) for member in list_members(path)}
                except AmsaError as error:
                    logger.warning(f"Skipped. {error}")

    def find(self, filename: str) -> list[Path]:
        """Return the paths of all files with the basename of `filename`."""
        if not self.is_indexed:
            self.add_directory(self.root)
        basename = get_basename(filename)
        while basename not in self.paths:
            archives = [path for path, basenames in self.archives.items() if basename in basenames]
            if not archives:
                return []
            del self.archives[archives[0]]
            self.add_directory(extract_archive(archives[0]))
        return self.paths[basename]

    def find_first(self, filename: str) -> str | None:
        paths = self.find(filename)
        return str(paths[0]) if paths else None

    def list_files(self, suffixes: Collection[str] = ()) -> list[Path]:
        """Return the files that have one of the lowercase `suffixes`, or else all files."""
        if not self.is_indexed:
            self.add_directory(self.root)
        paths = chain.from_iterable(self.paths.values())
        return [path for path in paths if not suffixes or path.suffix.lower() in suffixes]


def normalize_name(name: str) -> str:
    """Ignore letter case, and how accents are composed, which differs on macOS."""
    return unicodedata.normalize("NFC", name).lower()


def split_path(path: str) -> list[str]:
    """Return the normalized names in a path of any operating system, without "." and ".."."""
    return [name for name in re.split(r"[\\/]", normalize_name(path)) if name.strip(".")]


def get_basename(path: str) -> str:
    return re.split(r"[\\/]", normalize_name(path))[-1]
