"""Training speed and memory: python benchmarks/training.py [PART ...]

`step`, `samples` and `pause` run by default. `memory` and `cpu` start a process for each
setting, and take several minutes. Most of `memory`'s time goes to float16, which is very slow on a CPU.
"""

import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from _timing import best_times, cores, hardware, real_data

from rretina import Config, load_config
from rretina.devices.startup import start_tensorflow

_MEMORY_OPTIONS: dict[str, dict[str, Any]] = {
    "res50_dota": {},
    "--accumulate 2": {"train.accumulate": 2},
    "train.recompute=True": {"train.recompute": True},
    "train.precision=float16": {"train.precision": "float16"},
    "train.precision=bfloat16": {"train.precision": "bfloat16"},
    "model.frozen_stages=0": {"model.frozen_stages": 0},
    "model.frozen_stages=5": {"model.frozen_stages": 5},
}


def steps_of(config: Config) -> dict[str, Callable[[], object]]:
    """A whole step, and the network's forward and backward pass alone, on a batch of noise."""
    import tensorflow as tf

    from rretina.model.network import build_network
    from rretina.targets.assigner import TargetAssigner
    from rretina.training.data.pipeline import make_sample
    from rretina.training.distributed import Cluster
    from rretina.training.optimizer import Optimizer
    from rretina.training.step import StepInputs, TrainStep

    network, assigner, size = build_network(config), TargetAssigner(config), config.input_size
    optimizer, random = Optimizer(network, config.train), np.random.default_rng(0)
    boxes = random.uniform((0, 0, 30, 10, -1.5), (size, size, 90, 30, 1.5), (32, 5)).astype(np.float32)
    image = random.integers(0, 256, (size, size, 3), np.uint8)
    example = make_sample(assigner, *map(tf.constant, (image, boxes, np.zeros(32, np.int32), np.zeros(32, bool))))
    parts = config.train.accumulate, config.train.batch_size // config.train.accumulate
    batch = tf.nest.map_structure(lambda field: tf.broadcast_to(field, (*parts, *field.shape)), example)
    spec, xla = tf.nest.map_structure(tf.TensorSpec.from_tensor, batch), bool(config.train.xla)
    step = TrainStep(Cluster().strategy, network, optimizer, xla, spec)

    @tf.function(autograph=False)
    def bare(images: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            outputs = [output for output in network(images[0], training=True) if output is not None]
        return tape.gradient(outputs, list(optimizer.trained.values()))

    return {"step": lambda: step.read_metrics(step(batch, StepInputs(1e-6))), "bare": lambda: bare(batch.image)}


def step() -> None:
    for name, batch, repeats in ("res50_dota", 1, 4), ("res18_dota_cpu", 8, 30):
        times = best_times(steps_of(load_config(name).updated({"train.batch_size": batch})), repeats)
        ratio = times["step"] / times["bare"]
        print(f"{name}, batch {batch}: step {times['step']:.3f} s, bare network {times['bare']:.3f} s: {ratio:.2f}x")


def _gil_seconds(read_samples: Callable[[], int]) -> float:
    """For how long a sample holds the GIL. py-spy looks from outside, so it also sees C++ code hold it."""
    rate, seconds, count = 500, 10, 0
    spy = [str(Path(sys.executable).with_name("py-spy")), "record", "--gil", "--threads", "--idle", "--nonblocking"]
    with tempfile.NamedTemporaryFile("r") as stacks:
        options = f"--format=raw --rate={rate} --duration={seconds} --pid={os.getpid()} --output={stacks.name}"
        with subprocess.Popen([*spy, *options.split()], stdout=subprocess.PIPE, text=True) as sampler:
            start = time.perf_counter()
            while sampler.poll() is None:
                count += read_samples()
            elapsed, summary = time.perf_counter() - start, sampler.communicate()[0]
        # A look that fails because the stack moved was at a thread that held the GIL.
        held = sum(map(int, re.search(r"Samples: (\d+) Errors: (\d+)", summary).groups()))
    return held / (rate * seconds) * elapsed / count


def samples() -> None:
    import cv2
    import tensorflow as tf

    from rretina.targets.assigner import TargetAssigner
    from rretina.training.data.pipeline import load_samples
    from rretina.training.data.prepare import prepare_training_data
    from rretina.training.data.sampling import Sampler

    sample_count = 256
    with tempfile.TemporaryDirectory() as cache:
        data = {"data.root": real_data() / "dota" / "val", "data.val_split": "none", "data.cache": cache}
        config = load_config("res50_dota").updated(data | {"data.empty_share": 1, "data.pyramid": None})
        tiles = [tile for tile in prepare_training_data(config.data, 0).tiles if tile.width == tile.height == 800]
        parts = tf.data.Dataset.range(sample_count), Sampler(tiles, config), TargetAssigner(config)
        datasets = {threads: load_samples(*parts, threads) for threads in (1, 2)}
        cv2.setNumThreads(1)

        def read_samples(threads: int) -> int:
            return int(datasets[threads].reduce(0, lambda count, _: count + 1))

        def read_on_cores(count: int) -> None:
            with cores(count):
                read_samples(count)

        seconds = best_times({"one": partial(read_on_cores, 1), "two": partial(read_on_cores, 2)}, 5)
        gil_seconds = _gil_seconds(partial(read_samples, 1))
    print(f"Decoding, augmenting and assigning {sample_count} tiles of 800 px:")
    _show("tiles/s on two threads, against one", sample_count / seconds["two"], sample_count / seconds["one"])
    _show("ms of GIL a sample, against its whole time", gil_seconds * 1e3, seconds["one"] / sample_count * 1e3)


def pause() -> None:
    from rretina.model.network import build_network
    from rretina.training.optimizer import Optimizer
    from rretina.training.run_directory import RunDirectory
    from rretina.training.saving import CheckpointCallback
    from rretina.training.state import TrainingState

    config, paused, whole = load_config("res50_dota"), [], []
    optimizer = Optimizer(build_network(config), config.train)
    with tempfile.TemporaryDirectory() as folder:
        checkpoints = CheckpointCallback(RunDirectory(Path(folder)), config, {}, 0)
        for number in range(1, 6):
            start = time.perf_counter()
            checkpoints.start_save(optimizer, TrainingState(step=number))
            paused.append(time.perf_counter() - start)
            checkpoints.wait_for_save()
            whole.append(time.perf_counter() - start)
    print("A res50_dota checkpoint and model, against waiting until they are on the disk:")
    _show("s that training pauses", min(paused), min(whole))


def _show(what: str, value: float, against: float) -> None:
    print(f"  {what}: {value:.4g} against {against:.4g}, {value / against:.3g}x", flush=True)


def _in_child(
    changes: dict[str, Any], repeats: int, environment: dict[str, str], limit: int
) -> dict[str, float] | None:
    command = [sys.executable, __file__, "--child", json.dumps(changes), str(repeats)]
    try:
        return json.loads(subprocess.check_output(command, env=os.environ | environment, timeout=limit))
    except subprocess.TimeoutExpired:
        return None


def _child(changes: str, repeats: str) -> None:
    run, seconds = steps_of(load_config("res50_dota").updated(json.loads(changes)))["step"], []
    for _ in range(int(repeats)):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"seconds": min(seconds), "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}))


def _compare(options: dict[str, tuple[dict[str, Any], dict[str, str]]], repeats: int, figure: str, limit: int) -> None:
    """Each option's changes and environment against the first's."""
    base = None
    for name, (changes, environment) in options.items():
        result = _in_child(changes, repeats, environment, limit)
        base = base or result
        shown = f"{result[figure]:.2f} {figure}, {result[figure] / base[figure]:.2f}x" if result and base else None
        print(f"{name}: {shown or f'unfinished after {limit} s'}", flush=True)


def memory() -> None:
    print("Peak resident memory over one step at batch 2:")
    options = {name: (changes | {"train.batch_size": 2}, {}) for name, changes in _MEMORY_OPTIONS.items()}
    _compare(options, 1, "gigabytes", limit=1800)


def cpu() -> None:
    print("A res50_dota step at batch 1:")
    options: dict[str, tuple[dict[str, Any], dict[str, str]]] = {
        "defaults": ({}, {}),
        "no memory pool": ({}, {"TF_CPU_ALLOCATOR_USE_BFC": "false"}),
        "one op at a time": ({}, {"TF_NUM_INTEROP_THREADS": "1"}),
        "batch norm live, so not folded": ({"model.backbone_norm": "batch"}, {}),
        "oneDNN on": ({}, {"TF_ENABLE_ONEDNN_OPTS": "1"}),
        "oneDNN off": ({}, {"TF_ENABLE_ONEDNN_OPTS": "0"}),
    }
    one = {"train.batch_size": 1}
    _compare({name: (changes | one, env) for name, (changes, env) in options.items()}, 3, "seconds", limit=90)


if __name__ == "__main__":
    start_tensorflow(gpus=[])
    if sys.argv[1:2] == ["--child"]:
        _child(*sys.argv[2:])
    else:
        print(hardware())
        parts = {part.__name__: part for part in (step, samples, pause, memory, cpu)}
        for part in sys.argv[1:] or list(parts)[:3]:
            parts[part]()
