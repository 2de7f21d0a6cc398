"""Read an exercise from its notebook, and grade code against its check."""

import ast
import inspect
import linecache
import re
import textwrap
from functools import cache
from pathlib import Path
from typing import NamedTuple

import nbformat

from amsa_lib.course.checks import get_exercise, grade_answer

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


class NotebookExercise(NamedTuple):
    statement: str  # the Markdown cell before the stub
    stub: str
    solution: str  # the source that the lesson shows
    name: str  # of the function or class that is checked
    imports: str  # the import statements of the earlier cells


@cache
def read_exercise(exercise):
    cells = nbformat.read(next(NOTEBOOKS.glob(f"0{exercise[0]}_*.ipynb")), 4).cells
    [index] = [i for i, cell in enumerate(cells) if f'lesson.check_answer("{exercise}"' in cell.source]
    stub, _, call = cells[index].source.partition("lesson.check_answer")
    sources = [cell.source for cell in cells[2:index] if cell.cell_type == "code"]
    nodes = [node for source in sources for node in ast.parse(source).body]
    imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    solution = textwrap.dedent(inspect.getsource(get_exercise(exercise).solution))
    name = re.search(r'", (\w+)', call)[1]
    return NotebookExercise(
        cells[index - 1].source, stub, solution, name, "\n".join(["import amsa_lib as amsa", *imports])
    )


def grade_code(exercise, code):
    """Return the feedback on `code`, which defines the answer. It has only the notebook's imports."""
    *_, name, imports = read_exercise(exercise)
    source = f"{imports}\n{code}"
    linecache.cache["cell"] = len(source), None, source.splitlines(True), "cell"  # as IPython does
    exec(compile(source, "cell", "exec"), namespace := {"__name__": "__main__"})
    return grade_answer(exercise, namespace[name])


def grade_edit(exercise, old, new):
    """Return the feedback on the solution, with `old` replaced by `new`."""
    solution = read_exercise(exercise).solution
    assert old in solution
    return grade_code(exercise, solution.replace(old, new))
