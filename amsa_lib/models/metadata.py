"""What a model carries beside its weights: its categories, training data, history and decision rule."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from torch import nn

from amsa_lib.config import Config
from amsa_lib.constants import SPLITS
from amsa_lib.errors import AmsaError, check_choice


@dataclass
class ModelMetadata:
    """A model's `record`. A checkpoint stores every field."""

    categories: list[str]

    # Training.
    trained_on: str = ""
    sample_counts: dict[str, int] = field(default_factory=dict)  # by split
    dataset_hash: str = ""
    image_hashes: dict[str, list[str]] = field(default_factory=dict)  # the fingerprints of each split
    constant_labels: list[str] = field(default_factory=list)  # the best constant prediction on validation
    label_rates: list[float] = field(default_factory=list)  # of the training split
    has_vad: bool = True  # False if no training row has a rating
    mean_vad: list[float] = field(default_factory=list)  # of the training split
    components: dict[str, str] = field(default_factory=dict)  # the name of each custom one, by role
    history: list[dict[str, float]] = field(default_factory=list)  # one row per epoch
    best_epoch: int = 0

    # Decision rule, fitted on validation. A score is sigmoid(slope * logit + bias).
    slope_spread: float = 0.5  # the prior standard deviation of a slope, relative to the common one
    calibration_slopes: dict[str, float] = field(default_factory=dict)
    calibration_biases: dict[str, float] = field(default_factory=dict)
    thresholds: dict[str, float] = field(default_factory=dict)
    mean_scores: dict[str, float] = field(default_factory=dict)  # the baseline: of the mean features
    is_single_label: bool = False  # if so, the category with the highest score is the one label
    max_labels: int | None = None  # per person
    min_evidence: float | None = None  # of a label
    ranking: Literal["evidence", "difference"] = "evidence"  # of labels: by log-odds or score above the mean

    @property
    def val_map(self) -> float:
        """The validation mAP of the best epoch."""
        return self.history[self.best_epoch - 1]["val_map"]

    def to_array(self, values: dict[str, float], default: float = 0.5) -> np.ndarray:
        """Return `values`, such as the thresholds, in the order of the categories."""
        return np.array([values.get(name, default) for name in self.categories])

    def get_excluded_ids(self, split: str) -> set[str]:
        """Return the fingerprints that would leak into an evaluation on `split`: the earlier splits'."""
        check_choice("split", split, SPLITS)
        earlier_splits = SPLITS[: SPLITS.index(split)]
        return {image_id for name in earlier_splits for image_id in self.image_hashes.get(name, [])}


class EmotionModel(nn.Module):
    """The interface that evaluation and prediction use: AMSA's `forward`, a config and a record.

    `train` and `save_model` set the two attributes on any module, so a custom model need not inherit this.
    """

    config: Config
    record: ModelMetadata


def check_model(model: nn.Module) -> None:
    if not isinstance(getattr(model, "record", None), ModelMetadata):
        raise AmsaError(
            f"This {type(model).__name__} has no config or record. Pass a model from load or train, or call "
            "save_model(model, directory, annotations, config) on your own module first."
        )
