"""Run a test cell in its own scope, so that neither it nor a student's names can change the other."""

import ast

from nbformat import NotebookNode
from nbgrader import utils

from grading.flags import parse_cell

# The scope is a copy of the kernel's names. It loses those that hide a builtin, and then gets the
# assignment's own imports again. A student's functions still see the kernel's names.
TEMPLATE = """
(lambda builtins, names: builtins.exec(
    builtins.compile({code!r}, "<test>", "exec"),
    {{name: value for name, value in names.items() if name not in builtins.vars(builtins)}},
))(__builtin__, __builtin__.globals())
"""
IMPORT_TYPES = ast.Import | ast.ImportFrom


def isolate_test(cell: NotebookNode, earlier_cells: list[NotebookNode]) -> str:
    """Return code that runs the test `cell` in a new scope."""
    imports = []
    for earlier_cell in earlier_cells:
        is_provided = not earlier_cell.metadata.get("is_submitted") and not utils.is_grade(earlier_cell)
        if earlier_cell.cell_type == "code" and is_provided:
            statements = parse_cell(earlier_cell.source).body
            imports += [ast.unparse(node) for node in statements if isinstance(node, IMPORT_TYPES)]
    return TEMPLATE.format(code="\n".join([*imports, cell.source]))
