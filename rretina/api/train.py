"""`rretina.train`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rretina._errors import UserError
from rretina.config import Config, as_config
from rretina.devices.startup import start_tensorflow
from rretina.evaluation.scores import Scores
from rretina.training.callbacks import Callback
from rretina.training.run_directory import RunDirectory


@dataclass(frozen=True)
class Run:
    """A run as `train` left it. Workers other than the chief get no metrics and no evaluation.

    Attributes:
        path: The run directory, which `Detector.load` takes.
        metrics: The lines of its metrics.jsonl: a dict for each logged step.
        evaluation: The latest validation, or None if there was none.
    """

    path: Path
    metrics: list[dict[str, Any]] = field(default_factory=list, repr=False)
    evaluation: Scores | None = None


def train(
    cfg: str | os.PathLike[str] | Config,
    data: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    steps: int | None = None,
    settings: Mapping[str, Any] | None = None,
    gpus: Sequence[int] | None = None,
    cpu_replicas: int | None = None,
    allow_changed_data: bool = False,
    callbacks: Iterable[Callback] = (),
    overwrite: bool = False,
) -> Run:
    """Train a detector, or resume the run in `out`.

    A KeyboardInterrupt, such as a notebook's stop button, ends the step and saves the run before it is raised again.

    Args:
        cfg: A built-in recipe's name, a config file, or a `Config`.
        data: Labelled scenes, or a directory that `crop` made. The default is the config's `data.root`.
        out: The run directory. The default is `runs/<config name>`.
        steps: Stop at this step, and leave the schedule alone. Such a run validates only if `data.val_split` is set.
        settings: Changes to the config, by dotted key.
        gpus: The numbers of the GPUs to use; empty for the CPU. The default is every usable one.
        cpu_replicas: Run this many replicas on the CPU.
        allow_changed_data: Resume even though the training images, labels or split are no longer the same.
        callbacks: `Callback` instances, which are called in this order.
        overwrite: Replace what is in `out`, if this call cannot resume it.

    Returns:
        The run's `path`, `metrics` and `evaluation`.

    Example:
        >>> run = rretina.train("res18_dota_cpu", data="DOTA", out="runs/a", settings={"train.max_minutes": 10})
        >>> run.evaluation.map50
    """
    for name, count in ("steps", steps), ("cpu_replicas", cpu_replicas):
        if count is not None and not (isinstance(count, int) and count >= 1):
            raise UserError(f"{name} must be a whole number from 1 up, but is {count!r}.")
    callback_list = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    for callback in callback_list:
        if not isinstance(callback, Callback):
            raise UserError(f"callbacks must be a list of rretina.Callback instances, but holds {callback!r}.")
    config = as_config(cfg).updated({**(settings or {}), **({} if data is None else {"data.root": os.fspath(data)})})
    run = RunDirectory(Path("runs", config.name) if out is None else Path(out), overwrite)
    start_tensorflow(gpus, cpu_replicas)
    from rretina.training import trainer

    if not trainer.train(config, run, steps, allow_changed_data, callback_list):
        return Run(run.path)
    evaluation = run.read_evaluation()
    return Run(run.path, run.read_metrics(), Scores(evaluation) if evaluation else None)
