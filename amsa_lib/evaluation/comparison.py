"""Paired comparisons of models that were evaluated on the same people."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from amsa_lib.constants import BOX, VAD
from amsa_lib.errors import AmsaError
from amsa_lib.evaluation.report import Report
from amsa_lib.utils.hashing import hash_values

SETTING_COLUMNS = {  # metric -> the columns for its score and its baseline
    "mAP": ("map", "random_map"),
    "macro F1": ("macro_f1", "shuffled_macro_f1"),
    "Jaccard": ("jaccard", "commonest_jaccard"),
    "VAD MAE": ("vad_mae", "mean_vad_mae"),
}


def compare_reports(first: Report | Sequence[Report], second: Report | Sequence[Report]) -> pd.DataFrame:
    """Compare two models, with paired 95% confidence intervals.

    Args:
        first: A report, or one report per seed.
        second: The same for the other model. All reports must cover the same people and categories.

    Returns:
        One row per metric: first, second, baseline, difference (second minus first), low and high.
    """
    first = [first] if isinstance(first, Report) else first
    second = [second] if isinstance(second, Report) else second
    if not first or len(first) != len(second):
        raise AmsaError(
            f"Expected equal numbers of reports, got {len(first)} and {len(second)}. Pass one for each seed."
        )
    for report in [*first, *second]:
        if hash_samples(report) != hash_samples(first[0]):
            raise AmsaError(
                "A paired comparison requires the same people, labels and categories, got "
                f"{first[0].data_description} and {report.data_description}."
            )
    rows = {}
    for metric, baseline in first[0].summary["baseline"].items():
        first_values = stack_bootstrap(first, metric)
        second_values = stack_bootstrap(second, metric)
        rows[metric] = {
            "first": first_values[:, 0].mean(),
            "second": second_values[:, 0].mean(),
            "baseline": baseline,
            **compute_paired_interval(second_values - first_values),
        }
    return pd.DataFrame.from_dict(rows, "index")


def hash_samples(report: Report) -> str:
    """Hash a report's images, boxes and ground truth, independently of their order."""
    categories = sorted(report.record.categories)
    rows = report.annotations[["image_hash", "filename", *BOX, *categories, *VAD]].fillna(0)
    return hash_values(categories, sorted(rows.to_numpy().tolist()))


def stack_bootstrap(reports: Sequence[Report], metric: str = "mAP") -> np.ndarray:
    """Return (seeds, 1 + R): each report's metric on the data, then on each bootstrap resample."""
    return np.array([report.metrics[metric].values for report in reports])


def compute_paired_interval(differences: np.ndarray) -> dict[str, float]:
    """Return the mean of `differences` (seeds, 1 + R), with a 95% interval over both seeds and images."""
    from scipy import stats  # slow to import

    by_seed = differences[:, 0]
    by_resample = differences[:, 1:].mean(axis=0)
    margin = 1.96 * pd.Series(by_resample).std(ddof=0)
    if len(by_seed) > 1:
        seed_margin = stats.t.ppf(0.975, len(by_seed) - 1) * stats.sem(by_seed)
        margin = np.hypot(margin, seed_margin)
    mean = by_seed.mean()
    return {"difference": mean, "low": mean - margin, "high": mean + margin}


def tabulate_settings(reports_by_setting: dict[str, list[Report]]) -> pd.DataFrame:
    """Return each setting's mean metrics over its seeds, and its paired mAP difference from the first."""
    first_reports, *_ = reports_by_setting.values()
    rows = {}
    for setting, reports in reports_by_setting.items():
        row = {
            "val_map": np.mean([report.record.val_map for report in reports]),
            "val_random_map": reports[0].record.history[0]["val_random_map"],
        }
        for metric, columns in SETTING_COLUMNS.items():
            values = [report.summary.loc[metric, ["score", "baseline"]].tolist() for report in reports]
            row |= zip(columns, np.mean(values, axis=0), strict=True)
        rows[setting] = row | compute_paired_interval(
            stack_bootstrap(reports) - stack_bootstrap(first_reports)
        )
    return pd.DataFrame(rows).T.rename_axis("setting")
