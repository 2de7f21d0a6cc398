"""Both kinds of error of the rule for copies, on real photos that are treated as a user's own data."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
from PIL import Image, ImageOps

from amsa_lib.constants import BOX
from amsa_lib.datasets.copies import find_copies
from amsa_lib.datasets.fingerprints import fingerprint_people
from amsa_lib.utils.image import read_image

SAMPLE_COUNT = 200
ROOM_SIZE = 640, 480
ROOM_BOX = 250, 150, 350, 370


def crop_margins(image: Image.Image, left: float, top: float, right: float, bottom: float) -> Image.Image:
    width, height = image.size
    return image.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "half the size, gray and mirrored": lambda image: ImageOps.mirror(image.reduce(2).convert("L")),
    "turned by 90 degrees": lambda image: image.rotate(90, expand=True),
    "tilted by 2 degrees": lambda image: image.rotate(2, Image.Resampling.BILINEAR),
    "tilted by 4 degrees": lambda image: image.rotate(-4, Image.Resampling.BILINEAR),
    "cropped by 2% a side": lambda image: crop_margins(image, 0.02, 0.02, 0.02, 0.02),
    "cropped by 5% a side": lambda image: crop_margins(image, 0.05, 0.05, 0.05, 0.05),
    "cropped by 5% on the left": lambda image: crop_margins(image, 0.05, 0, 0, 0),
    "cropped by 10% a side": lambda image: crop_margins(image, 0.1, 0.1, 0.1, 0.1),
}


def write_images(
    rows: pd.DataFrame, directory: Path, draw: Callable[[pd.Series], Image.Image]
) -> pd.DataFrame:
    """Return `rows` with new JPEG files, which `draw` makes from each row."""
    directory = Path(tempfile.mkdtemp(dir=directory))
    for _, row in rows.iterrows():
        draw(row).save(directory / row["filename"], "jpeg")
    return rows.assign(path=[str(directory / name) for name in rows["filename"]])


def edit_photo(edit: Callable[[Image.Image], Image.Image], row: pd.Series) -> Image.Image:
    return edit(read_image(row["path"], upright=False))


def place_in_room(background: Image.Image, row: pd.Series) -> Image.Image:
    x1, y1, x2, y2 = ROOM_BOX
    body = read_image(row["path"], upright=False).crop(row[BOX].tolist())
    room = background.resize(ROOM_SIZE)
    room.paste(body.resize((x2 - x1, y2 - y1)), (x1, y1))
    return room


def measure_copy_errors(annotations: pd.DataFrame) -> pd.DataFrame:
    """Return, for each case, how many of its images are taken for a copy of a training image."""
    rows = annotations[annotations["has_image"]].assign(dataset="a user's photos")
    is_train = rows["split"] == "train"
    fingerprints = fingerprint_people(rows[is_train])
    sample = rows[is_train].drop_duplicates("path").sample(SAMPLE_COUNT, random_state=0)
    masks = {"other photos": find_copies(rows[~is_train].drop_duplicates("path"), fingerprints)}
    with tempfile.TemporaryDirectory() as directory:
        backgrounds = {
            "one photo": read_image(rows["path"].iloc[0]),
            "white": Image.new("RGB", ROOM_SIZE, "white"),
        }
        for name, background in backgrounds.items():
            rooms = write_images(sample, Path(directory), partial(place_in_room, background))
            rooms[BOX] = ROOM_BOX
            masks[f"other people before {name}"] = find_copies(rooms[140:], fingerprint_people(rooms[:140]))
        for name, edit in EDITS.items():
            masks[name] = find_copies(
                write_images(sample, Path(directory), partial(edit_photo, edit)), fingerprints
            )
    counts = {name: {"images": len(mask), "copies": mask.sum()} for name, mask in masks.items()}
    return pd.DataFrame(counts).T.rename_axis("case")
