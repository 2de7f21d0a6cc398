"""Lesson 08: its synthetic dataset."""

from pathlib import Path

import numpy as np
import pandas as pd

from amsa_lib.constants import BOX
from amsa_lib.course.lesson_07 import draw_staged_scene
from amsa_lib.utils.cache import get_or_build_directory

CUES = {  # the dataset's category -> the planted label that draws its cue
    "cheerful": "Happiness",
    "festive": "Pleasure",
    "studying": "Engagement",
    "triumphant": "Excitement",
    "uneasy": "Fear",
}


def get_stand_in_path() -> Path:
    """Return the CSV of the synthetic dataset, which is drawn into the cache on first use."""
    return get_or_build_directory("practice", "stand-in-1", write_stand_in) / "labels.csv"


def write_stand_in(directory: Path) -> None:
    """Draw 300 scenes in `directory`, with their CSV. A training row has only its first label."""
    rng = np.random.default_rng(0)
    splits = np.repeat(["train", "val", "test"], [180, 60, 60])
    rows = []
    for index, split in enumerate(splits):
        names = [name for name in CUES if rng.random() < 0.35]
        cues = [CUES[name] for name in names]
        image, box = draw_staged_scene(cues, seed=int(rng.integers(2**31)))
        filename = f"{index}.jpg"
        image.save(directory / filename)
        if split == "train":
            names = names[:1]
        labels = [int(name in names) for name in CUES]
        rows.append([split, filename, *box, *labels])
    table = pd.DataFrame(rows, columns=["split", "filename", *BOX, *CUES])
    table.to_csv(directory / "labels.csv", index=False)
