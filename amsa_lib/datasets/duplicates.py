"""Identify an image by its pixels, so that new metadata, re-encoding and mirroring do not hide a copy.

An image's id is three hexadecimal hashes: of the file, of the pixels (pHash), and of the mirrored pixels.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import imagehash
import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from amsa_lib.utils.cache import FileCache
from amsa_lib.utils.hashing import HASH_LENGTH, hash_file, hash_values, stat_file
from amsa_lib.utils.image import read_image
from amsa_lib.utils.threads import map_in_threads

CACHE_VERSION = 1
# parts of an id
FILE_HASH = slice(HASH_LENGTH)
PIXEL_HASH = slice(HASH_LENGTH, HASH_LENGTH + 64)
MIRROR_HASH = slice(PIXEL_HASH.stop, None)
# differing bits of 256. docs/data.md has the measurements
COPY_DISTANCE = 16
NEAR_DUPLICATE_DISTANCE = 64

known_ids: dict[tuple[str, tuple[int, ...]], str] = {}  # by path and `stat_file`


def identify_images(annotations: pd.DataFrame) -> pd.Series:
    """Return the id of each row's image. That of an unreadable file has only the file's hash."""
    keys = {path: (path, stat_file(path)) for path in annotations["path"].unique()}
    if misses := [key for key in keys.values() if key not in known_ids]:
        ids = map_in_threads(compute_id, misses, "Hashing")
        known_ids.update(zip(misses, ids, strict=True))
    return annotations["path"].astype(object).map(lambda path: known_ids[keys[path]]).astype(object)


def compute_id(file_state: tuple[str, tuple[int, ...]]) -> str:
    cache = FileCache("ids")
    key = hash_values(CACHE_VERSION, file_state)
    path = file_state[0]
    if content := cache.get(key):
        return content.decode()
    image_id = hash_file(path)
    with suppress(Exception), Image.open(path) as file:  # preprocessing names an unreadable image
        file.draft("RGB", (128, 128))  # a JPEG decodes much faster at a fraction of its size
        thumbnail = read_image(file).convert("L").resize((64, 64), Image.Resampling.LANCZOS)
        image_id += "".join(str(imagehash.phash(x, 16)) for x in (thumbnail, ImageOps.mirror(thumbnail)))
        cache.set(key, image_id.encode())
    return image_id


def hash_pixels(annotations: pd.DataFrame) -> pd.Series:
    """Return a hash of each row's image that its file's metadata does not change."""
    return identify_images(annotations).map(lambda image_id: image_id[PIXEL_HASH] or image_id)


def find_matches(ids: Sequence[str], others: Sequence[str], max_distance: int) -> Iterator[np.ndarray]:
    """Yield, for each of `ids`, the indices of the `others` that it or its mirror image is close to."""

    def unpack(image_ids: Sequence[str], part: slice) -> np.ndarray:
        """Return each bit as 1 or -1, so that a dot product counts equal bits minus differing ones."""
        content = bytes.fromhex("".join(x[part].ljust(64, "0") for x in image_ids))
        signs = 2 * np.unpackbits(np.frombuffer(content, np.uint8)).reshape(-1, 256).astype(np.float32) - 1
        return signs * np.array([bool(x[part]) for x in image_ids]).reshape(-1, 1)

    other_signs = unpack(others, PIXEL_HASH).T
    for start in range(0, len(ids), 1000):  # bounds the memory
        chunk = ids[start : start + 1000]
        products = [unpack(chunk, part) @ other_signs for part in (PIXEL_HASH, MIRROR_HASH)]
        yield from map(np.flatnonzero, np.maximum(*products) >= 256 - 2 * max_distance)


@lru_cache(maxsize=32)
def find_copies(ids: tuple[str, ...], others: Collection[str], max_distance: int | None) -> np.ndarray:
    """Return a mask of the `ids` that are among `others`, a frozenset. None compares only the files."""
    files = {image_id[FILE_HASH] for image_id in others}
    is_copy = np.array([image_id[FILE_HASH] in files for image_id in ids], bool)
    if max_distance is not None:
        is_copy |= np.array([len(x) > 0 for x in find_matches(ids, list(others), max_distance)], bool)
    return is_copy


def group_near_duplicates(ids: Sequence[str]) -> np.ndarray:
    """Return a group number for each of `ids`. A chain of near-duplicates is one group."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    groups = DisjointSet(ids)
    for image_id, indices in zip(ids, find_matches(ids, ids, NEAR_DUPLICATE_DISTANCE), strict=True):
        for index in indices:
            groups.merge(image_id, ids[index])
    return np.unique([groups[image_id] for image_id in ids], return_inverse=True)[1]


def split_images(annotations: pd.DataFrame, fractions: dict[str, float]) -> pd.Series:
    """Return a split for each row. Near-duplicates stay together, in the order of a hash of their names.

    So neither the row order nor re-saving a file changes it. A very large group comes first.
    """
    images = annotations[annotations["has_image"]].drop_duplicates("path").set_index("path", drop=False)
    keys = images["path"].map(lambda path: hash_values(Path(path).stem.lower())) + images["filename"]
    groups = keys.groupby(group_near_duplicates(identify_images(images).tolist()))
    sizes = groups.transform("size").astype(float) / max(len(images), 1)
    keys = np.where(sizes > min(fractions.values()), "", "~") + groups.transform("min")
    positions = (keys.rank() - 0.5) / max(len(images), 1)  # of each group's middle, from 0 to 1
    splits = np.array(list(fractions))[np.searchsorted(np.cumsum(list(fractions.values()))[:-1], positions)]
    by_path = dict(zip(images.index, splits.tolist(), strict=True))
    return annotations["path"].map(lambda path: by_path.get(path, "train"))
