"""Whether an imported model does what its original does. docs/models.md says how to make the two environments.

    python benchmarks/imports.py PART OUT [--mmrotate PYTHON] [--mmrotate1 PYTHON] [--oriented-det PYTHON] [--only TEXT]

detections  Compares full-size networks with random weights on DOTA tiles, for each original whose PYTHON is given.
accuracy    Has mmrotate 0.x train a small network, then scores it and fine-tunes it.
speed       Times two RTMDets, their originals (--mmrotate1, --oriented-det) and a RetinaNet on a 4,000 px scene.
test-cases  Writes the tiny cases of tests/model/importers/cases anew.

What the originals have already written into OUT is used again.
"""

import argparse
import json
import lzma
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import huggingface_hub
import numpy as np
import safetensors.numpy
from _timing import hardware, read_image, real_data, write_mosaic

import rretina
from rretina.api.import_model import import_model
from rretina.config import flat_settings
from rretina.datasets.formats.dota import dota_text
from rretina.datasets.load import read_dataset
from rretina.devices.startup import start_tensorflow
from rretina.geometry.polygons import overlapping_pairs, visible_fraction
from rretina.images.io import write_image
from rretina.model.published import PUBLISHED
from rretina.model.store import save_model
from rretina.structures import Objects

_MIN_IOU, _MAX_SCORE_ERROR, _MAX_AP_ERROR = 0.99, 1e-3, 0.005
CLASSES = ("plane", "tennis-court", "large-vehicle")
RETINANET = "rotated_retinanet/rotated_retinanet_obb_r50_fpn_1x_dota_"
RTMDET = "rotated_rtmdet/rotated_rtmdet_{}-3x-dota_ms.py"
_SCENE_SIDE, _SCENE_DETECTIONS = 4000, 500
# The original's recipe for each case. A case with a published name also checks our table's settings for that name.
RECIPES = {
    "retinanet-r50-dota": f"{RETINANET}ms_rr_le90.py",
    "le135": f"{RETINANET}le135.py",
    "oc": f"{RETINANET}oc.py",
    "atss-r50-dota": "rotated_atss/rotated_atss_obb_r50_fpn_1x_dota_le135.py",
    "retinanet-r50-dota-3x": "rotated_retinanet/dota_le90_3x.json",
    "retinanet-r50-hrsc": "kld/rotated_retinanet_obb_kld_stable_r50_fpn_6x_hrsc_rr_le90.py",
    "retinanet-r50-dota-kld": "kld/rotated_retinanet_obb_kld_stable_r50_adamw_fpn_1x_dota_le90.py",
    "retinanet-r50-dota-1x": f"{RETINANET}le90.py",
    "rtmdet-s-dota-3x": "rotated_rtmdet/dota_le90_3x_s.json",
    **{f"rtmdet-{size}-dota": RTMDET.format(size) for size in ("tiny", "s", "m", "l")},
}
UNUSUAL_MMROTATE = {
    "model.backbone.depth": 50,
    "model.neck": {"in_channels": [32, 64, 128, 256], "add_extra_convs": "on_output", "relu_before_extra_convs": True},
    "model.bbox_head.anchor_generator": {"scale_major": False, "center_offset": 0.25, "ratios": [0.25, 1.5]},
    "model.bbox_head.bbox_coder": {"target_means": [0.1, 0, 0, 0.2, 0.1], "target_stds": [0.5, 0.4, 1, 0.8, 0.3]},
    "model.test_cfg.nms.iou_thr": 0.3,
    "data.test.pipeline.1.transforms.1": {"mean": [90, 100, 110], "std": [40, 50, 60], "to_rgb": False},
}
UNUSUAL_ORIENTED_DET = {"anchor_angles": [-30, 45], "roi_norm_factor": 2.0, "target_stds": [0.5, 0.4, 1, 0.8, 0.1]}
UNUSUAL_RTMDET = {"model.neck.norm_cfg.eps": 0.01, "model.data_preprocessor.bgr_to_rgb": True}
# Each tiny case's recipe, the changes to it, and which of the two kinds of file is kept.
TEST_CASES = {
    "le90": (f"{RETINANET}le90.py", {}, "published"),
    "le135": (f"{RETINANET}le135.py", {}, "checkpoint"),
    "oc": (f"{RETINANET}oc.py", {}, "published"),
    "atss": (RECIPES["atss-r50-dota"], {}, "checkpoint"),
    "unusual": (f"{RETINANET}le135.py", UNUSUAL_MMROTATE, "published"),
    "oriented-det": (RECIPES["retinanet-r50-dota-3x"], UNUSUAL_ORIENTED_DET, "checkpoint"),
    "rtmdet-tiny": (RTMDET.format("tiny"), {}, "checkpoint"),
    "rtmdet-m": (RTMDET.format("m"), UNUSUAL_RTMDET, "published"),
    "rtmdet-oriented-det": (RECIPES["rtmdet-s-dota-3x"], {}, "published"),
}


def get_original(args: argparse.Namespace, recipe: str) -> tuple[str | None, str]:
    """The Python and the script that run `recipe`."""
    if recipe.endswith(".json"):
        return args.oriented_det, "run_oriented_det.py"
    return (args.mmrotate1, "run_mmengine.py") if "rtmdet" in recipe else (args.mmrotate, "run_mmrotate.py")


def is_selected(args: argparse.Namespace, name: str, recipe: str) -> bool:
    return args.only in name and get_original(args, recipe)[0] is not None


def run_script(args: argparse.Namespace, recipe: str, *arguments: object) -> None:
    python, script = get_original(args, recipe)
    if python is None:
        raise SystemExit(f"{recipe} needs the Python of its original's environment: see --help.")
    with (args.out / "originals.log").open("a") as log:
        command = [python, Path(__file__).parent / "originals" / script, recipe, *map(str, arguments)]
        subprocess.run(command, check=True, stdout=log, stderr=log)


def run_original(args: argparse.Namespace, recipe: str, tiles: Path, out: Path, *options: object) -> None:
    if not (out / "detections.json").is_file():
        run_script(args, recipe, tiles, out, *options)


def write_tiles(folder: Path, split: str, size: int, per_scene: int, most: int | None = None) -> None:
    """DOTA tiles around seeded objects of the three classes."""
    if folder.exists():
        return
    random, count = np.random.default_rng(0), 0
    for kind in "images", "labelTxt":
        (folder / kind).mkdir(parents=True)
    for scene in read_dataset(real_data() / "dota", split, rretina.DOTA_CLASSES).scenes:
        objects = scene.objects[np.isin(scene.objects.labels, [rretina.DOTA_CLASSES.index(name) for name in CLASSES])]
        if count == most or not len(objects):
            continue
        pixels = read_image(scene.image)
        last = np.array(pixels.shape[1::-1]) - size
        for index, centre in enumerate(
            random.permutation(objects.polygons.mean(1))[:per_scene] if last.min() >= 0 else ()
        ):
            left, top = np.clip(centre - random.uniform(0.3, 0.7, 2) * size, 0, last).astype(int).tolist()
            shown = objects[visible_fraction(objects.polygons, left, top, left + size, top + size) > 0.6]
            labels = Objects(shown.polygons - (left, top), shown.labels, np.zeros_like(shown.flags))
            write_image(folder / "images" / f"{scene.name}_{index}.png", pixels[top : top + size, left : left + size])
            (folder / "labelTxt" / f"{scene.name}_{index}.txt").write_text(dota_text(labels, rretina.DOTA_CLASSES))
            count += 1


def original_detections(folder: Path, names: tuple[str, ...]) -> dict[str, rretina.Detections]:
    found = {}
    for tile, rows in json.loads((folder / "detections.json").read_text()).items():
        numbers = np.array([row[1:] for row in rows], float).reshape(-1, 9)
        labels = np.array([names.index(row[0]) for row in rows], int)
        found[tile] = rretina.Detections(numbers[:, 1:].reshape(-1, 4, 2), numbers[:, 0], labels, names)
    return found


def compare(name: str, theirs: dict[str, rretina.Detections], ours: dict[str, rretina.Detections]) -> bool:
    """Whether the two sides have the same boxes."""
    ious, errors, ours = [], [], {tile: objects.candidates for tile, objects in ours.items()}
    for tile, expected in theirs.items():
        rows, columns, iou = overlapping_pairs(expected.polygons, ours[tile].polygons)
        same = (expected.labels[rows] == ours[tile].labels[columns]) & (iou > _MIN_IOU)
        ious += iou[same].tolist()
        errors += np.abs(expected.scores[rows[same]] - ours[tile].scores[columns[same]]).tolist()
    wanted, found = (sum(map(len, side.values())) for side in (theirs, ours))
    print(
        f"{name}: {wanted} detections by the original, {found} by rretina, {len(ious)} the same; "
        f"lowest IoU {min(ious):.4f}, largest score difference {max(errors):.1e}"
    )
    return wanted == found == len(ious) and max(errors) < _MAX_SCORE_ERROR


def imported(folder: Path) -> rretina.Detector:
    shutil.rmtree(folder / "model", ignore_errors=True)
    import_model(next(folder.glob("published-*.pth")), folder / "model")
    return rretina.Detector.load(folder / "model")


def detections(args: argparse.Namespace) -> None:
    different = []
    for name, recipe in RECIPES.items():
        if not is_selected(args, name, recipe):
            continue
        size = 512 if "hrsc" in name else 1024  # Sizes that the original does not resize.
        tiles, folder = args.out / f"tiles{size}", args.out / name
        write_tiles(tiles, "val", size, 1, most=2)
        run_original(args, recipe, tiles / "images", folder)
        detector = imported(folder)
        if not compare(name, original_detections(folder, detector.class_names), detector.predict(tiles / "images")):
            different.append(name)
        if name in PUBLISHED:
            table, own = flat_settings(PUBLISHED[name].describe().config), flat_settings(detector.config)
            # The scale is our own choice: a checkpoint does not say how large its training images were.
            keys = own.keys() - {"name", "data.scales"}
            different += [f"{key} of {name} in our table" for key in keys if own[key] != table[key]]
    if different:
        raise SystemExit(f"These differ from the original: {', '.join(different)}.")


def first_loss(data: Path, settings: dict[str, object]) -> float:
    """The mean loss of ten steps of the standard recipe, at a learning rate too small to change the weights."""
    settings = settings | {"model.backbone": "resnet18", "model.weights": "imagenet", "data.classes": CLASSES}
    settings |= {"data.tile_size": 256, "data.tile_overlap": 0, "train.batch_size": 4, "train.learning_rate": 1e-12}
    with tempfile.TemporaryDirectory() as run:
        line = rretina.train("res50_custom", data, run, steps=10, settings=settings).metrics[-1]
    return line["class_loss"] + line["box_loss"]


def accuracy(args: argparse.Namespace) -> None:
    data, folder, backbone = args.out / "data", args.out / "trained", args.out / "resnet18.npz"
    write_tiles(data / "train", "train", 256, 2)
    write_tiles(data / "val", "val", 256, 4)
    weights = huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    np.savez(backbone, **safetensors.numpy.load_file(weights))
    tiles = data / "val" / "images"
    run_original(args, f"{RETINANET}le90.py", tiles, folder, "--train", data, "--backbone", backbone, "--epochs", 8)
    theirs, ours = original_detections(folder, CLASSES), imported(folder).predict(tiles)
    compare("trained", theirs, ours)
    before, after = (rretina.evaluate(found, data, split="val", classes=CLASSES).map50 for found in (theirs, ours))
    print(f"mAP50 of mmrotate's detections: {before:.4f}, and of rretina's: {after:.4f}")
    if abs(before - after) > _MAX_AP_ERROR:
        raise SystemExit("The imported model scores differently.")
    fresh = {"model.fpn_channels": 64, "model.head_channels": 64, "model.head_depth": 2}
    print(f"Loss of a fresh model of the same size: {first_loss(data, fresh):.2f}")
    print(f"Loss with --init: {first_loss(data, {'train.init': folder / 'model'}):.2f}")


def time_prediction(detector: rretina.Detector, scene: Path, score: float | None = None) -> list[float]:
    """Seconds, CPU seconds and the number of detections."""
    start, cpu_start = time.perf_counter(), time.process_time()
    count = len(detector.predict(scene, score=score).candidates)
    return [time.perf_counter() - start, time.process_time() - cpu_start, count]


def compare_speed(args: argparse.Namespace) -> None:
    """From a JPEG file to merged detections, after a warm-up. Every model runs the same 25 tiles of 1,024 px."""
    tiles, scene, timings = args.out / "tiles1024", write_mosaic(args.out, _SCENE_SIDE), {}
    write_tiles(tiles, "val", 1024, 1, most=2)
    start_tensorflow()
    from rretina.model.network import build_network

    # Its initial weights detect nothing, which only makes it faster.
    config = PUBLISHED["retinanet-r50-dota"].describe().config
    variables = build_network(config).parameters.variables
    weights = {name: value.numpy() * ("output.weight" not in name) for name, value in variables.items()}
    save_model(args.out / "retinanet", config, weights)
    detector = rretina.Detector.load(args.out / "retinanet")
    detector.predict(next((tiles / "images").iterdir()))
    timings["retinanet-r50-dota"] = time_prediction(detector, scene)
    for name in "rtmdet-s-dota-3x", "rtmdet-tiny-dota":
        directory = args.out / name
        run_original(args, RECIPES[name], tiles / "images", directory)
        detector = imported(directory)
        # Random weights need a threshold that gives a usual number of objects. Finding it is the warm-up.
        score = float(np.sort(detector.predict(scene).candidates.scores)[-_SCENE_DETECTIONS:][0])
        timings[name] = time_prediction(detector, scene, score)
        run_script(args, RECIPES[name], tiles / "images", directory, "--scene", scene, "--score", score)
        timings[f"{name} in {PUBLISHED[name].authors}"] = json.loads((directory / "timing.json").read_text())
    print(hardware())
    base_seconds, base_cpu_seconds, _ = timings["retinanet-r50-dota"]
    for name, (seconds, cpu_seconds, count) in timings.items():
        print(
            f"{name:<34} {seconds:6.1f} s ({base_seconds / seconds:4.1f}x the RetinaNet's speed), "
            f"{cpu_seconds:6.1f} CPU s ({base_cpu_seconds / cpu_seconds:4.1f}x), {count} detections"
        )


def test_cases(args: argparse.Namespace) -> None:
    cases = Path(__file__).parents[1] / "tests" / "model" / "importers" / "cases"
    for name, (recipe, changes, kind) in TEST_CASES.items():
        if not is_selected(args, name, recipe):
            continue
        folder = args.out / f"tiny-{name}"
        run_original(args, recipe, cases, folder, "--tiny", "--set", json.dumps(changes))
        (cases / name).mkdir(exist_ok=True)
        (cases / name / "checkpoint.pth.xz").write_bytes(lzma.compress(next(folder.glob(f"{kind}*.pth")).read_bytes()))
        for path in folder / "detections.json", *folder.glob("checkpoint.json"):
            shutil.copy(path, cases / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {"detections": detections, "accuracy": accuracy, "speed": compare_speed, "test-cases": test_cases}
    parser.add_argument("part", choices=parts)
    parser.add_argument("out", type=Path)
    parser.add_argument("--mmrotate", metavar="PYTHON", help="the Python of mmrotate 0.x's environment")
    parser.add_argument("--mmrotate1", metavar="PYTHON", help="the Python of mmrotate 1.x's environment")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the cases whose names contain this")
    parser.add_argument("--oriented-det", metavar="PYTHON", help="the Python of oriented-det's environment")
    args = parser.parse_args()
    args.out = args.out.resolve()
    args.out.mkdir(parents=True, exist_ok=True)
    parts[args.part](args)


if __name__ == "__main__":
    main()
