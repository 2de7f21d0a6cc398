"""Choose the annotation files of a directory."""

from pathlib import Path

from amsa_lib.constants import SPLITS
from amsa_lib.datasets.readers.file_index import FileIndex
from amsa_lib.datasets.readers.split_names import find_split_name
from amsa_lib.errors import AmsaError
from amsa_lib.utils.logging import format_list, logger

EMOTIC_FILENAMES = [  # of each form, by preference
    ["Annotations.mat"],
    ["CVPR17_Annotations.mat"],
    ["annot_arrs_train.csv", "annot_arrs_val.csv", "annot_arrs_test.csv"],
]
LABEL_STUDIO_NOTES = "notes.json"  # its copy of the category names
PATH_ADVICE = (
    "Pass the directory that holds EMOTIC's annotations and images, zipped or not (request them at "
    "https://github.com/rkosti/emotic), or your own CSV, workbook, COCO file or directories of classes, "
    "or no path to use the practice set."
)


def find_annotation_files(index: FileIndex) -> list[Path]:
    """Prefer EMOTIC's own files, then the least nested ones: one file, or one for each split."""
    for filenames in EMOTIC_FILENAMES:
        files = [min(index.find(name), key=count_parts) for name in filenames if index.find(name)]
        if files:
            return files
    for split in SPLITS:
        index.find(f"{split}.csv")  # extracts an archive that holds it
    candidates = [
        file for file in index.list_files({".csv", ".xlsx", ".json"}) if file.name != LABEL_STUDIO_NOTES
    ]
    min_depth = min(map(count_parts, candidates), default=0)
    files = [file for file in candidates if count_parts(file) == min_depth]

    split_by_file = {}
    for file in files:
        directory_names = file.parts[count_parts(index.root) : -1]
        split_name = find_split_name(file.stem, *reversed(directory_names))
        if split_name:
            split_by_file[file] = split_name
    has_one_for_each_split = 1 < len(split_by_file) == len(set(split_by_file.values()))
    if has_one_for_each_split:
        files = sorted(split_by_file, key=lambda file: SPLITS.index(split_by_file[file]))
    elif len(files) > 1:
        raise AmsaError(
            f"{format_list(files)} are ambiguous. Pass one of these files, or keep only one for each split."
        )
    unused = [file for file in candidates if file not in files]
    if unused:
        logger.warning(
            f"Reading {format_list(file.name for file in files)}, and so not {format_list(unused)}."
        )
    return files


def count_parts(path: Path) -> int:
    return len(path.parts)
