"""Read annotations in any supported format as one table, with one row per person."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from amsa_lib.constants import BOX, CATEGORIES, SPLITS, VAD
from amsa_lib.datasets.duplicates import COPY_DISTANCE, find_copies, identify_images
from amsa_lib.datasets.readers.coco import SIZE_COLUMNS, read_coco
from amsa_lib.datasets.readers.csv_table import AnnotationTable, read_tables
from amsa_lib.datasets.readers.custom import SPLIT_NAMES, find_split_name, read_custom_tables
from amsa_lib.datasets.readers.emotic import read_kaggle, read_mat2py, read_official, rebuild_images
from amsa_lib.datasets.readers.files import FileIndex, extract_archive
from amsa_lib.datasets.table import (
    FILE_COLUMNS,
    PARTIAL_EMOTIC,
    find_leaks,
    is_emotic,
    list_label_columns,
    split_images,
)
from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.utils.image import IMAGE_SUFFIXES, ORIENTATION_TAG
from amsa_lib.utils.logging import format_list, logger

PRACTICE_SET = "the practice set"
EMOTIC_FILENAMES = [["Annotations.mat"], ["CVPR17_Annotations.mat"], [f"annot_arrs_{s}.csv" for s in SPLITS]]
OUTPUT_FILENAMES = {"model.json", "history.csv", "faces.json", "about.json", "predictions.csv", "samples.jpg"}
ANNOTATION_DIRECTORIES = {"annotations", "emotic_pre", "annots_arrs"}  # the images are beside these
PATH_ADVICE = (
    "Pass the directory that holds EMOTIC's annotations and images, zipped or not (request them at "
    "https://github.com/rkosti/emotic), or your own CSV, workbook, COCO file or directories of classes, "
    "or no path to use the practice set."
)


def read_emotic(path: str | Path) -> pd.DataFrame:
    """Call `read_annotations` on `path` with EMOTIC's 26 categories. Other labels are refused."""
    return read_annotations(path, CATEGORIES)


def read_annotations(path: str | Path, categories: Sequence[str] | None = None) -> pd.DataFrame:
    """Read a dataset, and log what was used and what was not. Images may be missing.

    Args:
        path: An annotation file (EMOTIC's, CSV, Excel or COCO JSON), or a directory or zip archive with
            such files, or else with one directory of images for each class.
        categories: The categories to read. By default, every label in the file.

    Returns:
        One row per person, with the columns split, filename, x1, y1, x2, y2, a bool for each category,
        valence, arousal, dominance, age, gender, has_image, path, upright (whether the box refers to the
        image after its EXIF rotation), dataset (a name for reports) and is_leaked (whether the image is a
        copy of an earlier split's).
    """
    path = Path(path).expanduser().absolute()
    if not path.exists():
        raise AmsaError(f"{path} does not exist. {PATH_ADVICE}")
    is_archive = path.is_file() and path.suffix.lower() == ".zip"
    root = directory = extract_archive(path) if is_archive else path if path.is_dir() else path.parent
    while root.name.lower() in ANNOTATION_DIRECTORIES:
        root = root.parent
    index = FileIndex(root)  # of the images. Annotations come only from `path`
    indexes, files = [index, FileIndex(path.parent)] if is_archive else [index], [path]
    if is_archive or path.is_dir():
        files = find_annotation_files(index if root == directory else FileIndex(directory))

    tables = [] if files else [read_class_directories(index, path)]
    for file in (file for file in files if file.suffix.lower() != ".mat"):
        is_coco = file.suffix.lower() == ".json"
        tables += (
            [read_coco(file, None if categories is CATEGORIES else categories)]
            if is_coco
            else read_tables(file)
        )
    if not tables or {"categoricallabels", "arrname"} & set(tables[0].cells):
        for category in (categories := categories or CATEGORIES):
            check_choice("EMOTIC category", category, CATEGORIES)
        table = complete_emotic(files[0], tables, indexes)
    else:
        table, categories = read_custom_tables(tables, categories)
        table = find_images(table, indexes)
        table = assign_splits(merge_rows(check_boxes(table), categories), directory, root)
        table["dataset"] = f"the images of {tables[0].file.name}"
    table["is_leaked"] = find_leaks(table, "val") | find_leaks(table, "test")
    log_summary(table)
    return table[list_label_columns(categories) + FILE_COLUMNS].reset_index(drop=True)


def find_annotation_files(index: FileIndex) -> list[Path]:
    """Prefer EMOTIC's own files, then the least nested ones: one file, or one for each split."""
    for filenames in EMOTIC_FILENAMES:
        if files := [Path(min(matches, key=len)) for name in filenames if (matches := index.find(name))]:
            return files
    for split in SPLITS:
        index.find(f"{split}.csv")  # extracts an archive that holds it
    candidates = [
        x for x in list_inputs(index, {".csv", ".xlsx", ".json"}) if x.name != "notes.json"
    ]  # Label Studio's
    files = [file for file in candidates if len(file.parts) == min(len(x.parts) for x in candidates)]
    splits = {
        file: split
        for file in files
        if (split := find_split_name(file.stem, file.parent.name * (file.parent != index.root)))
    }
    if len(splits) == len(set(splits.values())) > 1:
        files = sorted(splits, key=lambda file: SPLITS.index(splits[file]))
    elif len(files) > 1:
        raise AmsaError(
            f"{format_list(map(str, files))} are ambiguous. Pass one, or keep one for each split."
        )
    if unused := [str(file) for file in candidates if file not in files]:
        logger.warning(f"Reading {', '.join(file.name for file in files)}, and so not {format_list(unused)}.")
    return files


def list_inputs(index: FileIndex, suffixes: set[str]) -> list[Path]:
    """Return the files with these `suffixes`, except Excel's lock files and the commands' outputs."""
    files = index.list_files()
    outputs = {file.parent for file in files if file.name in OUTPUT_FILENAMES} - {index.root}
    files = [
        x
        for x in files
        if x.suffix.lower() in suffixes and x.name not in OUTPUT_FILENAMES and x.name[0] != "~"
    ]
    return [file for file in files if not outputs or outputs.isdisjoint(file.parents)]


def read_class_directories(index: FileIndex, path: Path) -> AnnotationTable:
    """An image's label is the one directory of its path that is neither common to all nor a split."""
    images = list_inputs(index, IMAGE_SUFFIXES)
    if {x.stem for x in images} & {x.stem for x in list_inputs(index, {".txt", ".xml"})}:
        raise AmsaError(
            f"{path} has a label file for each image, as in YOLO or Pascal VOC. Export it as COCO JSON."
        )
    common = set.intersection(*(set(image.parent.parts) for image in images)) if images else set()
    labels = {
        x: [name for name in x.parent.parts if name not in common and name.lower() not in SPLIT_NAMES]
        for x in images
    }
    classes = sorted({names[0] for names in labels.values() if len(names) == 1})
    if len(classes) < 2:
        raise AmsaError(f"{path} holds no annotations. {PATH_ADVICE}")
    rows = [[os.path.relpath(x, index.root), names[0]] for x, names in labels.items() if len(names) == 1]
    return AnnotationTable(path, dict(enumerate([["filename", "labels"], *rows], 1)))


def complete_emotic(file: Path, tables: list[AnnotationTable], indexes: list[FileIndex]) -> pd.DataFrame:
    """Read one of EMOTIC's forms, find its images, and name the dataset."""
    if not tables:
        form, table = " (the 2017 release)" * ("cvpr17" in file.name.lower()), read_official(file)
    elif "arrname" in tables[0].cells:
        form, table = " (Kaggle's CSVs)", pd.concat(map(read_kaggle, tables), ignore_index=True)
    else:
        form, table = " (mat2py's CSVs)", pd.concat(map(read_mat2py, tables), ignore_index=True)
    for index in indexes:  # EMOTIC's file names are unique, so the directory layout is irrelevant
        paths = pd.Series(
            [next(iter(index.find(name)), None) for name in table["filename"].tolist()], dtype=object
        )
        if "body_array" in table:
            paths.update(rebuild_images(table[paths.isna()], index))
        if paths.notna().any():
            break
    is_whole = paths.notna().all() and (table["split"] == "test").sum() >= (5000 if "2017" in form else 7200)
    name = f"EMOTIC{form}" if is_whole else PARTIAL_EMOTIC
    name = PRACTICE_SET if table["filename"].str.startswith("practice_").all() else name
    table = table.assign(has_image=paths.notna(), path=paths, upright=False, dataset=name)
    if (is_truncated := table.get("is_box_truncated", pd.Series(False, table.index))).any():
        logger.info(f"Excluded: {is_truncated.sum():,} whose box mat2py truncated. Prefer Annotations.mat.")
    return table[~is_truncated].copy()


def find_images(table: pd.DataFrame, indexes: list[FileIndex]) -> pd.DataFrame:
    """Set a user's image paths. Name the images that are missing, and those that have no row."""
    rows = list(
        zip(table["filename"], table["path"], (file.parent for file, _ in table["source"]), strict=True)
    )
    for index in indexes:
        if any(paths := [index.resolve(*row) for row in rows]):
            break
    table = table.assign(has_image=list(map(bool, paths)), path=pd.Series(paths, dtype=object))
    if not all(paths):
        logger.warning(f"Images not found: {format_list(table['filename'][~table['has_image']])}")
    if unused := sorted(set(map(str, list_inputs(index, IMAGE_SUFFIXES))) - set(paths)):
        logger.warning(f"Unused images, which have no label: {format_list(unused)}")
    return table


def check_boxes(table: pd.DataFrame) -> pd.DataFrame:
    """Compare a user's boxes with the images. A row without a box gets its whole image."""
    headers = {path: read_header(path) for path in table["path"].dropna().unique()}
    width, height, is_turned = np.array([headers.get(path, [np.nan] * 3) for path in table["path"]], float).T
    sizes, stated = np.stack([width, height], axis=1), table[SIZE_COLUMNS].to_numpy(float)
    is_other = (np.abs(stated - sizes) > 1).any(axis=1)
    is_stored = is_other & (is_turned == 1) & (stated == sizes[:, ::-1]).all(axis=1)  # the tool ignored EXIF
    if (is_other := is_other & ~is_stored).any():
        row = is_other.argmax()
        raise AmsaError(
            f"{table['filename'][row]} is {width[row]:g}x{height[row]:g}, but was labeled at "
            f"{stated[row, 0]:g}x{stated[row, 1]:g}. Use the images that were labeled."
        )
    boxes, sides = table[BOX].to_numpy(float)[width > 0], np.maximum(width, height)[width > 0]
    extents = boxes[:, 2:].max(axis=1, initial=0)
    causes = {  # a few bad boxes are only excluded, later
        "x, y, width, height": (boxes[:, 2:] <= boxes[:, :2]).any(axis=1).sum() > 0.15 * len(boxes),
        "percentages or fractions of the image": ((extents <= 100.5) & (sides > 250)).sum()
        > 0.99 * len(boxes),
        "for larger copies of the images": (extents > 1.1 * sides).sum() > 0.15 * len(boxes),
    }
    if len(boxes) >= 5 and any(causes.values()):
        raise AmsaError(
            f"The boxes seem to be {max(causes, key=causes.__getitem__)}. Expected x1, y1, x2, y2 in pixels."
        )
    whole = pd.DataFrame({"x1": 0.0, "y1": 0.0, "x2": width, "y2": height}).fillna(1)
    return table.fillna(whole).assign(upright=table["upright"] & ~is_stored)


def read_header(path: str) -> tuple[float, float, float]:
    """Return the upright image's width and height, and whether its EXIF orientation swaps them."""
    with suppress(Exception), Image.open(path) as image:  # preprocessing names an unreadable image
        is_turned = (
            image.getexif().get(ORIENTATION_TAG, 1) > 4 and image.format != "TIFF"
        )  # whose size is upright
        return *(image.size[::-1] if is_turned else image.size), is_turned
    return np.nan, np.nan, np.nan


def merge_rows(table: pd.DataFrame, categories: Sequence[str]) -> pd.DataFrame:
    """Rows of one file with the same image, box and split are one person, with all their labels."""
    keys = [table["path"].fillna(table["filename"]), *(table[name] for name in ["source", "split", *BOX])]
    groups = table.groupby([key.astype(str).to_numpy() for key in keys], sort=False, dropna=False)
    if count := len(table) - groups.ngroups:
        logger.info(f"Merged {count:,} rows into an earlier one with the same image and box.")
    functions = dict.fromkeys(table, "first") | dict.fromkeys(categories, "any") | dict.fromkeys(VAD, "mean")
    return groups.agg(functions).reset_index(drop=True) if count else table


def assign_splits(table: pd.DataFrame, directory: Path, root: Path) -> pd.DataFrame:
    """Without a split column, use the name of a row's sheet, file or directory, or else split by image."""

    def find_split(source: tuple[Path, str], path: str | None) -> str | None:
        file, sheet = source
        image_names = Path(os.path.relpath(path, root)).parent.parts if isinstance(path, str) else ()
        names = [sheet, file.stem * file.is_file(), file.parent.name * (directory in file.parent.parents)]
        return find_split_name(*names, *(name for name in image_names if name.lower() in SPLIT_NAMES))

    named = pd.Series(map(find_split, table["source"], table["path"]), dtype=object)
    stem = table["source"][0][0].stem.lower().removeprefix("instances_")
    splits = table["split"].where(
        table["split"].notna(), named if named.nunique() > 1 or stem in SPLIT_NAMES else None
    )
    if splits.isna().all():
        logger.info(
            "Nothing names the splits, so the images are split 70 / 15 / 15, with near-duplicates together."
        )
        return table.assign(split=split_images(table, {"train": 0.7, "val": 0.15, "test": 0.15}))
    if (is_unnamed := splits.isna() & table["has_image"]).any():
        raise AmsaError(
            f"Others have a split, but not {table['filename'][is_unnamed.idxmax()]}. Add a column 'split'."
        )
    if "val" not in set(splits) and (is_train := splits == "train").any():
        logger.info("There is no validation split, so it takes 15% of the training images.")
        splits = splits.mask(is_train, split_images(table[is_train], {"train": 0.85, "val": 0.15}))
    return table.assign(split=splits.fillna("train").astype(str))


def log_summary(table: pd.DataFrame) -> None:
    rows = table[table["has_image"] & ~table["is_leaked"]]
    counts = " / ".join(f"{(rows['split'] == split).sum():,}" for split in SPLITS)
    logger.info(f"Data: {table['dataset'].iloc[0]}, with {counts} people (train / val / test).")
    notes = {
        "Excluded: {:,} whose image was not found.": (~table["has_image"]).sum(),
        "Excluded: {:,} of val or test whose image is a copy of one in an earlier split.": table[
            "is_leaked"
        ].sum(),
    }
    if is_emotic(table):
        ids, is_test = identify_images(rows), rows["split"] == "test"
        count = find_copies(tuple(ids[is_test]), frozenset(ids[~is_test]), COPY_DISTANCE).sum()
        notes["Kept, as in published scores: {:,} of test whose image is a copy of an earlier split's."] = (
            count
        )
    for text, count in notes.items():
        if count:
            logger.info(text.format(count))
