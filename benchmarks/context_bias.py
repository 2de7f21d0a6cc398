"""Count clip's Confidence labels in sport scenes and elsewhere: python benchmarks/context_bias.py DATA

DATA is a copy of EMOTIC. The bias was found on test images, so validation is the confirmation.
"""

import sys

import numpy as np
import pandas as pd
from record import write_table

import amsa_lib as amsa
from amsa_lib.inference.features import compute_features
from amsa_lib.models.clip import encode_text

CATEGORY = "Confidence"
ACTIVITIES = [  # as in lesson 07
    "playing sports",
    "at work",
    "at home",
    "at a party",
    "eating a meal",
    "in a street",
    "in nature",
]


def classify_people(model: amsa.AMSA, annotations: pd.DataFrame, split: str) -> pd.DataFrame:
    """Return a row for each person: the scene, and whether the annotators and `model` give CATEGORY."""
    report = amsa.evaluate(model, annotations, split)
    dataset = amsa.EmotionDataset(report.annotations, None, model.config)
    scene_embeddings = compute_features(model, dataset)["context"]
    prompts = [f"a photo of people {activity}" for activity in ACTIVITIES]
    similarities = scene_embeddings @ encode_text(model.config.context_backbone, prompts).T
    is_sport = similarities.argmax(dim=1).numpy() == 0
    columns = {
        "split": split,
        "scene": np.where(is_sport, "sport", "other"),
        "is_annotated": report.annotations[CATEGORY],
        "is_predicted": [CATEGORY in labels for labels in report.predictions["labels"]],
        "path": report.annotations["path"],
    }
    return pd.DataFrame(columns)


def count_labels(people: pd.DataFrame) -> pd.DataFrame:
    """Return each group's number of people, of images, and of people who are predicted to have CATEGORY."""
    groups = people.groupby(["split", "scene", "is_annotated"])
    return groups.agg(people=("path", "size"), images=("path", "nunique"), predicted=("is_predicted", "sum"))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    emotic = amsa.read_emotic(sys.argv[1])
    clip = amsa.load("clip")
    tables = [classify_people(clip, emotic, split) for split in ["val", "test"]]
    write_table("context_bias", count_labels(pd.concat(tables)))
