"""Read any of EMOTIC's forms, find its images, and tell a complete copy from a partial one."""

from pathlib import Path

import pandas as pd

from amsa_lib.constants import CATEGORIES
from amsa_lib.datasets.readers.annotation_table import AnnotationTable
from amsa_lib.datasets.readers.emotic_csv import read_kaggle, read_mat2py
from amsa_lib.datasets.readers.emotic_mat import read_official
from amsa_lib.datasets.readers.file_index import FileIndex
from amsa_lib.datasets.readers.kaggle_arrays import rebuild_images
from amsa_lib.datasets.table import PARTIAL_EMOTIC, PRACTICE_SET
from amsa_lib.errors import check_choice
from amsa_lib.utils.logging import log_count

MIN_COMPLETE_TEST_COUNT = 7200  # people
MIN_COMPLETE_TEST_COUNT_2017 = 5000


def is_emotic_form(tables: list[AnnotationTable]) -> bool:
    """Whether an annotation file that gave these `tables` is EMOTIC's. A MATLAB file gives none."""
    return not tables or "categoricallabels" in tables[0].cells or "arrname" in tables[0].cells


def load_emotic_table(
    file: Path, tables: list[AnnotationTable], indexes: list[FileIndex], categories: list[str]
) -> pd.DataFrame:
    """Read a MATLAB `file` or CSV `tables`. The images come from the first of `indexes` that has any."""
    for category in categories:
        check_choice("EMOTIC category", category, CATEGORIES)
    is_2017_release = "cvpr17" in file.name.lower()
    if not tables:
        name = "EMOTIC (the 2017 release)" if is_2017_release else "EMOTIC"
        table = read_official(file)
    elif "arrname" in tables[0].cells:
        name = "EMOTIC (Kaggle's CSVs)"
        table = pd.concat(map(read_kaggle, tables), ignore_index=True)
    else:
        name = "EMOTIC (mat2py's CSVs)"
        table = pd.concat(map(read_mat2py, tables), ignore_index=True)

    for index in indexes:  # EMOTIC's file names are unique, so the directory layout is irrelevant
        paths = table["filename"].astype(object).map(index.find_first)
        if "body_array" in table:
            paths.update(rebuild_images(table[paths.isna()], index))
        if paths.notna().any():
            break
    min_test_count = MIN_COMPLETE_TEST_COUNT_2017 if is_2017_release else MIN_COMPLETE_TEST_COUNT
    is_complete = paths.notna().all() and (table["split"] == "test").sum() >= min_test_count
    if table["filename"].str.startswith("practice_").all():
        name = PRACTICE_SET
    elif not is_complete:
        name = PARTIAL_EMOTIC
    table = table.assign(has_image=paths.notna(), path=paths, upright=False, dataset=name)
    if "is_box_truncated" in table:
        is_truncated = table["is_box_truncated"]
        log_count("Excluded: {:,} whose box mat2py truncated. Prefer Annotations.mat.", is_truncated)
        table = table[~is_truncated].copy()
    return table
