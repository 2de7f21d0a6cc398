"""Layouts of a user's files that are read as they are meant, or refused with advice that works."""

import ntpath
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from synthetic_photos import create_photo, read_images, write_classes

import amsa_lib as amsa
from amsa_lib.datasets.table import get_categories
from amsa_lib.utils.cache import FileCache

PHOTOS = [create_photo(seed) for seed in range(24)]


@pytest.mark.parametrize("has_table", [False, True])
def test_archive_uses_its_own_images(tmp_path, has_table):
    write_classes(tmp_path, {"calm": 4, "tense": 4})
    source = shutil.copytree(tmp_path, tmp_path / ".source")
    if has_table:  # as saved from read_annotations, with absolute paths
        table = amsa.read_annotations(tmp_path)
        table.assign(filename=table["filename"].map(ntpath.basename)).to_csv(
            source / "labels.csv", index=False
        )
    annotations = amsa.read_annotations(shutil.make_archive(tmp_path / "data", "zip", source))
    assert len(annotations) == 8 and not any(
        Path(path).is_relative_to(tmp_path) for path in annotations["path"]
    )


def test_two_names_for_one_file_are_ambiguous(tmp_path):
    PHOTOS[0].save(tmp_path / "0.jpg")
    (tmp_path / "labels.csv").write_text("filename,label\nday1/0.jpg,calm\nday2/0.jpg,tense")
    with pytest.raises(amsa.AmsaError, match="day1/0.jpg, day2/0.jpg are ambiguous"):
        amsa.read_annotations(tmp_path)


def test_every_class_directory_is_read_or_named(tmp_path, capsys):
    write_classes(tmp_path, {"none": 3, "label": 3, "a, b": 3})
    write_classes(tmp_path, {"portable": 3}, ".ppm", first_seed=50)
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/0.cr2").write_text("unsupported")
    annotations = amsa.read_annotations(tmp_path)
    assert annotations[get_categories(annotations)].sum().to_dict() == dict.fromkeys(
        ["none", "label", "a, b", "portable"], 3
    )
    assert "0.cr2" in capsys.readouterr().out


def test_blank_labels_and_a_nearly_constant_column_are_logged(tmp_path, capsys):
    read_images(tmp_path, PHOTOS, label=np.resize(["calm", "", "tense", ""], 24))
    assert "12 people have no label" in capsys.readouterr().out
    read_images(tmp_path, PHOTOS, reviewed=["yes"] * 23 + [""])
    assert "Nearly everyone has the category reviewed" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("encoding", "is_named"),
    [("cp1251", True), ("mac_cyrillic", True), ("utf-16", False), ("utf-8-sig", False)],
)
def test_assumed_encoding_is_logged(tmp_path, capsys, encoding, is_named):
    (tmp_path / "labels.csv").write_bytes("filename,label\n0.jpg,гнев\n1.jpg,страх".encode(encoding))
    amsa.read_annotations(tmp_path)
    assert ("is not UTF-8, so it is read as" in capsys.readouterr().out) == is_named


def test_category_called_boxing_is_read(tmp_path):
    assert read_images(tmp_path, PHOTOS, boxing=[0, 1, 1] * 8)["boxing"].sum() == 16


def test_categories_constant_equals_its_copy(tmp_path):
    read_images(tmp_path, PHOTOS, Happiness=[0, 1] * 12, bored=[0, 0, 1] * 8)
    first, second = (
        amsa.read_annotations(tmp_path, names) for names in (amsa.CATEGORIES, list(amsa.CATEGORIES))
    )
    pd.testing.assert_frame_equal(first, second)


@pytest.mark.parametrize("trees", [["CK+48", "ck/CK+48"], ["images/train", "archive/images/train"]])
def test_doubled_class_tree_names_a_directory_that_works(tmp_path, trees):
    for tree in trees:
        write_classes(tmp_path / tree, {"calm": 4, "tense": 4})
    with pytest.raises(amsa.AmsaError, match="several trees of class directories") as error:
        amsa.read_annotations(tmp_path)
    for directory in re.search(r"directories: (.*)\. Pass", str(error.value))[1].split(", "):
        assert len(amsa.read_annotations(directory)) == 8


def test_tree_with_a_nested_copy_of_itself_is_read_once(tmp_path):
    for tree in ("train", "fer/train"):
        write_classes(tmp_path / tree, {"calm": 4, "tense": 4})
    assert len(amsa.read_annotations(tmp_path)) == 8


def test_images_beside_the_tables_directory_are_found(tmp_path):
    for name in ("images", "data"):
        (tmp_path / name).mkdir()
    read_images(tmp_path / "images", PHOTOS)
    (tmp_path / "images/labels.csv").rename(tmp_path / "data/legend.csv")
    assert amsa.read_annotations(tmp_path / "data/legend.csv")["has_image"].all()


@pytest.mark.parametrize("max_count", [2, 10])
def test_vote_counts_are_named(tmp_path, max_count):
    counts = np.random.default_rng(0).choice([0, 1, max_count], (24, 5), p=[0.6, 0.25, 0.15])
    table = pd.DataFrame(counts, columns=list("abcde")).assign(
        filename=[f"{index}.jpg" for index in range(24)]
    )
    table.to_csv(tmp_path / "votes.csv", index=False)
    with pytest.raises(amsa.AmsaError, match="look like counts of votes"):
        amsa.read_annotations(tmp_path)


def test_data_on_another_windows_drive_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(os.path, "relpath", lambda *_: ntpath.relpath("D:\\data", "C:\\cache"))
    write_classes(tmp_path / "data", {"calm": 4, "tense": 4})
    paths = sorted(tmp_path.rglob("*.jpg"))
    pd.DataFrame({"filename": [path.name for path in paths], "label": "calm"}).to_csv(
        tmp_path / "data/labels.csv", index=False
    )
    assert amsa.read_annotations(tmp_path / "data")["has_image"].all()


def test_name_in_another_case_leaves_no_unused_image(tmp_path, monkeypatch, capsys):
    """On a case-insensitive file system, the table's own spelling of the path exists."""
    PHOTOS[0].save(tmp_path / "img0.png")
    (tmp_path / "labels.csv").write_text("filename,label\nIMG0.PNG,calm")
    monkeypatch.setattr(
        os.path, "isfile", lambda path: Path(path).with_name(Path(path).name.lower()).exists()
    )
    amsa.read_annotations(tmp_path)
    assert "Unused images" not in capsys.readouterr().out


def test_cache_entry_that_another_writer_holds_is_kept(tmp_path, monkeypatch):
    def deny_access(*arguments):
        raise PermissionError(13, "Access is denied")

    cache = FileCache(tmp_path)
    cache.set("key", b"value")
    monkeypatch.setattr(Path, "replace", deny_access)
    cache.set("key", b"value")
    assert cache.get("key") == b"value"
    with pytest.raises(amsa.AmsaError, match="Access is denied"):
        cache.set("other", b"value")
