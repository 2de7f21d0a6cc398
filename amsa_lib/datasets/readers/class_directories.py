"""A dataset without an annotation file: one directory of images for each class."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from amsa_lib.constants import BOX, VAD
from amsa_lib.datasets.readers.annotation_files import PATH_ADVICE
from amsa_lib.datasets.readers.coco import SIZE_COLUMNS
from amsa_lib.datasets.readers.file_index import FileIndex
from amsa_lib.datasets.readers.split_names import SPLIT_NAMES
from amsa_lib.errors import AmsaError
from amsa_lib.utils.image import IMAGE_SUFFIXES
from amsa_lib.utils.logging import format_list, logger


def read_class_directories(index: FileIndex, path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a row for each image, and its labels. `path` is what the user passed.

    An image's label is the one directory of its path that is neither common to all images nor a split.
    """
    images = index.list_files(IMAGE_SUFFIXES)
    label_stems = {file.stem for file in index.list_files({".txt", ".xml"})}
    if any(image.stem in label_stems for image in images):
        raise AmsaError(f"{path} has YOLO or Pascal VOC label files. Export it as COCO JSON.")
    common_directory = Path(os.path.commonpath([image.parent for image in images] or [path]))
    label_by_image = {}
    nested_trees = []  # for each image that lies deeper, the directory that holds its class directory
    for image in images:
        names = image.parent.relative_to(common_directory).parts
        class_names = [name for name in names if name.lower() not in SPLIT_NAMES]
        if len(class_names) == 1:
            label_by_image[image] = class_names[0]
        elif class_names:
            nested_trees.append(common_directory.joinpath(*names[: names.index(class_names[-2]) + 1]))
    if len(nested_trees) > len(label_by_image):
        raise AmsaError(
            f"{path} has several trees of class directories: {format_list(nested_trees)}. Pass one of them."
        )
    if len(set(label_by_image.values())) < 2:
        raise AmsaError(f"{path} holds no annotations. {PATH_ADVICE}")
    unused = [file for file in index.list_files() if file not in label_by_image]
    if unused:
        logger.warning(f"Unused files, which are not images in a class directory: {format_list(unused)}")

    rows = pd.DataFrame({"path": list(map(str, label_by_image))}, dtype=object)
    rows["filename"] = [image.relative_to(index.root).as_posix() for image in label_by_image]
    rows = rows.assign(has_image=True, upright=True, split=None, split_group="", file="", sheet="")
    rows[[*BOX, *VAD, *SIZE_COLUMNS, "age", "gender"]] = np.nan
    return rows, pd.get_dummies(list(label_by_image.values()))
