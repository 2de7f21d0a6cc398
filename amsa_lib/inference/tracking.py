"""Assign a stable number to each person in a video, by appearance and position.

Appearance is a color histogram. On the test videos it separates people better than a ResNet's body
embedding does, and it gives the same numbers with every model.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise

import numpy as np
import pandas as pd
from PIL import Image
from scipy.optimize import linear_sum_assignment

from amsa_lib.constants import BOX
from amsa_lib.inference.sources import Frame
from amsa_lib.ops.boxes import box_iou, compute_centers, compute_sizes
from amsa_lib.utils.image import resize_image

MAX_TRACK_AGE = 5.0  # seconds without a match, after which a track ends
MAX_DISTANCE = 0.15  # between two histograms of one person, from 0 to 1
RECENCY_WEIGHT = 0.11  # the further distance that is accepted for a track that was just seen
OVERLAP_WEIGHT = 0.24  # and further still, if the box is exactly as predicted
HALF_LIFE = 0.5  # seconds without a match that halve those two weights
CENTER_DISTANCE_WEIGHT = 0.01  # the cost of one box size between the predicted and the detected center
HISTORY_LENGTH = 8  # histograms kept for each track, so that one occluded frame does no harm
MAX_CONFIRMATION_DELAY = 0.6  # seconds between frames, within which a real person is detected again
CUT_DIFFERENCE = 24  # the median change of a thumbnail's pixels, from 0 to 255, that marks a new shot
BIN_CENTERS = np.arange(-7, 8)


def compute_histogram(image: Image.Image, box: np.ndarray) -> np.ndarray:
    """Describe the colors of a box's upper and lower half as a unit vector. The sides count less."""
    pixels: np.ndarray = np.log(np.asarray(resize_image(image, (16, 32), box), float) + 8)
    red, green, blue = pixels.reshape(2, -1, 3).transpose(2, 0, 1)
    # Log ratios of the channels do not change with the exposure. Brightness gets coarse bins.
    channels = [(red - green) / 0.1, (blue - green) / 0.1, (green - 4) / 0.5]
    memberships = [np.exp(-2 * (values.clip(-7, 7)[..., None] - BIN_CENTERS) ** 2) for values in channels]
    weights = np.tile(np.exp(-(np.linspace(-2, 2, 16) ** 2)), 16)
    histogram = np.einsum("hpi,hpj,hpk,p->hijk", *memberships, weights, optimize=True).ravel()
    return np.sqrt(histogram / histogram.sum())


@dataclass(eq=False)
class Track:
    box: np.ndarray
    seconds: float  # of the last match
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))  # of the center, in pixels per second
    histograms: deque[np.ndarray] = field(default_factory=lambda: deque(maxlen=HISTORY_LENGTH))

    def compute_costs(self, boxes: np.ndarray, histograms: np.ndarray, seconds: float) -> np.ndarray:
        """Return the cost (N,) of continuing with each box. A match is acceptable if its cost is negative."""
        track_age = seconds - self.seconds
        predicted = self.box + np.tile(self.velocity * min(track_age, 1), 2)
        color_distance = 1 - (histograms @ np.transpose(self.histograms)).max(axis=1)
        overlap = box_iou(boxes, predicted[None])[:, 0]
        recency = min(1, 2 * 0.5 ** (track_age / HALF_LIFE))
        offsets = compute_centers(boxes) - compute_centers(predicted)
        center_distance = np.linalg.norm(offsets, axis=1) / compute_sizes(self.box).mean()
        tolerance = MAX_DISTANCE + recency * (RECENCY_WEIGHT + OVERLAP_WEIGHT * overlap)
        return color_distance + CENTER_DISTANCE_WEIGHT * center_distance - tolerance

    def update(self, box: np.ndarray, histogram: np.ndarray, seconds: float) -> None:
        if seconds > self.seconds:
            self.velocity = (compute_centers(box) - compute_centers(self.box)) / (seconds - self.seconds)
        self.box = box
        self.seconds = seconds
        self.histograms.append(histogram)


class Tracker:
    """Matches each frame's boxes to the recent tracks, one to one, at the lowest total cost."""

    def __init__(self) -> None:
        self.tracks: list[Track] = []
        self.previous_seconds = 0.0
        self.previous_thumbnail = np.zeros((18, 32, 3))

    def update(self, image: Image.Image, boxes: np.ndarray, seconds: float) -> list[Track]:
        """Process the next frame, and return the track of each of its `boxes` (N, 4)."""
        self.tracks = [
            track for track in self.tracks if self.previous_seconds - track.seconds <= MAX_TRACK_AGE
        ]
        thumbnail = np.asarray(resize_image(image, (32, 18)), float)
        if np.median(np.abs(thumbnail - self.previous_thumbnail).max(axis=2)) > CUT_DIFFERENCE:
            self.tracks = []
        self.previous_seconds = seconds
        self.previous_thumbnail = thumbnail
        histograms = np.array([compute_histogram(image, box) for box in boxes])
        tracks = [Track(box, seconds) for box in boxes]
        if self.tracks and tracks:
            costs = np.array([track.compute_costs(boxes, histograms, seconds) for track in self.tracks])
            for row, column in zip(*linear_sum_assignment(costs.clip(max=0)), strict=True):
                if costs[row, column] < 0:
                    tracks[column] = self.tracks[row]
        for track, box, histogram in zip(tracks, boxes, histograms, strict=True):
            track.update(box, histogram, seconds)
        self.tracks = list(dict.fromkeys(self.tracks + tracks))
        return tracks


def track_persons(results: Iterable[tuple[Frame, pd.DataFrame]]) -> Iterator[tuple[Frame, pd.DataFrame]]:
    """Number the people in one video's predictions. Drop a faceless detection that lasts for one frame."""
    tracker = Tracker()
    numbers = dict[Track, int]()
    tracked = (
        (frame, table, tracker.update(frame.image, table[BOX].to_numpy(float), frame.seconds or 0))
        for frame, table in results
    )
    for current, following in pairwise(chain(tracked, [None])):  # the tracker is one frame ahead
        assert current is not None
        frame, table, tracks = current
        is_kept = np.array([len(track.histograms) > 1 for track in tracks], bool)
        is_kept |= (table["has_face"] | table["detection_score"].isna()).to_numpy(bool)
        delay = (following[0].seconds or 0) - (frame.seconds or 0) if following else np.inf
        is_kept |= delay > MAX_CONFIRMATION_DELAY
        persons = [numbers.setdefault(tracks[index], len(numbers) + 1) for index in np.flatnonzero(is_kept)]
        table = table[is_kept].drop(columns="person")
        table.insert(0, "person", np.array(persons, int))
        table.insert(0, "seconds", frame.seconds)
        yield frame, table
