"""Killed processes, full disks and concurrent processes lose no work."""

import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import huggingface_hub
import pandas as pd
import pytest
import torch
from conftest import TINY_BACKBONE, interrupt_training, requires_posix

import amsa_lib as amsa
from amsa_lib.checkpoint.format import PROGRESS_FILES, read_checkpoint
from amsa_lib.detection.persons import load_detr
from amsa_lib.models.encoder import load_timm_backbone
from amsa_lib.ops.losses import focal_loss
from amsa_lib.utils.files import write_atomically
from amsa_lib.utils.hub import download_hub_file
from amsa_lib.utils.image import read_image

DISTRIBUTED_SCRIPT = f"""
import json, os, sys
import amsa_lib as amsa
from amsa_lib.ops.losses import focal_loss
from amsa_lib.utils.hashing import hash_tensors

label_rows = []
def criterion(logits, labels):
    if logits.grad_fn:
        label_rows.extend(labels.tolist())
    return focal_loss(logits, labels)

sizes = dict(face_size=32, body_size=32, context_size=32)
config = amsa.Config.preset("paper", backbone={TINY_BACKBONE!r}, epochs=1, batch_size=5, **sizes)
model = amsa.train(amsa.read_emotic(sys.argv[1]), config, "run", criterion=criterion)
with open("rank" + os.environ["RANK"], "w") as file:
    json.dump([label_rows, hash_tensors(model.parameters())], file)
"""


@pytest.fixture(scope="module")
def start_process():
    """A function that starts a process. The fork server imports PyTorch only once."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["amsa_lib.experiment"])

    def start(target, *arguments):
        process = context.Process(target=target, args=arguments, daemon=True)
        process.start()
        return process

    return start


def read_weights(directory):
    return (directory / "model.safetensors").read_bytes()


def kill_during_write(file_descriptor):
    os.truncate(file_descriptor, 100)
    os.kill(os.getpid(), signal.SIGKILL)


def train_until_killed(annotations, config, directory, last_epoch, is_during_write):
    def on_epoch(history):
        if len(history) == last_epoch:
            os.fsync = kill_during_write
            if not is_during_write:
                os.kill(os.getpid(), signal.SIGKILL)

    amsa.train(annotations, config, directory, on_epoch)


@requires_posix
def test_killed_run_resumes_to_identical_weights(tiny_annotations, make_config, start_process, tmp_path):
    config = make_config(epochs=4)
    for last_epoch, is_during_write in [(1, True), (3, False)]:
        process = start_process(
            train_until_killed, tiny_annotations, config, tmp_path / "killed", last_epoch, is_during_write
        )
        process.join()
        assert process.exitcode == -signal.SIGKILL
        assert any(path.stat().st_size == 100 for path in tmp_path.glob("killed/*")) == is_during_write
        assert len(read_checkpoint(tmp_path / "killed").record.history) == last_epoch

    models = [amsa.train(tiny_annotations, config, tmp_path / name) for name in ("killed", "uninterrupted")]
    assert read_weights(tmp_path / "killed") == read_weights(tmp_path / "uninterrupted")
    assert [row["loss"] for row in models[0].record.history] == [
        row["loss"] for row in models[1].record.history
    ]


@requires_posix
def test_killed_experiment_resumes_and_writes_tables(tiny_annotations, make_config, start_process, tmp_path):
    config = make_config(epochs=1)
    process = start_process(amsa.run_experiment, tiny_annotations, config, tmp_path, 1)
    while process.is_alive() and len(list(tmp_path.rglob("model.json"))) < 3:
        time.sleep(0.02)
    process.kill()
    process.join()
    finished = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("model.json")}
    assert process.exitcode == -signal.SIGKILL and not (tmp_path / "ablation.csv").exists()

    tables = amsa.run_experiment(tiny_annotations, config, tmp_path, seeds=1)
    assert finished == {file: file.stat().st_mtime_ns for file in finished}
    amsa.train(tiny_annotations, make_config(epochs=1, augment=False), tmp_path / "uninterrupted")
    assert read_weights(tmp_path / "runs/CBAM+face+focal/seed0") == read_weights(tmp_path / "uninterrupted")
    maps = pd.read_csv(tmp_path / "ablation.csv", index_col=0)["map"]
    has_face = maps.index.str.contains("face")
    expected = maps[has_face].mean() - maps[~has_face].mean()
    assert len(maps) == 8 and tables["effects"]["difference"]["face"] == pytest.approx(expected, abs=1e-3)
    assert len(tables["branches"]) == 7 and tables["branches"]["difference"]["face"] == pytest.approx(
        tables["branches"]["map"]["face"] - tables["branches"]["map"]["face + body + context"]
    )
    assert tables["fusion"]["val_map"]["searched"] == tables["fusion_search"]["val_map"].max()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires Linux's /dev/full")
def test_full_disk_keeps_the_last_epoch(tiny_annotations, make_config, tiny_run, tmp_path):
    def fill_disk(history):
        (tmp_path / PROGRESS_FILES[1]).symlink_to("/dev/full")

    with pytest.raises(amsa.AmsaError, match="No space left on device"):
        amsa.train(tiny_annotations, make_config(), tmp_path, fill_disk)
    assert len(read_checkpoint(tmp_path).record.history) == 1
    amsa.train(tiny_annotations, make_config(), tmp_path)
    assert read_weights(tmp_path) == read_weights(tiny_run)


def test_non_finite_loss_keeps_the_last_epoch(tiny_annotations, make_config, tmp_path):
    def criterion(logits, labels):
        return focal_loss(logits, labels) * (torch.nan if (tmp_path / PROGRESS_FILES[0]).exists() else 1)

    with pytest.raises(amsa.AmsaError, match="The loss is nan in epoch 2"):
        amsa.train(tiny_annotations, make_config(), tmp_path, criterion=criterion)
    checkpoint = read_checkpoint(tmp_path)
    assert len(checkpoint.record.history) == 1 and all(
        x.isfinite().all() for x in checkpoint.tensors.values()
    )


def test_run_directory_is_locked(tiny_annotations, make_config, tmp_path):
    arguments = tiny_annotations, make_config(), tmp_path
    with pytest.raises(amsa.AmsaError, match="Another training is using"):
        amsa.train(*arguments, lambda _: amsa.train(*arguments))


@pytest.mark.parametrize("name", ["starter", "clip"])
def test_prediction_works_offline_after_download(name, request, astronaut, monkeypatch):
    expected = amsa.predict(request.getfixturevalue(name), astronaut[0])
    for loader in (load_detr, load_timm_backbone, download_hub_file):
        loader.cache_clear()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("A connection was opened."))
    pd.testing.assert_frame_equal(amsa.predict(amsa.load(name), astronaut[0]), expected)


@requires_posix
def test_two_processes_share_each_batch_and_agree(tiny_directory, tiny_annotations, tmp_path):
    (tmp_path / "script.py").write_text(DISTRIBUTED_SCRIPT)
    command = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    command += ["--main_process_ip=127.0.0.1", "script.py", tiny_directory]
    subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"ACCELERATE_USE_CPU": "true"}, check=True, timeout=300
    )

    (rows_0, hash_0), (rows_1, hash_1) = (
        json.loads((tmp_path / f"rank{rank}").read_text()) for rank in (0, 1)
    )
    expected = tiny_annotations.query("split == 'train'")[amsa.CATEGORIES].to_numpy(float).tolist()
    assert rows_0 and rows_1 and sorted(rows_0 + rows_1) == sorted(expected) and hash_0 == hash_1
    model = amsa.load(tmp_path / "run")
    assert amsa.evaluate(model, tiny_annotations, "val").summary["score"]["mAP"] == pytest.approx(
        model.record.val_map
    )
    assert len(list(tmp_path.rglob("*.safetensors"))) == 1


@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        lambda path: path.write_bytes(path.read_bytes()[:900]),
        lambda path: path.write_bytes(path.read_bytes()[:-4096].ljust(path.stat().st_size, b"\0")),
    ],
    ids=["deleted", "truncated", "zeroed tail"],
)
@pytest.mark.parametrize("filename", [PROGRESS_FILES[1], "model.json", "model.safetensors"])
def test_run_on_drive_survives_a_lost_write(
    tiny_annotations, make_config, tiny_run, tmp_path, damage, filename
):
    def interrupt_last_epoch(history):
        if len(history) == 2 and filename in PROGRESS_FILES:
            raise KeyboardInterrupt

    directory = tmp_path / "MyDrive/run"
    with suppress(KeyboardInterrupt):
        amsa.train(tiny_annotations, make_config(), directory, interrupt_last_epoch)
    for name in (filename, "history.csv", "faces.json"):
        damage(directory / name)
    epochs = []
    amsa.train(tiny_annotations, make_config(), directory, lambda history: epochs.append(len(history)))
    assert epochs == [2] * (filename in PROGRESS_FILES) and read_weights(directory) == read_weights(tiny_run)


def test_progress_files_are_overwritten_and_never_replaced(tiny_annotations, make_config, tmp_path):
    files = set()

    def list_files(history):
        files.update((path.name, path.stat().st_ino) for path in tmp_path.glob("progress*"))

    amsa.train(tiny_annotations, make_config("frozen", epochs=5), tmp_path, list_files)
    assert len(files) == 2 and not list(tmp_path.glob("progress*"))


def test_face_boxes_survive_the_loss_of_the_cache(
    tiny_annotations, make_config, tiny_run, tmp_path, monkeypatch
):
    with pytest.raises(KeyboardInterrupt):
        amsa.train(tiny_annotations, make_config(), tmp_path / "run", interrupt_training)
    monkeypatch.setenv("AMSA_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr("amsa_lib.detection.faces.run_cascade", None)
    amsa.train(tiny_annotations, make_config(), tmp_path / "run")
    assert read_weights(tmp_path / "run") == read_weights(tiny_run)


def test_failed_read_is_retried(tiny_annotations, make_config, tmp_path, monkeypatch):
    def read_or_fail(path, upright):
        if path == tiny_annotations["path"][0]:
            raise amsa.AmsaError("Input/output error")
        return read_image(path, upright)

    row_count = (tiny_annotations["split"] == "train").sum()
    monkeypatch.setenv("AMSA_CACHE", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr("amsa_lib.datasets.preprocessing.read_image", read_or_fail)
        assert len(amsa.EmotionDataset(tiny_annotations, "train", make_config())) < row_count
    assert len(amsa.EmotionDataset(tiny_annotations, "train", make_config())) == row_count


def test_locked_history_file_does_not_stop_training(tiny_annotations, make_config, tmp_path):
    (tmp_path / "history.csv").mkdir()  # opening it fails, as when Excel holds it on Windows
    assert len(amsa.train(tiny_annotations, make_config("frozen"), tmp_path).record.history) == 2


def test_failed_replacement_names_the_file_and_leaves_no_partial_one(tmp_path):
    (tmp_path / "model.json").mkdir()
    with pytest.raises(amsa.AmsaError, match="Cannot write .*model.json:"):
        write_atomically(tmp_path / "model.json", b"{}")
    assert [path.name for path in tmp_path.iterdir()] == ["model.json"]
