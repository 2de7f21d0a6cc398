"""Grad-CAM (Selvaraju et al., 2017, arxiv.org/abs/1610.02391) for all categories, from one forward pass."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor

from amsa_lib.constants import BRANCHES
from amsa_lib.datasets.preprocessing import crop_regions, find_regions
from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.explain.layers import Trace, trace_encoder
from amsa_lib.models.amsa import AMSA
from amsa_lib.models.heads import Features
from amsa_lib.ops.boxes import round_outward, validate_boxes
from amsa_lib.utils.device import evaluation_mode
from amsa_lib.utils.image import ImageSource, read_image

MAX_ARRAY_SIZE = 125_000_000  # elements of float32


class PersonInputs(NamedTuple):
    image: Image.Image
    regions: dict[str, np.ndarray]  # the box (4,) of each enabled branch; no "face" if none was detected
    inputs: dict[str, Tensor]  # a batch of one, on the model's device: `model(**inputs)`

    def get_region(self, branch: str) -> np.ndarray:
        check_choice("branch", branch, BRANCHES)
        if not self.inputs[branch].numel():
            raise AmsaError(f"This model has no {branch} branch. Choose from: {', '.join(self.regions)}.")
        if branch not in self.regions:
            raise AmsaError("No face was found in this box. Choose the body or the context branch.")
        return self.regions[branch]

    def project_to_image(self, maps: Tensor, branch: str) -> np.ndarray:
        """Resize `maps` (M, h, w) to the branch's region, each scaled to [0, 1]. Return (M, H, W)."""
        x1, y1, x2, y2 = round_outward(self.get_region(branch)).tolist()
        maps = maps.float().cpu()
        rows = build_interpolation_matrix(maps.shape[1], y1, y2, self.image.height)
        columns = build_interpolation_matrix(maps.shape[2], x1, x2, self.image.width)
        with torch.autocast("cpu", enabled=False):
            projected = rows.T @ (maps - maps.amin(dim=(1, 2), keepdim=True)) @ columns
        region = projected[:, y1:y2, x1:x2]
        low, high = region.amin(dim=(1, 2), keepdim=True), region.amax(dim=(1, 2), keepdim=True)
        region.sub_(low).div_((high - low).clamp(min=1e-30))  # a constant map becomes zeros
        return projected.numpy()


def build_interpolation_matrix(cell_count: int, start: int, end: int, length: int) -> Tensor:
    """Return the weights (cell_count, length) that resize linearly to start:end, and are zero elsewhere."""
    weights = F.interpolate(torch.eye(cell_count)[None], end - start, mode="linear")[0]
    return F.pad(weights, (start, length - end))


def look_at(model: AMSA, image: ImageSource, box: ArrayLike) -> PersonInputs:
    """Detect one person's face, and crop the model's inputs.

    Args:
        model: Gives the enabled branches, their crop sizes and the device.
        image: A path, a URL, a file's bytes, a PIL image or an array.
        box: The person's body box, as x1, y1, x2, y2.
    """
    if not isinstance(model, AMSA):
        raise AmsaError(f"Heat maps require an AMSA model or a subclass, got {type(model).__name__}.")
    image = read_image(image)
    boxes = validate_boxes(box, image.size)
    if len(boxes) != 1:
        raise AmsaError(f"Expected one box, x1, y1, x2, y2, got {len(boxes)} boxes.")
    regions, sizes = find_regions(image, boxes, model.config.face), model.config.sizes
    inputs = {name: x.to(model.device) for name, x in crop_regions(image, regions, sizes).items()}
    return PersonInputs(image, {b: regions[b][0] for b in sizes if np.isfinite(regions[b]).all()}, inputs)


class LazyArray(NDArrayOperatorsMixin):
    """`array[index]` and iteration call `compute_row(index)`. Other operations compute the whole array."""

    dtype = np.dtype(np.float32)

    def __init__(self, shape: tuple[int, ...], compute_row: Callable[[int], np.ndarray]) -> None:
        self.shape, self.ndim, self.compute_row = shape, len(shape), compute_row

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> np.ndarray:
        first, *others = key if isinstance(key, tuple) else (key,)
        if isinstance(first, int | np.integer):
            return self.compute_row(range(len(self))[first])[tuple(others)]
        return np.asarray(self)[key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        rows = map(self.compute_row, range(len(self)))
        return np.fromiter(rows, np.dtype((dtype or self.dtype, self.shape[1:])), len(self))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        if "out" in options:  # as in `array *= 2`, which then rebinds the name
            options["out"] = tuple(None if x is self else x for x in options["out"])
        return getattr(ufunc, method)(*(np.asarray(x) if x is self else x for x in inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)


def grad_cam(
    model: AMSA, image: ImageSource, box: ArrayLike, branch: str = "context", method: str = "Grad-CAM"
) -> np.ndarray:
    """Compute where one branch finds evidence for each category.

    Args:
        model: An AMSA model.
        image: A path, a URL, a file's bytes, a PIL image or an array.
        box: The person's body box, as x1, y1, x2, y2.
        branch: "face", "body" or "context".
        method: "Grad-CAM", or for a backbone with a class token, such as CLIP's, "attention-value".

    Returns:
        Maps (K, H, W) of the image's size, each from 0 to 1. A map is zero outside the branch's region, and
        all zeros if the category has no positive evidence. Beyond 500 MB, the result is a LazyArray.
    """
    subject = look_at(model, image, box)
    subject.get_region(branch)  # validates the branch
    maps = compute_raw_cams(model, subject.inputs, branch, method=method).relu()
    shape = len(maps), subject.image.height, subject.image.width
    if math.prod(shape) <= MAX_ARRAY_SIZE:
        return subject.project_to_image(maps, branch)
    return cast(np.ndarray, LazyArray(shape, lambda k: subject.project_to_image(maps[[k]], branch)[0]))


@torch.no_grad()
def compute_raw_cams(
    model: AMSA,
    inputs: dict[str, Tensor],
    branch: str,
    features: Features | None = None,
    method: str = "Grad-CAM",
) -> Tensor:
    """Return the signed maps (K, h, w), before Grad-CAM's ReLU, at the branch's last layer.

    Args:
        model: An AMSA model.
        inputs: A batch of one, as in `PersonInputs.inputs`.
        branch: The branch to explain.
        features: The other branches' features, if they are already computed.
        method: As in `grad_cam`.
    """
    with evaluation_mode(model):
        features = features or {name: e(inputs[name]) for name, e in model.encoders.items() if name != branch}
        trace = trace_encoder(model.encoders[branch], inputs[branch], method)
        features = features | {branch: trace.embedding}
        if method == "Grad-CAM":
            return trace.compute_maps(compute_head_gradients(model, features, inputs["has_face"], branch))[0]
        return compute_attribution_maps(model, features, inputs["has_face"], branch, trace)


def compute_attribution_maps(
    model: AMSA, features: Features, has_face: Tensor, branch: str, trace: Trace
) -> Tensor:
    """Return maps (K, h, w) that are measured from the average image: each sums to the branch's share.

    The share is what the logit loses without the branch. A raw map's sum misses it by an offset, which is
    divided among the cells in proportion to the size of their contributions.
    """
    maps, sizes = trace.compute_maps(compute_head_gradients(model, features, has_face, branch))
    others = {name: x for name, x in features.items() if name != branch}
    shares = model.forward_subset(features, has_face)[0][0] - model.forward_subset(others, has_face)[0][0]
    weights = sizes / sizes.sum(dim=(1, 2), keepdim=True).clamp(min=1e-30)
    return maps + (shares - maps.sum(dim=(1, 2)))[:, None, None] * weights


def compute_head_gradients(model: AMSA, features: Features, has_face: Tensor, branch: str) -> Tensor:
    """Return the Jacobian (K, D) of one sample's logits with respect to a branch's features."""
    category_count = len(model.categories)
    with torch.inference_mode(False), torch.enable_grad(), evaluation_mode(model):
        copies = {name: x.detach().repeat(category_count, 1) for name, x in features.items()}
        copies[branch].requires_grad_()
        logits, _ = model.forward_subset(copies, has_face.repeat(category_count))
        return torch.autograd.grad(logits.diagonal().sum(), copies[branch], materialize_grads=True)[0]
