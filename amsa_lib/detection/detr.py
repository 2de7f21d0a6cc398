"""Person detection with the pretrained DETR."""

import re
from collections import defaultdict
from functools import cache
from itertools import pairwise

import safetensors.torch
import torch
from PIL import Image
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval
from torchvision.ops import box_convert
from torchvision.transforms.functional import normalize, pil_to_tensor

from amsa_lib.detection.detr_network import DETR
from amsa_lib.detection.mtcnn import Detections
from amsa_lib.ops.boxes import clamp_boxes
from amsa_lib.utils.device import get_device, select_device
from amsa_lib.utils.hub import download_hub_file, translate_hub_errors
from amsa_lib.utils.image import resize_image

MODEL_NAME = "facebook/detr-resnet-50"
INPUT_AREA = 640 * 480  # every image is resized to about this many pixels
MAX_INPUT_SIDE = 1600
MIN_SCORE = 0.2
PERSON_CLASS = 1  # in COCO


@torch.inference_mode()
def run_detr(images: list[Image.Image]) -> list[Detections]:
    """Return DETR's person boxes in each RGB image, down to a low score. An image has at most 100."""
    detr, resized, results = load_detr(), list(map(resize_input, images)), {}
    device, batches = get_device(detr), defaultdict(list)
    for index, image in enumerate(resized):
        # Padding would change the results, so a batch has one size. A CPU is faster on single images.
        batches[index if device.type == "cpu" else image.size].append(index)
    for indices in batches.values():
        pixels = torch.stack([pil_to_tensor(resized[index]) for index in indices]).to(device)
        inputs = normalize(pixels / 255, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        logits, predicted_boxes = detr(inputs.contiguous(memory_format=torch.channels_last))
        all_scores = logits.softmax(dim=-1)[..., PERSON_CLASS].cpu().numpy()
        all_boxes = box_convert(predicted_boxes, "cxcywh", "xyxy").cpu().numpy().astype(float)
        for index, scores, relative_boxes in zip(indices, all_scores, all_boxes, strict=True):
            boxes = clamp_boxes(relative_boxes * (images[index].size * 2), images[index].size).round()
            is_valid = (scores >= MIN_SCORE) & ((boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= 1)
            results[index] = Detections(boxes[is_valid], scores[is_valid])
    return [results[index] for index in range(len(images))]


def resize_input(image: Image.Image) -> Image.Image:
    scale = min((INPUT_AREA / (image.width * image.height)) ** 0.5, MAX_INPUT_SIDE / max(image.size))
    return resize_image(image, (max(round(image.width * scale), 32), max(round(image.height * scale), 32)))


@cache
def load_detr() -> DETR:
    with translate_hub_errors(MODEL_NAME):
        weights = safetensors.torch.load_file(download_hub_file(MODEL_NAME, "model.safetensors"))
        with torch.device("meta"):  # skip the random initialization
            detr = DETR().eval()
        detr.load_state_dict({rename_weight(name): x for name, x in weights.items()}, assign=True)
    fold_batch_norms(detr.float().backbone)
    return detr.to(select_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]


def rename_weight(name: str) -> str:
    """Remove the checkpoint's wrapper modules from a weight's name."""
    return re.sub(r"^model\.|conv_encoder\.model\.|layers\.|decoder\.(?=layernorm)", "", name)


def fold_batch_norms(backbone: nn.Module) -> None:
    """Merge each batch norm into the convolution before it, which saves a pass over its output."""
    for (conv_name, conv), (norm_name, norm) in pairwise(list(backbone.named_modules())):
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            backbone.set_submodule(conv_name, fuse_conv_bn_eval(conv, norm))
            backbone.set_submodule(norm_name, nn.Identity())
