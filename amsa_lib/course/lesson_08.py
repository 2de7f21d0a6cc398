"""Lesson 08: its stand-in dataset."""

from pathlib import Path

import numpy as np
import pandas as pd

from amsa_lib.course.lesson_07 import draw_staged_scene

CUES = {  # the stand-in's category -> the planted label that draws its cue
    "cheerful": "Happiness",
    "festive": "Pleasure",
    "studying": "Engagement",
    "triumphant": "Excitement",
    "uneasy": "Fear",
}


def write_synthetic_dataset(directory: Path = Path("runs/stand_in"), seed: int = 0) -> Path:
    """Draw 300 scenes in `directory`, and return their CSV. A training row has only its first label."""
    directory.mkdir(parents=True, exist_ok=True)
    rng, rows = np.random.default_rng(seed), []
    for index, split in enumerate(["train"] * 180 + ["val"] * 60 + ["test"] * 60):
        names = [name for name in CUES if rng.random() < 0.35]
        image, box = draw_staged_scene([CUES[name] for name in names], int(rng.integers(2**31)))
        image.save(directory / f"{index}.jpg")
        labels = names[:1] if split == "train" else names
        rows.append([split, f"{index}.jpg", *box, *(int(name in labels) for name in CUES)])
    table = pd.DataFrame(rows, columns=["split", "filename", "x1", "y1", "x2", "y2", *CUES])
    table.to_csv(directory / "labels.csv", index=False)
    return directory / "labels.csv"
