"""Find the submissions in a directory, and merge each one's answers into a copy of its assignment."""

import copy
import re
from collections import defaultdict
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import nbformat
from nbformat import NotebookNode
from nbgrader import utils
from nbgrader.preprocessors import ClearSolutions

SEPARATORS = " _-"
COPY_PATTERN = r"(?i)\bcopy of |assignsubmission_file|( ?\(\d+\)|-copy\d+| copy( \d+)?)+$"


class Submission(NamedTuple):
    student: str
    file: Path  # relative to the submission directory
    assignment: str = ""
    notebook: NotebookNode | None = None  # the result of `merge_answers`
    error: str = ""  # why there is no notebook


def find_submissions(directory: Path, sources: dict[str, NotebookNode]) -> list[Submission]:
    """Return a submission for each notebook, and for each entry of `directory` that has none."""
    submissions = []
    for entry in sorted(filter(lambda path: is_visible(path.name), directory.iterdir())):
        paths = sorted(entry.rglob("*")) if entry.is_dir() else [entry]
        files = [p.relative_to(directory) for p in paths if p.is_file() and ".ipynb" in p.name.lower()]
        files = [file for file in files if all(map(is_visible, file.parts))]
        submissions += [read_submission(directory, file, sources) for file in files]
        if not files:
            submissions.append(Submission(entry.name, Path(entry.name), error="no notebook"))
    return submissions


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def read_submission(directory: Path, file: Path, sources: dict[str, NotebookNode]) -> Submission:
    """Read `directory / file`, and identify its assignment by its cells, whatever its name."""
    student = file.parts[0] if len(file.parts) > 1 else parse_student_name(file.name, sources)
    try:
        submitted = nbformat.reads((directory / file).read_text("utf-8-sig"), 4)
        ids = {cell_id for cell in submitted.cells for cell_id in list_cell_ids(cell)}
        counts = {name: len(ids & set(map(get_grade_id, source.cells))) for name, source in sources.items()}
        assignment = max(counts, key=counts.__getitem__)
        if not counts[assignment]:
            return Submission(student, file, error="not an assignment")
        return Submission(student, file, assignment, merge_answers(sources[assignment], submitted))
    except Exception as error:  # nbformat raises many types for a malformed file
        return Submission(student, file, error=f"invalid notebook: {type(error).__name__}")


def parse_student_name(filename: str, assignment_names: Collection[str]) -> str:
    """Return `filename` without its extension, the assignment's name or number, and any copy number."""
    stem = re.sub(r"(?i)\.ipynb.*", "", filename)
    titles = [f"[{SEPARATORS}]*".join(map(re.escape, name.split("_"))) for name in assignment_names]
    titles.append(rf"assignment[{SEPARATORS}]*\d\d?(?!\d)")
    assignment_pattern = rf"(?i)[{SEPARATORS}]*({'|'.join(titles)})(-\d\d?$)?"  # Canvas appends -1, -2
    return re.sub(assignment_pattern, "", re.sub(COPY_PATTERN, "", stem)).strip(SEPARATORS) or stem


def get_grade_id(cell: NotebookNode) -> str:
    return cell.metadata.get("nbgrader", {}).get("grade_id", "")


def list_cell_ids(cell: NotebookNode) -> list[str]:
    """Return nbgrader's ID, then its copies for editors that discard it: the cell's ID, and Colab's."""
    ids = [get_grade_id(cell), cell.get("id"), cell.metadata.get("id")]
    return [cell_id for cell_id in ids if cell_id and isinstance(cell_id, str)]


def get_task(cell: NotebookNode) -> str:
    """Return "task2" for the grade ID "a1_task2_answer", and "" for a cell that belongs to no task."""
    match = re.search(r"_(task\d+)_", get_grade_id(cell))
    return match[1] if match else ""


def merge_answers(source: NotebookNode, submitted: NotebookNode) -> NotebookNode:
    """Return `source` with the answer cells and the added cells of `submitted` in place of its solutions.

    Only the text of those cells is used, so edits to tests, points, tags or outputs have no effect.
    nbgrader's OverwriteCells keeps a submission's tags, with which a test can be skipped for full marks.

    Each cell's `metadata.task` names the task whose timeout it counts against. A task starts at the cell
    before its answer. Before the first task, the source's cells are "setup", and added cells are "task1".
    """
    source_cells = {get_grade_id(cell): cell for cell in source.cells}
    student_cells, previous_id = defaultdict(list), get_grade_id(source.cells[0])
    for cell in submitted.cells:
        is_code = cell.cell_type == "code"
        if grade_id := next(filter(source_cells.__contains__, list_cell_ids(cell)), ""):
            previous_id = grade_id
            if not utils.is_solution(source_cells[grade_id]):
                continue
            is_code = source_cells[grade_id].cell_type == "code"
        create_cell = nbformat.v4.new_code_cell if is_code else nbformat.v4.new_markdown_cell
        is_written_answer = previous_id.endswith("written_answer") and not is_code
        metadata = {"is_submitted": True, "is_written_answer": is_written_answer}
        student_cells[previous_id].append(create_cell(cell.source, metadata=metadata))

    cells, task = [], ""
    for cell, next_cell in pairwise([*copy.deepcopy(source.cells), source.cells[-1]]):
        task = get_task(cell) or get_task(next_cell) or task
        if not utils.is_solution(cell):
            cell.metadata.task = task or "setup"
            cells.append(cell)
        for student_cell in student_cells[get_grade_id(cell)]:
            student_cell.metadata.task = task or "task1"
            cells.append(student_cell)
    return nbformat.v4.new_notebook(cells=cells, metadata=copy.deepcopy(source.metadata))


def get_written_answer(notebook: NotebookNode) -> str:
    """Return the text of the written answer in a result of `merge_answers`."""
    text = " ".join(cell.source for cell in notebook.cells if cell.metadata.get("is_written_answer"))
    return text.replace(ClearSolutions().text_stub, "")
