"""Lesson 09: when published scores join the charts, the output directory, resuming and the ablation."""

import json
from dataclasses import replace
from pathlib import Path
from unittest import mock

import matplotlib
import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import TINY_BACKBONE, TINY_SETTINGS
from lesson_utils import NOTEBOOKS

import amsa_lib as amsa
from amsa_lib.course import lesson
from amsa_lib.course.published import is_official_test_split, plot_test_ap, plot_test_map
from amsa_lib.datasets import preprocessing

CELLS = [
    cell.source
    for cell in nbformat.read(NOTEBOOKS / "09_reproduce_the_paper.ipynb", 4).cells[2:]
    if cell.cell_type == "code"
]


@pytest.fixture(scope="module")
def tiny_report(tiny_annotations):
    test_count = (tiny_annotations["split"] == "test").sum()
    return amsa.evaluate_scores(tiny_annotations, np.random.default_rng(0).random((test_count, 26)))


def resize_report(report, person_count, **columns):
    """Return `report` with its people repeated up to `person_count`, and with other values in `columns`."""
    indices = np.arange(person_count) % len(report.annotations)
    annotations = report.annotations.iloc[indices].reset_index(drop=True).assign(**columns)
    predictions = report.predictions.iloc[indices].reset_index(drop=True)
    return replace(report, annotations=annotations, predictions=predictions)


@pytest.mark.parametrize(
    ("dataset", "split", "person_count", "expected"),
    [
        ("EMOTIC", "test", 7280, True),
        ("EMOTIC", "test", 7277, True),  # one unreadable image
        ("EMOTIC", "test", 192, False),  # a small run
        ("EMOTIC", "train", 7280, False),
        ("EMOTIC (the 2017 release)", "test", 5369, False),
        ("a partial copy of EMOTIC", "test", 312, False),
        ("the practice set", "test", 7280, False),
    ],
)
def test_only_the_whole_test_split_of_emotic_is_official(tiny_report, dataset, split, person_count, expected):
    report = resize_report(tiny_report, person_count, dataset=dataset, split=split)
    assert is_official_test_split(report) is expected


def test_published_scores_share_the_axes_on_the_official_test_split(tiny_report):
    report = resize_report(tiny_report, 7280, dataset="EMOTIC")
    [map_axes] = plot_test_map({"ours": report}).axes
    widths = [bar.get_width() for bar in map_axes.patches]
    assert 35.04 in widths and report.summary["score"]["mAP"] in widths

    [ap_axes] = plot_test_ap(report).axes
    assert {"ours, with 95% interval", "Kosti et al."} <= set(ap_axes.get_legend_handles_labels()[1])


def test_real_annotations_are_official_only_with_every_test_image(emotic):
    complete = emotic.assign(has_image=True, path=emotic["filename"], dataset="EMOTIC")
    scores = np.random.default_rng(0).random((7280, 26))
    report = amsa.evaluate_scores(complete, scores)
    assert len(report.annotations) == 7280 and is_official_test_split(report)
    assert not is_official_test_split(report.subset(report.annotations["filename"].str.startswith("COCO")))


def test_published_scores_are_separate_on_other_people(tiny_report):
    map_figure = plot_test_map({"ours": tiny_report})
    assert [bar.get_width() for bar in map_figure.axes[0].patches] == [tiny_report.summary["score"]["mAP"]]
    for figure in [map_figure, plot_test_ap(tiny_report)]:
        axes, published_axes = figure.axes
        assert "not comparable: ours is not from EMOTIC's whole test split" in figure.get_suptitle()
        assert tiny_report.data_description in axes.get_title("left")
        assert published_axes.get_title("left").startswith("Published")


def run_cells(annotations, edits, last_text="results_path.write_text"):
    """Run the cells up to the one that contains `last_text`, with the replacements in `edits`."""
    last_index = next(index for index, source in enumerate(CELLS) if last_text in source)
    code = "\n".join(CELLS[: last_index + 1])
    for old, new in edits.items():
        assert code.count(old) == 1
        code = code.replace(old, new)
    namespace = {"amsa": amsa, "lesson": lesson, "torch": torch, "annotations": annotations}
    with matplotlib.rc_context():
        exec(code, namespace)
    return namespace


def test_output_directory_depends_on_the_size_the_data_and_the_seed(tiny_annotations):
    def get_directory(annotations, edits):
        return run_cells(annotations, edits, "output_directory =")["output_directory"]

    other_labels = tiny_annotations.copy()
    other_labels.loc[other_labels["split"] == "test", "Peace"] ^= True
    other_images = tiny_annotations.copy()
    other_images.loc[0, "path"] = amsa.read_emotic(amsa.practice_set((1, 1, 1), seed=1))["path"][0]
    directories = [
        get_directory(tiny_annotations, {}),
        get_directory(tiny_annotations, {'is_emotic and device.type != "cpu"': "True"}),
        get_directory(tiny_annotations, {"SEED = 0": "SEED = 1"}),
        get_directory(other_labels, {}),
        get_directory(other_images, {}),
    ]
    assert len(set(directories)) == 5 and get_directory(tiny_annotations, {}) == directories[0]


@pytest.mark.parametrize(
    ("dataset", "device", "expected"),
    [("EMOTIC", "cuda", "full"), ("EMOTIC", "cpu", "small"), ("the practice set", "cuda", "small")],
)
def test_full_size_requires_emotic_and_a_gpu(tiny_annotations, capsys, dataset, device, expected):
    edits = {"= select_device()": f"= torch.device({device!r})"}
    namespace = run_cells(tiny_annotations.assign(dataset=dataset), edits, "is_full_size =")
    assert namespace["size_name"] == expected and f"A {expected}" in capsys.readouterr().out
    assert (namespace["config"] == amsa.Config.preset("paper")) == (expected == "full")


@pytest.fixture
def display_handle(tmp_path, monkeypatch):
    """Set up tiny backbones and a working directory. Return the mock that receives the curves."""
    create_preset = amsa.Config.preset
    tiny_settings = TINY_SETTINGS | {"backbone": TINY_BACKBONE, "word_prior": 0}
    monkeypatch.setattr(
        amsa.Config, "preset", lambda name, **changes: create_preset(name, **changes | tiny_settings)
    )
    monkeypatch.chdir(tmp_path)
    handle = mock.Mock()
    monkeypatch.setattr("IPython.display.display", lambda *arguments, **options: handle)
    return handle


def test_full_size_run_resumes_on_a_machine_with_an_empty_cache(
    tiny_annotations, display_handle, tmp_path, monkeypatch
):
    edits = {'is_emotic and device.type != "cpu"': "True"}
    display_handle.update.side_effect = KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt):
        run_cells(tiny_annotations, edits)
    [history_path] = Path("runs").rglob("history.csv")
    [first_epoch_seconds] = pd.read_csv(history_path)["seconds"]

    monkeypatch.setenv("AMSA_CACHE", str(tmp_path / "empty_cache"))
    display_handle.update.reset_mock(side_effect=True)
    with mock.patch.object(
        preprocessing, "compute_regions", side_effect=AssertionError("Faces were detected again.")
    ):
        namespace = run_cells(tiny_annotations, edits, "plot_test_map(reports)")

    assert display_handle.update.call_count == 1  # the second of two epochs
    assert namespace["model"].record.history[0]["seconds"] == pytest.approx(first_epoch_seconds)
    assert namespace["reports"]["our AMSA"].record.history == namespace["model"].record.history
    assert [len(config.sizes) for config in namespace["configs"].values()] == [3, 3, 3]


def test_small_ablation_is_written_to_the_results_file(tiny_annotations, display_handle):
    edits = {"RUN_ABLATION = False": "RUN_ABLATION = True", "seed_count = 3": "seed_count = 1"}
    results_path = run_cells(tiny_annotations, edits)["results_path"]
    results = json.loads(results_path.read_text(encoding="utf-8"))
    assert results["size"] == "small" and results["seconds"]["steps_in_this_session"]["ablation"] > 0
    assert len(results["scores"]["ablation"]) == 8 and not results["ablation_config"]["finetune"]
    assert list(results["scores"]["effects"]) == ["CBAM", "face", "focal"]
    assert all(
        row["low"] <= row["difference"] <= row["high"] for row in results["scores"]["effects"].values()
    )
