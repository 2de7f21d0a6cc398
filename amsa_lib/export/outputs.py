"""The outputs of the predict command: a CSV, and annotated images or an annotated video with a plot."""

import os
import shutil
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from amsa_lib.constants import BOX, BRANCHES, VAD
from amsa_lib.errors import AmsaError
from amsa_lib.inference.predict import predict_frames
from amsa_lib.inference.sources import OUTPUT_MARKER, Frame, get_source_type
from amsa_lib.inference.thresholds import select_labels
from amsa_lib.inference.video import open_video_writer
from amsa_lib.models.amsa import AMSA, EmotionModel, ModelMetadata
from amsa_lib.utils.files import FileCache, hash_values
from amsa_lib.utils.logging import logger
from amsa_lib.visualization.annotation import LABEL_COUNT, annotate_image
from amsa_lib.visualization.drawing import transliterate_text
from amsa_lib.visualization.style import PRIMARY_COLOR, StyledFigure, apply_style

CSV_NAME = "predictions.csv"
MAX_NAME_BYTES = 255

type Results = Iterator[tuple[Frame, pd.DataFrame]]

MAX_TRACK_COUNT = 5
MAX_CATEGORY_COUNT = 8
SMOOTHING_HALF_LIFE = 1.0  # seconds
MAX_CAPTION_RANK = 5  # a label stays in a caption until its rank is worse than this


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
        from amsa_lib.explorer.page import build_page, summarize_image

        models = {"": cast(AMSA, model)}
        data, _ = summarize_image(models, frame.image, frame.name, table[BOX], explored_branches)
        Path(f"{path}{OUTPUT_MARKER}.html").write_bytes(build_page(data).encode())
    return table


def write_video(results: Results, path: Path, model: EmotionModel) -> pd.DataFrame:

    tables, smoother = [], CaptionSmoother(model.record)
    with open_video_writer(Path(f"{path}{OUTPUT_MARKER}.mp4")) as write_frame:
        for (image, _, seconds), table in results:
            tables.append(table)
            write_frame(seconds or 0, annotate_image(image, smoother.update(table, seconds or 0), False))
    predictions = pd.concat(tables, ignore_index=True)
    plot_timeline(predictions).savefig(f"{path}.timeline{OUTPUT_MARKER}.png")
    return predictions


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """A spreadsheet evaluates text such as =1+1, so a file name gets the prefix ./ and a category gets '."""

    def escape(text: str, prefix: str) -> str:
        return text if not text or text[0].isalnum() else prefix + text

    rows = table.assign(labels=[escape(", ".join(labels), "'") for labels in table["labels"]])
    if "file" in rows:
        rows["file"] = [escape(name, "./") for name in rows["file"]]
    rows = rows.round(4).rename(columns=lambda name: escape(name, "'"))
    rows.to_csv(path, index=False, encoding="utf-8-sig", errors="backslashreplace")


class CaptionSmoother:
    """Chooses each person's labels from a moving average of the scores, with hysteresis."""

    def __init__(self, record: ModelMetadata) -> None:
        self.record = record
        self.states: dict[int, tuple[float, np.ndarray, list[str]]] = {}  # seconds, scores and labels

    def update(self, table: pd.DataFrame, seconds: float) -> pd.DataFrame:
        """Return one frame's `table`, with the labels to draw."""
        all_scores = table[self.record.categories].to_numpy(float)
        for person, scores in zip(table["person"], all_scores, strict=True):
            previous_seconds, average, shown = self.states.get(person, (seconds, scores, []))
            decay = 0.5 ** ((seconds - previous_seconds) / SMOOTHING_HALF_LIFE)
            average = scores + (average - scores) * decay
            [ranked] = select_labels(average[None], self.record)
            kept = [label for label in shown if label in ranked[:MAX_CAPTION_RANK]]
            self.states[person] = seconds, average, list(dict.fromkeys(kept + ranked))[:LABEL_COUNT]
        return table.assign(labels=[self.states[person][2] for person in table["person"]])


@apply_style
def plot_timeline(table: pd.DataFrame) -> Figure:
    """Plot labels and VAD against time for the longest tracks in `table`, from `predict` on one video."""
    persons = sorted(table["person"].value_counts().index[:MAX_TRACK_COUNT])
    column_count = 2 if table[VAD].notna().any(axis=None) else 1
    figure = StyledFigure(12, 0.9 + 2 * len(persons))
    title = "How each person looks to the model" if persons else "Nobody was found in this video"
    if (track_count := table["person"].nunique()) > MAX_TRACK_COUNT:
        title += f" (the {MAX_TRACK_COUNT} seen longest, of {track_count})"
    figure.suptitle(title)
    if not persons:
        return figure

    times = np.sort(table["seconds"].unique())
    interval = float(np.median(np.diff(times))) if len(times) > 1 else 1.0
    panels = figure.subplots(len(persons), column_count, sharex=True, squeeze=False)
    for (label_axes, *vad_panels), person in zip(panels, persons, strict=True):
        rows = table[table["person"] == person].set_index("seconds")
        plot_labels(label_axes, rows["labels"], interval)
        label_axes.set(title=f"Person {person}: labels (dark: the first {LABEL_COUNT})")
        for axes in vad_panels:
            gaps = rows.index[:-1][np.diff(rows.index) > 1.5 * interval] + interval  # NaN breaks a line
            axes.plot(rows[VAD].reindex(rows.index.union(gaps)), ".-", label=VAD)
            axes.set(ylim=(1, 10), title="Ratings, from 1 to 10")
    for axes in panels[-1]:
        axes.set(xlabel="seconds")
    if column_count == 2:
        panels[0, 1].legend(ncols=len(VAD), loc="lower left")
    return figure


def plot_labels(axes: Axes, labels: pd.Series, interval: float) -> None:
    """Draw a row for each of the most prominent categories in `labels`, which has a list for each time."""
    ranks = pd.DataFrame([{name: rank for rank, name in enumerate(x)} for x in labels], labels.index)
    names = (1 / (ranks + 1)).sum().nlargest(MAX_CATEGORY_COUNT).index.tolist()
    for row, name in enumerate(names):
        for is_drawn, alpha in [(ranks[name] < LABEL_COUNT, 1), (ranks[name] >= LABEL_COUNT, 0.3)]:
            spans = [(seconds - interval / 2, interval) for seconds in ranks.index[is_drawn]]
            axes.broken_barh(spans, (row - 0.4, 0.8), facecolor=PRIMARY_COLOR, alpha=alpha, antialiased=False)
    axes.set_yticks(range(len(names)), list(map(transliterate_text, names)), size=9)
    axes.invert_yaxis()
