"""Check each label format against its tool's own library, both ways, with turned boxes.

    python benchmarks/labelling.py REFERENCE_PYTHON [--yolo-python PYTHON] [--model MODEL --images IMAGES]

REFERENCE_PYTHON has datumaro, label-studio-sdk and labelme, and Ultralytics unless --yolo-python has that. For each
format, rretina writes labels, the library reads them, the boxes are edited, the library saves them, and rretina reads
them. With --model the labels are its predictions, and `train --init` then takes two steps on the edited folder.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import rretina
from rretina.datasets.formats.dota import one_word
from rretina.datasets.load import read_dataset
from rretina.geometry import boxes_to_polygons

FORMATS = ("dota", "yolo", "coco", "labelme", "cvat", "label-studio", "label-studio-min")
OFFLINE = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "HF_HUB_OFFLINE": "1", "ORT_DISABLE_TELEMETRY": "1"}
TOLERANCE = 0.05  # Pixels. datumaro saves two decimals, also of degrees.
Objects = dict[str, list[Any]]


def write_sample(folder: Path) -> None:
    """Boxes turned into each quadrant on an image that is not square, odd names, and a background image."""
    folder.mkdir()
    boxes = [[40 + 35 * i, 40 + 11 * i, 44, 14, np.radians(turn)] for i, turn in enumerate((0, 25, 100, 200, 310))]
    names = ["ship", "油罐", 'a<b&"c', "ship", "ship"]
    shapes = [{"label": n, "points": p.tolist()} for n, p in zip(names, boxes_to_polygons(boxes), strict=True)]
    for stem, listed in (("quay 1", shapes), ("港&co", shapes[1:4]), ("sea", [])):
        Image.new("RGB", (230, 130), "navy").save(folder / f"{stem}.png")
        (folder / f"{stem}.json").write_text(json.dumps({"imagePath": f"{stem}.png", "shapes": listed}))


def our_objects(folder: Path) -> Objects:
    dataset = read_dataset(folder)
    return {
        scene.name: [
            [dataset.classes[label], corners]
            for label, corners in zip(scene.objects.labels, scene.objects.polygons.tolist(), strict=True)
        ]
        for scene in dataset.scenes
    }


def edited(objects: Objects) -> Objects:
    """In each image with objects, the last is deleted, the others are moved, and a turned one is drawn."""
    drawn = boxes_to_polygons([[60, 90, 50, 20, np.radians(-35)]])[0].tolist()
    return {
        stem: [[name, np.add(corners, (-3, 2)).tolist()] for name, corners in rows[:-1]]
        + [[n, drawn] for n, _ in rows[:1]]
        for stem, rows in objects.items()
    }


def largest_error(found: Objects, expected: Objects) -> float:
    """In pixels, whichever corner a box starts from. It is infinite where images, counts or classes differ."""
    if {stem: len(rows) for stem, rows in found.items()} != {stem: len(rows) for stem, rows in expected.items()}:
        return np.inf
    worst = 0.0
    for stem, rows in expected.items():
        for name, corners in rows:
            others = np.reshape([each for other, each in found[stem] if one_word(other) == one_word(name)], (-1, 4, 2))
            distances = np.linalg.norm(others[:, :, None] - np.array(corners), axis=3)
            worst = max(worst, distances.min(axis=1).max(axis=1).min(initial=np.inf))
    return worst


def run(*words: object) -> None:
    done = subprocess.run(list(map(str, words)), env=os.environ | OFFLINE, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{done.stdout}{done.stderr}")


def check_format(format: str, args: argparse.Namespace, work: Path) -> tuple[int, float, float]:
    """The number of objects, and the largest errors of the library's reading and of ours."""
    folder, exchange, name = work / format, work / "objects.json", format.removesuffix("-min")
    if args.model:
        name = "dota-labels" if name == "dota" else name
        run(sys.executable, "-m", "rretina", "predict", args.model, args.images, "--out", folder, "--format", name)
        written = our_objects(folder)
    else:
        rretina.convert(work / "sample", folder, name)
        written = our_objects(work / "sample")
    python = args.yolo_python if format == "yolo" and args.yolo_python else args.python
    tool = python, Path(__file__).with_name("_labelling_tools.py")
    run(*tool, "read", format, folder, exchange)
    read = json.loads(exchange.read_text())
    exchange.write_text(json.dumps(edited(read)))
    run(*tool, "save", format, folder, exchange)
    if args.model:
        training = "--data", folder, "--init", args.model, "--out", work / f"{format}-run", "--cache", work / "cache"
        own_classes = "--set", "data.classes=none"
        run(sys.executable, "-m", "rretina", "train", "--cfg", args.cfg, *training, "--steps", 2, *own_classes)
    if args.keep:
        shutil.copytree(folder, args.keep / format)
        shutil.copy(exchange, args.keep / f"{format}.json")
    return (
        sum(map(len, written.values())),
        largest_error(read, written),
        largest_error(our_objects(folder), edited(read)),
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", metavar="REFERENCE_PYTHON")
    parser.add_argument("--yolo-python")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--model")
    parser.add_argument("--images")
    parser.add_argument("--cfg", default="res18_dota_cpu", help="the model's recipe")
    parser.add_argument(
        "--keep", type=Path, help="copy here what the libraries saved, with the objects they were given"
    )
    args, passed = parser.parse_args(), True
    print("| Format | Objects | Library reads ours, px | We read the library's, px |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as work:
        write_sample(Path(work, "sample"))
        for format in args.formats:
            count, theirs, ours = check_format(format, args, Path(work))
            print(f"| {format} | {count} | {theirs:.4f} | {ours:.4f} |", flush=True)
            passed &= count > 0 and max(theirs, ours) <= TOLERANCE
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
