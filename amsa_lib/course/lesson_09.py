"""Lesson 09: face boxes that survive a disconnect."""

from pathlib import Path

import pandas as pd

from amsa_lib.config import Config
from amsa_lib.datasets.dataset import EmotionDataset
from amsa_lib.training.face_boxes import persist_face_boxes


def preprocess_split(people: pd.DataFrame, split: str, config: Config, directory: Path) -> pd.DataFrame:
    """Cache the crops of `split`, and return its usable rows with the additional column has_face.

    The face boxes are also stored under `directory`, so a machine with an empty cache skips the detection.
    """
    rows = people[people["split"] == split]
    with persist_face_boxes(directory / split, rows[rows["has_image"]]):
        dataset = EmotionDataset(people, split, config)
    return dataset.annotations.assign(has_face=dataset.has_face.numpy())
