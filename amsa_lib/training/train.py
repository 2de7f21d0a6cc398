"""Train a model from an annotation table."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, cast

import pandas as pd
import torch
import torch.distributed as dist
from torch import Tensor, nn

from amsa_lib.config import Config
from amsa_lib.datasets.dataset import Batch, EmotionDataset, GroupedBatchSampler, build_loader
from amsa_lib.datasets.features import CachedModel, attach_cached_features
from amsa_lib.datasets.table import get_categories
from amsa_lib.errors import AmsaError, check_choice
from amsa_lib.inference.outputs import run_inference
from amsa_lib.models.amsa import AMSA, EmotionModel
from amsa_lib.models.heads import HeadFactory
from amsa_lib.ops.losses import Criterion
from amsa_lib.training import components
from amsa_lib.training.checkpoint import Run, find_checkpoint, load
from amsa_lib.training.components import TrainingState, copy_weights
from amsa_lib.training.engine import LossFunction, train_one_epoch, validate
from amsa_lib.training.initialization import fit_linear_probe, initialize_weights, read_initial_weights
from amsa_lib.training.save import compute_metrics, create_record, fit_thresholds
from amsa_lib.utils.device import get_device, select_device, translate_memory_errors
from amsa_lib.utils.files import create_lock
from amsa_lib.utils.logging import is_main_process, logger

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
    custom = components.list_custom_roles(model, head, criterion, optimizer, scheduler, scheduler_interval)
    with Run(out, log_with) as run, set_up_process(config):
        people = run.match_data(people, config, is_custom=bool(custom))
        if out is not None and run.checkpoint and run.checkpoint.is_finished:
            return load_finished_run(Path(out), on_epoch)

        # Model and optimizer.
        model = components.build_model(config, get_categories(people), model, head).to(select_device())
        teacher = load(config.teacher) if config.teacher else None
        initial = find_checkpoint(config.initial_weights) if config.initial_weights else None
        initial_weights = read_initial_weights(initial, model) if initial else {}
        check_compatibility(model, teacher, custom)
        state = components.build_training_state(model, criterion, optimizer, scheduler, scheduler_interval)

        # Data. One process fills the crop cache, and the others reuse it.
        sources = [x.record for x in (model, teacher, initial) if x is not None]
        record, rows = create_record(people, config, sources)
        record.components, stored_keys = components.describe_components(state, custom)
        with create_lock(record.dataset_hash), run.persist_face_boxes(rows, config):
            train_set, val_set = EmotionDataset(rows, "train", config), EmotionDataset(rows, "val", config)
        record.sample_counts = {"train": len(train_set), "val": len(val_set)}

        # Weights: from the run's last epoch, or else the initial ones.
        prior_logits = components.compute_prior_logits(train_set.labels, config, criterion is not None)
        if not run.resume(state, record):
            initialize_weights(model, initial_weights, train_set, prior_logits)
            state.best_weights = copy_weights(model, [*stored_keys, *initial_weights])
            if isinstance(optimizer, torch.optim.Optimizer):  # its initial state must survive an interruption
                run.save_progress(state)

        # Epochs.
        if config.fusion == "ridge" and isinstance(model, AMSA):
            epochs = train_linear_probe(model, train_set, val_set, people)
        else:
            loss_function = add_distillation(state, teacher, train_set, prior_logits)
            epochs = train_epochs(state, train_set, val_set, loss_function)
        for row in epochs:
            state.record_epoch(row)
            run.save_progress(state)
            run.log_epoch(record.history)
            if on_epoch and is_main_process():
                on_epoch(pd.DataFrame(record.history))

        # Keep the best epoch, fit its thresholds, and save.
        model.load_state_dict(state.best_weights, strict=False)
        fit_thresholds(model, val_set)
        run.finish(model, state.best_weights)
        return cast(AMSA, model.eval())


def train_epochs(
    state: TrainingState, train_set: EmotionDataset, val_set: EmotionDataset, loss_function: LossFunction
) -> Iterator[dict[str, float]]:
    """Run the epochs that the model's history lacks, and yield the metrics of each."""
    model, optimizer, scaler, config = state.model, state.optimizer, state.scaler, state.model.config
    rank, world_size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    image_ids = pd.factorize(train_set.annotations["path"])[0]
    sampler = GroupedBatchSampler(image_ids, config.batch_size, config.seed, rank, world_size)
    loader = build_loader(attach_cached_features(model, train_set), sampler)
    val_loader = build_loader(attach_cached_features(model, val_set), range(len(val_set)), config.batch_size)
    module: nn.Module = CachedModel(model)
    if world_size > 1:  # a batch without faces leaves an encoder unused
        module = nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)

    for epoch in range(len(model.record.history) + 1, config.epochs + 1):
        start_time, learning_rate = time.perf_counter(), float(optimizer.param_groups[0]["lr"])
        sampler.set_epoch(epoch)
        torch.manual_seed(sampler.epoch_seed)
        scheduler = state.scheduler if state.is_scheduled_per_batch else None
        loss = train_one_epoch(module, loader, loss_function, optimizer, scaler, scheduler, config.augment)
        if not math.isfinite(loss):
            raise AmsaError(f"The loss is {loss} in epoch {epoch}. Lower the learning rates.")
        model.zero_grad()
        metrics = validate(CachedModel(model), val_loader, state.loss_function)
        state.step_scheduler(metrics)
        seconds = time.perf_counter() - start_time
        yield {"epoch": epoch, "loss": loss, **metrics, "seconds": seconds, "learning_rate": learning_rate}


def train_linear_probe(
    model: AMSA, train_set: EmotionDataset, val_set: EmotionDataset, annotations: pd.DataFrame
) -> Iterator[dict[str, float]]:
    """Fit the head in closed form, and yield that as the only epoch."""
    if not model.record.history:
        start_time = time.perf_counter()
        train_labels = annotations.loc[annotations["split"] == "train", model.categories]
        fit_linear_probe(model, train_set, val_set, train_labels)
        loss, metrics = compute_metrics(model, train_set)["val_loss"], compute_metrics(model, val_set)
        yield {"epoch": 1, "loss": loss, **metrics, "seconds": time.perf_counter() - start_time}


def add_distillation(
    state: TrainingState, teacher: AMSA | None, dataset: EmotionDataset, prior_logits: Tensor
) -> LossFunction:
    """Return the loss plus the distance to a teacher's outputs, whose mean moves to `prior_logits`."""
    if teacher is None:
        return state.loss_function
    logits, vad, _ = run_inference(teacher, EmotionDataset(dataset.annotations, "train", teacher.config))
    logits = logits[:, [teacher.categories.index(name) for name in dataset.categories]]
    targets = torch.cat([logits - logits.mean(dim=0) + prior_logits, vad], dim=1).to(get_device(teacher))
    size = None if teacher.record.has_vad else logits.shape[1]  # of the outputs that the teacher learnt

    def compute_loss(logits: Tensor, vad: Tensor, batch: Batch) -> Tensor:
        errors = torch.cat([logits, vad], dim=1) - targets[batch["index"]]
        distance = errors[:, :size].square().sum(dim=1).mean()
        return state.loss_function(logits, vad, batch) + state.model.config.teacher_weight * distance

    return compute_loss


def load_finished_run(directory: Path, on_epoch: EpochCallback) -> AMSA:
    model = load(directory)
    if on_epoch and is_main_process():
        logger.info(f"{directory} already holds this run, finished: loading it.")
        on_epoch(pd.DataFrame(model.record.history))
    return model


@contextmanager
def set_up_process(config: Config) -> Iterator[None]:
    """Seed the RNG until the exit. Under a launcher, also join the other processes, and wait for them."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group()
    wait_for_others = dist.barrier if dist.is_initialized() else lambda: None
    remedy = f"try batch_size={max(config.batch_size // 2, 2)}"
    wait_for_others()  # every process has read the run directory before the first one writes
    with torch.random.fork_rng(range(torch.cuda.device_count())), translate_memory_errors(remedy):
        torch.manual_seed(config.seed)
        yield
    wait_for_others()


def check_compatibility(model: EmotionModel, teacher: EmotionModel | None, custom: list[str]) -> None:
    if model.config.fusion == "ridge" and set(custom) - {"model"}:
        raise AmsaError("fusion='ridge' has no training loop. For custom components, set fusion='concat'.")
    if teacher and not set(model.record.categories) <= set(teacher.record.categories):
        raise AmsaError(f"teacher={model.config.teacher!r} lacks some of the data's categories.")
    is_clip = isinstance(model, AMSA) and all(encoder.is_clip for encoder in model.encoders.values())
    if model.config.has_text_prior and not is_clip:
        raise AmsaError("word_prior requires a CLIP backbone in every branch. Set word_prior=0.")
    for category in model.config.descriptions:
        check_choice("described category", category, model.record.categories)
