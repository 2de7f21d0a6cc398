"""Identify images and people by their pixels, so that neither a file's name nor its metadata matters."""

import hashlib
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from amsa_lib.datasets.table import ImageGroup, group_by_image, has_official_splits
from amsa_lib.ops.boxes import clamp_boxes
from amsa_lib.ops.perceptual_hash import create_thumbnail, encode_colors, hash_image
from amsa_lib.utils.cache import FileCache
from amsa_lib.utils.hashing import hash_file, hash_values, stat_file
from amsa_lib.utils.image import UnreadableImageError, read_reduced_image
from amsa_lib.utils.threads import map_in_threads

IDS_VERSION = 10  # increment when a hash or the rule for copies changes
ORIENTATIONS = [None, *Image.Transpose]  # the first two are the image and its mirror image
# A fingerprint without a body has one of these words in its place.
OFFICIAL = "official"  # the image is in one of EMOTIC's own splits
FORMAT_3 = "format3"  # an older run stored the fingerprint
IMAGE_DECODE_SIZE = 128, 128
PERSON_DECODE_SIZE = 400, 400


class ImageId(NamedTuple):
    """The hashes of one image file. For an unreadable file, all derive from `file_hash`."""

    path: str
    file_hash: str
    pixel_hash: str  # changes with any edit of the pixels
    perceptual_hashes: tuple[str, ...]  # for each of ORIENTATIONS


def identify_images(annotations: pd.DataFrame) -> list[ImageId]:
    """Return the id of each row's image."""
    paths = annotations["path"].unique().tolist()
    ids = map_in_threads(lambda path: load_image_id(path, stat_file(path)), paths, "Hashing")
    id_by_path = dict(zip(paths, ids, strict=True))
    return [id_by_path[path] for path in annotations["path"]]


@lru_cache(maxsize=500_000)
def load_image_id(path: str, stat: tuple[int, ...]) -> ImageId:
    def compute_hashes() -> bytes:
        image, _ = read_reduced_image(path, IMAGE_DECODE_SIZE)
        thumbnail = create_thumbnail(image)
        hashes = [hash_file(path), hash_values(np.asarray(image))]
        hashes += [hash_image(orient_image(thumbnail, orientation)) for orientation in ORIENTATIONS]
        return " ".join(hashes).encode()

    try:
        content = FileCache("ids").get_or_compute(hash_values(IDS_VERSION, path, stat), compute_hashes)
    except UnreadableImageError:  # preprocessing names it
        file_hash = hash_file(path)
        return ImageId(path, file_hash, file_hash, (create_unmatched_hash(file_hash),))
    file_hash, pixel_hash, *perceptual_hashes = content.decode().split()
    return ImageId(path, file_hash, pixel_hash, tuple(perceptual_hashes))


def create_unmatched_hash(file_hash: str) -> str:
    """Return a perceptual hash for a file whose pixels are unknown. Its random bits match no image."""
    return hashlib.sha256(file_hash.encode()).hexdigest()


def orient_image(image: Image.Image, orientation: Image.Transpose | None) -> Image.Image:
    return image if orientation is None else image.transpose(orientation)


def fingerprint_people(annotations: pd.DataFrame) -> list[str]:
    """Return a fingerprint for each row, which is all that a run stores of a training example.

    It is the file's hash, the image's perceptual hash, the body's, the body's colors, and its box in
    fractions of the image, separated by spaces.
    """
    if has_official_splits(annotations):
        ids = identify_images(annotations)
        return [f"{image.file_hash} {image.perceptual_hashes[0]} {OFFICIAL}" for image in ids]
    groups = group_by_image(annotations)
    fingerprints = np.empty(len(annotations), object)
    for group, values in zip(groups, map_in_threads(load_fingerprints, groups, "Hashing"), strict=True):
        fingerprints[group.row_indices] = values
    return fingerprints.tolist()


def load_fingerprints(group: ImageGroup) -> list[str]:
    """Return the fingerprints of one image's people."""
    image_id = load_image_id(group.path, stat_file(group.path))

    def compute_fingerprints() -> bytes:
        image, scale = read_reduced_image(group.path, PERSON_DECODE_SIZE, group.upright)
        image_part = f"{image_id.file_hash} {hash_image(image)}"
        lines = [
            f"{image_part} {describe_body(image, box)}"
            for box in clamp_boxes(scale * group.boxes, image.size)
        ]
        return "\n".join(lines).encode()

    key = hash_values(IDS_VERSION, image_id.file_hash, group.upright, group.boxes)
    try:
        return FileCache("ids").get_or_compute(key, compute_fingerprints).decode().splitlines()
    except UnreadableImageError:
        return [f"{image_id.file_hash} {image_id.perceptual_hashes[0]} unreadable"] * len(group.boxes)


def describe_body(image: Image.Image, box: np.ndarray) -> str:
    if (box[2:] - box[:2]).min() < 2:  # preprocessing names an invalid box
        box = np.array([0, 0, *image.size])
    body = image.crop(box.tolist())
    fractions = np.round(box / np.tile(image.size, 2), 4)
    return " ".join([hash_image(body), encode_colors(body), *map(str, fractions)])
