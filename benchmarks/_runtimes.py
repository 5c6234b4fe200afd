"""The parts of inference.py that compare runtimes."""

import importlib.util
from functools import partial
from pathlib import Path

from _timing import best_times, real_data, tile_origins
from _ultralytics import ask_ultralytics

import rretina
from rretina import Detector

_CLASSES = "ship,small-vehicle,large-vehicle,harbor,tennis-court,plane"  # Those with enough objects in dota/val.
# Thresholds are chosen to give a usual scene, and one with almost nothing to merge, which is SAHI's best case.
_SAHI_DETECTIONS = 300, 10
_REPEATS = 3


def _installed() -> list[str]:
    return [name for name in ("onnxruntime", "openvino") if importlib.util.find_spec(name)]


def cpu_detectors(scratch: Path, run: Path) -> dict[str, Detector]:
    """One model in each runtime, in float and in int8, which is calibrated on dota/train. TensorFlow is first."""
    calibration = scratch / "calibration"
    calibration.mkdir()
    for image in (real_data() / "dota" / "train" / "images").iterdir():
        (calibration / image.name).symlink_to(image.resolve())
    int8 = rretina.export(run, scratch / "int8.onnx", int8=calibration)
    raw = rretina.export(run, scratch / "raw.onnx", raw=True)

    detectors = {"tensorflow float": Detector.load(run, gpus=())}
    for kind, model in ("float", raw), ("int8", int8):
        detectors |= {f"{name} {kind}": Detector.load(model, runtime=name, gpus=()) for name in _installed()}
    return detectors


def benchmark_int8(detectors: dict[str, Detector], scene: Path) -> None:
    """The time from an image's file to merged detections."""
    times = best_times({name: partial(detector.predict, scene) for name, detector in detectors.items()}, 2 * _REPEATS)
    for name, seconds in times.items():
        print(f"{name:<18} {seconds:5.2f} s: {times['tensorflow float'] / seconds:.2f}x")


def benchmark_int8_ap(detectors: dict[str, Detector]) -> None:
    """The float graphs give TensorFlow's boxes, which the tests check, so only int8 is scored beside it."""
    val = real_data() / "dota" / "val"
    for name, detector in detectors.items():
        if name.endswith("int8") or name.startswith("tensorflow"):
            scores = rretina.evaluate(detector.predict(val / "images"), val, classes=_CLASSES)
            print(f"{name:<18} on dota/val: AP50 {scores.map50:.4f}, AP75 {scores.map75:.4f}")


def benchmark_sahi(python: Path, model: Path, scene: Path, side: int) -> None:
    """An Ultralytics export through rretina and through SAHI, on the same tiles and at the same threshold."""
    detectors = {name: Detector.load(model, runtime=name, gpus=()) for name in _installed()}
    first = next(iter(detectors.values()))
    data, ranked = first.config.data, sorted(first.predict(scene).candidates.scores.tolist(), reverse=True)
    tiles = len(tile_origins(side, side, data.tile_size, data.tile_overlap))
    for score in (ranked[:count][-1] for count in _SAHI_DETECTIONS):
        options = {"score": score, "tile_size": data.tile_size, "overlap": data.tile_overlap, "repeats": _REPEATS}
        sahi = ask_ultralytics(python, "sahi", model=model, image=scene, **options)
        print(
            f"{model.name} on {side:,} px at score {score:.4f}, through SAHI: {sahi['seconds']:.2f} s, {sahi['tiles']} "
            f"tiles of {data.tile_size} px, {sahi['detections']:,} detections"
        )
        work = {name: partial(detector.predict, scene, score=score) for name, detector in detectors.items()}
        for name, seconds in best_times(work, _REPEATS).items():
            print(
                f"  through rretina in {name}: {seconds:.2f} s, {tiles} tiles, {len(work[name]()):,} detections: "
                f"{sahi['seconds'] / seconds:.2f}x"
            )
