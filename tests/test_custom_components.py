"""A student's own loop, loss, head, model, optimizer and scheduler."""

import copy
import itertools
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from conftest import have_equal_weights, interrupt_after, interrupt_training
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader

import amsa_lib as amsa
from amsa_lib.inference.loop import call_model
from amsa_lib.inference.outputs import run_inference
from amsa_lib.ops.losses import focal_loss


class MeanHead(nn.Module):
    def __init__(self, feature_sizes, output_size):
        super().__init__()
        self.layers = nn.ModuleDict(
            {name: nn.Linear(size, output_size) for name, size in feature_sizes.items()}
        )

    def forward(self, features, has_face):
        return sum(self.layers[name](x) for name, x in features.items()) / len(features)


class BodyColorModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 29))

    def forward(self, face, body, context, has_face):
        return self.layers(body.float().mean(dim=(2, 3))).split([26, 3], dim=1)


def compute_branching_loss(logits, labels, positive_weight=3.0):
    if not labels.any():
        return logits.exp().mean()
    return F.binary_cross_entropy_with_logits(logits, labels, pos_weight=torch.tensor(positive_weight))


def chain_schedulers(optimizer, factor=0.5):
    return lr_scheduler.ChainedScheduler([lr_scheduler.ExponentialLR(optimizer, factor)])


def run_custom_loop(model, annotations, config):
    torch.manual_seed(0)
    loader = DataLoader(amsa.EmotionDataset(annotations, "train", config), batch_size=8, shuffle=True)
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=0.01), []
    for batch in [*loader, *loader, *loader]:
        optimizer.zero_grad()
        logits, _ = model(batch["face"], batch["body"], batch["context"], batch["has_face"])
        loss = F.binary_cross_entropy_with_logits(logits, batch["labels"])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert np.mean(losses[-5:]) < np.mean(losses[:5])


@pytest.mark.parametrize("seed", range(2))
def test_custom_loop_gives_correct_baselines_and_saves(
    seed, tiny_annotations, make_config, tiny_run, tmp_path
):
    torch.manual_seed(seed)
    model = amsa.AMSA(make_config())
    model.encoders["body"].requires_grad_(True)
    run_custom_loop(model, tiny_annotations, model.config)
    model.requires_grad_(False)  # the trained weights must be saved regardless
    report = amsa.evaluate(model, tiny_annotations)
    expected = amsa.evaluate(amsa.load(tiny_run), tiny_annotations).summary["baseline"]
    assert (
        report.summary["baseline"][["Jaccard", "VAD MAE"]].tolist()
        == expected[["Jaccard", "VAD MAE"]].tolist()
    )

    amsa.save_model(model, tmp_path, tiny_annotations)
    loaded = amsa.load(tmp_path)
    assert have_equal_weights(loaded, model) and model.training
    pd.testing.assert_frame_equal(amsa.evaluate(loaded, tiny_annotations).predictions, report.predictions)
    assert loaded.record.mean_scores == pytest.approx(report.record.mean_scores)
    with pytest.raises(amsa.AmsaError, match="already holds a run"):
        amsa.save_model(model, tmp_path, tiny_annotations)
    with pytest.raises(amsa.AmsaError, match="holds a finished run"):
        amsa.train(tiny_annotations, model.config, tmp_path)


def test_custom_module_is_saved_with_a_config(tiny_annotations, make_config, astronaut, tmp_path):
    model, config = BodyColorModel(), make_config()
    run_custom_loop(model, tiny_annotations, config)
    with pytest.raises(amsa.AmsaError, match="call save_model"):
        amsa.evaluate(model, tiny_annotations)
    amsa.save_model(model, tmp_path, tiny_annotations, config)
    loaded = amsa.load(tmp_path, model=BodyColorModel)
    pd.testing.assert_frame_equal(amsa.predict(loaded, *astronaut), amsa.predict(model, *astronaut))


def test_custom_criterion_equal_to_the_default_gives_equal_weights(tiny_annotations, make_config):
    config = make_config("frozen", initialize_head=False)
    default = amsa.train(tiny_annotations, config)
    assert have_equal_weights(amsa.train(tiny_annotations, config, criterion=focal_loss), default)
    assert not have_equal_weights(
        amsa.train(tiny_annotations, config, criterion=nn.BCEWithLogitsLoss()), default
    )


@pytest.mark.parametrize(
    "scheduler",
    [
        partial(lr_scheduler.CosineAnnealingLR, T_max=3),
        partial(lr_scheduler.ReduceLROnPlateau, patience=0, threshold=0.9),
        chain_schedulers,
        partial(lr_scheduler.MultiStepLR, milestones=[1, 2]),
        partial(lr_scheduler.LambdaLR, lr_lambda=lambda epoch: 0.5**epoch),
        partial(lr_scheduler.OneCycleLR, max_lr=0.002, total_steps=15),
    ],
)
def test_custom_components_resume_exactly(tiny_annotations, make_config, tmp_path, scheduler):
    optimizer = partial(torch.optim.SGD, lr=0.002, momentum=0.9)
    train = partial(amsa.train, tiny_annotations, make_config(epochs=3), head=MeanHead, optimizer=optimizer)
    train = partial(train, criterion=compute_branching_loss, scheduler=scheduler)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, interrupt_after(2))
    resumed, uninterrupted = (
        pd.DataFrame(m.record.history).drop(columns="seconds") for m in (train(tmp_path), train())
    )
    pd.testing.assert_frame_equal(resumed, uninterrupted, check_exact=True)
    assert resumed["learning_rate"].nunique() > 1

    components = amsa.load(tmp_path, head=MeanHead).record.components
    assert list(components.values()) == [
        "MeanHead", "compute_branching_loss", "SGD",
        getattr(scheduler, "func", lr_scheduler.ChainedScheduler).__name__,
    ]  # fmt: skip


def test_instances_resume_after_an_interrupt(tiny_annotations, make_config, tmp_path):
    def create_instances():
        torch.manual_seed(0)
        model = BodyColorModel()
        optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
        return {
            "model": model,
            "optimizer": optimizer,
            "scheduler": lr_scheduler.ExponentialLR(optimizer, 0.5),
        }

    config, instances = make_config(epochs=3), create_instances()
    with pytest.raises(KeyboardInterrupt):
        amsa.train(tiny_annotations, config, tmp_path, interrupt_training, **instances)
    model = amsa.train(tiny_annotations, config, tmp_path, **instances)
    assert model is instances["model"] and [row["learning_rate"] for row in model.record.history] == [
        0.1,
        0.05,
        0.025,
    ]
    assert have_equal_weights(model, amsa.train(tiny_annotations, config, **create_instances()))


def test_finished_run_with_custom_components_is_never_returned(
    tiny_annotations, make_config, tiny_run, tmp_path
):
    train = partial(amsa.train, tiny_annotations, make_config("frozen"), tmp_path)
    model = train(head=MeanHead, criterion=compute_branching_loss)
    assert have_equal_weights(amsa.load(tmp_path, head=MeanHead), model)
    with pytest.raises(amsa.AmsaError, match="custom head, MeanHead.*head="):
        amsa.load(tmp_path)
    for call in (
        train,
        partial(train, head=MeanHead, criterion=compute_branching_loss),
        partial(amsa.train, tiny_annotations, make_config(), tiny_run, criterion=focal_loss),
    ):
        with pytest.raises(amsa.AmsaError, match="cannot tell whether custom code has changed"):
            call()


def test_unfinished_run_refuses_other_components_and_settings(tiny_annotations, make_config, tmp_path):
    scheduler = partial(lr_scheduler.OneCycleLR, max_lr=0.01, total_steps=10)
    arguments = {"optimizer": torch.optim.AdamW, "scheduler": scheduler}
    train = partial(amsa.train, tiny_annotations, make_config("frozen"), tmp_path, **arguments)
    with pytest.raises(KeyboardInterrupt):
        train(interrupt_training)
    for changes, message in [
        ({"head": MeanHead}, "head=None, not 'MeanHead'"),
        ({"optimizer": partial(torch.optim.AdamW, weight_decay=0.5)}, "weight_decay=0.01, not 0.5"),
        ({"scheduler": partial(scheduler, pct_start=0.5)}, "end_step=2.0, not 4.0"),
    ]:
        with pytest.raises(amsa.AmsaError, match=message):
            train(**changes)


@pytest.mark.parametrize(
    ("scheduler", "step_count"),
    [(None, 17), *((partial(lr_scheduler.OneCycleLR, max_lr=0.1, total_steps=20), n) for n in (3, 8))],
)
def test_instances_resume_from_the_middle_of_an_epoch(
    tiny_annotations, make_config, tmp_path, scheduler, step_count
):
    def create_instances():
        torch.manual_seed(0)
        optimizer = torch.optim.Adam((model := BodyColorModel()).parameters(), lr=0.1)
        return {"model": model, "optimizer": optimizer, "scheduler": scheduler and scheduler(optimizer)}

    def interrupt_step(*arguments):
        if next(steps) == step_count:
            raise KeyboardInterrupt

    config, instances, steps = make_config(epochs=4, lr_step_size=2), create_instances(), itertools.count(1)
    with instances["optimizer"].register_step_post_hook(interrupt_step), pytest.raises(KeyboardInterrupt):
        amsa.train(tiny_annotations, config, tmp_path, **instances)
    models = (
        amsa.train(tiny_annotations, config, tmp_path, **instances),
        amsa.train(tiny_annotations, config, **create_instances()),
    )
    resumed, expected = (pd.DataFrame(model.record.history).drop(columns="seconds") for model in models)
    pd.testing.assert_frame_equal(resumed, expected, check_exact=True)


class GeometryAMSA(amsa.AMSA):
    def __init__(self, config, categories):
        super().__init__(config, categories, extra_feature_sizes={"geometry": 4})
        self.geometry = nn.Linear(2, 4)

    def forward_features(self, face, body, context, position):
        return super().forward_features(face, body, context) | {"geometry": self.geometry(position)}


@pytest.mark.parametrize("fusion", ["adaptive", "concat"])
def test_fourth_branch_gets_its_input_and_trains(tiny_annotations, make_config, astronaut, tmp_path, fusion):
    annotations = tiny_annotations.assign(position=list(tiny_annotations[["x1", "y1"]].to_numpy() / 100))
    config = make_config("frozen", fusion=fusion, face=False, extra_inputs=["position"], weight_decay=0)
    model = amsa.train(annotations, config, tmp_path, model=GeometryAMSA)
    torch.manual_seed(config.seed)
    assert not torch.equal(model.geometry.weight, GeometryAMSA(config, amsa.CATEGORIES).geometry.weight)
    loaded, moved = (
        amsa.load(tmp_path, model=GeometryAMSA),
        annotations.assign(position=annotations["position"] + 5),
    )
    np.testing.assert_array_equal(
        amsa.evaluate(loaded, annotations).scores, amsa.evaluate(model, annotations).scores
    )
    assert not np.allclose(amsa.evaluate(loaded, moved).scores, amsa.evaluate(model, annotations).scores)
    with pytest.raises(amsa.AmsaError, match="extra_inputs"):
        amsa.predict(model, *astronaut)


def test_hook_sees_the_whole_batch(tiny_annotations, tiny_run):
    model, row_counts = amsa.load(tiny_run), []
    for encoder in model.encoders.values():
        encoder.backbone.layer4.register_forward_hook(lambda _, __, output: row_counts.append(len(output)))
    report = amsa.evaluate(model, tiny_annotations)
    assert row_counts == [14] * 3 and report.annotations["path"].nunique() == 10


def test_model_exports_with_a_dynamic_batch(tiny_annotations, tiny_run):
    model = amsa.load(tiny_run)
    dataset = amsa.EmotionDataset(tiny_annotations, "val", model.config)
    example, inputs = (tuple(dataset[range(count)].values())[:4] for count in (2, 7))
    program = torch.export.export(model, example, dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}] * 4)
    torch.testing.assert_close(program.module()(*inputs), model(*inputs))


def test_transform_is_applied_with_frozen_encoders(tiny_annotations, make_config):
    model = amsa.AMSA(make_config("frozen"))
    dataset = amsa.EmotionDataset(tiny_annotations, "train", model.config, lambda x: 255 - x)
    amsa.initialize_head(model, dataset)
    batch = dataset[range(len(dataset))]
    torch.testing.assert_close(
        model.standardizers["body"].mean, model.encoders["body"](batch["body"]).mean(dim=0)
    )
    torch.testing.assert_close(
        run_inference(model, dataset).logits, call_model(model.eval(), batch)[0], atol=1e-4, rtol=0
    )


def test_overridden_forward_is_not_bypassed_by_the_feature_cache(tiny_annotations, make_config):
    class ContextBlindAMSA(amsa.AMSA):
        def forward(self, face, body, context, has_face):
            return super().forward(face, body, torch.zeros_like(context), has_face)

    model = amsa.train(
        tiny_annotations, make_config("frozen", face=False, body=False), model=ContextBlindAMSA
    )
    assert amsa.evaluate(model, tiny_annotations).scores.std(axis=0).max() < 1e-6


def test_untrained_instance_equals_default_and_trained_one_is_not_reinitialized(
    tiny_annotations, make_config, tiny_run
):
    torch.manual_seed(0)
    model = amsa.train(tiny_annotations, make_config(), model=amsa.AMSA(make_config()))
    assert have_equal_weights(model, amsa.load(tiny_run))
    amsa.train(tiny_annotations, make_config(learning_rate=0, encoder_learning_rate=0), model=model)
    assert have_equal_weights(model, amsa.load(tiny_run))


def test_invalid_components_are_refused(tiny_annotations, make_config):
    for arguments, message in [
        ({"criterion": lambda logits, labels: 1.0}, "must return a tensor"),
        ({"head": lambda sizes, output_size: MeanHead(sizes, 26)}, r"shapes \[\(8, 26\), \(8, 3\)\]"),
        ({"optimizer": torch.optim.SGD(BodyColorModel().parameters())}, "none of the model's parameters"),
        ({"model": amsa.AMSA(make_config(width=8))}, "built with width=8"),
        ({"log_with": "tensorboard"}, "Pass out="),
    ]:
        with pytest.raises(amsa.AmsaError, match=message):
            amsa.train(tiny_annotations, make_config(), **arguments)


def test_hooks_are_honored_and_never_reach_the_feature_cache(
    tiny_annotations, make_config, monkeypatch, tmp_path
):
    model = amsa.train(tiny_annotations, make_config("frozen", face=False, body=False))
    expected = amsa.evaluate(model, tiny_annotations).scores
    monkeypatch.setattr("amsa_lib.inference.features.FEATURES_VERSION", str(tmp_path))
    for module, hook in [
        (model.encoders["context"].backbone, lambda _, __, output: 0 * output),
        (model, lambda _, __, outputs: (0 * outputs[0], outputs[1])),
    ]:
        with module.register_forward_hook(hook):
            assert amsa.evaluate(model, tiny_annotations).scores.std(axis=0).max() < 1e-6
    model.head.train()  # dropout must stay off during evaluation
    np.testing.assert_allclose(amsa.evaluate(model, tiny_annotations).scores, expected, atol=1e-6)
    assert model.head.dropout.training and not model.training


def test_training_coexists_with_a_custom_accelerator(tiny_annotations, make_config, tiny_run, request):
    request.addfinalizer(AcceleratorState._reset_state)
    accelerator = Accelerator(mixed_precision="bf16")
    assert have_equal_weights(amsa.train(tiny_annotations, make_config()), amsa.load(tiny_run))
    assert accelerator.mixed_precision == "bf16"


def test_refused_call_leaves_a_trained_instance_unchanged(tiny_annotations, make_config, tiny_run):
    model = amsa.train(tiny_annotations, make_config(seed=1))
    expected = copy.deepcopy(model)
    with pytest.raises(amsa.AmsaError, match="holds a finished run"):
        amsa.train(tiny_annotations, make_config(), tiny_run, model=model)
    assert have_equal_weights(model, expected) and (model.config, model.record) == (
        expected.config,
        expected.record,
    )


def test_custom_head_starts_at_the_label_rates_and_mean_vad(tiny_annotations, make_config):
    model = amsa.AMSA(make_config("frozen"), head=MeanHead)
    dataset = amsa.EmotionDataset(tiny_annotations, "train", model.config)
    amsa.initialize_head(model, dataset)
    logits, vad = model(*list(dataset[range(37)].values())[:4])
    torch.testing.assert_close(vad.mean(dim=0), dataset.vad.mean(dim=0), atol=1e-3, rtol=0)
    torch.testing.assert_close(
        logits.mean(dim=0).sigmoid(), (dataset.labels.sum(dim=0) + 1) / 39, atol=1e-3, rtol=0
    )


def test_scheduler_interval_overrides_the_default(tiny_annotations, make_config):
    model = amsa.train(
        tiny_annotations, make_config("frozen"), scheduler=chain_schedulers, scheduler_interval="batch"
    )
    assert model.record.history[1]["learning_rate"] == pytest.approx(1e-3 * 0.5**5)


@pytest.mark.parametrize("scheduler", [None, torch.optim.lr_scheduler.ReduceLROnPlateau])
def test_batch_interval_is_refused_where_it_cannot_apply(scheduler, tiny_annotations, make_config):
    with pytest.raises(amsa.AmsaError, match="requires scheduler="):
        amsa.train(tiny_annotations, make_config("frozen"), scheduler=scheduler, scheduler_interval="batch")


def test_saving_an_unchanged_model_keeps_its_record(tiny_annotations, tiny_run, tmp_path):
    amsa.save_model(amsa.load(tiny_run), tmp_path, tiny_annotations)
    assert amsa.load(tmp_path).record == amsa.load(tiny_run).record


def test_model_is_saved_after_its_first_epoch_failed(tiny_annotations, make_config, tmp_path):
    def interrupt(logits, labels):
        raise KeyboardInterrupt

    model = amsa.AMSA(make_config("frozen"), amsa.CATEGORIES)
    with pytest.raises(KeyboardInterrupt):
        amsa.train(tiny_annotations, model.config, model=model, criterion=interrupt)
    amsa.save_model(model, tmp_path / "run", tiny_annotations)
    assert have_equal_weights(model, amsa.load(tmp_path / "run"))
