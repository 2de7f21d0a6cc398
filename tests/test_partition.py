"""An automatic split is fair, or is refused with its cause."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from synthetic_photos import create_photo, read_images, write_classes

import amsa_lib as amsa
from amsa_lib.datasets.partition import assign_groups
from amsa_lib.datasets.table import get_categories

FRACTIONS = pd.Series({"train": 0.7, "val": 0.15, "test": 0.15})


@pytest.mark.parametrize("seed", range(10))
def test_each_class_with_three_groups_is_in_each_split_at_about_its_fraction(seed):
    rng = np.random.default_rng(seed)
    classes = np.repeat(range(6), [3, *rng.integers(4, 80, 5)])
    counts = pd.get_dummies(classes.astype(str), dtype=int).mul(rng.integers(1, 4, len(classes)), axis=0)
    counts["people"] = counts.sum(axis=1)
    totals = counts.groupby(assign_groups(counts, FRACTIONS)).sum()
    assert (totals > 0).all(axis=None)
    np.testing.assert_allclose(
        (totals["people"] / totals["people"].sum())[FRACTIONS.index], FRACTIONS, atol=0.05
    )


def test_seven_balanced_classes_are_in_each_split(tmp_path, capsys):
    annotations = amsa.read_annotations(write_classes(tmp_path, dict.fromkeys("abcdefg", 21)))
    counts = annotations.groupby("split")[get_categories(annotations)].sum()
    assert counts.T.drop_duplicates().to_dict("records") == [{"train": 15, "val": 3, "test": 3}]
    assert "name it in a column 'group'" in capsys.readouterr().out


def test_group_stays_in_one_split(tmp_path, capsys):
    groups = np.repeat([f"S{number}" for number in range(20)], 3)
    annotations = read_images(tmp_path, [create_photo(seed) for seed in range(60)], Group=groups)
    assert (annotations.groupby(groups)["split"].nunique() == 1).all()
    assert annotations["split"].value_counts().tolist() == pytest.approx([42, 9, 9], abs=3)  # one group
    assert "column 'group'" not in capsys.readouterr().out


def test_group_in_two_named_splits_is_counted(tmp_path, capsys):
    splits = np.repeat(["train", "val", "test"], 2)
    read_images(tmp_path, [create_photo(seed) for seed in range(6)], group=list("abccad"), split=splits)
    assert "1 groups are in several of the named splits" in capsys.readouterr().out


def test_two_subjects_are_refused(tmp_path):
    with pytest.raises(amsa.AmsaError, match="cannot be split fairly: they form 2 groups"):
        read_images(tmp_path, [create_photo(seed) for seed in range(20)], group=np.repeat(["a", "b"], 10))


def test_chain_of_near_duplicates_is_refused_with_its_remedy(tmp_path):
    first, last = create_photo(100), create_photo(101)
    chain = [Image.blend(first, last, fraction) for fraction in np.linspace(0, 1, 32)]
    with pytest.raises(amsa.AmsaError, match="has 32 of the 40 images.*Give each person a box"):
        read_images(tmp_path, chain + [create_photo(seed) for seed in range(8)])


@pytest.mark.parametrize("name", ["test_labels.csv", "test/labels.csv", "test", "Test_set", "test.zip"])
def test_named_test_set_is_not_split_again(tmp_path, name):
    directory = write_classes(
        tmp_path / name.split("/")[0].removesuffix(".zip").removesuffix(".csv"), {"a": 6, "b": 6}
    )
    if name.endswith(".csv"):
        paths = sorted(directory.rglob("*.jpg"))
        pd.DataFrame({"filename": paths, "label": [path.parent.name for path in paths]}).to_csv(
            tmp_path / name, index=False
        )
    elif name.endswith(".zip"):
        shutil.make_archive(directory, "zip", directory)
    assert amsa.read_annotations(tmp_path / name)["split"].tolist() == ["test"] * 12
