"""Build the students' copies of the assignments, or grade a directory of submissions into a CSV."""

import argparse
import csv
import logging
import os
import re
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
from nbformat import NotebookNode

try:
    from grading.execution import compute_scores, execute_notebook
    from grading.feedback import format_feedback
    from grading.flags import find_flags
    from grading.submissions import Submission, find_submissions, get_written_answer, merge_answers
    from nbgrader import preprocessors
except ModuleNotFoundError as error:
    sys.exit(f'{error}. Install the grading extra: pip install -e ".[grading]"')

LESSON_DIRECTORY = Path(__file__).resolve().parents[2] / "notebooks"
SOURCE_DIRECTORY = LESSON_DIRECTORY / "assignments"
REPO_LINE = re.compile(r"(?m)^REPO = .*")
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
    for name, source in read_sources().items():
        path = output_directory / f"{name}.ipynb"
        nbformat.write(create_student_copy(source, LESSON_DIRECTORY), path)
        print(path)


def create_student_copy(notebook: NotebookNode, lesson_directory: Path) -> NotebookNode:
    first_lesson = nbformat.read(min(lesson_directory.glob("*.ipynb")), 4)
    # The lesson has the address that `make colab` wrote. Its other fields may name the teacher's data.
    address_line = REPO_LINE.search(first_lesson.cells[1].source)[0]
    notebook.cells[1].source = REPO_LINE.sub(lambda _: address_line, notebook.cells[1].source)
    for preprocessor in RELEASE_PREPROCESSORS:
        notebook, _ = preprocessor().preprocess(notebook, {})
    return notebook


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
    preprocessors.LimitOutput().preprocess(notebook, {})
    path = output_directory / "notebooks" / file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(nbformat.writes(notebook), "utf-8", errors="replace")
    return row


def describe_result(submission: Submission, row: Row) -> str:
    """Return the feedback on one graded submission."""
    if submission.notebook is None:
        return f"{submission.file.name}: 0 points. It could not be graded ({submission.error}).\n"
    heading = (
        f"{submission.assignment} ({submission.file.name}): {row['score']:g} of {row['max_score']:g} points"
    )
    return "\n".join([heading, "", *format_feedback(submission.notebook), ""])


def move_earlier_results(output_directory: Path, submissions: list[Submission]) -> None:
    """Move what this run would replace to `earlier`, as a teacher may have edited it."""
    names = ["grades.csv", "feedback", *(Path("notebooks", submission.file) for submission in submissions)]
    existing_names = [name for name in names if (output_directory / name).exists()]
    backup_directory = output_directory / "earlier" / time.strftime("%Y-%m-%d_%H-%M-%S")
    for name in existing_names:
        (backup_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (output_directory / name).rename(backup_directory / name)
    if existing_names:
        print(f"The earlier results are now in {backup_directory}.")


def escape_text(text: str) -> str:
    """Add an apostrophe wherever a spreadsheet might read a formula, a number or a date."""
    text = " ".join(text.split())
    text = re.sub(r';(?=[ "]*[=+\-@])', ";'", text)  # some locales split a line at semicolons
    return f"'{text}" if text and not text[0].isalpha() else text


def grade_submissions(
    directory: Path, output_directory: Path, timeout: int, cell_timeout: int, jobs: int
) -> None:
    """Write grades.csv and a feedback file for each student in `output_directory`, a row at a time."""
    if not directory.is_dir():
        sys.exit(f"{directory} is not a directory. Extract the submissions into one, and give its path.")
    input_path, output_path = directory.resolve(), output_directory.resolve()
    if output_path.is_relative_to(input_path) or any(
        input_path.is_relative_to(output_path / name) for name in ("notebooks", "feedback")
    ):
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
        move_earlier_results(output_directory, submissions)
        feedback_directory = output_directory / "feedback"
        feedback_directory.mkdir()
        feedback = defaultdict(list)  # by student
        with csv_path.open("w", encoding="utf-8-sig", errors="replace", newline="", buffering=1) as file:
            writer = csv.DictWriter(file, COLUMNS, quoting=csv.QUOTE_NONNUMERIC)
            writer.writeheader()
            rows = pool.map(
                lambda s: grade_submission(s, sources, output_directory, timeout, cell_timeout), submissions
            )
            for submission, row in zip(submissions, rows, strict=True):
                feedback[submission.student].append(describe_result(submission, row))
                feedback_path = feedback_directory / f"{submission.student}.txt"
                feedback_path.write_text("\n".join(feedback[submission.student]), "utf-8", errors="replace")
                writer.writerow({key: escape_text(x) if isinstance(x, str) else x for key, x in row.items()})
                flags = f" ({row['flags']})" if row.get("flags") else ""
                print(f"{row['file']!r}: {row['score']:g} points, {row['status']}{flags}", flush=True)
    print(f"The grades are in {csv_path}, and a file to return to each student is in {feedback_directory}.")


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
