"""Runs of formats 1 and 2 are converted as they are read. Their files are never modified."""

import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
from torch import Tensor

from amsa_lib.constants import BOX, CATEGORIES, SPLITS, VAD
from amsa_lib.datasets.duplicates import FILE_HASH, identify_images
from amsa_lib.datasets.loader import count_batches
from amsa_lib.models.cbam import find_residual_blocks
from amsa_lib.models.metadata import ModelMetadata
from amsa_lib.utils.hashing import hash_values
from amsa_lib.utils.logging import logger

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


def replay_scheduler(
    step_scheduler: Callable[[dict[str, float]], None], interval: str, record: ModelMetadata, batch_size: int
) -> None:
    """Repeat the scheduler's steps for each finished epoch. Formats 1 and 2 did not store its state."""
    step_count = count_batches(record.sample_counts["train"], batch_size) if interval == "batch" else 1
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns of a step before the optimizer's
        for metrics in record.history:
            for _ in range(step_count):
                step_scheduler(metrics)


def restore_table(annotations: pd.DataFrame, record: ModelMetadata) -> pd.DataFrame | None:
    """Return the table with the splits that an older run had, or None if it is not that run's data."""
    if record.dataset_hash.startswith("format1:"):
        if record.dataset_hash == hash_format_1(annotations):
            return annotations
    elif record.dataset_hash.startswith("format2:") and set(record.categories) <= set(annotations):
        rows = annotations[annotations["has_image"]]
        rows = rows.assign(file_hash=identify_images(rows).str[FILE_HASH])
        if record.dataset_hash == hash_format_2(rows, record):
            return annotations
        position = (rows["file_hash"].rank(method="dense") - 0.5) / max(rows["file_hash"].nunique(), 1)
        rows["split"] = np.array(SPLITS)[np.searchsorted([0.7, 0.85], position)]  # its automatic split
        if record.dataset_hash == hash_format_2(rows, record):
            return rows.drop(columns="file_hash").assign(is_leaked=False)
        has_train = (annotations["split"] == "train").any()
        if not has_train or rows["file_hash"].isin(record.image_hashes["train"]).any():
            return None
    if record.dataset_hash.startswith("format") and record.trained_on == annotations["dataset"].iloc[0]:
        logger.warning("This older run's training files are absent. If edited, they cannot be excluded.")
    return None


def hash_format_1(annotations: pd.DataFrame) -> str:
    rows = annotations[annotations["has_image"]]
    train_filenames = annotations["filename"][annotations["split"] == "train"]
    val = rows[(rows["split"] == "val") & ~rows["filename"].isin(train_filenames)]
    rows = pd.concat([rows[rows["split"] == "train"], val])
    values = np.nan_to_num(rows.reindex(columns=BOX + CATEGORIES + VAD).to_numpy(float))
    return "format1:" + hash_values(rows["split"].tolist(), rows["filename"].tolist(), values)


def hash_format_2(rows: pd.DataFrame, record: ModelMetadata) -> str:
    is_trained_on = rows["file_hash"].isin([image_id[FILE_HASH] for image_id in record.image_hashes["train"]])
    rows = rows[(rows["split"] == "train") | ((rows["split"] == "val") & ~is_trained_on)]
    values = np.nan_to_num(rows[[*BOX, "upright", *record.categories, *VAD]].to_numpy(float)).tolist()
    entries = sorted(zip(rows["split"], rows["file_hash"], values, strict=True))
    return "format2:" + hash_values(record.categories, entries)
