"""The assignments in notebooks/assignments, and the commands of docs/tools/assignments.py."""

import ast
import copy
import csv
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell

ROOT = Path(__file__).parents[2]
TOOL = Path("docs/tools/assignments.py")
SOURCES = {path.stem: nbformat.read(path, 4) for path in sorted(ROOT.glob("notebooks/assignments/*.ipynb"))}
SHORT_NAME = "assignment_1_short_tasks"
SAMPLE_ANSWER = (
    "Raw agreement is high for a rare category because nearly everyone agrees that it is absent. "
    "Kappa subtracts the agreement that chance alone would give, so it stays low."
)
WRONG_ANSWERS = [  # assignment, task, a part of the solution, and its replacement
    (1, 1, "axis=1) >= 2", "axis=1) >= 1"),
    (1, 1, "positives.sum() / totals.sum()", "positives.sum() / votes.size"),
    (1, 2, "pixels[:, 1:] > pixels[:, :-1]", "np.diff(pixels) > 0"),
    (1, 2, "<= max_distance", "< max_distance"),
    (1, 3, "[[a, -b, shift_x], [b, a, shift_y]]", "[[a, b, shift_x], [-b, a, shift_y]]"),
    (1, 3, "len(np.unique(source, axis=0))", "len(source)"),
    (1, 4, "(size - new_size) // 2", "(size - new_size + 1) // 2"),
    (1, 4, "np.tile(offset, 2)", "[0, offset[1]] * 2"),
    (1, 5, "ious[:, matches[index]] = -1", "pass"),
    (1, 5, ">= iou_threshold", "> iou_threshold"),
    (2, 1, " / len(self.query) ** 0.5", ""),
    (2, 1, "-torch.inf", "-100"),
    (2, 2, "has_face | has_face", "has_face & has_face"),
    (2, 2, "torch.where(values.isnan(), other,", "torch.where(values.isnan(), values,"),
    (2, 3, 'group["lr"] * group["weight_decay"]', 'group["weight_decay"]'),
    (2, 3, 'group["lr"]', 'self.defaults["lr"]'),
    (2, 4, "copy.deepcopy(self.model.state_dict())", "self.model.state_dict()"),
    (2, 4, " + self.min_delta", ""),
    (2, 5, "(step + 0.5) / step_count", "step / (step_count - 1)"),
    (2, 5, "torch.enable_grad()", "torch.set_grad_enabled(torch.is_grad_enabled())"),
    (3, 1, "logits - logits.max(axis=1, keepdims=True)", "logits"),
    (3, 1, " / np.linalg.norm(queries, axis=1, keepdims=True)", ""),
    (3, 2, 'side="right"', 'side="left"'),
    (3, 2, "return np.nan", "return 0.5"),
    (3, 3, "scores[1:] != scores[:-1]", "scores[1:] <= scores[:-1]"),
    (3, 3, "f1.argmax()", "len(f1) - 1 - f1[::-1].argmax()"),
    (3, 4, "while blocks", "if blocks"),
    (3, 4, "[label_sum, count, 1]", "[label_sum / count, 1, 1]"),
    (3, 5, "logits.T", "logits"),
    (3, 5, "/ temperature", "/ torch.as_tensor(temperature).detach()"),
    (4, 1, "means - means[0]", "means"),
    (4, 1, "directions[singular_values >= 1e-8]", "directions[:-1]"),
    (4, 2, "group_losses.detach()", "group_losses"),
    (4, 2, ".clamp(min=1)", ""),
    (4, 3, "noise == noise.amax(dim=1, keepdim=True)", "torch.arange(len(features)) == 0"),
    (4, 3, "noise >= self.probability", "noise < self.probability"),
    (4, 4, "rng.permutation(len(x))", "rng.integers(0, len(x), len(x))"),
    (4, 4, "rng.permutation", "np.random.default_rng(seed).permutation"),
    (4, 5, "(is_extreme.sum() + 1) / (resample_count + 1)", "is_extreme.mean()"),
    (4, 5, "np.abs(signs @ sums)", "signs @ sums"),
]


def get_cell(notebook, cell_id):
    return next(cell for cell in notebook.cells if cell.id == cell_id)


def write_notebook(path, notebook):
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, path)


def run_tool(*arguments, root=ROOT):
    """Run with an AMSA_DATA that does not exist and a Mac's AMSA_DEVICE, which grading must ignore."""
    environment = os.environ | {"AMSA_DATA": str(root / "missing"), "AMSA_DEVICE": "mps"}
    command = [sys.executable, root / TOOL, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)


def grade_directory(directory, *options, root=ROOT):
    """Return the CSV's rows for `directory / "submissions"`."""
    result = run_tool("grade", directory / "submissions", "--out", directory, "--jobs=2", *options, root=root)
    assert result.returncode == 0, result.stderr
    with (directory / "grades.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def copy_tool(root, source):
    """Create a course in `root` whose only assignment is `source`."""
    shutil.copytree((ROOT / TOOL).parent, (root / TOOL).parent)
    write_notebook(root / "notebooks" / "assignments" / f"{SHORT_NAME}.ipynb", source)


def create_short_assignment(**sources):
    """Return an assignment of five trivial tasks. `sources` replaces the text of cells, by their names."""
    cells = {"title": "# Short tasks", "setup": "import os"}
    for number in range(1, 6):
        cells |= {
            f"statement{number}": f"Return {number}.",
            f"task{number}_answer": f"def get_{number}():\n    return {number}",
            f"task{number}_main": f"assert get_{number}() == {number}",
            f"task{number}_edge_cases": f"assert get_{number}() and os.environ['AMSA_DEVICE'] == 'cpu'",
        }
    notebook = nbformat.v4.new_notebook()
    for name, source in (cells | {"written_answer": SAMPLE_ANSWER} | sources).items():
        points = {"main": 12, "cases": 8}.get(name.split("_")[-1], 0)
        metadata = {"grade_id": f"a1_{name}", "solution": "answer" in name, "grade": points > 0}
        create_cell = new_code_cell if re.match("setup|task", name) else new_markdown_cell
        notebook.cells.append(
            create_cell(source, id=f"a1_{name}", metadata={"nbgrader": metadata | {"points": points}})
        )
    return notebook


def insert_cells(notebook, previous_id, *sources):
    index = notebook.cells.index(get_cell(notebook, previous_id)) + 1
    notebook.cells[index:index] = map(new_code_cell, sources)


@pytest.fixture
def grading(monkeypatch):
    """The package docs/tools/grading."""
    monkeypatch.syspath_prepend((ROOT / TOOL).parent)
    import_module("grading.flags")
    return import_module("grading")


@pytest.fixture(scope="module")
def student_copies(tmp_path_factory):
    directory = tmp_path_factory.mktemp("copies")
    assert run_tool("build", "--out", directory).returncode == 0
    return {path.stem: nbformat.read(path, 4) for path in directory.iterdir()}


@pytest.fixture(scope="module")
def graded_directory(student_copies, tmp_path_factory):
    directory = tmp_path_factory.mktemp("grades")
    for index, (name, source) in enumerate(SOURCES.items()):
        notebook = copy.deepcopy(student_copies[name])
        write_notebook(directory / "submissions" / f"blank_{name}.ipynb", notebook)
        for cell in notebook.cells:
            if cell.metadata.nbgrader.solution:
                cell.source = get_cell(source, cell.id).source
        write_notebook(directory / "submissions" / "solution" / f"Untitled ({index}).ipynb", notebook)
    return directory, grade_directory(directory)


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """The row of each student in a class of irregular submissions to the short assignment."""
    root = tmp_path_factory.mktemp("course")
    copy_tool(root, create_short_assignment())
    directory = root / "submissions"
    submissions = {}

    def create_submission(file, **sources):
        submissions[file] = create_short_assignment(**{"written_answer": "Chance explains it."} | sources)
        return submissions[file]

    notebook = create_submission("loop.ipynb", task1_answer="def get_1():\n    while True:\n        pass")
    insert_cells(notebook, "a1_task1_answer", "get_1()", "get_1()")
    insert_cells(create_submission("slow_cell.ipynb"), "a1_task1_answer", "import time\ntime.sleep(600)")
    ignore_interrupts = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n"
    create_submission("uninterruptible.ipynb", task2_answer=ignore_interrupts + "while True:\n    pass")
    notebook = create_submission(
        "killed.ipynb", task2_answer="os.kill(os.getpid(), 9)", task3_answer="get_3 = lambda: THREE"
    )
    insert_cells(notebook, "a1_task1_answer", "THREE = 3")
    insert_cells(create_submission("killed_early.ipynb"), "a1_title", "import os\nos.kill(os.getpid(), 9)")

    wrong_answers = {"task1_answer": "", "task2_answer": "def get_2():\n    return 0"}
    notebook = create_submission("edited.ipynb", **wrong_answers, task1_main="pass", task1_edge_cases="8")
    get_cell(notebook, "a1_task3_main").metadata.nbgrader.points = 1000
    get_cell(notebook, "a1_task2_main").metadata.tags = ["skip-execution"]
    notebook.cells.remove(get_cell(notebook, "a1_task2_edge_cases"))

    answer = "def get_1():\n    warnings.warn('Slow')\n    return 1"
    notebook = create_submission("zoe.ipynb", setup="raise OSError", task1_answer=answer)
    insert_cells(notebook, "a1_setup", "import warnings")
    notebook.cells.remove(get_cell(notebook, "a1_task2_main"))
    notebook.metadata.kernelspec = {"name": "missing", "display_name": "Missing"}
    for cell in notebook.cells:
        cell.metadata = {}

    notebook = create_submission("Lovelace_Ada_12345_assignment 1 (1).ipynb")
    insert_cells(notebook, "a1_task2_answer", "def get_2():\n    raise NotImplementedError()")
    create_submission(f"=1+1_{SHORT_NAME}.ipynb", written_answer='- First, "a";=2+2\n- Second')
    for file in ["week 1/final.ipynb.txt", ".ipynb_checkpoints/a.ipynb"]:
        create_submission(f"Zoë Ng [7]/{file}")
    create_submission("__MACOSX/a.ipynb")
    for file, notebook in submissions.items():
        write_notebook(directory / file, notebook)

    cells = [cell | {"metadata": {"id": cell.id}} for cell in create_short_assignment().cells]
    cells = [{key: value for key, value in cell.items() if key != "id"} for cell in cells]
    colab_notebook = {"nbformat": 4, "nbformat_minor": 0, "metadata": {}, "cells": cells}
    (directory / "colab.ipynb").write_text(json.dumps(colab_notebook))
    (directory / "invalid.ipynb").write_text('{"cells": [')
    (directory / "array.ipynb").write_text("[]")
    (directory / "report.pdf").write_bytes(b"%PDF")
    write_notebook(directory / "other.ipynb", nbformat.v4.new_notebook(cells=[new_code_cell("1")]))
    for name in ("empty", "007"):
        (directory / name).mkdir()

    rows = grade_directory(root, "--cell-timeout=3", "--timeout=6", root=root)
    assert len(rows) == len({row["student"] for row in rows}) == 17
    return {row["student"]: row for row in rows}


def test_student_copies_hold_no_solution_or_hidden_test(student_copies):
    assert len(SOURCES) == 4 and student_copies.keys() == SOURCES.keys()
    for name, source in SOURCES.items():
        for cell, student_cell in zip(source.cells, student_copies[name].cells, strict=True):
            assert not cell.get("outputs") and not re.search("BEGIN|END", student_cell.source)
            if cell.id.endswith("written_answer"):
                assert student_cell.source == "YOUR ANSWER HERE"
            elif cell.metadata.nbgrader.solution or cell.metadata.nbgrader.grade:
                regions = re.findall(r"(?s)# BEGIN [A-Z ]+\n(.*?)\n\s*# END", cell.source)
                assert regions and not any(region in student_cell.source for region in regions)


def test_assignments_start_with_the_lessons_setup_cell(student_copies):
    expected = nbformat.read(min(ROOT.glob("notebooks/*.ipynb")), 4).cells[1].source
    for name, source in SOURCES.items():
        assert student_copies[name].cells[1].source == expected
        assert source.cells[1].source == re.sub(r'(?m)^REPO = ".*?"', 'REPO = ""', expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("number", "task", "old", "new"), WRONG_ANSWERS)
def test_wrong_answer_loses_points(number, task, old, new):
    cells = {cell.id.partition("_")[2]: cell.source for cell in list(SOURCES.values())[number - 1].cells}
    solution, tests = (
        cells[f"task{task}_answer"],
        [cells[f"task{task}_main"], cells[f"task{task}_edge_cases"]],
    )
    assert old in solution
    with pytest.raises((AssertionError, KeyError, RuntimeError, ValueError, ZeroDivisionError)):
        for test in tests:
            exec("\n".join([cells["imports"], solution.replace(old, new), test]), {})


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", SOURCES)
def test_each_test_cell_needs_only_its_solution_and_explains_its_hidden_assertions(name):
    cells = {cell.id.partition("_")[2]: cell.source for cell in SOURCES[name].cells}
    for task, part in itertools.product(range(1, 6), ["main", "edge_cases"]):
        test = cells[f"task{task}_{part}"]
        exec("\n".join([cells["imports"], cells[f"task{task}_answer"], test]), {})
        for node in ast.walk(ast.parse(test.partition("# BEGIN HIDDEN TESTS")[2])):
            if isinstance(node, ast.Assert):
                assert node.msg, ast.unparse(node)
            elif isinstance(node, ast.Call) and ast.unparse(node.func).startswith("assert_"):
                assert {"msg", "err_msg"} & {keyword.arg for keyword in node.keywords}, ast.unparse(node)


def test_feedback_has_points_and_reasons_and_no_hidden_test(graded_directory):
    directory = graded_directory[0] / "feedback"
    solved, blank = ((directory / f"{name}.txt").read_text("utf-8") for name in ("solution", "blank"))
    assert solved.count("12 of 12. Passed.") == solved.count("8 of 8. Passed.") == 20
    assert blank.count("0 of 100 points") == 4 and blank.count("The task is not implemented.") == 40


def test_tests_and_answers_cannot_change_each_other_and_regrading_loses_nothing(tmp_path):
    hidden_line = "assert get_4() == helper, 'Return the task number.'"
    source = create_short_assignment(
        setup="import os\nimport numpy as np",
        task1_main="helper = 7\nassert get_1() == 1",
        task2_main="assert np.sum(max([get_2()])) == 2",
        task3_main="np.testing.assert_allclose(get_3(), 3, err_msg='That is not three.')",
        task4_main=f"helper = 4\n# BEGIN HIDDEN TESTS\n{hidden_line}\n# END HIDDEN TESTS",
    )
    copy_tool(tmp_path, source)
    answers = {
        "task1_answer": "def helper():\n    return 1\n\ndef get_1():\n    return helper()",
        "task2_answer": "np = max = exec = globals = None\n\ndef get_2():\n    return 2",
        "task3_answer": "def get_3():\n    return 30",
        "task4_answer": "def get_4():\n    return 40",
        "task5_answer": f"def get_5():\n    raise ValueError({hidden_line!r})",
    }
    write_notebook(tmp_path / "submissions/ada.ipynb", create_short_assignment(**answers))
    (tmp_path / "grades.csv").write_text("edited by the teacher")
    [row] = grade_directory(tmp_path, root=tmp_path)
    assert [float(row[f"task{number}"]) for number in range(1, 6)] == [20, 20, 8, 8, 0]
    feedback = (tmp_path / "feedback/ada.txt").read_text("utf-8")
    assert "Task 3, main: 0 of 12. That is not three." in feedback and hidden_line not in feedback
    assert "Task 4, main: 0 of 12. Return the task number." in feedback
    assert next(tmp_path.glob("earlier/*/grades.csv")).read_text() == "edited by the teacher"


@pytest.mark.parametrize(("student", "score"), [("solution", 100), ("blank", 0)])
def test_solutions_get_full_marks_and_blanks_get_none(graded_directory, student, score):
    rows = [row for row in graded_directory[1] if row["student"] == student]
    assert [row["assignment"] for row in rows] == list(SOURCES)
    for row in rows:
        assert (float(row["score"]), float(row["max_score"]), row["status"]) == (score, 100, "ok")
        assert [float(row[f"task{number}"]) for number in range(1, 6)] == [score / 5] * 5
        assert bool(row["written_answer"]) == (student == "solution")


def test_source_notebooks_are_flagged_and_blanks_are_not(graded_directory):
    flags = [f"task{number} repeats the solution" for number in range(1, 6)]
    expected = {"solution": ", ".join([*flags, "written answer repeats the sample"]), "blank": ""}
    assert all(row["flags"] == expected[row["student"]] for row in graded_directory[1])


def test_outputs_support_the_sample_written_answers(graded_directory):
    paths = graded_directory[0].glob("notebooks/solution/*.ipynb")
    cells = [cell for path in paths for cell in nbformat.read(path, 4).cells]
    text = "".join(output.get("text", "") for cell in cells for output in cell.get("outputs", []))

    def find_numbers(prefix):
        return [float(number) for number in re.findall(rf"{prefix} (\d\.\d+)", text)]

    assert find_numbers("raw agreement") == pytest.approx([0.9] * 3, abs=0.03)
    assert find_numbers("kappa")[0] > 0.7 and find_numbers("kappa")[-1] < 0.3
    assert 1 > find_numbers("recall")[0] > find_numbers("recall")[1]
    mean_loss, erasure, group_dro = find_numbers("data: accuracy")
    assert mean_loss > max(group_dro, erasure)
    mean_loss, erasure, group_dro = find_numbers("worst group")
    assert mean_loss < 0.5 and min(erasure, group_dro) > 0.65


def test_each_method_of_assignment_3_beats_its_baseline(graded_directory):
    notebook = nbformat.read(graded_directory[0] / "notebooks" / "solution" / "Untitled (2).ipynb", 4)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    text = "".join(output.get("text", "") for output in outputs)
    knn_aucs, prompt_aucs = (
        list(map(float, re.findall(rf"{name} ROC AUC (\d\.\d+)", text))) for name in ("mean", "prompt")
    )
    assert max(knn_aucs) > 0.75 and prompt_aucs[0] < 0.65 and prompt_aucs[-1] > 0.8
    f1_scores, brier_scores = (
        np.array(re.findall(r"<td>(.*?)</td>", output.data["text/html"]), float).reshape(3, -1).T
        for output in outputs
        if "text/html" in output.get("data", {})
    )
    always_positive, from_validation, from_test = f1_scores
    assert (always_positive < from_validation).all() and (from_validation <= from_test).all()
    constant, _, cubed, calibrated = brier_scores
    assert (calibrated < cubed - 0.05).all() and (calibrated < constant).all()


@pytest.mark.parametrize(
    ("student", "score", "status"),
    [
        ("loop", 80, "timeout"),
        ("slow_cell", 100, "cell timeout"),
        ("uninterruptible", 80, "timeout"),
        ("killed", 80, "kernel died"),
        ("killed_early", 80, "kernel died"),
        ("invalid", 0, "invalid notebook"),
        ("array", 0, "invalid notebook"),
        ("empty", 0, "no notebook"),
        ("report.pdf", 0, "no notebook"),
        ("other", 0, "not an assignment"),
        ("Zoë Ng [7]", 100, "ok"),
    ],
)
def test_broken_submission_does_not_stop_the_rest(rows, student, score, status):
    assert float(rows[student]["score"]) == score and rows[student]["status"].startswith(status)


def test_edited_and_deleted_tests_gain_nothing(rows):
    assert (float(rows["edited"]["score"]), float(rows["edited"]["max_score"])) == (60, 100)


def test_added_cells_warnings_and_lost_metadata_cost_nothing(rows):
    assert float(rows["zoe"]["score"]) == 100


def test_names_and_answers_stay_text_in_a_spreadsheet(rows):
    assert rows["'=1+1"]["written_answer"] == "'- First, \"a\";'=2+2 - Second"
    assert rows["'=1+1"]["file"].startswith("'=") and "'007" in rows


def test_stub_after_the_answer_is_flagged(rows):
    row = rows["Lovelace_Ada_12345"]
    assert (float(row["score"]), row["flags"]) == (80, "task2 is redefined by a stub")


def test_cells_are_identified_by_colab_metadata(rows):
    assert (float(rows["colab"]["score"]), rows["colab"]["written_answer"]) == (100, SAMPLE_ANSWER)


def test_grading_uses_the_cpu(rows):
    assert float(rows["Zoë Ng [7]"]["task1"]) == 20  # its edge cases assert AMSA_DEVICE=cpu


@pytest.mark.parametrize(
    ("filename", "expected"),
    [
        ("Lovelace_Ada_12345_assignment 1 (1).ipynb", "Lovelace_Ada_12345"),
        ("lovelace_4711_assignment_1_short_tasks-2.ipynb", "lovelace_4711"),
        ("Ada Lovelace_4711_assignsubmission_file_Assignment 1 Short Tasks.ipynb", "Ada Lovelace_4711"),
        ("Ada Lovelace - Copy of assignment_1_short_tasks.ipynb", "Ada Lovelace"),
        ("Assignment1_4711-Copy1.ipynb", "4711"),
        ("assignment_4711.ipynb", "assignment_4711"),
        ("lovelace-12.ipynb", "lovelace-12"),
        ("assignment_1_short_tasks (2).ipynb", "assignment_1_short_tasks (2)"),
    ],
)
def test_flat_filename_gives_the_student_name(grading, filename, expected):
    assert grading.submissions.parse_student_name(filename, [SHORT_NAME]) == expected


def find_flags(grading, solution, answer, written_answer="Chance explains it."):
    """Return the flags for `answer` to a task with `solution`. Both are the lines of a function's body."""
    source, submitted = (
        create_short_assignment(task1_answer="\n    ".join(["def get_1(x, y):", *lines]), written_answer=text)
        for lines, text in [
            (["# BEGIN SOLUTION", *solution, "# END SOLUTION"], SAMPLE_ANSWER),
            (answer, written_answer),
        ]
    )
    return grading.flags.find_flags(source, grading.submissions.merge_answers(source, submitted))


@pytest.mark.parametrize(
    ("line_count", "old", "new", "is_flagged"),
    [
        (1, "", "", False),
        (3, "", "", True),
        (3, ", axis=0)", ",axis = 0)  # my comment\n    print(x)", True),
        (3, "total", "result", False),
        (6, "total", "result", True),
        (6, " / 2", " * 0.5", False),
    ],
)
def test_repeated_solution_is_flagged_unless_it_is_short(grading, line_count, old, new, is_flagged):
    solution = [f"total = np.sum(x[y > {index}] / 2, axis=0)" for index in range(line_count)]
    solution.append("return total / len(x)")
    flags = find_flags(grading, solution, [line.replace(old, new) for line in solution])
    assert flags == ["task1 repeats the solution"] * is_flagged


@pytest.mark.parametrize(
    ("written_answer", "is_flagged"),
    [
        ("I think that " + SAMPLE_ANSWER.lower().replace("nearly", "almost"), True),
        (
            "Raw agreement is high for a rare category, as most votes are no. Kappa corrects for chance.",
            False,
        ),
        ("Kappa subtracts the agreement that chance gives.", False),
    ],
)
def test_repeated_sample_answer_is_flagged(grading, written_answer, is_flagged):
    flags = find_flags(grading, ["return 1"], ["return 1"], written_answer)
    assert flags == ["written answer repeats the sample"] * is_flagged


def test_stub_before_the_answer_is_not_flagged(grading):
    source, submitted = create_short_assignment(), create_short_assignment(written_answer="")
    insert_cells(submitted, "a1_statement1", "def get_1():\n    raise NotImplementedError()")
    assert grading.flags.find_flags(source, grading.submissions.merge_answers(source, submitted)) == []


def test_nothing_is_graded_if_the_solution_fails(tmp_path):
    notebook = create_short_assignment(setup="import missing_package")
    copy_tool(tmp_path, notebook)
    write_notebook(tmp_path / "submissions" / "ada.ipynb", notebook)
    result = run_tool("grade", tmp_path / "submissions", "--out", tmp_path, root=tmp_path)
    assert result.returncode == 1 and "missing_package" in result.stderr
    assert not (tmp_path / "grades.csv").exists()


def test_output_directory_cannot_overwrite_the_inputs(tmp_path):
    copy_tool(tmp_path, create_short_assignment())
    directory = tmp_path / "notebooks" / "assignments"
    assert "would overwrite" in run_tool("build", "--out", directory, root=tmp_path).stderr
    assert "overlaps" in run_tool("grade", directory, "--out", tmp_path, root=tmp_path).stderr
