"""How this folder was made:

    PYTHONPATH=benchmarks python tests/inference/runtimes/ultralytics_case/make.py ULTRALYTICS_PYTHON

The model is one random convolution of ours, with the tensors and metadata of an Ultralytics OBB export. The detections
are what Ultralytics 8.4.190 makes of it. benchmarks/ultralytics_parity.py compares real exports.
"""

import json
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
from _ultralytics import ask_ultralytics
from onnx import helper, numpy_helper

HERE, SIZE, STRIDE, CLASSES = Path(__file__).parent, 64, 4, ("plane", "storage tank")
random, values, cells = np.random.default_rng(0), 5 + len(CLASSES), SIZE // STRIDE
cv2.imwrite(str(HERE / "tile.png"), cv2.resize(random.integers(0, 256, (6, 6, 3), np.uint8), (SIZE, SIZE)))

kernel = random.normal(0, 0.5, (values, 3, STRIDE, STRIDE))
offset = np.zeros((1, values, cells**2))
offset[0, 1], offset[0, 0] = np.mgrid[:cells, :cells].reshape(2, -1) * STRIDE
offset[0, 2:4], offset[0, -1] = 4, -np.pi / 4
constants = {
    "kernel": kernel.astype(np.float32),
    "bias": (-kernel.sum(axis=(1, 2, 3)) / 2).astype(np.float32),
    "shape": np.array([0, values, -1]),
    "scale": np.float32([STRIDE, STRIDE, 30, 16, *[1] * len(CLASSES), np.pi])[:, None],
    "offset": offset.astype(np.float32),
}
nodes = [
    helper.make_node("Conv", ["images", "kernel", "bias"], ["map"], strides=[STRIDE] * 2),
    helper.make_node("Reshape", ["map", "shape"], ["flat"]),
    helper.make_node("Sigmoid", ["flat"], ["unit"]),
    helper.make_node("Mul", ["unit", "scale"], ["scaled"]),
    helper.make_node("Add", ["scaled", "offset"], ["output0"]),
]
graph = helper.make_graph(
    nodes,
    "case",
    [helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, [1, 3, SIZE, SIZE])],
    [helper.make_tensor_value_info("output0", onnx.TensorProto.FLOAT, [1, values, cells**2])],
    [numpy_helper.from_array(value, name) for name, value in constants.items()],
)
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
entries = {"stride": 32, "task": "obb", "batch": 1, "imgsz": [SIZE, SIZE], "names": dict(enumerate(CLASSES))}
helper.set_model_props(model, {key: str(value) for key, value in entries.items()})
onnx.save(model, HERE / "model.onnx")

(found,) = ask_ultralytics(
    Path(sys.argv[1]), "predict", model=HERE / "model.onnx", images=[HERE / "tile.png"], score=0.25, size=SIZE
)
(HERE / "detections.json").write_text(
    json.dumps({key: np.round(value, 5).tolist() for key, value in found.items()}) + "\n"
)
