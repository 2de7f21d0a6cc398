"""Count the aggregate statistics that the package ships."""

from typing import Any

import numpy as np
import pandas as pd

from amsa_lib.constants import SPLITS, VAD
from amsa_lib.datasets.statistics import Statistics
from amsa_lib.datasets.table import get_categories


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
    return Statistics(
        splits=pd.DataFrame(splits).reindex(SPLITS, fill_value=0).rename_axis(None),
        counts=labels.groupby(split).sum().reindex(SPLITS, fill_value=0).rename_axis(None).T,
        vad=pd.DataFrame(vad, index=ratings).T,
        valence_arousal=pd.DataFrame(histograms, index=ratings).T,
    )
