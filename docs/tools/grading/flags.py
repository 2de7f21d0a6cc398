"""Find what a teacher should read in a submission: a repeated solution, or a stub after an answer."""

import ast
import re

from IPython.core.inputtransformer2 import TransformerManager
from nbformat import NotebookNode
from nbgrader import utils

from grading.submissions import get_task, get_written_answer

# Independent answers to a short task can be equal. These are the shortest solutions that count as copied.
MIN_VERBATIM_TOKENS = 60
MIN_RENAMED_TOKENS = 100
PHRASE_LENGTH = 5  # words
MIN_PHRASE_FRACTION = 0.5  # of the sample answer's phrases
SOLUTION_REGION = re.compile(r"(?s)# BEGIN SOLUTION.*?# END SOLUTION")


def find_flags(source: NotebookNode, notebook: NotebookNode) -> list[str]:
    """Return the flags of `notebook`, which is the result of `merge_answers` for the assignment `source`."""
    cells = [c for c in notebook.cells if c.cell_type == "code" and c.metadata.get("is_submitted")]
    flags = []
    for solution in filter(utils.is_solution, source.cells):
        if solution.cell_type != "code":
            if repeats_text(get_written_answer(notebook), solution.source):
                flags.append("written answer repeats the sample")
            continue
        task, code = get_task(solution), [cell.source for cell in cells]
        has_marker = any(SOLUTION_REGION.search(c.source) for c in cells if c.metadata.task == task)
        if has_marker or repeats_code(code, solution.source):  # the students' copies have no such region
            flags.append(f"{task} repeats the solution")
        if has_stub_after_answer(code, solution.source):
            flags.append(f"{task} is redefined by a stub")
    return flags


def parse_cell(code: str) -> ast.Module:
    """Parse a cell, which may contain IPython's magics. Invalid code gives an empty module."""
    try:
        return ast.parse(TransformerManager().transform_cell(code))
    except (SyntaxError, ValueError, RecursionError):
        return ast.parse("")


def normalize_lines(code: str, ignore_names: bool) -> set[str]:
    """Return the lines of `code` in a canonical format. With `ignore_names`, each variable becomes `_`."""
    tree = parse_cell(code)
    if ignore_names:
        names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
        variables = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        variables |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        for node in names:
            node.id = "_" if node.id in variables else node.id
    return {line.strip() for line in ast.unparse(tree).splitlines()}


def repeats_code(cells: list[str], solution: str) -> bool:
    """Return whether `cells` contain every line that the students' copy of the cell `solution` omits."""
    stub = SOLUTION_REGION.sub("raise NotImplementedError()", solution)
    for ignore_names, min_token_count in [(False, MIN_VERBATIM_TOKENS), (True, MIN_RENAMED_TOKENS)]:
        solution_lines = normalize_lines(solution, ignore_names) - normalize_lines(stub, ignore_names)
        submitted_lines = {line for cell in cells for line in normalize_lines(cell, ignore_names)}
        token_count = len(re.findall(r"\w+|\S", " ".join(solution_lines)))
        if token_count >= min_token_count and solution_lines <= submitted_lines:
            return True
    return False


def repeats_text(answer: str, sample: str) -> bool:
    """Return whether `answer` contains MIN_PHRASE_FRACTION of the phrases of `sample`."""

    def collect_phrases(text: str) -> set[tuple[str, ...]]:
        words = re.findall(r"\w+", text.casefold())
        return {tuple(words[i : i + PHRASE_LENGTH]) for i in range(len(words) - PHRASE_LENGTH + 1)}

    phrases = collect_phrases(sample)
    return len(phrases & collect_phrases(answer)) >= max(MIN_PHRASE_FRACTION * len(phrases), 1)


def has_stub_after_answer(cells: list[str], solution: str) -> bool:
    """Return whether a name of `solution` is implemented in `cells`, and is last defined as a stub."""

    def list_definitions(code: str) -> list[ast.FunctionDef | ast.ClassDef]:
        return [node for node in parse_cell(code).body if isinstance(node, ast.FunctionDef | ast.ClassDef)]

    definitions = [node for cell in cells for node in list_definitions(cell)]
    for name in (node.name for node in list_definitions(solution)):
        is_stub = ["raise NotImplementedError" in ast.unparse(n) for n in definitions if n.name == name]
        if not all(is_stub) and is_stub[-1]:
            return True
    return False
