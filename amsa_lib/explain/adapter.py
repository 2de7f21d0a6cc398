"""An adapter for the grad-cam library's methods, at any stage of any branch."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from amsa_lib.errors import check_choice
from amsa_lib.explain.inputs import PersonInputs
from amsa_lib.explain.layers import find_target_layers, reshape_to_feature_map
from amsa_lib.models.amsa import AMSA
from amsa_lib.models.heads import Features

METHODS = {
    "Grad-CAM": "GradCAM",
    "Grad-CAM++": "GradCAMPlusPlus",
    "HiResCAM": "HiResCAM",
    "EigenCAM": "EigenCAM",
}


class BranchAdapter(nn.Module):
    """One branch as an image classifier, with the other branches' features held constant.

    It copies the model, so the library's hooks and gradients never affect the original:

        adapter = BranchAdapter(model, look_at(model, image, box), "context")
        with AnyCAM(adapter, [adapter.layers["layer4"]], adapter.reshape_transform) as cam:
            maps = cam(adapter.input, [ClassifierOutputTarget(category_index)])

    Args:
        model: An AMSA model.
        subject: The result of `look_at`.
        branch: "face", "body" or "context".
        features: The other branches' features, if they are already computed.
    """

    @torch.inference_mode(False)
    def __init__(
        self, model: AMSA, subject: PersonInputs, branch: str = "context", features: Features | None = None
    ) -> None:
        super().__init__()
        subject.get_region(branch)  # validates the branch
        self.subject = subject
        self.branch = branch
        others = {name: encoder for name, encoder in model.encoders.items() if name != branch}
        with torch.no_grad():
            self.features = features or {
                name: encoder(subject.inputs[name]) for name, encoder in others.items()
            }
        # The copy gets a placeholder for each encoder that it never runs.
        memo = {id(encoder): nn.Identity() for encoder in others.values()}
        memo.pop(id(model.encoders[branch]), None)  # branches may share an encoder
        self.model = copy.deepcopy(model, memo).requires_grad_(False)
        self.encoder = self.model.encoders[branch]
        self.input = self.encoder.normalize(subject.inputs[branch]).requires_grad_()  # (1, 3, size, size)
        self.layers = find_target_layers(self.encoder.backbone)
        self.eval()

    def forward(self, normalized_images: Tensor) -> Tensor:
        batch_size = len(normalized_images)
        features = {name: values.expand(batch_size, -1) for name, values in self.features.items()}
        features[self.branch] = self.encoder.embed(normalized_images)
        return self.model.forward_head(features, self.subject.inputs["has_face"].repeat(batch_size))[0]

    def reshape_transform(self, activations: Tensor) -> Tensor:
        """The library's `reshape_transform` argument, which a transformer backbone requires."""
        return reshape_to_feature_map(activations, self.encoder.backbone)

    def heat_map(self, category: str, method: str = "Grad-CAM", layer: str | None = None) -> np.ndarray:
        """Return a map (H, W) of the image's size, from 0 to 1.

        Args:
            category: One of the model's categories.
            method: "Grad-CAM", "Grad-CAM++", "HiResCAM" or "EigenCAM".
            layer: A key of `layers`. The default is the last.
        """
        import pytorch_grad_cam  # slow to import
        from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

        layer = layer or list(self.layers)[-1]
        check_choice("category", category, self.model.categories)
        check_choice("method", method, METHODS)
        check_choice("layer", layer, self.layers)
        cam_class = getattr(pytorch_grad_cam, METHODS[method])
        cam = cam_class(self, [self.layers[layer].requires_grad_()], self.reshape_transform)
        # The graph starts at the layer's parameters if it has any, which shortens the backward pass.
        inputs = self.input.detach().requires_grad_(not list(self.layers[layer].parameters()))
        try:  # the library's context manager would suppress an IndexError
            with torch.inference_mode(False), torch.enable_grad():
                maps = cam(inputs, [ClassifierOutputTarget(self.model.categories.index(category))])
        finally:
            cam.activations_and_grads.release()
            cam.outputs = None
            self.requires_grad_(False).zero_grad()
        return self.subject.project_to_image(torch.from_numpy(maps), self.branch)[0]
