"""The reference for speed.py: each job in plain PyTorch, with its defaults."""

import copy
import os
from collections.abc import Callable
from unittest import mock

import numpy as np
import timm
import torch
import transformers
from facenet_pytorch import MTCNN
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from amsa_lib import AMSA, EmotionDataset, load
from amsa_lib.config import CLIP_BACKBONE
from amsa_lib.datasets.regions import FACE_MARGIN
from amsa_lib.models.cbam import CBAM
from amsa_lib.models.clip import load_clip
from amsa_lib.training.objective import build_loss_function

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
        return self.model.forward_subset(features, has_face)

    @torch.no_grad()
    def predict_sample(self, crops: dict[str, np.ndarray]) -> np.ndarray:
        images = {branch: NORMALIZE(crop)[None].to(self.model.device) for branch, crop in crops.items()}
        return self(images, torch.tensor(["face" in crops], device=self.model.device))[0][0].cpu().numpy()


def build_epoch_function(model: AMSA, dataset: EmotionDataset, worker_count: int) -> Callable[[], float]:
    """Return a function that trains for one epoch, in bfloat16 on a GPU, and returns its last loss."""
    device, config, module = model.device, model.config, ReferenceModel(model).train()
    options = (
        {"num_workers": worker_count, "persistent_workers": True, "pin_memory": True} if worker_count else {}
    )
    loader = DataLoader(ArrayDataset(load_arrays(dataset), AUGMENT), config.batch_size, True, **options)
    optimizer = torch.optim.Adam(
        [p for p in module.parameters() if p.requires_grad], config.encoder_learning_rate
    )

    def train_epoch() -> float:
        for images, indices in loader:
            batch = {name: x[indices].to(device) for name, x in dataset.tensors.items()}
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
                outputs = module({branch: x.to(device) for branch, x in images.items()}, batch["has_face"])
            loss = build_loss_function(config)(*outputs, batch)
            loss.backward()
            optimizer.step()
        return loss.item()

    return train_epoch


def load_face_detector(device: torch.device | None = None) -> MTCNN:
    with mock.patch.dict(os.environ, TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1"):  # its files are old pickles
        return MTCNN(device=device)


class ReferencePipeline:
    """The `clip` model from the transformers pipeline, facenet-pytorch, and open_clip a crop at a time."""

    def __init__(self) -> None:
        self.model = load("clip")
        self.detector = transformers.pipeline("object-detection", "facebook/detr-resnet-50")
        self.mtcnn = load_face_detector(self.model.device)
        self.tower = load_clip(CLIP_BACKBONE).visual.to(self.model.device)

    @torch.no_grad()
    def score_person(self, image: Image.Image, box: list[float]) -> np.ndarray:
        crops, device = crop_person(self.mtcnn, image, box), self.model.device
        features = {"face": torch.zeros(1, 512, device=device)}
        for branch, crop in crops.items():
            pixels = CLIP_NORMALIZE(resize_to_array(crop, 224))[None].to(device)
            features[branch] = nn.functional.normalize(self.tower(pixels))
        logits, _ = self.model.forward_head(features, torch.tensor(["face" in crops], device=device))
        return logits[0].cpu().numpy()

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
