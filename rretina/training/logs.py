"""The logging callback. Timings go only to the progress line and TensorBoard, so metrics.jsonl is reproducible."""

import statistics
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from rretina._log import logger
from rretina.training.callbacks import Metrics
from rretina.training.loop import BuiltInCallback
from rretina.training.run_directory import RunDirectory

_TIMED_STEPS = 50
_STEPS_BEFORE_ESTIMATE = 4
_MIN_LINE_INTERVAL, _MAX_LINE_INTERVAL = 10.0, 60.0  # Seconds between progress lines.


def format_duration(seconds: float) -> str:
    for unit, length in ("days", 86400), ("h", 3600), ("min", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"


class TensorBoardLog:
    """Writes in the caller's thread, so that a full disk is an ordinary OSError."""

    def __init__(self, directory: Path, first_step: int) -> None:
        directory.mkdir(exist_ok=True)
        self._path = directory / f"events.out.tfevents.{time.time_ns()}"
        self._write(Event(file_version="brain.Event:2"))
        # This makes TensorBoard drop what an interrupted run logged after its checkpoint.
        self._write(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        with self._path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())

    def write_scalars(self, step: int, values: Mapping[str, float | None]) -> None:
        summaries = [Summary.Value(tag=name, simple_value=value) for name, value in values.items() if value is not None]
        self._write(Event(step=step, summary=Summary(value=summaries)))


class LoggingCallback(BuiltInCallback):
    """Writes metrics.jsonl, TensorBoard's events and the progress line, on the chief."""

    def __init__(self, run: RunDirectory, board: TensorBoardLog) -> None:
        self._run, self._board = run, board
        self._timings: deque[tuple[float, float]] = deque(maxlen=_TIMED_STEPS)  # Input wait and total, in seconds.
        self._step_count, self._last_line_time = 0, -_MAX_LINE_INTERVAL

    def on_train_begin(self, step: int) -> None:
        if step:  # The checkpoint was written before this step's line.
            self._log_step(step)

    def on_step_end(self, step: int, metrics: Metrics) -> None:
        self._step_count += 1
        if self._step_count == 2:  # The first step also built the graph.
            self._timings.clear()
        self._timings.append((self._loop.input_wait_seconds, self._loop.step_seconds))
        self._log_step(step)

    def _log_step(self, step: int) -> None:
        loop, means = self._loop, self._loop.state.compute_means()
        is_scheduled = step % loop.config.train.log_every == 0
        if is_scheduled or loop.is_last_step:
            values = loop.complete_metrics(means)
            self._run.append_metrics({"step": step} | values)
            self._board.write_scalars(step, means | values | self._compute_speeds())
        if self._timings:
            self._print_progress(step, means, _MIN_LINE_INTERVAL if is_scheduled else _MAX_LINE_INTERVAL)
        if is_scheduled:
            loop.state.reset_metrics()

    def _compute_speeds(self) -> dict[str, float]:
        if not self._timings:
            return {}
        wait_seconds, seconds = map(statistics.fmean, zip(*self._timings, strict=True))
        return {"images_per_second": self._loop.config.train.batch_size / seconds, "input_wait": wait_seconds / seconds}

    def _print_progress(self, step: int, means: Mapping[str, float], interval: float) -> None:
        loop, step_seconds = self._loop, statistics.fmean(total for _, total in self._timings)
        remaining = format_duration(loop.schedule.estimate_remaining_seconds(loop.state, step_seconds))
        if self._step_count == _STEPS_BEFORE_ESTIMATE and not loop.schedule.is_finished(loop.state):
            device = "GPU" if loop.cluster.on_gpu else "CPU"
            logger.info(f"At this speed the schedule takes about {remaining} more on the {device}.")
        if not loop.is_last_step and time.monotonic() - self._last_line_time < interval:
            return
        self._last_line_time = time.monotonic()
        parts = [f"step {step}", f"epoch {loop.schedule.get_epoch(step):.1f}", "all skipped"]
        if means:
            names = [name for name in loop.network.loss_names if "/" not in name]
            terms = ", ".join(f"{name.removesuffix('_loss')} {means[name]:.3f}" for name in names)
            parts[-1] = f"loss {means['loss']:.3f} ({terms})"
        if self._step_count > 1:
            rate, wait_fraction = self._compute_speeds().values()
            parts.append(f"{rate:.3g} images/s, {wait_fraction:.0%} waiting for input, {remaining} left")
        logger.info("  ".join(parts))
