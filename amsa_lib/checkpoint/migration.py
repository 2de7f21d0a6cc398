"""Runs of formats 1 to 3 are converted as they are read. Their files are never modified."""

import re
import warnings
from collections.abc import Callable
from typing import Any

import timm
import torch
from torch import Tensor

from amsa_lib.constants import CATEGORIES
from amsa_lib.datasets.fingerprints import FORMAT_3, OFFICIAL, create_unmatched_hash
from amsa_lib.datasets.loader import count_batches
from amsa_lib.datasets.table import OFFICIAL_DATASETS
from amsa_lib.models.cbam import find_residual_blocks
from amsa_lib.models.metadata import ModelMetadata
from amsa_lib.utils.hashing import HASH_LENGTH

RENAMED_KEYS = {  # of format 1's config, record and weights
    "^calibrate$": "initialize_head",
    "^drop_rate_every$": "lr_step_size",
    "^people$": "sample_counts",
    "^data_fingerprint$": "dataset_hash",
    "^typical_scores$": "mean_scores",
    "^commonest_labels$": "constant_labels",
    r"\bstandardise\.": "standardizers.",
    r"\bhead\.project\.": "head.projections.",
    r"\.se\.channel\.squeeze\.": ".se.channel_attention.mlp.0.",
    r"\.se\.channel\.expand\.": ".se.channel_attention.mlp.2.",
    r"\.se\.spatial\.": ".se.spatial_attention.",
}


def migrate_run(metadata: dict[str, Any], tensors: dict[str, Tensor], version: int) -> None:
    """Convert a run's `metadata` and `tensors` from format `version` to the current one, in place."""
    if version <= 1:
        migrate_format_1(metadata, tensors)
    if version <= 2:
        migrate_format_2(metadata)
    if version <= 3:
        migrate_format_3(metadata)
        # A run that an older release resumed already has the prefix of the format that hashed its data.
        if not metadata["dataset_hash"].startswith("format"):
            metadata["dataset_hash"] = f"format{version}:{metadata['dataset_hash']}"


def migrate_format_1(metadata: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    config = metadata["config"]
    for values in (config, metadata, tensors):
        for pattern, replacement in RENAMED_KEYS.items():
            values |= {re.sub(pattern, replacement, key): values.pop(key) for key in list(values)}
    config["dropout"] = min(config["dropout"], 0.999999)  # format 1 allowed 1
    if config["cbam"]:  # format 1 always replaced a block's pretrained attention
        with torch.device("meta"):
            blocks = find_residual_blocks(timm.create_model(config["context_backbone"]))
        config["cbam_replaces_se"] = any(block.se is not None for block in blocks)
    metadata.update(categories=list(CATEGORIES), ranking="difference", components={})


def migrate_format_2(metadata: dict[str, Any]) -> None:
    """Format 2 described each component after its name, and had one calibration slope for all categories."""
    for role, description in metadata["components"].items():
        metadata["components"][role] = re.split("[ (]", description)[0]
    slope = metadata.pop("calibration_slope", 1.0)
    metadata["calibration_slopes"] = dict.fromkeys(metadata["categories"], slope)
    metadata["slope_spread"] = 0.0
    for name in ("reference_outputs", "start_hash"):
        metadata.pop(name, None)


def migrate_format_3(metadata: dict[str, Any]) -> None:
    """Format 3 identified an image by its file's hash and its perceptual hash, and format 2 by the first."""
    kind = OFFICIAL if metadata["trained_on"].startswith(OFFICIAL_DATASETS) else FORMAT_3
    for image_ids in metadata.get("image_hashes", {}).values():
        for index, image_id in enumerate(image_ids):
            file_hash = image_id[:HASH_LENGTH]
            perceptual_hash = image_id[HASH_LENGTH:] or create_unmatched_hash(file_hash)
            image_ids[index] = f"{file_hash} {perceptual_hash} {kind}"


def replay_scheduler(
    step_scheduler: Callable[[dict[str, float]], None], interval: str, record: ModelMetadata, batch_size: int
) -> None:
    """Repeat the scheduler's steps for each finished epoch. Formats 1 and 2 did not store its state."""
    step_count = count_batches(record.sample_counts["train"], batch_size) if interval == "batch" else 1
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns of a step before the optimizer's
        for metrics in record.history:
            for _ in range(step_count):
                step_scheduler(metrics)
