"""Small data sets for the tests of reading, cropping and checking."""

from pathlib import Path

import numpy as np
from PIL import Image

from rretina.config import Radiometry
from rretina.datasets.load import read_dataset
from rretina.images.io import open_scene

DATASET_CASES = Path(__file__).parent / "datasets" / "cases" / "datasets"
CASES = Path(__file__).parent / "datasets" / "cases" / "labels"
CLEAN = (CASES / "same_as_clean" / "clean.txt").read_text()
CLEAN_OBJECTS = [
    ([100, 100, 160, 110, 155, 140, 95, 130], "ship", 0),
    ([300.5, 200, 340.5, 200, 340.5, 220, 300.5, 220], "small-vehicle", 0),
    ([500, 400, 560, 460, 520, 500, 460, 440], "plane", 1),
]
SHIP = "10 10 40 10 40 20 10 20 ship 0\n"


def noise(width, height, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def write(root, files):
    """Write text, bytes, or noise of a (width, height) under each relative name."""
    for seed, (name, content) in enumerate(files.items()):
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, tuple):
            Image.fromarray(noise(*content, seed)).save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def dota_folder(root, splits, size=(96, 64), labels=SHIP):
    files = {}
    for split, count in splits.items():
        for index in range(count):
            files[Path(split, "images", f"{split}{index}.png")] = size
            files[Path(split, "labelTxt", f"{split}{index}.txt")] = labels
    return write(root, files)


def listed(objects, classes, digits=3):
    corners = objects.polygons.reshape(-1, 8).round(digits).tolist()
    return list(zip(corners, [classes[label] for label in objects.labels], objects.flags.tolist(), strict=True))


def read_objects(root, **options):
    """The objects of a folder's only scene."""
    dataset = read_dataset(root, need_images=False, **options)
    (scene,) = dataset.scenes
    return listed(scene.objects, dataset.classes)


def read_image(path, bands=None):
    """A whole image as uint8 RGB [H,W,3]."""
    with open_scene(path, Radiometry(bands)) as scene:
        return np.ascontiguousarray(scene.window(0, 0, scene.width, scene.height))


def network_weights(network):
    return {name: variable.numpy() for name, variable in network.parameters.variables.items()}
