"""Produce the models, statistics and results that the package ships.

    python benchmarks/record.py DATA RUNS [JOB ...]

DATA is a copy of EMOTIC. RUNS is a directory for the runs, which resume. With no JOB, all run in turn.
MODELS=clip,starter in the environment restricts the jobs to those models.
"""

import json
import os
import shutil
import sys
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from copies import measure_copy_errors
from crossval import cross_validate
from emotic_statistics import compute_statistics
from heat_maps import run_deletion_test
from PIL import Image, ImageDraw
from scipy.spatial.distance import pdist
from settings import CANDIDATES, LINEAR_PROBE_STEPS, MODELS
from sklearn.model_selection import KFold
from starter import build_starter

import amsa_lib as amsa
from amsa_lib.checkpoint.format import serialize_metadata
from amsa_lib.checkpoint.load import SHIPPED_DIRECTORY
from amsa_lib.constants import BOX, BRANCHES, DATA_DIRECTORY, SPLITS
from amsa_lib.datasets.splits import resolve_splits, select_split
from amsa_lib.evaluation.comparison import tabulate_settings
from amsa_lib.experiment import run_ablation, run_branch_ablation, search_fusion_weights
from amsa_lib.inference.calibration import fit_calibration
from amsa_lib.inference.outputs import run_inference
from amsa_lib.ops import metrics
from amsa_lib.ops.boxes import box_area
from amsa_lib.training.record import create_record, fit_thresholds
from amsa_lib.utils.image import read_image

RESULTS_DIRECTORY = DATA_DIRECTORY / "results" / "partial_emotic"
SETTINGS, SHIPPED_NAMES = MODELS | LINEAR_PROBE_STEPS, ["clip", "starter"]
SEED_COUNT = 3


def record_statistics(annotations: pd.DataFrame, runs: Path) -> None:
    tables = {name: table.to_dict("tight") for name, table in vars(compute_statistics(annotations)).items()}
    (DATA_DIRECTORY / "emotic_statistics.json").write_text(json.dumps(tables, separators=(",", ":")) + "\n")


def record_faces(annotations: pd.DataFrame, runs: Path) -> None:
    masks = {split: amsa.EmotionDataset(annotations, split, MODELS["starter"]).has_face for split in SPLITS}
    rows = {split: {"people": len(mask), "no_face": int((~mask).sum())} for split, mask in masks.items()}
    write_table("faces", pd.DataFrame(rows).T.rename_axis("split"))


def record_ship(annotations: pd.DataFrame, runs: Path) -> None:
    """Ship the first seed of each model, whatever it scores. clip comes first, as it teaches starter."""
    for name in select_names(SHIPPED_NAMES):
        train_setting(annotations, runs, name, seed=0)
        shutil.copytree(
            runs / name / "seed0",
            SHIPPED_DIRECTORY / name,
            ignore=shutil.ignore_patterns("faces.json"),
            dirs_exist_ok=True,
        )


def record_thresholds(annotations: pd.DataFrame, runs: Path) -> None:
    """Fit the decision rule of each shipped model again, without training it."""
    for name in select_names(SHIPPED_NAMES):
        model = amsa.load(name)
        splits = resolve_splits(annotations)
        record = create_record(splits, model.config, [])
        model.record = replace(
            model.record, image_hashes=record.image_hashes, dataset_hash=record.dataset_hash
        )
        fit_thresholds(model, amsa.EmotionDataset(splits.val, None, model.config))
        (SHIPPED_DIRECTORY / name / "model.json").write_text(serialize_metadata(model), encoding="utf-8")


def record_crossval(annotations: pd.DataFrame, runs: Path) -> None:
    for name in select_names(SETTINGS | CANDIDATES):
        row = cross_validate(
            annotations, (SETTINGS | CANDIDATES)[name], partial(build_model, annotations, runs, name)
        )
        update_table("crossval", pd.DataFrame([row], pd.Index([name], name="setting")))


def record_models(annotations: pd.DataFrame, runs: Path) -> None:
    reports = {}
    for name in dict.fromkeys(["baseline", *select_names(SETTINGS)]):
        seeds = range(1 if SETTINGS[name].fusion == "ridge" else SEED_COUNT)  # ridge is deterministic
        reports[name] = [amsa.evaluate(train_setting(annotations, runs, name, s), annotations) for s in seeds]
    table = tabulate_settings(reports)
    table["gain"] = table["map"] - table["random_map"]
    update_table("models", table.assign(times_baseline=table["gain"] / table["gain"]["baseline"]))


def record_cards(annotations: pd.DataFrame, runs: Path) -> None:
    for name in select_names(SHIPPED_NAMES):
        report = amsa.evaluate(amsa.load(name), annotations)
        write_table(f"{name}_summary", report.summary.rename_axis("measure"))
        write_table(f"{name}_categories", report.categories.rename_axis("category"))
        write_table(f"{name}_groups", report.groups)


def record_paper(annotations: pd.DataFrame, runs: Path) -> None:
    """One run of the paper preset, which takes about an hour on two cores."""
    model = amsa.train(annotations, amsa.Config.preset("paper"), runs / "paper" / "seed0")
    write_table(
        "paper_history", pd.DataFrame(model.record.history).set_index("epoch").drop(columns="seconds")
    )
    write_table("paper_summary", amsa.evaluate(model, annotations).summary.rename_axis("measure"))


def record_few_shot(annotations: pd.DataFrame, runs: Path) -> None:
    """The clip preset on five categories under other names, with up to ten examples each, and with none."""
    names = {
        "Happiness": "joyful",
        "Sadness": "downcast",
        "Fatigue": "tired",
        "Affection": "loving",
        "Excitement": "thrilled",
    }
    table = annotations.drop(columns=[name for name in amsa.CATEGORIES if name not in names]).rename(
        columns=names
    )
    train = select_split(table, "train")
    rows = pd.concat(
        train[train[name]].sample(frac=1, random_state=0)[:10] for name in names.values()
    ).drop_duplicates(["path", *BOX])
    images = rows["path"].drop_duplicates()
    rows["split"] = np.where(rows["path"].isin(images.sample(frac=0.2, random_state=0)), "val", "train")
    settings = {"ten examples": rows, "zero-shot": rows.assign(**dict.fromkeys(names.values(), False))}
    models = {name: amsa.train(x, MODELS["clip"], on_epoch=None) for name, x in settings.items()}
    summaries = {name: amsa.evaluate(model, table).summary for name, model in models.items()}
    write_table(
        "few_shot",
        pd.concat(
            {n: x.loc[["mAP", "macro F1"]] for n, x in summaries.items()}, names=["setting", "measure"]
        ),
    )


def record_labels(annotations: pd.DataFrame, runs: Path) -> None:
    """Compare the test labels of each shipped model with the ground truth."""
    for name in select_names(SHIPPED_NAMES):
        test = amsa.evaluate(amsa.load(name), annotations)
        rules = {
            "ground truth": test.labels,
            "the commonest labels": np.tile(
                np.isin(amsa.CATEGORIES, test.record.constant_labels), (len(test.labels), 1)
            ),
            name: test.predicted_labels,
        }
        rows = {
            rule: {
                "macro_f1": 100 * metrics.macro_f1(test.labels, labels, np.ones(len(labels))),
                "shuffled_macro_f1": 100 * metrics.shuffled_macro_f1(test.labels, labels),
                "jaccard": metrics.jaccard_index(test.labels, labels).mean(),
                "labels_per_person": labels.sum(axis=1).mean(),
                "overlap": 1 - pdist(labels, "jaccard").mean(),
                "happiness_rate": labels[:, amsa.CATEGORIES.index("Happiness")].mean(),
            }
            for rule, labels in rules.items()
        }
        update_table("labels", pd.DataFrame(rows).T.rename_axis("rule"))


def record_calibration(annotations: pd.DataFrame, runs: Path) -> None:
    """Choose slope_spread: the cross-entropy of clip's held-out validation scores, over five folds."""
    dataset = amsa.EmotionDataset(annotations, "val", MODELS["clip"])
    logits, labels = run_inference(amsa.load("clip"), dataset).logits.double().numpy(), dataset.labels.numpy()
    losses = dict.fromkeys([0.01, 0.1, 0.2, 0.3, 0.5, 1.0], 0.0)
    for spread, (fitted, held_out) in product(losses, KFold(5).split(logits)):
        slopes, biases = fit_calibration(logits[fitted], labels[fitted], spread)
        scaled = slopes * logits[held_out] + biases
        losses[spread] += (np.logaddexp(0, scaled) - labels[held_out] * scaled).sum() / len(logits)
    write_table("calibration", pd.Series(losses, name="loss").rename_axis("spread").to_frame())


def record_outside(annotations: pd.DataFrame, runs: Path) -> None:
    """clip's labels for the largest person in each image. The directory OASIS has them, and labels.csv."""
    expected = pd.read_csv(Path(os.environ["OASIS"], "labels.csv"), index_col="file")["expected"].fillna("")
    table = amsa.predict(amsa.load("clip"), os.environ["OASIS"])
    labels = table.iloc[box_area(table[BOX].to_numpy()).argsort()].groupby("file")["labels"].last()
    first = labels.str[0].reindex(expected.index).fillna("none")
    is_expected = pd.Series(map(str.__contains__, expected, first), expected.index)
    counts = {
        "images": len(expected),
        "with_expected": (expected != "").sum(),
        "first_is_expected": is_expected.sum(),
    }
    counts |= {
        "unexpected_surprise": (first[~is_expected] == "Surprise").sum(),
        "no_row": len(expected) - len(labels),
    }
    write_table("outside", pd.DataFrame(counts | {"labels_per_person": labels.str.len().mean()}, ["clip"]))


def record_duplicates(annotations: pd.DataFrame, runs: Path) -> None:
    write_table("duplicates", measure_copy_errors(annotations))


def record_branches(annotations: pd.DataFrame, runs: Path) -> None:
    write_table(
        "branches", run_branch_ablation(annotations, MODELS["clip"], runs / "branches", 1)["branches"]
    )


def record_context(annotations: pd.DataFrame, runs: Path) -> None:
    """What context adds to clip's mAP for the test people who have a face, with the other branches masked."""
    model = amsa.load("clip")
    dataset = amsa.EmotionDataset(annotations, "test", model.config)
    face, face_and_body, everything = (
        amsa.evaluate_scores(annotations, run_inference(model, dataset, BRANCHES[:count]).logits).subset(
            dataset.has_face
        )
        for count in (1, 2, 3)
    )
    pairs = {"face + body + context against face": face, "scene added to face and body": face_and_body}
    table = pd.DataFrame(
        {name: amsa.compare_reports(x, everything).loc["mAP"] for name, x in pairs.items()}
    ).T
    write_table("context", table.assign(people=len(face.annotations)).rename_axis("comparison"))


def record_deletion(annotations: pd.DataFrame, runs: Path) -> None:
    for name in select_names(["starter", "clip"]):
        logit_decreases = run_deletion_test(amsa.load(name), annotations).add_prefix(f"{name}: ")
        update_table("deletion", summarize_images(logit_decreases).rename_axis("map"))


def record_attention(annotations: pd.DataFrame, runs: Path) -> None:
    """starter's mean spatial attention inside the annotated boxes, minus that outside, by block.

    The control pairs each image's boxes with the previous image's attention, so it measures position alone.
    """
    model, masks, attention = amsa.load("starter"), [], []
    for path, rows in select_split(annotations, "test").groupby("path"):
        image = read_image(path, upright=False)
        mask = Image.new("F", image.size)
        for box in rows[BOX].to_numpy().tolist():
            ImageDraw.Draw(mask).rectangle(box, fill=1)
        if 0.05 < np.mean(mask) < 0.95:
            masks.append(mask)
            attention.append(
                {block: weights.spatial for block, weights in amsa.cbam_gates(model, image).items()}
            )

    def compute_contrast(mask: Image.Image, spatial: np.ndarray) -> float:
        inside = np.asarray(mask.resize(spatial.shape, Image.Resampling.BOX))
        return np.average(spatial, weights=inside) - np.average(spatial, weights=1 - inside)

    own, control = (
        pd.DataFrame(
            {b: compute_contrast(mask, x) for b, x in attention[i - shift].items()}
            for i, mask in enumerate(masks)
        )
        for shift in (0, 1)
    )
    spans = pd.DataFrame({block: np.ptp(x) for block, x in blocks.items()} for blocks in attention)
    table = summarize_images(own).assign(control=control.mean(), span=spans.mean())
    write_table("attention", table.rename_axis("block"))


def summarize_images(values: pd.DataFrame) -> pd.DataFrame:
    """Return each column's mean over the images, with a 95% interval."""
    mean, margin = values.mean(), 1.96 * values.sem()
    return pd.DataFrame({"mean": mean, "low": mean - margin, "high": mean + margin, "images": len(values)})


def build_model(annotations: pd.DataFrame, runs: Path, name: str, config: amsa.Config) -> amsa.AMSA | None:
    return build_starter(annotations, config, runs / name) if name == "starter" else None


def train_setting(annotations: pd.DataFrame, runs: Path, name: str, seed: int) -> amsa.AMSA:
    config = replace(SETTINGS[name], seed=seed)
    if (directory := runs / name / f"seed{seed}").joinpath("model.json").exists():
        return amsa.load(directory)
    return amsa.train(
        annotations, config, directory, None, model=build_model(annotations, runs, name, config)
    )


def select_names(names: Iterable[str]) -> list[str]:
    """The environment variable MODELS, a comma-separated list, restricts a job to those models."""
    return [name for name in names if name in os.environ.get("MODELS", name).split(",")]


def record_experiment(annotations: pd.DataFrame, runs: Path, directory: Path = RESULTS_DIRECTORY) -> None:
    runs = runs / directory.name
    tables = run_ablation(annotations, amsa.Config.preset("quick"), runs, SEED_COUNT)
    tables |= search_fusion_weights(annotations, amsa.Config.preset("frozen"), runs / "fusion", SEED_COUNT)
    for name, table in tables.items():
        write_table(name, table, directory)


def record_practice(annotations: pd.DataFrame, runs: Path) -> None:
    record_experiment(amsa.read_emotic(amsa.practice_set()), runs, RESULTS_DIRECTORY.with_name("practice"))


def write_table(name: str, table: pd.DataFrame, directory: Path = RESULTS_DIRECTORY) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    table.round(4).to_csv(directory / f"{name}.csv", lineterminator="\n")
    print(f"\n{name}\n{table.round(2).to_string()}", flush=True)


def update_table(name: str, rows: pd.DataFrame) -> None:
    """Replace or append `rows`, and keep the table's other rows."""
    path = RESULTS_DIRECTORY / f"{name}.csv"
    previous = pd.read_csv(path, index_col=0).to_dict("index") if path.exists() else {}
    table = pd.DataFrame.from_dict(previous | rows.to_dict("index"), "index")
    write_table(name, table[rows.columns].rename_axis(rows.index.name))


if __name__ == "__main__":
    jobs = {
        name.removeprefix("record_"): job
        for name, job in list(globals().items())
        if name.startswith("record_")
    }
    if len(sys.argv) < 3 or not set(sys.argv[3:]) <= set(jobs):
        sys.exit(f"{__doc__}\nJobs: {' '.join(jobs)}")
    emotic = amsa.read_emotic(sys.argv[1])
    for job_name in sys.argv[3:] or jobs:
        jobs[job_name](emotic, Path(sys.argv[2]))
