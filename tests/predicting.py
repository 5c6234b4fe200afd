"""A tiny trained model and its scenes, for the tests of `rretina predict`."""

import csv
import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest

from rretina.api.merge import write_merged_results
from rretina.cli import main
from rretina.results.read import DetectionsByScene
from tests.samples import read_image

RELEASED = Path(__file__).parent / "released" / "v1"
RUN, ONNX, SCENES = RELEASED / "run", RELEASED / "model.onnx", RELEASED / "scenes"
SCENE, OTHER_SCENE = SCENES / "val/images/s4.jpg", SCENES / "val/images/s5.jpg"


def predict(*words, model=ONNX, status=0):
    """In this process. The ONNX file loads in a fraction of TensorFlow's time."""
    if model == ONNX:
        pytest.importorskip("onnxruntime")
    assert main(["predict", str(model), *map(str, words)]) == status


def start(*words, model=ONNX, **options):
    if model == ONNX:
        pytest.importorskip("onnxruntime")
    command = [sys.executable, "-m", "rretina", "predict", str(model), *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def count_saved_rows(directory, table):
    with (
        suppress(sqlite3.OperationalError),
        closing(sqlite3.connect(f"file:{directory}/.rretina.sqlite?mode=rw", uri=True)) as database,
    ):
        return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
    return 0


def wait_for_rows(process, directory, table, row_count):
    while count_saved_rows(directory, table) < row_count:
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.002)


def write_task1(directory, by_scene, class_names, overwrite=False):
    detections = DetectionsByScene(by_scene)
    detections.class_names = tuple(class_names)
    write_merged_results(directory, detections, overwrite)


def model_with(folder, **sections):
    """A copy of the model with other stored settings."""
    shutil.copytree(RUN / "model", folder)
    stored = json.loads((folder / "model.json").read_text())
    for section, values in sections.items():
        stored["config"][section].update(values)
    (folder / "model.json").write_text(json.dumps(stored))
    return folder


def copy_scenes(folder, names):
    sources = sorted(SCENES.rglob("*.jpg"))
    for index, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(sources[index % len(sources)], folder / name)
    return folder


def write_raster(path, pixels=None, gsd=0.5, easting=500_000, **profile):
    """A GeoTIFF in UTM zone 33, with its corner at (easting, 5800000)."""
    rasterio = pytest.importorskip("rasterio")
    bands = np.atleast_3d(read_image(SCENE) if pixels is None else pixels).transpose(2, 0, 1)
    profile |= {"crs": "EPSG:32633", "transform": rasterio.Affine(gsd, 0, easting, 0, -gsd, 5_800_000)}
    with rasterio.open(path, "w", "GTiff", *bands.shape[::-1], dtype=bands.dtype, **profile) as raster:
        raster.write(bands)
    return path


def files(folder):
    """The content of each visible file."""
    paths = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def counts(folder):
    return {(row["scene"], row["class"]): int(row["count"]) for row in rows(folder / "counts.csv")}
