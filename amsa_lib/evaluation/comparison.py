"""Paired comparisons of models that were evaluated on the same people."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from amsa_lib.constants import BOX, VAD
from amsa_lib.errors import AmsaError
from amsa_lib.evaluation.report import Report
from amsa_lib.utils.files import hash_values


def compare_reports(first: Report | Sequence[Report], second: Report | Sequence[Report]) -> pd.DataFrame:
    """Compare two models, with paired 95% confidence intervals.

    Args:
        first: A report, or one report per seed.
        second: The same for the other model. All reports must cover the same people and categories.

    Returns:
        One row per metric: first, second, baseline, difference (second minus first), low and high.
    """
    first, second = ([x] if isinstance(x, Report) else list(x) for x in (first, second))
    if not first or len(first) != len(second):
        raise AmsaError(f"Expected equal numbers of reports, got {len(first)} and {len(second)}.")
    for report in [*first, *second]:
        if hash_samples(report) != hash_samples(first[0]):
            raise AmsaError(
                "A paired comparison requires the same people, labels and categories, got "
                f"{first[0].data_description} and {report.data_description}."
            )
    rows = {}
    for metric, baseline in first[0].summary["baseline"].items():
        a, b = stack_bootstrap(first, metric), stack_bootstrap(second, metric)
        rows[metric] = {"first": a[:, 0].mean(), "second": b[:, 0].mean(), "baseline": baseline}
        rows[metric] |= compute_paired_interval(b - a)
    return pd.DataFrame.from_dict(rows, "index")


def hash_samples(report: Report) -> str:
    """Hash a report's images, boxes and ground truth, independently of their order."""
    categories = sorted(report.record.categories)
    rows = report.annotations[["image_hash", "filename", *BOX, *categories, *VAD]].fillna(0)
    return hash_values(categories, sorted(rows.to_numpy().tolist()))


def stack_bootstrap(reports: Sequence[Report], metric: str = "mAP") -> np.ndarray:
    """Return (seeds, 1 + R): each report's metric on the data, then on each bootstrap resample."""
    return np.array([report.bootstrap[metric] for report in reports])


def compute_paired_interval(differences: np.ndarray) -> dict[str, float]:
    """Return the mean of `differences` (seeds, 1 + R), with a 95% interval over both seeds and images."""
    from scipy import stats  # slow to import

    by_seed, by_resample = differences[:, 0], differences[:, 1:].mean(axis=0)
    seed_margin = stats.t.ppf(0.975, len(by_seed) - 1) * stats.sem(by_seed) if len(by_seed) > 1 else 0
    margin = np.hypot(1.96 * pd.Series(by_resample).std(ddof=0), seed_margin)
    return {"difference": by_seed.mean(), "low": by_seed.mean() - margin, "high": by_seed.mean() + margin}


def tabulate_settings(reports_by_setting: dict[str, list[Report]]) -> pd.DataFrame:
    """Return each setting's mean metrics over its seeds, and its paired mAP difference from the first."""
    reference, rows = stack_bootstrap(next(iter(reports_by_setting.values()))), {}
    for name, reports in reports_by_setting.items():
        scores = pd.concat([report.summary["score"] for report in reports], axis=1).mean(axis=1)
        baselines = reports[0].summary["baseline"]
        rows[name] = {
            "val_map": np.mean([report.record.val_map for report in reports]),
            "val_random_map": reports[0].record.history[0]["val_random_map"],
            "map": scores["mAP"],
            "random_map": baselines["mAP"],
            "macro_f1": scores["macro F1"],
            "shuffled_macro_f1": np.mean([report.summary["baseline"]["macro F1"] for report in reports]),
            "jaccard": scores["Jaccard"],
            "commonest_jaccard": baselines["Jaccard"],
            "vad_mae": scores["VAD MAE"],
            "mean_vad_mae": baselines["VAD MAE"],
            **compute_paired_interval(stack_bootstrap(reports) - reference),
        }
    return pd.DataFrame(rows).T.rename_axis("setting")
