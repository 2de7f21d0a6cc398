"""pHash: 256 bits that say which of an image's 16 x 16 lowest frequencies exceed their median.

Re-encoding and resizing change few bits, but cropping changes many, so `align_thumbnail` undoes a crop.
A hash is held as 256 signs, 1 or -1, so that a matrix product compares many at once.
"""

from collections.abc import Sequence
from itertools import product

import imagehash
import numpy as np
from PIL import Image
from scipy.fft import dct

from amsa_lib.constants import LUMA

THUMBNAIL_SIDE = 64
HASH_SIDE = 16
SHORTLIST_SIZE = 16
COLOR_GRID_SIZE = 4, 6
COLOR_REGION = 0.1, 0.1, 0.9, 0.9  # a cropped copy may lack the edges
MARGINS = np.linspace(-0.08, 0.08, 9)  # of a side, that a copy may have gained or lost at each edge
WINDOWS = np.array(list(product(MARGINS, 1 + MARGINS)))  # each is a start and an end along one axis


def build_dct_matrix(start: float, end: float) -> np.ndarray:
    """Return the matrix (16, 64) that maps a row of pixels to the frequencies of its part `start`:`end`."""
    pixel_indices = np.arange(THUMBNAIL_SIDE)
    positions = start * THUMBNAIL_SIDE + (end - start) * (pixel_indices + 0.5) - 0.5
    offsets = positions.clip(0, THUMBNAIL_SIDE - 1)[:, None] - pixel_indices  # an edge's pixel repeats
    interpolation = (1 - np.abs(offsets)).clip(min=0)
    return dct(interpolation, axis=0)[:HASH_SIDE]


WINDOW_MATRICES = np.array([build_dct_matrix(*window) for window in WINDOWS], np.float32)
FREQUENCY_WEIGHTS = np.hypot(*np.indices((HASH_SIDE, HASH_SIDE), np.float32))  # photos fall off as 1 / f


def create_thumbnail(image: Image.Image) -> Image.Image:
    return image.convert("L").resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.LANCZOS)


def hash_image(image: Image.Image) -> str:
    """Return the hash as 64 hexadecimal digits."""
    return str(imagehash.phash(create_thumbnail(image), HASH_SIDE))


def encode_colors(image: Image.Image) -> str:
    """Return the mean colors of a coarse grid, in hexadecimal. The hash itself ignores color."""
    inner_box = np.tile(image.size, 2) * COLOR_REGION
    return image.resize(COLOR_GRID_SIZE, Image.Resampling.BOX, inner_box.tolist()).tobytes().hex()


def measure_color_difference(first: str, second: str) -> float:
    """Return the largest difference of two encoded grids, of 255, apart from brightness and contrast."""
    grids = np.frombuffer(bytes.fromhex(first + second), np.uint8).reshape(2, -1, 3).astype(float)
    is_gray = np.ptp(grids, axis=2).max(axis=1) < 4
    if is_gray.any():
        grids = grids @ LUMA
    first_values, second_values = grids.reshape(2, -1) - grids.reshape(2, -1).mean(axis=1, keepdims=True)
    gain = (first_values.std() + 1) / (second_values.std() + 1)
    return np.abs(first_values - gain * second_values).max()


def parse_hashes(hashes: Sequence[str]) -> np.ndarray:
    """Convert hexadecimal `hashes` to signs (N, 256)."""
    bits = np.unpackbits(np.frombuffer(bytes.fromhex("".join(hashes)), np.uint8))
    return 2 * bits.reshape(-1, HASH_SIDE**2).astype(np.float32) - 1


def compute_distances(signs: np.ndarray, other_signs: np.ndarray) -> np.ndarray:
    """Return the number of differing bits (..., M) between `signs` (..., B) and `other_signs` (M, B)."""
    return (signs.shape[-1] - signs @ other_signs.T) / 2


def align_thumbnail(thumbnail: Image.Image, target_hash: str) -> tuple[float, np.ndarray]:
    """Find the region of `thumbnail` that best fits `target_hash`, among the WINDOWS of both axes.

    Returns:
        The number of bits in which that region's hash differs, and the region's corners (2, 2) as fractions.
    """
    target = parse_hashes([target_hash])
    weighted_target = FREQUENCY_WEIGHTS * target.reshape(HASH_SIDE, HASH_SIDE)
    vertical_frequencies = WINDOW_MATRICES @ np.asarray(thumbnail)  # (windows, 16, 64)
    agreement = np.tensordot(vertical_frequencies, weighted_target @ WINDOW_MATRICES, ((1, 2), (1, 2)))
    # The agreement is linear, so fast but approximate. Hash its best regions, and the whole thumbnail.
    best_indices = agreement.argpartition(-SHORTLIST_SIZE, axis=None)[-SHORTLIST_SIZE:]
    y_indices, x_indices = divmod(np.append(agreement.size // 2, best_indices), len(WINDOWS))
    frequencies = vertical_frequencies[y_indices] @ WINDOW_MATRICES[x_indices].mT
    frequencies = frequencies.reshape(len(frequencies), -1)
    signs = np.where(frequencies > np.median(frequencies, axis=1, keepdims=True), 1, -1)
    distances = compute_distances(signs, target)
    best = distances.argmin()
    return distances.min(), WINDOWS[[x_indices[best], y_indices[best]]].T
