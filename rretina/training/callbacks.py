"""`rretina.Callback`. Checkpoints, logs and validation are callbacks too."""

from typing import Any

import numpy as np

from rretina._errors import UserError

type Metrics = dict[str, float | None]


class Callback:
    """Code that runs during training. Override any of the `on_*` methods, and pass it in `train(callbacks=[...])`.

    Example:
        >>> class StepPrinter(rretina.Callback):
        ...     def on_step_end(self, step, metrics):
        ...         logging.info("%d: %s", step, metrics["loss"])
    """

    _loop: Any  # The TrainingLoop, which sets it, so that a subclass need not call `__init__`.

    def on_train_begin(self, step: int) -> None:
        """`step` is 0, or the step at which the run resumes."""

    def on_step_end(self, step: int, metrics: Metrics) -> None:
        """After every step, counted from 1, with the keys of metrics.jsonl. A skipped step's losses are None."""

    def on_validation_end(self, step: int, metrics: Metrics) -> None:
        """On the chief only, with the validation's `map50`."""

    def on_train_end(self, step: int) -> None:
        """After the last step was saved and validated."""

    def needs_weights(self, step: int) -> bool:
        """Whether `on_step_end` will call `get_weights` at `step`. The next step then starts only after it returns.

        This can be called before that step has ended, and must return the same on every worker.
        """
        return False

    def get_weights(self) -> dict[str, np.ndarray]:
        """A copy of the weights that a model saved now would hold, by name."""
        if self._loop.is_step_running:
            raise UserError(
                f"{type(self).__name__}.get_weights() was called while step {self._loop.state.step + 1} is running. "
                f"Override needs_weights to return True for step {self._loop.state.step}."
            )
        return self._loop.optimizer.get_ema_weights()

    def stop_training(self) -> None:
        """End the run after the steps that have started. It is saved and validated, and `train` returns."""
        self._loop.request_stop()

    @property
    def is_chief(self) -> bool:
        """Whether this process writes the run. With one worker, it does."""
        return self._loop.cluster.is_chief
