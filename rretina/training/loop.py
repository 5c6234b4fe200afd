"""The training loop. Every worker runs it, and takes each decision from values that all workers share."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from rretina._errors import RunStopped
from rretina._log import logger
from rretina.config import Config
from rretina.devices.selection import uses_xla_by_default
from rretina.model.fine_tuning import load_for_fine_tuning
from rretina.model.network import build_network
from rretina.model.pretrained import load_backbone
from rretina.model.store import check_weights
from rretina.targets.assigner import TargetAssigner
from rretina.training.callbacks import Callback, Metrics
from rretina.training.checkpoints import Checkpoint
from rretina.training.data.pipeline import make_batches
from rretina.training.data.sampling import Sampler
from rretina.training.distributed import Cluster
from rretina.training.optimizer import Optimizer
from rretina.training.schedule import Schedule
from rretina.training.state import TrainingState
from rretina.training.step import StepInputs, StepMetrics, TrainStep
from rretina.training.step_queue import StepQueue

_MAX_CONSECUTIVE_FAILURES = 10
_DIVERGENCE_MESSAGE = (
    "had a loss or gradient that is not finite; none changed the model. Start a new run with a lower "
    "train.learning_rate or train.clip_norm, with train.precision=bfloat16 or float32 in place of float16, and after "
    "`rretina check` on the data."
)
_UNREADABLE_MESSAGE = (
    "had no tile that could be read; none changed the model. Check that the tile cache is mounted, then run the same "
    "command again to resume."
)


class TrainingLoop:
    """Runs steps, and calls the callbacks after each. The host launches one step ahead, unless one needs the weights.

    The built-in callbacks read these attributes:
        is_step_running: The variables are being updated, so they must not be read.
        is_last_step: No further step follows.
        is_aborting: The run ends because of an interrupt or an error.
        step_seconds, input_wait_seconds: The timings of the latest step.
    """

    def __init__(self, cluster: Cluster, config: Config, sampler: Sampler, checkpoint: Checkpoint | None) -> None:
        """Build the replicas, from the chief's checkpoint or else its initial weights."""
        self.cluster, self.config, self._sampler = cluster, config, sampler
        self.schedule = Schedule(config.train, sampler.epoch_size)
        with cluster.strategy.scope():
            self.network = build_network(config)
            self.optimizer = Optimizer(self.network, config.train)
        if cluster.is_chief:
            self._initialize_variables(checkpoint)
        cluster.broadcast_variables(list(self.optimizer.state.values()))
        state = checkpoint.state if checkpoint else TrainingState()
        self.state = TrainingState.from_json(cluster.broadcast_text(state.to_json()))

        assigner = TargetAssigner(config)
        xla = uses_xla_by_default() if config.train.xla is None else config.train.xla
        inputs = partial(make_batches, sampler, assigner, config, self.state.step, xla)
        self._batches = iter(cluster.strategy.distribute_datasets_from_function(inputs))
        self.step = TrainStep(cluster.strategy, self.network, self.optimizer, xla, self._batches.element_spec)

        self.is_step_running = self.is_last_step = self.is_aborting = self._stop_requested = False
        self.step_seconds = self.input_wait_seconds = 0.0
        self._callback_error: Exception | None = None

    def _initialize_variables(self, checkpoint: Checkpoint | None) -> None:
        config, variables = self.config, self.optimizer.state
        if checkpoint:
            shapes = {name: tuple(variable.shape) for name, variable in variables.items()}
            check_weights(shapes, checkpoint.arrays, "The latest checkpoint does not fit the run's config.json.")
            for name, variable in variables.items():
                variable.assign(checkpoint.arrays[name])
            return
        if config.train.init:
            load_for_fine_tuning(self.network, config, config.train.init)
        elif config.model.weights:
            load_backbone(self.network, config.model)
        self.optimizer.initialize_ema()

    def run(
        self,
        last_step: float,
        is_interrupted: Callable[[], bool],
        built_in_callbacks: Sequence[Callback] = (),
        user_callbacks: Sequence[Callback] = (),
    ) -> bool:
        """Train to the end of the schedule, to `last_step` or to `request_stop`. False if interrupted before that.

        An exception in a user's callback is raised only after the run is saved.
        """
        self._last_step, self._is_interrupted = last_step, is_interrupted
        self._built_in_callbacks, self._user_callbacks = built_in_callbacks, user_callbacks
        for callback in *built_in_callbacks, *user_callbacks:
            callback._loop = self
        self.is_last_step = self._is_done(self.state)
        self.notify_users(lambda callback: callback.on_train_begin(self.state.step))
        for callback in built_in_callbacks:
            callback.on_train_begin(self.state.step)
        with closing(StepQueue(self.step, self._batches)) as queue:
            self._run_steps(queue)
        self.notify_users(lambda callback: callback.on_train_end(self.state.step))
        self.cluster.broadcast(
            [0.0]
        )  # A barrier: a worker that exited while the chief validates would count as failed.
        if self._callback_error:
            raise self._callback_error
        return self._is_done(self.state)

    def request_stop(self) -> None:
        self._stop_requested = True
        if self.cluster.worker_count == 1:  # Several workers learn of it from the next all-reduce.
            self._last_step = min(self._last_step, self.state.step)

    def is_interrupted(self) -> bool:
        return self._is_interrupted() or self._callback_error is not None

    def notify_users(self, call: Callable[[Callback], object]) -> list[object]:
        """The results of `call` for the users' callbacks. After an exception, none is called again."""
        try:
            return [] if self._callback_error else [call(callback) for callback in self._user_callbacks]
        except Exception as error:
            self._callback_error = error
            return []

    def complete_metrics(self, measured: Mapping[str, float]) -> Metrics:
        """The values of a line of metrics.jsonl. Those that `measured` lacks are None."""
        return {name: measured.get(name) for name in self.step.metric_names if "/" not in name} | {
            "epoch": self.schedule.get_epoch(self.state.step),
            "learning_rate": self.schedule.get_learning_rate(self.state),
            "skipped": self.state.step - self.state.update_count,
        }

    def _run_steps(self, queue: StepQueue) -> None:
        state, first_step, elapsed_seconds = self.state, self.state.step, self.state.seconds
        while not self.is_last_step:
            if not len(queue):  # Saving and validation run only while the queue is empty, and are not training time.
                start_time = time.perf_counter()
                queue.launch(self._make_inputs(state, elapsed_seconds, ahead=False))
            # The first step also traces, and a failed step is likely to be followed by another.
            if state.step > first_step and not (state.consecutive_failure_count or self.is_aborting):
                self._launch_ahead(queue, elapsed_seconds)

            metrics, self.input_wait_seconds = queue.wait_for_metrics()
            now = time.perf_counter()
            self.step_seconds, start_time = now - start_time, now
            elapsed_seconds += self.step_seconds
            if self.cluster.worker_count == 1:  # Read these locally; the all-reduced values are one step old.
                metrics = metrics._replace(seconds=elapsed_seconds)
            self._update_state(metrics)
            self.is_step_running = bool(len(queue))
            self._end_step(metrics)

    def _launch_ahead(self, queue: StepQueue, elapsed_seconds: float) -> None:
        """Launch the next step as if the running one will be applied, unless the weights are needed between them."""
        expected = replace(self.state, step=self.state.step + 1, update_count=self.state.update_count + 1)
        expected.increase_loss_scale_if_due()
        if not (
            self._is_done(expected)
            or any(callback.needs_weights(expected.step) for callback in self._built_in_callbacks)
            or any(self.notify_users(lambda callback: callback.needs_weights(expected.step)))
        ):
            queue.launch(self._make_inputs(expected, elapsed_seconds, ahead=True))

    def _end_step(self, metrics: StepMetrics) -> None:
        step, values = self.state.step, self.complete_metrics(metrics.values if metrics.applied else {})
        self.notify_users(lambda callback: callback.on_step_end(step, dict(values)))
        if self.cluster.worker_count == 1:
            metrics = metrics._replace(interrupt=self.is_interrupted())
        if metrics.stop:
            self._last_step = min(self._last_step, step)
        is_failing = self.state.consecutive_failure_count >= _MAX_CONSECUTIVE_FAILURES
        self.is_aborting = self.is_aborting or is_failing or metrics.interrupt
        self.is_last_step = not self.is_step_running and (self.is_aborting or self._is_done(self.state))
        for callback in self._built_in_callbacks:
            callback.on_step_end(step, values)
        if is_failing:
            cause = _DIVERGENCE_MESSAGE if metrics.usable else _UNREADABLE_MESSAGE
            raise RunStopped(f"{_MAX_CONSECUTIVE_FAILURES} steps in a row {cause}")

    def _make_inputs(self, state: TrainingState, elapsed_seconds: float, ahead: bool) -> StepInputs:
        return StepInputs(
            learning_rate=self.schedule.get_learning_rate(state),
            loss_scale=state.loss_scale if self.config.train.precision == "float16" else 1.0,
            update_number=state.update_count + 1,
            interrupt=self.is_interrupted(),
            stop=self._stop_requested,
            seconds=elapsed_seconds,
            ahead=ahead,
        )

    def _is_done(self, state: TrainingState) -> bool:
        return self.schedule.is_finished(state) or state.step >= self._last_step

    def _update_state(self, metrics: StepMetrics) -> None:
        state, float16 = self.state, self.config.train.precision == "float16"
        state.step += 1
        state.seconds = metrics.seconds
        if metrics.applied:
            state.update_count += 1
            state.consecutive_failure_count = 0
            state.add_metrics(metrics.values)
            if float16:
                state.increase_loss_scale_if_due()
        elif not metrics.usable:
            state.consecutive_failure_count += 1
        elif not (float16 and math.isfinite(metrics.values["loss"]) and state.decrease_loss_scale()):
            state.consecutive_failure_count += 1
            if self.cluster.is_chief:
                tiles = ", ".join(self._sampler.get_tile_names(state.step - 1))
                logger.warning(f"Skipped step {state.step}: its loss or gradient is not finite. Its tiles: {tiles}")


class BuiltInCallback(Callback):
    """A callback that reads the loop's attributes. Its exceptions end the run at once."""

    _loop: TrainingLoop
