"""Lesson 08: its synthetic dataset."""

from pathlib import Path

import numpy as np
import pandas as pd

from amsa_lib.constants import BOX
from amsa_lib.course.lesson_07 import draw_staged_scene

CUES = {  # the dataset's category -> the planted label that draws its cue
    "cheerful": "Happiness",
    "festive": "Pleasure",
    "studying": "Engagement",
    "triumphant": "Excitement",
    "uneasy": "Fear",
}


def write_synthetic_dataset(directory: Path = Path("runs/stand_in")) -> Path:
    """Draw 300 scenes in `directory`, and return their CSV. A training row has only its first label."""
    directory.mkdir(parents=True, exist_ok=True)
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
    path = directory / "labels.csv"
    pd.DataFrame(rows, columns=["split", "filename", *BOX, *CUES]).to_csv(path, index=False)
    return path
