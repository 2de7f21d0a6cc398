"""Time training and prediction on an NVIDIA GPU. Run nothing else meanwhile.

    python benchmarks/gpu.py DATA [JOB ...]

DATA is a copy of EMOTIC, whose images are replicated as needed. With no JOB, all run in turn.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import pandas as pd
import reference_implementation as reference
import stages
import torch
from PIL import Image
from timing import compare_timings, run_jobs, use_empty_cache
from torch.utils.data import DataLoader
from workloads import FULL_SIZE, copy_images, replicate_dataset, time_command

import amsa_lib as amsa
from amsa_lib.detection.mtcnn import load_mtcnn_stage

SAMPLE_COUNT = 1024


def benchmark_epoch(annotations: pd.DataFrame, data_path: Path) -> None:
    config, core_count = amsa.Config.preset("paper"), len(os.sched_getaffinity(0))
    print(f"{torch.cuda.get_device_name()}, {core_count} cores, {SAMPLE_COUNT} people.")
    with tempfile.TemporaryDirectory() as directory:
        rows = amsa.read_emotic(
            replicate_dataset(annotations, {"train": SAMPLE_COUNT}, Path(directory, "data"))
        )
        dataset, candidate = amsa.EmotionDataset(rows, "train", config), stages.prepare_epoch(rows, config)
        samples = reference.ArrayDataset(reference.load_arrays(dataset), reference.AUGMENT)
        for worker_count in sorted({2, core_count}):
            options = {"num_workers": worker_count, "persistent_workers": True, "pin_memory": True}
            loader, model = (
                DataLoader(samples, config.batch_size, shuffle=True, **options),
                amsa.AMSA(config).cuda(),
            )
            reference_epoch = reference.build_epoch_function(
                reference.ReferenceModel(model), loader, dataset, True
            )
            compare_timings(
                f"An epoch, beside {worker_count} workers and bfloat16", reference_epoch, candidate, 3
            )


def benchmark_crops(annotations: pd.DataFrame, data_path: Path) -> None:
    rows = annotations.query("has_image and split == 'test'")

    @use_empty_cache()
    def crop_rows(device: str) -> None:
        load_mtcnn_stage.cache_clear()
        with mock.patch.dict(os.environ, AMSA_DEVICE=device):
            stages.crop_rows(rows)

    name = f"Raw images to crops, {len(rows)} people, beside the CPU"
    compare_timings(name, partial(crop_rows, "cpu"), partial(crop_rows, "cuda"), 3)


def benchmark_predicting(annotations: pd.DataFrame, data_path: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        copy_images(annotations, Path(directory), 100)
        model, pipeline = amsa.load("clip"), reference.ReferencePipeline(use_open_clip=False)
        compare_timings(
            "clip on a directory of 100 images",
            lambda: [pipeline.predict(Image.open(path).convert("RGB")) for path in Path(directory).iterdir()],
            lambda: amsa.predict(model, directory),
            1,
        )


def benchmark_full_run(annotations: pd.DataFrame, data_path: Path) -> None:
    """The whole preset on as many people as EMOTIC has, from an empty cache."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        data = ["--data", replicate_dataset(annotations, FULL_SIZE, directory / "data")]
        time_command("train paper", directory, "train", *data, "--preset=paper")
        seconds = pd.read_csv(directory / "out/history.csv")["seconds"]
        print(f"  Its {len(seconds)} epochs took {seconds.sum():.0f} s, with validation.", flush=True)
        time_command("evaluate it", directory, "evaluate", directory / "out", *data)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no NVIDIA GPU.")
    run_jobs(__doc__, benchmark_epoch, benchmark_crops, benchmark_predicting, benchmark_full_run)
