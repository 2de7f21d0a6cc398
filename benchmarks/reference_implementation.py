"""The reference for speed.py: each job in plain PyTorch, with its defaults."""

import copy
import os
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import timm
import torch
import transformers
from facenet_pytorch import MTCNN
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from amsa_lib import AMSA, Config, EmotionDataset, load
from amsa_lib.config import CLIP_BACKBONE
from amsa_lib.constants import BOX, CATEGORIES, VAD
from amsa_lib.datasets.preprocessing import FACE_MARGIN
from amsa_lib.datasets.readers.emotic import parse_mat_file
from amsa_lib.models.cbam import CBAM
from amsa_lib.models.clip import load_clip
from amsa_lib.models.heads import ConcatHead
from amsa_lib.ops import metrics
from amsa_lib.training.components import build_loss_function

NORMALIZE = transforms.Compose(
    [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
)
CLIP_NORMALIZE = transforms.Compose(
    [transforms.ToTensor(), transforms.Normalize(timm.data.OPENAI_CLIP_MEAN, timm.data.OPENAI_CLIP_STD)]
)
AUGMENT = transforms.Compose(
    [transforms.RandomHorizontalFlip(), transforms.ColorJitter(0.4, 0.4, 0.4), NORMALIZE]
)


class ArrayDataset(Dataset):
    """Arrays (N, H, W, 3) in memory, and a PIL transform for each sample."""

    def __init__(self, arrays: dict[str, np.ndarray], transform: transforms.Compose) -> None:
        self.arrays, self.transform = arrays, transform

    def __len__(self) -> int:
        return len(self.arrays["body"])

    def __getitem__(self, index: int) -> tuple[dict[str, Tensor], int]:
        return {branch: self.transform(Image.fromarray(x[index])) for branch, x in self.arrays.items()}, index


def load_arrays(dataset: EmotionDataset) -> dict[str, np.ndarray]:
    crops = {branch: array[range(len(array))] for branch, array in dataset.crops.items() if array.size}
    return {branch: x.permute(0, 2, 3, 1).contiguous().numpy() for branch, x in crops.items()}


class ReferenceCBAM(nn.Module):
    """CBAM with tensor reductions, as timm writes it."""

    def __init__(self, cbam: CBAM) -> None:
        super().__init__()
        self.mlp, self.conv = cbam.channel_attention.mlp, cbam.spatial_attention.conv

    def forward(self, x: Tensor) -> Tensor:
        x = x * (2 * (self.mlp(x.mean((2, 3))) + self.mlp(x.amax((2, 3)))).sigmoid()[:, :, None, None])
        return x * (2 * self.conv(torch.stack([x.mean(1), x.amax(1)], 1)).sigmoid())


class ReferenceModel(nn.Module):
    """The same weights in the default memory format. Every backbone runs for every sample."""

    def __init__(self, model: AMSA) -> None:
        super().__init__()
        self.model = copy.deepcopy(model)
        for parameter in self.model.parameters():
            parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
        for block in list(self.model.modules()):
            if isinstance(getattr(block, "se", None), CBAM):
                block.se = ReferenceCBAM(block.se)

    def forward(self, images: dict[str, Tensor], has_face: Tensor) -> tuple[Tensor, Tensor]:
        features = {branch: self.model.encoders[branch].backbone(x) for branch, x in images.items()}
        return self.model.forward_head({"face": torch.zeros(len(has_face), 1280)} | features, has_face)

    @torch.no_grad()
    def predict_sample(self, crops: dict[str, np.ndarray]) -> np.ndarray:
        images = {branch: NORMALIZE(crop)[None] for branch, crop in crops.items()}
        return self(images, torch.tensor(["face" in crops]))[0][0].sigmoid().numpy()


def build_epoch_function(
    model: ReferenceModel, loader: DataLoader, dataset: EmotionDataset, use_bfloat16: bool = False
) -> Callable[[], float]:
    """Return a function that trains for one epoch, and returns its last loss."""
    device, config = model.model.device, model.model.config
    parameters = [parameter for parameter in model.train().parameters() if parameter.requires_grad]
    optimizer, loss_function = (
        torch.optim.Adam(parameters, config.encoder_learning_rate),
        build_loss_function(config),
    )

    def train_epoch() -> float:
        for images, indices in loader:
            has_face, labels, vad = (
                x[indices].to(device) for x in (dataset.has_face, dataset.labels, dataset.vad)
            )
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, enabled=use_bfloat16):
                outputs = model({branch: x.to(device) for branch, x in images.items()}, has_face)
            loss = loss_function(*outputs, {"labels": labels, "vad": vad})
            loss.backward()
            optimizer.step()
        return loss.item()

    return train_epoch


def load_face_detector(device: torch.device | None = None) -> MTCNN:
    with mock.patch.dict(
        os.environ, TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1"
    ):  # its files predate the safe loader
        return MTCNN(device=device)


class ReferencePipeline:
    """The `clip` model from the transformers pipeline, facenet-pytorch, and open_clip a crop at a time."""

    def __init__(self, use_open_clip: bool = True) -> None:
        self.model = load("clip")
        self.detector = transformers.pipeline("object-detection", "facebook/detr-resnet-50")
        self.mtcnn = load_face_detector(self.model.device)
        self.tower = (
            load_clip(CLIP_BACKBONE).visual if use_open_clip else self.model.encoders["body"].backbone
        )

    @torch.no_grad()
    def score_person(self, image: Image.Image, box: list[float]) -> np.ndarray:
        crops, device = crop_person(self.mtcnn, image, box), self.model.device
        features = {"face": torch.zeros(1, 512, device=device)}
        for branch, crop in crops.items():
            pixels = CLIP_NORMALIZE(resize_to_array(crop, 224))[None].to(device)
            features[branch] = nn.functional.normalize(self.tower(pixels))
        return (
            self.model.forward_head(features, torch.tensor(["face" in crops], device=device))[0][0]
            .cpu()
            .numpy()
        )

    def predict(self, image: Image.Image) -> list[np.ndarray]:
        persons = [found for found in self.detector(image, threshold=0.8) if found["label"] == "person"]
        return [self.score_person(image, list(found["box"].values())) for found in persons]


def predict_person(model: ReferenceModel, mtcnn: MTCNN, image: Image.Image, box: list[float]) -> np.ndarray:
    sizes, crops = model.model.config.sizes, crop_person(mtcnn, image, box)
    return model.predict_sample({name: resize_to_array(crop, sizes[name]) for name, crop in crops.items()})


def crop_person(mtcnn: MTCNN, image: Image.Image, box: list[float]) -> dict[str, Image.Image]:
    crops = {"context": image, "body": image.crop(box)}
    if min(crops["body"].size) >= 21 and (faces := mtcnn.detect(crops["body"])[0]) is not None:
        x1, y1, x2, y2 = faces[0] + np.tile(box[:2], 2)
        x, y, half_side = (x1 + x2) / 2, (y1 + y2) / 2, FACE_MARGIN * max(x2 - x1, y2 - y1) / 2
        crops["face"] = image.crop((x - half_side, y - half_side, x + half_side, y + half_side))
    return crops


def resize_to_array(crop: Image.Image, size: int) -> np.ndarray:
    return np.array(crop.resize((size, size), Image.Resampling.BILINEAR))


def train_baseline(directory: Path) -> float:
    """Return the best validation mAP from the raw data, running both frozen backbones in every epoch."""
    config, files = Config.preset("baseline"), {file.name: file for file in directory.rglob("*.jpg")}
    table = parse_mat_file(next(directory.rglob("Annotations.mat")))
    train, val = (table[(table["split"] == s) & table["filename"].isin(files)] for s in ("train", "val"))

    def build_loader(rows: pd.DataFrame, transform: transforms.Compose) -> DataLoader:
        contexts, bodies = [], []
        for name, box in zip(rows["filename"], rows[BOX].to_numpy().tolist(), strict=True):
            image = Image.open(files[name]).convert("RGB")
            contexts.append(resize_to_array(image, config.context_size))
            bodies.append(resize_to_array(image.crop(box), config.body_size))
        dataset = ArrayDataset({"body": np.array(bodies), "context": np.array(contexts)}, transform)
        return DataLoader(dataset, config.batch_size, shuffle=transform is AUGMENT)

    torch.manual_seed(0)
    train_loader, val_loader, maps = build_loader(train, AUGMENT), build_loader(val, NORMALIZE), []
    backbone = timm.create_model(config.body_backbone, True, num_classes=0).requires_grad_(False).eval()
    head, loss_function = ConcatHead({"body": 512, "context": 512}, 29), build_loss_function(config)
    optimizer = torch.optim.Adam(head.parameters(), config.learning_rate, weight_decay=config.weight_decay)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, config.lr_step_size)
    labels, vad = (torch.tensor(train[columns].to_numpy("float32")) for columns in (CATEGORIES, VAD))

    def forward(images: dict[str, Tensor]) -> tuple[Tensor, ...]:
        return head({name: backbone(x) for name, x in images.items()}, None).split([26, 3], dim=1)

    for _ in range(config.epochs):
        head.train()
        for images, indices in train_loader:
            optimizer.zero_grad()
            loss_function(*forward(images), {"labels": labels[indices], "vad": vad[indices]}).backward()
            optimizer.step()
        scheduler.step()
        head.eval()
        with torch.no_grad():
            outputs = torch.cat([forward(images)[0] for images, _ in val_loader]).numpy()
        maps.append(100 * np.nanmean(metrics.category_ap(val[CATEGORIES].to_numpy(), outputs)))
    return max(maps)
