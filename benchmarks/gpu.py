"""For whoever has a GPU: check a training step against the CPU's, then print speeds as a table for the docs.

It needs no data set, and exits with 1 if a step does not match.
"""

import argparse
import math
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from _timing import best_times, hardware, tile_origins

import rretina
from rretina.datasets.synthetic import generate_dataset, generate_scene
from rretina.devices.startup import start_tensorflow

# Relative errors. A GPU's float32 convolutions round their inputs to 10 bits, as float16 does; bfloat16 keeps 7.
_TOLERANCES = {"float32": 0.05, "float16": 0.1, "bfloat16": 0.25}
_CHECKED_CROP = 256  # The CPU has to take the same step.


class Devices(NamedTuple):
    count: int
    logical_cpus: bool

    def start(self) -> None:
        start_tensorflow(*(([], self.count) if self.logical_cpus else (range(self.count), None)))


class Step(NamedTuple):
    loss: float
    gradient: np.ndarray


def in_new_process[T](function: Callable[..., T], *arguments: Any) -> T:
    """TensorFlow chooses its devices once in a process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def gpu_names() -> list[str]:
    start_tensorflow()
    import tensorflow as tf

    gpus = tf.config.get_visible_devices("GPU")
    return [tf.config.experimental.get_device_details(gpu).get("device_name", gpu.name) for gpu in gpus]


def first_step(config: rretina.Config, devices: Devices) -> Step:
    """The loss and the gradient of a run's first step. After one step, SGD's momentum is that gradient."""
    devices.start()
    from rretina.training.checkpoints import read_latest_checkpoint

    settings = {
        "train.optimizer": "sgd",
        "train.weight_decay": 0,
        "train.crop_size": min(config.input_size, _CHECKED_CROP),
    }
    with tempfile.TemporaryDirectory() as folder:
        run = rretina.train(config, out=folder, steps=1, settings=settings)
        state = read_latest_checkpoint(run.path / "checkpoints").arrays
    gradient = np.concatenate([state[name].ravel() for name in sorted(state) if name.startswith("first/")])
    return Step(run.metrics[-1]["loss"] or np.nan, gradient)


def step_errors(step: Step, reference: Step) -> tuple[float, float]:
    """The relative errors of the loss and of the whole gradient. A skipped step gives NaN."""
    difference = np.linalg.norm(step.gradient - reference.gradient) / np.linalg.norm(reference.gradient)
    return abs(step.loss / reference.loss - 1), float(difference)


def speeds(config: rretina.Config, devices: Devices, steps: int, scene: np.ndarray) -> tuple[float, float, float]:
    """Training's images per second and fraction of time waiting for input, and prediction's tiles per second."""
    devices.start()
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with tempfile.TemporaryDirectory() as folder:
        run = rretina.train(config, out=folder, steps=steps)
        board = EventAccumulator(str(run.path / "tensorboard")).Reload()
        gpus = None if devices.logical_cpus else list(range(devices.count))
        detector = rretina.Detector.load(run.path, gpus=gpus, settings={"predict.precision": config.train.precision})
    seconds = best_times({"predict": lambda: detector.predict(scene, score=0.3, scales=[1])}, 3)["predict"]
    tiles = len(tile_origins(*scene.shape[:2], config.data.tile_size, config.data.tile_overlap))
    return board.Scalars("images_per_second")[-1].value, board.Scalars("input_wait")[-1].value, tiles / seconds


def check_steps(config: rretina.Config, devices: Devices, precisions: list[str]) -> bool:
    config = config.updated({"train.batch_size": 2 * devices.count})
    reference = in_new_process(first_step, config.updated({"train.precision": "float32"}), Devices(1, True))
    print("\n| A step against the CPU's | Error of the loss | Of the gradient | Allowed | |\n|---|---|---|---|---|")
    all_match = True
    for precision in precisions:
        step = in_new_process(first_step, config.updated({"train.precision": precision}), devices)
        (loss, gradient), allowed = step_errors(step, reference), _TOLERANCES[precision]
        matches = loss <= allowed and gradient <= allowed
        all_match &= matches
        verdict = "matches" if matches else "DIFFERS"
        print(f"| {precision} on {devices.count} | {loss:.1e} | {gradient:.1e} | {allowed} | {verdict} |", flush=True)
    return all_match


def show_speeds(config: rretina.Config, devices: Devices, precisions: list[str], steps: int) -> None:
    side = math.isqrt(steps) * config.data.tile_size  # More steps also mean more tiles to predict.
    picture = generate_scene(np.random.default_rng(0))[0]
    scene = np.pad(picture, [(0, side), (0, side), (0, 0)], "wrap")[:side, :side]
    print("\n| Precision | Devices | Batch | Images/s | Against one | Waiting for input | Predicted tiles/s |")
    print("|---" * 7 + "|")
    counts = sorted({devices.count, *(1 << power for power in range(devices.count.bit_length()))})
    for precision in precisions:
        rates = []
        for count in counts:
            batch = config.train.batch_size * count
            own = config.updated({"train.precision": precision, "train.batch_size": batch})
            images, waiting, tiles = in_new_process(speeds, own, devices._replace(count=count), steps, scene)
            rates.append(images)
            row = f"{images:.1f} | {images / rates[0]:.2f}x | {waiting:.0%} | {tiles:.1f}"
            print(f"| {precision} | {count} | {batch} | {row} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cfg", default="res50_dota", help="its batch is that of each device; default: res50_dota")
    parser.add_argument("--data", help="labelled scenes, in place of generated ones")
    parser.add_argument("--precisions", nargs="+", choices=_TOLERANCES, default=list(_TOLERANCES))
    parser.add_argument("--steps", type=int, default=100, help="for each row, of which the last 50 are timed")
    parser.add_argument("--cpu-replicas", type=int, help="run on this many logical CPUs, in place of the GPUs")
    args = parser.parse_args()
    names = ["logical CPU"] * args.cpu_replicas if args.cpu_replicas else in_new_process(gpu_names)
    if not names:
        parser.error("No GPU is usable; `rretina doctor` says why. To try the script itself, give --cpu-replicas 2.")
    devices, config = Devices(len(names), bool(args.cpu_replicas)), rretina.load_config(args.cfg)
    print(f"{config.name} on {len(names)} x {', '.join(sorted(set(names)))}; {hardware()}")

    with tempfile.TemporaryDirectory() as folder:
        settings = {"data.root": args.data or f"{folder}/scenes", "data.cache": f"{folder}/cache"}
        if not args.data:
            generate_dataset(Path(folder, "scenes"), train_scenes=24, val_scenes=0)
            settings["data.scales"] = str(config.data.tile_size / 256)  # So that they fill whole tiles.
        config = config.updated(settings | {"data.classes": None, "data.val_split": "none", "train.epochs": 1000})
        all_match = check_steps(config, devices, args.precisions)
        show_speeds(config, devices, args.precisions, args.steps)
    return 0 if all_match else 1


if __name__ == "__main__":
    sys.exit(main())
