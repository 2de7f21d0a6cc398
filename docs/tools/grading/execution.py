"""Run a merged notebook, with a separate timeout for each task, and compute its scores."""

import math
import tempfile
import time
from collections import defaultdict

import nbformat
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from nbgrader import preprocessors, utils

from grading.scope import isolate_test
from grading.submissions import get_task

STATUSES = ["ok", "cell timeout", "timeout", "kernel died"]  # a submission gets the last one that applies


class TaskExecutor(preprocessors.Execute):
    """Runs the code cells that have no `metadata.status`, and gives one to each cell that does not finish.

    Args:
        task_timeout: The seconds for all cells with the same `metadata.task`.
        cell_timeout: The seconds for one cell.
    """

    def __init__(self, task_timeout: int, cell_timeout: int) -> None:
        super().__init__(
            iopub_timeout=10,
            shutdown_kernel="immediate",
            store_widget_state=False,
            extra_arguments=["--IPKernelApp.log_level=ERROR"],
        )
        self.remaining_seconds: dict[str, float] = defaultdict(lambda: task_timeout)
        self.cell_timeout, self.cell_index = cell_timeout, 0

    def preprocess_cell(self, cell: NotebookNode, resources: dict, index: int) -> tuple[NotebookNode, dict]:
        self.cell_index, task = index, cell.metadata.task
        if self.remaining_seconds[task] <= 0:
            mark_unfinished([cell], "timeout")
        if "status" not in cell.metadata:
            self.timeout = min(self.cell_timeout, math.ceil(self.remaining_seconds[task]))
            start_time = time.monotonic()
            source = cell.source
            if utils.is_grade(cell):
                cell.source = isolate_test(cell, self.nb.cells[:index])
            try:
                super().preprocess_cell(cell, resources, index)
            finally:
                cell.source = source
            self.remaining_seconds[task] -= time.monotonic() - start_time
            if any(output.get("ename") == "CellTimeoutError" for output in cell.get("outputs", [])):
                mark_unfinished([cell], "cell timeout" if self.timeout == self.cell_timeout else "timeout")
        return cell, resources


def mark_unfinished(cells: list[NotebookNode], status: str) -> None:
    """Give `status` and an error to each code cell that has no status. A test with no error would pass."""
    for cell in cells:
        if cell.cell_type == "code" and "status" not in cell.metadata:
            cell.metadata.status = status
            error = nbformat.v4.new_output("error", ename="NotFinished", evalue=status, traceback=[status])
            cell.outputs.append(error)


def execute_notebook(notebook: NotebookNode, task_timeout: int, cell_timeout: int) -> str:
    """Run a result of `merge_answers` in place, and return its status.

    If a cell kills the kernel or ignores its interrupt, the rest of its task fails. A new kernel then runs
    the notebook from the top, without the cells that did not finish.
    """
    while True:
        executor = TaskExecutor(task_timeout, cell_timeout)
        try:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
                executor.preprocess(notebook, {"metadata": {"path": directory}})
            return max((cell.metadata.get("status", "ok") for cell in notebook.cells), key=STATUSES.index)
        except Exception as error:
            cells = notebook.cells[executor.cell_index :]
            is_cell_running = cells[0].cell_type == "code" and "status" not in cells[0].metadata
            if not (is_cell_running and isinstance(error, DeadKernelError | TimeoutError)):
                mark_unfinished(cells, status := f"grader error: {error!r}")
                return status
            task_cells = [cell for cell in cells if cell.metadata.task == cells[0].metadata.task]
            mark_unfinished(task_cells, "timeout" if isinstance(error, TimeoutError) else "kernel died")


def list_errors(cell: NotebookNode) -> list[NotebookNode]:
    """nbgrader also fails a cell that writes to stderr, but a warning is not a wrong answer."""
    return [output for output in cell.outputs if output.output_type == "error"]


def compute_scores(notebook: NotebookNode) -> dict[str, float]:
    """Return the score, the maximum score and each task's score of an executed notebook."""
    scores: dict[str, float] = defaultdict(int)
    for cell in filter(utils.is_grade, notebook.cells):
        score, max_score = utils.determine_grade(NotebookNode(cell | {"outputs": list_errors(cell)}))
        scores[get_task(cell)] += score
        scores["score"] += score
        scores["max_score"] += max_score
    return dict(scores)
