"""No image that a model was fitted on reaches its report, and no run is mistaken for another."""

import itertools
import shutil

import numpy as np
import pandas as pd
import pytest
from conftest import interrupt_training
from PIL import Image, ImageOps

import amsa_lib as amsa
from amsa_lib.datasets.splits import select_split
from amsa_lib.datasets.table import list_label_columns


@pytest.fixture
def table(tiny_annotations, tiny_directory, tmp_path):
    """The rows of a plain CSV whose images are in tmp_path."""
    shutil.copytree(tiny_directory / "emotic/practice/images", tmp_path, dirs_exist_ok=True)
    return tiny_annotations[list_label_columns()]


def read_table(table, directory):
    table.to_csv(directory / "labels.csv", index=False)
    return amsa.read_emotic(directory / "labels.csv")


@pytest.mark.parametrize(("source", "target"), [("train", "val"), ("train", "test"), ("val", "test")])
@pytest.mark.parametrize("spelling", ["{}", "./{}", "UPPER", "pics/{}", "renamed.jpg"])
def test_duplicate_image_is_excluded_under_any_name(table, tmp_path, source, target, spelling):
    row = table[table["split"] == source][:1]
    original = row["filename"].item()
    filename = original.upper() if spelling == "UPPER" else spelling.format(original)
    if spelling in ("pics/{}", "renamed.jpg"):
        (tmp_path / "pics").mkdir()
        shutil.copy(tmp_path / original, tmp_path / filename)
    annotations = read_table(pd.concat([table, row.assign(split=target, filename=filename)]), tmp_path)
    expected = table.index[table["split"] == target].tolist()
    assert annotations["has_image"].all() and select_split(annotations, target).index.tolist() == expected
    assert select_split(annotations[annotations["split"] == target], target).index.tolist() == expected


def test_distinct_images_with_one_filename_are_kept(tiny_annotations, tiny_run):
    model = amsa.load(tiny_run)
    report, expected = (
        amsa.evaluate(model, t) for t in (tiny_annotations.assign(filename="a.jpg"), tiny_annotations)
    )
    np.testing.assert_array_equal(report.scores, expected.scores)
    assert report.summary["low"]["mAP"] < report.summary["high"]["mAP"] - 1  # still resampled by image


def test_training_images_are_excluded_after_splits_are_reassigned(tiny_annotations, tiny_run, capsys):
    report = amsa.evaluate(amsa.load(tiny_run), tiny_annotations.assign(split="test"))
    assert report.annotations["path"].tolist() == tiny_annotations.query("split == 'test'")["path"].tolist()
    assert "Excluded 50 test people" in capsys.readouterr().out


@pytest.mark.parametrize("field", ["teacher", "initial_weights"])
def test_training_images_are_inherited_from_other_models(tiny_annotations, tiny_run, make_config, field):
    annotations = tiny_annotations.copy()
    annotations.loc[annotations["path"].isin(annotations["path"][:5]), "split"] = "test"
    model = amsa.train(annotations, make_config(epochs=1, **{field: str(tiny_run)}))
    assert len(amsa.evaluate(model, annotations).annotations) == (tiny_annotations["split"] == "test").sum()


def test_filtered_table_gives_the_same_report(tiny_annotations, tiny_run):
    model = amsa.load(tiny_run)
    reports = [amsa.evaluate(model, t) for t in (tiny_annotations, tiny_annotations.query("split == 'test'"))]
    pd.testing.assert_frame_equal(reports[0].summary, reports[1].summary)


def test_reordered_rows_resume_and_replaced_images_are_refused(table, make_config, tmp_path, capsys):
    config, directory = make_config("frozen", face=False), tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        amsa.train(read_table(table, tmp_path), config, directory, interrupt_training)
    amsa.train(read_table(table.sort_values("x1"), tmp_path), config, directory)
    assert "Resuming" in capsys.readouterr().out

    Image.new("RGB", (432, 336)).save(tmp_path / table["filename"][0])
    with pytest.raises(amsa.AmsaError, match="other data"):
        amsa.train(read_table(table, tmp_path), config, directory)


def test_run_named_like_a_shipped_model_is_ambiguous(tiny_run, make_config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_run, "starter")
    with pytest.raises(amsa.AmsaError, match="both a shipped model and a run.*'./starter'"):
        amsa.load("starter")
    assert amsa.load("./starter").config == make_config()


SAVE_COPY = {
    "resaved.jpg": lambda image, path: image.save(path, quality=40),
    "mirrored.jpg": lambda image, path: ImageOps.mirror(image).save(path),
    "half.webp": lambda image, path: image.reduce(2).save(path),
    "copy.png": lambda image, path: image.save(path),
}


@pytest.mark.parametrize("suffix", SAVE_COPY)
def test_edited_copies_are_excluded_and_counted(table, tiny_run, tmp_path, suffix, capsys):
    rows = table[table["split"] == "train"].drop_duplicates("filename")[:8]
    for name in rows["filename"]:
        SAVE_COPY[suffix](Image.open(tmp_path / name), tmp_path / f"{name}{suffix}")
    copies = rows.assign(split="test", filename=rows["filename"] + suffix, x1=0, y1=0, x2=150, y2=150)
    annotations = read_table(pd.concat([table, copies]), tmp_path)
    assert annotations["is_leaked"].tolist() == [False] * len(table) + [True] * 8
    assert "Excluded: 8 of val or test" in capsys.readouterr().out
    test_only = read_table(pd.concat([table.query("split == 'test'"), copies]), tmp_path)
    assert len(amsa.evaluate(amsa.load(tiny_run), test_only).annotations) == 14
    assert len(select_split(annotations.assign(dataset="EMOTIC"), "test")) == 14 + 8


def test_emotic_is_exempt_only_from_its_own_splits(table, tiny_annotations, make_config, tmp_path):
    """A model that trained on re-saved test photos must not be scored on them."""
    test_filenames = table.query("split == 'test'")["filename"].unique()
    for name in test_filenames[:6]:
        Image.open(tmp_path / name).copy().save(tmp_path / name, quality=60)
    own_table = table.assign(split=table["split"].mask(table["filename"].isin(test_filenames[:6]), "train"))
    model = amsa.train(read_table(own_table, tmp_path), make_config("frozen", face=False))
    report = amsa.evaluate(model, tiny_annotations.assign(dataset="EMOTIC"))
    assert set(report.annotations["filename"]) == set(test_filenames[6:])


def test_gray_images_are_other_data(table, make_config, tmp_path):
    config = make_config("frozen", face=False)
    amsa.train(read_table(table, tmp_path), config, tmp_path / "run")
    for name in table["filename"].unique():
        Image.open(tmp_path / name).convert("L").save(tmp_path / name, quality=95)
    with pytest.raises(amsa.AmsaError, match="other data"):
        amsa.train(read_table(table, tmp_path), config, tmp_path / "run")


def test_save_model_records_each_dataset_despite_an_equal_validation_map(
    tiny_annotations, make_config, tmp_path
):
    train_paths = tiny_annotations.query("split == 'train'")["path"].unique()
    model = amsa.AMSA(make_config("frozen", face=False))
    for index, omitted_paths in enumerate([train_paths[:12], train_paths[12:]]):
        amsa.save_model(
            model, tmp_path / f"{index}", tiny_annotations[~tiny_annotations["path"].isin(omitted_paths)]
        )
    report = amsa.evaluate(amsa.load(tmp_path / "1"), tiny_annotations.assign(split="test"))
    assert set(report.annotations["path"]) == set(tiny_annotations.query("split == 'test'")["path"])


def test_new_metadata_changes_neither_split_nor_report(table, make_config, tmp_path):
    before = read_table(table.drop(columns="split"), tmp_path)
    model = amsa.train(before, make_config("frozen", face=False))
    expected = amsa.evaluate(model, before).summary
    for path in tmp_path.glob("*.jpg"):
        path.write_bytes(b"\xff\xd8\xff\xfe\x00\x07hello" + path.read_bytes()[2:])  # a JPEG comment
    pd.testing.assert_frame_equal(
        amsa.evaluate(model, amsa.read_emotic(tmp_path / "labels.csv")).summary, expected
    )
    for path in tmp_path.glob("*.jpg"):
        Image.open(path).copy().save(path, quality=50)
    assert amsa.read_emotic(tmp_path / "labels.csv")["split"].equals(before["split"])


def test_automatic_split_keeps_neighboring_frames_together(table, tmp_path):
    rows = table.drop(columns="split").drop_duplicates("filename")[:20]
    for name, shift in itertools.product(rows["filename"], range(4)):  # the camera pans
        Image.open(tmp_path / name).crop((5 * shift, 0, 412 + 5 * shift, 336)).save(
            tmp_path / f"{shift}{name}"
        )
    annotations = read_table(
        pd.concat(rows.assign(filename=f"{i}" + rows["filename"]) for i in range(4)), tmp_path
    )
    assert (annotations.groupby(annotations["filename"].str[1:])["split"].nunique() == 1).all()
    assert annotations["split"].nunique() == 3 and not annotations["is_leaked"].any()
