"""The package changes or deletes only what it wrote, and never reads that as input."""

import shutil

import pandas as pd
import pytest
from conftest import TINY_BACKBONE
from synthetic_photos import create_photo, write_classes

import amsa_lib as amsa
from amsa_lib.__main__ import main
from amsa_lib.inference import predict as predict_module
from amsa_lib.utils.outputs import RECORD_FILE, RUN_FILES

TINY_SETTINGS = ["--preset=frozen", "--epochs=1", f"--set=backbone={TINY_BACKBONE}", "--set=face=false"]


@pytest.fixture
def predict(tiny_run, monkeypatch):
    """A function that runs the predict command, with one box in place of the detector."""
    predict_image = predict_module.predict_image
    monkeypatch.setattr(
        predict_module,
        "predict_image",
        lambda model, image, _, branches: predict_image(model, image, (0, 0, 50, 50), branches),
    )
    return lambda source, out: main(["predict", str(tiny_run), str(source), f"--out={out}", "--overwrite"])


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }


@pytest.mark.parametrize("has_record", [True, False])
def test_overwrite_deletes_only_the_previous_outputs(predict, tmp_path, has_record):
    own_names = ["papers/thesis.annotated.pdf", "mine.jpg.annotated.jpg", ".unfinished/notes.txt"]
    for name in own_names:
        (tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "out" / name).write_text("mine")
    for name in ("first.jpg", "second.jpg"):
        create_photo(0).save(tmp_path / name)
    predict(tmp_path / "first.jpg", tmp_path / "out")
    if not has_record:  # as 0.3.0 left it
        (tmp_path / "out" / RECORD_FILE).unlink()
    predict(tmp_path / "second.jpg", tmp_path / "out")
    assert set(read_files(tmp_path / "out")) == {
        *own_names,
        RECORD_FILE,
        "predictions.csv",
        "second.jpg.annotated.jpg",
    }


@pytest.mark.parametrize("is_edited_output", [False, True])
@pytest.mark.parametrize("name", ["predictions.csv", "a.jpg.annotated.jpg"])
def test_overwrite_refuses_a_users_file(predict, tmp_path, name, is_edited_output):
    create_photo(0).save(tmp_path / "a.jpg")
    (tmp_path / "out").mkdir()
    if is_edited_output:
        predict(tmp_path / "a.jpg", tmp_path / "out")
    (tmp_path / "out" / name).write_text("mine")
    before = read_files(tmp_path / "out")
    with pytest.raises(SystemExit, match=f"{name} was not written by amsa_lib"):
        predict(tmp_path / "a.jpg", tmp_path / "out")
    assert before.items() <= read_files(tmp_path / "out").items()


@pytest.mark.parametrize("name", RUN_FILES)
def test_train_command_refuses_a_users_file(tiny_directory, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(SystemExit, match=name):
        main(["train", f"--data={tiny_directory}", *TINY_SETTINGS, "--set=face=true", f"--out={tmp_path}"])
    assert (tmp_path / name).read_text() == "mine"


def test_train_and_save_model_refuse_a_users_weights(tiny_annotations, make_config, tiny_run, tmp_path):
    shutil.copy(tiny_run / "model.safetensors", tmp_path)
    (tmp_path / "history.csv").write_text("mine")
    before = read_files(tmp_path)
    with pytest.raises(amsa.AmsaError, match="model.safetensors was not written by amsa_lib"):
        amsa.train(tiny_annotations, make_config(), tmp_path)
    with pytest.raises(amsa.AmsaError, match="model.safetensors was not written by amsa_lib"):
        amsa.save_model(amsa.load(tiny_run), tmp_path, tiny_annotations, overwrite=True)
    assert read_files(tmp_path) == before


def test_experiment_refuses_a_users_table_before_it_trains(tiny_annotations, make_config, tmp_path):
    (tmp_path / "categories.csv").write_text("mine")
    with pytest.raises(amsa.AmsaError, match="categories.csv was not written by amsa_lib"):
        amsa.run_experiment(tiny_annotations, make_config(), tmp_path)
    assert read_files(tmp_path) == {"categories.csv": b"mine"}


def test_outputs_are_never_inputs(predict, tmp_path):
    expected = amsa.read_annotations(write_classes(tmp_path, {"calm": 4, "tense": 4}))
    main(["train", f"--data={tmp_path}", *TINY_SETTINGS, f"--out={tmp_path / 'run'}"])
    for _ in range(2):
        predict(tmp_path, tmp_path)
    assert len(pd.read_csv(tmp_path / "predictions.csv")) == 8 and amsa.load(tmp_path / "run")
    pd.testing.assert_frame_equal(amsa.read_annotations(tmp_path), expected)
    assert len(amsa.predict(amsa.load(tmp_path / "run"), tmp_path / "calm")) == 4  # the record is above it


def test_users_file_with_an_outputs_name_is_an_input(predict, tmp_path):
    write_classes(tmp_path / "data", {"calm": 4, "tense": 4})
    create_photo(20).save(tmp_path / "data/calm/samples.jpg")
    create_photo(21).save(tmp_path / "data/calm/mine.annotated.jpg")
    assert amsa.read_annotations(tmp_path / "data")["calm"].sum() == 6
    predict(tmp_path / "data", tmp_path / "out")
    assert len(pd.read_csv(tmp_path / "out/predictions.csv")) == 10
