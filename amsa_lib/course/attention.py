"""Lesson 03: its plots, sanity checks for heat maps, solutions and checks."""

import copy
import math

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor, nn

from amsa_lib.constants import BOX
from amsa_lib.course.checks import Answer, IncorrectAnswerError, assert_result
from amsa_lib.datasets.dataset import EmotionDataset
from amsa_lib.datasets.features import compute_features
from amsa_lib.explain.attention import AttentionWeights
from amsa_lib.explain.gradcam import compute_raw_cams, grad_cam, list_methods
from amsa_lib.models.amsa import AMSA
from amsa_lib.models.cbam import ChannelAttention, SpatialAttention
from amsa_lib.practice import load_causes
from amsa_lib.utils.device import evaluation_mode
from amsa_lib.utils.logging import show_progress
from amsa_lib.visualization.drawing import make_grid, overlay_heat_map, resize_to_fit
from amsa_lib.visualization.style import (
    BASELINE_COLOR,
    CONTEXT_COLOR,
    PRIMARY_COLOR,
    StyledFigure,
    apply_style,
)

GRID_SIZE = 14  # every map is resampled to this many cells per side
DELETED_FRACTION = 0.2
GRAY = 128


def draw_heat_maps(
    image: Image.Image, maps: dict[str, np.ndarray], size: int = 280, column_count: int = 4
) -> Image.Image:
    """Overlay `image`, resized to at most `size` pixels, with each of `maps`. The keys are the captions."""
    image, _ = resize_to_fit(image, size, size)
    panels = [overlay_heat_map(image, heat_map) for heat_map in maps.values()]
    return make_grid(panels, list(maps), column_count=min(len(maps), column_count))


def draw_crops(crops: dict[str, Tensor], size: int = 224, column_count: int = 3) -> Image.Image:
    """Draw uint8 `crops` (3, H, W), each resized to `size` pixels square. The keys are the captions."""
    images = [Image.fromarray(crop.permute(1, 2, 0).numpy()).resize((size, size)) for crop in crops.values()]
    return make_grid(images, list(crops), column_count)


@apply_style
def plot_spatial_attention(image: Image.Image, attention: dict[str, AttentionWeights]) -> Figure:
    """Plot each block of `cbam_gates(model, image)` on a color scale from its minimum to its maximum."""
    figure = StyledFigure(9, 5.2)
    grayscale, extent = np.asarray(image.convert("L")), (0, image.width, image.height, 0)
    panels = figure.subplots(2, math.ceil(len(attention) / 2), squeeze=False).T.ravel()
    for axes in panels:
        axes.set_axis_off()
    for axes, (name, weights) in zip(panels, attention.items(), strict=False):
        axes.imshow(grayscale, "gray", extent=extent)
        mappable = axes.imshow(weights.spatial, "viridis", alpha=0.8, extent=extent)
        axes.set_title(f"{name}\n{weights.spatial.min():.2f} to {weights.spatial.max():.2f}", size=11)
    colorbar = figure.colorbar(mappable, ax=figure.axes, shrink=0.6, label="spatial attention")
    colorbar.set_ticks(mappable.get_clim(), labels=["the block's\nminimum", "the block's\nmaximum"])
    return figure


@apply_style
def plot_channel_attention(attention: dict[str, AttentionWeights]) -> Figure:
    """Plot the channel weights in the result of `cbam_gates`, by block."""
    figure, rng = StyledFigure(9, 3.2), np.random.default_rng(0)
    axes = figure.add_subplot(
        title="Channel attention: a dot for each channel", xlabel="block", ylabel="weight"
    )
    for index, weights in enumerate(attention.values()):
        jitter = rng.uniform(-0.3, 0.3, len(weights.channel))
        axes.plot(index + jitter, weights.channel, ".", color=CONTEXT_COLOR, alpha=0.5)
    axes.axhline(0.5, color=BASELINE_COLOR, ls="--", label="no change")
    axes.set_xticks(range(len(attention)), list(attention))
    axes.legend()
    return figure


@apply_style
def plot_deletion_test(results: pd.DataFrame) -> Figure:
    """Plot `load_results("deletion")`, indexed by "MODEL: MAP", with 95% intervals. Baselines are gray."""
    figure = StyledFigure(9, 1.1 + 0.36 * len(results))
    axes = figure.add_subplot(
        title=f"The deletion test, on {results['images'].min()} test images of a partial copy of EMOTIC",
        xlabel="fall of the logit, in standard deviations, with its 95% confidence interval",
    )
    is_baseline = results.index.str.endswith((": center", ": random"))
    errors = [results["mean"] - results["low"], results["high"] - results["mean"]]
    colors = np.where(is_baseline, BASELINE_COLOR, PRIMARY_COLOR)
    axes.barh(results.index, results["mean"], 0.65, xerr=errors, color=colors)
    axes.invert_yaxis()
    return figure


def create_center_map(height: int, width: int) -> np.ndarray:
    """Return the center-bias baseline: a Gaussian at the image's center."""
    y, x = np.linspace(-1, 1, height)[:, None], np.linspace(-1, 1, width)
    return np.exp(-2 * (x**2 + y**2))


def is_peak_in_box(heat_map: np.ndarray, box: np.ndarray) -> bool:
    y, x = np.unravel_index(heat_map.argmax(), heat_map.shape)
    return bool(box[0] <= x <= box[2] and box[1] <= y <= box[3])


def run_pointing_game(model: AMSA, annotations: pd.DataFrame) -> pd.DataFrame:
    """For each prop in these practice images, test whether the peak of each kind of map lies on it."""
    props = load_causes().query("branch == 'context' and person == 0")
    rows = annotations[annotations["filename"].isin(props["filename"])].drop_duplicates("filename")
    rng, hits = np.random.default_rng(0), []
    for _, row in show_progress(rows.iterrows(), "Pointing game", "image", len(rows)):
        maps = grad_cam(model, row["path"], row[BOX])
        baselines = create_center_map(*maps.shape[1:]), rng.random(maps.shape[1:])
        for _, prop in props[props["filename"] == row["filename"]].iterrows():
            candidates = maps[model.categories.index(prop["category"])], *baselines
            hits.append([prop["category"], *(is_peak_in_box(m, prop[BOX].to_numpy()) for m in candidates)])
    return pd.DataFrame(hits, columns=["category", "Grad-CAM", "center", "random"]).set_index("category")


def randomize_weights(model: AMSA, submodule: str, seed: int = 0) -> AMSA:
    """Return a copy in which each weight tensor of `submodule`, such as "head", is randomly permuted."""
    model, generator = copy.deepcopy(model), torch.Generator().manual_seed(seed)
    for layer in model.get_submodule(submodule).modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            order = torch.randperm(layer.weight.numel(), generator=generator)
            layer.weight.data.copy_(layer.weight.flatten()[order].reshape(layer.weight.shape).detach())
    return model


def correlate_maps(maps: np.ndarray, others: np.ndarray) -> float:
    """Return the mean correlation of `maps` (M, H, W) with `others`, broadcast. Constant maps are skipped."""
    pairs = zip(maps, np.broadcast_to(others, maps.shape), strict=True)
    return float(np.mean([np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in pairs if a.std() and b.std()]))


@torch.no_grad()
def run_deletion_test(
    model: AMSA, annotations: pd.DataFrame, split: str = "test", image_count: int = 100
) -> pd.DataFrame:
    """Gray out the top fifth of the context crop by each kind of map, and measure the fall of one logit.

    For the first person of each image, the logit is the one that the context branch raises most.

    Returns:
        One row per image, with the fall in standard deviations of that logit over the images. There is a
        column for each heat-map method, and for the baselines "center" and "random".
    """
    dataset = EmotionDataset(annotations, split, model.config)
    indices = (~dataset.annotations["path"].duplicated()).to_numpy().nonzero()[0][:image_count].tolist()
    features = {name: x.to(model.device) for name, x in compute_features(model, dataset, indices).items()}
    has_face, encoder = dataset.has_face[indices].to(model.device), model.encoders["context"]
    generator, rows = torch.Generator().manual_seed(0), []
    with evaluation_mode(model):
        logits, _ = model.forward_head(features, has_face)
        mean_context = model.standardizers["context"].mean.expand(len(indices), -1)
        contributions = logits - model.forward_head(features | {"context": mean_context}, has_face)[0]
        categories = (contributions / logits.std(dim=0)).argmax(dim=1)

        for row, index in enumerate(show_progress(indices, "Deletion test", "image")):
            category, own = categories[row], {name: x[[row]] for name, x in features.items()}
            inputs = {
                "context": dataset.crops["context"][[index]].to(model.device),
                "has_face": has_face[[row]],
            }
            maps = {
                m: compute_raw_cams(model, inputs, "context", own, m)[category] for m in list_methods(encoder)
            }
            maps["center"] = torch.tensor(create_center_map(GRID_SIZE, GRID_SIZE), dtype=torch.float32)
            maps["random"] = torch.rand(GRID_SIZE, GRID_SIZE, generator=generator)
            falls = {}
            for name, heat_map in maps.items():
                own["context"] = encoder(delete_top_cells(inputs["context"], heat_map))
                fall = logits[row, category] - model.forward_head(own, inputs["has_face"])[0][0, category]
                falls[name] = (fall / logits[:, category].std()).item()
            rows.append(falls)
    return pd.DataFrame(rows)


def delete_top_cells(images: Tensor, heat_map: Tensor) -> Tensor:
    """Gray out the cells of uint8 `images` (N, 3, H, W) where `heat_map` (h, w) is highest."""
    cells = F.interpolate(heat_map[None, None].cpu(), (GRID_SIZE, GRID_SIZE), mode="bilinear").flatten()
    mask = torch.zeros_like(cells).index_fill(0, cells.topk(round(DELETED_FRACTION * len(cells))).indices, 1)
    mask = F.interpolate(mask.view(1, 1, GRID_SIZE, GRID_SIZE), images.shape[2:]).bool()
    return images.masked_fill(mask.to(images.device), GRAY)


def share_random_weights(module: object, reference: nn.Module) -> nn.Module:
    """Randomize the weights of `reference`, and load them into the learner's `module`, which is returned."""
    if not isinstance(module, nn.Module):
        raise IncorrectAnswerError("Your class must inherit from nn.Module.")
    state = {name: torch.randn_like(x) / x.shape[-1] ** 0.5 for name, x in reference.state_dict().items()}
    shapes = {name: tuple(x.shape) for name, x in module.state_dict().items()}
    for name in [*state, *shapes]:
        if name not in shapes or name not in state:
            problem = "an extra" if name in shapes else "no"
            raise IncorrectAnswerError(f"Your module has {problem} parameter {name}. Check each layer.")
        if shapes[name] != state[name].shape:
            raise IncorrectAnswerError(f"The shape {shapes[name]} of {name} is incorrect. Check its sizes.")
    reference.load_state_dict(state)
    module.load_state_dict(state)
    return module


def check_channel_attention(answer: Answer) -> None:
    torch.default_generator.manual_seed(0)
    for channels, reduction in [(64, 16), (24, 4)]:
        reference, x = ChannelAttention(channels, reduction), torch.randn(3, channels, 4, 5)
        module, expected = share_random_weights(answer(channels, reduction), reference), reference(x)
        pooled_sum = x.mean(dim=(2, 3), keepdim=True) + x.amax(dim=(2, 3), keepdim=True)
        assert_result(
            module(x.clone()),
            expected,
            f"a random input of shape {tuple(x.shape)}",
            (expected.logit(), "Apply the sigmoid."),
            (expected.flatten(1), "Add two axes of length 1, so that the weights broadcast over positions."),
            (expected * x, "Return the weights, without applying them."),
            (reference.mlp(pooled_sum.flatten(1)).sigmoid()[:, :, None, None], "Add after the MLP."),
        )


def check_spatial_attention(answer: Answer) -> None:
    torch.default_generator.manual_seed(0)
    for kernel_size in (7, 3):
        reference, x = SpatialAttention(kernel_size), torch.randn(3, 5, 8, 9)
        module, expected = share_random_weights(answer(kernel_size), reference), reference(x)
        margin = kernel_size // 2
        assert_result(
            module(x.clone()),
            expected,
            f"{kernel_size=} and a random input of shape {tuple(x.shape)}",
            (expected.logit(), "Apply the sigmoid."),
            (expected * x, "Return the weights, without applying them."),
            (expected[..., margin:-margin, margin:-margin], "Pad the convolution."),
            (reference.conv(torch.stack([x.amax(1), x.mean(1)], 1)).sigmoid(), "The mean comes first."),
        )


class ToyClassifier(nn.Module):
    """A frozen model whose gradient at `layer` varies with position, so Grad-CAM differs from HiResCAM."""

    def __init__(self) -> None:
        super().__init__()
        self.layer, self.output = nn.Conv2d(3, 6, 1), nn.Linear(6 * 4 * 5, 4)
        self.requires_grad_(False)

    def forward(self, context: Tensor) -> tuple[Tensor, Tensor]:
        return 100 * self.output(self.layer(context).tanh().flatten(1)), torch.zeros(1, 3)


def check_grad_cam(answer: Answer) -> None:
    from pytorch_grad_cam import GradCAM, HiResCAM  # slow to import

    torch.default_generator.manual_seed(0)
    for category_index in (2, 0):
        model, image = ToyClassifier(), torch.randn(1, 3, 4, 5)
        actual = answer(model, model.layer, {"context": image.clone()}, category_index)
        if model.layer._forward_hooks or model.layer._backward_hooks:
            raise IncorrectAnswerError("Your hook is still registered. Remove it before you return.")
        maps = []
        for cam_class in (GradCAM, HiResCAM):
            with cam_class(model, [model.layer]) as cam:
                trace = cam.activations_and_grads
                trace(image.clone().requires_grad_())[0][0, category_index].backward()
                arrays = trace.activations[0].numpy(), trace.gradients[0].numpy()
                maps.append(
                    torch.tensor(cam.get_cam_image(image, model.layer, [], *arrays, eigen_smooth=False)[0])
                )
        expected = maps[0].relu()
        assert_result(
            actual,
            expected,
            f"a small frozen model and {category_index=}",
            (maps[0], "Keep only the positive part, with ReLU."),
            (maps[1].relu(), "That is HiResCAM. Average the gradient over the positions first."),
            (expected * expected.numel(), "Each channel's weight is a mean, not a sum."),
            (expected / expected.max(), "Do not rescale the map."),
        )


def check_deletion(answer: Answer) -> None:
    torch.default_generator.manual_seed(0)
    for map_side, width in [(14, 28), (7, 56)]:
        images = torch.randint(GRAY, (2, 3, 28, width), dtype=torch.uint8)
        heat_map, argument = torch.randn(map_side, map_side), images.clone()
        actual, expected = answer(argument, heat_map.clone()), delete_top_cells(images, heat_map)
        if not torch.equal(argument, images):
            raise IncorrectAnswerError("Your function modified `images`. Return a new tensor.")
        assert_result(
            actual,
            expected,
            f"images of shape {tuple(images.shape)} and a heat map of shape {tuple(heat_map.shape)}",
            (delete_top_cells(images, -heat_map), "Delete the highest cells, not the lowest."),
            (delete_top_cells(images, heat_map.abs()), "Rank the signed values, not their magnitudes."),
            (images.masked_fill(expected == GRAY, 0), "Fill with gray, not black."),
            (images.masked_fill(expected != GRAY, GRAY), "Your mask is inverted."),
        )


CHECKS = [check_channel_attention, check_spatial_attention, check_grad_cam, check_deletion]
