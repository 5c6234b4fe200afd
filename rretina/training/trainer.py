"""A run from start to end: data, run directory, resuming, and what to do when memory or a worker is lost."""

import gc
import json
import math
import zlib
from collections.abc import Sequence
from contextlib import closing, nullcontext

import tensorflow as tf

from rretina._errors import NeedsNewProcess, RunStopped, UserError
from rretina._files import DISK_FULL
from rretina._log import logger
from rretina.config import Config, ConfigProvenance, get_provenance
from rretina.devices.memory import is_out_of_memory
from rretina.devices.probe import find_gpu_warnings
from rretina.geometry.backend import describe_backend
from rretina.training.callbacks import Callback
from rretina.training.checkpoints import read_latest_checkpoint
from rretina.training.data.prepare import TrainingData
from rretina.training.data.sampling import Sampler
from rretina.training.distributed import Cluster
from rretina.training.interrupts import run_until_interrupted
from rretina.training.logs import LoggingCallback, TensorBoardLog
from rretina.training.loop import TrainingLoop
from rretina.training.run_directory import RunDirectory
from rretina.training.saving import CheckpointCallback
from rretina.training.schedule import Schedule, get_increased_accumulation, get_micro_batch_size
from rretina.training.settings import resolve_config
from rretina.training.validation import ValidationCallback, Validator

_MEMORY_ADVICE = (
    "These need less memory: --set train.recompute=True, and in a new run train.precision=float16 or bfloat16, a "
    "smaller train.crop_size or data.tile_size, more model.frozen_stages, or a smaller model.backbone."
)
_RESUME = "Run the same command again to resume from the last checkpoint."


def train(
    config: Config,
    run: RunDirectory,
    steps: int | None = None,
    allow_changed_data: bool = False,
    callbacks: Sequence[Callback] = (),
) -> bool:
    """Train into `run`, or resume there, up to `steps` if given. Returns whether this process is the chief."""
    cluster = Cluster(config.train.communication)
    for warning in find_gpu_warnings():
        logger.warning(warning)
    if cluster.is_chief:
        logger.info(f"Devices:  {cluster.describe()}")
        logger.info(f"Geometry: {describe_backend()}")
    provenance = get_provenance(config)
    try:
        config, data = resolve_config(config, run, cluster)
        with run.hold_lock() if cluster.is_chief else nullcontext():
            if cluster.is_chief:
                run.check(config, data.fingerprint, allow_changed_data)
                logger.info(f"Data:     {data.summary}")
            _check_workers_agree(cluster, config, data, [steps, *(type(each).__name__ for each in callbacks)])
            while memory_error := _run_training(cluster, config, provenance, data, run, steps or math.inf, callbacks):
                config = _increase_gradient_accumulation(cluster, config, memory_error)
                gc.collect()
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        raise RunStopped(f"Cannot write to {run.path}: {error.strerror}. Free some space. {_RESUME}") from None
    except tf.errors.OpError as error:
        if cluster.worker_count == 1:
            raise
        cause = _summarize_error(error)
        raise RunStopped(f"Another worker died or failed, so this one stops. {_RESUME} ({cause})") from None
    return cluster.is_chief


def _summarize_error(error: tf.errors.OpError) -> str:
    """The error's class and the end of its message, on one line. The start of the message is a stack trace."""
    return f"{type(error).__name__}: {' '.join(error.message.split())[-300:]}"


def _check_workers_agree(cluster: Cluster, config: Config, data: TrainingData, arguments: Sequence[object]) -> None:
    settings = config.model_dump(exclude={"name": True, "data": {"root", "labels", "cache"}, "model": {"weights"}})
    checksums = [float(zlib.crc32(text.encode())) for text in (json.dumps([settings, arguments]), data.fingerprint)]
    counts = cluster.sum_over_workers([a != b for a, b in zip(checksums, cluster.broadcast(checksums), strict=True)])
    if mismatches := [name for name, count in zip(("settings", "data"), counts, strict=True) if count]:
        raise UserError(
            f"Checksum mismatch: {max(counts):.0f} of {cluster.worker_count} workers differ in their "
            f"{' and '.join(mismatches)} from the chief. Start every worker with the same data, --cfg, --set, --steps "
            "and callbacks."
        )


def _increase_gradient_accumulation(cluster: Cluster, config: Config, memory_error: str) -> Config:
    accumulate = get_increased_accumulation(config.train, cluster.replica_count)
    if accumulate is None:
        raise RunStopped(f"Out of memory with one tile at a time. {_MEMORY_ADVICE} ({memory_error})")
    if cluster.worker_count > 1:
        raise RunStopped(f"Out of memory. Start every worker again with --accumulate {accumulate}.")
    config = config.updated({"train.accumulate": accumulate})
    logger.warning(
        f"Out of memory. Restarting from the last checkpoint with a micro-batch of "
        f"{get_micro_batch_size(config.train, cluster.replica_count)} and --accumulate {accumulate}; the batch stays "
        f"{config.train.batch_size}."
    )
    if cluster.replica_count > 1:
        raise NeedsNewProcess(accumulate)
    return config


def _describe_plan(cluster: Cluster, config: Config, schedule: Schedule) -> None:
    settings, size = config.train, config.input_size
    limit = f", or {settings.max_minutes:g} minutes" if settings.max_minutes else ""
    logger.info(
        f"Plan:     {config.model.backbone} at {size} x {size} in {settings.precision}; "
        f"batch {settings.batch_size} = {cluster.replica_count} replica(s) x {settings.accumulate} accumulated x "
        f"{get_micro_batch_size(settings, cluster.replica_count)}; "
        f"{settings.epochs:g} epochs = {schedule.steps} steps{limit}; peak learning rate {schedule.peak_rate:.3g}"
    )
    if config.model.backbone_norm == "batch":
        logger.warning("With live batch norm, results depend on the micro-batch, so on the replicas and --accumulate.")


def _run_training(
    cluster: Cluster,
    config: Config,
    provenance: ConfigProvenance,
    data: TrainingData,
    run: RunDirectory,
    last_step: float,
    user_callbacks: Sequence[Callback],
) -> str | None:
    """Train from the last checkpoint. If memory ran out, return TensorFlow's message."""
    sampler = Sampler(data.tiles, config)
    schedule = Schedule(config.train, sampler.epoch_size)
    only_at_end = last_step < schedule.steps and config.data.val_split == "auto"
    validator = Validator(data, config, run, cluster.local_devices, only_at_end) if data.val else None
    validate_epochs = config.train.validate_epochs if validator and not only_at_end else 0
    checkpoint = read_latest_checkpoint(run.checkpoints) if cluster.is_chief else None

    step = checkpoint.state.step if checkpoint else 0
    finished = checkpoint is not None and schedule.is_finished(checkpoint.state)
    logged = step in [line["step"] for line in run.read_metrics()]
    complete = (finished or step >= last_step) and logged and not (validator and validator.is_due(step, finished))
    if cluster.broadcast([complete])[0]:
        hint = "Raise --epochs or --max-minutes" if finished else "Raise or drop --steps"
        logger.info(
            f"{run.path} has already finished, at step {step}. {hint} to train on." if checkpoint else "Finished."
        )
        return None

    try:
        loop = TrainingLoop(cluster, config, sampler, checkpoint)
        del checkpoint
        with closing(CheckpointCallback(run, config, data.resolution, validate_epochs)) as checkpoints:
            built_in_callbacks: list[Callback] = [checkpoints]
            if cluster.is_chief:
                _describe_plan(cluster, config, schedule)
                logger.info(f"Run:      {run.path}{f', resuming at step {step}' if step else ''}")
                run.begin(config, provenance, data.fingerprint, step)
                board = TensorBoardLog(run.path / "tensorboard", step)
                built_in_callbacks.append(LoggingCallback(run, board))
                if validator:
                    built_in_callbacks.append(ValidationCallback(validator, validate_epochs, checkpoints, board))
            reached_end = run_until_interrupted(
                lambda is_interrupted: loop.run(last_step, is_interrupted, built_in_callbacks, user_callbacks)
            )
    except tf.errors.OpError as error:
        if not is_out_of_memory(error):
            raise
        return _summarize_error(error)
    if not reached_end:
        raise KeyboardInterrupt(f"Stopped and saved at step {loop.state.step}. {_RESUME}")
    if cluster.is_chief:
        if validator and validator.is_due(loop.state.step, schedule.is_finished(loop.state)):
            raise KeyboardInterrupt(f"Stopped and saved at step {loop.state.step}, before validation. {_RESUME}")
        logger.info(f"Trained to step {loop.state.step}. The model is in {run.model}.")
    return None
