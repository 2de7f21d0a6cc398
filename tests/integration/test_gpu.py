"""On a real NVIDIA GPU: `make test-gpu`."""

import copy

import numpy as np
import pytest
import torch
from conftest import interrupt_training

import amsa_lib as amsa
from amsa_lib.inference.loop import call_model
from amsa_lib.training.objective import build_loss_function


def compute_gradients(model, batch):
    batch = {name: x.to(model.device) for name, x in batch.items()}
    loss = build_loss_function(model.config)(*call_model(model, batch), batch)
    gradients = torch.autograd.grad(loss, [p for p in model.parameters() if p.requires_grad])
    return torch.cat([gradient.flatten().cpu() for gradient in gradients])


@pytest.mark.parametrize("preset", ["paper", "quick", "baseline"])
def test_gradients_match_the_cpu(tiny_annotations, make_config, monkeypatch, preset):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model = amsa.AMSA(make_config(preset, dropout=0.0)).train()
    for parameter in model.encoders.parameters():
        parameter.data += 1e-3 * torch.randn_like(parameter)  # so that CBAM is not the identity
    batch = amsa.EmotionDataset(tiny_annotations, "train", model.config)[list(range(20))]
    batch["vad"][::3] = torch.nan
    expected, actual = compute_gradients(model, batch), compute_gradients(copy.deepcopy(model).cuda(), batch)
    assert (actual - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("precision", ["no", "bf16", "fp16"])
def test_paper_preset_learns_and_resumes(practice_annotations, monkeypatch, tmp_path, precision):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", precision)
    config = amsa.Config.preset("paper", epochs=4)
    with pytest.raises(KeyboardInterrupt):
        amsa.train(practice_annotations, config, tmp_path, interrupt_training)
    resumed, uninterrupted = (amsa.train(practice_annotations, config, out) for out in (tmp_path, None))
    np.testing.assert_allclose(
        *([row["loss"] for row in m.record.history] for m in (resumed, uninterrupted)), rtol=0.05
    )
    summary = amsa.evaluate(amsa.load(tmp_path), practice_annotations, "val").summary.loc["mAP"]
    assert summary["score"] == pytest.approx(resumed.record.val_map, abs=0.5)
    assert summary["score"] > 2 * summary["baseline"]


def test_custom_criterion_may_branch_on_values(tiny_annotations, make_config, monkeypatch, tmp_path):
    def criterion(logits, labels):
        return (logits - labels).square().mean() if labels.any() else logits.exp().mean()

    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "fp16")
    config, optimizer = make_config(epochs=4), lambda parameters: torch.optim.SGD(parameters, 0.05, 0.9)
    model = amsa.train(tiny_annotations, config, tmp_path, criterion=criterion, optimizer=optimizer)
    assert model.record.history[-1]["loss"] < model.record.history[0]["loss"] / 2


def test_predictions_and_heat_maps_match_the_cpu(astronaut):
    models = amsa.load("starter"), amsa.load("starter").cpu()
    assert models[0].device.type == "cuda"
    np.testing.assert_allclose(*(amsa.predict(m, *astronaut)[amsa.CATEGORIES] for m in models), atol=2e-3)
    np.testing.assert_allclose(*(amsa.grad_cam(model, *astronaut) for model in models), atol=0.03)


def test_clip_on_a_directory_matches_the_cpu(astronaut, tmp_path, monkeypatch):
    for index in range(20):
        astronaut[0].crop((index, 0, 512, 512 - index % 2)).resize((500, 500 + index % 2)).save(
            tmp_path / f"{index}.png"
        )
    model = amsa.load("clip")
    actual = amsa.predict(model, tmp_path)
    assert len(amsa.AttentionExplorer(model, astronaut[0]).data["scene"]["people"]) == 1
    maps = amsa.grad_cam(model, *astronaut)

    monkeypatch.setenv("AMSA_DEVICE", "cpu")
    model = amsa.load("clip")
    expected = amsa.predict(model, tmp_path)
    assert model.device.type == "cpu" and actual["file"].equals(expected["file"])
    np.testing.assert_allclose(actual[amsa.CATEGORIES], expected[amsa.CATEGORIES], atol=0.03)
    np.testing.assert_allclose(maps, amsa.grad_cam(model, *astronaut), atol=0.05)


def test_device_setting_applies_to_each_call(tiny_annotations, make_config, monkeypatch):
    for name in ("cuda", "cpu", "cuda"):
        monkeypatch.setenv("AMSA_DEVICE", name)
        assert amsa.train(tiny_annotations, make_config()).device.type == name


def test_out_of_memory_names_a_batch_size(practice_annotations):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(3e9 / torch.cuda.get_device_properties(0).total_memory)
    try:
        with pytest.raises(amsa.AmsaError, match="try batch_size=200"):
            amsa.train(practice_annotations, amsa.Config.preset("paper", batch_size=400, context_size=448))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_cropping_allocates_nothing_on_the_gpu(tiny_annotations, make_config, monkeypatch, tmp_path):
    monkeypatch.setenv("AMSA_CACHE", str(tmp_path))
    count = torch.cuda.memory_stats().get("allocation.all.allocated")
    assert amsa.EmotionDataset(tiny_annotations, "train", make_config()).has_face.any()
    assert torch.cuda.memory_stats().get("allocation.all.allocated") == count
