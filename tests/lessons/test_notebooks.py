"""The stored notebooks: their exercises, their outputs and docs/tools/stamp.py."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
from lesson_utils import grade_code, read_exercise

from amsa_lib.course import lesson
from amsa_lib.course.checks import IncorrectAnswerError, assert_result

ROOT = Path(__file__).parents[2]
LESSONS = {path.name[:2]: nbformat.read(path, 4) for path in sorted(ROOT.glob("notebooks/*.ipynb"))}
EXERCISES = re.findall(
    r'check_answer\("(\d\.\d)"', "".join(c.source for n in LESSONS.values() for c in n.cells)
)


@pytest.mark.parametrize("exercise", EXERCISES)
def test_check_accepts_the_solution_and_rejects_the_stub(exercise):
    assert "is not implemented" in grade_code(exercise, read_exercise(exercise).stub)
    assert grade_code(exercise, read_exercise(exercise).solution) == "Correct."


@pytest.mark.parametrize("exercise", EXERCISES)
def test_exercise_states_its_difficulty_and_time(exercise):
    assert re.search(
        rf"Exercise {exercise}.*\((easy|medium|hard), \d+ minutes\)", read_exercise(exercise).statement
    )


def test_feedback_omits_the_expected_result():
    with pytest.raises(IncorrectAnswerError, match=r"^A hint\. For x = 1, the result 7 is incorrect\.$"):
        assert_result(7, 123, "x = 1", (7, "A hint."))


@pytest.mark.parametrize("number", LESSONS)
def test_stored_outputs_are_complete_and_contain_no_warning_path_or_emotic_data(number):
    notebook = LESSONS[number]
    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    outputs = [output for cell in code_cells for output in cell.outputs]
    assert [cell.execution_count for cell in code_cells] == list(range(1, len(code_cells) + 1))
    assert (
        "Data: the practice set" in code_cells[0].outputs[0].text and 'AMSA_DATA = ""' in code_cells[0].source
    )
    assert code_cells[0].source == LESSONS["00"].cells[1].source
    assert notebook.metadata.accelerator == "GPU" and "widgets" not in notebook.metadata
    assert len(nbformat.writes(notebook)) < 1.5e6

    for output in outputs:
        assert output.output_type != "error" and output.get("name") != "stderr"
        data = output.get("data", {})
        text = output.get("text", "") + "".join(
            data[mime_type] for mime_type in data if mime_type.startswith("text/")
        )
        text = re.sub(r"[A-Za-z0-9+/]{100,}", "", text)  # base64 data can contain any path by chance
        assert not re.search(
            r"Warning|\r|%\||/(home|root|tmp|work|Users)/|[A-Z]:\\|COCO_|frame_\w+\.jpg", text
        )
        assert not any("widget" in mime_type for mime_type in data)
        assert all(output.metadata[mime_type]["alt"] for mime_type in data if mime_type.startswith("image/"))

    widget_cells = [
        cell for cell in code_cells if re.search(r"(?m)^(amsa.AttentionExplorer|explore_\w+)\(", cell.source)
    ]
    assert all({"image/png", "image/jpeg"} & set(cell.outputs[-1].data) for cell in widget_cells)
    assert widget_cells or number in ("08", "09")


def test_all_sixteen_equations_appear():
    text = "".join(cell.source for notebook in LESSONS.values() for cell in notebook.cells)
    assert sorted(map(int, re.findall(r"\\tag\{(\d+)\}", text))) == list(range(1, 17))


def test_stamp_tool_writes_the_url_once_without_credentials(tmp_path):
    shutil.copytree(ROOT / "notebooks", tmp_path / "notebooks")
    shutil.copy(ROOT / "README.md", tmp_path)

    def run_stamp(remote):
        return subprocess.run([sys.executable, ROOT / "docs/tools/stamp.py", remote], cwd=tmp_path).returncode

    assert run_stamp("") != 0 and run_stamp("/a/directory") != 0
    assert (
        run_stamp("git@github.com:OWNER/OLD.git")
        == run_stamp("https://me:TOKEN@github.com/OWNER/NAME.git")
        == 0
    )
    readme = (tmp_path / "README.md").read_text(encoding="utf-8")
    assert (
        readme.count("github/OWNER/NAME/blob/main/notebooks/") == len(LESSONS) and "OWNER/OLD" not in readme
    )
    for path in tmp_path.glob("notebooks/*.ipynb"):
        title, setup = (cell.source for cell in nbformat.read(path, 4).cells[:2])
        assert title.count("Open in Colab") == 1 and f"OWNER/NAME/blob/main/notebooks/{path.name}" in title
        assert 'REPO = "https://github.com/OWNER/NAME"' in setup and "TOKEN" not in title + readme


def test_colab_mounts_drive_for_data_and_runs(tiny_directory, tmp_path, monkeypatch):
    def mount(mount_point):
        (Path(mount_point) / "MyDrive" / "emotic").mkdir(parents=True)
        shutil.make_archive(f"{mount_point}/MyDrive/emotic/all", "zip", tiny_directory)

    assert lesson.get_runs_directory() == Path("runs")
    monkeypatch.setattr(lesson, "DRIVE_DIRECTORY", tmp_path)
    for name in ("google.colab", "google.colab.drive"):
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(mount=mount))
    annotations = lesson.setup_notebook(tmp_path / "MyDrive" / "emotic")
    assert annotations["has_image"].all() and not Path(annotations["path"][0]).is_relative_to(tmp_path)
    assert lesson.get_runs_directory() == tmp_path / "MyDrive" / "amsa_runs"
