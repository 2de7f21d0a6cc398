"""Rebuild EMOTIC's images from Kaggle's copy, which holds an array for each scene and each body."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from amsa_lib.constants import BOX
from amsa_lib.datasets.readers.file_index import FileIndex
from amsa_lib.ops.boxes import validate_boxes
from amsa_lib.utils.cache import get_or_build_directory
from amsa_lib.utils.hashing import hash_values, stat_file
from amsa_lib.utils.image import read_image, resize_image
from amsa_lib.utils.logging import logger, show_progress

IMAGES_VERSION = 1
MAX_SIDE = 12_000


def rebuild_images(table: pd.DataFrame, index: FileIndex) -> pd.Series:
    """Return the path of the rebuilt image, for each row whose context and body arrays both exist."""
    arrays = table[["context_array", "body_array"]].map(index.find_first)
    table = table.assign(**arrays)[arrays.notna().all(axis=1)]
    if table.empty:
        return pd.Series([], dtype=object)
    groups = table.groupby("filename", sort=False)

    def write_images(directory: Path) -> None:
        for number, (filename, rows) in enumerate(show_progress(groups, "Rebuilding images", "image")):
            try:
                image = rebuild_image(rows)
            except (OSError, ValueError, EOFError) as error:
                logger.warning(f"Cannot rebuild {filename} from its arrays: {error}")
                continue
            image.save(directory / f"{number}.jpg", quality=95)

    stats = [(path, stat_file(path)) for path in [*table["context_array"], *table["body_array"]]]
    geometry = table[[*BOX, "width", "height"]].to_numpy(float)
    key = hash_values(IMAGES_VERSION, stats, geometry, groups.ngroup().to_numpy())
    directory = get_or_build_directory("images", key, write_images)
    paths = groups.ngroup().map(lambda number: directory / f"{number}.jpg")
    return paths[paths.map(Path.exists)].map(str)


def rebuild_image(rows: pd.DataFrame) -> Image.Image:
    """Resize the scene to its original size, and paste each higher-resolution body into its box."""
    width, height = rows.iloc[0][["width", "height"]]
    if not 1 <= min(width, height) <= max(width, height) <= MAX_SIDE:
        raise ValueError(f"its Width and Height must be from 1 to {MAX_SIDE:,}")
    image = resize_image(read_array(rows["context_array"].iloc[0]), (int(width), int(height)))
    boxes = validate_boxes(rows[BOX], image.size).round().astype(int).tolist()
    heights = [y2 - y1 for _, y1, _, y2 in boxes]
    for index in np.argsort(np.negative(heights), kind="stable"):  # the smallest has the highest resolution
        x1, y1, x2, y2 = boxes[index]
        body = read_array(rows["body_array"].iloc[index])
        image.paste(resize_image(body, (x2 - x1, y2 - y1)), (x1, y1))
    return image


def read_array(path: str) -> Image.Image:
    return read_image(np.load(path, allow_pickle=False))
