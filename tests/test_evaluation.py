import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_1samp
from sklearn.metrics import average_precision_score, jaccard_score

import amsa_lib as amsa
from amsa_lib.__main__ import main
from amsa_lib.constants import BOX, VAD
from amsa_lib.evaluation.comparison import compute_paired_interval
from amsa_lib.experiment import search_fusion_weights
from amsa_lib.inference.outputs import run_inference


@pytest.fixture(scope="module")
def report(tiny_annotations, tiny_run):
    return amsa.evaluate(amsa.load(tiny_run), tiny_annotations)


def test_report_matches_scikit_learn(report, tiny_annotations):
    targets, table, scores = report.annotations, report.predictions, report.summary["score"]
    present = [name for name in amsa.CATEGORIES if targets[name].any()]
    assert scores["mAP"] == pytest.approx(100 * average_precision_score(targets[present], table[present]))
    predicted = [[name in labels for name in amsa.CATEGORIES] for labels in table["labels"]]
    assert scores["Jaccard"] == pytest.approx(
        jaccard_score(report.labels, predicted, average="samples", zero_division=1)
    )
    assert scores["VAD MAE"] == pytest.approx((targets[VAD] - table[VAD]).abs().mean(axis=None))
    mean_vad = tiny_annotations.query("split == 'train'")[VAD].mean()
    assert report.summary["baseline"]["VAD MAE"] == pytest.approx(
        (targets[VAD] - mean_vad).abs().mean(axis=None)
    )
    assert "the practice set" in repr(report) and min(set(amsa.CATEGORIES) - set(present)) in repr(report)


def test_interval_matches_the_standard_error_of_a_mean(practice_annotations):
    rows = practice_annotations.query("split == 'test'").drop_duplicates("path")  # independent samples
    vad = rows[VAD] + np.random.default_rng(0).normal(0, 0.5, (len(rows), 3))
    report = amsa.evaluate_scores(rows, rows[amsa.CATEGORIES], vad)
    summary = report.summary.loc["VAD MAE"]
    errors = (report.predictions[VAD] - report.annotations[VAD]).abs().mean(axis=1)
    assert summary["high"] - summary["score"] == pytest.approx(1.96 * errors.sem(), rel=0.1)


def test_predict_and_evaluate_give_equal_scores(report, tiny_run):
    model = amsa.load(tiny_run)
    for path, rows in report.annotations.groupby("path"):
        predicted = amsa.predict(model, path, rows[BOX])[amsa.CATEGORIES]
        np.testing.assert_allclose(predicted, report.scores[rows.index], atol=1e-5)


def test_value_shared_by_age_and_gender_gives_two_groups(tiny_annotations, tiny_run):
    gender = np.where(tiny_annotations.index % 2, "Unknown", "Female")
    groups = amsa.evaluate(amsa.load(tiny_run), tiny_annotations.assign(age="Unknown", gender=gender)).groups
    assert groups["people"][["Unknown (age)", "Unknown (gender)", "Female"]].tolist() == [14, 7, 7]


@pytest.mark.parametrize("is_calibrated", [False, True])
def test_evaluate_scores_equals_evaluate(report, tiny_annotations, tiny_run, is_calibrated):
    model = amsa.load(tiny_run)
    logits, vad, _ = run_inference(model, amsa.EmotionDataset(tiny_annotations, "test", model.config))
    scores = report.predictions[amsa.CATEGORIES] if is_calibrated else logits
    actual = amsa.evaluate_scores(tiny_annotations, scores, vad, record=model.record)
    pd.testing.assert_frame_equal(actual.summary, report.summary)
    assert actual.predictions["labels"].equals(report.predictions["labels"])


def test_val_scores_fit_the_models_calibration_and_thresholds(tiny_annotations, tiny_run):
    model = amsa.load(tiny_run)
    val_logits = run_inference(model, amsa.EmotionDataset(tiny_annotations, "val", model.config)).logits
    actual = amsa.evaluate_scores(tiny_annotations, val_logits, split="val", val_scores=val_logits).record
    assert actual.thresholds == pytest.approx(model.record.thresholds)
    assert actual.calibration_slopes == pytest.approx(model.record.calibration_slopes)


def test_evaluate_scores_matches_columns_by_name(tiny_annotations):
    scores = tiny_annotations.query("split == 'test'")[amsa.CATEGORIES[::-1]].rename(columns=str.lower)
    assert amsa.evaluate_scores(tiny_annotations, scores).summary["score"]["mAP"] == pytest.approx(100)
    with pytest.raises(amsa.AmsaError, match="no column for Anger"):
        amsa.evaluate_scores(tiny_annotations, scores.rename(columns={"anger": "rage"}))


def test_evaluate_scores_accepts_logits_and_no_vad(report, tiny_annotations):
    actual = amsa.evaluate_scores(tiny_annotations, 20 * report.labels - 10)
    assert actual.summary["score"][["mAP", "Jaccard"]].tolist() == pytest.approx([100, 1])
    assert np.isnan(actual.summary["score"]["VAD MAE"]) and "nan" not in repr(actual).split()
    assert set(actual.groups.index) == {"Adult", "Kid", "Teenager", "Female", "Male"}
    for scores, message in [(report.scores[1:], r"shape \(14, 26\)"), (report.scores * np.nan, "NaN")]:
        with pytest.raises(amsa.AmsaError, match=message):
            amsa.evaluate_scores(tiny_annotations, scores)


def test_comparison_is_paired_in_any_row_order(report, tiny_annotations, tiny_run):
    reversed_report = amsa.evaluate(amsa.load(tiny_run), tiny_annotations[::-1])
    table = amsa.compare_reports(report, reversed_report)
    np.testing.assert_allclose(table[["difference", "low", "high"]], 0, atol=1e-5)
    perfect = amsa.compare_reports(report, amsa.evaluate_scores(tiny_annotations, report.labels)).loc["mAP"]
    assert perfect["low"] > 0 and perfect["difference"] == pytest.approx(100 - report.summary["score"]["mAP"])


def test_comparison_of_different_people_is_refused(report, tiny_annotations, tiny_run):
    for other in (
        amsa.evaluate(amsa.load(tiny_run), tiny_annotations, "val"),
        report.subset(np.arange(14) > 0),
    ):
        with pytest.raises(amsa.AmsaError, match="requires the same people"):
            amsa.compare_reports(report, other)


def test_compare_command(report, tiny_directory, tiny_run, capsys):
    main(["compare", str(tiny_run), str(tiny_run), "--data", str(tiny_directory)])
    [row] = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("mAP")]
    score, baseline = report.summary.loc["mAP", ["score", "baseline"]]
    assert list(map(float, row[1:])) == pytest.approx([score, score, baseline, 0, 0, 0], abs=1e-3)


def test_paired_interval_combines_seeds_and_resamples():
    by_seed, by_resample = (
        np.array([[1.0], [2], [3]]),
        np.append(0, np.random.default_rng(0).normal(0, 1, 20_000)),
    )
    expected = ttest_1samp([1, 2, 3], 0).confidence_interval().high
    assert compute_paired_interval(by_seed + 0 * by_resample)["high"] == pytest.approx(expected)
    assert compute_paired_interval(2 + 0 * by_seed + by_resample)["high"] == pytest.approx(2 + 1.96, abs=0.03)


def test_fusion_search_applies_the_given_settings(tiny_annotations, make_config, tmp_path, monkeypatch):
    monkeypatch.setattr("amsa_lib.experiment.WEIGHT_GRID", [0, 1])
    search_fusion_weights(tiny_annotations, make_config("paper", epochs=1, gamma=0.5), tmp_path, 1)
    configs = [json.loads(file.read_text())["config"] for file in tmp_path.rglob("model.json")]
    assert len(configs) == 7 and {(c["epochs"], c["gamma"], c["finetune"]) for c in configs} == {
        (1, 0.5, False)
    }


def test_evaluate_scores_aligns_a_dataframe_by_index(tiny_annotations):
    scores = tiny_annotations.query("split == 'test'")[amsa.CATEGORIES[::-1]].sample(frac=0.8, random_state=0)
    report = amsa.evaluate_scores(tiny_annotations, scores)
    assert len(report.annotations) == len(scores) and report.summary["score"]["mAP"] == pytest.approx(100)
    with pytest.raises(amsa.AmsaError, match="index of scores"):
        amsa.evaluate_scores(tiny_annotations, scores.reset_index(drop=True)[::-1])
