import os
from pathlib import Path

import pytest
import torch
from loopback import serve_directory

import amsa_lib as amsa

TINY_BACKBONE = "test_resnet.r160_in1k"  # timm's, with 0.4 million parameters
TINY_SETTINGS = {"context_size": 64, "body_size": 32, "face_size": 32, "epochs": 2, "batch_size": 8}
requires_posix = pytest.mark.skipif(os.name != "posix", reason="requires POSIX processes or file names")


def pytest_addoption(parser):
    parser.addoption("--emotic", help="a copy of EMOTIC, for the tests that need real data")


def pytest_configure(config):
    """Only test_gpu.py sees a GPU. Stored results are float32, so mixed precision is set for each test."""
    if not any("test_gpu.py" in argument for argument in config.args):
        os.environ |= {"CUDA_VISIBLE_DEVICES": "", "AMSA_DEVICE": "cpu", "ACCELERATE_MIXED_PRECISION": "no"}


def make_tiny_config(preset="quick", **changes):
    return amsa.Config.preset(preset, **{"backbone": TINY_BACKBONE} | TINY_SETTINGS | changes)


def interrupt_training(history):
    raise KeyboardInterrupt


def interrupt_after(epoch_count):
    def on_epoch(history):
        if len(history) == epoch_count:
            raise KeyboardInterrupt

    return on_epoch


def have_equal_weights(first, second):
    other = second.state_dict()
    return all(torch.equal(tensor, other[name]) for name, tensor in first.state_dict().items())


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AMSA_CACHE", os.environ.get("AMSA_TEST_CACHE") or str(tmp_path_factory.mktemp("cache")))
        patch.delenv("AMSA_DATA", raising=False)
        yield


@pytest.fixture
def server_url(tmp_path):
    """The URL of a loopback server for the files in tmp_path."""
    with serve_directory(tmp_path) as url:
        yield url


@pytest.fixture(scope="session")
def emotic_directory(request):
    if not request.config.getoption("--emotic"):
        pytest.skip("requires --emotic=PATH")
    return Path(request.config.getoption("--emotic"))


@pytest.fixture(scope="session")
def outside_directory(emotic_directory):
    if not (directory := emotic_directory.parent / "outside").exists():
        pytest.skip("requires the directory outside, beside EMOTIC")
    return directory


@pytest.fixture(scope="session")
def emotic(emotic_directory):
    return amsa.read_emotic(emotic_directory)


@pytest.fixture(scope="session")
def tiny_directory():
    return amsa.practice_set((24, 10, 10))


@pytest.fixture(scope="session")
def tiny_annotations(tiny_directory):
    return amsa.read_emotic(tiny_directory)


@pytest.fixture(scope="session")
def make_config():
    """A function that returns a preset with tiny backbones and crops."""
    return make_tiny_config


@pytest.fixture(scope="session")
def tiny_run(tiny_annotations, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    amsa.train(tiny_annotations, make_tiny_config(), directory)
    return directory


@pytest.fixture(scope="session")
def practice_annotations():
    return amsa.read_emotic(amsa.practice_set())


@pytest.fixture(scope="session")
def practice_model(practice_annotations):
    return amsa.train(practice_annotations, amsa.Config.preset("frozen"))


@pytest.fixture(scope="session")
def starter():
    return amsa.load("starter")


@pytest.fixture(scope="session")
def clip():
    return amsa.load("clip")


@pytest.fixture(scope="session")
def astronaut():
    from amsa_lib.course.lesson import load_sample_images

    return load_sample_images()["astronaut"]
