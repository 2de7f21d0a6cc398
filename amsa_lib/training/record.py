"""Complete a model's record: the description of its data, its metrics, and its decision rule."""

from collections.abc import Sequence

from amsa_lib.config import Config
from amsa_lib.constants import CATEGORIES, VAD
from amsa_lib.datasets.dataset import EmotionDataset
from amsa_lib.datasets.fingerprints import fingerprint_people
from amsa_lib.datasets.loader import build_loader
from amsa_lib.datasets.splits import TrainingSplits
from amsa_lib.datasets.table import (
    compute_mean_vad,
    find_constant_labels,
    get_dataset_name,
    has_single_labels,
)
from amsa_lib.errors import AmsaError
from amsa_lib.inference.calibration import fit_decision_rule
from amsa_lib.inference.features import attach_cached_features
from amsa_lib.inference.outputs import compute_baseline_logits, run_inference
from amsa_lib.models.cached import CachedModel
from amsa_lib.models.metadata import EmotionModel, ModelMetadata
from amsa_lib.training.engine import validate
from amsa_lib.training.objective import build_loss_function


def create_record(splits: TrainingSplits, config: Config, sources: Sequence[ModelMetadata]) -> ModelMetadata:
    """Describe `splits`. The images that `sources`, such as a teacher, were fitted on count as its own."""
    val_labels = splits.val[splits.categories].to_numpy(bool)
    if len(splits.train) < 2 or not (val_labels.any() or config.has_text_prior):
        raise AmsaError("Training requires at least two people in train, and one with a label in val.")
    record = ModelMetadata(
        splits.categories,
        trained_on=get_dataset_name(splits.train),
        dataset_hash=splits.dataset_hash,
        constant_labels=find_constant_labels(splits.val[splits.categories]),
        label_rates=splits.train[splits.categories].mean().tolist(),
        has_vad=bool(splits.train[VAD].notna().any(axis=None)),
        mean_vad=compute_mean_vad(splits.train),
        is_single_label=has_single_labels(splits.train[splits.categories]) and has_single_labels(val_labels),
    )
    for split, rows in [("train", splits.train), ("val", splits.val)]:
        fingerprints = set(fingerprint_people(rows))
        for source in sources:
            fingerprints.update(source.image_hashes.get(split, []))
        record.image_hashes[split] = sorted(fingerprints)
        record.sample_counts[split] = len(rows)
    return record


def compute_metrics(model: EmotionModel, dataset: EmotionDataset) -> dict[str, float]:
    """Call `validate` on `dataset`, with the loss of the model's config."""
    loader = build_loader(attach_cached_features(model, dataset), batch_size=model.config.batch_size)
    return validate(CachedModel(model), loader, build_loss_function(model.config))


def fit_thresholds(model: EmotionModel, val_set: EmotionDataset) -> None:
    """Fit the decision rule to the model's final weights."""
    logits = run_inference(model, val_set).logits
    baseline_logits = compute_baseline_logits(model, val_set)
    # `read_emotic` adds an empty column for each of the 26 categories that a labeled file lacks.
    is_padded = set(model.record.categories) == set(CATEGORIES) and any(model.record.label_rates)
    is_zero_shot = model.config.has_text_prior and not is_padded
    model.record = fit_decision_rule(model.record, logits, val_set.labels, baseline_logits, is_zero_shot)
