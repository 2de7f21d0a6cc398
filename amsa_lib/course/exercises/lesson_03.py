"""Lesson 03's exercises: the solution and the check of each."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from amsa_lib.course.checks import Answer, Exercise, IncorrectAnswerError, assert_result
from amsa_lib.models.cbam import ChannelAttention, SpatialAttention
from amsa_lib.utils.device import select_device


def compute_grad_cam(model: nn.Module, layer: nn.Module, image: Tensor, category_index: int) -> Tensor:
    """Return the Grad-CAM map (H, W) of one logit of `model(image)`, at `layer`."""
    captured = []

    def capture_output(module: nn.Module, arguments: tuple, output: Tensor) -> Tensor:
        captured.append(output.detach().requires_grad_())
        return captured[0]

    with layer.register_forward_hook(capture_output):
        logits = model(image)
    [activations] = captured
    [gradients] = torch.autograd.grad(logits[0, category_index], activations)
    weights = gradients.mean(dim=(2, 3), keepdim=True)  # (1, C, 1, 1)
    return (weights * activations).sum(dim=1)[0].relu().detach()


def delete_top_cells(images: Tensor, heat_map: Tensor) -> Tensor:
    """Gray out the fifth of uint8 `images` (N, 3, H, W) where `heat_map` (h, w) is highest."""
    cells = F.interpolate(heat_map[None, None], (14, 14), mode="bilinear").flatten()
    mask = torch.zeros_like(cells)
    mask[cells.topk(39).indices] = 1
    mask = F.interpolate(mask.view(1, 1, 14, 14), images.shape[2:], mode="nearest")
    return images.masked_fill(mask.bool().to(images.device), 128)


def share_random_weights(module: object, reference: nn.Module) -> nn.Module:
    """Give the learner's `module` and `reference` equal random parameters, and move both to the device."""
    if not isinstance(module, nn.Module):
        raise IncorrectAnswerError("Your class must inherit from nn.Module.")
    unmatched = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
    for name, expected in reference.named_parameters():
        if name not in unmatched:
            raise IncorrectAnswerError(f"Check each layer: your module has no parameter {name}.")
        shape = tuple(unmatched.pop(name).shape)
        if shape != expected.shape:
            raise IncorrectAnswerError(f"Check the sizes of {name}: its shape {shape} is incorrect.")
        nn.init.normal_(expected, std=shape[-1] ** -0.5)
    if unmatched:
        raise IncorrectAnswerError(f"Check each layer: your module has an extra parameter {min(unmatched)}.")
    module.load_state_dict(reference.state_dict(), strict=False)  # it may have buffers of its own
    reference.to(select_device())
    return module.to(select_device())


def generate_tensor(*shape: int) -> Tensor:
    """Return normally distributed values on the selected device. They are the same on every device."""
    return torch.randn(shape).to(select_device())


def check_channel_attention(answer: Answer) -> None:
    for channels, reduction in [(64, 16), (24, 4)]:
        reference = ChannelAttention(channels, reduction)
        module = share_random_weights(answer(channels, reduction), reference)
        x = generate_tensor(3, channels, 4, 5)
        expected = reference(x)
        mean = x.mean(dim=(2, 3))
        maximum = x.amax(dim=(2, 3))
        assert_result(
            module(x.clone()),
            expected,
            f"a random input of shape (3, {channels}, 4, 5)",
            (expected.logit(), "Apply the sigmoid."),
            (expected.flatten(1), "Add two axes of length 1, so that the weights broadcast over positions."),
            (expected * x, "Return the weights, without applying them."),
            (reference.mlp(mean + maximum).sigmoid().view_as(expected), "Add after the MLP."),
            (reference.mlp(mean).sigmoid().view_as(expected), "Pool by the maximum too."),
        )


def check_spatial_attention(answer: Answer) -> None:
    for kernel_size in (7, 3):
        reference = SpatialAttention(kernel_size)
        module = share_random_weights(answer(kernel_size), reference)
        x = generate_tensor(3, 5, 8, 9)
        expected = reference(x)
        margin = kernel_size // 2
        swapped_maps = torch.stack([x.amax(1), x.mean(1)], 1)
        assert_result(
            module(x.clone()),
            expected,
            f"{kernel_size=} and a random input of shape (3, 5, 8, 9)",
            (expected.logit(), "Apply the sigmoid."),
            (expected * x, "Return the weights, without applying them."),
            (expected[..., margin:-margin, margin:-margin], "Pad the convolution."),
            (reference.conv(swapped_maps).sigmoid(), "The mean comes first."),
        )


def check_grad_cam(answer: Answer) -> None:
    for category_index in (2, 0):
        image = 10 * generate_tensor(1, 3, 4, 5)
        layer = nn.Conv2d(3, 6, 1)
        head = nn.Linear(120, 4)
        model = nn.Sequential(layer, nn.Flatten(), head).requires_grad_(False).to(image.device)
        actual = answer(model, layer, image.clone(), category_index)
        if layer._forward_hooks or layer._backward_hooks:
            raise IncorrectAnswerError("Your hook is still registered. Remove it before you return.")

        [activations] = layer(image)
        gradients = head.weight[category_index].view_as(activations)  # as the head is linear
        weighted_channels = gradients.mean(dim=(1, 2), keepdim=True) * activations
        signed_map = weighted_channels.sum(dim=0)
        expected = signed_map.relu()
        assert_result(
            actual,
            expected,
            f"a small frozen model and {category_index=}",
            (signed_map, "Keep only the positive part, with ReLU."),
            (weighted_channels.relu().sum(dim=0), "Apply the ReLU after the sum over the channels."),
            ((gradients * activations).sum(dim=0).relu(), "Average the gradient over the positions."),
            (expected * expected.numel(), "Each channel's weight is a mean, not a sum."),
            (expected / expected.max(), "Do not rescale the map."),
        )
        if getattr(actual, "requires_grad", True):
            raise IncorrectAnswerError("Return a detached tensor.")


def check_deletion(answer: Answer) -> None:
    for map_side, width in [(14, 28), (7, 56)]:
        heat_map = generate_tensor(map_side, map_side)
        images = torch.randint(128, (2, 3, 28, width), dtype=torch.uint8, device=heat_map.device)
        argument = images.clone()
        actual = answer(argument, heat_map.clone())
        if not argument.equal(images):
            raise IncorrectAnswerError("Return a new tensor: your function modified `images`.")

        expected = delete_top_cells(images, heat_map)
        assert_result(
            actual,
            expected,
            f"images of shape (2, 3, 28, {width}) and a heat map of shape ({map_side}, {map_side})",
            (delete_top_cells(images, -heat_map), "Delete the highest cells, not the lowest."),
            (delete_top_cells(images, heat_map.abs()), "Rank the signed values, not their magnitudes."),
            (images.masked_fill(expected == 128, 0), "Fill with gray, not black."),
            (images.masked_fill(expected != 128, 128), "Your mask is inverted."),
        )


EXERCISES = [
    Exercise(ChannelAttention, check_channel_attention),
    Exercise(SpatialAttention, check_spatial_attention),
    Exercise(compute_grad_cam, check_grad_cam),
    Exercise(delete_top_cells, check_deletion),
]
