"""The metadata that a checkpoint stores beside the config and the weights."""

from dataclasses import dataclass, field

from amsa_lib.constants import SPLITS
from amsa_lib.errors import check_choice


@dataclass
class ModelMetadata:
    """A model's categories, training data, training history and decision rule."""

    categories: list[str]

    # Training data.
    trained_on: str = ""
    sample_counts: dict[str, int] = field(default_factory=dict)  # by split
    dataset_hash: str = ""
    image_hashes: dict[str, list[str]] = field(default_factory=dict)  # by split; `evaluate` excludes them
    constant_labels: list[str] = field(default_factory=list)  # the best constant prediction on validation
    label_rates: list[float] = field(default_factory=list)  # of the training split
    has_vad: bool = True  # False if no training row has a rating
    mean_vad: list[float] = field(default_factory=list)  # of the training split

    # Custom components: a description of each by role, and outputs on a fixed input that verify them.
    components: dict[str, str] = field(default_factory=dict)
    reference_outputs: list[float] = field(default_factory=list)
    start_hash: str = ""  # of the head, if training started from a trained instance

    history: list[dict[str, float]] = field(default_factory=list)  # one row per epoch
    best_epoch: int = 0

    # Decision rule, fitted on validation.
    calibration_slope: float = 1.0  # score = sigmoid(slope * logit + bias)
    calibration_biases: dict[str, float] = field(default_factory=dict)
    thresholds: dict[str, float] = field(default_factory=dict)
    max_labels: int | None = None  # per person; None in format 1
    mean_scores: dict[str, float] = field(default_factory=dict)

    @property
    def val_map(self) -> float:
        """The validation mAP of the best epoch."""
        return self.history[self.best_epoch - 1]["val_map"]

    def get_excluded_hashes(self, split: str) -> set[str]:
        """Return the images that would leak into an evaluation on `split`: those of the earlier splits."""
        check_choice("split", split, SPLITS)
        return {
            value for earlier in SPLITS[: SPLITS.index(split)] for value in self.image_hashes.get(earlier, [])
        }
