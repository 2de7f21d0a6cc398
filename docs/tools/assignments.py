"""Build the students' copies of the assignments, or grade a directory of submissions into a CSV."""

import argparse
import csv
import logging
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
from nbformat import NotebookNode

try:
    from grading.execution import compute_scores, execute_notebook
    from grading.flags import find_flags
    from grading.submissions import Submission, find_submissions, get_written_answer, merge_answers
    from nbgrader import preprocessors
except ModuleNotFoundError as error:
    sys.exit(f'{error}. Install the grading extra: pip install -e ".[grading]"')

LESSON_DIRECTORY = Path(__file__).resolve().parents[2] / "notebooks"
SOURCE_DIRECTORY = LESSON_DIRECTORY / "assignments"
RELEASE_PREPROCESSORS = [
    preprocessors.LockCells,
    preprocessors.ClearSolutions,
    preprocessors.ClearHiddenTests,
    preprocessors.ClearOutput,
    preprocessors.ComputeChecksums,
    preprocessors.CheckCellMetadata,
]
# Every submission runs on the practice set and one CPU thread, whatever the teacher's environment.
KERNEL_ENVIRONMENT = {
    "AMSA_DATA": "",
    "AMSA_DEVICE": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "TQDM_DISABLE": "1",
}
SOLUTION_TIMEOUT = 1800  # seconds. A solution's first run downloads a backbone and fills the cache
TASK_COLUMNS = [f"task{number}" for number in range(1, 6)]
COLUMNS = ["student", "assignment", "score", "max_score", *TASK_COLUMNS]
COLUMNS += ["status", "flags", "written_answer", "file"]

type Row = dict[str, str | float]


def read_sources() -> dict[str, NotebookNode]:
    return {path.stem: nbformat.read(path, 4) for path in sorted(SOURCE_DIRECTORY.glob("*.ipynb"))}


def build_assignments(output_directory: Path) -> None:
    """Write each assignment without its solutions and hidden tests."""
    if output_directory.resolve() == SOURCE_DIRECTORY:
        sys.exit(f"--out={output_directory} would overwrite the sources. Choose another directory.")
    output_directory.mkdir(parents=True, exist_ok=True)
    setup_cell = nbformat.read(min(LESSON_DIRECTORY.glob("*.ipynb")), 4).cells[1]
    for name, notebook in read_sources().items():
        notebook.cells[1].source = setup_cell.source  # includes the URL that `make colab` wrote
        for preprocessor in RELEASE_PREPROCESSORS:
            notebook, _ = preprocessor().preprocess(notebook, {})
        nbformat.write(notebook, path := output_directory / f"{name}.ipynb")
        print(path)


def check_solution(name: str, source: NotebookNode) -> None:
    """Exit unless the solution gets full marks, so that a faulty installation costs no student points."""
    notebook = merge_answers(source, source)
    status = execute_notebook(notebook, SOLUTION_TIMEOUT, SOLUTION_TIMEOUT)
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if output.output_type == "error":
                sys.exit(
                    f"Nothing was graded: the solution of {name} fails in {cell.metadata.task} "
                    f"({status=}) with {output.ename}: {output.evalue}"
                )
    print(f"The solution of {name} gets full marks.", flush=True)


def grade_submission(
    submission: Submission,
    sources: dict[str, NotebookNode],
    output_directory: Path,
    timeout: int,
    cell_timeout: int,
) -> Row:
    """Run a submission, save the executed notebook under `output_directory`, and return its row."""
    student, file, assignment, notebook, error = submission
    row: Row = {"student": student, "assignment": assignment, "file": file.as_posix()}
    if notebook is None:
        return row | {"score": 0, "status": error}
    row["flags"] = ", ".join(find_flags(sources[assignment], notebook))
    row["written_answer"] = get_written_answer(notebook)
    row["status"] = execute_notebook(notebook, timeout, cell_timeout)
    row |= compute_scores(notebook)
    notebook, _ = preprocessors.LimitOutput().preprocess(notebook, {})
    path = output_directory / "notebooks" / file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(nbformat.writes(notebook), "utf-8", errors="replace")
    return row


def escape_text(text: str) -> str:
    """Add an apostrophe wherever a spreadsheet might read a formula, a number or a date."""
    text = " ".join(text.split())
    text = re.sub(r';(?=[ "]*[=+\-@])', ";'", text)  # some locales split a line at semicolons
    return f"'{text}" if text and not text[0].isalpha() else text


def grade_submissions(
    directory: Path, output_directory: Path, timeout: int, cell_timeout: int, jobs: int
) -> None:
    """Write grades.csv in `output_directory`, a row at a time."""
    if not directory.is_dir():
        sys.exit(f"{directory} is not a directory. Extract the submissions into one, and give its path.")
    input_path, output_path = directory.resolve(), output_directory.resolve()
    if output_path.is_relative_to(input_path) or input_path.is_relative_to(output_path / "notebooks"):
        sys.exit(
            f"--out={output_directory} overlaps the submissions in {directory}. Choose another directory."
        )
    sources = read_sources()
    submissions = find_submissions(directory, sources)
    if not submissions:
        sys.exit(f"{directory} holds no submissions.")
    os.environ.update(KERNEL_ENVIRONMENT)
    output_directory.mkdir(parents=True, exist_ok=True)
    csv_path = output_directory / "grades.csv"
    # In the main thread, nbclient would handle Ctrl+C by killing the kernel, and so fail that submission.
    with ThreadPoolExecutor(jobs) as pool:
        names = sorted({submission.assignment for submission in submissions} - {""})
        list(pool.map(lambda name: check_solution(name, sources[name]), names))
        with csv_path.open("w", encoding="utf-8-sig", errors="replace", newline="", buffering=1) as file:
            writer = csv.DictWriter(file, COLUMNS, quoting=csv.QUOTE_NONNUMERIC)
            writer.writeheader()
            for row in pool.map(
                lambda s: grade_submission(s, sources, output_directory, timeout, cell_timeout), submissions
            ):
                writer.writerow({key: escape_text(x) if isinstance(x, str) else x for key, x in row.items()})
                flags = f" ({row['flags']})" if row.get("flags") else ""
                print(f"{row['file']!r}: {row['score']:g} points, {row['status']}{flags}", flush=True)
    print(csv_path)


def parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    build = commands.add_parser("build", help="write the students' copies")
    build.add_argument("--out", type=Path, default="build/assignments", help="default: %(default)s")
    grade = commands.add_parser("grade", help="run the students' code, and write grades.csv")
    grade.add_argument("submissions", type=Path, help="holds a directory or a notebook for each student")
    grade.add_argument("--out", type=Path, default="build/grades", help="default: %(default)s")
    for option, default, description in [
        ("--timeout", 300, "seconds for each task of a submission"),
        ("--cell-timeout", 60, "seconds for a cell"),
        ("--jobs", 1, "submissions that run in parallel"),
    ]:
        grade.add_argument(
            option, type=parse_positive_integer, default=default, help=f"{description} ({default})"
        )
    args = parser.parse_args()
    if args.command == "build":
        build_assignments(args.out)
    else:
        logging.disable(logging.ERROR)  # each row's status reports what the libraries would log
        grade_submissions(args.submissions, args.out, args.timeout, args.cell_timeout, args.jobs)


if __name__ == "__main__":
    main()
