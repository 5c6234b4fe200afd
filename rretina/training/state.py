"""The numbers that a checkpoint holds beside the variables."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

_INITIAL_LOSS_SCALE, _MIN_LOSS_SCALE, _MAX_LOSS_SCALE = 2.0**8, 2.0**-8, 2.0**16
_LOSS_SCALE_GROWTH_INTERVAL = 1000
# Each field's key in a checkpoint. Every other key there is one of `metric_sums`.
_STORED_KEYS = {
    "step": "step",
    "update_count": "updates",
    "seconds": "seconds",
    "consecutive_failure_count": "bad_streak",
    "loss_scale": "loss_scale",
    "steps_at_scale": "steps_at_scale",
    "summed_update_count": "logged_updates",
}


@dataclass
class TrainingState:
    step: int = 0  # The batches consumed, including skipped ones.
    update_count: int = 0
    seconds: float = 0.0  # Training time, over all resumptions.
    consecutive_failure_count: int = 0
    loss_scale: float = _INITIAL_LOSS_SCALE  # For float16 only.
    steps_at_scale: int = 0
    # Since the last logged step. The dict is replaced, never mutated, so a shallow copy of the state is independent.
    summed_update_count: int = 0
    metric_sums: Mapping[str, float] = field(default_factory=dict)

    def to_json(self) -> str:
        return json.dumps({key: getattr(self, name) for name, key in _STORED_KEYS.items()} | dict(self.metric_sums))

    @classmethod
    def from_json(cls, text: str) -> TrainingState:
        values = json.loads(text)
        fields = {name: values.pop(key) for name, key in _STORED_KEYS.items()}
        sums = {"loss": values["class_loss"] + values["box_loss"]} if "class_loss" in values else {}
        return cls(**fields, metric_sums=sums | values)  # Version 0.1.0 stored no total loss.

    def increase_loss_scale_if_due(self) -> None:
        self.steps_at_scale += 1
        if self.steps_at_scale >= _LOSS_SCALE_GROWTH_INTERVAL:
            self.loss_scale, self.steps_at_scale = min(self.loss_scale * 2, _MAX_LOSS_SCALE), 0

    def decrease_loss_scale(self) -> bool:
        """False if it is at its minimum, where an overflow counts as a failure."""
        if self.loss_scale <= _MIN_LOSS_SCALE:
            return False
        self.loss_scale, self.steps_at_scale = self.loss_scale / 2, 0
        return True

    def add_metrics(self, metrics: Mapping[str, float]) -> None:
        self.summed_update_count += 1
        self.metric_sums = {name: self.metric_sums.get(name, 0.0) + value for name, value in metrics.items()}

    def compute_means(self) -> dict[str, float]:
        """Over the updates since the last logged step; empty if every step was skipped."""
        count = self.summed_update_count
        return {name: total / count for name, total in self.metric_sums.items()} if count else {}

    def reset_metrics(self) -> None:
        self.summed_update_count, self.metric_sums = 0, {}
