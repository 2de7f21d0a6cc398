"""Find the image file of each of a user's rows."""

import os
from pathlib import Path

import pandas as pd

from amsa_lib.datasets.readers.file_index import FileIndex, normalize_name, split_path
from amsa_lib.errors import AmsaError
from amsa_lib.utils.cache import get_cache_directory
from amsa_lib.utils.image import IMAGE_SUFFIXES
from amsa_lib.utils.logging import format_list, logger


def find_images(table: pd.DataFrame, indexes: list[FileIndex]) -> pd.DataFrame:
    """Set `path` and `has_image`, from the first of `indexes` that has any of the images."""
    for index in indexes:
        paths = [
            resolve_image(index, row.filename, row.path, Path(row.file).parent) for row in table.itertuples()
        ]
        if any(paths):
            break
    table = table.assign(has_image=list(map(bool, paths)), path=pd.Series(paths, dtype=object))
    for path, filenames in table.groupby("path")["filename"].unique().items():
        longest = max(map(split_path, filenames), key=len)
        if not all(count_common_suffix(split_path(name), longest) for name in filenames):
            raise AmsaError(
                f"{format_list(filenames)} are ambiguous, as only one image has that name: {path}. "
                "Restore their directories, or give the images different names."
            )

    if not all(paths):
        logger.warning(f"Images not found: {format_list(table['filename'][~table['has_image']])}")
    used_names = set(map(normalize_name, filter(None, paths)))
    unused = [
        file for file in index.list_files(IMAGE_SUFFIXES) if normalize_name(str(file)) not in used_names
    ]
    if unused:
        logger.warning(f"Unused images, which have no label: {format_list(unused)}")
    return table


def resolve_image(index: FileIndex, filename: str, path_hint: str, directory: Path) -> str | None:
    """Find an image relative to `directory`, or else by a path of which one is the end of the other.

    `path_hint` is the column `path` of a table that was saved from `read_annotations`, or "".
    """
    filename = filename.replace("\\", "/")
    # An archive's own image wins over the one that its table was saved from.
    is_in_archive = directory.is_relative_to(get_cache_directory() / "archives") and index.find(filename)
    for path in [filename] if is_in_archive else [filename, path_hint]:
        if os.path.isfile(directory / path):  # noqa: PTH113 (Path.is_file raises for a very long name)
            return os.path.normpath(directory / path)

    stated_parts = split_path(filename)
    match_lengths = {}
    for candidate in index.find(filename):
        parts = split_path(str(candidate).removeprefix(str(index.root)))
        length = count_common_suffix(parts, stated_parts)
        if not length and parts[0] == "images":  # exporters add this directory
            length = count_common_suffix(parts[1:], stated_parts)
        if length:
            match_lengths[str(candidate)] = length
    best_matches = [path for path, length in match_lengths.items() if length == max(match_lengths.values())]
    if len(best_matches) > 1:
        raise AmsaError(
            f"{filename} could be {' or '.join(best_matches[:3])}. Add its directory to its name."
        )
    return best_matches[0] if best_matches else None


def count_common_suffix(first: list[str], second: list[str]) -> int:
    """Return the length of the shorter list if the other ends with it, and otherwise 0."""
    length = min(len(first), len(second))
    return length if first[-length:] == second[-length:] else 0
