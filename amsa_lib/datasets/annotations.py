"""Read annotations in any supported format as one table, with one row per person."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from amsa_lib.constants import CATEGORIES, SPLITS
from amsa_lib.datasets.duplicates import COPY_DISTANCE, find_copies, identify_images
from amsa_lib.datasets.readers import custom
from amsa_lib.datasets.readers.coco import read_coco
from amsa_lib.datasets.readers.csv_table import AnnotationTable, read_tables
from amsa_lib.datasets.readers.custom import SPLIT_NAMES, find_split_name
from amsa_lib.datasets.readers.emotic import read_kaggle, read_mat2py, read_official, rebuild_images
from amsa_lib.datasets.readers.files import FileIndex, extract_archive
from amsa_lib.datasets.splits import find_leaks
from amsa_lib.datasets.table import FILE_COLUMNS, PARTIAL_EMOTIC, PRACTICE_SET, is_emotic, list_label_columns
from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.utils.image import IMAGE_SUFFIXES
from amsa_lib.utils.logging import format_list, logger

EMOTIC_FILENAMES = [["Annotations.mat"], ["CVPR17_Annotations.mat"], [f"annot_arrs_{s}.csv" for s in SPLITS]]
OUTPUT_FILENAMES = {"model.json", "history.csv", "faces.json", "about.json", "predictions.csv", "samples.jpg"}
IGNORED_FILENAMES = OUTPUT_FILENAMES | {"notes.json"}  # Label Studio's copy of the category names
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
    indexes = [index, FileIndex(path.parent)] if is_archive else [index]
    files = [path]
    if is_archive or path.is_dir():
        files = find_annotation_files(index if root == directory else FileIndex(directory))

    tables = [] if files else [read_class_directories(index, path)]
    for file in (file for file in files if file.suffix.lower() != ".mat"):
        is_coco = file.suffix.lower() == ".json"
        coco_categories = None if categories is CATEGORIES else categories  # read_emotic omits no box
        tables += [read_coco(file, coco_categories)] if is_coco else read_tables(file)
    if not tables or {"categoricallabels", "arrname"} & set(tables[0].cells):
        for category in (categories := categories or CATEGORIES):
            check_choice("EMOTIC category", category, CATEGORIES)
        table = load_emotic_table(files[0], tables, indexes)
    else:
        table, categories = custom.read_custom_tables(tables, categories)
        table = find_images(table, indexes)
        table = custom.merge_rows(custom.check_boxes(table), categories)
        table = custom.assign_splits(table, directory, root)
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
    candidates = list_inputs(index, {".csv", ".xlsx", ".json"})
    depth = min((len(file.parts) for file in candidates), default=0)
    files = [file for file in candidates if len(file.parts) == depth]
    names = {x: find_split_name(*x.with_suffix("").parts[: len(index.root.parts) - 1 : -1]) for x in files}
    splits = {file: split for file, split in names.items() if split}
    if len(splits) == len(set(splits.values())) > 1:
        files = sorted(splits, key=lambda file: SPLITS.index(splits[file]))
    elif len(files) > 1:
        raise AmsaError(f"{format_list(map(str, files))} are ambiguous. Pass one, or keep one a split.")
    if unused := [str(file) for file in candidates if file not in files]:
        logger.warning(f"Reading {', '.join(file.name for file in files)}, and so not {format_list(unused)}.")
    return files


def list_inputs(index: FileIndex, suffixes: set[str]) -> list[Path]:
    """Return the files with these `suffixes`, except the commands' outputs."""
    files = index.list_files()
    outputs = {file.parent for file in files if file.name in OUTPUT_FILENAMES} - {index.root}
    files = [x for x in files if x.suffix.lower() in suffixes and x.name not in IGNORED_FILENAMES]
    return [file for file in files if not outputs or outputs.isdisjoint(file.parents)]


def read_class_directories(index: FileIndex, path: Path) -> AnnotationTable:
    """An image's label is the one directory of its path that is neither common to all nor a split."""
    images = list_inputs(index, IMAGE_SUFFIXES)
    if {x.stem for x in images} & {x.stem for x in list_inputs(index, {".txt", ".xml"})}:
        raise AmsaError(f"{path} has YOLO or Pascal VOC label files. Export it as COCO JSON.")
    common = os.path.commonpath([image.parent for image in images] or [path])
    directories = {os.path.relpath(x, index.root): x.parent.relative_to(common).parts for x in images}
    labels = {file: [x for x in names if x.lower() not in SPLIT_NAMES] for file, names in directories.items()}
    rows = [{"filename": file, "labels": names[0]} for file, names in labels.items() if len(names) == 1]
    if len({row["labels"] for row in rows}) < 2:
        raise AmsaError(f"{path} holds no annotations. {PATH_ADVICE}")
    return AnnotationTable.from_records(path, rows)


def load_emotic_table(file: Path, tables: list[AnnotationTable], indexes: list[FileIndex]) -> pd.DataFrame:
    """Read one of EMOTIC's forms, find its images, and name the dataset."""
    if not tables:
        form = " (the 2017 release)" * ("cvpr17" in file.name.lower())
        table = read_official(file)
    elif "arrname" in tables[0].cells:
        form = " (Kaggle's CSVs)"
        table = pd.concat(map(read_kaggle, tables), ignore_index=True)
    else:
        form = " (mat2py's CSVs)"
        table = pd.concat(map(read_mat2py, tables), ignore_index=True)
    for index in indexes:  # EMOTIC's file names are unique, so the directory layout is irrelevant
        paths = table["filename"].astype(object).map(index.find_first)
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
    rows = table[["filename", "path", "source"]].to_numpy().tolist()
    for index in indexes:
        if any(paths := [index.resolve(name, hint, file.parent) for name, hint, (file, _) in rows]):
            break
    table = table.assign(has_image=list(map(bool, paths)), path=pd.Series(paths, dtype=object))
    if not all(paths):
        logger.warning(f"Images not found: {format_list(table['filename'][~table['has_image']])}")
    if unused := sorted(set(map(str, list_inputs(index, IMAGE_SUFFIXES))) - set(paths)):
        logger.warning(f"Unused images, which have no label: {format_list(unused)}")
    return table


def log_summary(table: pd.DataFrame) -> None:
    rows = table[table["has_image"] & ~table["is_leaked"]]
    counts = " / ".join(f"{(rows['split'] == split).sum():,}" for split in SPLITS)
    logger.info(f"Data: {table['dataset'].iloc[0]}, with {counts} people (train / val / test).")
    missing_count = (~table["has_image"]).sum()
    leak_count = table["is_leaked"].sum()
    notes = {"Excluded: {:,} whose image was not found.": missing_count}
    notes["Excluded: {:,} of val or test whose image is a copy of one in an earlier split."] = leak_count
    if is_emotic(table):
        ids = identify_images(rows)
        is_test = rows["split"] == "test"
        count = find_copies(tuple(ids[is_test]), frozenset(ids[~is_test]), COPY_DISTANCE).sum()
        notes["Kept, as in published scores: {:,} of test whose image is a copy of an earlier one."] = count
    for text, count in notes.items():
        if count:
            logger.info(text.format(count))
