"""Find the images that show a known person again. docs/data.md states the rule and its measured errors.

An image is a copy if, after it is turned, mirrored or slightly cropped, it matches a fingerprint's image, and
it also matches that fingerprint's body inside the body box. So different people in one room are no copies.
"""

import json
from collections.abc import Collection
from functools import cache, lru_cache, partial

import numpy as np
import pandas as pd
from PIL import Image

from amsa_lib.datasets.fingerprints import (
    FORMAT_3,
    IDS_VERSION,
    OFFICIAL,
    ORIENTATIONS,
    PERSON_DECODE_SIZE,
    ImageId,
    identify_images,
    orient_image,
)
from amsa_lib.datasets.table import has_official_splits
from amsa_lib.ops.perceptual_hash import (
    HASH_SIDE,
    align_thumbnail,
    compute_distances,
    create_thumbnail,
    encode_colors,
    measure_color_difference,
    parse_hashes,
)
from amsa_lib.utils.cache import FileCache
from amsa_lib.utils.hashing import hash_values
from amsa_lib.utils.image import UnreadableImageError, read_reduced_image
from amsa_lib.utils.threads import map_in_threads

# A distance is the number of differing bits, of 256.
MAX_IMAGE_DISTANCE = 44  # after alignment
MAX_BODY_DISTANCE = 56
MAX_COLOR_DIFFERENCE = 18  # of 255
MAX_IMAGE_ONLY_DISTANCES = {OFFICIAL: 36, FORMAT_3: 16}  # by the word in place of a body
MAX_OFFICIAL_DISTANCE = 16  # between EMOTIC's own splits, without alignment
MAX_COARSE_DISTANCE = 16  # of the 64 bits in COARSE_BITS, for an image to be examined at all
MAX_TILTED_DISTANCE = 76  # an image that is further than this is no tilted copy either
TILTS = 0, 2, -2, 4, -4  # degrees
MAX_CANDIDATE_COUNT = 16
COARSE_BITS = (np.indices((HASH_SIDE, HASH_SIDE)) < 8).all(axis=0).ravel()  # a crop changes few of these


def find_copies(rows: pd.DataFrame, fingerprints: Collection[str], is_test: bool = False) -> np.ndarray:
    """Return a mask of the `rows` whose image is a copy of one of `fingerprints`.

    EMOTIC's test split loses only identical files to EMOTIC's other splits, so that its scores stay
    comparable with published ones.
    """
    ids = identify_images(rows)
    file_hashes = {fingerprint.split()[0] for fingerprint in fingerprints}
    is_official = has_official_splits(rows)
    if is_official and is_test:
        fingerprints = [fingerprint for fingerprint in fingerprints if not fingerprint.endswith(OFFICIAL)]
    matches = match_images(frozenset(ids), frozenset(fingerprints), is_official)
    return np.array([image.file_hash in file_hashes or bool(matches[image]) for image in ids], bool)


@lru_cache(maxsize=32)
def match_images(
    ids: frozenset[ImageId], fingerprints: frozenset[str], is_official: bool = False
) -> dict[ImageId, list[str]]:
    """Return the `fingerprints` of other files that each image is a copy of."""
    references = sorted(fingerprints)
    reference_signs = parse_hashes([fingerprint.split()[1] for fingerprint in references])
    coarse_signs = reference_signs[:, COARSE_BITS].copy()

    def match_image(image: ImageId) -> list[str]:
        signs = parse_hashes(image.perceptual_hashes)
        coarse_distances = compute_distances(signs[:, COARSE_BITS], coarse_signs).min(axis=0)
        near_indices = np.flatnonzero(coarse_distances <= MAX_COARSE_DISTANCE)
        distances = compute_distances(signs, reference_signs[near_indices]).T  # candidate x orientation
        matches = []
        candidates = {}  # fingerprint -> the index of its best orientation
        for index in distances.min(axis=1).argsort(kind="stable")[:MAX_CANDIDATE_COUNT]:
            fingerprint = references[near_indices[index]]
            if is_official and fingerprint.endswith(OFFICIAL):
                if distances[index, :2].min() <= MAX_OFFICIAL_DISTANCE:
                    matches.append(fingerprint)
            elif not fingerprint.startswith(image.file_hash):
                candidates[fingerprint] = int(distances[index].argmin())
        if candidates:
            key = hash_values(IDS_VERSION, image.file_hash, candidates)
            content = FileCache("ids").get_or_compute(key, partial(verify_candidates, image.path, candidates))
            matches += json.loads(content)
        return matches

    images = list(ids)
    return dict(zip(images, map_in_threads(match_image, images, "Comparing"), strict=True))


def verify_candidates(path: str, candidates: dict[str, int]) -> bytes:
    """Return the fingerprints among `candidates` that the image at `path` shows, as a JSON list.

    `candidates` gives each fingerprint's index in ORIENTATIONS.
    """

    @cache
    def get_view(orientation_index: int, tilt: float) -> tuple[Image.Image, Image.Image]:
        view = orient_image(image, ORIENTATIONS[orientation_index]).rotate(tilt, Image.Resampling.BILINEAR)
        return view, create_thumbnail(view)

    @cache
    def align_view(fingerprint: str, tilt: float) -> tuple[float, np.ndarray, Image.Image]:
        view, thumbnail = get_view(candidates[fingerprint], tilt)
        distance, region = align_thumbnail(thumbnail, fingerprint.split()[1])
        return distance, region, view

    def is_match(fingerprint: str, tilt: float) -> bool:
        body = fingerprint.split()[2:]
        distance, region, view = align_view(fingerprint, tilt)
        has_same_image = distance <= MAX_IMAGE_ONLY_DISTANCES.get(body[0], MAX_IMAGE_DISTANCE)
        return has_same_image and (len(body) == 1 or has_same_body(view, region, *body))

    try:
        image, _ = read_reduced_image(path, PERSON_DECODE_SIZE)
    except UnreadableImageError:  # preprocessing names it
        return b"[]"
    # The candidate that fits best without a tilt determines the one tilt that all are tried with.
    nearest = min(candidates, key=lambda fingerprint: align_view(fingerprint, 0)[0])
    tilts = TILTS if align_view(nearest, 0)[0] <= MAX_TILTED_DISTANCE else [0]
    best_tilt = min(tilts, key=lambda tilt: align_view(nearest, tilt)[0])
    matches = [
        fingerprint
        for fingerprint in candidates
        if any(is_match(fingerprint, tilt) for tilt in {0, best_tilt})
    ]
    return json.dumps(matches).encode()


def has_same_body(image: Image.Image, region: np.ndarray, body_hash: str, colors: str, *box: str) -> bool:
    """Compare a stored body with the pixels in `box`, given in fractions of the aligned `region`."""
    corners = locate_region(np.array(box, float).reshape(2, 2), region * image.size)
    body = image.crop(corners.ravel().tolist())
    distance, body_region = align_thumbnail(create_thumbnail(body), body_hash)
    aligned_body = image.crop(locate_region(body_region, corners).ravel().tolist())
    # A small body's alignment is noisy, so the colors of either crop may agree.
    return distance <= MAX_BODY_DISTANCE and any(
        measure_color_difference(colors, encode_colors(crop)) <= MAX_COLOR_DIFFERENCE
        for crop in (body, aligned_body)
    )


def locate_region(fractions: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Convert a region (2, 2) from fractions of the box with these `corners` to the units of that box."""
    return corners[0] + fractions * (corners[1] - corners[0])
