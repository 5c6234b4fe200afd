"""Ultralytics and SAHI as references. It runs in an environment of its own, offline, and imports no rretina:

    python -m venv ENV && ENV/bin/pip install ultralytics sahi onnx onnxruntime onnxslim
    ENV/bin/python run_ultralytics.py REQUEST.json ANSWER.json

The request holds the name of a function below as "task", and its arguments.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path


def export(architecture: str, images: list[str], out: str, options: dict, channels: int = 3) -> None:
    """Export seeded random weights, scaled to images so that their outputs differ and some pass a threshold."""
    import cv2
    import numpy as np
    import torch
    from ultralytics import YOLO
    from ultralytics.nn.tasks import OBBModel

    torch.manual_seed(0)
    model = YOLO(architecture)
    network = OBBModel(architecture, ch=channels, nc=15, verbose=False)
    network.args, network.task, model.model = model.model.args, "obb", network
    conversion = cv2.COLOR_BGR2RGB if channels == 3 else cv2.COLOR_BGR2GRAY
    pixels = np.stack([np.atleast_3d(cv2.cvtColor(cv2.imread(image), conversion)) for image in images])
    batch = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.data.fill_(0.3)  # At 1, a random network magnifies rounding errors.

    def rescale(layer: torch.nn.Conv2d, _: object, output: torch.Tensor) -> None:
        reach = (output - layer.bias[:, None, None]).abs().amax(dim=(0, 2, 3))
        layer.weight *= 5 / reach[:, None, None, None]

    with torch.no_grad():
        for name, branches in network.model[-1].named_children():
            for branch in branches if isinstance(branches, torch.nn.ModuleList) else ():
                branch[-1].register_forward_hook(rescale)
                if name.endswith("cv3"):  # The class scores.
                    branch[-1].bias.fill_(-4.0)
                if name.endswith("cv2"):  # The distances to the sides, which YOLO26 does not keep positive itself.
                    branch[-1].bias.fill_(8.0)
        network.train()(batch)
    for layer in network.modules():
        layer._forward_hooks.clear()
    shutil.move(model.export(format="onnx", **options), out)


def predict(model: str, images: list[str], score: float, size: int) -> list[dict]:
    """Without `size`, Ultralytics would enlarge the images for a dynamic export to 640 px."""
    from ultralytics import YOLO

    detector, options = YOLO(model, task="obb"), {"conf": score, "imgsz": size, "max_det": 30_000, "device": "cpu"}
    found = [detector.predict(image, verbose=False, **options)[0].obb for image in images]
    return [
        {"boxes": obb.xywhr.tolist(), "scores": obb.conf.tolist(), "labels": obb.cls.int().tolist()} for obb in found
    ]


def sahi(model: str, image: str, score: float, tile_size: int, overlap: int, repeats: int) -> dict:
    """The best seconds from the image's file to merged detections, once the model is loaded and warm."""
    import numpy as np
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    detector = AutoDetectionModel.from_pretrained(
        "ultralytics", model_path=model, task="obb", confidence_threshold=score, image_size=tile_size, device="cpu"
    )
    for _ in range(2):
        detector.perform_inference(np.zeros((tile_size, tile_size, 3), np.uint8))
    tiles, seconds = [], []
    for _ in range(repeats):
        start = time.perf_counter()
        result = get_sliced_prediction(
            image,
            detector,
            slice_height=tile_size,
            slice_width=tile_size,
            overlap_height_ratio=overlap / tile_size,
            overlap_width_ratio=overlap / tile_size,
            perform_standard_pred=False,  # Its extra pass over the whole image is work that rretina does not do.
            progress_callback=lambda _, total: tiles.append(total),
            verbose=0,
        )
        seconds.append(time.perf_counter() - start)
    return {"seconds": min(seconds), "detections": len(result.object_prediction_list), "tiles": tiles[-1]}


def main() -> None:
    request, answer = json.loads(Path(sys.argv[1]).read_bytes()), Path(sys.argv[2]).resolve()
    task = {"export": export, "predict": predict, "sahi": sahi}[request.pop("task")]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(
            YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=scratch, ORT_DISABLE_TELEMETRY="1"
        )
        os.chdir(scratch)
        answer.write_text(json.dumps(task(**request)))


if __name__ == "__main__":
    main()
