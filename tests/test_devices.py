"""Without a GPU: no tensor is on the wrong device, and half precision stays finite."""

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from simulated_gpu import FAKE_DEVICE, FakeGPU

import amsa_lib as amsa
from amsa_lib.inference.outputs import get_inputs
from amsa_lib.training import checkpoint
from amsa_lib.training.objective import build_loss_function
from amsa_lib.utils import device


@pytest.fixture
def fake_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr("amsa_lib.datasets.features.CACHE_VERSION", str(tmp_path))  # so that encoders run
    monkeypatch.setattr("amsa_lib.models.encoder.apply_to_unique", lambda function, images: function(images))
    monkeypatch.setattr(
        "amsa_lib.datasets.transforms.apply_to_unique", lambda function, images: function(images)
    )
    monkeypatch.setattr(Accelerator, "device", FAKE_DEVICE)
    monkeypatch.setattr(checkpoint, "select_device", lambda: FAKE_DEVICE)
    with FakeGPU():
        yield


def test_fake_gpu_detects_device_errors(fake_gpu):
    x = torch.ones(2, device=FAKE_DEVICE)
    for operation in (lambda: x + torch.ones(2), lambda: (2 * x).numpy(), lambda: torch.ones(3)[x.long()]):
        with pytest.raises(TypeError):
            operation()
    assert (x + torch.ones(2).to(x.device)).cpu().numpy().tolist() == [2, 2]


@pytest.mark.parametrize(
    ("preset", "changes"), [("paper", {}), ("quick", {}), ("baseline", {}), ("frozen", {"fusion": "ridge"})]
)
def test_training_and_evaluation_stay_on_device(
    tiny_annotations, make_config, fake_gpu, tmp_path, preset, changes
):
    model = amsa.train(tiny_annotations, make_config(preset, epochs=1, batch_size=32, **changes), tmp_path)
    loaded = amsa.load(tmp_path)
    assert model.device == loaded.device == FAKE_DEVICE
    np.testing.assert_allclose(*(amsa.evaluate(m, tiny_annotations).scores for m in (model, loaded)))


def test_explanations_on_device_equal_those_on_cpu(tiny_run, astronaut, request):
    def compute_results(model):
        return [
            amsa.predict(model, *astronaut)[amsa.CATEGORIES].to_numpy(),
            amsa.grad_cam(model, *astronaut),
            amsa.cbam_gates(model, astronaut[0])["layer1.0"].spatial,
            amsa.BranchAdapter(model, amsa.look_at(model, *astronaut)).heat_map("Peace", layer="layer3"),
        ]

    expected = compute_results(amsa.load(tiny_run))
    request.getfixturevalue("fake_gpu")
    model = amsa.load(tiny_run)
    assert model.device == FAKE_DEVICE and all(array.any() for array in expected)
    for actual_array, expected_array in zip(compute_results(model), expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_finite_and_close(tiny_annotations, make_config, dtype):
    config = make_config("paper")
    model, loss_function = amsa.AMSA(config).eval(), build_loss_function(config)
    batch = amsa.EmotionDataset(tiny_annotations, "train", config)[[0, 1, 2, 3]]
    with torch.autocast("cpu", dtype):
        loss = loss_function(*model(*get_inputs(batch)), batch)
    (256 * loss).backward()  # as a gradient scaler does
    assert loss.item() == pytest.approx(loss_function(*model(*get_inputs(batch)), batch).item(), rel=0.01)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_one_setting_chooses_the_device(monkeypatch):
    monkeypatch.setenv("AMSA_DEVICE", "CPU")
    assert device.select_device().type == "cpu"
    for name, message in [("cuda", "cannot run on that device"), ("gpu", "Choose from: cpu, cuda, mps")]:
        monkeypatch.setenv("AMSA_DEVICE", name)
        with pytest.raises(amsa.AmsaError, match=message):
            device.select_device()


def test_unusable_gpu_falls_back_to_the_cpu(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert device.find_default_device.__wrapped__().type == "cpu"
    assert "Using the CPU" in capsys.readouterr().out


def test_out_of_memory_names_a_batch_size(tiny_annotations, make_config, monkeypatch):
    def exhaust_memory(*arguments):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("amsa_lib.training.trainer.train_one_epoch", exhaust_memory)
    with pytest.raises(amsa.AmsaError, match="try batch_size=4"):
        amsa.train(tiny_annotations, make_config("frozen"))
