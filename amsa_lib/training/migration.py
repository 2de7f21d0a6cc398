"""Convert checkpoints of format 1 to the current format as they are read. The files are never modified."""

import re
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch

from amsa_lib.constants import BOX, CATEGORIES, VAD
from amsa_lib.models.cbam import find_residual_blocks
from amsa_lib.utils.files import hash_values

FORMAT_1_HASH_PREFIX = "format1:"
RENAMED_CONFIG_FIELDS = {"calibrate": "initialize_head", "drop_rate_every": "lr_step_size"}
RENAMED_RECORD_FIELDS = {
    "people": "sample_counts",
    "data_fingerprint": "dataset_hash",
    "typical_scores": "mean_scores",
    "commonest_labels": "constant_labels",
}
RENAMED_WEIGHTS = {
    r"^standardise\.": "standardizers.",
    r"^head\.project\.": "head.projections.",
    r"\.se\.channel\.squeeze\.": ".se.channel_attention.mlp.0.",
    r"\.se\.channel\.expand\.": ".se.channel_attention.mlp.2.",
    r"\.se\.spatial\.": ".se.spatial_attention.",
}


def migrate_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    config = {RENAMED_CONFIG_FIELDS.get(name, name): value for name, value in metadata.pop("config").items()}
    config["dropout"] = min(config["dropout"], 0.999999)  # format 1 allowed 1
    if config["cbam"]:  # format 1 always replaced a block's pretrained attention
        with torch.device("meta"):
            blocks = find_residual_blocks(timm.create_model(config["context_backbone"]))
        config["cbam_replaces_se"] = any(block.se is not None for block in blocks)
    record = {RENAMED_RECORD_FIELDS.get(name, name): value for name, value in metadata.items()}
    record["dataset_hash"] = FORMAT_1_HASH_PREFIX + record["dataset_hash"]
    return record | {"config": config, "categories": list(CATEGORIES)}


def migrate_weight_name(name: str) -> str:
    for pattern, replacement in RENAMED_WEIGHTS.items():
        name = re.sub(pattern, replacement, name)
    return name


def hash_dataset_format_1(annotations: pd.DataFrame) -> str:
    """Return the dataset hash that format 1 stored: of file names and labels, in row order."""
    rows = annotations[annotations["has_image"]]
    train_filenames = annotations["filename"][annotations["split"] == "train"]
    val = rows[(rows["split"] == "val") & ~rows["filename"].isin(train_filenames)]
    rows = pd.concat([rows[rows["split"] == "train"], val])
    values = np.nan_to_num(rows.reindex(columns=BOX + CATEGORIES + VAD).to_numpy(float))
    return FORMAT_1_HASH_PREFIX + hash_values(rows["split"].tolist(), rows["filename"].tolist(), values)
