"""Five-fold cross-validation over train and validation, grouped by image. The test split is not used.

starter's CBAM is not refitted in each fold. It has seen held-out images, but none of their labels.
"""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold

import amsa_lib as amsa
from amsa_lib.datasets.splits import select_split

REPEAT_COUNT = 2


def generate_folds(annotations: pd.DataFrame) -> Iterator[tuple[int, pd.DataFrame]]:
    """Yield a seed and a table for each fold. The held-out rows are its test split."""
    pool = pd.concat(select_split(annotations, split) for split in ("train", "val"))
    without_image = annotations.query("split == 'train' and not has_image")  # for the label correlations
    groups = pool["filename"].to_numpy(str)
    for repeat in range(REPEAT_COUNT):
        for rest, _ in GroupKFold(5, shuffle=True, random_state=repeat).split(groups, groups=groups):
            train, val = next(
                GroupKFold(8, shuffle=True, random_state=repeat).split(rest, groups=groups[rest])
            )
            splits = np.full(len(pool), "test", dtype=object)
            splits[rest[train]], splits[rest[val]] = "train", "val"
            yield repeat, pd.concat([pool.assign(split=splits), without_image])


def cross_validate(
    annotations: pd.DataFrame, config: amsa.Config, build_model: Callable[[amsa.Config], amsa.AMSA | None]
) -> dict[str, float]:
    """Return the mean over the folds of the mAP and macro F1 above chance, and of the relative VAD error."""
    results = []
    for seed, table in generate_folds(annotations):
        fold_config = replace(config, seed=seed)
        with tempfile.TemporaryDirectory() as teacher_directory:
            if config.teacher:  # the shipped teacher has seen the held-out rows
                amsa.train(table, amsa.Config.preset(config.teacher), teacher_directory, on_epoch=None)
                fold_config = replace(fold_config, teacher=teacher_directory)
            model = amsa.train(table, fold_config, on_epoch=None, model=build_model(fold_config))
        summary = amsa.evaluate(model, table).summary
        gains = summary["score"] - summary["baseline"]
        results.append(
            [gains["mAP"], gains["macro F1"], summary["score"]["VAD MAE"] / summary["baseline"]["VAD MAE"]]
        )
    return dict(zip(["cv_gain", "cv_f1_gain", "cv_vad_ratio"], np.mean(results, axis=0), strict=True))
