"""Runs that 0.1.0 to 0.3.0 wrote. Each format's generate.py made all of its runs but `pretrained`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fixtures.format2.generate import RUNS
from fixtures.format3.generate import write_layout

import amsa_lib as amsa
from amsa_lib.checkpoint.migration import migrate_run
from amsa_lib.constants import BOX, VAD

FIXTURES = Path(__file__).parent / "fixtures" / "format1"
FORMAT_2 = FIXTURES.with_name("format2")
FORMAT_3 = FIXTURES.with_name("format3")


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


def check_stored_run(fixtures, name, setting, annotations, directory):
    """Resume or load the run `name`, and compare it with what the older release wrote."""
    shutil.copytree(fixtures / name, directory)
    finished_name = name.removesuffix("_unfinished")
    config, components = RUNS[setting]
    if name != finished_name or not components:  # train refuses a finished run with custom components
        amsa.train(annotations, config, directory, **components)
    model = amsa.load(directory, head=components.get("head"))
    predictions = amsa.evaluate(model, annotations).predictions
    expected = pd.read_csv(fixtures / f"{finished_name}.csv")
    columns = [*BOX, *model.categories, *VAD]
    np.testing.assert_allclose(predictions[columns], expected[columns], atol=1e-3)
    history = pd.read_csv(fixtures / finished_name / "history.csv").drop(columns="seconds")
    np.testing.assert_allclose(pd.DataFrame(model.record.history)[history.columns], history, rtol=1e-3)
    if name == finished_name or fixtures == FORMAT_3:
        assert predictions["labels"].str.join(";").tolist() == expected["labels"].fillna("").tolist()
    if name == finished_name:
        assert all(
            file.read_bytes() == (fixtures / name / file.name).read_bytes() for file in directory.iterdir()
        )


@pytest.mark.parametrize("fixtures", [FORMAT_2, FORMAT_3], ids=["format2", "format3"])
@pytest.mark.parametrize("name", ["adaptive", "ridge", "custom", "adaptive_unfinished", "custom_unfinished"])
def test_stored_run_gives_its_scores(tiny_annotations, tmp_path, fixtures, name):
    check_stored_run(fixtures, name, name.removesuffix("_unfinished"), tiny_annotations, tmp_path / "run")


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("automatic_split", "ridge"),
        ("automatic_validation", "ridge"),
        ("class_directories", "custom"),
        ("class_directories_unfinished", "custom"),
    ],
)
def test_format_3_run_keeps_its_automatic_split(tiny_annotations, tmp_path, name, setting):
    write_layout(name.removesuffix("_unfinished"), tiny_annotations, tmp_path / "data")
    shutil.copytree(FORMAT_3 / name, tmp_path / "data/runs/first")  # it has no record, and is no input
    check_stored_run(FORMAT_3, name, setting, amsa.read_annotations(tmp_path / "data"), tmp_path / "run")


def test_format_3_run_refuses_other_data_and_excludes_its_images(tiny_annotations, tmp_path):
    directory = shutil.copytree(FORMAT_3 / "adaptive", tmp_path / "run")
    edited = tiny_annotations.assign(Anger=~tiny_annotations["Anger"])
    with pytest.raises(amsa.AmsaError, match="other data"):
        amsa.train(edited, RUNS["adaptive"][0], directory)
    assert len(amsa.evaluate(amsa.load(directory), edited.assign(split="test")).annotations) == 14


def test_format_2_run_keeps_its_automatic_split(tiny_annotations, tiny_directory, tmp_path):
    shutil.copytree(tiny_directory / "emotic/practice/images", tmp_path, dirs_exist_ok=True)
    tiny_annotations[["filename", *BOX, *amsa.CATEGORIES, *VAD]].to_csv(tmp_path / "labels.csv", index=False)
    report = amsa.evaluate(amsa.load(FORMAT_2 / "automatic_split"), amsa.read_annotations(tmp_path))
    assert_scores_match(report.predictions, "automatic_split", FORMAT_2)
