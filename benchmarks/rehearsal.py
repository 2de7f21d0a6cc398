"""Rehearse a full-size run in Colab, with EMOTIC's annotations and generated images. Run nothing meanwhile.

    python benchmarks/rehearsal.py EMOTIC_DIRECTORY WORK_DIRECTORY [--fraction F]

EMOTIC_DIRECTORY must hold Annotations.mat, and needs no image. WORK_DIRECTORY needs 15 GB, and keeps the
archives for the next call. Each stage runs in a new process, with an empty cache.

The figures omit a GPU, the real backbones, downloads, and the latency of Google Drive. The loader reads
from a warm page cache, and MTCNN may reject a generated background faster than a real one.
"""

import argparse
import io
import multiprocessing
import os
import resource
import shutil
import sys
import time
import zipfile
import zlib
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy.io import loadmat
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

import amsa_lib as amsa
from amsa_lib.course.lesson import load_sample_images
from amsa_lib.datasets.loader import GroupedBatchSampler, build_loader

CONFIG = amsa.Config.preset("paper", backbone="test_resnet.r160_in1k")
TOTAL_IMAGE_BYTES = 3.4e9  # of EMOTIC's emotic.zip
FACE_PROBABILITY = 0.65  # of pasting a face into a body box. MTCNN misses some
FACE_REGIONS = {"astronaut": (155, 40, 295, 200), "Grace Hopper": (150, 90, 380, 350)}
JPEG_QUALITY = 90
TILE_SIZE = 256

type Measurements = dict[str, Any]


@dataclass
class ImageLayout:
    """The path of an image in the archive, its (width, height), and its people's body boxes."""

    path: str
    size: tuple[int, int]
    boxes: list[list[float]] = field(default_factory=list)


def ensure_list(value: Any) -> list[Any]:
    """`simplify_cells` collapses a list of one item to the item."""
    return value if isinstance(value, list) else [value]


def read_layouts(annotations_path: Path) -> list[ImageLayout]:
    """Return one layout for each file. An image that is in two splits stays one file."""
    layouts: dict[str, ImageLayout] = {}
    for split in ["train", "val", "test"]:
        variables = loadmat(annotations_path, variable_names=[split], simplify_cells=True)
        for image in ensure_list(variables[split]):
            path = f"emotic/{image['folder']}/{image['filename']}"
            size = int(image["image_size"]["n_col"]), int(image["image_size"]["n_row"])
            layout = layouts.setdefault(path, ImageLayout(path, size))
            layout.boxes += [list(map(float, person["body_bbox"])) for person in ensure_list(image["person"])]
    return list(layouts.values())


class ImageGenerator:
    """Draws random colors, which determine the perceptual hash, then faces, then noise for the file size."""

    def __init__(self, bytes_per_pixel: float) -> None:
        photos = load_sample_images()
        self.faces = [photos[name][0].crop(region) for name, region in FACE_REGIONS.items()]
        self.noise = Image.fromarray(
            np.random.default_rng(0).integers(256, size=(TILE_SIZE, TILE_SIZE, 3), dtype="uint8")
        )

        probe = ImageLayout("probe", (800, 600))
        for opacity in range(256):  # the file size increases with the noise's opacity
            self.noise_mask = Image.new("L", self.noise.size, opacity)
            if len(self.generate_jpeg(probe)) >= bytes_per_pixel * np.prod(probe.size):
                break

    def generate_jpeg(self, layout: ImageLayout) -> bytes:
        rng = np.random.default_rng(zlib.crc32(layout.path.encode()))
        colors = Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype="uint8"))
        image = colors.resize(layout.size, Image.Resampling.BILINEAR)
        for box in layout.boxes:
            if rng.random() < FACE_PROBABILITY:
                paste_face(image, self.faces[rng.integers(len(self.faces))], box)
        for corner in product(range(0, image.width, TILE_SIZE), range(0, image.height, TILE_SIZE)):
            image.paste(self.noise, corner, self.noise_mask)
        file = io.BytesIO()
        image.save(file, "jpeg", quality=JPEG_QUALITY)
        return file.getvalue()


def paste_face(image: Image.Image, face: Image.Image, box: list[float]) -> None:
    """Paste `face` at the top center of the body `box`, in place."""
    x1, y1, x2, y2 = box
    width = max(round(min(0.7 * (x2 - x1), 0.35 * (y2 - y1))), 1)
    resized = face.resize((width, round(width * face.height / face.width)), Image.Resampling.BILINEAR)
    image.paste(resized, (round((x1 + x2 - width) / 2), round(y1)))


def write_archives(annotations_path: Path, directory: Path, fraction: float) -> None:
    """Write the two archives, unless they exist. An interrupted call keeps the images that it finished."""
    archive_directory = directory / "MyDrive" / "emotic"
    image_directory = directory / "images"
    if (archive_directory / "emotic.zip").exists():
        return
    archive_directory.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(archive_directory / "Annotations.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(annotations_path, "Annotations/Annotations.mat")

    start_time = time.perf_counter()
    layouts = read_layouts(annotations_path)
    pixel_count = sum(layout.size[0] * layout.size[1] for layout in layouts)
    generator = ImageGenerator(TOTAL_IMAGE_BYTES / pixel_count)
    is_selected = np.random.default_rng(0).random(len(layouts)) < fraction
    layouts = [layout for layout, selected in zip(layouts, is_selected, strict=True) if selected]
    print(f"Generating {len(layouts):,} images.", file=sys.stderr)

    def write_image(layout: ImageLayout) -> Path:
        path = image_directory / layout.path
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            partial_path = path.with_name(f"{path.name}.partial")
            partial_path.write_bytes(generator.generate_jpeg(layout))
            partial_path.replace(path)
        return path

    partial_archive = directory / "emotic.zip.partial"
    with (
        zipfile.ZipFile(partial_archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        ThreadPoolExecutor(os.process_cpu_count()) as pool,
    ):
        for path in pool.map(write_image, layouts):
            archive.write(path, path.relative_to(image_directory))
    partial_archive.replace(archive_directory / "emotic.zip")
    shutil.rmtree(image_directory)
    print(f"Wrote the archives in {time.perf_counter() - start_time:.0f} s.", file=sys.stderr)


def freeze_encoders(optimizer: Optimizer) -> None:
    """Skip the encoders' backward pass, to reach the first checkpoint sooner. No limit covers the epoch."""
    for group in optimizer.param_groups:
        if group["lr"] == CONFIG.encoder_learning_rate:
            for parameter in group["params"]:
                parameter.requires_grad_(False)


def train_until_interrupted(drive: Path, interrupt_after_epoch: bool) -> tuple[pd.DataFrame, Measurements]:
    """Read the archives and train. Interrupt at the first step, or at the first step after a checkpoint."""
    measurements: Measurements = {}

    def record_epoch(history: pd.DataFrame) -> None:
        measurements["epoch_seconds"] = history["seconds"].iloc[-1]

    def record_step(optimizer: Optimizer, *arguments: object) -> None:
        if "first_step_time" not in measurements:
            measurements["first_step_time"] = time.time()
            freeze_encoders(optimizer)
        if "epoch_seconds" in measurements or not interrupt_after_epoch:
            measurements["step_number"] = max(int(state["step"]) for state in optimizer.state.values())
            raise KeyboardInterrupt

    annotations = amsa.read_emotic(drive / "emotic")
    with register_optimizer_step_post_hook(record_step), suppress(KeyboardInterrupt):
        amsa.train(annotations, CONFIG, out=drive / "amsa_runs" / "tiny", on_epoch=record_epoch)
    return annotations, measurements


def measure_first_session(drive: Path) -> Measurements:
    _, measurements = train_until_interrupted(drive, interrupt_after_epoch=True)
    return measurements


def measure_second_session(drive: Path) -> Measurements:
    """Resume the run, then time an epoch of the training loader, and the preprocessing of the test split."""
    annotations, measurements = train_until_interrupted(drive, interrupt_after_epoch=False)
    train_set = amsa.EmotionDataset(annotations, "train", CONFIG)
    val_set = amsa.EmotionDataset(annotations, "val", CONFIG)

    image_ids = pd.factorize(train_set.annotations["path"])[0]
    loader = build_loader(train_set, GroupedBatchSampler(image_ids, CONFIG.batch_size, CONFIG.seed))
    start_time = time.perf_counter()
    person_count = sum(len(batch["index"]) for batch in loader)
    measurements["loader_rate"] = person_count / (time.perf_counter() - start_time)

    start_time = time.perf_counter()
    test_set = amsa.EmotionDataset(annotations, "test", CONFIG)
    measurements["test_seconds"] = time.perf_counter() - start_time
    measurements["people"] = f"{len(train_set):,} / {len(val_set):,} / {len(test_set):,}"
    measurements["face_rate"] = train_set.has_face.float().mean().item()
    return measurements


def measure_paper_checkpoints(drive: Path) -> Measurements:
    """Finish a run with the real backbones on a few drawings. Two epochs write both progress files."""
    annotations = amsa.read_emotic(amsa.practice_set((4, 4, 1)))
    run_directory = drive / "amsa_runs" / "paper"
    amsa.train(annotations, amsa.Config.preset("paper", epochs=2), out=run_directory, on_epoch=None)
    return {"run_gb": measure_disk_gb(run_directory)}


def measure_with_peak_memory(stage: Callable[[Path], Measurements], drive: Path) -> Measurements:
    measurements = stage(drive)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    measurements["memory_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e9
    return measurements


def run_stage(stage: Callable[[Path], Measurements], directory: Path) -> Measurements:
    """Run `stage` in a new process with an empty cache, and then delete the cache, as a disconnect does."""
    print(f"Running {stage.__name__}.", file=sys.stderr)
    cache_directory = directory / "cache"
    os.environ["AMSA_CACHE"] = str(cache_directory)
    start_time = time.time()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        measurements = pool.submit(measure_with_peak_memory, stage, directory / "MyDrive").result()
    measurements["start_time"] = start_time
    measurements["disk_gb"] = measure_disk_gb(directory)
    shutil.rmtree(cache_directory)
    return measurements


def measure_disk_gb(directory: Path) -> float:
    """Return the allocated size of the files under `directory`."""
    return sum(512 * path.stat().st_blocks for path in directory.rglob("*")) / 1e9


def print_table(first: Measurements, second: Measurements, paper: Measurements, drive: Path) -> None:
    first_minutes = (first["first_step_time"] - first["start_time"]) / 60
    second_minutes = (second["first_step_time"] - second["start_time"]) / 60
    rows = [
        ("People (train / val / test)", second["people"], ""),
        ("Training people with a detected face", f"{second['face_rate']:.0%}", ""),
        ("From the archives to the first training step", f"{first_minutes:.1f} min", "at most 20 min"),
        ("The first epoch, with tiny and frozen backbones", f"{first['epoch_seconds'] / 60:.1f} min", ""),
        ("To the first step after a disconnect", f"{second_minutes:.1f} min", "at most 10 min"),
        ("The step that it resumed at", f"{second['step_number']:,}, the first of epoch 2", ""),
        ("Faces and crops of the test split, in addition", f"{second['test_seconds'] / 60:.1f} min", ""),
        ("Peak memory", f"{max(first['memory_gb'], second['memory_gb']):.1f} GB", "at most 8 GB"),
        (
            "Disk: archives, cache and run",
            f"{max(first['disk_gb'], second['disk_gb']):.1f} GB",
            "at most 30 GB",
        ),
        ("The training loader", f"{second['loader_rate']:,.0f} people a second", "at least 1,000"),
        ("Drive: the archives", f"{measure_disk_gb(drive / 'emotic'):.2f} GB", ""),
        (
            "Drive: the run with the tiny backbone",
            f"{measure_disk_gb(drive / 'amsa_runs' / 'tiny'):.2f} GB",
            "",
        ),
        ("Drive: a finished run of the real `paper` model", f"{paper['run_gb']:.2f} GB", ""),
        ("Drive: all three", f"{measure_disk_gb(drive):.1f} GB", "at most 15 GB"),
    ]
    print("\n| Measure | Result | Limit |\n|---|---|---|")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("emotic_directory", type=Path)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--fraction", type=float, default=1.0, help="the share of the images to generate")
    arguments = parser.parse_args()
    annotations_path = next(arguments.emotic_directory.rglob("Annotations.mat"), None)
    if annotations_path is None:
        parser.error(
            f"{arguments.emotic_directory} holds no Annotations.mat. Extract EMOTIC's annotations there."
        )
    if not 0 < arguments.fraction <= 1:
        parser.error(f"--fraction must be above 0 and at most 1, got {arguments.fraction}.")

    directory = arguments.work_directory.absolute() / f"rehearsal_{arguments.fraction:g}"
    drive = directory / "MyDrive"
    for stale_directory in [directory / "cache", drive / "amsa_runs"]:  # from an earlier call
        shutil.rmtree(stale_directory, ignore_errors=True)
    write_archives(annotations_path, directory, arguments.fraction)

    first = run_stage(measure_first_session, directory)
    second = run_stage(measure_second_session, directory)
    if second["step_number"] != first["step_number"]:
        sys.exit(f"The run resumed at step {second['step_number']}, expected {first['step_number']}.")
    paper = run_stage(measure_paper_checkpoints, directory)
    print_table(first, second, paper, drive)


if __name__ == "__main__":
    main()
