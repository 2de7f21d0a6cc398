"""What importing the package loads and changes. `lint-imports` checks the layers."""

import subprocess
import sys

import pytest

import amsa_lib as amsa

PRINT_MODULES = """
import contextlib, sys
from amsa_lib.__main__ import main
with contextlib.suppress(SystemExit):
    main(["train", "--set", "epochs=0", "--out", "unused"])
print(*sys.modules)
from amsa_lib import evaluate, grad_cam, predict, run_experiment, train
print(*sys.modules)
"""


def test_slow_libraries_are_imported_on_demand():
    output = subprocess.check_output([sys.executable, "-c", PRINT_MODULES], text=True)
    after_argument_error, after_import = (set(line.split()) for line in output.splitlines())
    assert not {"torch", "pandas"} & after_argument_error and "torch" in after_import
    assert not {"matplotlib", "ipywidgets", "sklearn", "transformers", "open_clip"} & after_import


@pytest.mark.parametrize(
    ("arguments", "status"), [(["--help"], 0), (["unknown"], 2), (["evaluate", "missing"], 1)]
)
def test_command_keeps_its_exit_status_and_output(arguments, status):
    result = subprocess.run([sys.executable, "-m", "amsa_lib", *arguments], capture_output=True)
    assert result.returncode == status and (result.stderr if status else result.stdout)


def test_released_names_are_public():
    released = [
        "CATEGORIES", "read_emotic", "practice_set", "Config", "train", "load", "evaluate", "run_experiment",
        "predict", "find_faces", "Face", "grad_cam", "cbam_gates", "look_at", "BranchAdapter", "AmsaError",
    ]  # fmt: skip
    assert set(released) <= set(amsa.__all__) and set(amsa.practice.PLANTED) == {"face", "body", "context"}
