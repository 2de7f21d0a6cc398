"""Each internal stage of the package as a function without arguments, ready to be timed."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import torch
from accelerate import Accelerator

import amsa_lib as amsa
from amsa_lib.datasets.dataset import GroupedBatchSampler, augment_batch, build_loader
from amsa_lib.datasets.features import wrap_dataset, wrap_model
from amsa_lib.datasets.preprocessing import preprocess_annotations
from amsa_lib.explain.gradcam import PersonInputs, compute_raw_cams
from amsa_lib.inference.outputs import run_inference
from amsa_lib.training.components import build_optimizer
from amsa_lib.training.engine import train_one_epoch
from amsa_lib.training.components import build_loss_function
from amsa_lib.utils.device import select_mixed_precision


def prepare_heat_maps(model: amsa.AMSA, subject: PersonInputs) -> Callable[[], np.ndarray]:
    """All context maps at the crop's size, given the other branches' features."""
    features = amsa.BranchAdapter(model, subject).features
    crop = subject._replace(
        image=subject.image.resize((224, 224)), regions={"context": np.array([0, 0, 224, 224])}
    )
    return lambda: crop.project_to_image(
        compute_raw_cams(model, subject.inputs, "context", features).relu(), "context"
    )


def prepare_batches(rows: pd.DataFrame, augment: bool) -> Callable[[], int]:
    """One pass over shuffled `baseline` batches of the test `rows`."""
    config = amsa.Config.preset("baseline")
    dataset = amsa.EmotionDataset(rows, "test", config)
    loader = build_loader(dataset, GroupedBatchSampler(np.arange(len(dataset)), config.batch_size, 0))
    return lambda: sum(len(augment_batch(batch, config.sizes if augment else [])) for batch in loader)


def prepare_epoch(rows: pd.DataFrame, config: amsa.Config) -> Callable[[], float]:
    """One training epoch on `rows`, which are of one split."""
    accelerator = Accelerator(mixed_precision=select_mixed_precision())
    model, loss_function = amsa.AMSA(config).to(accelerator.device), build_loss_function(config)
    dataset = wrap_dataset(model, amsa.EmotionDataset(rows, rows["split"].iloc[0], config))
    loader = build_loader(dataset, GroupedBatchSampler(pd.factorize(rows["path"])[0], config.batch_size, 0))
    module, optimizer = accelerator.prepare(wrap_model(model), build_optimizer(model, loss_function, None))
    augment = partial(augment_batch, branches=config.sizes.keys() - dataset.features.keys())
    return partial(train_one_epoch, module, loader, loss_function, optimizer, accelerator, augment)


def prepare_scoring(model: amsa.AMSA, rows: pd.DataFrame) -> Callable[[], np.ndarray]:
    """The scores of the test `rows` from their crops. Subset bypasses the feature cache."""
    dataset = amsa.EmotionDataset(rows, "test", model.config)
    return lambda: (
        run_inference(model, torch.utils.data.Subset(dataset, range(len(dataset)))).logits.sigmoid().numpy()
    )


def crop_rows(rows: pd.DataFrame) -> object:
    return preprocess_annotations(rows, amsa.Config.preset("paper").sizes)
