"""Run every committed lesson with Colab's package versions. This needs micromamba, and downloads GBs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from test_publish import publish_and_push

ROOT = Path(__file__).parents[2]
COLAB_REQUIREMENTS = """
    torch==2.14.1 torchvision==0.29.1 numpy==2.4.6 pandas==2.2.3 pillow==11.3.0 timm==1.0.32
    transformers==5.24.1 huggingface_hub==1.33.0 ipywidgets==7.7.1 anywidget==0.9.21 ipython==7.34.0
    pydantic==2.14.4 matplotlib==3.10.0 scikit-learn==1.6.1 scikit-image==0.25.2 scipy==1.16.3
    traitlets==5.7.1 ipykernel<7 accelerate beautifulsoup4 opencv-python-headless
"""  # as of December 2026. Pillow is runtime 2026.10's. Those with no version get the latest
UPLOAD_CODE = """
import base64
import io

samples = lesson.load_sample_images()
explorer, file, replies = amsa.AttentionExplorer("clip", *samples["astronaut"]), io.BytesIO(), []
explorer.send = replies.append
samples["Grace Hopper"][0].save(file, "png")
file.seek(0)
requests = [
    ("chunk", {"upload": "1", "content": base64.b64encode(chunk).decode()})
    for chunk in iter(lambda: file.read(60_000), b"")
]
requests.append(("upload", {"upload": "1", "name": "me.png"}))
for index, (request_type, payload) in enumerate(requests):
    explorer._handle_request(explorer, {"id": index, "type": request_type, "payload": payload}, [])
assert replies[-1]["result"]["scene"]["personCount"] == 1 and "me.png" not in str(explorer.get_state())
"""


def list_versions(python):
    output = subprocess.check_output([python, "-m", "pip", "list", "--format=json"])
    return {package["name"]: package["version"] for package in json.loads(output)}


@pytest.fixture(scope="module")
def base_python():
    """A Python with Colab's preinstalled packages. It is cached in build/colab."""
    python = ROOT / "build/colab/bin/python"
    if not python.exists():
        command = ["micromamba", "create", "-qy", "-c", "conda-forge", "python=3.13", "pip"]
        subprocess.run([*command, "-p", python.parents[1]], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", *COLAB_REQUIREMENTS.split()], check=True)
    return python


def create_runtime(base_python, directory):
    """Create a venv on `base_python`. Return its interpreter, and a function that runs a notebook in it."""
    subprocess.run([base_python, "-m", "venv", "--system-site-packages", directory / "venv"], check=True)
    python = str(directory / "venv/bin/python")

    def run_notebook(notebook):
        client = NotebookClient(notebook)
        client.create_kernel_manager().kernel_spec.argv[0] = python
        return client.execute(cwd=directory, env=os.environ | {"PYTHONPATH": ""})

    return python, run_notebook


@pytest.fixture(scope="module")
def colab(base_python, tmp_path_factory):
    return create_runtime(base_python, tmp_path_factory.mktemp("content"))


@pytest.fixture(scope="module")
def edition(tmp_path_factory):
    """A clone of the published edition, whose notebooks install from its bare repository."""
    directory = tmp_path_factory.mktemp("published")
    publish_and_push(ROOT, directory / "class.git", directory / "edition")
    subprocess.run(["git", "clone", "-q", "class.git", "clone"], cwd=directory, check=True)
    return directory / "clone"


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("notebooks/*.ipynb")))
def test_lesson_runs_without_changing_installed_versions(name, base_python, colab, edition):
    (python, run_notebook), notebook = colab, nbformat.read(edition / "notebooks" / name, 4)
    notebook.cells += [nbformat.v4.new_code_cell(UPLOAD_CODE)] * name.startswith("00")
    outputs = [output for cell in run_notebook(notebook).cells for output in cell.get("outputs", [])]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
    before, after = list_versions(base_python), list_versions(python)
    assert "amsa-lib" in after.keys() - before.keys() and before.items() <= after.items()


def test_assignment_is_solved_and_graded(colab, edition, tmp_path):
    [path] = edition.glob("notebooks/assignments/assignment_1_*.ipynb")
    notebook, source = (nbformat.read(x, 4) for x in (path, ROOT / path.relative_to(edition)))
    for cell, source_cell in zip(notebook.cells, source.cells, strict=True):
        if cell.cell_type == "code" and cell.metadata.get("nbgrader", {}).get("solution"):
            cell.source = source_cell.source
    (tmp_path / "submissions/Ada").mkdir(parents=True)
    nbformat.write(colab[1](notebook), tmp_path / "submissions/Ada" / path.name)
    command = [sys.executable, ROOT / "docs/tools/assignments.py", "grade", "submissions", "--out=grades"]
    subprocess.run(command, cwd=tmp_path, check=True)
    [row] = pd.read_csv(tmp_path / "grades/grades.csv").itertuples()
    assert (row.student, row.score, row.status) == ("Ada", 100, "ok") and "solution" in row.flags


def test_setup_cell_reports_errors_and_accepts_an_archive(base_python, tmp_path):
    def run_setup_cell(repo):
        source = nbformat.read(ROOT / "notebooks/00_quickstart.ipynb", 4).cells[1].source
        cell = nbformat.v4.new_code_cell(source.replace('\nREPO = "', f'\nREPO = "{repo}"  # '))
        return run_notebook(nbformat.v4.new_notebook(cells=[cell])).cells[0].outputs

    _, run_notebook = create_runtime(base_python, tmp_path)
    for repo, message in [("", "Set REPO above"), ((tmp_path / "nowhere").as_uri(), "No module named")]:
        with pytest.raises(CellExecutionError, match=message):
            run_setup_cell(repo)
    subprocess.run(["git", "archive", "--prefix=course/", "-o", tmp_path / "my course.zip", "HEAD"], cwd=ROOT)
    assert "Data: the practice set" in "".join(x.get("text", "") for x in run_setup_cell("my course.zip"))
