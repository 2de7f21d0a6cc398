"""Train a model from an annotation table."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal, cast

import pandas as pd
import torch
from accelerate import Accelerator
from torch import nn

from amsa_lib.config import Config
from amsa_lib.datasets.dataset import EmotionDataset
from amsa_lib.datasets.table import get_categories
from amsa_lib.errors import AmsaError, check_choice, require_extra
from amsa_lib.models.amsa import AMSA, EmotionModel
from amsa_lib.models.heads import HeadFactory
from amsa_lib.training import components
from amsa_lib.training.checkpoint import copy_state, find_checkpoint, load, write_checkpoint
from amsa_lib.training.distillation import compute_teacher_outputs
from amsa_lib.training.initialization import initialize_head, read_initial_weights
from amsa_lib.training.linear_probe import fit_linear_probe
from amsa_lib.training.objective import Criterion, build_loss_function, compute_prior_logits
from amsa_lib.training.resume import find_matching_run, load_progress, lock_run_directory, persist_face_boxes
from amsa_lib.training.save import compute_metrics, create_record, finalize_record, select_training_rows
from amsa_lib.training.trainer import Trainer, open_accelerator
from amsa_lib.utils.device import hash_weights
from amsa_lib.utils.files import create_lock
from amsa_lib.utils.logging import logger

type EpochCallback = Callable[[pd.DataFrame], object] | None


def log_epoch(history: pd.DataFrame) -> None:
    row = history.iloc[-1]
    logger.info(
        f"epoch {row.epoch:2.0f}  loss {row.loss:.3f}  validation mAP {row.val_map:.1f} "
        f"(random scores {row.val_random_map:.1f})  VAD MAE {row.val_vad_mae:.3f}  {row.seconds:.1f} s"
    )


def train(
    people: pd.DataFrame,
    config: Config,
    out: str | Path | None = None,
    on_epoch: EpochCallback = log_epoch,
    *,
    criterion: Criterion | None = None,
    model: components.ModelArgument = None,
    head: nn.Module | HeadFactory | None = None,
    optimizer: components.OptimizerArgument = None,
    scheduler: components.SchedulerArgument = None,
    scheduler_interval: Literal["epoch", "batch"] | None = None,
    log_with: str | None = None,
) -> AMSA:
    """Train on the train split, and return the model of the epoch with the best validation mAP.

    Args:
        people: A table from `read_annotations`. Its test rows are not used.
        config: The model and its training.
        out: A run directory, saved after each epoch. A repeated call resumes the run, or loads it if it is
            finished. A directory that holds other settings or other data is refused.
        on_epoch: Called with the history after each epoch. None is silent.
        criterion: A category loss, `criterion(logits, labels)`, in place of `config.loss`. An unreduced
            result is summed over the categories, like the built-in losses. A mean is K times smaller.
        model: A module with AMSA's `forward`, which is trained in place, or its class.
        head: A fusion head in place of `config.fusion`. See `AMSA`.
        optimizer: An optimizer of `model`, or a function from the trainable parameters to an optimizer.
        scheduler: A scheduler of `optimizer`, or a function from the optimizer to a scheduler.
        scheduler_interval: When the scheduler steps. By default after each epoch, but OneCycleLR and CyclicLR
            after each batch.
        log_with: An accelerate tracker, such as "tensorboard". It writes to `out`/logs.
    """
    directory = None if out is None else Path(out).expanduser()
    if config.fusion == "ridge" and any(x is not None for x in (criterion, head, optimizer, scheduler)):
        raise AmsaError("fusion='ridge' has no training loop. For custom components, set fusion='concat'.")

    with open_run(directory, log_with) as accelerator, translate_memory_errors(config):
        # 1. Build every component, and check that `directory` holds no other run.
        with restore_metadata_on_error(model):
            torch.manual_seed(config.seed)
            is_custom = model is not None or head is not None
            model = components.build_model(config, get_categories(people), model, head).to(accelerator.device)
            teacher = load(config.teacher) if config.teacher else None
            source = find_checkpoint(config.initial_weights) if config.initial_weights else None
            initial_weights = read_initial_weights(source, model) if source else {}
            check_compatibility(model, teacher)

            source_records = [other.record for other in (model, teacher, source) if other is not None]
            rows = select_training_rows(people, source_records)
            model.record = create_record(rows, source_records, config.has_text_prior)
            model.record.components, checkpoint_keys = components.inspect_model(model, is_custom)
            checkpoint_keys = list(dict.fromkeys([*checkpoint_keys, *initial_weights]))
            trainer = build_trainer(model, criterion, optimizer, scheduler, scheduler_interval, accelerator)
            checkpoint = find_matching_run(directory, model, people) if directory else None
        accelerator.wait_for_everyone()  # every process must read the directory before the first one writes

        def report_epoch() -> None:
            history = trainer.model.record.history
            accelerator.log(history[-1], step=len(history))
            if on_epoch and accelerator.is_main_process:
                on_epoch(pd.DataFrame(history))

        if checkpoint and checkpoint.is_finished:
            checkpoint.restore_model(model, checkpoint.read_weights())
            if on_epoch:
                logger.info(f"{directory} already holds this run, finished: loading it.")
            report_epoch()
            return cast(AMSA, model.eval())

        # 2. Crop the images. One process fills the cache, and the others reuse it.
        save_directory = directory if accelerator.is_main_process else None
        with create_lock(model.record.dataset_hash), persist_face_boxes(save_directory, rows, config):
            train_set, val_set = (EmotionDataset(rows, split, config) for split in ("train", "val"))
        model.record.sample_counts = {"train": len(train_set), "val": len(val_set)}

        # 3. Train.
        if config.fusion == "ridge" and isinstance(model, AMSA):
            train_linear_probe(model, train_set, val_set, people)
            report_epoch()
        else:
            prior_logits = compute_prior_logits(train_set.labels, config, criterion is not None)
            if checkpoint:
                logger.info(f"Resuming {directory} after epoch {len(checkpoint.record.history)}.")
                best_weights = load_progress(checkpoint, model, trainer.loss_function, trainer.optimizer)
            else:
                model.load_state_dict(initial_weights, strict=False)
                if config.initialize_head and isinstance(model, AMSA) and model.is_untrained:
                    initialize_head(model, train_set, prior_logits)
                best_weights = copy_state(model, checkpoint_keys)
            teacher_outputs = compute_teacher_outputs(teacher, train_set, prior_logits) if teacher else None
            trainer.fit(train_set, val_set, best_weights, teacher_outputs, save_directory, report_epoch)

        # 4. Fit the thresholds, and save.
        finalize_record(model, val_set)
        if save_directory:
            write_checkpoint(model, checkpoint_keys, save_directory)
        accelerator.wait_for_everyone()
        return cast(AMSA, model.eval())


@contextmanager
def open_run(directory: Path | None, log_with: str | None) -> Iterator[Accelerator]:
    """Lock `directory` and start the tracker. On exit, release both and restore the caller's RNG state."""
    if log_with and not directory:
        raise AmsaError(f"{log_with=} requires a run directory. Pass out= too.")
    if log_with == "tensorboard":
        with require_extra("tensorboard", "Logging to TensorBoard"):
            import tensorboard  # noqa: F401 (accelerate would skip a missing tracker silently)
    with ExitStack() as stack:
        accelerator = stack.enter_context(open_accelerator(log_with, directory))
        gpu_count = torch.cuda.device_count() if accelerator.device.type == "cuda" else 0
        stack.enter_context(torch.random.fork_rng(range(gpu_count)))
        if directory and accelerator.is_main_process:
            stack.enter_context(lock_run_directory(directory))
        accelerator.init_trackers("logs")
        for tracker in accelerator.trackers:
            stack.callback(tracker.finish)
        yield accelerator


@contextmanager
def translate_memory_errors(config: Config) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise AmsaError(
            f"The GPU is out of memory with batch_size={config.batch_size}. Close other programs and "
            f"notebooks that use it, or try batch_size={max(config.batch_size // 2, 2)}."
        ) from error


@contextmanager
def restore_metadata_on_error(model: object) -> Iterator[None]:
    """Leave a caller's model with its own config and record if the call is refused."""
    metadata = {name: getattr(model, name) for name in ("config", "record") if hasattr(model, name)}
    try:
        yield
    except Exception:
        for name, value in metadata.items():
            setattr(model, name, value)
        raise


def check_compatibility(model: EmotionModel, teacher: EmotionModel | None) -> None:
    if teacher and not set(model.record.categories) <= set(teacher.record.categories):
        raise AmsaError(f"teacher={model.config.teacher!r} lacks some of the data's categories.")
    is_clip = isinstance(model, AMSA) and all(encoder.is_clip for encoder in model.encoders.values())
    if model.config.has_text_prior and not is_clip:
        raise AmsaError("word_prior requires a CLIP backbone in every branch. Set word_prior=0.")
    for category in model.config.descriptions:
        check_choice("described category", category, model.record.categories)


def build_trainer(
    model: EmotionModel,
    criterion: Criterion | None,
    optimizer: components.OptimizerArgument,
    scheduler: components.SchedulerArgument,
    scheduler_interval: str | None,
    accelerator: Accelerator,
) -> Trainer:
    """Build the default for each component that is None, and describe the others in the model's record."""
    loss_function = build_loss_function(model.config, criterion).to(accelerator.device)
    built_optimizer = components.build_optimizer(model, loss_function, optimizer)
    built_scheduler = components.build_scheduler(built_optimizer, model.config, scheduler)
    record = model.record
    if criterion is not None:
        record.components["criterion"] = components.describe_criterion(
            criterion, len(record.categories), accelerator.device
        )
    if optimizer is not None:
        record.components["optimizer"] = components.describe_optimizer(built_optimizer)
    if scheduler is not None:
        record.components["scheduler"] = components.describe_scheduler(built_scheduler)
    if scheduler_interval is not None:
        check_choice("scheduler_interval", scheduler_interval, ["epoch", "batch"])
        record.components["scheduler_interval"] = scheduler_interval
    if isinstance(model, AMSA) and not model.is_untrained:
        record.start_hash = hash_weights(model.head)
    components.compute_reference_outputs(model)  # validates a custom model's output shapes
    return Trainer(model, loss_function, built_optimizer, built_scheduler, scheduler_interval, accelerator)


def train_linear_probe(
    model: AMSA, train_set: EmotionDataset, val_set: EmotionDataset, annotations: pd.DataFrame
) -> None:
    """Fit the linear probe, and record it as one epoch."""
    start_time = time.perf_counter()
    fit_linear_probe(
        model, train_set, val_set, annotations.loc[annotations["split"] == "train", model.categories]
    )
    row = {
        "epoch": 1,
        "loss": compute_metrics(model, train_set)["val_loss"],
        **compute_metrics(model, val_set),
    }
    model.record.history, model.record.best_epoch = [row | {"seconds": time.perf_counter() - start_time}], 1
