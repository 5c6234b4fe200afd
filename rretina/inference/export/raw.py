"""The network and its box decoding, without NMS, as an ONNX graph for any batch and tile size."""

from collections.abc import Callable

import numpy as np
import onnx
import tensorflow as tf
from onnx import TensorProto
from onnx.helper import make_tensor_value_info

from rretina._log import logger
from rretina.config import Config
from rretina.inference.export.graph import OnnxGraph
from rretina.inference.export.translate import TF2ONNX_OPSET, translate, translate_with_tf2onnx
from rretina.model.head import HeadOutputs
from rretina.model.heading import HEADING_VALUES
from rretina.model.network import Network


def raw_graph(network: Network, config: Config) -> onnx.ModelProto:
    """uint8 `tiles` [B,H,W,channels] -> `boxes` [B,A,5], `scores` [B,A,C] and any `headings` [B,A], for each prior."""
    try:
        return _build_graph(OnnxGraph(), translate, network, config)
    except (NotImplementedError, RecursionError) as error:
        logger.info(f"Converting with tf2onnx, whose graph can be slower. {error}")
        return _build_graph(OnnxGraph(TF2ONNX_OPSET), translate_with_tf2onnx, network, config)


def _build_graph(
    graph: OnnxGraph, convert: Callable[..., list[str]], network: Network, config: Config
) -> onnx.ModelProto:
    channels = config.input.channels
    graph.scope = "network"
    head_outputs = convert(
        graph,
        lambda batch: [output for output in network(batch, training=False) if output is not None],
        {"tiles": tf.TensorSpec([None, None, None, channels], tf.uint8)},
    )
    shapes: dict[str, list[int]] = {"boxes": [5], "scores": [network.class_count]}
    shapes |= {"headings": []} if network.has_headings else {}

    def decode(*tensors: tf.Tensor) -> list[tf.Tensor]:
        predictions = network.decode_predictions(HeadOutputs(*tensors[:-1]), tensors[-1])
        return [predictions[name] for name in shapes]

    graph.scope = "decode"
    widths = network.class_count, network.coder.values, HEADING_VALUES
    inputs = {name: tf.TensorSpec([None, None, width]) for name, width in zip(head_outputs, widths, strict=False)}
    results = convert(graph, decode, inputs | {_add_priors(graph, network): tf.TensorSpec([None, 5])})
    outputs = {
        result: make_tensor_value_info(name, TensorProto.FLOAT, ["batch", "anchors", *shape])
        for result, (name, shape) in zip(results, shapes.items(), strict=True)
    }
    return graph.to_model(
        [make_tensor_value_info("tiles", TensorProto.UINT8, ["batch", "height", "width", channels])], outputs
    )


def _add_priors(graph: OnnxGraph, network: Network) -> str:
    """[A,5] for the size of `tiles`: the priors of each level's first cell, translated to every cell."""
    strides = network.config.model.strides
    first_cells = network.get_priors(1).reshape(len(strides), -1, 5)
    shape = graph.add("Cast", graph.add("Shape", "tiles"), to=TensorProto.FLOAT)
    height, width = (graph.add("Gather", shape, np.array(axis, np.int64)) for axis in (1, 2))
    along_x, along_y = np.eye(5, dtype=np.float32)[:2]

    def add_offsets(length: str, stride: int, direction: np.ndarray, axes: list[int]) -> str:
        steps = graph.add("Range", np.array(0, np.float32), length, np.array(stride, np.float32))
        return graph.add("Mul", graph.add("Unsqueeze", steps, np.array(axes, np.int64)), direction)

    levels = []
    for stride, first_cell in zip(strides, first_cells, strict=True):
        first_row = graph.add("Add", add_offsets(width, stride, along_x, [1, 2]), first_cell)  # [W,S,5]
        cells = graph.add("Add", add_offsets(height, stride, along_y, [1, 2, 3]), first_row)  # [H,W,S,5]
        levels.append(graph.add("Reshape", cells, np.array([-1, 5], np.int64)))
    return graph.add("Concat", *levels, axis=0)
