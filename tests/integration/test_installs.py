"""Install the committed course in fresh environments outside the checkout. Each needs several GB."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(tmp_path):
    def run_command(*command, check=True):
        return subprocess.run(command, cwd=tmp_path, check=check, stderr=subprocess.PIPE, text=True)

    run_command("git", "clone", ROOT, "clone")
    yield run_command
    shutil.rmtree(tmp_path / "env", ignore_errors=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_trains_evaluates_and_predicts(source, run, tiny_directory, astronaut, tmp_path):
    run(sys.executable, "-m", "venv", "env")
    python = tmp_path / "env/bin/python"
    run(python, "-m", "pip", "wheel", "-q", "--no-deps", "./clone")
    run(
        python,
        "-m",
        "pip",
        "install",
        "-q",
        next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}",
    )
    shutil.rmtree(tmp_path / "clone")
    astronaut[0].save(tmp_path / "été.jpg")

    # An encoding left to the platform, as on Windows, is an error here.
    amsa = [python, "-X", "warn_default_encoding", "-W", "error::EncodingWarning:amsa_lib", "-m", "amsa_lib"]
    run(*amsa, "train", "--data", tiny_directory, "--preset", "frozen", "--out", "run")
    run(*amsa, "evaluate", "run", "--data", tiny_directory)
    run(*amsa, "predict", "starter", "été.jpg", "--box", *map(str, astronaut[1]), "--out", "out")
    assert "été.jpg" in (tmp_path / "out/predictions.csv").read_text("utf-8")
    run(
        python,
        "-c",
        "from amsa_lib.course import lesson; lesson.load_results('models'), lesson.show_diagram('model', '')",
    )
    run(*amsa, "predict", "clip", "été.jpg", "--out", "without_open_clip")
    assert "[detect]" in run(*amsa, "predict", "clip", "été.mp4", "--out", "video", check=False).stderr


def test_conda_environment_runs_a_lesson(run, tmp_path):
    run("micromamba", "create", "-qy", "-p", tmp_path / "env", "-f", tmp_path / "clone/environment.yml")
    lesson = "clone/notebooks/00_quickstart.ipynb"
    run("micromamba", "run", "-p", tmp_path / "env", "jupyter", "execute", "--output=done", lesson)
    assert "widget-view" in (tmp_path / "clone/notebooks/done.ipynb").read_text("utf-8")
