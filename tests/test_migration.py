"""Runs that 0.1.0 and 0.2.0 wrote. Each format's generate.py made all of its runs but `pretrained`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fixtures.format2.generate import RUNS

import amsa_lib as amsa
from amsa_lib.checkpoint.migration import migrate_run
from amsa_lib.constants import BOX, VAD

FIXTURES = Path(__file__).parent / "fixtures" / "format1"
FORMAT_2 = FIXTURES.with_name("format2")


def assert_scores_match(predictions, name, directory=FIXTURES):
    expected, columns = pd.read_csv(directory / f"{name}.csv"), amsa.CATEGORIES + VAD
    np.testing.assert_allclose(predictions[columns], expected[columns], atol=1e-3)


@pytest.mark.parametrize("name", ["adaptive", "concat", "ridge"])
def test_finished_run_gives_its_scores_and_labels_unmodified(tiny_annotations, tmp_path, name):
    directory = shutil.copytree(FIXTURES / name, tmp_path / "run")
    stored = json.loads((directory / "model.json").read_text())
    model = amsa.train(tiny_annotations, amsa.load(directory).config, directory)
    predictions = amsa.evaluate(model, tiny_annotations).predictions
    assert_scores_match(predictions, name)
    assert (
        predictions["labels"].str.join(";").tolist()
        == pd.read_csv(FIXTURES / f"{name}.csv")["labels"].fillna("").tolist()
    )
    assert model.record.thresholds == stored["thresholds"] and model.record.history == stored["history"]
    assert all(
        file.read_bytes() == (FIXTURES / name / file.name).read_bytes() for file in directory.iterdir()
    )


def test_run_with_default_backbones_gives_its_scores(astronaut):
    expected = pd.read_csv(FIXTURES / "pretrained" / "astronaut.csv")
    table = amsa.predict(amsa.load(FIXTURES / "pretrained"), astronaut[0], expected[BOX])
    pd.testing.assert_frame_equal(table[expected.columns], expected, atol=1e-3)


def test_unfinished_run_resumes_to_the_result_of_0_1_0(tiny_annotations, tmp_path, capsys):
    directory, finished = (
        shutil.copytree(FIXTURES / "unfinished", tmp_path / "run"),
        amsa.load(FIXTURES / "adaptive"),
    )
    with pytest.raises(amsa.AmsaError, match="other data"):
        amsa.train(tiny_annotations[1:], finished.config, directory)
    amsa.train(tiny_annotations, finished.config, directory)
    model = amsa.load(directory)
    assert "after epoch 1" in capsys.readouterr().out and len(model.record.image_hashes["train"]) == 24
    losses = [[row["loss"] for row in m.record.history] for m in (model, finished)]
    np.testing.assert_allclose(*losses, rtol=1e-3)
    model.record = finished.record  # without the calibration that a newly finished run gets
    assert_scores_match(amsa.evaluate(model, tiny_annotations).predictions, "adaptive")


def test_changed_splits_are_reported(tiny_annotations, capsys):
    model = amsa.load(FIXTURES / "ridge")
    amsa.evaluate(model, tiny_annotations)
    assert "cannot be excluded" not in capsys.readouterr().out
    amsa.evaluate(model, tiny_annotations.assign(split="test"))
    assert "cannot be excluded" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("backbone", "expected"), [("resnet18.tv_in1k", False), ("seresnet50.a1_in1k", True)]
)
def test_replaced_se_blocks_stay_replaced(backbone, expected):
    metadata = json.loads((FIXTURES / "adaptive" / "model.json").read_text())
    metadata["config"]["context_backbone"] = backbone
    migrate_run(metadata, {}, 1)
    assert metadata["config"]["cbam_replaces_se"] is expected


@pytest.mark.parametrize("name", ["adaptive", "ridge", "custom", "adaptive_unfinished", "custom_unfinished"])
def test_format_2_run_gives_its_scores(tiny_annotations, tmp_path, name):
    directory, setting = shutil.copytree(FORMAT_2 / name, tmp_path / "run"), name.removesuffix("_unfinished")
    config, components = RUNS[setting]
    if name != "custom":
        amsa.train(tiny_annotations, config, directory, **components)
    model = amsa.load(directory, head=components.get("head"))
    predictions = amsa.evaluate(model, tiny_annotations).predictions
    assert_scores_match(predictions, setting, FORMAT_2)
    expected = pd.read_csv(FORMAT_2 / setting / "history.csv").drop(columns="seconds")
    np.testing.assert_allclose(pd.DataFrame(model.record.history)[expected.columns], expected, rtol=1e-3)
    if name == setting:
        expected_labels = pd.read_csv(FORMAT_2 / f"{name}.csv")["labels"].fillna("")
        assert predictions["labels"].str.join(";").tolist() == expected_labels.tolist()
        assert all(
            file.read_bytes() == (FORMAT_2 / name / file.name).read_bytes() for file in directory.iterdir()
        )


def test_format_2_run_keeps_its_automatic_split(tiny_annotations, tiny_directory, tmp_path):
    shutil.copytree(tiny_directory / "emotic/practice/images", tmp_path, dirs_exist_ok=True)
    tiny_annotations[["filename", *BOX, *amsa.CATEGORIES, *VAD]].to_csv(tmp_path / "labels.csv", index=False)
    report = amsa.evaluate(amsa.load(FORMAT_2 / "automatic_split"), amsa.read_annotations(tmp_path))
    assert_scores_match(report.predictions, "automatic_split", FORMAT_2)
