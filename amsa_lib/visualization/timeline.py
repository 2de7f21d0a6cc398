"""Plot each person's labels and ratings over the course of a video."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from amsa_lib.constants import VAD
from amsa_lib.visualization.annotation import LABEL_COUNT
from amsa_lib.visualization.drawing import transliterate_text
from amsa_lib.visualization.style import PRIMARY_COLOR, StyledFigure, apply_style

MAX_TRACK_COUNT = 5
MAX_CATEGORY_COUNT = 8


@apply_style
def plot_timeline(table: pd.DataFrame) -> Figure:
    """Plot labels and VAD against time for the longest tracks in `table`, from `predict` on one video."""
    frame_counts = table["person"].value_counts()
    persons = sorted(frame_counts.index[:MAX_TRACK_COUNT])
    figure = StyledFigure(12, 0.9 + 2 * len(persons))
    title = "How each person looks to the model" if persons else "Nobody was found in this video"
    if len(frame_counts) > MAX_TRACK_COUNT:
        title += f" (the {MAX_TRACK_COUNT} seen longest, of {len(frame_counts)})"
    figure.suptitle(title)
    if not persons:
        return figure

    times = np.unique(table["seconds"])
    interval = np.median(np.diff(times)) if len(times) > 1 else 1.0
    has_vad = table[VAD].notna().any(axis=None)
    panels = figure.subplots(len(persons), 2 if has_vad else 1, sharex=True, squeeze=False)
    for row_panels, person in zip(panels, persons, strict=True):
        rows = table[table["person"] == person].set_index("seconds")
        plot_labels(row_panels[0], rows["labels"], interval)
        row_panels[0].set_title(f"Person {person}: labels (dark: the first {LABEL_COUNT})")
        if has_vad:
            gap_starts = rows.index[:-1][np.diff(rows.index) > 1.5 * interval]
            ratings = rows[VAD].reindex(rows.index.union(gap_starts + interval))  # NaN breaks a line
            row_panels[1].plot(ratings, ".-", label=VAD)
            row_panels[1].set(ylim=(1, 10), title="Ratings, from 1 to 10")
    for axes in panels[-1]:
        axes.set_xlabel("seconds")
    if has_vad:
        panels[0, 1].legend(ncols=len(VAD), loc="lower left")
    return figure


def plot_labels(axes: Axes, labels: pd.Series, interval: float) -> None:
    """Draw a row for each of the most prominent categories in `labels`, which has a list for each time."""
    ranks = pd.DataFrame([{name: rank for rank, name in enumerate(names)} for names in labels], labels.index)
    prominence = (1 / (ranks + 1)).sum()
    categories = prominence.nlargest(MAX_CATEGORY_COUNT).index
    for row, name in enumerate(categories):
        for is_drawn, alpha in [(ranks[name] < LABEL_COUNT, 1), (ranks[name] >= LABEL_COUNT, 0.3)]:
            spans = [(seconds - interval / 2, interval) for seconds in ranks.index[is_drawn]]
            axes.broken_barh(spans, (row - 0.4, 0.8), facecolor=PRIMARY_COLOR, alpha=alpha, antialiased=False)
    axes.set_yticks(range(len(categories)), categories.map(transliterate_text), size=9)
    axes.invert_yaxis()
