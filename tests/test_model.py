from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from conftest import TINY_BACKBONE
from timm.layers.cbam import CbamModule
from torchvision.transforms.v2 import functional as TF

import amsa_lib as amsa
from amsa_lib.__main__ import main
from amsa_lib.config import CLIP_BACKBONE
from amsa_lib.inference.loop import call_model
from amsa_lib.models.cbam import CBAM
from amsa_lib.models.clip import load_clip, load_image_tower, read_clip_config
from amsa_lib.models.encoder import load_timm_backbone
from amsa_lib.models.heads import fuse_features
from amsa_lib.utils.device import apply_to_unique
from amsa_lib.utils.hub import translate_hub_errors

IMAGES = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def save_backbone(tmp_path_factory):
    """A function that saves a timm architecture with random weights, and returns its backbone name."""

    def save(architecture, **arguments):
        directory = tmp_path_factory.mktemp("backbone")
        torch.manual_seed(0)
        model = timm.create_model(architecture, **arguments)
        timm.models._hub.save_for_hf(model, directory, model_args=arguments, safe_serialization=True)
        return f"local-dir:{directory}"

    return save


def compute_timm_features(name):
    model = timm.create_model(name, pretrained=True, num_classes=0).eval()
    return model(TF.normalize(IMAGES / 255, model.pretrained_cfg["mean"], model.pretrained_cfg["std"]))


def test_new_cbam_preserves_pretrained_features(make_config):
    encoder = amsa.AMSA(make_config(context_backbone="resnet18.tv_in1k")).encoders["context"]
    assert sum(isinstance(module, CBAM) for module in encoder.modules()) == 8
    with translate_hub_errors("resnet18"):
        expected = compute_timm_features("resnet18.tv_in1k")
    for images in (IMAGES, IMAGES / 255):
        torch.testing.assert_close(encoder(images), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("attention", ["se", "eca"])
def test_cbam_keeps_pretrained_attention(make_config, save_backbone, attention):
    name = save_backbone("test_resnet", block_args={"attn_layer": attention}, zero_init_last=False)
    kept, replaced = (
        amsa.AMSA(make_config(context_backbone=name, cbam_replaces_se=value)).encoders["context"](IMAGES)
        for value in (False, True)
    )
    torch.testing.assert_close(kept, compute_timm_features(name), atol=1e-4, rtol=1e-4)
    assert not torch.allclose(kept, replaced, atol=1e-2)


def test_cbam_matches_timm():
    torch.manual_seed(0)
    cbam, reference = CBAM(32), CbamModule(32, mlp_bias=True).eval()
    for linear, conv in zip(
        cbam.channel_attention.mlp[::2], [reference.channel.fc1, reference.channel.fc2], strict=True
    ):
        linear.load_state_dict({"weight": conv.weight[:, :, 0, 0], "bias": conv.bias})
    cbam.spatial_attention.conv.weight.data = reference.spatial.conv.conv.weight.data
    x = torch.randn(2, 32, 9, 7)
    torch.testing.assert_close(cbam(x), 2 * reference.spatial(2 * reference.channel(x)), atol=1e-4, rtol=1e-4)


def test_fusion_matches_equation_14():
    features = {name: torch.full((2, 1), x) for name, x in [("face", 1.0), ("body", -2.0), ("context", 3.0)]}
    config = amsa.Config()
    fused = fuse_features(
        features, torch.tensor([True, False]), config.weights_with_face, config.weights_without_face
    )
    torch.testing.assert_close(fused[:, 0], torch.tensor([0.5 - 0.4 + 0.9, -0.8 + 1.8]).sigmoid())


@pytest.mark.parametrize("fusion", ["adaptive", "concat"])
def test_outputs_do_not_depend_on_other_samples_or_missing_faces(tiny_annotations, make_config, fusion):
    model = amsa.AMSA(make_config("paper", fusion=fusion))
    dataset = amsa.EmotionDataset(tiny_annotations, "train", model.config)
    with_face, without_face = np.flatnonzero(dataset.has_face)[:3], np.flatnonzero(~dataset.has_face)[:3]
    for indices in (with_face, without_face, np.append(without_face, with_face[0])):
        expected = torch.cat([call_model(model.eval(), dataset[[index]])[0] for index in indices])
        batch = dataset[indices]
        batch["face"][~batch["has_face"]] = 200
        torch.testing.assert_close(call_model(model, batch)[0], expected, atol=1e-4, rtol=1e-4)

        model.zero_grad()
        call_model(model.train(), batch)[0].square().sum().backward()
        face_gradient = torch.cat([p.grad.flatten() for p in model.encoders["face"].parameters()])
        assert face_gradient.isfinite().all() and face_gradient.any() == batch["has_face"].any()


def test_apply_to_unique_preserves_values_and_gradients():
    weight, batch_sizes = torch.ones(1, requires_grad=True), []
    images = IMAGES[[1, 1, 0, 0]]
    actual = apply_to_unique(lambda x: batch_sizes.append(len(x)) or x * weight, images)
    assert batch_sizes == [2] and torch.equal(actual, images.float())
    assert torch.autograd.grad(actual.sum(), weight)[0].item() == pytest.approx(images.sum().item())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epoch": 3}, "Unknown setting 'epoch'"),
        ({"epochs": 0}, "epochs=0.*greater than or equal to 1"),
        ({"epochs": 2.5}, "integer"),
        ({"cbam": "false"}, "boolean"),
        ({"dropout": 1}, "dropout=1.*less than 1"),
        ({"gamma": float("inf")}, "gamma=inf.*finite"),
        ({"alpha": float("nan")}, "alpha=nan"),
        ({"weights_with_face": "123"}, "weights_with_face='123'"),
        ({"weights_with_face": [1, 1]}, "weights_with_face"),
        ({"face": False, "body": False, "context": False}, "At least one"),
        ({"body_backbone": "resnet19"}, "timm has no model"),
        ({"context_backbone": "efficientnet_b0.ra_in1k"}, "set cbam=False"),
        ({"body_backbone": CLIP_BACKBONE}, "size to 224"),
    ],
)
def test_invalid_setting_is_refused(make_config, changes, message):
    with pytest.raises(amsa.AmsaError, match=message):
        amsa.AMSA(make_config(**changes))


def test_config_converts_numpy_values():
    config = amsa.Config(epochs=np.int64(3), gamma=np.float32(1), weights_with_face=np.ones(3))
    assert repr((config.epochs, config.gamma, config.weights_with_face)) == "(3, 1.0, (1.0, 1.0, 1.0))"


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [
        ("test_vit", {}),
        ("test_vit3", {}),
        ("test_convnext", {}),
        ("test_efficientnet", {}),
        ("mobilenetv3_small_050", {}),
        ("swin_tiny_patch4_window7_224", {"depths": (1, 1, 1, 1), "embed_dim": 24}),
    ],
)
def test_any_timm_backbone_trains_and_gives_heat_maps(
    tiny_annotations, make_config, save_backbone, astronaut, architecture, arguments
):
    name = save_backbone(architecture, **arguments)
    model = amsa.train(tiny_annotations, make_config("frozen", context_backbone=name, epochs=1))
    maps = amsa.grad_cam(model, astronaut[0].resize((64, 64)), (0, 0, 64, 64))
    adapter = amsa.BranchAdapter(model, amsa.look_at(model, astronaut[0].resize((64, 64)), (0, 0, 64, 64)))
    index = maps.std(axis=(1, 2)).argmax()
    assert maps[index].max() == 1
    assert np.corrcoef(maps[index].ravel(), adapter.heat_map(amsa.CATEGORIES[index]).ravel())[0, 1] > 0.999


def test_crop_size_that_is_no_multiple_of_the_patch_size_is_refused_first(
    tiny_annotations, make_config, save_backbone, monkeypatch
):
    config = make_config(body_backbone=save_backbone("test_vit"), body_size=40)
    monkeypatch.setattr("amsa_lib.datasets.dataset.preprocess_annotations", pytest.fail)
    with pytest.raises(amsa.AmsaError, match="does not support crop size 40.*size to (48|160)"):
        amsa.train(tiny_annotations, config)


def test_hub_name_of_a_timm_model_loads_through_timm(make_config):
    by_hub_name, by_name = (
        amsa.AMSA(make_config(backbone=n)) for n in (f"hf-hub:timm/{TINY_BACKBONE}", TINY_BACKBONE)
    )
    torch.testing.assert_close(by_hub_name.encoders["body"](IMAGES), by_name.encoders["body"](IMAGES))


def test_clip_encoder_matches_open_clip_and_is_not_shared_between_models(clip):
    images, encoder = TF.resize(IMAGES[:1], [224, 224]), clip.encoders["body"]
    expected = load_clip(CLIP_BACKBONE).encode_image(encoder.normalize(images), normalize=True)
    torch.testing.assert_close(encoder(images), expected, atol=1e-4, rtol=1e-3)

    model = amsa.AMSA(amsa.Config.preset("clip", fusion="concat", finetune=True, face=False))
    with torch.no_grad():
        model.encoders["body"].backbone.head.weight.zero_()
    assert model.encoders["context"].backbone.head.weight.any() and encoder.backbone.head.weight.any()
    assert not any(parameter.requires_grad for parameter in encoder.parameters())


def test_failed_download_gives_one_message(tiny_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    load_timm_backbone.cache_clear()
    with pytest.raises(SystemExit, match="connect to the internet"):
        main(["train", "--data", str(tiny_directory), "--out", str(tmp_path / "run")])


def test_very_long_mirror_timeout_does_not_overflow(server_url, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    with pytest.raises(amsa.AmsaError) as failure, translate_hub_errors("absent"):
        huggingface_hub.hf_hub_download("no/model", "config.json", endpoint=server_url, cache_dir=tmp_path)
    assert "404" in str(failure.value.__cause__.__cause__)


def test_failed_request_is_not_taken_as_a_missing_file(monkeypatch):
    def fail_request(*arguments, **options):
        raise huggingface_hub.errors.LocalEntryNotFoundError("The connection failed.")

    monkeypatch.setattr("amsa_lib.utils.hub.hf_hub_download", fail_request)
    with pytest.raises(amsa.AmsaError, match="connect to the internet"):
        read_clip_config("hf-hub:never/downloaded")


def test_clip_repository_with_only_pickled_weights_is_refused_by_name(monkeypatch):
    model_config = read_clip_config(CLIP_BACKBONE)["model_cfg"]
    monkeypatch.setattr("amsa_lib.models.clip.WEIGHTS_FILE", "absent.safetensors")
    monkeypatch.setattr(
        "amsa_lib.utils.hub.hf_hub_download",
        Mock(side_effect=huggingface_hub.errors.EntryNotFoundError("404")),
    )
    with pytest.raises(amsa.AmsaError, match="has no absent.safetensors, and pickled weights"):
        load_image_tower(CLIP_BACKBONE, model_config)
