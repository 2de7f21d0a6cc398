"""A leak is the same person in nearly the same image."""

import numpy as np
import pytest
from copies import EDITS, crop_margins
from PIL import Image
from synthetic_photos import create_photo, read_images

import amsa_lib as amsa
from amsa_lib.datasets.copies import find_copies
from amsa_lib.datasets.fingerprints import fingerprint_people
from amsa_lib.ops.perceptual_hash import align_thumbnail, create_thumbnail, hash_image

LARGE_EDITS = [
    "tilted by 4 degrees",
    "cropped by 5% a side",
    "cropped by 10% a side",
]  # docs/data.md has their rates
PERSON_BOX = {"x1": 60, "y1": 40, "x2": 90, "y2": 100}


def add_exif_rotation(image):
    image = image.copy()
    image.getexif()[0x0112] = 6
    return image


def place_before_background(seed):
    room = create_photo(1000)
    room.paste(create_photo(seed, (30, 60)), (60, 40))
    return room


@pytest.mark.parametrize("seed", range(5))
def test_alignment_recovers_a_crop(seed):
    left, top, right, bottom = np.random.default_rng(seed).choice([0, 0.02, 0.04, 0.06], 4)
    photo = create_photo(seed, (400, 400))
    target_hash = hash_image(crop_margins(photo, left, top, right, bottom))
    distance, region = align_thumbnail(create_thumbnail(photo), target_hash)
    np.testing.assert_allclose(region.ravel(), [left, top, 1 - right, 1 - bottom], atol=0.021)
    assert distance < 24


@pytest.mark.parametrize("box", [{}, {"x1": 100, "y1": 40, "x2": 200, "y2": 220}], ids=["no box", "box"])
@pytest.mark.parametrize("name", [*(name for name in EDITS if name not in LARGE_EDITS), "EXIF"])
def test_edited_copies_are_excluded_and_other_photos_are_not(tmp_path, name, box, capsys):
    photos = [create_photo(seed, (320, 240)) for seed in range(30)]
    copies = list(map(EDITS.get(name, add_exif_rotation), photos[:10]))
    splits = np.repeat(["train", "val", "test"], [10, 10, 20])
    if box:  # a copy is found whatever its own box is
        box = {name: [box[name]] * 30 + [edge] * 10 for name, edge in zip(box, [0, 0, 20, 20], strict=True)}
    annotations = read_images(tmp_path, photos + copies, split=splits, **box)
    assert annotations["is_leaked"].tolist() == [False] * 30 + [True] * 10
    assert "Excluded: 10 of val or test" in capsys.readouterr().out


def test_stored_run_excludes_cropped_copies_in_another_table(tmp_path, make_config):
    photos = [create_photo(seed) for seed in range(24)]
    annotations = read_images(tmp_path, photos[:16], split=np.repeat(["train", "val"], 8))
    amsa.train(annotations, make_config("frozen", face=False), tmp_path / "run")
    (tmp_path / "other").mkdir()
    cropped = read_images(tmp_path / "other", list(map(EDITS["cropped by 2% a side"], photos)), split="test")
    assert amsa.evaluate(amsa.load(tmp_path / "run"), cropped).annotations["filename"].tolist() == [
        f"{index}.jpg" for index in range(16, 24)
    ]


def test_different_people_before_one_background_are_no_copies(tmp_path):
    rooms = list(map(place_before_background, range(60)))
    automatic = read_images(tmp_path, rooms, **PERSON_BOX)
    assert automatic["split"].value_counts().tolist() == pytest.approx([42, 9, 9], abs=1)
    splits = np.repeat(["train", "val", "test"], [40, 10, 11])
    named = read_images(tmp_path, [*rooms, rooms[0].resize((159, 119))], split=splits, **PERSON_BOX)
    assert named["is_leaked"].tolist() == [False] * 60 + [True]


def test_emotic_keeps_its_rows_and_distinct_photos_are_no_copies(emotic):
    """One validation photo is a training photo under another COCO id. A user's rule finds only that one."""
    rows = emotic[emotic["has_image"]]
    assert rows["split"][~rows["is_leaked"]].value_counts().to_dict() == {
        "train": 1287,
        "val": 179,
        "test": 312,
    }
    own_rows = rows.assign(dataset="a user's photos")
    is_train = own_rows["split"] == "train"
    is_copy = find_copies(own_rows[~is_train], fingerprint_people(own_rows[is_train]))
    assert is_copy.tolist() == rows["is_leaked"][~is_train].tolist()


def test_images_of_one_color_do_not_stop_reading(tmp_path):
    images = [create_photo(seed) for seed in range(10)] + [
        Image.new("RGB", (9, 9), color) for color in ("red", "black")
    ]
    assert read_images(tmp_path, images)["split"].nunique() == 3
