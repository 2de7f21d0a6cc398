"""EMOTIC's annotations: the official MATLAB file, mat2py's CSVs, and Kaggle's CSVs and arrays."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from amsa_lib.constants import BOX, CATEGORIES, SPLITS, VAD
from amsa_lib.datasets.readers.csv_table import AnnotationTable
from amsa_lib.datasets.readers.custom import build_rows, find_split_name
from amsa_lib.datasets.readers.files import FileIndex
from amsa_lib.datasets.table import list_label_columns
from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.ops.boxes import validate_boxes
from amsa_lib.utils.cache import get_or_build_directory
from amsa_lib.utils.hashing import hash_file, hash_values, stat_file
from amsa_lib.utils.image import read_image, resize_image
from amsa_lib.utils.logging import logger, show_progress

CACHE_VERSION = 1

IMAGES_VERSION = 1
MAX_SIDE = 12_000


def read_official(file: Path) -> pd.DataFrame:
    """Parsing takes many seconds, so the table is cached."""

    def write_table(directory: Path) -> None:
        parse_mat_file(file).to_csv(directory / "table.csv", index=False)

    directory = get_or_build_directory("tables", hash_values(CACHE_VERSION, hash_file(file)), write_table)
    return pd.read_csv(directory / "table.csv", dtype=dict.fromkeys(["filename", "age", "gender"], str))


def parse_mat_file(file: Path) -> pd.DataFrame:
    from scipy.io import loadmat  # slow to import

    try:
        rows = [
            row
            for split in SPLITS  # one at a time, to halve the peak memory
            for image in ensure_list(loadmat(file, variable_names=[split], simplify_cells=True)[split])
            for row in parse_image(split, image)
        ]
    except Exception as error:  # a corrupt file raises many exception types
        raise AmsaError(f"{file} is damaged or is not EMOTIC's ({error!r}). Download it again.") from error
    return pd.DataFrame(rows, columns=list_label_columns())


def parse_image(split: str, image: dict[str, Any]) -> Iterator[list[Any]]:
    for person in ensure_list(image["person"]):
        if split == "train":  # one annotator; the other splits combine several
            names = person["annotations_categories"]["categories"]
            vad = person["annotations_continuous"]
        else:
            names = person["combined_categories"]
            vad = person["combined_continuous"]
        labels = set(ensure_list(names))
        for label in labels:
            check_choice("category", label, CATEGORIES)
        yield [
            *(split, image["filename"]),
            *map(float, person["body_bbox"]),
            *(category in labels for category in CATEGORIES),
            *(float(vad[dimension]) if np.size(vad[dimension]) else np.nan for dimension in VAD),
            *(person["age"], person["gender"]),
        ]


def ensure_list(value: Any) -> list[Any]:
    """`simplify_cells` collapses a list of one item to the item."""
    return list(value) if isinstance(value, list | np.ndarray) else [value]


def read_mat2py(table: AnnotationTable) -> pd.DataFrame:
    """mat2py swaps emodb_small's width and height, then clamps its boxes to that size: those are flagged."""
    names = table.get_column("Categorical_Labels").str.findall(r"['\"]([^'\"]*)['\"]").explode().dropna()
    table.reject_cells(names, ~names.str.title().isin(CATEGORIES), "is not one of EMOTIC's 26 categories")
    labels = {name: table.cells.index.isin(names.index[names.str.title() == name]) for name in CATEGORIES}
    box = split_list_column(table, "BBox", 4)
    vad = split_list_column(table, "Continuous_Labels", 3)
    rows = build_rows(table, box, vad).join(pd.DataFrame(labels, table.cells.index))

    height, width = map(table.parse_numbers, split_list_column(table, "Image Size", 2))  # in emodb_small
    is_truncated = ((rows["x2"] == height) & (height < width)) | ((rows["y2"] == width) & (width < height))
    is_affected = table.get_column("Folder").str.lower().str.startswith("emodb_small")
    return rows.assign(split=parse_split_name(table), is_box_truncated=is_truncated & is_affected)


def read_kaggle(table: AnnotationTable) -> pd.DataFrame:
    box = list(map(table.get_column, ["X_min", "Y_min", "X_max", "Y_max"]))
    labels = {name: table.parse_booleans(table.get_column(name, required=False)) for name in CATEGORIES}
    rows = build_rows(table, box, list(map(table.get_column, VAD))).assign(**labels)
    width, height = (table.parse_numbers(table.get_column(name)) for name in ("Width", "Height"))
    is_size_correct = rows["filename"].str.lower().str.startswith(("coco_", "frame_", "sun_", "labelme_"))
    return rows.assign(
        split=parse_split_name(table),
        width=width.where(is_size_correct, height),  # the others are emodb_small, whose size is transposed
        height=height.where(is_size_correct, width),
        context_array=table.get_column("Arr_name"),
        body_array=table.get_column("Crop_name"),
    )


def split_list_column(table: AnnotationTable, name: str, length: int) -> list[pd.Series]:
    """Split cells such as [5, 3, 9], or [np.uint8(5), ...] from NumPy 2, without evaluating them."""
    cells = table.get_column(name)
    items = cells.str.replace(r"np\.\w+|[\[\]() ]", "", regex=True).str.split(",")
    table.reject_cells(cells, items.str.len() != length, f"is not a list of {length} numbers")
    return [items.str[index].astype(str).rename(name) for index in range(length)]


def parse_split_name(table: AnnotationTable) -> str:
    if not (split := find_split_name(table.file.stem)):
        raise AmsaError(f"The name of {table.file} must give its split: train, val or test.")
    return split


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
    bodies = sorted(zip(boxes, rows["body_array"], strict=True), key=lambda body: body[0][1] - body[0][3])
    for (x1, y1, x2, y2), path in bodies:  # the smallest box last, as it has the highest resolution
        image.paste(resize_image(read_array(path), (x2 - x1, y2 - y1)), (x1, y1))
    return image


def read_array(path: str) -> Image.Image:
    return read_image(np.load(path, allow_pickle=False))
