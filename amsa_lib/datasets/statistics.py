"""EMOTIC's aggregate statistics, which the package ships."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from amsa_lib.constants import SPLITS, VAD
from amsa_lib.datasets.table import get_categories

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
BOX_SIZE_BINS = [0, 50, 100, 150, 200, 300, 400, 600, 1000, np.inf]


@dataclass(frozen=True)
class Statistics:
    splits: pd.DataFrame  # split x (people, images, labels_per_person, sharing_an_image, also_in_train)
    counts: pd.DataFrame  # category x split: people with the label
    labels_per_person: pd.DataFrame  # label count x split: people
    co_occurrence: pd.DataFrame  # category x category: training people with both
    vad: pd.DataFrame  # (category or "everyone", dimension) x rating 1-10: people
    valence_arousal: pd.DataFrame  # (category or "everyone", arousal) x valence: people
    box_sizes: pd.DataFrame  # lower bin edge of the box's longer side x split: people

    @property
    def rates(self) -> pd.Series:
        """Each category's rate of positives over all splits."""
        return self.counts.sum(axis=1) / self.splits["people"].sum()

    @property
    def chance_map(self) -> pd.Series:
        """The mAP of random scores by split, in percent: the mean rate of positives."""
        return 100 * (self.counts / self.splits["people"]).mean()

    @property
    def mean_vad(self) -> pd.DataFrame:
        """Category (or "everyone") x dimension."""
        return (self.vad @ self.vad.columns.to_series() / self.vad.sum(axis=1)).unstack()[VAD]

    def save(self, path: Path) -> None:
        tables = {name: table.to_dict("tight") for name, table in vars(self).items()}
        path.write_text(json.dumps(tables, separators=(",", ":")) + "\n", encoding="utf-8")


def compute_statistics(annotations: pd.DataFrame) -> Statistics:
    """Count every annotated person, including those without an image. Images are identified by name."""
    split, labels = annotations["split"], annotations[get_categories(annotations)]
    is_also_in_train = (split != "train") & annotations["filename"].isin(
        annotations["filename"][split == "train"]
    )
    shares_image = annotations.duplicated(["split", "filename"], keep=False)
    splits = {
        "people": split.value_counts(),
        "images": annotations["filename"].groupby(split).nunique(),
        "labels_per_person": labels.sum(axis=1).groupby(split).mean(),
        "sharing_an_image": shares_image.groupby(split).sum(),
        "also_in_train": is_also_in_train.groupby(split).sum(),
    }
    train = labels[split == "train"].astype(int)
    groups = {"everyone": annotations, **{name: annotations[labels[name]] for name in labels}}
    ratings, edges = range(1, 11), np.arange(0.5, 11)
    vad = {
        (name, d): np.histogram(group[d].dropna(), edges)[0] for name, group in groups.items() for d in VAD
    }
    histograms: dict[Any, np.ndarray] = {}
    for name, group in groups.items():
        rated = group.dropna(subset=VAD)
        histogram = np.histogram2d(rated["arousal"], rated["valence"], [edges, edges])[0].astype(int)
        histograms |= {(name, arousal): row for arousal, row in zip(ratings, histogram, strict=True)}
    long_side = np.maximum(annotations["x2"] - annotations["x1"], annotations["y2"] - annotations["y1"])
    return Statistics(
        splits=pd.DataFrame(splits).reindex(SPLITS, fill_value=0).rename_axis(None),
        counts=labels.groupby(split).sum().reindex(SPLITS, fill_value=0).rename_axis(None).T,
        labels_per_person=pd.crosstab(labels.sum(axis=1), split)
        .reindex(columns=SPLITS, fill_value=0)
        .rename_axis("labels"),
        co_occurrence=train.T @ train,
        vad=pd.DataFrame(vad, index=ratings).T,
        valence_arousal=pd.DataFrame(histograms, index=ratings).T,
        box_sizes=pd.DataFrame(
            {s: np.histogram(long_side[split == s], BOX_SIZE_BINS)[0] for s in SPLITS}, BOX_SIZE_BINS[:-1]
        ),
    )


@cache
def load_emotic_statistics() -> Statistics:
    """The statistics of EMOTIC's annotations. docs/data.md says how they were made."""
    tables = json.loads((DATA_DIRECTORY / "emotic_statistics.json").read_text(encoding="utf-8"))
    return Statistics(**{name: pd.DataFrame.from_dict(table, "tight") for name, table in tables.items()})
