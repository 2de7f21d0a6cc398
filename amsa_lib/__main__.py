"""The commands: python -m amsa_lib train, experiment, evaluate, compare or predict.

PyTorch and pandas are imported only when a command runs, so --help and argument errors are immediate.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import amsa_lib as amsa
from amsa_lib.config import PRESETS, Config
from amsa_lib.constants import BRANCHES, CATEGORIES, DEFAULT_FPS, SPLITS
from amsa_lib.errors import AmsaError

if TYPE_CHECKING:
    import pandas as pd


def run_train(args: argparse.Namespace) -> None:
    config = build_config(args)
    annotations = read_data(args)
    from amsa_lib.training.callbacks import log_epoch
    from amsa_lib.utils.logging import logger
    from amsa_lib.utils.outputs import check_outputs, claim_output
    from amsa_lib.visualization.curves import plot_curves

    def on_epoch(history: "pd.DataFrame") -> None:
        log_epoch(history)
        plot_curves(history, annotations["dataset"].iloc[0]).savefig(claim_output(args.out, "curves.png"))

    check_outputs(args.out, ["curves.png"])
    if not (args.out / "history.csv").exists():
        path = claim_output(args.out, "samples.jpg")
        amsa.draw_sample_crops(annotations).save(path, quality=90)
        logger.info(f"Check that {path} shows the right people with the right labels.")
    model = amsa.train(annotations, config, args.out, on_epoch, log_with=args.log_with)
    logger.info(f"Kept epoch {model.record.best_epoch} in {args.out}.")


def run_experiment(args: argparse.Namespace) -> None:
    config = build_config(args)
    annotations = read_data(args)
    from amsa_lib.utils.logging import logger

    for name, table in amsa.run_experiment(annotations, config, args.out, args.seeds).items():
        if "difference" in table:
            logger.info(f"\n{name}.csv, on the test people of {annotations['dataset'].iloc[0]}:")
            logger.info(table.filter(["map", "random_map", "difference", "low", "high"]).round(2).to_string())
    logger.info(f"\nAll tables are in {args.out}.")


def run_evaluate(args: argparse.Namespace) -> None:
    report = amsa.evaluate(amsa.load(args.model), read_data(args), args.split)
    print(f"\n{report.categories.round(1).to_string(na_rep='-')}\n\n{report}")
    if report.is_single_label:
        from amsa_lib.utils.cache import get_cache_directory
        from amsa_lib.utils.outputs import claim_output

        path = claim_output(args.figure_directory or get_cache_directory() / "reports", "confusion.png")
        amsa.plot_confusion(report).savefig(path)
        print(f"\nThe confusion matrix is drawn in {path}.")


def run_compare(args: argparse.Namespace) -> None:
    models = [amsa.load(args.first), amsa.load(args.second)]
    annotations = read_data(args)
    first, second = (amsa.evaluate(model, annotations, args.split) for model in models)
    table = amsa.compare_reports(first, second).dropna(subset="difference")
    print(f"\n{first.data_description}\nfirst: {args.first}\nsecond: {args.second}\n")
    print(table.round(3).to_string(), end="\n\n")
    print("The difference is second minus first, with its paired 95% interval.")


def run_predict(args: argparse.Namespace) -> None:
    from amsa_lib.export.outputs import export_predictions
    from amsa_lib.utils.outputs import PREDICTIONS_FILE

    if (args.out / PREDICTIONS_FILE).exists() and not args.overwrite:
        raise AmsaError(f"{args.out / PREDICTIONS_FILE} exists. Choose another --out, or add --overwrite.")
    model = amsa.load(args.model)
    table = export_predictions(model, args.source, args.out, args.box, args.fps, args.branches, args.explore)
    result = {0: "Found nobody", 1: "1 prediction"}.get(len(table), f"{len(table):,} predictions")
    print(f"{result}: see {PREDICTIONS_FILE} and the annotated files in {args.out}.")


def read_data(args: argparse.Namespace) -> "pd.DataFrame":
    from amsa_lib.checkpoint.format import read_checkpoint
    from amsa_lib.practice import resolve_data_path

    checkpoint = read_checkpoint(args.out) if "out" in args else None
    path = resolve_data_path(args.data)
    if not args.categories and checkpoint and checkpoint.record.categories == CATEGORIES:
        return amsa.read_emotic(path)  # which pads a user's table to the run's 26 categories
    return amsa.read_annotations(path, args.categories)


def build_config(args: argparse.Namespace) -> Config:
    epochs = {} if args.epochs is None else {"epochs": args.epochs}
    return Config.preset(args.preset, **dict(args.set) | epochs)


def parse_setting(text: str) -> tuple[str, Any]:
    """Parse FIELD=VALUE. The value is JSON, unless the field is a string."""
    name, value = text.split("=", 1)
    if isinstance(getattr(Config(), name, ""), str):
        return name, value
    return name, json.loads(value if '"' in value else value.lower())


def parse_path(text: str) -> Path:
    return Path(text).expanduser()


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m amsa_lib", description="Emotion recognition in context.")
    commands = parser.add_subparsers(required=True)
    data, split, config = (argparse.ArgumentParser(add_help=False) for _ in range(3))
    model_help = "a run directory, or a shipped name such as clip"
    data.add_argument("--data", help="EMOTIC or your own labels (default: AMSA_DATA, or the practice set)")
    data.add_argument("--categories", nargs="+", metavar="NAME", help="the labels to read (default: all)")
    split.add_argument("--split", choices=SPLITS, default="test", help="(default: test)")
    config.add_argument("--preset", choices=PRESETS, default="quick", help="(default: quick)")
    config.add_argument("--epochs", type=int)
    config.add_argument("--set", type=parse_setting, action="append", default=[], metavar="FIELD=VALUE")
    config.add_argument("--out", type=parse_path, required=True, help="the run directory; repeat to resume")

    command = commands.add_parser("train", parents=[data, config], help="train a model")
    command.add_argument("--log-with", choices=["tensorboard"], help="also log to OUT/logs")
    command.set_defaults(run=run_train)

    command = commands.add_parser("experiment", parents=[data, config], help="run the paper's experiments")
    command.add_argument("--seeds", type=int, default=3, help="(default: 3)")
    command.set_defaults(run=run_experiment)

    command = commands.add_parser("evaluate", parents=[data, split], help="score a model beside chance")
    command.add_argument("model", help=model_help)
    figure_help = "the directory for confusion.png, with one label a person (default: the cache)"
    command.add_argument("--out", type=parse_path, dest="figure_directory", metavar="OUT", help=figure_help)
    command.set_defaults(run=run_evaluate)

    command = commands.add_parser("compare", parents=[data, split], help="compare two models, paired")
    command.add_argument("first", help=model_help)
    command.add_argument("second", help="likewise")
    command.set_defaults(run=run_compare)

    command = commands.add_parser("predict", help="predict for your own images")
    command.add_argument("model", help=model_help)
    command.add_argument("source", help="an image, its URL, a video, or a directory of images and videos")
    command.add_argument("--out", type=parse_path, required=True, help="the output directory")
    box_help = "a person's x1 y1 x2 y2; repeat it for more (default: detect the people)"
    command.add_argument("--box", type=float, nargs=4, action="append", metavar="PIXEL", help=box_help)
    command.add_argument("--fps", type=float, default=DEFAULT_FPS, help="of a video (default: %(default)g)")
    command.add_argument("--branches", nargs="+", choices=BRANCHES, help="predict from these (default: all)")
    command.add_argument("--explore", action="store_true", help="also write the attention explorer as HTML")
    command.add_argument("--overwrite", action="store_true", help="replace earlier results in --out")
    command.set_defaults(run=run_predict)
    return parser


def main(arguments: list[str] | None = None) -> None:
    args = build_parser().parse_args(arguments)
    try:
        args.run(args)
    except (AmsaError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Interrupted. Repeat the command to resume.")


if __name__ == "__main__":
    main()
