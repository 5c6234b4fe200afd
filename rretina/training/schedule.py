"""The length of a run, its learning rate, and how its batch is divided."""

import math

from rretina._errors import UserError
from rretina.config import TrainConfig
from rretina.training.state import TrainingState

_MIN_WARMUP_STEPS, _MAX_WARMUP_FRACTION = 100, 0.05
_FINAL_RATE = 0.02


class Schedule:
    """A linear warm-up, then a cosine, over the epochs or over `max_minutes`, whichever runs out first."""

    def __init__(self, config: TrainConfig, epoch_size: int) -> None:
        self._config, self._epoch_size = config, epoch_size
        self.steps = math.ceil(config.epochs * epoch_size / config.batch_size)
        self._warmup_steps = max(config.warmup_epochs * epoch_size / config.batch_size, _MIN_WARMUP_STEPS)
        ratio = config.batch_size / config.reference_batch
        self.peak_rate = config.learning_rate * (ratio if config.optimizer == "sgd" else math.sqrt(ratio))

    def get_epoch(self, step: int) -> float:
        return step * self._config.batch_size / self._epoch_size

    def ends_epochs(self, step: int, count: int) -> bool:
        """Whether a multiple of `count` epochs was reached in this step, counted from 1."""
        batch, period = self._config.batch_size, count * self._epoch_size
        return count > 0 and step * batch // period > (step - 1) * batch // period

    def _get_completed_fraction(self, step: int, seconds: float) -> float:
        return min(max(step / self.steps, seconds / (60 * (self._config.max_minutes or math.inf))), 1.0)

    def is_finished(self, state: TrainingState) -> bool:
        return self._get_completed_fraction(state.step, state.seconds) >= 1

    def get_learning_rate(self, state: TrainingState) -> float:
        next_step = state.step + 1
        warmup = max(
            next_step / self._warmup_steps,
            self._get_completed_fraction(next_step, state.seconds) / _MAX_WARMUP_FRACTION,
        )
        cosine = (1 + math.cos(math.pi * self._get_completed_fraction(state.step, state.seconds))) / 2
        factor = min(warmup, 1.0) if self._config.warmup_epochs else 1.0
        return self.peak_rate * factor * (_FINAL_RATE + (1 - _FINAL_RATE) * cosine)

    def estimate_remaining_seconds(self, state: TrainingState, step_seconds: float) -> float:
        budget = 60 * (self._config.max_minutes or math.inf)
        return max(min((self.steps - state.step) * step_seconds, budget - state.seconds), 0.0)


def get_micro_batch_size(config: TrainConfig, replicas: int) -> int:
    """The tiles that one replica holds at once."""
    parts = replicas * config.accumulate
    if config.batch_size % parts:
        first = max(config.batch_size // parts - 1, 1)
        raise UserError(
            f"A batch of {config.batch_size} does not divide among {replicas} replica(s) x {config.accumulate} "
            f"accumulated part(s). Use --batch-size {', '.join(str(parts * n) for n in range(first, first + 4))}, ..."
        )
    return config.batch_size // parts


def get_increased_accumulation(config: TrainConfig, replicas: int) -> int | None:
    """The accumulation that halves the micro-batch, or comes nearest below half; None at a micro-batch of 1."""
    per_replica, current_size = config.batch_size // replicas, get_micro_batch_size(config, replicas)
    return next((per_replica // size for size in range(current_size // 2, 0, -1) if per_replica % size == 0), None)
