"""Time each job beside its reference implementation, on the CPU. Run nothing else meanwhile.

    python benchmarks/speed.py DATA [JOB ...]

DATA is a copy of EMOTIC in its official format. With no JOB, all run in turn.
"""

import os
import tempfile
from functools import partial
from itertools import compress
from pathlib import Path

os.environ["CUDA_VISIBLE_DEVICES"] = ""

import numpy as np
import pandas as pd
import public_calls
import reference_implementation as reference
import stages
import torch
import workloads
from explorer import benchmark_explorer
from PIL import Image, ImageOps
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from timing import compare_timings, print_ratio, run_jobs, run_python, time_call, use_empty_cache
from torch.utils.data import DataLoader
from widgets import benchmark_widgets

import amsa_lib as amsa
from amsa_lib.constants import BOX
from amsa_lib.datasets.table import select_split
from amsa_lib.detection.faces import detect_faces
from amsa_lib.detection.mtcnn import BODY_LIMITS, SearchLimits
from amsa_lib.inference.thresholds import compute_scores
from amsa_lib.inference.video import open_video_writer, read_frames
from amsa_lib.ops.metrics import category_ap
from amsa_lib.training.resume import persist_face_boxes
from amsa_lib.utils.device import select_mixed_precision
from amsa_lib.utils.image import read_image

INVALID_COMMAND = """
import contextlib, runpy, sys
sys.argv[1:] = ["train", "--set", "epochs=0", "--out", "unused"]
with contextlib.suppress(SystemExit):
    runpy.run_module("amsa_lib", run_name="__main__")
"""


def benchmark_faces(annotations: pd.DataFrame, data_path: Path) -> None:
    rows = annotations[annotations["has_image"]].groupby("split").tail(500)
    crops, mtcnn = public_calls.crop_bodies(rows), reference.load_face_detector()
    expected, faces = compare_timings(
        f"Faces in {len(crops)} body crops",
        lambda: list(map(mtcnn.detect, crops)),
        lambda: amsa.find_faces(crops),
        1,
    )
    is_confident = np.array([boxes is not None and max(scores) >= 0.95 for boxes, scores in expected])
    by_split = pd.Series([face is not None for face in faces], rows["split"])[is_confident].groupby("split")
    counts = ", ".join(f"{split} {has_face.sum()} of {len(has_face)}" for split, has_face in by_split)
    print(f"  Where its score is at least 0.95, we detect a face in {by_split.obj.mean():.1%}: {counts}.")


def benchmark_face_limits(annotations: pd.DataFrame, data_path: Path) -> None:
    """What cheaper searches lose, on train and val crops where facenet-pytorch scores at least 0.95."""
    mtcnn = reference.load_face_detector()
    crops = public_calls.crop_bodies(annotations.query("has_image and split != 'test'"))
    is_confident = [boxes is not None and max(scores) >= 0.95 for boxes, scores in map(mtcnn.detect, crops)]
    crops = list(compress(crops, is_confident))
    for limits in [BODY_LIMITS, SearchLimits(0.11, 4, 12, 2), SearchLimits(0.16, 4, 6, 1)]:
        seconds, detections = time_call(partial(list, detect_faces(crops, limits)))
        recall = np.mean([bool(faces) for faces, _ in detections])
        print(f"{limits}: {seconds:.1f} s, a face in {recall:.1%} of {len(crops)} crops", flush=True)


def benchmark_heat_maps(annotations: pd.DataFrame, data_path: Path) -> None:
    """Both sides start from the context crop, and the features of the other two branches."""
    for name, round_count in [("starter", 5), ("clip", 1)]:
        model = amsa.load(name)
        subject = amsa.look_at(model, public_calls.IMAGE, public_calls.BOX)
        adapter = amsa.BranchAdapter(model, subject).requires_grad_()  # as any newly loaded model
        cam = GradCAM(adapter, [list(adapter.layers.values())[-1]], adapter.reshape_transform)

        def loop_library(cam: GradCAM = cam, adapter: amsa.BranchAdapter = adapter) -> np.ndarray:
            return np.vstack([cam(adapter.input.detach(), [ClassifierOutputTarget(k)]) for k in range(26)])

        candidate = stages.prepare_heat_maps(model, subject)
        expected, actual = compare_timings(
            f"26 Grad-CAM maps of {name}", loop_library, candidate, round_count
        )
        print(f"  The maps differ by at most {np.abs(expected - actual).max():.0e}.")


def benchmark_recipe(annotations: pd.DataFrame, data_path: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        command = ["train", "--data", data_path, "--preset=baseline", f"--out={directory}/run"]
        seconds, _ = run_python("-m", "amsa_lib", *command, AMSA_CACHE=directory)
        val_map = amsa.load(f"{directory}/run").record.val_map
    reference_seconds, reference_map = time_call(lambda: reference.train_baseline(data_path))
    print_ratio("From the raw data to baseline's validation mAP", reference_seconds, seconds)
    print(f"  Validation mAP: reference {reference_map:.1f}, ours {val_map:.1f}.")


def benchmark_batches(annotations: pd.DataFrame, data_path: Path) -> None:
    rows = select_split(annotations, "test")[:312]
    arrays = reference.load_arrays(amsa.EmotionDataset(rows, "test", amsa.Config.preset("baseline")))
    loader = DataLoader(reference.ArrayDataset(arrays, reference.AUGMENT), 26, shuffle=True)
    for name, augment in [("ready for the device", False), ("augmented on the CPU too", True)]:
        candidate = stages.prepare_batches(rows, augment)
        compare_timings(f"Batches of {len(rows)} people, {name}", lambda: sum(1 for _ in loader), candidate)


def benchmark_step(annotations: pd.DataFrame, data_path: Path) -> None:
    config, rows = amsa.Config.preset("quick"), select_split(annotations, "test")[:64]
    dataset = amsa.EmotionDataset(rows, "test", config)
    loader = DataLoader(
        reference.ArrayDataset(reference.load_arrays(dataset), reference.AUGMENT), config.batch_size
    )
    reference_epoch = reference.build_epoch_function(
        reference.ReferenceModel(amsa.AMSA(config)), loader, dataset
    )
    name = f"Two quick training steps (mixed precision: {select_mixed_precision()})"
    compare_timings(name, reference_epoch, stages.prepare_epoch(rows, config), 3)


def benchmark_scoring(annotations: pd.DataFrame, data_path: Path) -> None:
    model, rows = amsa.load("starter"), select_split(annotations, "test")[:312]
    reference_model, dataset = (
        reference.ReferenceModel(model),
        amsa.EmotionDataset(rows, "test", model.config),
    )
    arrays = reference.load_arrays(dataset)
    samples = [
        {branch: x[index] for branch, x in arrays.items() if has_face or branch != "face"}
        for index, has_face in enumerate(dataset.has_face)
    ]
    expected, actual = compare_timings(
        f"Scoring {len(samples)} people from their crops",
        lambda: list(map(reference_model.predict_sample, samples)),
        stages.prepare_scoring(model, rows),
        1,
    )
    print(f"  The scores differ by at most {np.abs(expected - actual).max():.0e}.")

    path, group = next(
        (p, g) for p, g in annotations[annotations["has_image"]].groupby("path") if len(g) >= 5
    )
    image, boxes = Image.open(path).convert("RGB"), group[BOX][:5].to_numpy().tolist()
    mtcnn = reference.load_face_detector()
    expected, actual = compare_timings(
        "An image with five people",
        lambda: [reference.predict_person(reference_model, mtcnn, image, box) for box in boxes],
        lambda: amsa.predict(model, image, boxes)[amsa.CATEGORIES].to_numpy(),
    )
    expected = compute_scores(torch.tensor(np.array(expected)).logit(), model.record)  # calibrated, as ours
    print(
        f"  With each side's own face boxes, the mean difference is {np.abs(expected - actual).mean():.3f}."
    )


def benchmark_disconnect(annotations: pd.DataFrame, data_path: Path) -> None:
    rows = annotations.query("has_image and split == 'test'")
    with tempfile.TemporaryDirectory() as directory:

        @use_empty_cache()
        def crop_rows(is_resumed: bool) -> None:
            if not is_resumed:
                Path(directory, "faces.json").unlink(missing_ok=True)
            with persist_face_boxes(Path(directory), rows, amsa.Config.preset("paper")):
                stages.crop_rows(rows)

        name = f"Crops of {len(rows)} people after a disconnect, beside the first time"
        compare_timings(name, lambda: crop_rows(False), lambda: crop_rows(True), 3)


def benchmark_pipeline(annotations: pd.DataFrame, data_path: Path) -> None:
    """From files to scores, with detection. The video pans across one of the images."""
    model, pipeline = amsa.load("clip"), reference.ReferencePipeline()
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory() as video_directory:
        workloads.copy_images(annotations, Path(directory), 12)
        images = [Image.open(path).convert("RGB") for path in sorted(Path(directory).iterdir())]
        with open_video_writer(video_path := Path(video_directory, "pan.mp4")) as write_frame:
            for index in range(150):
                write_frame(index / 30, ImageOps.fit(images[0], (1280, 720), centering=(0, index / 300)))
        pipeline.predict(images[0]), amsa.predict(model, images[0])  # warm-up
        for name, source, read_images in [
            ("12 images", directory, lambda: images),
            ("5 s of 720p", video_path, lambda: (image for _, image in read_frames(video_path, 2))),
        ]:
            expected, actual = compare_timings(
                f"clip on {name}",
                lambda read_images=read_images: list(map(pipeline.predict, read_images())),
                partial(amsa.predict, model, source),
                round_count=3,
                warm_up=False,
            )
            print(f"  People: reference {sum(map(len, expected))}, ours {len(actual)}.")


def benchmark_pipeline_map(annotations: pd.DataFrame, data_path: Path) -> None:
    """The test mAP of both pipelines, on the annotated boxes."""
    pipeline, rows = reference.ReferencePipeline(), select_split(annotations, "test")
    logits = [
        pipeline.score_person(read_image(path, upright=False), box)
        for path, box in zip(rows["path"], rows[BOX].to_numpy().tolist(), strict=True)
    ]
    expected = 100 * np.nanmean(category_ap(rows[amsa.CATEGORIES].to_numpy(), np.array(logits)))
    actual = amsa.evaluate(pipeline.model, annotations).summary.loc["mAP"]
    print(f"Test mAP: reference {expected:.2f}, ours {actual['score']:.2f}, random {actual['baseline']:.2f}.")


def benchmark_importing(annotations: pd.DataFrame, data_path: Path) -> None:
    """Each beside importing torch and timm."""
    with tempfile.TemporaryDirectory() as directory:
        public_calls.IMAGE.save(path := Path(directory, "image.jpg"))
        predict = ["-m", "amsa_lib", "predict", "clip", path, "--out", directory, "--overwrite"]
        commands = {
            "reference": ["-c", "import torch, timm"],
            "Importing the main functions": ["-c", "from amsa_lib import grad_cam, predict, run_experiment"],
            "--help": ["-m", "amsa_lib", "--help"],
            "An error in the arguments": ["-c", INVALID_COMMAND],
            "predict clip, one image": predict,
            "predict clip, one image and its box": [*predict, "--box", *public_calls.BOX],
        }
        rounds = [{name: run_python(*command)[0] for name, command in commands.items()} for _ in range(5)]
    medians = pd.DataFrame(rounds).median()
    for name, seconds in medians.drop("reference").items():
        print_ratio(name, medians["reference"], seconds)


if __name__ == "__main__":
    run_jobs(
        __doc__,
        benchmark_faces,
        benchmark_face_limits,
        benchmark_heat_maps,
        benchmark_recipe,
        benchmark_batches,
        benchmark_step,
        benchmark_scoring,
        benchmark_disconnect,
        benchmark_pipeline,
        benchmark_pipeline_map,
        benchmark_importing,
        benchmark_widgets,
        benchmark_explorer,
        workloads.benchmark_inputs,
        workloads.benchmark_training,
        workloads.benchmark_predicting,
        workloads.benchmark_lessons,
        workloads.benchmark_full_size,
    )
