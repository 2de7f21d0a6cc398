"""Metrics on one split, each with a confidence interval and a baseline that ignores the image."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from amsa_lib.constants import VAD
from amsa_lib.errors import AmsaError
from amsa_lib.models.metadata import ModelMetadata
from amsa_lib.ops import metrics

MIN_INTERVAL_POSITIVES = 5  # with fewer, the resamples hardly vary


@dataclass(frozen=True, repr=False)
class Report:
    """The evaluation of one model. AP and F1 are in percent.

    Attributes:
        annotations: The ground truth of the evaluated people, with each one's `image_hash`.
        predictions: The model's prediction table, in the same row order.
        record: The model's record, with the baselines of the evaluated dataset.
        unscored: The reason, for each category that only the model or only the table has.
    """

    annotations: pd.DataFrame
    predictions: pd.DataFrame
    record: ModelMetadata
    unscored: dict[str, str] = field(default_factory=dict)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row per metric: the score, its 95% confidence interval (low, high), and the baseline."""
        constant_labels = np.isin(self.record.categories, self.record.constant_labels)
        baseline_errors = np.abs(self.target_vad - self.record.mean_vad)
        baselines = {  # each metric's baseline values, the baseline's name, and the metric's upper bound
            "mAP": (100 * metrics.random_ap(self.labels), "random scores", 100),
            "Jaccard": (metrics.jaccard_index(self.labels, constant_labels), "the commonest labels", 1),
            "VAD MAE": (metrics.weighted_mean(baseline_errors), "the mean", 9),
            **{f"{name} MAE": (baseline_errors[:, i], "the mean", 9) for i, name in enumerate(VAD)},
            "macro F1": (
                100 * metrics.shuffled_macro_f1(self.labels, self.predicted_labels)[None],
                "shuffled labels",
                100,
            ),
        }
        rows = {}
        for name, (values, baseline, upper_bound) in baselines.items():
            interval = compute_interval(self.bootstrap[name], upper_bound)
            rows[name] = [*interval, metrics.weighted_mean(values), baseline]
        columns = ["score", "low", "high", "baseline", "baseline_is"]
        return pd.DataFrame.from_dict(rows, "index", columns=columns)

    @cached_property
    def categories(self) -> pd.DataFrame:
        """One row per category: positives, AP, its interval (NaN if too few) and the AP of random scores."""
        ap, low, high = compute_interval(self.bootstrap_ap.T, 100)
        counts = self.labels.sum(axis=0)
        low, high = np.where(counts >= MIN_INTERVAL_POSITIVES, [low, high], np.nan)
        columns = {"positives": counts, "ap": ap, "low": low, "high": high}
        columns["random"] = 100 * metrics.random_ap(self.labels)
        return pd.DataFrame(columns, self.record.categories)

    @property
    def groups(self) -> pd.DataFrame:
        """Metrics by face detection, age and gender. A group's mAP compares only with its own random_map."""
        faces = self.predictions["has_face"].map({True: "face found", False: "no face"})
        attributes = {"face": faces, "age": self.annotations["age"], "gender": self.annotations["gender"]}
        groups = [(name, x) for name, column in attributes.items() for x in sorted(column.dropna().unique())]
        rows = {}
        for name, value in groups:
            is_ambiguous = sum(value == other for _, other in groups) > 1
            subset = self.subset(attributes[name] == value)
            maps = subset.summary.loc["mAP", ["score", "low", "high", "baseline"]]
            others = subset.summary["score"][["Jaccard", "VAD MAE"]]
            rows[f"{value} ({name})" if is_ambiguous else value] = [len(subset.annotations), *maps, *others]
        columns = ["people", "map", "low", "high", "random_map", "jaccard", "vad_mae"]
        return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("group")

    def subset(self, mask: ArrayLike) -> "Report":
        """Return the report on the rows where `mask` is True, such as `report.predictions.has_face`."""
        mask = np.asarray(mask, dtype=bool)
        if not mask.any():
            raise AmsaError("The subset is empty, so it has no scores.")
        rows, predictions = (t[mask].reset_index(drop=True) for t in (self.annotations, self.predictions))
        return replace(self, annotations=rows, predictions=predictions)

    @cached_property
    def labels(self) -> np.ndarray:
        """The ground truth (N, K), as bool."""
        return self.annotations[self.record.categories].to_numpy(bool)

    @cached_property
    def target_vad(self) -> np.ndarray:
        return self.annotations[VAD].to_numpy(float)

    @cached_property
    def scores(self) -> np.ndarray:
        return self.predictions[self.record.categories].to_numpy()

    @cached_property
    def predicted_labels(self) -> np.ndarray:
        """The column `predictions.labels` as a bool array (N, K)."""
        return np.array([np.isin(self.record.categories, names) for names in self.predictions["labels"]])

    @cached_property
    def jaccard(self) -> np.ndarray:
        """Each person's Jaccard index."""
        return metrics.jaccard_index(self.labels, self.predicted_labels)

    @cached_property
    def mae(self) -> np.ndarray:
        """Each person's mean absolute VAD error."""
        return metrics.mean_absolute_error(self.target_vad, self.predictions[VAD].to_numpy())

    @cached_property
    def bootstrap_weights(self) -> np.ndarray:
        """(1 + R, N): a row of ones, then R resamples of the images. Reports on equal data share them."""
        hashes = self.annotations["image_hash"]
        images = self.annotations["filename"].groupby(hashes).transform("min") + hashes
        resamples = metrics.sample_bootstrap_weights(images.to_numpy(str))
        return np.vstack([np.ones_like(resamples[0]), resamples])

    @cached_property
    def bootstrap_ap(self) -> np.ndarray:
        """(1 + R, K): each category's AP for each row of `bootstrap_weights`."""
        return 100 * metrics.category_ap(self.labels, self.scores, self.bootstrap_weights.astype(float))

    @cached_property
    def bootstrap(self) -> dict[str, np.ndarray]:
        """(1 + R,) for each metric: its value on the data, then on each resample."""
        errors = np.abs(self.target_vad - self.predictions[VAD].to_numpy())
        per_sample = {"Jaccard": self.jaccard, "VAD MAE": self.mae}
        per_sample |= {f"{name} MAE": errors[:, index] for index, name in enumerate(VAD)}
        means = {name: metrics.weighted_mean(x, self.bootstrap_weights) for name, x in per_sample.items()}
        f1 = 100 * metrics.macro_f1(self.labels, self.predicted_labels, self.bootstrap_weights)
        return {"mAP": metrics.weighted_mean(self.bootstrap_ap), **means, "macro F1": f1}

    @property
    def data_description(self) -> str:
        first = self.annotations.iloc[0]
        return f"{len(self.annotations):,} {first['split']} people of {first['dataset']}"

    def __repr__(self) -> str:
        training = f"; the model was trained on {self.record.trained_on}" if self.record.trained_on else ""
        header = f"{'':14}{'score':>7}  {'95% interval':16}trivial baseline"
        lines = [self.data_description + training, "", header]
        for name, (score, low, high, baseline, baseline_is) in self.summary.dropna(subset="score").iterrows():
            digits = 1 if name in ("mAP", "macro F1") else 3
            interval = f"{low:.{digits}f} to {high:.{digits}f}"
            lines.append(f"{name:14}{score:7.{digits}f}  {interval:16}{baseline:.{digits}f} ({baseline_is})")
        absent = self.categories.index[self.categories["positives"] == 0]
        reasons = dict.fromkeys(absent, "they have no positive here") | self.unscored
        for reason in dict.fromkeys(reasons.values()):
            lines += ["", f"Not scored, as {reason}: {', '.join(x for x in reasons if reasons[x] == reason)}"]
        return "\n".join(lines)


def compute_interval(bootstrap: np.ndarray, upper_bound: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the estimate `bootstrap[..., 0]`, minus and plus 1.96 standard deviations of the resamples.

    A percentile interval would be biased upward for AP, as a resample repeats a rare category's positives.
    """
    estimate = np.take(bootstrap, 0, axis=-1)
    resamples = bootstrap[..., 1:]
    deviations = resamples - metrics.weighted_mean(resamples)[..., None]
    margin = 1.96 * np.sqrt(metrics.weighted_mean(deviations**2))
    return estimate, np.clip(estimate - margin, 0, upper_bound), np.clip(estimate + margin, 0, upper_bound)
