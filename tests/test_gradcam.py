import copy
import gc
import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from heat_maps import run_deletion_test
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

import amsa_lib as amsa
from amsa_lib.constants import BOX, BRANCHES
from amsa_lib.course.exercises.lesson_03 import delete_top_cells
from amsa_lib.datasets.splits import select_split
from amsa_lib.explain.adapter import METHODS
from amsa_lib.explain.gradcam import compute_head_gradients, compute_raw_cams
from amsa_lib.explain.layers import trace_encoder


def count_hooks(model):
    return sum(len(module._forward_hooks) + len(module._backward_hooks) for module in model.modules())


def compute_library_maps(model, subject, branch, category_indices):
    """Return the grad-cam library's maps and the package's, both of the crop's size."""
    adapter, size = amsa.BranchAdapter(model, subject, branch), model.config.sizes[branch]
    torch.testing.assert_close(adapter(adapter.input), model(**subject.inputs)[0], atol=1e-4, rtol=1e-4)
    *_, layer = adapter.layers.values()
    images = adapter.input.detach().requires_grad_(not list(layer.parameters()))
    with GradCAM(adapter, [layer.requires_grad_()], adapter.reshape_transform) as cam:
        expected = np.vstack([cam(images, [ClassifierOutputTarget(index)]) for index in category_indices])
    crop = subject._replace(
        image=subject.image.resize((size, size)), regions={branch: np.array([0, 0, size, size])}
    )
    return expected, crop.project_to_image(compute_raw_cams(model, subject.inputs, branch).relu(), branch)[
        category_indices
    ]


@pytest.mark.parametrize("branch", BRANCHES)
def test_all_maps_match_the_grad_cam_library(starter, astronaut, branch):
    expected, actual = compute_library_maps(starter, amsa.look_at(starter, *astronaut), branch, range(26))
    assert expected.max() > 0.99 and np.abs(actual - expected).max() < 1e-4


def test_maps_are_equal_in_any_grad_mode_and_change_no_state(starter, astronaut):
    expected, model = amsa.grad_cam(starter, *astronaut), copy.deepcopy(starter).requires_grad_(False).train()
    index = expected.std(axis=(1, 2)).argmax()
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            np.testing.assert_allclose(amsa.grad_cam(model, *astronaut), expected, atol=1e-5)
            heat_map = amsa.BranchAdapter(model, amsa.look_at(model, *astronaut)).heat_map(
                amsa.CATEGORIES[index]
            )
            assert np.abs(heat_map - expected[index]).mean() < 0.01 and not torch.is_grad_enabled()
    assert model.training and not any(p.requires_grad or p.grad is not None for p in model.parameters())


def test_branch_with_zero_weight_gives_zero_maps(make_config, astronaut):
    assert not amsa.grad_cam(amsa.AMSA(make_config(weights_with_face=(1, 1, 0))), *astronaut).any()


def test_maps_cover_the_branch_region_in_a_wide_image(starter, astronaut):
    image, box = astronaut[0].crop((-300, 0, 512, 400)), (320, 15, 665, 400)
    for branch, region in amsa.look_at(starter, image, box).regions.items():
        maps = amsa.grad_cam(starter, image, box, branch)
        assert maps.shape == (26, 400, 812) and maps.min() == 0 and maps.max() == 1
        rows, columns = maps.any(axis=0).nonzero()
        assert [columns.min(), rows.min(), columns.max(), rows.max()] == pytest.approx(region, abs=2)


def test_face_map_without_a_face_is_refused(starter, astronaut):
    with pytest.raises(amsa.AmsaError, match="No face was found"):
        amsa.grad_cam(starter, astronaut[0], (0, 300, 200, 500), "face")


def test_activations_are_released_after_a_call(make_config, astronaut):
    model, references = amsa.AMSA(make_config("paper")), []
    with model.encoders["body"].backbone.register_forward_hook(
        lambda _, __, x: references.append(weakref.ref(x))
    ):
        maps = compute_raw_cams(model, amsa.look_at(model, *astronaut).inputs, "body")
    gc.collect()
    assert maps.any() and [reference() for reference in references] == [None]


def test_methods_differ_and_hooks_are_removed_after_an_error(starter, astronaut, monkeypatch):
    adapter = amsa.BranchAdapter(starter, amsa.look_at(starter, *astronaut), "body")
    maps = [adapter.heat_map("Happiness", method, "layer3") for method in METHODS]
    assert len({m.tobytes() for m in maps}) == len(METHODS) and all(m.max() == 1 for m in maps)
    monkeypatch.setattr(amsa.AMSA, "forward_head", lambda *_: [][0])
    for call in (lambda: adapter.heat_map("Happiness"), lambda: amsa.grad_cam(starter, *astronaut)):
        with pytest.raises(IndexError):
            call()
    assert count_hooks(adapter) == count_hooks(starter) == 0
    assert all(p.grad is None for p in [*adapter.parameters(), *starter.parameters()])


def test_attention_is_read_at_every_block(starter, make_config, astronaut):
    attention = amsa.cbam_gates(starter, astronaut[0])
    shapes = [(len(weights.channel), len(weights.spatial)) for weights in attention.values()]
    assert shapes == [shape for shape in [(64, 56), (128, 28), (256, 14), (512, 7)] for _ in range(2)]
    assert all(weights.spatial.std() > 0 for weights in attention.values()) and count_hooks(starter) == 0
    assert all(
        (w.spatial == 0.5).all() for w in amsa.cbam_gates(amsa.AMSA(make_config()), astronaut[0]).values()
    )


def is_peak_on_prop(heat_map, row):
    y, x = np.unravel_index(heat_map.argmax(), heat_map.shape)
    return row["x1_prop"] <= x <= row["x2_prop"] and row["y1_prop"] <= y <= row["y2_prop"]


def test_context_map_peaks_on_the_planted_prop(practice_annotations, practice_model):
    props = pd.read_csv(amsa.practice_set() / "causes.csv").query("branch == 'context' and person == 0")
    rows = practice_annotations.query("split == 'test'").drop_duplicates("filename")
    rng = np.random.default_rng(0)
    hits = []
    for _, row in rows.merge(props, on="filename", suffixes=("", "_prop")).iterrows():
        heat_map = amsa.grad_cam(practice_model, row["path"], row[BOX])[
            amsa.CATEGORIES.index(row["category"])
        ]
        hits.append([is_peak_on_prop(heat_map, row), is_peak_on_prop(rng.random(heat_map.shape), row)])
    hit_rate, random_hit_rate = np.mean(hits, axis=0)
    assert len(hits) > 50 and hit_rate >= 0.9 and random_hit_rate < 0.3


@pytest.mark.parametrize("submodule", ["head", "encoders.context"])
def test_maps_decorrelate_when_weights_are_randomized(starter, astronaut, submodule):
    image, box = astronaut[0].resize((256, 256)), np.divide(astronaut[1], 2)
    randomized, generator = copy.deepcopy(starter), torch.Generator().manual_seed(0)
    for weight in (x for x in randomized.get_submodule(submodule).parameters() if x.ndim > 1):
        weight.data = (
            weight.flatten()[torch.randperm(weight.numel(), generator=generator)].view(weight.shape).detach()
        )
    pairs = zip(*(amsa.grad_cam(model, image, box) for model in (starter, randomized)), strict=True)
    assert np.mean([np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in pairs if a.std() and b.std()]) < 0.3


def test_clip_maps_match_the_grad_cam_library_from_one_pass(clip, astronaut):
    subject, calls = amsa.look_at(clip, *astronaut), []
    indices = [amsa.CATEGORIES.index(name) for name in ("Happiness", "Esteem")]
    expected, actual = compute_library_maps(clip, subject, "face", indices)
    assert expected.max() > 0.99 and np.abs(actual - expected).max() < 2e-3
    features = {name: torch.zeros(1, 512) for name in ("face", "body")}
    with clip.encoders["context"].backbone.blocks[0].register_forward_hook(lambda *_: calls.append(1)):
        assert compute_raw_cams(clip, subject.inputs, "context", features).shape == (26, 14, 14)
    assert len(calls) == 1


def test_attention_value_map_is_the_gradient_of_a_value_mask(clip, astronaut):
    """Scaling one patch's value vector in the last block changes the logit at the rate that the map gives."""
    encoder, mask = clip.encoders["face"], torch.ones(197, 1, requires_grad=True)
    inputs, features = amsa.look_at(clip, *astronaut).inputs, {name: torch.zeros(1, 512) for name in BRANCHES}

    def scale_values(module, arguments, qkv):
        return torch.cat([qkv[..., :-768], mask * qkv[..., -768:]], dim=-1)

    block = encoder.backbone.blocks[-1]
    token_norms = []
    with (
        block.attn.qkv.register_forward_hook(scale_values),
        block.register_forward_pre_hook(lambda _, arguments: token_norms.append(arguments[0][0].norm(dim=1))),
    ):
        logits, _ = clip.forward_head(features | {"face": encoder(inputs["face"])}, inputs["has_face"])
    (expected,) = torch.autograd.grad(logits[0, 16], mask)
    trace = trace_encoder(encoder, inputs["face"], "attention-value")
    jacobian = compute_head_gradients(clip, features | {"face": trace.embedding}, inputs["has_face"], "face")
    actual = trace.compute_maps(jacobian)[0][16].flatten()
    is_global = token_norms[0] >= 2 * token_norms[0].median()  # from the model, and not from the map
    assert 0 < is_global[1:].sum() < 16
    torch.testing.assert_close(actual, expected[:, 0].masked_fill(is_global, 0)[1:], atol=1e-5, rtol=1e-3)


def test_attention_value_marks_the_smile(clip, astronaut):
    heat_map = amsa.grad_cam(clip, *astronaut, "face", "attention-value")[amsa.CATEGORIES.index("Happiness")]
    mouth = (
        amsa.find_faces([astronaut[0].crop(astronaut[1])])[0].landmarks[3:].mean(axis=0) + astronaut[1][:2]
    )
    assert np.abs(np.unravel_index(heat_map.argmax(), heat_map.shape) - mouth[::-1]).max() < 20


def test_maps_agree_with_the_shares_on_real_images(clip, emotic):
    """The shares come from `predict`, and so do not pass through the code of the maps."""
    agreements = []
    for _, row in select_split(emotic, "test").drop_duplicates("path")[:4].iterrows():
        inputs = amsa.look_at(clip, row["path"], row[BOX]).inputs
        scores = [
            amsa.predict(clip, row["path"], row[BOX], branches=x)[amsa.CATEGORIES]
            for x in (None, BRANCHES[:2])
        ]
        shares = (scores[0] - scores[1]).to_numpy()[0]
        sums = compute_raw_cams(clip, inputs, "context", method="attention-value").sum(dim=(1, 2)).numpy()
        agreements += (np.sign(sums) == np.sign(shares))[np.abs(shares) > 0.01].tolist()
    assert len(agreements) > 30 and np.mean(agreements) >= 0.9


def test_attention_value_is_refused_without_a_class_token(starter, astronaut):
    with pytest.raises(amsa.AmsaError, match="Choose from: Grad-CAM"):
        amsa.grad_cam(starter, *astronaut, method="attention-value")


def test_deletion_grays_out_the_top_fifth():
    deleted = delete_top_cells(torch.zeros(1, 3, 28, 28, dtype=torch.uint8), torch.arange(196.0).view(14, 14))
    assert (deleted[0, 0, ::2, ::2].flatten() == 128).tolist() == [False] * 157 + [True] * 39


def test_deleting_grad_cam_cells_lowers_the_score_most(practice_annotations, practice_model):
    logit_decreases = run_deletion_test(practice_model, practice_annotations, image_count=12).mean()
    assert (
        logit_decreases["Grad-CAM"] > 1.5 * logit_decreases[["center", "random"]].max()
        and logit_decreases["Grad-CAM"] > 0.5
    )


@pytest.mark.parametrize("branch", ["body", "context"])
def test_maps_of_a_large_image_are_lazy_and_equal(starter, astronaut, monkeypatch, branch):
    expected = amsa.grad_cam(starter, *astronaut, branch)
    monkeypatch.setattr("amsa_lib.explain.gradcam.MAX_ARRAY_SIZE", 0)
    maps = amsa.grad_cam(starter, *astronaut, branch)
    assert not isinstance(maps, np.ndarray) and maps.shape == expected.shape
    for select in (
        list,
        np.array,
        lambda x: x[-3, 5:],
        lambda x: x[2:4],
        lambda x: 2 * x,
        lambda x: x.max(0),
    ):
        np.testing.assert_allclose(select(maps), select(expected), atol=1e-6)
