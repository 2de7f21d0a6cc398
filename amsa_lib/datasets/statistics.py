"""EMOTIC's aggregate statistics, which the package ships."""

import json
from dataclasses import dataclass
from functools import cache

import pandas as pd

from amsa_lib.constants import DATA_DIRECTORY, VAD


@dataclass(frozen=True)
class Statistics:
    splits: pd.DataFrame  # split x (people, images, labels_per_person, sharing_an_image, also_in_train)
    counts: pd.DataFrame  # category x split: people with the label
    vad: pd.DataFrame  # (category or "everyone", dimension) x rating 1-10: people
    co_occurrence: pd.DataFrame  # category x category: people of the training split with both labels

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


@cache
def load_emotic_statistics() -> Statistics:
    """The statistics of EMOTIC's annotations. docs/data.md says how they were made."""
    tables = json.loads((DATA_DIRECTORY / "emotic_statistics.json").read_text(encoding="utf-8"))
    return Statistics(**{name: pd.DataFrame.from_dict(table, "tight") for name, table in tables.items()})
