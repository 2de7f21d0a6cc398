"""The outputs of the predict command: a CSV, and annotated images or an annotated video with a plot."""

import os
import shutil
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import cast

import pandas as pd
from numpy.typing import ArrayLike

from amsa_lib.constants import BOX, BRANCHES
from amsa_lib.errors import AmsaError
from amsa_lib.explorer.data import summarize_image
from amsa_lib.explorer.page import build_page
from amsa_lib.export.csv_file import write_csv
from amsa_lib.export.smoothing import CaptionSmoother
from amsa_lib.inference.predict import predict_frames
from amsa_lib.inference.sources import OUTPUT_MARKER, Frame, get_source_type
from amsa_lib.inference.video import open_video_writer
from amsa_lib.models.amsa import AMSA
from amsa_lib.models.metadata import EmotionModel
from amsa_lib.utils.cache import FileCache
from amsa_lib.utils.hashing import hash_values
from amsa_lib.utils.logging import logger
from amsa_lib.visualization.annotation import annotate_image
from amsa_lib.visualization.timeline import plot_timeline

CSV_NAME = "predictions.csv"
MAX_NAME_BYTES = 255

type Results = Iterator[tuple[Frame, pd.DataFrame]]


def export_predictions(
    model: EmotionModel,
    source: str,
    output_directory: Path,
    boxes: ArrayLike | None,
    fps: float,
    branches: list[str] | None,
    explore: bool,
) -> pd.DataFrame:
    """Predict into a hidden directory, and move the results to `output_directory` once all are complete."""
    if explore and get_source_type(source) == "video":
        raise AmsaError("--explore applies to images, not to a video.")
    work_directory = output_directory.absolute() / ".unfinished"
    # The record's thresholds depend on every weight, so they identify the model.
    cache = FileCache(work_directory / hash_values(model.config, model.record))
    shutil.rmtree(staging_directory := work_directory / "outputs", ignore_errors=True)
    staging_directory.mkdir(parents=True)
    results = predict_frames(model, source, boxes, fps, branches, cache)
    if get_source_type(source) == "video":
        results = ((frame, table.drop(columns="file")) for frame, table in results)
    predictions = write_outputs(results, staging_directory, model, (branches or BRANCHES) if explore else [])
    files = [path for path in staging_directory.rglob("*") if path.is_file()]
    if (output_directory / CSV_NAME).exists():
        delete_outputs(output_directory)
    for path in sorted(files, key=lambda path: path.name == CSV_NAME):  # the CSV comes last
        target = output_directory / path.relative_to(staging_directory)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)
    shutil.rmtree(work_directory)
    return predictions


def delete_outputs(output_directory: Path) -> None:
    """Delete the previous command's annotated files. A subdirectory with its own CSV is another command's."""
    for root, subdirectories, filenames in output_directory.walk():
        subdirectories[:] = [x for x in subdirectories if x[0] != "." and not (root / x / CSV_NAME).exists()]
        for filename in filenames:
            if Path(filename).stem.endswith(OUTPUT_MARKER):
                (root / filename).unlink()


def write_outputs(
    results: Results, output_directory: Path, model: EmotionModel, explored_branches: list[str]
) -> pd.DataFrame:
    tables = []
    for (name, is_image), group in groupby(results, lambda result: result[0].file_key):
        (path := output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        if len(os.fsencode(f"{path.name}.timeline{OUTPUT_MARKER}.png")) > MAX_NAME_BYTES:
            logger.warning(f"{name} is too long a name for its annotated copy, which gets a shorter one.")
            path = path.with_name(f"{path.name[:40]}-{hash_values(name)}")
        write_file = partial(write_image, explored_branches=explored_branches) if is_image else write_video
        tables.append(write_file(group, path, model))
    predictions = pd.concat(tables, ignore_index=True)
    first_columns = [name for name in ("file", "seconds", "person") if name in predictions]
    predictions = predictions[[*first_columns, *predictions.columns.drop(first_columns)]]
    write_csv(predictions, output_directory / CSV_NAME)
    return predictions


def write_image(
    results: Results, path: Path, model: EmotionModel, explored_branches: list[str]
) -> pd.DataFrame:
    frame, table = next(results)
    annotate_image(frame.image, table).save(f"{path}{OUTPUT_MARKER}.jpg", quality=90)
    if explored_branches:
        models = {"": cast(AMSA, model)}
        data, _ = summarize_image(models, frame.image, frame.name, table[BOX], explored_branches)
        Path(f"{path}{OUTPUT_MARKER}.html").write_bytes(build_page(data).encode())
    return table


def write_video(results: Results, path: Path, model: EmotionModel) -> pd.DataFrame:

    tables = []
    smoother = CaptionSmoother(model.record)
    with open_video_writer(Path(f"{path}{OUTPUT_MARKER}.mp4")) as write_frame:
        for (image, _, seconds), table in results:
            tables.append(table)
            write_frame(seconds or 0, annotate_image(image, smoother.update(table, seconds or 0), False))
    predictions = pd.concat(tables, ignore_index=True)
    plot_timeline(predictions).savefig(f"{path}.timeline{OUTPUT_MARKER}.png")
    return predictions
