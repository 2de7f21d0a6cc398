"""The paper's experiments: the ablation of its three ideas, and the search for the fusion weights."""

import json
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from accelerate import PartialState

from amsa_lib.checkpoints import write_whole
from amsa_lib.comparison import Trial, paired
from amsa_lib.config import Config
from amsa_lib.emotic import usable
from amsa_lib.errors import AmsaError
from amsa_lib.evaluation import evaluate
from amsa_lib.model import AMSA
from amsa_lib.progress import say, track
from amsa_lib.training import train

type Tables = dict[str, pd.DataFrame]
QUARTERS = [0, 0.25, 0.5, 0.75, 1]


def run_experiment(people: pd.DataFrame, config: Config, out: str | Path, seeds: int = 3) -> Tables:
    """Run both experiments, and write their tables to `out`. Calling again with the same folder resumes."""
    out = Path(out).expanduser()
    tested = usable(people, "test")
    if seeds < 1:
        raise AmsaError(f"An experiment needs at least one seed, not {seeds}.")
    tables = ablation(people, config, out / "runs", seeds) | fusion(people, config, out / "runs", seeds)
    about = {"data": tested["dataset"].iloc[0], "test_people": len(tested), "seeds": seeds}
    if PartialState().is_main_process:
        write_whole(out / "about.json", json.dumps(about | {"config": asdict(config)}, indent=1).encode())
        for name, table in tables.items():
            write_whole(out / f"{name}.csv", table.round(4).to_csv(lineterminator="\n").encode())
    return tables


def ablation(people: pd.DataFrame, config: Config, out: Path, seeds: int) -> Tables:
    """Every combination of CBAM, the face branch and focal loss, scored on test."""
    # Frozen crops are never augmented, so CBAM would bring augmentation along, and get the credit for it.
    config = replace(config, augment=config.augment and config.finetune)
    plain_loss = "cross_entropy" if config.loss == "focal" else config.loss
    parts: dict[str, tuple[Any, Any]] = {  # each part's setting when off, and when on
        "CBAM": ({"cbam": False}, {"cbam": True}),
        "face": ({"face": False}, {"face": True}),
        "focal": ({"loss": plain_loss}, {"loss": "focal"}),
    }
    if config.fusion == "ridge":  # which has no ResNet and no loss to choose
        parts = {"face": parts["face"]}

    trials: dict[str, Trial] = {}
    for on in product([False, True], repeat=len(parts)):
        changes = {field: x for part, i in zip(parts, on, strict=True) for field, x in parts[part][i].items()}
        name = " + ".join(np.array(list(parts))[list(on)]) or "plain"
        say(f"Ablation {len(trials) + 1} of {2 ** len(parts)}: {name}")
        models = each_seed(people, replace(config, **changes), out / name.replace(" ", ""), seeds)
        trials[name] = Trial([evaluate(model, people) for model in models])

    maps = np.array([trial.maps for trial in trials.values()])
    cube = maps.reshape(*[2] * len(parts), *maps.shape[1:])  # an axis for each part: off, on
    effects = {
        part: paired(np.diff(cube, axis=axis).reshape(-1, *maps.shape[1:]).mean(axis=0))
        for axis, part in enumerate(parts)
    }
    categories = pd.DataFrame({name: trial.ap for name, trial in trials.items()})
    return {
        "ablation": against_the_first(trials),
        "effects": pd.DataFrame(effects).T.rename_axis("part"),
        "categories": categories.rename_axis("category"),
    }


def fusion(people: pd.DataFrame, config: Config, out: Path, seeds: int) -> Tables:
    """Search the weights on validation, over frozen encoders. Only the winner is scored on test."""
    if config.fusion == "ridge":
        return {}
    kept = {field: value for field, value in asdict(config).items() if field.endswith(("_backbone", "_size"))}
    best, tried = Config.preset("frozen", **kept, seed=config.seed), []
    settings = {"eq. 14": best, "concatenation": replace(best, fusion="concat")}

    def models(setting: Config) -> list[AMSA]:
        weights = "_".join(f"{w:g}" for w in setting.weights_with_face + setting.weights_without_face)
        return each_seed(people, setting, out / f"{setting.fusion}_{weights}", seeds)

    say("Searching the fusion weights")
    for field, branches in [("weights_with_face", 3), ("weights_without_face", 2)]:
        grid: list[Any] = [
            getattr(best, field),
            *(w for w in product(QUARTERS, repeat=branches) if sum(w) == 1),
        ]
        candidates = [replace(best, **{field: weights}) for weights in grid]
        found = [np.mean([m.record.val_map for m in models(c)]) for c in track(candidates, field, "setting")]
        tried += [
            [*c.weights_with_face, *c.weights_without_face, x] for c, x in zip(candidates, found, strict=True)
        ]
        best = candidates[int(np.argmax(found))]

    settings["searched"] = best
    trials = {name: Trial([evaluate(m, people) for m in models(c)]) for name, c in settings.items()}
    columns = ["face", "body", "context", "body_without_face", "context_without_face", "val_map"]
    search = pd.DataFrame(tried, columns=columns).drop_duplicates().reset_index(drop=True)
    return {"fusion": against_the_first(trials), "fusion_search": search.rename_axis("setting")}


def each_seed(people: pd.DataFrame, config: Config, out: Path, seeds: int) -> list[AMSA]:
    return [
        train(people, replace(config, seed=seed), out / f"seed{seed}", on_epoch=None)
        for seed in range(config.seed, config.seed + seeds)
    ]


def against_the_first(trials: dict[str, Trial]) -> pd.DataFrame:
    first = next(iter(trials.values())).maps
    rows = {name: trial.scores | paired(trial.maps - first) for name, trial in trials.items()}
    return pd.DataFrame(rows).T.rename_axis("setting")
