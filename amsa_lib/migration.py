"""Runs of formats 1 and 2 are converted as they are read. Their files are never modified."""

import re
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
from torch import Tensor

from amsa_lib.constants import BOX, CATEGORIES, SPLITS, VAD
from amsa_lib.datasets.duplicates import FILE_HASH, identify_images
from amsa_lib.models.amsa import ModelMetadata
from amsa_lib.models.cbam import find_residual_blocks
from amsa_lib.utils.files import hash_values
from amsa_lib.utils.logging import logger

RENAMED_CONFIG_FIELDS = {"calibrate": "initialize_head", "drop_rate_every": "lr_step_size"}
RENAMED_RECORD_FIELDS = {
    "people": "sample_counts",
    "data_fingerprint": "dataset_hash",
    "typical_scores": "mean_scores",
    "commonest_labels": "constant_labels",
}
RENAMED_WEIGHTS = {
    r"\bstandardise\.": "standardizers.",
    r"\bhead\.project\.": "head.projections.",
    r"\.se\.channel\.squeeze\.": ".se.channel_attention.mlp.0.",
    r"\.se\.channel\.expand\.": ".se.channel_attention.mlp.2.",
    r"\.se\.spatial\.": ".se.spatial_attention.",
}


def migrate_run(metadata: dict[str, Any], tensors: dict[str, Tensor], version: int) -> None:
    """Convert a run's `metadata` and `tensors` from format `version` to the current one, in place."""
    if version == 1:
        config = metadata["config"]
        for values, new_names in [(config, RENAMED_CONFIG_FIELDS), (metadata, RENAMED_RECORD_FIELDS)]:
            values |= {new_names[name]: values.pop(name) for name in new_names.keys() & values.keys()}
        config["dropout"] = min(config["dropout"], 0.999999)  # format 1 allowed 1
        if config["cbam"]:  # format 1 always replaced a block's pretrained attention
            with torch.device("meta"):
                blocks = find_residual_blocks(timm.create_model(config["context_backbone"]))
            config["cbam_replaces_se"] = any(block.se is not None for block in blocks)
        metadata |= {"categories": list(CATEGORIES), "ranking": "difference", "components": {}}
        for pattern, replacement in RENAMED_WEIGHTS.items():
            tensors |= {re.sub(pattern, replacement, name): tensors.pop(name) for name in list(tensors)}
    if version <= 2:  # these described each component after its name, and hashed the image files
        descriptions = metadata["components"].items()
        metadata["components"] = {role: re.split("[ (]", text)[0] for role, text in descriptions}
        metadata["dataset_hash"] = f"format{version}:{metadata['dataset_hash']}"
        slope, metadata["slope_spread"] = metadata.pop("calibration_slope", 1.0), 0.0  # one common slope
        metadata["calibration_slopes"] = dict.fromkeys(metadata["categories"], slope)
        for name in ("reference_outputs", "start_hash"):
            metadata.pop(name, None)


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
