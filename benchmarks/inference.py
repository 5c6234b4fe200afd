"""Evaluating and merging beside dotadevkit, and whole-scene prediction beside the network alone and in each runtime.

    python benchmarks/inference.py [PART ...] [--run RUN] [--ultralytics PYTHON [--obb MODEL.onnx]]

evaluate, merge  From files to results, on one core, beside dotadevkit. Both sides' answers are compared.
predict          A whole scene, beside the network alone.
int8             TensorFlow beside onnxruntime and OpenVINO, in float and int8. It needs --run.
int8-ap          The AP of TensorFlow and of int8, on dota/val. It needs --run.
sahi             An Ultralytics export through rretina and through SAHI. It needs --ultralytics.

By default, every part runs that has what it needs.
"""

import argparse
import io
import shutil
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from _runtimes import benchmark_int8, benchmark_int8_ap, benchmark_sahi, cpu_detectors
from _timing import best_times, cores, hardware, read_image, real_data, tile_origins, write_mosaic
from _ultralytics import ask_ultralytics

from rretina import DOTA_CLASSES, cli, geometry, load_config
from rretina._names import tile_name
from rretina.api.merge import write_merged_results
from rretina.api.predict import predict
from rretina.datasets.load import read_dataset
from rretina.evaluation.scoring import evaluate
from rretina.geometry.backend import describe_backend
from rretina.images.io import write_image
from rretina.results.read import DetectionsByScene, read_detections
from rretina.structures import Detections

_BOXES, _BOXES_PER_OBJECT, _SCENE_SIDE = 100_000, 10, 4000
_RANDOM_CANDIDATES, _COMMAND_SCENES = 300, 20
_MOSAIC_SIDE, _YOLO_SIDE = 2000, 1024


def benchmark_evaluate(scratch: Path) -> None:
    from dotadevkit.evaluate.task1 import voc_eval

    folder, results = real_data() / "dota_val", {}
    scene_list = scratch / "scenes.txt"
    scene_list.write_text("\n".join(path.stem for path in (folder / "labelTxt").iterdir()))

    def ours() -> None:
        truth = read_dataset(folder / "labelTxt", need_images=False)
        results["ours"] = evaluate(read_detections(folder / "detections"), truth).map50

    def devkit() -> None:
        paths = f"{folder}/detections/Task1_{{}}.txt", f"{folder}/labelTxt/{{}}.txt", scene_list
        with redirect_stdout(io.StringIO()):
            results["devkit"] = np.mean([voc_eval(*paths, name, 0.5, True)[2] for name in DOTA_CLASSES])

    times = best_times({"ours": ours, "devkit": devkit}, 3)
    print(
        f"evaluate DOTA val: {times['ours']:.2f} s for ten IoU thresholds (mAP {results['ours']:.4f}), dotadevkit "
        f"{times['devkit']:.1f} s for one (mAP {results['devkit']:.4f}): {times['devkit'] / times['ours']:.0f}x"
    )


def _write_tile_results(folder: Path) -> None:
    """Jittered copies of objects of 10-50 px, each on a random one of the tiles that hold its centre."""
    random, objects = np.random.default_rng(0), _BOXES // _BOXES_PER_OBJECT
    boxes = random.uniform((20, 20, 10, 10, -1.5), (_SCENE_SIDE - 20, _SCENE_SIDE - 20, 50, 50, 1.5), (objects, 5))
    boxes = np.repeat(boxes, _BOXES_PER_OBJECT, axis=0) + random.normal(0, (1.5, 1.5, 1, 1, 0.05), (_BOXES, 5))
    scores, polygons = (random.permutation(_BOXES) + 1) / _BOXES, geometry.boxes_to_polygons(boxes)
    origins = tile_origins(_SCENE_SIDE, _SCENE_SIDE, 800, 200)
    holds = (np.abs(boxes[:, None, :2] - origins - 400) <= 400).all(axis=2)
    tiles = (holds * random.uniform(1, 2, holds.shape)).argmax(axis=1)
    found = DetectionsByScene()
    found.class_names = ("ship",)
    for tile, origin in enumerate(origins):
        rows = tiles == tile
        labels = np.zeros(rows.sum(), int)
        found[tile_name("P0", 1, *origin)] = Detections(polygons[rows] - origin, scores[rows], labels, ("ship",))
    write_merged_results(folder, found, overwrite=True)


def benchmark_merge(scratch: Path) -> None:
    from dotadevkit.ops.ResultMerge import mergesingle, py_cpu_nms_poly_fast

    tiles, theirs = scratch / "tiles", scratch / "devkit"
    _write_tile_results(tiles)
    theirs.mkdir()

    def ours(out: str, *flags: str) -> None:
        with redirect_stdout(io.StringIO()):
            assert cli.main(["merge", str(tiles), str(scratch / out), *flags]) == 0

    work = {
        "plain": lambda: ours("plain", "--iou", "0.1"),
        "seams": lambda: ours("seams"),
        "devkit": lambda: mergesingle(tiles / "Task1_ship.txt", theirs, py_cpu_nms_poly_fast, 0.1),
    }
    times = best_times(work, 1)
    kept, kept_by_devkit = (read_detections(folder)["P0"].scores for folder in (scratch / "plain", theirs))
    assert np.array_equal(kept, kept_by_devkit), "the two merges differ"
    print(
        f"merge {_BOXES:,} boxes into {len(kept):,}: dotadevkit {times['devkit']:.1f} s; "
        f"plain NMS {times['plain']:.2f} s: {times['devkit'] / times['plain']:.0f}x; "
        f"seam rule {times['seams']:.2f} s: {times['devkit'] / times['seams']:.0f}x"
    )


def benchmark_predict(scratch: Path, run: Path | None) -> None:
    """A mosaic of real scenes, from its JPEG file to merged detections, against forward passes on ready tiles."""
    from rretina.devices.startup import start_tensorflow

    start_tensorflow()
    import tensorflow as tf

    from rretina.images.io import open_scene
    from rretina.inference.detector import Detector
    from rretina.inference.runtimes.tensorflow import TensorFlowRuntime
    from rretina.inference.tiles import input_tiles
    from rretina.model.network import build_network

    one_scale = {"predict.coarse_scales": None}  # So that the tiles are of one size.
    if run:
        detector = Detector.load(run, settings=one_scale)
    else:
        config = load_config("res18_dota_cpu").updated(one_scale)
        detector = Detector(TensorFlowRuntime(build_network(config), config))
    data, scene = detector.config.data, write_mosaic(scratch, _MOSAIC_SIDE)
    with open_scene(scene) as image:
        tiles = np.stack([tile.pixels for tile in input_tiles(image, detector.runtime, data.scales, flip=False)])
    size = detector.runtime.batch_size
    batches = [tf.constant(tiles[at : at + size]) for at in range(0, len(tiles), size)]
    forward = tf.function(lambda batch: detector.runtime.network(batch, training=False))

    score = None
    if not run:  # Random weights pass no usual threshold, which would leave NMS and merging with nothing to do.
        logits = np.concatenate([forward(batch)[0].numpy().ravel() for batch in batches])
        score = float(
            tf.sigmoid(np.partition(logits, -_RANDOM_CANDIDATES * len(tiles))[-_RANDOM_CANDIDATES * len(tiles)])
        )
    found = detector.predict(scene, score=score).candidates

    def network() -> None:
        for batch in batches:
            forward(batch)[0][0, 0, 0].numpy()  # waits for the device

    times = best_times({"network": network, "predict": lambda: detector.predict(scene, score=score)}, 3)
    print(
        f"predict {len(tiles)} tiles of {tiles.shape[1]} px, {len(found):,} detections, {detector.config.name} with "
        f"{'trained' if run else 'random'} weights on the {detector.runtime.device}: {times['predict']:.2f} s, "
        f"network alone {times['network']:.2f} s: {times['predict'] / times['network']:.2f}x"
    )
    if run:
        copies = [shutil.copy(scene, scratch / f"copy{number}.jpg") for number in range(_COMMAND_SCENES)]
        start_time = time.perf_counter()
        predict(run, copies, scratch / "results", settings=one_scale)
        seconds = (time.perf_counter() - start_time) / _COMMAND_SCENES
        print(
            f"  the command on {_COMMAND_SCENES} such scenes, with loading, tracing, saving progress and writing: "
            f"{seconds:.2f} s each: {seconds / times['network']:.2f}x"
        )


def _random_yolo(python: Path, folder: Path, scene: Path) -> Path:
    """Its weights are scaled to all of the scene's tiles, or many scores would be exactly 1."""
    pixels, images, path = read_image(scene), [], folder / "yolo11n-obb.onnx"
    for left, top in tile_origins(_SCENE_SIDE, _SCENE_SIDE, _YOLO_SIDE, 200):
        images.append(folder / f"tile{len(images)}.bmp")
        write_image(images[-1], pixels[top : top + _YOLO_SIDE, left : left + _YOLO_SIDE])
    options = {"imgsz": _YOLO_SIDE}
    ask_ultralytics(python, "export", architecture="yolo11n-obb.yaml", images=images, out=path, options=options)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--run", type=Path, help="a trained model (default: res18_dota_cpu with random weights)")
    parser.add_argument("--ultralytics", type=Path, metavar="PYTHON", help="that of an environment with SAHI too")
    parser.add_argument("--obb", type=Path, metavar="MODEL.onnx", help="default: YOLO11n with random weights")
    args = parser.parse_args()
    possible = ["evaluate", "merge", "predict"]
    possible += ["int8", "int8-ap"] * bool(args.run) + ["sahi"] * bool(args.ultralytics)
    if not set(parts := args.parts or possible) <= set(possible):
        parser.error(f"with these options, the parts are {', '.join(possible)}")
    print(f"{hardware()}; geometry: {describe_backend()}")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        with cores(1):
            if "evaluate" in parts:
                benchmark_evaluate(scratch)
            if "merge" in parts:
                benchmark_merge(scratch)
        if "predict" in parts:
            benchmark_predict(scratch, args.run)
        detectors = cpu_detectors(scratch, args.run) if {"int8", "int8-ap"} & set(parts) else {}
        if "int8" in parts:
            benchmark_int8(detectors, write_mosaic(scratch, _MOSAIC_SIDE))
        if "int8-ap" in parts:
            benchmark_int8_ap(detectors)
        if "sahi" in parts:
            scene = write_mosaic(scratch, _SCENE_SIDE)
            model = args.obb or _random_yolo(args.ultralytics, scratch, scene)
            benchmark_sahi(args.ultralytics, model, scene, _SCENE_SIDE)


if __name__ == "__main__":
    main()
