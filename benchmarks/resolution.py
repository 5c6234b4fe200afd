"""Labelled scenes shrunk to half: what stating their resolution gives back, beside `--scales 2`.

    python benchmarks/resolution.py MODEL DATA --model-gsd METRES [--split val] [--classes a,b]

The scenes become GeoTIFFs with twice the pixel size of their `gsd:` headers. --model-gsd is the resolution that MODEL
was trained at. Each row is one `rretina predict`, scored by `rretina evaluate`.
"""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import rasterio
from _timing import read_image

import rretina
from rretina.datasets.formats.dota import dota_text
from rretina.datasets.load import read_dataset
from rretina.datasets.scenes import Dataset

TARGET = 0.02


def write_halved(dataset: Dataset, folder: Path) -> None:
    for kind in "images", "labelTxt":
        (folder / kind).mkdir(parents=True)
    for scene in dataset.scenes:
        assert scene.image and scene.gsd, f"{scene.name} needs an image and a gsd: header"
        pixels = cv2.resize(read_image(scene.image), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        bands, gsd = pixels.transpose(2, 0, 1), 2 * scene.gsd
        on_map = {"crs": "EPSG:32633", "transform": rasterio.Affine(gsd, 0, 500_000, 0, -gsd, 5_800_000)}
        path = folder / f"images/{scene.name}.tif"
        with rasterio.open(path, "w", "GTiff", *bands.shape[::-1], dtype="uint8", **on_map) as raster:
            raster.write(bands)
        objects = replace(scene.objects, polygons=scene.objects.polygons / 2)
        (folder / f"labelTxt/{scene.name}.txt").write_text(dota_text(objects, dataset.classes))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--model-gsd", type=float, required=True)
    parser.add_argument("--split", default="val")
    parser.add_argument("--classes")
    args = parser.parse_args()
    trained = f"--set data.gsd={args.model_gsd}"
    rows = "--scales 1", "--scales 2", f"--gsd {2 * args.model_gsd} {trained}", trained
    scores = []
    print("| Flags | mAP50 |\n|---|---|")
    with tempfile.TemporaryDirectory() as work:
        data, out = Path(work, "data"), Path(work, "results")
        write_halved(read_dataset(args.data, args.split), data)
        for flags in rows:
            command = [sys.executable, "-m", "rretina", "predict", args.model, data / "images", "--out", out]
            # A scene that is refused is named on standard error, and scores as if nothing was found in it.
            subprocess.run([*command, *flags.split()], stdout=subprocess.DEVNULL)
            scores.append(rretina.evaluate(out, data, classes=args.classes).map50)
            print(f"| `{flags}` | {scores[-1]:.3f} |", flush=True)
    return 0 if min(scores[2:]) >= scores[1] - TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
