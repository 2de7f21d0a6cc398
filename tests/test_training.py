import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import have_equal_weights, interrupt_training
from sklearn.linear_model import Ridge
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import amsa_lib as amsa
from amsa_lib.detection.mtcnn import load_mtcnn_stage
from amsa_lib.inference.outputs import run_inference
from amsa_lib.models.encoder import Encoder
from amsa_lib.ops import ridge
from amsa_lib.practice import PLANTED
from amsa_lib.training.distillation import add_distillation


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("paper", {"face", "body", "context", "cbam"}),
        ("quick", {"cbam"}),
        ("frozen", set()),
        ("baseline", set()),
    ],
)
def test_preset_updates_the_expected_encoders_and_reloads(
    tiny_annotations, make_config, tmp_path, preset, expected
):
    config = make_config(preset, epochs=1)
    model = amsa.train(tiny_annotations, config, tmp_path)
    torch.manual_seed(config.seed)
    initial = amsa.AMSA(config).encoders.state_dict()
    updated = [name for name, x in model.encoders.state_dict().items() if not torch.equal(x, initial[name])]
    assert {"cbam" if "_attention." in name else name.split(".")[0] for name in updated} == expected
    expected_files = {"model.json", "model.safetensors", "history.csv", *["faces.json"] * config.face}
    assert {file.name for file in tmp_path.iterdir()} == expected_files | {".amsa-outputs.json"}
    loaded = amsa.load(tmp_path)
    assert loaded.config == config and loaded.record == model.record and have_equal_weights(loaded, model)


@pytest.mark.parametrize("branch", ["face", "body", "context"])
@pytest.mark.parametrize("fusion", ["adaptive", "ridge"])
def test_any_single_branch_trains_and_predicts(tiny_annotations, make_config, astronaut, branch, fusion):
    switches = {name: name == branch for name in ("face", "body", "context")}
    model = amsa.train(tiny_annotations, make_config("frozen", fusion=fusion, epochs=1, **switches))
    image, box = astronaut
    scores = amsa.predict(model, image, [box, (0, 300, 200, 500)])[amsa.CATEGORIES].to_numpy()
    assert list(model.encoders) == [branch] and np.allclose(*scores) == (branch == "context")
    with pytest.raises(amsa.AmsaError, match="This model has no"):
        amsa.grad_cam(model, image, box, "face" if branch == "body" else "body")


def test_categories_come_from_the_data(tiny_annotations, make_config, astronaut, tmp_path):
    names = {"Engagement": "focused", "Happiness": "glad"}
    annotations = tiny_annotations.drop(columns=set(amsa.CATEGORIES) - set(names)).rename(columns=names)
    amsa.train(annotations, make_config(), tmp_path)
    model = amsa.load(tmp_path)
    assert (
        model.categories == amsa.evaluate(model, annotations).categories.index.tolist() == ["focused", "glad"]
    )
    assert list(amsa.predict(model, *astronaut))[5:8] == ["focused", "glad", "valence"]
    assert len(amsa.grad_cam(model, *astronaut)) == 2
    with pytest.raises(amsa.AmsaError, match="none of the model's categories"):
        amsa.evaluate(model, tiny_annotations)


def test_result_depends_on_seed_but_not_on_test_split(tiny_annotations, make_config):
    first, without_test, other_seed = (
        amsa.train(table, make_config("frozen", seed=seed))
        for table, seed in [
            (tiny_annotations, 0),
            (tiny_annotations.query("split != 'test'"), 0),
            (tiny_annotations, 1),
        ]
    )
    assert (
        have_equal_weights(first, without_test) and first.record.thresholds == without_test.record.thresholds
    )
    assert not have_equal_weights(first, other_seed)


def test_global_rng_is_unchanged(tiny_annotations, make_config, astronaut, tmp_path, monkeypatch):
    monkeypatch.setenv("AMSA_CACHE", str(tmp_path / "cache"))
    load_mtcnn_stage.cache_clear()
    state = torch.get_rng_state()
    amsa.EmotionDataset(tiny_annotations, "val", make_config())  # its threads load MTCNN
    amsa.train(tiny_annotations, make_config(epochs=1), tmp_path)
    amsa.evaluate(model := amsa.load(tmp_path), tiny_annotations)
    amsa.predict(model, *astronaut)
    assert torch.equal(torch.get_rng_state(), state)


def test_best_epoch_is_restored(tiny_annotations, make_config):
    model = amsa.train(tiny_annotations, make_config("frozen", epochs=6, learning_rate=0.02))
    history = pd.DataFrame(model.record.history).set_index("epoch")
    assert model.record.best_epoch == history["val_map"].idxmax() < 6
    assert amsa.evaluate(model, tiny_annotations, "val").summary["score"]["mAP"] == pytest.approx(
        history["val_map"].max()
    )
    assert history["learning_rate"].tolist() == pytest.approx([0.02] * 5 + [0.002])


def test_feature_cache_is_reused_and_follows_the_weights(tiny_annotations, make_config, monkeypatch):
    model = amsa.train(tiny_annotations, make_config("frozen"))
    scores = amsa.evaluate(model, tiny_annotations).scores
    with monkeypatch.context() as patch:
        patch.setattr(Encoder, "forward", lambda *_: pytest.fail("The encoder ran again."))
        amsa.train(tiny_annotations, make_config("frozen", gamma=1, body=False))
    model.encoders["body"].backbone.conv1[0].weight.mul_(2)
    assert np.abs(amsa.evaluate(model, tiny_annotations).scores - scores).max() > 1e-4


def test_finished_run_is_loaded_and_never_overwritten(tiny_annotations, make_config, tiny_run):
    modification_time = (tiny_run / "model.safetensors").stat().st_mtime_ns
    assert have_equal_weights(amsa.train(tiny_annotations, make_config(), tiny_run), amsa.load(tiny_run))
    with pytest.raises(amsa.AmsaError, match="gamma=2.0, not 1.0"):
        amsa.train(tiny_annotations, make_config(gamma=1), tiny_run)
    with pytest.raises(amsa.AmsaError, match="epochs=2, not 5.*set initial_weights="):
        amsa.train(tiny_annotations, make_config(epochs=5), tiny_run)
    with pytest.raises(amsa.AmsaError, match="other data"):
        amsa.train(tiny_annotations[1:], make_config(), tiny_run)
    assert (tiny_run / "model.safetensors").stat().st_mtime_ns == modification_time


def test_resumed_run_equals_uninterrupted_run(tiny_annotations, make_config, tiny_run, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        amsa.train(tiny_annotations, make_config(), tmp_path, interrupt_training)
    with pytest.raises(amsa.AmsaError, match="Train again"):
        amsa.load(tmp_path)
    resumed, uninterrupted = amsa.train(tiny_annotations, make_config(), tmp_path), amsa.load(tiny_run)
    assert have_equal_weights(resumed, uninterrupted)
    assert resumed.record.history[-1]["val_loss"] == uninterrupted.record.history[-1]["val_loss"]


def test_damaged_or_newer_checkpoint_is_refused(tiny_run, tmp_path):
    directory = shutil.copytree(tiny_run, tmp_path / "run")
    (directory / "model.safetensors").write_bytes((directory / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(amsa.AmsaError, match="is damaged"):
        amsa.load(directory)
    shutil.copy(tiny_run / "model.safetensors", directory)
    (directory / "model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(amsa.AmsaError, match="format 99.*Update"):
        amsa.load(directory)


def test_initial_weights_are_copied_and_stored(tiny_annotations, make_config, tmp_path):
    source = amsa.train(tiny_annotations, make_config("paper", epochs=1), tmp_path / "source")
    config = make_config(initial_weights=tmp_path / "source", learning_rate=0, encoder_learning_rate=0)
    amsa.train(tiny_annotations, config, tmp_path / "run")
    with pytest.raises(amsa.AmsaError, match="different architecture. Set width=256"):
        amsa.train(tiny_annotations, replace(config, width=8))
    other_categories = amsa.train(tiny_annotations.drop(columns="Fear"), config)
    assert torch.equal(other_categories.head.hidden.weight, source.head.hidden.weight)
    assert torch.equal(other_categories.head.output.bias[-3:], source.head.output.bias[-3:])  # VAD
    shutil.rmtree(tmp_path / "source")
    assert have_equal_weights(amsa.load(tmp_path / "run"), source)


def test_tensorboard_log_matches_history(tiny_annotations, make_config, tmp_path):
    for _ in range(2):  # the finished run logs nothing
        model = amsa.train(tiny_annotations, make_config("frozen"), tmp_path, log_with="tensorboard")
    events = EventAccumulator(str(tmp_path / "logs")).Reload().Scalars("val_map")
    assert len(events) == 2 and {e.step: e.value for e in events} == pytest.approx(
        {r["epoch"]: r["val_map"] for r in model.record.history}
    )


def test_distillation_reduces_distance_to_teacher(tiny_annotations, make_config, tiny_run):
    def compute_distance(config):
        models = amsa.train(tiny_annotations, config), amsa.load(tiny_run)
        dataset = amsa.EmotionDataset(tiny_annotations, "train", config)
        student, teacher = (run_inference(model, dataset).logits.numpy() for model in models)  # uncalibrated
        return np.abs((student - student.mean(axis=0)) - (teacher - teacher.mean(axis=0))).mean()

    config = make_config("frozen", epochs=1, seed=1, learning_rate=0.01)
    assert compute_distance(
        replace(config, teacher=str(tiny_run), teacher_weight=10)
    ) < 0.9 * compute_distance(config)


def test_teacher_without_ratings_gives_no_vad_gradient(tiny_annotations, tiny_run):
    teacher = amsa.load(tiny_run)
    teacher.record.has_vad = False
    dataset = amsa.EmotionDataset(tiny_annotations, "train", teacher.config)
    logits, vad = (torch.zeros(2, size, requires_grad=True) for size in (26, 3))
    loss_function = add_distillation(lambda *_: 0 * vad.sum(), 0.3, teacher, dataset, torch.ones(26))
    loss_function(logits, vad, dataset[[0, 1]]).backward()
    assert logits.grad.any() and not vad.grad.any()


def test_ridge_matches_scikit_learn():
    torch.manual_seed(0)
    x, y = torch.randn(40, 9), torch.rand(40, 3)
    x -= x.mean(dim=0)
    np.testing.assert_allclose(ridge.solve_ridge(x, y, 5), Ridge(5).fit(x, y).coef_.T, atol=1e-5)


def test_ridge_priors_match_worked_example():
    counts, correlation = torch.tensor([0.0, 150]), torch.tensor([[1, 0.5], [0.5, 1]])
    assert ridge.blend_with_prior(torch.ones(1, 2), torch.zeros(1, 2), counts, 50).tolist() == [[0, 0.75]]
    assert ridge.add_correlated_weights(torch.tensor([[2.0, 4]]), correlation, counts, 50).tolist() == [
        [4, 4.25]
    ]


def test_clip_preset_trains_and_reloads(tiny_annotations, tmp_path):
    names = ["Engagement", "Happiness", "Pain"]
    annotations = tiny_annotations.groupby("split").head(3).drop(columns=set(amsa.CATEGORIES) - set(names))
    model = amsa.train(annotations, amsa.Config.preset("clip", face=False, context=False), tmp_path)
    report = amsa.evaluate(amsa.load(tmp_path), annotations, "val")
    assert report.summary["score"]["mAP"] == pytest.approx(model.record.val_map)
    assert not annotations["Pain"].any() and report.predictions["Pain"].std() > 0  # ranked by its prompts


@pytest.mark.parametrize("branch", ["face", "context"])
def test_disabling_a_branch_lowers_ap_of_its_planted_labels(practice_annotations, practice_model, branch):
    ablated = amsa.train(practice_annotations, amsa.Config.preset("frozen", **{branch: False}))
    full_ap, ablated_ap = (
        amsa.evaluate(m, practice_annotations).categories["ap"] for m in (practice_model, ablated)
    )
    own_drop, other_drop = ((full_ap - ablated_ap)[list(PLANTED[name])].mean() for name in (branch, "body"))
    assert own_drop > 10 and other_drop < own_drop / 4


@pytest.mark.release
def test_frozen_preset_beats_chance_on_real_data(emotic):
    summary = amsa.evaluate(amsa.train(emotic, amsa.Config.preset("frozen")), emotic).summary
    assert summary["score"]["mAP"] >= summary["baseline"]["mAP"] + 4
    assert summary["score"]["VAD MAE"] < summary["baseline"]["VAD MAE"]
