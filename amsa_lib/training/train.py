"""Train a model from an annotation table."""

from pathlib import Path
from typing import Any, Literal

import pandas as pd
from torch.optim import Optimizer

from amsa_lib.checkpoint.load import find_checkpoint, load
from amsa_lib.checkpoint.weights import copy_weights, describe_model
from amsa_lib.config import Config
from amsa_lib.datasets.dataset import EmotionDataset
from amsa_lib.datasets.splits import TrainingSplits
from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.models.amsa import AMSA
from amsa_lib.models.builder import ModelArgument, build_model
from amsa_lib.models.heads import HeadArgument
from amsa_lib.models.metadata import EmotionModel
from amsa_lib.ops.losses import Criterion
from amsa_lib.training.callbacks import EpochCallback, create_tracker_callback, log_epoch
from amsa_lib.training.distillation import add_distillation
from amsa_lib.training.distributed import join_processes
from amsa_lib.training.engine import LossFunction
from amsa_lib.training.epochs import train_epochs, train_linear_probe
from amsa_lib.training.face_boxes import persist_face_boxes
from amsa_lib.training.initialization import initialize_weights, read_initial_weights
from amsa_lib.training.objective import compute_prior_logits
from amsa_lib.training.optimizer import OptimizerArgument, SchedulerArgument
from amsa_lib.training.record import create_record, fit_thresholds
from amsa_lib.training.resume import check_run_identity, resolve_run_splits, resume_run
from amsa_lib.training.run import open_run
from amsa_lib.training.state import build_training_state
from amsa_lib.utils.cache import create_lock
from amsa_lib.utils.device import select_device, translate_memory_errors, use_seed
from amsa_lib.utils.logging import is_main_process, logger


def train(
    people: pd.DataFrame,
    config: Config,
    out: str | Path | None = None,
    on_epoch: EpochCallback = log_epoch,
    *,
    criterion: Criterion | None = None,
    model: ModelArgument = None,
    head: HeadArgument = None,
    optimizer: OptimizerArgument = None,
    scheduler: SchedulerArgument = None,
    scheduler_interval: Literal["epoch", "batch"] | None = None,
    log_with: str | None = None,
) -> AMSA:
    """Train on the train split, and return the model of the epoch with the best validation mAP.

    Args:
        people: A table from `read_annotations`. Its test rows are not used.
        config: The model and its training.
        out: A run directory, saved after each epoch. A repeated call resumes the run. If it is finished,
            the call loads it, or is refused if it has custom components. So are other settings or data.
        on_epoch: Called with the history after each epoch. None is silent.
        criterion: A category loss, `criterion(logits, labels)`, in place of `config.loss`. An unreduced
            result is summed over the categories, like the built-in losses. A mean is K times smaller.
        model: A module with AMSA's `forward`, which is trained in place, or its class.
        head: A fusion head in place of `config.fusion`. See `AMSA`.
        optimizer: An optimizer of `model`, or a function from the trainable parameters to an optimizer.
        scheduler: A scheduler of `optimizer`, or a function from the optimizer to a scheduler.
        scheduler_interval: When the scheduler steps. By default after each epoch, but OneCycleLR and CyclicLR
            after each batch.
        log_with: "tensorboard" writes to `out`/logs.
    """
    arguments = {
        "model": model,
        "head": head,
        "criterion": criterion,
        "optimizer": optimizer,
        "scheduler": scheduler,
        "scheduler_interval": scheduler_interval,
    }
    custom_roles = {role for role in arguments if arguments[role] is not None}
    memory_hint = f"try batch_size={max(config.batch_size // 2, 2)}"
    with open_run(out) as run, join_processes(), use_seed(config.seed), translate_memory_errors(memory_hint):
        callbacks = [run.save_history, create_tracker_callback(log_with, run.directory), on_epoch]

        # The table becomes each split's rows and their hash. Nothing below reads it again.
        splits = resolve_run_splits(run, people, config)
        check_run_identity(run, config, splits, bool(custom_roles))
        if run.directory and run.checkpoint and run.checkpoint.is_finished:
            return load_finished_run(run.directory, on_epoch)

        # The model and the optimizer.
        module: Any = build_model(config, splits.categories, model, head).to(select_device())
        teacher = load(config.teacher) if config.teacher else None
        initial_run = find_checkpoint(config.initial_weights) if config.initial_weights else None
        initial_weights = read_initial_weights(initial_run, module) if initial_run else {}
        check_compatibility(module, teacher, custom_roles)
        state = build_training_state(module, criterion, optimizer, scheduler, scheduler_interval)

        # The record, and the datasets. Validation loses the images that any of these models trained on.
        sources = [source.record for source in (module, teacher, initial_run) if source is not None]
        for source in sources:
            splits = splits.exclude_from_val(source.get_excluded_ids("val"))
        record = create_record(splits, config, sources)
        record.components, stored_keys = describe_model(module, "model" in custom_roles)
        record.components |= state.get_component_names(custom_roles)
        train_set, val_set = build_datasets(splits, config, run.output_directory)
        record.sample_counts = {"train": len(train_set), "val": len(val_set)}  # without unreadable images

        # The weights: from the run's last epoch, or else the initial ones.
        prior_logits = compute_prior_logits(train_set.labels, config, "criterion" in custom_roles)
        is_resumed = resume_run(run, state, record)
        module.record = record
        if not is_resumed:
            initialize_weights(module, initial_weights, train_set, prior_logits)
            state.best_weights = copy_weights(module, [*stored_keys, *initial_weights])
            if isinstance(optimizer, Optimizer):  # its initial state must survive an interruption
                run.save_progress(state)

        # The epochs.
        loss_function: LossFunction = state.loss_function
        if teacher:
            loss_function = add_distillation(
                loss_function, config.teacher_weight, teacher, train_set, prior_logits
            )
        if config.fusion == "ridge" and isinstance(module, AMSA):
            epochs = train_linear_probe(module, train_set, val_set, splits.all_train_labels)
        else:
            epochs = train_epochs(state, train_set, val_set, loss_function)
        for metrics in epochs:
            state.record_epoch(metrics)
            run.save_progress(state)
            for callback in callbacks:
                if callback and is_main_process():
                    callback(pd.DataFrame(record.history))

        # Keep the best epoch, fit its thresholds, and save.
        module.load_state_dict(state.best_weights, strict=False)
        fit_thresholds(module, val_set)
        run.finish(module, state.best_weights)
        return module.eval()


def build_datasets(
    splits: TrainingSplits, config: Config, directory: Path | None
) -> tuple[EmotionDataset, EmotionDataset]:
    """Return the train and val datasets. One process fills the crop cache, and the others reuse it."""
    rows = pd.concat([splits.train, splits.val])
    with create_lock(splits.dataset_hash), persist_face_boxes(directory if config.face else None, rows):
        return EmotionDataset(splits.train, None, config), EmotionDataset(splits.val, None, config)


def load_finished_run(directory: Path, on_epoch: EpochCallback) -> AMSA:
    model = load(directory)
    if on_epoch and is_main_process():
        logger.info(f"{directory} already holds this run, finished: loading it.")
        on_epoch(pd.DataFrame(model.record.history))
    return model


def check_compatibility(model: EmotionModel, teacher: EmotionModel | None, custom_roles: set[str]) -> None:
    config = model.config
    categories = model.record.categories
    if config.fusion == "ridge" and custom_roles - {"model"}:
        raise AmsaError("fusion='ridge' has no training loop. For custom components, set fusion='concat'.")
    if teacher and not set(categories) <= set(teacher.record.categories):
        raise AmsaError(
            f"teacher={config.teacher!r} lacks some of the data's categories. Choose one that has them all."
        )
    if config.has_text_prior and not (isinstance(model, AMSA) and model.is_clip):
        raise AmsaError("word_prior requires a CLIP backbone in every branch. Set word_prior=0.")
    for category in config.descriptions:
        check_choice("described category", category, categories)
