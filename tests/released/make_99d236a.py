"""How `99d236a/` was made. It needs that commit, whose private names and test helpers it uses:

    git worktree add ../released 99d236a && pip install -e "../released[geo,onnx]" pytest
    PYTHONPATH=../released python tests/released/make_99d236a.py EMPTY_DIRECTORY

The files stand for what users have on their disks, so they are never made again with newer code.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import rasterio
from make_v1 import parameters, run, surface

import rretina
from rretina.api.predict_request import FORMATS
from tests.four_bands import write_scenes

TRAIN = (
    "train --cfg demo --data scenes --out run --epochs 60 --val-split val --set data.classes=dead,live "
    "data.heading_classes=live data.bands=1,2,3,4 data.value_range=0,4080 data.tile_size=128 data.tile_overlap=64 "
    "assigner.method=task_aligned loss.classes=quality loss.heading_weight=1 model.stages=3 model.max_level=3 "
    "model.backbone_width=0.125 model.fpn_channels=16 model.head_channels=16 train.crop_size=64 train.optimizer=muon "
    "train.log_every=50"
)
STOPPED_AT, RESUMED_TO = 600, 603


def write_raster(path, pixels, index):
    """Each raster lies 1 km east of the previous one."""
    transform = rasterio.Affine(0.5, 0, 500_000 + 1000 * index, 0, -0.5, 4_000_000)
    count, height, width = pixels.shape
    options = {"compress": "deflate", "zlevel": 9}
    with rasterio.open(path, "w", "GTiff", width, height, count, "EPSG:32633", transform, "uint16", **options) as file:
        file.write(pixels)


def write_small_scenes():
    write_scenes(Path("scenes/train"), 8, 0)
    write_scenes(Path("scenes/val"), 2, 1)
    for index, path in enumerate(sorted(Path("scenes").rglob("*.tif"))):
        with rasterio.open(path) as file:
            pixels = file.read()
        pixels[(pixels >= 40 * 16) & (pixels < 80 * 16)] = 60 * 16  # A flat background compresses.
        write_raster(path, pixels, index)
    write_raster("wide.tif", np.tile(pixels, (1, 2, 20)), 20)


def kill_inside_last_scene(command, output_directory):
    process = subprocess.Popen([sys.executable, "-m", "rretina", *command.split(), "--out", output_directory])
    tiles = Path(output_directory, ".rretina-tiles")
    while not (tiles.is_file() and tiles.read_bytes().count(b"\n") > 20):
        assert process.poll() is None
        time.sleep(0.001)
    process.kill()
    process.wait()


def main():
    os.chdir(sys.argv[1])
    os.environ["RRETINA_CACHE"] = tempfile.mkdtemp()
    names = surface()
    del names["settings"]
    for name in "train", "evaluate", "check", "convert", "crop", "merge", "export":
        names["functions"][name] = parameters(getattr(rretina, name))
    Path("surface.json").write_text(json.dumps(names) + "\n")

    write_small_scenes()
    run(f"{TRAIN} --steps {STOPPED_AT}")
    for path in sorted(Path("run/checkpoints").iterdir())[:-1]:
        path.unlink()
    shutil.rmtree("run/tensorboard")
    shutil.rmtree("run/best")
    Path("run/report.html").unlink()
    run("export run raw.onnx --raw")
    run("export run int8.onnx --int8 scenes")
    for name in FORMATS:
        run(f"predict run scenes/val/images --out outputs/{name} --format {name}")
    run("predict int8.onnx scenes/val/images --out outputs/int8 --format json")
    run("evaluate outputs/json scenes --split val --json evaluation.json")
    kill_inside_last_scene("predict run scenes/val/images wide.tif", "outputs/stopped")
    run("crop scenes/val tiles --size 128 --overlap 64 --bands 1 2 4 --set data.value_range=0,4080")

    shutil.copytree("run", "stopped")
    run(f"{TRAIN} --steps {RESUMED_TO}")
    resumed = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    shutil.rmtree("run")
    Path("stopped").rename("run")
    for path in [*Path().rglob("manifest.json"), *Path().rglob(".rretina-results")]:
        path.write_text(path.read_text().replace(os.getcwd(), "/moved"))  # As after a copy to another machine.
    for path in Path().rglob("*lock"):
        path.unlink()
    Path("command.json").write_text(json.dumps({"command": TRAIN, "resumed": resumed}, indent=1) + "\n")


if __name__ == "__main__":
    main()
