"""Compare a user's boxes with their images, and refuse a table whose boxes follow another convention."""

from contextlib import suppress

import numpy as np
import pandas as pd
from PIL import Image

from amsa_lib.constants import BOX
from amsa_lib.datasets.readers.coco import SIZE_COLUMNS
from amsa_lib.errors import AmsaError
from amsa_lib.utils.image import ORIENTATION_TAG

MIN_CHECKED_BOX_COUNT = 5
MAX_INVALID_FRACTION = 0.15  # fewer invalid boxes are only excluded, by preprocessing


def check_boxes(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table in which a row without a box has its whole image."""
    paths = table["path"].dropna().unique()
    headers = pd.DataFrame(map(read_header, paths), paths, ["width", "height", "is_transposed"], float)
    width, height, is_transposed = headers.reindex(table["path"]).to_numpy().T
    sizes = np.column_stack([width, height])

    # COCO states the size that was annotated. If it is the stored size, the tool ignored the EXIF rotation.
    annotated_sizes = table[SIZE_COLUMNS].to_numpy(float)
    has_size_mismatch = (np.abs(annotated_sizes - sizes) > 1).any(axis=1)
    has_stored_size = (annotated_sizes == sizes[:, ::-1]).all(axis=1)
    ignores_rotation = has_size_mismatch & has_stored_size & (is_transposed == 1)
    for row in np.flatnonzero(has_size_mismatch & ~ignores_rotation):  # raises for the first, if any
        raise AmsaError(
            f"{table['filename'][row]} is {width[row]:g}x{height[row]:g}, but was labeled at "
            f"{annotated_sizes[row, 0]:g}x{annotated_sizes[row, 1]:g}. Use the images that were labeled."
        )

    is_readable = width > 0
    if is_readable.sum() >= MIN_CHECKED_BOX_COUNT:
        check_box_format(table[BOX].to_numpy(float)[is_readable], sizes[is_readable].max(axis=1))
    whole_images = pd.DataFrame({"x1": 0.0, "y1": 0.0, "x2": width, "y2": height}).fillna(1)
    return table.fillna(whole_images).assign(upright=table["upright"] & ~ignores_rotation)


def check_box_format(boxes: np.ndarray, longer_sides: np.ndarray) -> None:
    """Raise AmsaError if many `boxes` (N, 4) do not fit images with these `longer_sides` (N,)."""
    is_inverted = (boxes[:, 2:] <= boxes[:, :2]).any(axis=1)
    extents = boxes[:, 2:].max(axis=1)
    is_within_100 = (extents <= 100.5) & (longer_sides > 250)
    is_outside = extents > 1.1 * longer_sides
    if is_inverted.mean() > MAX_INVALID_FRACTION:
        convention = "x, y, width, height"
    elif is_within_100.mean() > 0.99:
        convention = "percentages or fractions of the image"
    elif is_outside.mean() > MAX_INVALID_FRACTION:
        convention = "for larger copies of the images"
    else:
        return
    raise AmsaError(f"The boxes seem to be {convention}. Convert them to x1, y1, x2, y2 in pixels.")


def read_header(path: str) -> tuple[float, float, float]:
    """Return the upright image's width and height, and whether its EXIF orientation swaps them."""
    with suppress(Exception), Image.open(path) as image:  # preprocessing names an unreadable image
        is_transposed = image.getexif().get(ORIENTATION_TAG, 1) > 4 and image.format != "TIFF"
        width, height = image.size[::-1] if is_transposed else image.size
        return width, height, is_transposed
    return np.nan, np.nan, np.nan
