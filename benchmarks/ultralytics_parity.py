"""Whether rretina finds what Ultralytics finds, with each kind of ONNX export, on real tiles.

    python benchmarks/ultralytics_parity.py ULTRALYTICS_PYTHON [MODEL.onnx ...]

Without models, it exports random ones. originals/run_ultralytics.py says how to make the environment.
"""

import argparse
import importlib.util
import tempfile
from pathlib import Path

import numpy as np
from _timing import read_image, real_data
from _ultralytics import ask_ultralytics

from rretina import Detections, Detector, geometry
from rretina.images.io import write_image

_SIZE, _TILES, _SCORE = 320, 4, 0.25
_MIN_IOU, _MAX_SCORE_ERROR = 0.99, 1e-3
_EXPORTS = {
    "yolov8n": ("yolov8n-obb.yaml", {}),
    "yolo11n-dynamic": ("yolo11n-obb.yaml", {"dynamic": True}),
    "yolo11n-nms-batch3": ("yolo11n-obb.yaml", {"nms": True, "batch": 3}),
    "yolo11n-grey": ("yolo11n-obb.yaml", {}),
    "yolo26n": ("yolo26n-obb.yaml", {}),
    "yolo26n-nms-free": ("yolo26n-obb.yaml", {"nms": False}),
}
_REFUSED = "yolo26n-nms-free", "openvino"  # OpenVINO 2026.5 cannot load this graph. Any other refusal is a failure.


def _write_tiles(folder: Path, size: int, grey: bool) -> list[Path]:
    """The middles of real scenes, at the model's size, so that neither side resizes or pads them.

    A one-channel model gets grey tiles, since each side rounds colour to grey in its own way.
    """
    paths: list[Path] = []
    for scene in map(read_image, sorted((real_data() / "dota" / "val" / "images").iterdir())):
        top, left = (np.array(scene.shape[:2]) - size) // 2
        if min(top, left) >= 0:
            paths.append(folder / f"{size}-{len(paths)}.png")
            write_image(paths[-1], scene[top : top + size, left : left + size, [1, 1, 1] if grey else [0, 1, 2]])
        if len(paths) == _TILES:
            break
    return paths


def _errors(ours: Detections, theirs: dict) -> np.ndarray:
    """[N,2]: for each of their boxes, its IoU with our match, and the difference of the scores."""
    errors = np.tile([0.0, 1.0], (len(theirs["scores"]), 1))
    for row, (box, score, label) in enumerate(zip(theirs["boxes"], theirs["scores"], theirs["labels"], strict=True)):
        if (same := ours.labels == label).any():
            overlaps = geometry.iou([box], ours.boxes[same])[0]
            errors[row] = overlaps.max(), abs(ours.scores[same][overlaps.argmax()] - score)
    return errors


def compare(python: Path, model: Path, scratch: Path) -> bool:
    runtimes = [name for name in ("onnxruntime", "openvino") if importlib.util.find_spec(name)]
    detectors = {name: Detector.load(model, runtime=name) for name in runtimes if (model.stem, name) != _REFUSED}
    size = detectors[runtimes[0]].config.data.tile_size
    tiles = _write_tiles(scratch, size, "grey" in model.stem)
    expected = ask_ultralytics(python, "predict", model=model, images=tiles, score=_SCORE, size=size)
    agreed = True
    for name, detector in detectors.items():
        found = [objects.candidates for objects in detector.predict(tiles, score=_SCORE)]
        errors = np.concatenate([_errors(*pair) for pair in zip(found, expected, strict=True)])
        count, min_iou, score_error = sum(map(len, found)), errors[:, 0].min(initial=1), errors[:, 1].max(initial=0)
        same = 0 < count == len(errors) and min_iou > _MIN_IOU and score_error < _MAX_SCORE_ERROR
        print(
            f"{model.stem} in {name}: {count:,} boxes and Ultralytics' {len(errors):,}, lowest IoU {min_iou:.5f}, "
            f"scores within {score_error:.1e}{'' if same else '  DIFFERENT'}"
        )
        agreed &= same
    return agreed


def _random_model(python: Path, name: str, scratch: Path) -> Path:
    (architecture, options), path = _EXPORTS[name], scratch / f"{name}.onnx"
    # Weights scaled to other images would give many scores of exactly 1, whose order is arbitrary.
    images, channels = _write_tiles(scratch, _SIZE, "grey" in name), 1 if "grey" in name else 3
    options = options | {"imgsz": _SIZE}
    ask_ultralytics(
        python, "export", architecture=architecture, images=images, out=path, options=options, channels=channels
    )
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", type=Path, help="the Python of an environment with Ultralytics")
    parser.add_argument("models", nargs="*", type=Path, help="ONNX exports for square tiles")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        models = args.models or (_random_model(args.python, name, scratch) for name in _EXPORTS)
        results = [compare(args.python, model, scratch) for model in models]
    if not all(results):
        raise SystemExit("rretina and Ultralytics differ.")


if __name__ == "__main__":
    main()
