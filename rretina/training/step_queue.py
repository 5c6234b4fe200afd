"""The next step is launched while the host still waits for the last one's metrics."""

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import tensorflow as tf

from rretina.training.data.pipeline import TrainingBatch
from rretina.training.step import StepInputs, StepMetrics, TrainStep


class _Launch(NamedTuple):
    batch: TrainingBatch
    result: Future[tuple[tf.Tensor, float]]


class StepQueue:
    """Steps run in order, in a thread that does nothing but launch them. Its length is the steps in flight."""

    def __init__(self, step: TrainStep, batches: Iterator[TrainingBatch]) -> None:
        self._step, self._batches = step, batches
        self._launcher = ThreadPoolExecutor(1, thread_name_prefix="rretina-step")
        self._in_flight: deque[_Launch] = deque()
        self._unused: list[TrainingBatch] = []
        self._idle_since = 0.0

    def __len__(self) -> int:
        return len(self._in_flight)

    def launch(self, inputs: StepInputs) -> None:
        request_time = time.perf_counter()
        batch = self._unused.pop() if self._unused else next(self._batches)
        arrival_time, previous = time.perf_counter(), self._in_flight[-1].result if self._in_flight else None

        def run() -> tuple[tf.Tensor, float]:
            if previous:
                previous.result()  # After an error, such as a dead worker, nothing more may start.
            wait_seconds = max(arrival_time - max(request_time, self._idle_since), 0.0)
            result = self._step(batch, inputs)
            self._idle_since = time.perf_counter()
            return result, wait_seconds

        self._in_flight.append(_Launch(batch, self._launcher.submit(run)))

    def wait_for_metrics(self) -> tuple[StepMetrics, float]:
        """That of the oldest step in flight, and the seconds for which its batch kept the launcher waiting."""
        result, wait_seconds = self._in_flight.popleft().result.result()
        metrics = self._step.read_metrics(result)
        if self._in_flight and not metrics.applied:  # The step ahead changes nothing, so its batch is launched again.
            discarded = self._in_flight.pop()
            discarded.result.result()
            self._unused.append(discarded.batch)
        return metrics, wait_seconds

    def close(self) -> None:
        self._launcher.shutdown()
