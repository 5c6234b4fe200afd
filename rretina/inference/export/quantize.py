"""Static int8 quantization of a raw export, in the QDQ form that onnxruntime and OpenVINO both run."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from rretina.inference.runtimes.sessions import import_onnxruntime

_QUANTIZED_OPS = ("Conv", "Add", "Relu", "Clip", "MaxPool", "Resize", "Slice")
# Weights take 7 bits. CPUs without VNNI add pairs of uint8 x int8 products in 16 bits, which 8-bit weights overflow.
_MAX_WEIGHT = 64


class _Calibration:
    def __init__(self, tiles: Iterable[np.ndarray]) -> None:
        self._inputs = ({"tiles": np.ascontiguousarray(tile[None])} for tile in tiles)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._inputs, None)


def quantize(raw: onnx.ModelProto, tiles: Iterable[np.ndarray]) -> onnx.ModelProto:
    """Each activation's 8 bits span the values that it takes on `tiles`, which are uint8 [H,W,C]."""
    import_onnxruntime()
    from onnxruntime import quantization

    model = onnx.ModelProto()
    model.CopyFrom(raw)
    nodes = _quantized_nodes(model)
    kernels = {node.input[1] for node in nodes if node.op_type == "Conv"}
    for tensor in model.graph.initializer:
        if tensor.name in kernels:
            tensor.CopyFrom(numpy_helper.from_array(round_kernel(numpy_helper.to_array(tensor)), tensor.name))

    quantization.quant_utils.add_pre_process_metadata(model)  # The graph is folded already.
    with tempfile.TemporaryDirectory() as scratch:
        source, result = Path(scratch, "float.onnx"), Path(scratch, "int8.onnx")
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            result,
            _Calibration(tiles),
            nodes_to_quantize=[node.name for node in nodes],
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            per_channel=True,
            reduce_range=True,
        )
        return onnx.load(result)


def _quantized_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Norms, box decoding and the output layers stay in float: 256 levels would tie scores and shift boxes."""
    hidden_tensors: set[str] = set()  # Those on which a convolution depends.
    for node in reversed(model.graph.node):
        if node.op_type == "Conv" or not hidden_tensors.isdisjoint(node.output):
            hidden_tensors.update(node.input)
    return [node for node in model.graph.node if node.op_type in _QUANTIZED_OPS and node.output[0] in hidden_tensors]


def round_kernel(kernel: np.ndarray) -> np.ndarray:
    """Move a kernel [O,I,H,W] onto each filter's 7-bit grid, so that its rounding errors cancel.

    Neighbouring pixels are alike, and inputs after a ReLU are all positive. So what reaches a layer's output is mostly
    the sum of the errors in each H x W window, and in each whole filter.
    """
    outputs, inputs = kernel.shape[:2]
    peak = np.abs(kernel).max(axis=(1, 2, 3), keepdims=True)
    step = np.where(peak > 0, peak / _MAX_WEIGHT, 1)
    exact = kernel / step
    rounded = _cancel_errors(exact.reshape(outputs, inputs, -1), np.round(exact).reshape(outputs, inputs, -1))
    rounded = _cancel_errors(exact.reshape(outputs, -1), rounded.reshape(outputs, -1))
    return (rounded.reshape(kernel.shape) * step).astype(np.float32)


def _cancel_errors(exact: np.ndarray, rounded: np.ndarray) -> np.ndarray:
    """Round the closest calls the other way, until the errors along the last axis sum to half a step at most."""
    errors = rounded - exact
    excess = np.round(errors.sum(axis=-1, keepdims=True))
    rank = np.argsort(np.argsort(-errors * np.sign(excess), axis=-1), axis=-1)
    return rounded - np.sign(excess) * (rank < np.abs(excess))
