"""Train `starter` in two stages: CBAM learns to reproduce CLIP's scene embedding, then the head learns.

Emotion labels alone are too few and too noisy to move CBAM away from the identity. An embedding gives 512
targets for each image.
"""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.transforms import v2

import amsa_lib as amsa
from amsa_lib.datasets.splits import select_split
from amsa_lib.inference.features import compute_features
from amsa_lib.models.encoder import Encoder
from amsa_lib.ops.ridge import solve_ridge

EPOCH_COUNT, BATCH_SIZE = 6, 16
LEARNING_RATES = {"spatial_attention": 1e-2, "channel_attention": 3e-3}
AUGMENT = v2.Compose([v2.RandomResizedCrop(224, scale=(0.7, 1)), v2.RandomHorizontalFlip()])


def pretrain_cbam(annotations: pd.DataFrame, config: amsa.Config) -> dict[str, torch.Tensor]:
    """Return CBAM's weights, fitted on the training images with a linear layer that is then discarded."""
    torch.manual_seed(0)
    rows = select_split(annotations, "train").drop_duplicates("path")
    teacher = amsa.AMSA(amsa.Config.preset("clip", face=False, body=False))
    dataset = amsa.EmotionDataset(rows, "train", teacher.config)
    targets = compute_features(teacher, dataset, range(len(dataset)))["context"]
    targets = (targets - targets.mean(dim=0)) / targets.var(dim=0).sum().sqrt()

    # Start the linear layer at its optimum for the plain backbone, so that only attention can improve it.
    plain = amsa.AMSA(replace(config, face=False, body=False, cbam=False))
    features = compute_features(plain, dataset, range(len(dataset)))["context"]
    mean, scale = features.mean(dim=0), features.var(dim=0).sum().sqrt()
    linear = nn.Linear(features.shape[1], targets.shape[1])
    weights = solve_ridge((features - mean) / scale, targets, penalty=2)
    linear.load_state_dict({"weight": weights.T, "bias": torch.zeros(targets.shape[1])})

    encoder: Encoder = amsa.AMSA(config).encoders["context"]
    trainable = {name: p for name, p in encoder.named_parameters() if p.requires_grad}
    groups = [
        {"params": [p for n, p in trainable.items() if kind in n], "lr": lr}
        for kind, lr in LEARNING_RATES.items()
    ]
    optimizer = torch.optim.AdamW([*groups, {"params": linear.parameters(), "lr": 1e-3}], weight_decay=1e-4)
    batch_count = len(dataset) // BATCH_SIZE
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCH_COUNT * batch_count)
    for epoch in range(1, EPOCH_COUNT + 1):
        total_loss = 0.0
        for indices in torch.randperm(len(dataset)).tensor_split(batch_count):
            images = torch.stack([AUGMENT(image) for image in dataset.crops["context"][indices.tolist()]])
            optimizer.zero_grad()
            loss = F.mse_loss(
                linear((encoder(images) - mean) / scale), targets[indices], reduction="sum"
            ) / len(indices)
            loss.backward()
            optimizer.step()
            scheduler.step()
            total_loss += loss.item()
        print(f"CBAM epoch {epoch}: unexplained variance {total_loss / batch_count:.3f}", flush=True)
    return {name: parameter.detach().contiguous() for name, parameter in trainable.items()}


def build_starter(annotations: pd.DataFrame, config: amsa.Config, runs: Path) -> amsa.AMSA:
    """Return an untrained head on frozen encoders, with the pretrained CBAM, which is kept in `runs`."""
    if not (path := runs / "cbam.safetensors").exists():
        runs.mkdir(parents=True, exist_ok=True)
        safetensors.torch.save_file(pretrain_cbam(annotations, config), path)
    torch.manual_seed(config.seed)
    model = amsa.AMSA(config)
    model.encoders["context"].requires_grad_(False).load_state_dict(
        safetensors.torch.load_file(path), strict=False
    )
    return model
