"""The outputs of the predict command: a CSV, and annotated images or an annotated video with a plot."""

import os
import shutil
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import pandas as pd
from numpy.typing import ArrayLike

from amsa_lib.constants import BOX, BRANCHES
from amsa_lib.errors import AmsaError
from amsa_lib.explorer.data import summarize_image
from amsa_lib.explorer.page import build_page
from amsa_lib.export.csv_file import write_csv
from amsa_lib.export.smoothing import CaptionSmoother
from amsa_lib.inference.predict import predict_frames
from amsa_lib.inference.sources import Frame, get_source_type
from amsa_lib.inference.video import open_video_writer
from amsa_lib.models.metadata import EmotionModel, ModelMetadata
from amsa_lib.utils.cache import FileCache
from amsa_lib.utils.hashing import hash_file, hash_values
from amsa_lib.utils.logging import logger
from amsa_lib.utils.outputs import PREDICTIONS_FILE, check_outputs, read_output_record, write_output_record
from amsa_lib.visualization.annotation import annotate_image
from amsa_lib.visualization.timeline import plot_timeline

MAX_NAME_BYTES = 255
WORK_DIRECTORY = ".amsa-unfinished"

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
    is_video = get_source_type(source) == "video"
    if explore and is_video:
        raise AmsaError("--explore applies to images, not to a video. Omit it.")
    check_outputs(output_directory, [PREDICTIONS_FILE])
    work_directory = output_directory.absolute() / WORK_DIRECTORY
    staging_directory = work_directory / "outputs"
    shutil.rmtree(staging_directory, ignore_errors=True)
    # The record's thresholds depend on every weight, so they identify the model.
    cache = FileCache(work_directory / hash_values(model.config, model.record))
    results = predict_frames(model, source, boxes, fps, branches, cache)

    tables = []
    for (name, is_image), group in groupby(results, lambda result: result[0].file_key):
        stem = build_output_stem(staging_directory, name)
        if is_image:
            frame, table = next(group)
            annotate_image(frame.image, table).save(f"{stem}.annotated.jpg", quality=90)
            if explore:
                data, _ = summarize_image({"": model}, frame.image, name, table[BOX], branches or BRANCHES)  # type: ignore[dict-item]
                Path(f"{stem}.annotated.html").write_bytes(build_page(data).encode())
        else:
            table = write_video(group, stem, model.record)
        tables.append(table.drop(columns="file") if is_video else table)
    predictions = pd.concat(tables, ignore_index=True)
    write_csv(predictions, staging_directory / PREDICTIONS_FILE)
    replace_predictions(staging_directory, output_directory)
    shutil.rmtree(work_directory)
    return predictions


def build_output_stem(directory: Path, name: str) -> Path:
    """Return the path that the outputs of the file `name` add their suffixes to, and create its parent."""
    path = directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if len(os.fsencode(f"{path.name}.timeline.annotated.png")) <= MAX_NAME_BYTES:
        return path
    logger.warning(f"{name} is too long a name for its annotated copy, which gets a shorter one.")
    return path.with_name(f"{path.name[:40]}-{hash_values(name)}")


def write_video(results: Results, stem: Path, record: ModelMetadata) -> pd.DataFrame:
    """Write the annotated video and its timeline, and return the predictions of all frames."""
    tables = []
    smoother = CaptionSmoother(record)
    with open_video_writer(Path(f"{stem}.annotated.mp4")) as write_frame:
        for frame, table in results:
            tables.append(table)
            seconds = frame.seconds or 0
            captions = smoother.update(table, seconds)
            write_frame(seconds, annotate_image(frame.image, captions, add_legend=False))
    predictions = pd.concat(tables, ignore_index=True)
    plot_timeline(predictions).savefig(f"{stem}.timeline.annotated.png")
    return predictions


def replace_predictions(staging_directory: Path, output_directory: Path) -> None:
    """Delete the recorded files of the previous call, and move the staged ones in. The CSV comes last."""
    paths = [path for path in staging_directory.rglob("*") if path.is_file()]
    staged = {path.relative_to(staging_directory).as_posix(): hash_file(path) for path in paths}
    check_outputs(output_directory, staged)
    record = read_output_record(output_directory)
    for name, content_hash in list(record.items()):
        if content_hash:  # a run's files have none
            (output_directory / name).unlink(missing_ok=True)
            del record[name]
    write_output_record(output_directory, record | staged)
    for name in sorted(staged, key=PREDICTIONS_FILE.__eq__):
        (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (staging_directory / name).replace(output_directory / name)
