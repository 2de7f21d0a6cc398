"""Smooth the captions of a video over time, so that they do not flicker."""

import numpy as np
import pandas as pd

from amsa_lib.inference.labels import select_labels
from amsa_lib.models.metadata import ModelMetadata
from amsa_lib.visualization.annotation import LABEL_COUNT

SMOOTHING_HALF_LIFE = 1.0  # seconds
MAX_CAPTION_RANK = 5  # a label stays in a caption until its rank is worse than this


class CaptionSmoother:
    """Chooses each person's labels from a moving average of the scores, with hysteresis."""

    def __init__(self, record: ModelMetadata) -> None:
        self.record = record
        self.states: dict[int, tuple[float, np.ndarray, list[str]]] = {}  # seconds, scores and labels

    def update(self, table: pd.DataFrame, seconds: float) -> pd.DataFrame:
        """Return one frame's `table`, with the labels to draw."""
        captions = []
        for person, scores in zip(
            table["person"], table[self.record.categories].to_numpy(float), strict=True
        ):
            previous_seconds, average, caption = self.states.get(person, (seconds, scores, []))
            decay = 0.5 ** ((seconds - previous_seconds) / SMOOTHING_HALF_LIFE)
            average = scores + (average - scores) * decay
            [ranked] = select_labels(average[None], self.record)
            kept = [label for label in caption if label in ranked[:MAX_CAPTION_RANK]]
            caption = list(dict.fromkeys(kept + ranked))[:LABEL_COUNT]
            self.states[person] = seconds, average, caption
            captions.append(caption)
        return table.assign(labels=captions)
