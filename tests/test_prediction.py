import sys

import numpy as np
import pandas as pd
import pytest
from conftest import TINY_BACKBONE
from PIL import Image
from scipy.special import logit

import amsa_lib as amsa
from amsa_lib.__main__ import main
from amsa_lib.constants import BOX, FACE_BOX, VAD
from amsa_lib.datasets.splits import select_split
from amsa_lib.detection import persons
from amsa_lib.inference.labels import compute_scores
from amsa_lib.inference.predict import wrap_boxes
from amsa_lib.ops.boxes import box_iou
from amsa_lib.utils.image import read_image


def test_table_has_documented_columns_and_model_outputs(starter, astronaut):
    image, box = astronaut
    table = amsa.predict(starter, image, [box, (0, 100, 800, 115), (5, 5, 6, 6)])
    assert list(table.columns) == [
        *BOX,
        "has_face",
        *amsa.CATEGORIES,
        *VAD,
        "labels",
        "person",
        "detection_score",
        *FACE_BOX,
    ]
    assert table["has_face"].tolist() == [True, False, False] and table["x2"][1] == 512
    logits, vad = starter(**amsa.look_at(starter, image, box).inputs)
    np.testing.assert_allclose(
        table[amsa.CATEGORIES][:1], compute_scores(logits.detach(), starter.record), atol=1e-5
    )
    np.testing.assert_allclose(table[VAD][:1], vad.detach(), atol=1e-4)


def test_people_are_detected_without_boxes(starter, astronaut):
    table = amsa.predict(starter, astronaut[0])
    assert len(table) == 1 and box_iou(table[BOX].to_numpy(), np.array([astronaut[1]])) > 0.8


def test_image_without_people_gives_empty_table(starter, capsys):
    table = amsa.predict(starter, Image.new("RGB", (300, 200), "skyblue"))
    assert table.empty and "labels" in table and "Found nobody" in capsys.readouterr().out


@pytest.mark.release
def test_detector_recall_on_annotated_people(emotic):
    is_detected = []
    for path, rows in list(select_split(emotic, "test").groupby("path"))[:100]:
        boxes = persons.detect_persons(read_image(path, upright=False)).boxes
        is_detected += (box_iou(rows[BOX].to_numpy(), boxes) >= 0.5).any(axis=1).tolist()
    assert np.mean(is_detected) >= 0.9


def test_missing_extra_names_the_install_command(starter, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(amsa.AmsaError, match=r"pip install.*\[detect\]"):
        amsa.predict(starter, "holiday.mp4")


def test_command_processes_directory_and_skips_invalid_files(astronaut, tmp_path, capsys):
    (tmp_path / "trip").mkdir()
    for name in ["=1+1.JPG", "trip/été.png"]:
        astronaut[0].save(tmp_path / name)
    for name in ["broken.jpg", "._shadow.jpg", "notes.txt"]:
        (tmp_path / name).write_text("not an image")
    command = ["predict", "starter", str(tmp_path), "--out", str(tmp_path / "out")]
    main(command)
    message = capsys.readouterr().out
    assert "broken.jpg" in message and "shadow" not in message
    assert (tmp_path / "out/trip/été.png.annotated.jpg").exists()
    with pytest.raises(SystemExit, match="--overwrite"):
        main(command)
    main([*command, "--overwrite"])
    assert pd.read_csv(tmp_path / "out/predictions.csv")["file"].tolist() == ["./=1+1.JPG", "trip/été.png"]


def test_train_and_evaluate_commands(tiny_directory, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("AMSA_DATA", str(tiny_directory))
    settings = ["--set", "face=False", "--set", f"backbone={TINY_BACKBONE}", "--log-with", "tensorboard"]
    main(["train", "--preset", "frozen", "--epochs", "2", *settings, "--out", str(tmp_path)])
    assert list(tmp_path.glob("logs/events.out.tfevents.*"))
    main(["evaluate", str(tmp_path)])
    message = capsys.readouterr().out
    assert "Data: the practice set" in message and "epoch  2" in message and "(random scores)" in message
    assert not amsa.load(tmp_path).config.face and (tmp_path / "curves.png").exists()
    with pytest.raises(SystemExit, match="does not exist"):
        main(["evaluate", str(tmp_path), "--data", str(tmp_path / "nowhere")])


@pytest.mark.parametrize("branches", [["face"], ["body", "context"], "context"])
def test_excluded_branches_do_not_affect_predictions(starter, astronaut, branches):
    image, box = astronaut
    altered = image.copy()
    if "face" in branches:
        altered.paste("green", (400, 0, 512, 512))  # outside the body box
    other_box = box if "face" in branches else (0, 300, 200, 500)
    first, second = (
        amsa.predict(starter, i, b, branches=branches) for i, b in [(image, box), (altered, other_box)]
    )
    assert np.allclose(first[amsa.CATEGORIES], second[amsa.CATEGORIES], atol=1e-6) == ("body" not in branches)
    assert first["has_face"][0] and not np.allclose(
        first[amsa.CATEGORIES], amsa.predict(starter, *astronaut)[amsa.CATEGORIES]
    )


def test_all_branches_are_the_default_and_unknown_ones_are_refused(starter, astronaut):
    everything = amsa.predict(starter, *astronaut, branches=["context", "face", "body"])
    pd.testing.assert_frame_equal(everything, amsa.predict(starter, *astronaut))
    for branches in ([], ["scene"]):
        with pytest.raises(amsa.AmsaError, match="Choose from: face, body, context"):
            amsa.predict(starter, *astronaut, branches=branches)


def test_branch_logits_of_a_linear_head_add_up(tiny_annotations, make_config, astronaut):
    model = amsa.train(tiny_annotations, make_config("frozen", fusion="ridge"))
    face, rest, whole = (
        logit(amsa.predict(model, *astronaut, branches=b)[amsa.CATEGORIES].to_numpy()[0])
        for b in (["face"], ["body", "context"], None)
    )
    biases = np.array(list(model.record.calibration_biases.values()))
    constant = (
        np.array(list(model.record.calibration_slopes.values()))
        * model.head.output.bias[:26].detach().numpy()
        + biases
    )
    np.testing.assert_allclose(face + rest - constant, whole, atol=1e-4)


def test_longest_file_name_does_not_stop_a_directory(tiny_run, tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    for name in ("a" * 246 + ".png", "b.png"):
        Image.new("RGB", (64, 64)).save(tmp_path / "in" / name)
    monkeypatch.setattr(
        "amsa_lib.inference.predict.detect_persons", lambda image: wrap_boxes((0, 0, 60, 60), image)
    )
    main(["predict", str(tiny_run), str(tmp_path / "in"), "--out", str(tmp_path / "out")])
    assert len(pd.read_csv(tmp_path / "out/predictions.csv")) == len(list(tmp_path.glob("out/*.jpg"))) == 2


@pytest.mark.parametrize("name", ["clip", "starter"])
def test_no_label_without_evidence(name, request, astronaut):
    table = amsa.predict(request.getfixturevalue(name), astronaut[0], (0, 300, 200, 500), branches=["face"])
    assert not table["has_face"][0] and table["labels"][0] == []
