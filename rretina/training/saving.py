"""The callback that writes checkpoints and the run's model."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from rretina.config import Config
from rretina.evaluation.counting import fit_thresholds
from rretina.model.store import Weights, save_model
from rretina.training.callbacks import Metrics
from rretina.training.checkpoints import Checkpoint, save_checkpoint
from rretina.training.loop import BuiltInCallback
from rretina.training.optimizer import Optimizer, select_ema_weights
from rretina.training.run_directory import RunDirectory
from rretina.training.state import TrainingState

_MIN_EPOCH_SAVE_SECONDS = 60  # With epochs of a few tiles, a run would otherwise spend its time on checkpoints.


def make_model_config(config: Config, resolution: Mapping[str, Any], evaluation: Mapping[str, Any]) -> Config:
    """What a stored model holds: the run's config, its data's resolution, and the thresholds fitted in validation."""
    thresholds = fit_thresholds(evaluation) | (config.predict.class_scores or {})
    return config.updated({**resolution, "predict.class_scores": thresholds or None})


class CheckpointCallback(BuiltInCallback):
    """Runs on every worker, so that all pause at the same steps. Only the chief writes.

    A step's checkpoint is written before its model and its validation. A resumed run writes those again from it, and
    drops what was logged after it. So a kill at any moment leaves the same files as an uninterrupted run.
    """

    def __init__(self, run: RunDirectory, config: Config, resolution: Mapping[str, Any], validate_epochs: int) -> None:
        self._run, self._config, self._resolution, self._validate_epochs = run, config, resolution, validate_epochs
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="rretina-checkpoint")
        self._pending_save: Future[None] | None = None

    def on_train_begin(self, step: int) -> None:
        self._last_save_seconds = self._loop.state.seconds
        if step and self.is_chief:
            self._write_model(self.get_weights())

    def needs_weights(self, step: int) -> bool:
        schedule, unsaved_seconds = self._loop.schedule, self._loop.state.seconds - self._last_save_seconds
        return (
            schedule.ends_epochs(step, self._validate_epochs)
            or (unsaved_seconds >= _MIN_EPOCH_SAVE_SECONDS and schedule.ends_epochs(step, 1))
            or unsaved_seconds >= 60 * self._config.train.checkpoint_minutes
        )

    def on_step_end(self, step: int, metrics: Metrics) -> None:
        loop = self._loop
        if loop.is_last_step or (not loop.is_step_running and self.needs_weights(step)):
            self._last_save_seconds = loop.state.seconds
            if self.is_chief:
                self.start_save(loop.optimizer, loop.state)
        # The last log line marks the run as complete, so it must follow the checkpoint.
        if loop.is_last_step or (self._pending_save and self._pending_save.done()):
            self.wait_for_save()

    def start_save(self, optimizer: Optimizer, state: TrainingState) -> None:
        """Copy the variables from the device, and write the checkpoint and the model in the background."""
        self.wait_for_save()  # So that only one copy is in memory.
        checkpoint = Checkpoint(replace(state), optimizer.take_snapshot())

        def write() -> None:
            save_checkpoint(self._run.checkpoints, checkpoint, self._config.train.keep_checkpoints)
            self._write_model(select_ema_weights(checkpoint.arrays))

        self._pending_save = self._writer.submit(write)

    def wait_for_save(self) -> None:
        """Block until the last save is on the disk, and raise its error, if any."""
        pending_save, self._pending_save = self._pending_save, None
        if pending_save:
            pending_save.result()

    def close(self) -> None:
        self._writer.shutdown()
        self.wait_for_save()

    def _write_model(self, weights: Weights) -> None:
        config = make_model_config(self._config, self._resolution, self._run.read_evaluation())
        save_model(self._run.model, config, weights)
