"""Whether a recipe can learn four small DOTA tiles by heart, the angles of squares included.

    python benchmarks/overfit.py OUT [--cfg res50_dota] [--steps 150] [--set KEY=VALUE ...]

AP50 cannot tell: a square that is turned by 45 degrees still has an IoU of 0.71. So the angles are measured too.
"""

import argparse
from pathlib import Path

import numpy as np
from _runs import train
from _timing import read_image, real_data

from rretina import DOTA_CLASSES
from rretina.config import parse_assignments
from rretina.datasets.formats.dota import dota_text
from rretina.datasets.load import read_dataset
from rretina.datasets.scenes import Scene
from rretina.devices.startup import start_tensorflow
from rretina.geometry import iou, polygons_to_boxes
from rretina.geometry.polygons import visible_fraction
from rretina.images.io import image_size, write_image
from rretina.structures import DIFFICULT, PLAIN, Objects

SIZE = 128
SQUARE_ASPECT = 1.15
SUBJECTS = "plane", "plane", "ship", "large-vehicle"


def is_square(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, 2] < SQUARE_ASPECT * boxes[:, 3]


def degrees_between_squares(a: np.ndarray, b: np.ndarray | float) -> np.ndarray:
    return np.abs((np.degrees(a - b) + 45) % 90 - 45)


def best_window(scenes: list[Scene], subject: str) -> tuple[Scene, int, int]:
    """The window with the most whole objects of the class. Of planes, only tilted squares count."""
    windows = []
    for scene in scenes:
        boxes = polygons_to_boxes(scene.objects.polygons)
        wanted = (scene.objects.labels == DOTA_CLASSES.index(subject)) & (boxes[:, 3] > 16)
        if subject == "plane":
            wanted &= is_square(boxes) & (degrees_between_squares(boxes[:, 4], 0) > 10)
        last = np.subtract(image_size(scene.image), SIZE)
        for left, top in np.clip(boxes[wanted, :2] - SIZE / 2, 0, last).astype(int).tolist():
            shown = visible_fraction(scene.objects.polygons[wanted], left, top, left + SIZE, top + SIZE)
            windows.append(((shown > 0.99).sum(), scene, left, top))
    return max(windows, key=lambda window: window[0])[1:]


def write_tiles(folder: Path) -> None:
    """One window for each subject, as both train and val. Cut objects are flagged as difficult."""
    scenes = read_dataset(real_data() / "dota", "train", DOTA_CLASSES).scenes
    for subject in SUBJECTS:
        scene, left, top = best_window(scenes, subject)
        scenes, objects = [other for other in scenes if other is not scene], scene.objects
        shown = visible_fraction(objects.polygons, left, top, left + SIZE, top + SIZE)
        flags = np.where((shown < 0.7) | (objects.flags != PLAIN), DIFFICULT, PLAIN)
        text = dota_text(Objects(objects.polygons - (left, top), objects.labels, flags)[shown > 0], DOTA_CLASSES)
        pixels = read_image(scene.image)[top : top + SIZE, left : left + SIZE]
        for split in folder / "train", folder / "val":
            for kind in "images", "labelTxt":
                (split / kind).mkdir(parents=True, exist_ok=True)
            write_image(split / "images" / f"{scene.name}_{split.name}.png", pixels)
            (split / "labelTxt" / f"{scene.name}_{split.name}.txt").write_text(text)


def report_squares(run: Path, folder: Path) -> None:
    start_tensorflow()
    from rretina import Detector

    detector, errors, tilts = Detector.load(run), [], []
    for scene in read_dataset(folder, "val").scenes:
        boxes = polygons_to_boxes(scene.objects.polygons[scene.objects.flags == PLAIN])
        squares, found = boxes[is_square(boxes)], detector.predict(scene.image).candidates.boxes
        errors += degrees_between_squares(squares[:, 4], found[iou(squares, found).argmax(1), 4]).tolist()
        tilts += degrees_between_squares(squares[:, 4], 0).tolist()
    print(
        f"{len(errors)} squares are off by {np.mean(errors):.1f} degrees on average and {max(errors):.1f} at most; "
        f"upright boxes would be off by {np.mean(tilts):.1f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--cfg", default="res50_dota")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    parser.add_argument("--steps", type=int, default=150)
    args = parser.parse_args()

    folder, run = args.out / "tiles", args.out / "run"
    write_tiles(folder)
    changes = {"data.root": folder, "data.tile_size": SIZE, "data.tile_overlap": 0, "data.train_difficult": False}
    changes |= {"data.pyramid": None, "predict.coarse_scales": None}
    changes |= {"augment.flip": False, "augment.rotate": 0, "augment.scale": "1,1", "augment.colour": 0}
    changes |= {"train.batch_size": len(SUBJECTS), "train.epochs": args.steps, "train.validate_epochs": 0}
    scores = train(args.cfg, run, changes | parse_assignments(args.set))
    objects = sum(row["objects"] for row in scores["classes"].values())
    print(f"{objects} objects: mAP50 {scores['map50']:.3f}, mAP75 {scores['map75']:.3f}")
    report_squares(run, folder)


if __name__ == "__main__":
    main()
