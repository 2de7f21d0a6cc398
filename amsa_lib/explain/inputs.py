"""One person's crops, and the projection of a heat map from a crop back onto the image."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor

from amsa_lib.constants import BRANCHES
from amsa_lib.datasets.regions import crop_regions, find_regions, select_person
from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.models.amsa import AMSA
from amsa_lib.ops.boxes import round_outward, validate_boxes
from amsa_lib.utils.device import move_to_device
from amsa_lib.utils.image import ImageSource, read_image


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
        region -= region.amin(dim=(1, 2), keepdim=True)
        region /= region.amax(dim=(1, 2), keepdim=True).clamp(min=1e-30)  # a constant map stays zeros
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
    regions = find_regions(image, boxes, model.config.face)
    inputs = move_to_device(crop_regions(image, regions, model.config.sizes), model.device)
    person_regions = {name: regions[name][0] for name in select_person(regions, 0) if name in model.encoders}
    return PersonInputs(image, person_regions, inputs)
