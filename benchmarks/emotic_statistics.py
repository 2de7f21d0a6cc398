"""Count the aggregate statistics that the package ships."""

import numpy as np
import pandas as pd

from amsa_lib.constants import SPLITS, VAD
from amsa_lib.datasets.statistics import Statistics
from amsa_lib.datasets.table import get_categories


def compute_statistics(annotations: pd.DataFrame) -> Statistics:
    """Count every annotated person, including those without an image. Images are identified by name."""
    split = annotations["split"]
    filenames = annotations["filename"]
    labels = annotations[get_categories(annotations)]
    is_train = split == "train"
    is_also_in_train = ~is_train & filenames.isin(filenames[is_train])
    shares_image = annotations.duplicated(["split", "filename"], keep=False)
    splits = {
        "people": split.value_counts(),
        "images": filenames.groupby(split).nunique(),
        "labels_per_person": labels.sum(axis=1).groupby(split).mean(),
        "sharing_an_image": shares_image.groupby(split).sum(),
        "also_in_train": is_also_in_train.groupby(split).sum(),
    }

    groups = {"everyone": annotations} | {name: annotations[labels[name]] for name in labels}
    bin_edges = np.arange(0.5, 11)
    histograms = {}
    for name, group in groups.items():
        for dimension in VAD:
            histograms[name, dimension], _ = np.histogram(group[dimension].dropna(), bin_edges)

    train_labels = labels[is_train].astype(int)
    return Statistics(
        splits=pd.DataFrame(splits).reindex(SPLITS, fill_value=0).rename_axis(None),
        counts=labels.groupby(split).sum().reindex(SPLITS, fill_value=0).rename_axis(None).T,
        vad=pd.DataFrame(histograms, index=range(1, 11)).T,
        co_occurrence=train_labels.T @ train_labels,
    )
