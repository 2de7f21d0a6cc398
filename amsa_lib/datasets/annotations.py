"""Read annotations in any supported format as one table, with one row per person."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from amsa_lib.constants import CATEGORIES, SPLITS
from amsa_lib.datasets.readers.coco import read_coco
from amsa_lib.datasets.readers.csv_table import AnnotationTable, get_column_key
from amsa_lib.datasets.readers.custom import (
    LabeledRows,
    assign_splits,
    check_box_format,
    get_split_name,
    read_custom_table,
)
from amsa_lib.datasets.readers.emotic import read_kaggle, read_mat2py, read_official, rebuild_images
from amsa_lib.datasets.readers.files import FileIndex, extract_archive, normalize_name
from amsa_lib.datasets.table import FILE_COLUMNS, find_leaks, list_label_columns
from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.utils.logging import logger

OFFICIAL, RELEASE_2017 = "official annotations", "the 2017 release"
KAGGLE, MAT2PY, PLAIN = "Kaggle's CSVs", "mat2py's CSVs", "a user's own labels"
STANDARD_FILENAMES = [
    ["Annotations.mat"],
    ["CVPR17_Annotations.mat"],
    [f"annot_arrs_{s}.csv" for s in SPLITS],
]
OUTPUT_FILENAMES = {
    "model.json",
    "history.csv",
    "about.json",
    "predictions.csv",
}  # they mark an output directory

PRACTICE_SET = "the practice set"
ANNOTATION_DIRECTORIES = {"annotations", "emotic_pre", "annots_arrs"}  # the images are beside these


class MissingAnnotationsError(AmsaError):
    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(
            f"{path} {problem}. Pass the directory that holds EMOTIC's annotations and images, zipped or not "
            "(request them at https://github.com/rkosti/emotic), or your own CSV, workbook or COCO file, or "
            "no path to use the practice set."
        )


def find_annotation_files(path: Path, index: FileIndex) -> list[Path]:
    """Prefer EMOTIC's own files, then the least nested ones: one file, or one for each split."""
    for filenames in STANDARD_FILENAMES:
        if files := [Path(min(matches, key=len)) for name in filenames if (matches := index.find(name))]:
            return files
    for split in SPLITS:
        index.find(f"{split}.csv")  # extracts an archive that holds it
    files = [
        Path(p)
        for name, paths in index.paths.items()
        if name.endswith((".csv", ".xlsx", ".json"))
        for p in paths
    ]
    output_directories = {file.parent for file in files if file.name in OUTPUT_FILENAMES}
    min_depth = min((len(file.parts) for file in files if file.name not in OUTPUT_FILENAMES), default=0)
    outputs = {d for d in output_directories if len(d.parts) >= min_depth or (d / "about.json").exists()}
    files = [
        f for f in files if f.name not in OUTPUT_FILENAMES and f.parent not in outputs and f.name[0] != "~"
    ]
    files = [f for f in files if f.name != "notes.json"]  # Label Studio's copy of the category names
    if not files:
        raise MissingAnnotationsError(path, "holds no annotations")
    nearest = [file for file in files if len(file.parts) == min(len(other.parts) for other in files)]
    by_split = [file for file in nearest if get_split_name(file.stem.removeprefix("instances_"))]
    chosen = by_split if len(by_split) > 1 else nearest
    if len(chosen) > 1 and chosen is nearest:
        raise AmsaError(
            f"{path} holds {', '.join(file.name for file in chosen)}. Pass the annotation file itself."
        )
    if len(files) > len(chosen):
        logger.info(
            f"Reading {', '.join(map(str, chosen))}, and ignoring {len(files) - len(chosen)} other files."
        )
    order = {split: index for index, split in enumerate(SPLITS)}
    return sorted(
        chosen, key=lambda file: order.get(get_split_name(file.stem.removeprefix("instances_")) or "", 0)
    )


def read_annotation_files(
    files: list[Path], categories: Sequence[str] | None
) -> tuple[str, pd.DataFrame, Sequence[str]]:
    """Return the format's name, the rows, and the category names."""
    suffix = files[0].suffix.lower()
    if suffix == ".json":
        return PLAIN, *select_categories(list(map(read_coco, files)), categories, files[0])
    if suffix == ".mat":
        format_name = RELEASE_2017 if "cvpr17" in files[0].name.lower() else OFFICIAL
        parts = [read_official(files[0])]
    else:
        tables = [AnnotationTable(file) for file in files]
        if "bbox" in tables[0].cells:
            format_name, parts = MAT2PY, [read_mat2py(table) for table in tables]
        elif "arrname" in tables[0].cells:
            format_name, parts = KAGGLE, [read_kaggle(table) for table in tables]
        else:
            return PLAIN, *select_categories(
                [read_custom_table(t, categories) for t in tables], categories, files[0]
            )
    for category in categories or []:
        check_choice("EMOTIC category", category, CATEGORIES)
    return format_name, pd.concat(parts, ignore_index=True), categories or CATEGORIES


def select_categories(
    parts: list[LabeledRows], categories: Sequence[str] | None, file: Path
) -> tuple[pd.DataFrame, list[str]]:
    """Join a user's rows with a column for each category. The default categories are the file's labels."""
    spellings = {get_column_key(name): name for name in [*CATEGORIES, *(categories or [])]}
    tables = [
        part.labels.rename(columns=lambda n: spellings.setdefault(get_column_key(n), n)) for part in parts
    ]
    labels = pd.concat(
        [table.T.groupby(level=0, sort=False).any().T for table in tables], ignore_index=True
    ).eq(True)
    names, rows = (
        list(categories or labels.columns),
        pd.concat([part.rows for part in parts], ignore_index=True),
    )
    others = [name for name in labels if name not in names and labels[name].any()]
    if others and categories is CATEGORIES:
        raise AmsaError(
            f"{file} has the label {others[0]!r}, which is not one of the 26. Use read_annotations."
        )
    if not set(names) & set(labels):
        raise AmsaError(
            f"{file} has no labels. Add a column of 1 and 0 for each category, or a column 'labels'."
        )
    if reserved := set(names) & {*rows, "labels", "person", "has_face"}:
        raise AmsaError(f"{file} has a category called {min(reserved)!r}, which is a reserved column name.")
    if categories is not CATEGORIES:
        logger.info(f"Categories: {', '.join(names)}." + f" Unused: {', '.join(others)}." * bool(others))
    return rows.join(labels.reindex(columns=names, fill_value=False)), names


def read_emotic(path: str | Path) -> pd.DataFrame:
    """Call `read_annotations` on `path` with EMOTIC's 26 categories. Other labels are refused."""
    return read_annotations(path, CATEGORIES)


def read_annotations(path: str | Path, categories: Sequence[str] | None = None) -> pd.DataFrame:
    """Read a dataset, and log what was found. Images may be missing.

    Args:
        path: A directory, a zip archive, or an annotation file: EMOTIC's, CSV, Excel or COCO JSON.
        categories: The categories to read. By default, every label in the file.

    Returns:
        One row per person, with the columns split, filename, x1, y1, x2, y2, a bool for each category,
        valence, arousal, dominance, age, gender, has_image, path, upright (whether the box refers to the
        image after its EXIF rotation), dataset (a name for reports) and is_leaked (whether the image is also
        in an earlier split).
    """
    path = Path(path).expanduser().absolute()
    if not path.exists():
        raise MissingAnnotationsError(path, "does not exist")
    is_archive = path.is_file() and path.suffix.lower() == ".zip"
    root = extract_archive(path) if is_archive else path if path.is_dir() else path.parent
    while root.name.lower() in ANNOTATION_DIRECTORIES:
        root = root.parent
    index = FileIndex(root)
    files = [path] if path.is_file() and not is_archive else find_annotation_files(path, index)
    format_name, table, categories = read_annotation_files(files, categories)

    paths = find_images(table, format_name, index, files[0].parent)
    if is_archive and paths.isna().all():  # Annotations.zip, with the images beside it
        paths = find_images(table, format_name, FileIndex(path.parent), path.parent)
    table = table.assign(has_image=paths.notna(), path=paths, upright=table.get("upright", False))
    if format_name == PLAIN:
        check_box_format(table, files[0].name)
        if table["split"].isna().any():
            logger.info(
                "There is no split column, so the images are split 70 / 15 / 15 by a hash of their content."
            )
            table["split"] = assign_splits(table)
        if missing := table["filename"][~table["has_image"]].unique().tolist():
            logger.warning(f"Images not found: {', '.join(missing[:10])}{', ...' * (len(missing) > 10)}")
    is_truncated = table.get("is_box_truncated", pd.Series(False, table.index))
    table = table.assign(dataset=get_dataset_name(table, format_name, files[0]))[~is_truncated]
    table = table.assign(is_leaked=find_leaks(table))
    logger.info(format_summary(table, format_name, is_truncated.sum()))
    return table[list_label_columns(categories) + FILE_COLUMNS].reset_index(drop=True)


def find_images(table: pd.DataFrame, format_name: str, index: FileIndex, base_directory: Path) -> pd.Series:
    if format_name == PLAIN:
        rows = zip(table["filename"], table["path_hint"], strict=True)
        matches = [find_image(filename, hint, index, base_directory) for filename, hint in rows]
    else:  # EMOTIC's file names are unique, so the directory layout is irrelevant
        matches = [next(iter(index.find(filename)), None) for filename in table["filename"].tolist()]
    paths = pd.Series(matches, table.index, dtype=object)
    if format_name == KAGGLE:
        paths.update(rebuild_images(table[paths.isna()], index))
    return paths


def find_image(filename: str, path_hint: str, index: FileIndex, base_directory: Path) -> str | None:
    """Resolve a file name relative to the annotations, or else by the longest matching path suffix."""
    filename = filename.replace("\\", "/")
    for path in (base_directory / filename, base_directory / path_hint):
        if path.is_file():
            return str(path)
    parts, candidates = normalize_name(filename).split("/"), index.find(filename)
    is_foreign = ":" in parts[0] or parts[0] in (
        "",
        "..",
    )  # a path on another machine
    for start in range(len(parts) if is_foreign else 1):
        suffix = "/" + "/".join(part for part in parts[start:] if part != ".")
        matches = [path for path in candidates if normalize_name(Path(path).as_posix()).endswith(suffix)]
        if len(matches) > 1:
            raise AmsaError(f"{filename} could be {' or '.join(matches[:3])}. Add its directory to its name.")
        if matches:
            return matches[0]
    return None


def get_dataset_name(table: pd.DataFrame, format_name: str, annotation_file: Path) -> str:
    if format_name == PLAIN:
        return f"the images of {annotation_file.name}"
    if table["filename"].str.startswith("practice_").all():
        return PRACTICE_SET
    test_count = (table["split"] == "test").sum()
    if not table["has_image"].all() or test_count < (5000 if format_name == RELEASE_2017 else 7200):
        return "a partial copy of EMOTIC"
    return "EMOTIC" if format_name == OFFICIAL else f"EMOTIC ({format_name})"


def format_summary(table: pd.DataFrame, format_name: str, truncated_box_count: int) -> str:
    name = table["dataset"].iloc[0]
    split_counts = table["split"][table["has_image"] & ~table["is_leaked"]].value_counts()
    counts = " / ".join(f"{split_counts.get(split, 0):,}" for split in SPLITS)
    exclusions = {
        "whose image was not found": (~table["has_image"]).sum(),
        "of val or test whose image is also in an earlier split": table["is_leaked"].sum(),
        "whose box mat2py truncated (Annotations.mat has the correct boxes)": truncated_box_count,
    }
    omit_format = name == PRACTICE_SET or format_name in name or format_name == PLAIN
    source = "" if omit_format else f", from {format_name}"
    lines = [f"Data: {name}{source}, with {counts} people (train / val / test)."]
    return "\n".join(lines + [f"Excluded: {n:,} {reason}." for reason, n in exclusions.items() if n])
