"""The feedback on a graded notebook: the points and a reason for each test cell, and no hidden test."""

import re
import textwrap

from nbformat import NotebookNode
from nbgrader import utils

from grading.execution import list_errors
from grading.submissions import get_grade_id, get_task

HIDDEN_REGION = re.compile(r"(?s)# BEGIN HIDDEN TESTS(.*?)# END HIDDEN TESTS")
NUMPY_HEADER = re.compile(r"Not equal to tolerance|Arrays are not")  # it precedes the assertion's message
MIN_SECRET_LENGTH = 12  # a shorter line of a hidden test, such as "try:", reveals nothing


def format_feedback(notebook: NotebookNode) -> list[str]:
    """Return a line for each test cell of an executed notebook."""
    regions = HIDDEN_REGION.findall("\n".join(cell.source for cell in notebook.cells))
    hidden_lines = [line.strip() for line in "\n".join(regions).splitlines()]
    secrets = [line for line in hidden_lines if len(line) >= MIN_SECRET_LENGTH and is_code(line)]
    lines = []
    for cell in filter(utils.is_grade, notebook.cells):
        errors = list_errors(cell)
        max_points = cell.metadata.nbgrader.points
        reason = describe_error(errors[0]) if errors else "Passed."
        if any(secret in reason for secret in secrets):  # a student's code can read its caller's source
            reason = f"Your code raised {errors[0].ename}."
        task = get_task(cell)
        part = get_grade_id(cell).partition(f"{task}_")[2].replace("_", " ")
        points = f"{0 if errors else max_points:g} of {max_points:g}"
        lines.append(f"Task {task.removeprefix('task')}, {part}: {points}. {textwrap.shorten(reason, 300)}")
    return lines


def is_code(line: str) -> bool:
    """Whether `line` is more than an assertion's message."""
    return not line.startswith('"')


def describe_error(error: NotebookNode) -> str:
    if error.ename == "NotImplementedError":
        return "The task is not implemented."
    if error.ename in ("NotFinished", "CellTimeoutError", "KeyboardInterrupt"):
        return "The test did not finish: the time ran out, or the kernel died."
    lines = [line for line in error.evalue.splitlines() if line.strip() and not NUMPY_HEADER.match(line)]
    if error.ename == "AssertionError":
        return lines[0] if lines else "A visible test failed. Run the cell to see which."
    return f"{error.ename}: {' '.join(lines[:1])}"
