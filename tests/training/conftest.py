import json
import os
import subprocess
import sys
import time

import cv2
import numpy as np
import pytest

from rretina import Config
from rretina.geometry import boxes_to_polygons
from rretina.training.checkpoints import read_latest_checkpoint


@pytest.fixture(scope="session")
def tiny_config(tmp_path_factory, small_backbone):
    """A model that builds in seconds, on 64 px scenes of which every second one is empty."""
    root, random = tmp_path_factory.mktemp("tiny"), np.random.default_rng(0)
    for split, count in ("train", 24), ("val", 2):
        for kind in "images", "labelTxt":
            (root / split / kind).mkdir(parents=True)
        for number in range(count):
            image = random.integers(0, 90, (64, 64, 3), np.uint8)
            polygons = boxes_to_polygons(random.uniform((20, 20, 18, 8, -2), (44, 44, 30, 14, 2), (number % 2 * 2, 5)))
            for polygon in polygons:
                cv2.fillPoly(image, [polygon.round().astype(np.int32)], (255, 255, 255))
            cv2.imwrite(str(root / split / "images" / f"{split}{number}.png"), image)
            lines = [" ".join(f"{value:.1f}" for value in polygon.flat) + " ship 0\n" for polygon in polygons]
            (root / split / "labelTxt" / f"{split}{number}.txt").write_text("".join(lines))
    widths = {"backbone_width": 0.125, "fpn_channels": 8, "head_channels": 8, "head_depth": 1, "max_level": 4}
    return Config(
        data={"root": str(root), "classes": "ship", "tile_size": 64, "tile_overlap": 0, "empty_share": 1},
        model={"backbone": "resnet18", "weights": str(small_backbone), "frozen_stages": 4, **widths},
        train={"batch_size": 4, "epochs": 4, "learning_rate": 3e-3, "warmup_epochs": 0, "log_every": 1},
    )


class Run:
    """A run folder, and real `rretina train` processes on it."""

    def __init__(self, folder, config):
        self.path, self._config, self.processes = folder / "run", folder / "settings.json", []
        self._config.write_text(json.dumps(config.model_dump()))

    def start(self, *words, env=None, **options):
        command = [sys.executable, "-m", "rretina", "train", "--cfg", self._config, "--out", self.path, *words]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self.processes.append(
            subprocess.Popen(list(map(str, command)), env=os.environ | (env or {}), **pipes, **options)
        )
        return self.processes[-1]

    def finish(self, process, status=0):
        output = process.communicate(timeout=400)[0]
        assert process.returncode == status, output
        assert "Traceback" not in output, output
        return output

    def train(self, *words, status=0, **options):
        return self.finish(self.start(*words, **options), status)

    def wait_until(self, process, condition):
        deadline = time.monotonic() + 400
        while not condition():
            assert process.poll() is None, process.communicate()[0]
            assert time.monotonic() < deadline
            time.sleep(0.001)

    def metrics(self):
        path = self.path / "metrics.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def step(self):
        return max((line["step"] for line in self.metrics()), default=0)

    def variables(self):
        return read_latest_checkpoint(self.path / "checkpoints").arrays


@pytest.fixture(scope="module")
def new_run(tmp_path_factory, tiny_config):
    runs = []

    def make(changes=None):
        runs.append(Run(tmp_path_factory.mktemp("run"), tiny_config.updated(changes or {})))
        return runs[-1]

    yield make
    for run in runs:
        for process in run.processes:
            process.kill()
