"""Each widget's latency, from a control's change to the encoded image."""

from functools import partial
from pathlib import Path
from statistics import median

import ipywidgets
import numpy as np
import pandas as pd
import torch
from timing import time_call

import amsa_lib as amsa
from amsa_lib.course.dataset import plot_vad_histograms
from amsa_lib.course.lesson import load_sample_images
from amsa_lib.course.widgets import Explorer, dataset, detection, evaluation, linear_probe, training
from amsa_lib.datasets.statistics import load_emotic_statistics
from amsa_lib.visualization.drawing import encode_image
from amsa_lib.visualization.style import render_figure


def benchmark_widgets(annotations: pd.DataFrame, data_path: Path) -> None:
    model, samples, statistics = amsa.load("starter"), load_sample_images(), load_emotic_statistics()
    report = amsa.evaluate(model, annotations, "val")
    image, rng = samples["astronaut"][0], np.random.default_rng(0)
    corners, logits = rng.uniform(0, 400, (80, 2)), torch.tensor(report.scores).logit()
    thumbnails = [image.resize((216, 168))] * 96
    explorers = {
        "samples": dataset.explore_samples(annotations),
        "vad": dataset.explore_vad(statistics),
        "iou": detection.explore_iou(),
        "nms": detection.explore_nms(image, np.hstack([corners, corners + 100]), rng.random(80)),
        "cascade": detection.explore_cascade(samples),
        "focal_loss": training.explore_focal_loss(logits, torch.tensor(report.labels)),
        "fusion_weights": training.explore_fusion_weights(model, annotations),
        "threshold": evaluation.explore_threshold(report),
        "errors": evaluation.explore_errors(report),
        "prompts": linear_probe.explore_prompts(thumbnails, torch.randn(96, 512), "a benchmark"),
        "prior": linear_probe.explore_prior(statistics),
    }

    def render_new_figure() -> bytes:
        return encode_image(render_figure(plot_vad_histograms(statistics)), "png")

    seconds = median(time_call(render_new_figure)[0] for _ in range(7))
    print(f"A new matplotlib figure: {1000 * seconds:.0f} ms. Each widget's median, in ms, by control:")
    for name, explorer in explorers.items():
        latencies = measure_latencies(explorer)
        print(f"  {name:22}", ", ".join(f"{control} {ms:.0f}" for control, ms in latencies.items()))


def measure_latencies(explorer: Explorer) -> dict[str, float]:
    """Return each control's median latency in ms. No value is repeated, so no result is a cache hit."""
    latencies = {}
    for name, control in explorer.controls.items():
        initial_value = control.value
        if isinstance(control, ipywidgets.Dropdown):
            values = control.options
        elif isinstance(control, ipywidgets.Text):
            values = [f"a person feeling {category.lower()}" for category in amsa.CATEGORIES[:9]]
        else:
            values = sorted(set(map(type(initial_value), np.linspace(control.min, control.max, 9))))
        set_value = partial(setattr, control, "value")
        if seconds := [time_call(partial(set_value, value))[0] for value in values if value != initial_value]:
            latencies[name] = 1000 * median(seconds)
        control.value = initial_value
    return latencies
