"""Time each job beside the plain way, on the device in AMSA_DEVICE. Run nothing else meanwhile.

    python benchmarks/speed.py DATA [JOB ...]

DATA is a copy of EMOTIC. With no JOB, all run in turn.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import reference_implementation as reference
import skimage.data
import torch
from PIL import Image, ImageOps
from torch.utils.data import DataLoader, Subset

import amsa_lib as amsa
from amsa_lib.constants import BOX
from amsa_lib.datasets.loader import GroupedBatchSampler, build_loader
from amsa_lib.datasets.splits import select_split
from amsa_lib.datasets.transforms import augment_batch
from amsa_lib.explain.gradcam import compute_raw_cams
from amsa_lib.inference.features import attach_cached_features
from amsa_lib.inference.outputs import run_inference
from amsa_lib.models.cached import CachedModel
from amsa_lib.training.engine import train_one_epoch
from amsa_lib.training.face_boxes import persist_face_boxes
from amsa_lib.training.state import build_training_state
from amsa_lib.utils.device import select_device
from amsa_lib.utils.image import read_image

IMAGE, IMAGE_BOX = Image.fromarray(skimage.data.astronaut()), (18, 14, 364, 510)


def time_call(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def compare_timings(name: str, plain: Callable[[], Any], ours: Callable[[], Any], count: int = 3) -> Any:
    """Alternate the functions `count` times, print their median times, and return their last results."""
    rounds = [(time_call(plain), time_call(ours)) for _ in range(count)]
    a, b = (median(seconds for seconds, _ in side) for side in zip(*rounds, strict=True))
    print(f"{name:52} plain {a:8.3f} s   ours {b:8.3f} s   {a / b:6.2f}x", flush=True)
    return [result for _, result in rounds[-1]]


def benchmark_faces(rows: pd.DataFrame, directory: Path) -> None:
    crops = [read_image(row["path"], upright=False).crop(row[BOX].tolist()) for _, row in rows.iterrows()]
    detect = partial(map, reference.load_face_detector().detect, crops)
    expected, faces = compare_timings(
        f"Faces in {len(crops)} crops", lambda: list(detect()), lambda: amsa.find_faces(crops), 1
    )
    is_found = [
        bool(face)
        for face, (x, scores) in zip(faces, expected, strict=True)
        if x is not None and max(scores) >= 0.95
    ]
    print(f"  Where its score is at least 0.95, we detect a face in {sum(is_found)} of {len(is_found)}.")


def benchmark_heat_maps(rows: pd.DataFrame, directory: Path) -> None:
    """Both sides start from the context crop, and the features of the other two branches."""
    from pytorch_grad_cam import GradCAM
    from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

    def compare_maps(name: str, round_count: int) -> None:
        person = amsa.look_at(
            model := amsa.load(name), IMAGE.resize((224, 224)), np.multiply(IMAGE_BOX, 0.4375)
        )
        adapter = amsa.BranchAdapter(model, person).requires_grad_()  # as any newly loaded model
        cam = GradCAM(adapter, [list(adapter.layers.values())[-1]], adapter.reshape_transform)
        compute_cams = partial(compute_raw_cams, model, person.inputs, "context", adapter.features)
        expected, actual = compare_timings(
            f"26 Grad-CAM maps of {name}",
            lambda: np.vstack([cam(adapter.input.detach(), [ClassifierOutputTarget(k)]) for k in range(26)]),
            lambda: person.project_to_image(compute_cams().relu(), "context"),
            round_count,
        )
        print(f"  The maps differ by at most {np.abs(expected - actual).max():.0e}.")

    compare_maps("starter", 3)
    compare_maps("clip", 1)


def benchmark_batches(rows: pd.DataFrame, directory: Path) -> None:
    dataset = amsa.EmotionDataset(rows, "test", amsa.Config.preset("baseline"))
    plain = DataLoader(reference.ArrayDataset(reference.load_arrays(dataset), reference.AUGMENT), 26, True)
    ours = build_loader(dataset, GroupedBatchSampler(np.arange(len(dataset)), 26, 0))
    compare_timings(
        "Augmented batches", lambda: sum(map(len, plain)), lambda: sum(map(len, map(augment_batch, ours)))
    )


def benchmark_step(rows: pd.DataFrame, directory: Path) -> None:
    """`quick` on 64 people on a CPU. On a GPU, `paper` on 1,024, beside two workers and one for each core."""
    is_gpu = select_device().type == "cuda"
    config = amsa.Config.preset("paper" if is_gpu else "quick")
    dataset = amsa.EmotionDataset(rows.iloc[np.arange(1024 if is_gpu else 64) % len(rows)], "test", config)
    state = build_training_state(model := amsa.AMSA(config).to(select_device()))
    image_ids = (dataset.annotations["path"] != dataset.annotations["path"].shift()).cumsum().to_numpy()
    loader = build_loader(
        attach_cached_features(model, dataset), GroupedBatchSampler(image_ids, config.batch_size, 0)
    )
    arguments = CachedModel(model), loader, state.loss_function, state.optimizer, state.scaler
    for worker_count in [2, len(os.sched_getaffinity(0))] if is_gpu else [0]:
        plain = reference.build_epoch_function(model, dataset, worker_count)
        name = f"Training on {len(dataset)} people, beside {worker_count} workers"
        compare_timings(name, plain, partial(train_one_epoch, *arguments, augment=True), 5 if is_gpu else 3)


def benchmark_scoring(rows: pd.DataFrame, directory: Path) -> None:
    plain = reference.ReferenceModel(model := amsa.load("starter"))
    arrays = reference.load_arrays(dataset := amsa.EmotionDataset(rows, "test", model.config))
    samples = [
        {b: x[i] for b, x in arrays.items() if dataset.has_face[i] or b != "face"}
        for i in range(len(dataset))
    ]
    uncached = Subset(dataset, range(len(dataset)))  # bypasses the feature cache
    plain.predict_sample(samples[0]), run_inference(model, Subset(dataset, [0]))  # warm-up
    expected, actual = compare_timings(
        f"Scoring {len(samples)} people from their crops",
        lambda: list(map(plain.predict_sample, samples)),
        lambda: run_inference(model, uncached).logits.numpy(),
        1,
    )
    print(f"  The logits differ by at most {np.abs(expected - actual).max():.0e}.")
    path, group = next((path, group) for path, group in rows.groupby("path") if len(group) >= 5)
    image, boxes = read_image(path), group[BOX][:5].to_numpy().tolist()
    predict_person = partial(
        reference.predict_person, plain, reference.load_face_detector(model.device), image
    )
    compare_timings(
        "Five boxes", lambda: list(map(predict_person, boxes)), lambda: amsa.predict(model, image, boxes), 5
    )


def benchmark_disconnect(rows: pd.DataFrame, directory: Path) -> None:
    def crop_rows(is_resumed: bool) -> None:
        if not is_resumed:
            (directory / "faces.json").unlink(missing_ok=True)
        cache = mock.patch.dict(os.environ, AMSA_CACHE=tempfile.mkdtemp(dir=directory))
        with cache, persist_face_boxes(directory, rows):
            amsa.EmotionDataset(rows, "test", amsa.Config())

    compare_timings(
        "Crops after a disconnect, beside the first time", lambda: crop_rows(False), lambda: crop_rows(True)
    )


def benchmark_pipeline(rows: pd.DataFrame, directory: Path) -> None:
    """From files to scores, with detection. The video pans across one of the images."""
    from amsa_lib.inference.video import open_video_writer, read_frames

    model, plain = amsa.load("clip"), reference.ReferencePipeline()
    paths = sorted(
        shutil.copy(x, directory) for x in rows["path"].drop_duplicates().sample(8, random_state=0)
    )
    images = list(map(read_image, paths))
    plain.predict(images[0]), amsa.predict(model, images[0])  # warm-up
    expected, actual = compare_timings(
        "clip on 8 images",
        lambda: list(map(plain.predict, images)),
        lambda: amsa.predict(model, directory),
        1,
    )
    with open_video_writer(path := directory / "pan.mp4") as write_frame:
        for index in range(90):
            write_frame(index / 30, ImageOps.fit(images[0], (1280, 720), centering=(0, index / 300)))
    print(f"  People: plain {sum(map(len, expected))}, ours {len(actual)}.")
    expected, actual = compare_timings(
        "clip on 3 s of 720p",
        lambda: [plain.predict(x) for _, x in read_frames(path, 2)],
        lambda: amsa.predict(model, path),
        1,
    )
    print(f"  People: plain {sum(map(len, expected))}, ours {len(actual)}.")


def benchmark_interfaces(rows: pd.DataFrame, directory: Path) -> None:
    """The faster of two calls. Each command is a new process."""
    model, clip, small, large = (
        amsa.load("starter"),
        amsa.load("clip"),
        directory / "a.jpg",
        directory / "b.jpg",
    )
    IMAGE.save(small), IMAGE.resize((4000, 4000)).crop((0, 0, 6000, 4000)).save(large)
    run_python = partial(subprocess.run, check=True, capture_output=True)
    predict = [sys.executable, "-m", "amsa_lib", "predict", "clip", small, "--overwrite", "--out", directory]
    calls = {
        "import torch, timm": partial(run_python, [sys.executable, "-c", "import torch, timm"]),
        "--help": partial(run_python, [*predict[:3], "--help"]),
        "predict clip --box": partial(run_python, [*predict, "--box", *map(str, IMAGE_BOX)]),
        "predict clip": partial(run_python, predict),
        "evaluate, from cached features": lambda: amsa.evaluate(model, rows).summary,
    }
    for size, path, box in [("0.3", small, IMAGE_BOX), ("24", large, np.multiply(IMAGE_BOX, 4000 / 512))]:
        calls[f"predict, {size} megapixels"] = partial(amsa.predict, model, path)
        calls[f"grad_cam, {size} megapixels"] = partial(amsa.grad_cam, model, path, box)
        calls[f"AttentionExplorer of clip, {size} megapixels"] = partial(amsa.AttentionExplorer, clip, path)
    for name, call in calls.items():
        print(f"{name:52} {min(time_call(call)[0] for _ in range(2)):8.2f} s", flush=True)


if __name__ == "__main__":
    jobs = {
        name.removeprefix("benchmark_"): x for name, x in globals().items() if name.startswith("benchmark_")
    }
    if len(sys.argv) < 2 or not sys.argv[1] or not set(sys.argv[2:]) <= set(jobs):
        sys.exit(f"{__doc__}\nJobs: {' '.join(jobs)}")
    test_rows = select_split(amsa.read_annotations(sys.argv[1]), "test")[:312]
    print(f"PyTorch {torch.__version__} on {select_device()}")
    for job_name in sys.argv[2:] or jobs:
        with tempfile.TemporaryDirectory() as job_directory:
            jobs[job_name](test_rows, Path(job_directory))
