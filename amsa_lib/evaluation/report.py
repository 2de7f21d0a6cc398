"""Metrics on one split, each with a confidence interval and a baseline that ignores the image."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from amsa_lib.constants import VAD
from amsa_lib.datasets.table import has_single_labels
from amsa_lib.errors import AmsaError
from amsa_lib.models.metadata import ModelMetadata
from amsa_lib.ops.metrics import (
    balanced_accuracy,
    category_ap,
    jaccard_index,
    macro_f1,
    mean_absolute_error,
    random_ap,
    sample_bootstrap_weights,
    shuffled_macro_f1,
    weighted_mean,
)

MIN_INTERVAL_POSITIVES = 5  # with fewer, the resamples hardly vary
VAD_METRICS = {"VAD MAE": [0, 1, 2], "valence MAE": [0], "arousal MAE": [1], "dominance MAE": [2]}


class Metric(NamedTuple):
    values: np.ndarray  # (1 + R,): on the data, then on each bootstrap resample
    baseline: float | np.ndarray  # of a prediction that ignores the image
    baseline_name: str
    upper_bound: float = 100


@dataclass(frozen=True, repr=False)
class Report:
    """The evaluation of one model. Accuracy, AP and F1 are in percent.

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
        rows = {}
        for name, (values, baseline, baseline_name, upper_bound) in self.metrics.items():
            rows[name] = [*compute_interval(values, upper_bound), float(baseline), baseline_name]
        return pd.DataFrame.from_dict(
            rows, "index", columns=["score", "low", "high", "baseline", "baseline_is"]
        )

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """The metrics by name, in the order of the report."""
        weights = self.bootstrap_weights
        results = {}
        if self.is_single_label:
            is_correct = self.scores.argmax(axis=1) == self.labels.argmax(axis=1)
            accuracy = 100 * weighted_mean(is_correct, weights)
            results["accuracy"] = Metric(accuracy, 100 * self.labels.mean(axis=0).max(), "the majority class")
            chance = 100 / self.labels.any(axis=0).sum()
            balanced = 100 * balanced_accuracy(self.labels, is_correct, weights)
            results["balanced accuracy"] = Metric(balanced, chance, "any one class")

        random_map = 100 * weighted_mean(random_ap(self.labels))
        results["mAP"] = Metric(weighted_mean(self.bootstrap_ap), random_map, "random scores")
        constant_labels = np.isin(self.record.categories, self.record.constant_labels)
        constant_jaccard = jaccard_index(self.labels, constant_labels).mean()
        results["Jaccard"] = Metric(
            weighted_mean(self.jaccard, weights), constant_jaccard, "the commonest labels", 1
        )

        for name, columns in VAD_METRICS.items():
            targets = self.annotations[VAD].to_numpy(float)[:, columns]
            errors = mean_absolute_error(targets, self.predictions[VAD].to_numpy()[:, columns])
            baseline_errors = mean_absolute_error(targets, np.take(self.record.mean_vad, columns))
            results[name] = Metric(
                weighted_mean(errors, weights), weighted_mean(baseline_errors), "the mean", 9
            )

        f1 = 100 * macro_f1(self.labels, self.predicted_labels, weights)
        shuffled_f1 = 100 * shuffled_macro_f1(self.labels, self.predicted_labels)
        results["macro F1"] = Metric(f1, shuffled_f1, "shuffled labels")
        return results

    @property
    def is_single_label(self) -> bool:
        """Whether every evaluated person has exactly one label. The prediction is then the highest score."""
        return has_single_labels(self.labels)

    @property
    def confusion(self) -> pd.DataFrame:
        """For one label a person: the number of people, by true class (row) and predicted class (column)."""
        if not self.is_single_label:
            raise AmsaError(
                "A confusion matrix requires exactly one label for each person. Use `categories`."
            )
        categories = pd.Index(self.record.categories)
        predicted = np.eye(len(categories), dtype=int)[self.scores.argmax(axis=1)]
        return pd.DataFrame(
            self.labels.T @ predicted, categories.rename("true"), categories.rename("predicted")
        )

    @cached_property
    def categories(self) -> pd.DataFrame:
        """One row per category: positives, AP, its interval (NaN if too few) and the AP of random scores."""
        ap, low, high = compute_interval(self.bootstrap_ap.T, 100)
        counts = self.labels.sum(axis=0)
        low, high = np.where(counts >= MIN_INTERVAL_POSITIVES, [low, high], np.nan)
        columns = {"positives": counts, "ap": ap, "low": low, "high": high}
        columns["random"] = 100 * random_ap(self.labels)
        return pd.DataFrame(columns, self.record.categories)

    @property
    def groups(self) -> pd.DataFrame:
        """Metrics by face detection, age and gender. A group's mAP compares only with its own random_map."""
        faces = self.predictions["has_face"].map({True: "face found", False: "no face"})
        attributes = {"face": faces, "age": self.annotations["age"], "gender": self.annotations["gender"]}
        groups = [
            (name, value) for name in attributes for value in sorted(attributes[name].dropna().unique())
        ]
        rows = {}
        for name, value in groups:
            is_ambiguous = sum(value == other for _, other in groups) > 1
            subset = self.subset(attributes[name] == value)
            maps = subset.summary.loc["mAP", ["score", "low", "high", "baseline"]]
            others = subset.summary["score"][["Jaccard", "VAD MAE"]]
            rows[f"{value} ({name})" if is_ambiguous else value] = [len(subset.annotations), *maps, *others]
        columns = ["people", "map", "low", "high", "random_map", "jaccard", "vad_mae"]
        table = pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("group")
        return table.drop(columns="vad_mae") if table["vad_mae"].isna().all() else table

    def subset(self, mask: ArrayLike) -> "Report":
        """Return the report on the rows where `mask` is True, such as `report.predictions.has_face`."""
        mask = np.asarray(mask, dtype=bool)
        if not mask.any():
            raise AmsaError("The subset is empty, so it has no scores.")
        rows, predictions = (
            table[mask].reset_index(drop=True) for table in (self.annotations, self.predictions)
        )
        return replace(self, annotations=rows, predictions=predictions)

    @cached_property
    def labels(self) -> np.ndarray:
        """The ground truth (N, K), as bool."""
        return self.annotations[self.record.categories].to_numpy(bool)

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
        return jaccard_index(self.labels, self.predicted_labels)

    @cached_property
    def bootstrap_weights(self) -> np.ndarray:
        """(1 + R, N): a row of ones, then R resamples of the images. Reports on equal data share them."""
        hashes = self.annotations["image_hash"]
        images = self.annotations["filename"].groupby(hashes).transform("min") + hashes
        resamples = sample_bootstrap_weights(images.to_numpy(str))
        return np.vstack([np.ones_like(resamples[0]), resamples])

    @cached_property
    def bootstrap_ap(self) -> np.ndarray:
        """(1 + R, K): each category's AP for each row of `bootstrap_weights`."""
        return 100 * category_ap(self.labels, self.scores, self.bootstrap_weights.astype(float))

    @property
    def data_description(self) -> str:
        first = self.annotations.iloc[0]
        return f"{len(self.annotations):,} {first['split']} people of {first['dataset']}"

    def __repr__(self) -> str:
        title = self.data_description
        if self.record.trained_on:
            title += f"; the model was trained on {self.record.trained_on}"
        summary = self.summary.dropna(subset="score")
        width = max(14, *(len(name) + 1 for name in summary.index))
        lines = [title, "", f"{'':{width}}{'score':>7}  {'95% interval':16}trivial baseline"]
        for name, (score, low, high, baseline, baseline_name) in summary.iterrows():
            style = ".1f" if self.metrics[name].upper_bound == 100 else ".3f"
            interval = f"{low:{style}} to {high:{style}}"
            lines.append(f"{name:{width}}{score:7{style}}  {interval:16}{baseline:{style}} ({baseline_name})")
        if self.is_single_label:
            lines += ["", self.confusion.to_string()]

        absent = self.categories.index[self.categories["positives"] == 0]
        reasons = pd.Series(dict.fromkeys(absent, "they have no positive here") | self.unscored)
        for reason, group in reasons.groupby(reasons, sort=False):
            lines += ["", f"Not scored, as {reason}: {', '.join(group.index)}"]
        return "\n".join(lines)


def compute_interval(bootstrap: np.ndarray, upper_bound: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the estimate `bootstrap[..., 0]`, minus and plus 1.96 standard deviations of the resamples.

    A percentile interval would be biased upward for AP, as a resample repeats a rare category's positives.
    """
    estimate = np.take(bootstrap, 0, axis=-1)
    resamples = bootstrap[..., 1:]
    deviations = resamples - weighted_mean(resamples)[..., None]
    margin = 1.96 * np.sqrt(weighted_mean(deviations**2))
    return estimate, np.clip(estimate - margin, 0, upper_bound), np.clip(estimate + margin, 0, upper_bound)
