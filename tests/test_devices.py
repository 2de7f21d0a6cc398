"""Without a GPU: no tensor is on the wrong device, and half precision stays finite."""

import importlib
import threading
from functools import partial

import numpy as np
import pytest
import torch
from conftest import have_equal_weights, interrupt_after
from simulated_gpu import FAKE_DEVICE, FakeGPU

import amsa_lib as amsa
from amsa_lib.checkpoint import load as load_module
from amsa_lib.checkpoint.format import read_checkpoint
from amsa_lib.detection import mtcnn, persons
from amsa_lib.inference.loop import call_model
from amsa_lib.training.objective import build_loss_function
from amsa_lib.training.state import build_training_state
from amsa_lib.utils import device
from amsa_lib.utils.threads import map_in_threads
from amsa_lib.visualization.curves import plot_curves


@pytest.fixture
def fake_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr("amsa_lib.inference.features.FEATURES_VERSION", str(tmp_path))  # so that encoders run
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "fp16")  # as on a T4
    for module in (load_module, persons, importlib.import_module("amsa_lib.training.train")):
        monkeypatch.setattr(module, "select_device", lambda: FAKE_DEVICE)
    with FakeGPU():
        yield


def test_fake_gpu_detects_device_errors(fake_gpu):
    x = torch.ones(2, device=FAKE_DEVICE)
    for operation in (lambda: x + torch.ones(2), lambda: (2 * x).numpy(), lambda: torch.ones(3)[x.long()]):
        with pytest.raises(RuntimeError):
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
        loss = loss_function(*call_model(model, batch), batch)
    (256 * loss).backward()  # as a gradient scaler does
    assert loss.item() == pytest.approx(loss_function(*call_model(model, batch), batch).item(), rel=0.01)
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

    monkeypatch.setattr("amsa_lib.training.epochs.train_one_epoch", exhaust_memory)
    with pytest.raises(amsa.AmsaError, match="try batch_size=4"):
        amsa.train(tiny_annotations, make_config("frozen"))


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), torch.float16), ((8, 0), torch.bfloat16)])
def test_precision_follows_the_models_device(monkeypatch, capability, expected):
    monkeypatch.delenv("ACCELERATE_MIXED_PRECISION")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    monkeypatch.setattr(device, "select_device", lambda: torch.device("cuda"))
    dtypes = [device.select_training_dtype(torch.device(name)) for name in ("cuda", "cpu", "mps")]
    assert dtypes == [expected, torch.float32, torch.float32]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_resumes_exactly_and_keeps_its_history(
    tiny_annotations, make_config, monkeypatch, tmp_path, precision
):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", precision)
    train = partial(amsa.train, tiny_annotations, make_config(face=False, body=False, context_size=32))
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "run", interrupt_after(1))
    tensors = read_checkpoint(tmp_path / "run").tensors
    state = build_training_state(amsa.AMSA(train.args[1]))
    state.load_state_dict(tensors | {"scaler/scale": torch.tensor(8.0)})
    assert ("scaler/scale" in tensors) == (state.scaler.get_scale() == 8) == (precision == "fp16")

    model = train(tmp_path / "run")
    assert have_equal_weights(model, train())
    amsa.save_model(model, tmp_path / "copy", tiny_annotations)
    history = amsa.load(tmp_path / "copy").record.history
    assert len(history) == 2 and len(plot_curves(history, "data").axes) == 2
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")
    assert not have_equal_weights(model, train())


def test_inference_is_float32_under_any_autocast(
    tiny_annotations, tiny_run, astronaut, monkeypatch, tmp_path
):
    model, row = amsa.load(tiny_run), tiny_annotations.query("split == 'test'")[:1]

    def compute_results():
        scores = amsa.predict(model, row["path"].item(), row[["x1", "y1", "x2", "y2"]])[amsa.CATEGORIES]
        return scores, amsa.evaluate(model, row).scores, amsa.grad_cam(model, *astronaut)

    expected = compute_results()
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    monkeypatch.setattr("amsa_lib.inference.features.FEATURES_VERSION", str(tmp_path))
    with torch.autocast("cpu", torch.bfloat16):
        for actual_array, expected_array in zip(compute_results(), expected, strict=True):
            np.testing.assert_allclose(actual_array, expected_array, atol=1e-6)
    np.testing.assert_allclose(*expected[:2], atol=1e-5)


def test_each_call_uses_the_chosen_device(tiny_annotations, make_config, request):
    config = make_config("frozen", epochs=1, face=False)
    assert amsa.train(tiny_annotations, config).device == torch.device("cpu")
    request.getfixturevalue("fake_gpu")
    assert amsa.train(tiny_annotations, config).device == FAKE_DEVICE


def test_detr_uses_the_device_and_mtcnn_the_cpu(astronaut, fake_gpu):
    mtcnn.load_mtcnn_stage.cache_clear()
    assert len(persons.detect_persons(astronaut[0]).boxes) == 1
    assert device.get_device(persons.load_detr(FAKE_DEVICE)) == FAKE_DEVICE
    assert device.get_device(mtcnn.load_mtcnn_stage("P-Net")) == torch.device("cpu")


def test_out_of_memory_in_inference_names_the_device_setting(tiny_annotations, tiny_run):
    def exhaust_memory(*arguments):
        raise torch.OutOfMemoryError

    model = amsa.load(tiny_run)
    with (
        model.head.register_forward_hook(exhaust_memory),
        pytest.raises(amsa.AmsaError, match="AMSA_DEVICE=cpu"),
    ):
        amsa.evaluate(model, tiny_annotations)


def test_cropping_uses_each_virtual_core(monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 2)
    barrier = threading.Barrier(2, timeout=10)  # it opens only if two threads wait at once
    assert sorted(map_in_threads(lambda _: barrier.wait(), range(2), "Waiting")) == [0, 1]
