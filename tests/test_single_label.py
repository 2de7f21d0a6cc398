"""Datasets with one label for each image."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import TINY_BACKBONE
from PIL import Image
from sklearn import metrics
from synthetic_photos import write_classes

import amsa_lib as amsa
from amsa_lib.__main__ import main
from amsa_lib.training import linear_probe

CLASS_SIZES = {"1": 40, "2": 20, "3": 20}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("classes"), CLASS_SIZES)


@pytest.fixture(scope="module")
def annotations(directory):
    return amsa.read_annotations(directory)


def test_report_leads_with_accuracy_and_matches_scikit_learn(annotations):
    scores = np.random.default_rng(0).random((56, 3))
    report = amsa.evaluate_scores(annotations, scores, split="train")
    actual, predicted = report.labels.argmax(axis=1), scores.argmax(axis=1)
    assert report.summary["score"][:2].to_dict() == pytest.approx(
        {
            "accuracy": 100 * metrics.accuracy_score(actual, predicted),
            "balanced accuracy": 100 * metrics.balanced_accuracy_score(actual, predicted),
        }
    )
    assert report.summary["baseline"][:2].tolist() == pytest.approx([50, 100 / 3])
    np.testing.assert_array_equal(report.confusion, metrics.confusion_matrix(actual, predicted))
    assert amsa.compare_reports(report, report).index[0] == "accuracy"


def test_commands_give_one_label_and_print_no_rating(directory, annotations, tmp_path, capsys):
    settings = ["--preset=frozen", f"--set=backbone={TINY_BACKBONE}", "--set=face=false"]
    main(["train", f"--data={directory}", *settings, f"--out={tmp_path}"])
    main(["evaluate", str(tmp_path), f"--data={directory}", f"--out={tmp_path}"])
    output = capsys.readouterr().out
    assert "(the majority class)" in output and "predicted" in output
    assert "VAD" not in output and "nan" not in output.split()
    assert Image.open(tmp_path / "confusion.png").width > 400
    report = amsa.evaluate(amsa.load(tmp_path), annotations)
    assert report.predictions["labels"].tolist() == [
        [name] for name in report.predictions[list(CLASS_SIZES)].idxmax(axis=1)
    ]
    assert report.summary["score"]["accuracy"] > 90 and "vad_mae" not in report.groups


def test_several_labels_have_no_confusion_matrix(tiny_annotations, tiny_run):
    report = amsa.evaluate(amsa.load(tiny_run), tiny_annotations)
    assert report.summary.index[0] == "mAP"
    with pytest.raises(amsa.AmsaError, match="exactly one label"):
        amsa.plot_confusion(report)


@pytest.mark.parametrize("are_prompts_useful", [False, True])
def test_prompts_are_used_only_if_validation_favors_them(
    annotations, make_config, monkeypatch, are_prompts_useful
):
    """Random prompts stand for meaningless names. Useful ones must win when the training labels are noise."""
    config = make_config("frozen", fusion="ridge", face=False)
    reference = amsa.train(annotations, config)
    text_weights = reference.head.output.weight[:3].T.detach()
    if are_prompts_useful:
        annotations = annotations.copy()
        is_train = annotations["split"] == "train"
        annotations.loc[is_train, list(CLASS_SIZES)] = (
            annotations[is_train][list(CLASS_SIZES)].sample(frac=1, random_state=0).to_numpy()
        )
    else:
        text_weights = torch.randn(text_weights.shape, generator=torch.manual_seed(0))
    monkeypatch.setattr(linear_probe, "stack_text_weights", lambda _: text_weights)
    monkeypatch.setattr(amsa.AMSA, "is_clip", True)
    without_prompts, with_prompts = (
        amsa.evaluate(
            amsa.train(annotations, make_config("frozen", fusion="ridge", face=False, word_prior=prior)),
            annotations,
        )
        for prior in (0, 500)
    )
    if are_prompts_useful:
        assert with_prompts.summary["score"]["mAP"] > without_prompts.summary["score"]["mAP"] + 20
    else:
        pd.testing.assert_frame_equal(with_prompts.summary, without_prompts.summary)


@pytest.mark.release
def test_numbered_classes_cost_the_clip_preset_nothing(annotations):
    reports = [
        amsa.evaluate(
            amsa.train(annotations, amsa.Config.preset("clip", face=False, context=False, **changes)),
            annotations,
        )
        for changes in ({}, {"word_prior": 0})
    ]
    assert reports[0].summary["score"]["mAP"] >= reports[1].summary["score"]["mAP"]
