import re
from functools import partial
from pathlib import Path

from conftest import TINY_BACKBONE

import amsa_lib as amsa

DOCS = Path(__file__).parents[1] / "docs"


def test_extending_examples_run(tiny_directory, tmp_path, monkeypatch, capsys):
    """Only the data and the backbones are smaller than in the text."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(amsa, "practice_set", lambda: tiny_directory)
    monkeypatch.setattr(
        amsa.Config, "preset", partial(amsa.Config.preset, backbone=TINY_BACKBONE, context_size=64)
    )
    code = "\n".join(re.findall(r"(?s)```python\n(.*?)```", (DOCS / "extending.md").read_text("utf-8")))
    exec(code, namespace := {})
    output = capsys.readouterr().out
    assert "difference" in output and "(random scores)" in output and namespace["config"].epochs == 3
    assert amsa.load("runs/loop").record.components == {"training_loop": "custom"}
