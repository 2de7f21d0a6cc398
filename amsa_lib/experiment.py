"""The experiments: the ablations of the paper's ideas and of the branches, and the fusion search."""

import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import combinations, compress, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from amsa_lib.config import Config
from amsa_lib.constants import BRANCHES
from amsa_lib.datasets.splits import select_split
from amsa_lib.datasets.table import get_dataset_name
from amsa_lib.errors import AmsaError
from amsa_lib.evaluation.comparison import compute_paired_interval, stack_bootstrap, tabulate_settings
from amsa_lib.evaluation.evaluate import evaluate
from amsa_lib.evaluation.report import Report
from amsa_lib.models.amsa import AMSA
from amsa_lib.training.train import train
from amsa_lib.utils.files import write_atomically
from amsa_lib.utils.logging import is_main_process, logger, show_progress
from amsa_lib.utils.outputs import check_outputs, claim_output

type Tables = dict[str, pd.DataFrame]
OUTPUT_FILES = [
    "about.json", "ablation.csv", "effects.csv", "categories.csv", "branches.csv",
    "fusion.csv", "fusion_search.csv"
]  # fmt: skip
WEIGHT_GRID = [0, 0.25, 0.5, 0.75, 1]


def run_experiment(people: pd.DataFrame, config: Config, out: str | Path, seeds: int = 3) -> Tables:
    """Run the two ablations and the fusion search, and return their tables by name.

    Args:
        people: A table from `read_annotations`.
        config: The settings that all runs share. The fusion search freezes the encoders.
        out: The directory for the runs and the tables. A repeated call resumes.
        seeds: The number of runs of each setting.
    """
    directory = Path(out).expanduser()
    test_rows = select_split(people, "test")
    if seeds < 1:
        raise AmsaError(f"seeds must be at least 1, got {seeds}.")
    if config.initial_weights or not (config.body and config.context):
        raise AmsaError("An experiment requires body=True, context=True and no initial_weights.")
    check_outputs(directory, OUTPUT_FILES)
    tables = run_ablation(people, config, directory / "runs", seeds)
    tables |= run_branch_ablation(people, config, directory / "runs" / "branches", seeds)
    if config.fusion != "ridge":
        tables |= search_fusion_weights(people, config, directory / "runs" / "fusion", seeds)
    if is_main_process():
        about = {"data": get_dataset_name(test_rows), "test_people": len(test_rows), "seeds": seeds}
        about["config"] = asdict(config)
        write_atomically(claim_output(directory, "about.json"), json.dumps(about, indent=1).encode())
        for name, table in tables.items():
            content = table.round(4).to_csv(lineterminator="\n")
            write_atomically(claim_output(directory, f"{name}.csv"), content.encode())
    return tables


def run_ablation(annotations: pd.DataFrame, config: Config, directory: Path, seed_count: int) -> Tables:
    """Train every combination of CBAM, the face branch and focal loss, and evaluate each on test."""
    # Cached features are never augmented, so augmentation would confound the effect of CBAM.
    plain = replace(config, cbam=False, face=False, augment=config.augment and config.finetune)
    factors: dict[str, dict[str, Any]] = {  # the setting that enables each
        "CBAM": {"cbam": True},
        "face": {"face": True},
        "focal": {"loss": "focal"},
    }
    if config.fusion == "ridge":  # it has neither CBAM nor a choice of loss
        factors = {"face": factors["face"]}
    elif config.loss == "focal":
        plain = replace(plain, loss="cross_entropy")

    reports: dict[str, list[Report]] = {}
    for levels in product([False, True], repeat=len(factors)):
        enabled_factors = list(compress(factors, levels))
        setting = plain
        for factor in enabled_factors:
            setting = replace(setting, **factors[factor])
        name = " + ".join(enabled_factors) or "plain"
        logger.info(f"Ablation {len(reports) + 1} of {2 ** len(factors)}: {name}")
        run_directory = directory / name.replace(" ", "")
        reports[name] = evaluate_seeds(annotations, setting, run_directory, seed_count)

    maps = np.array([stack_bootstrap(seed_reports) for seed_reports in reports.values()])
    factorial = maps.reshape(*[2] * len(factors), *maps.shape[1:])  # one axis per factor
    effects = {}
    for axis, factor in enumerate(factors):
        differences = np.diff(factorial, axis=axis).reshape(-1, *maps.shape[1:])
        effects[factor] = compute_paired_interval(differences.mean(axis=0))
    category_ap = {
        name: sum(report.categories["ap"] for report in reports[name]) / seed_count for name in reports
    }
    return {
        "ablation": tabulate_settings(reports),
        "effects": pd.DataFrame(effects).T.rename_axis("part"),
        "categories": pd.DataFrame(category_ap).rename_axis("category"),
    }


def run_branch_ablation(
    annotations: pd.DataFrame, config: Config, directory: Path, seed_count: int
) -> Tables:
    """Train on every subset of face, body and context, and compare each with all three on test."""
    reports: dict[str, list[Report]] = {}
    for subset in [BRANCHES, *combinations(BRANCHES, 2), *combinations(BRANCHES, 1)]:
        logger.info(f"Branches {len(reports) + 1} of 7: {', '.join(subset)}")
        switches: dict[str, Any] = {branch: branch in subset for branch in BRANCHES}
        setting = replace(config, **switches)
        run_directory = directory / "+".join(subset)
        reports[" + ".join(subset)] = evaluate_seeds(annotations, setting, run_directory, seed_count)
    return {"branches": tabulate_settings(reports)}


def search_fusion_weights(
    annotations: pd.DataFrame, config: Config, directory: Path, seed_count: int
) -> Tables:
    """Search the weights of eq. 14 on validation, with frozen encoders. Only the best is tested."""
    best = replace(config, cbam=False, finetune=False, fusion="adaptive")
    settings = {"eq. 14": best, "concatenation": replace(best, fusion="concat")}
    rows = []

    def get_directory(setting: Config) -> Path:
        weights = setting.weights_with_face + setting.weights_without_face
        return directory / "_".join([setting.fusion, *(f"{weight:g}" for weight in weights)])

    logger.info("Searching the fusion weights")
    for field, branch_count in [("weights_with_face", 3), ("weights_without_face", 2)]:
        grid: list[Any] = [
            weights for weights in product(WEIGHT_GRID, repeat=branch_count) if sum(weights) == 1
        ]
        candidates = [best, *(replace(best, **{field: weights}) for weights in grid)]
        val_maps = []
        for candidate in show_progress(candidates, field, "setting"):
            models = train_seeds(annotations, candidate, get_directory(candidate), seed_count)
            val_maps.append(np.mean([model.record.val_map for model in models]))
            rows.append([*candidate.weights_with_face, *candidate.weights_without_face, val_maps[-1]])
        best = candidates[int(np.argmax(val_maps))]

    settings["searched"] = best
    reports = {
        name: evaluate_seeds(annotations, setting, get_directory(setting), seed_count)
        for name, setting in settings.items()
    }
    columns = ["face", "body", "context", "body_without_face", "context_without_face", "val_map"]
    search = pd.DataFrame(rows, columns=columns).drop_duplicates(ignore_index=True)
    return {"fusion": tabulate_settings(reports), "fusion_search": search.rename_axis("setting")}


def train_seeds(
    annotations: pd.DataFrame, config: Config, directory: Path, seed_count: int
) -> Iterator[AMSA]:
    for seed in range(config.seed, config.seed + seed_count):
        yield train(annotations, replace(config, seed=seed), directory / f"seed{seed}", on_epoch=None)


def evaluate_seeds(
    annotations: pd.DataFrame, config: Config, directory: Path, seed_count: int
) -> list[Report]:
    return [evaluate(model, annotations) for model in train_seeds(annotations, config, directory, seed_count)]
