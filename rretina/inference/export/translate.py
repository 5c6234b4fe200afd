"""Translating a traced TensorFlow function to ONNX ops that onnxruntime and OpenVINO fuse and quantize.

The network is defined once, in `model/`. Feature maps are [B,H,W,C] there and [B,C,H,W] here, with no transpose
between layers. Whatever depends only on the weights, such as a folded batch norm, becomes a constant.
A function with an op that has no rule here raises NotImplementedError, and can go through tf2onnx instead.
"""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from onnx import TensorProto

from rretina._errors import UserError, require_extra
from rretina.inference.export.graph import OnnxGraph, Value
from rretina.model.layers import GroupNorm, LayerNorm, flatten_cells, gelu, normalize, upsample

TF2ONNX_OPSET = 17

_SAME_NAME: tuple[str, ...] = (
    "Abs",
    "Cos",
    "Exp",
    "Floor",
    "Greater",
    "Less",
    "Log",
    "Mul",
    "Neg",
    "Pow",
    "Relu",
    "Sin",
    "Sqrt",
    "Sub",
)
_SAME_NAME += ("Erf", "Sigmoid", "Tanh")
_ELEMENTWISE = {name: name for name in _SAME_NAME} | {
    "AddV2": "Add",
    "Maximum": "Max",
    "Minimum": "Min",
    "RealDiv": "Div",
    "SelectV2": "Where",
}
_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")
_CHANNELS_FIRST_AXES = np.array([0, 2, 3, 1], np.int64)  # For each axis of [B,H,W,C], its index in [B,C,H,W].


def translate(
    graph: OnnxGraph, function: Callable[..., Sequence[tf.Tensor]], inputs: dict[str, tf.TensorSpec]
) -> list[str]:
    """Add `function` to `graph`, reading the tensors that `inputs` names. Returns the names of its results."""
    traced = tf.compat.v1.wrap_function(function, list(inputs.values()))
    arguments = traced.inputs[: len(inputs)]
    known = _constants(traced, arguments) | {tensor.name: name for tensor, name in zip(arguments, inputs, strict=True)}
    translator = _Translator(graph, known)
    # Taking the activations in order keeps the recursion shallow, however deep the backbone is.
    for op in traced.graph.get_operations():
        for tensor in op.outputs:
            is_gelu = getattr(tensor, "fusable_call", [None])[0] is gelu
            if (is_gelu or op.type in ("Relu", "Relu6", "Sigmoid")) and tensor.shape.rank == 4:
                translator.value(tensor)
    return [str(translator.value(tensor)) for tensor in traced.outputs]


def _convert_erfc(graph: Any, node: Any, name: str, _: Any) -> None:
    """tf2onnx has no handler for this op, which `tf.nn.gelu` uses."""
    one, erf = graph.make_const(f"{name}/one", _floats(1)), graph.make_node("Erf", node.input)
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _make_dilated_padding_explicit(node: onnx.NodeProto) -> None:
    """onnxruntime rejects a dilated convolution with `auto_pad`. TensorFlow allows dilation at stride 1 only."""
    attributes = {attribute.name: attribute for attribute in node.attribute}
    if node.op_type != "Conv" or not attributes.keys() >= {"auto_pad", "dilations"}:
        return
    dilations = np.array(attributes["dilations"].ints)
    if attributes["auto_pad"].s == b"SAME_UPPER" and dilations.max() > 1:
        totals = (np.array(attributes["kernel_shape"].ints) - 1) * dilations
        pads = np.concatenate([totals // 2, totals - totals // 2]).tolist()
        attributes["auto_pad"].CopyFrom(onnx.helper.make_attribute("pads", pads))


def convert_function(function: Any, signature: Sequence[tf.TensorSpec]) -> onnx.ModelProto:
    """A `tf.function` as ONNX, through tf2onnx."""
    require_extra("onnx", "tf2onnx", "Exporting this network")
    import tf2onnx

    handlers: dict[str, Any] = {"Erfc": (_convert_erfc, [])}
    convert = partial(tf2onnx.convert.from_function, function, signature, TF2ONNX_OPSET, custom_op_handlers=handlers)
    try:
        # Without this variable, tf2onnx copies the whole graph before each of its many passes, which is slow.
        os.environ["TF2ONNX_CATCH_ERRORS"] = "false"
        model, _ = convert()
    except ValueError:  # Its transpose pass fails on a scalar added to a convolution. With the copies, it is skipped.
        del os.environ["TF2ONNX_CATCH_ERRORS"]
        model, _ = convert()
    # tf2onnx only logs an op that it cannot convert, and leaves it in the graph.
    if unsupported := sorted({node.op_type for node in model.graph.node if not onnx.defs.has(node.op_type)}):
        raise UserError(f"The network uses {', '.join(unsupported)}, which ONNX lacks. Export a SavedModel instead.")
    for node in model.graph.node:
        _make_dilated_padding_explicit(node)
    return model


def translate_with_tf2onnx(
    graph: OnnxGraph, function: Callable[..., Sequence[tf.Tensor]], inputs: dict[str, tf.TensorSpec]
) -> list[str]:
    """As `translate`, for any op that tf2onnx converts. `graph` must have `TF2ONNX_OPSET`."""
    signature = [tf.TensorSpec(spec.shape, spec.dtype, f"input_{index}") for index, spec in enumerate(inputs.values())]
    traced = tf.function(lambda *tensors: function(*tensors), input_signature=signature, autograph=False)
    return graph.add_model(convert_function(traced, signature), list(inputs))


def _make_error(op: tf.Operation) -> NotImplementedError:
    return NotImplementedError(f"The tuned ONNX export has no rule for this use of {op.type}: {op.name}.")


def _constants(traced: Any, arguments: Sequence[tf.Tensor]) -> dict[str, Value]:
    """The values, by name, of the tensors that do not depend on the arguments but meet one that does."""
    varying = {tensor.name for tensor in arguments}
    fixed: dict[str, tf.Tensor] = {}
    for op in traced.graph.get_operations():
        if any(tensor.name in varying for tensor in op.inputs):
            varying.update(tensor.name for tensor in op.outputs)
            fixed |= {tensor.name: tensor for tensor in op.inputs if tensor.name not in varying}
    return {name: np.asarray(value) for name, value in traced.prune([], fixed)().items()}


def _floats(values: Any) -> np.ndarray:
    return np.asarray(values, np.float32)


def _ints(values: Any) -> np.ndarray:
    return np.asarray(values, np.int64)


class _Translator:
    def __init__(self, graph: OnnxGraph, known: dict[str, Value]) -> None:
        self._add, self._known = graph.add, known

    def value(self, tensor: tf.Tensor) -> Value:
        if tensor.name not in self._known:
            fused = hasattr(tensor, "fusable_call")
            self._known[tensor.name] = self._fusable_call(*tensor.fusable_call) if fused else self._op(tensor)
        return self._known[tensor.name]

    def _constant(self, tensor: tf.Tensor) -> np.ndarray:
        value = self._known.get(tensor.name)
        if not isinstance(value, np.ndarray):
            raise _make_error(tensor.op)
        return value

    def _fusable_call(self, function: Callable[..., tf.Tensor], arguments: Sequence[Any]) -> str:
        rules: dict[Any, Callable[..., str]] = {
            normalize: self._normalize,
            GroupNorm.__call__: self._group_norm,
            LayerNorm.__call__: self._layer_norm,
            upsample: self._upsample,
            flatten_cells: self._flatten_cells,
            gelu: lambda x: self._add("Gelu", self.value(x)),
        }
        return rules[function](*arguments)

    def _normalize(self, images: tf.Tensor, mean: Sequence[float], std: Sequence[float]) -> str:
        x = self._add("Transpose", self.value(images), perm=(0, 3, 1, 2))
        x = self._add("Cast", x, to=TensorProto.FLOAT)
        # onnxruntime would move a Sub and a Mul before the transpose, where they take a tenth of an int8 model's time.
        scale, offset, variance = np.ones(len(std), np.float32), np.zeros(len(std), np.float32), _floats(std) ** 2
        return self._add("BatchNormalization", x, scale, offset, _floats(mean), variance, epsilon=0.0)

    def _group_norm(self, norm: GroupNorm, x: tf.Tensor) -> str:
        weights = norm.scale.numpy(), norm.offset.numpy()
        return self._add("GroupNormalization", self.value(x), *weights, num_groups=norm.groups, epsilon=norm.epsilon)

    def _layer_norm(self, norm: LayerNorm, x: tf.Tensor) -> str:
        """ONNX's own op needs the channels last. Sum stands in for Add, which int8 would quantize."""
        if x.shape.rank != 4:
            raise _make_error(x.op)
        add, channels = self._add, _ints([1])
        centred = add("Sub", self.value(x), add("ReduceMean", self.value(x), channels))
        variance = add("Sum", add("ReduceMean", add("Mul", centred, centred), channels), _floats(norm.epsilon))
        scale, offset = (weight.numpy()[:, None, None] for weight in (norm.scale, norm.offset))
        return add("Sum", add("Mul", add("Div", centred, add("Sqrt", variance)), scale), offset)

    def _upsample(self, coarse: tf.Tensor, fine: tf.Tensor) -> str:
        repeat = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        doubled = self._add("Resize", self.value(coarse), "", _floats([1, 1, 2, 2]), **repeat)
        size = self._add("Shape", self.value(fine), start=2)
        return self._add("Slice", doubled, _ints([0, 0]), size, _ints([2, 3]))

    def _flatten_cells(self, x: tf.Tensor, value_count: int) -> str:
        cells = self._add("Transpose", self.value(x), perm=(0, 2, 3, 1))
        return self._add("Reshape", cells, _ints([0, -1, value_count]))

    def _op(self, tensor: tf.Tensor) -> Value:
        op, is_feature_map = tensor.op, tensor.shape.rank == 4
        if any(each.shape.rank is None for each in (tensor, *op.inputs)):
            raise _make_error(op)
        if op.type in _ELEMENTWISE:
            return self._add(_ELEMENTWISE[op.type], *(self._operand(each, tensor) for each in op.inputs))
        match op.type:
            case "Identity" | "IdentityN" | "StopGradient":
                return self.value(op.inputs[tensor.value_index])
            case "Conv2D" | "DepthwiseConv2dNative":
                return self._conv(op)
            case "BiasAdd" if op.inputs[0].op.type in _CONVOLUTIONS:
                return self._conv(op.inputs[0].op, self._constant(op.inputs[1]))
            case "MaxPool":
                return self._max_pool(op)
            case "Relu6":
                return self._add("Clip", self.value(op.inputs[0]), _floats(0), _floats(6))
            case "Erfc":
                return self._add("Sub", _floats(1), self._add("Erf", self.value(op.inputs[0])))
            case "Mean" if is_feature_map and op.inputs[0].shape.rank == 4:
                axes = _CHANNELS_FIRST_AXES[self._constant(op.inputs[1]).ravel()]
                return self._add("ReduceMean", self.value(op.inputs[0]), axes)
            case "ConcatV2":
                axis = int(self._constant(op.inputs[-1]))
                parts = [self._operand(each, tensor) for each in op.inputs[:-1]]
                return self._add("Concat", *parts, axis=int(_CHANNELS_FIRST_AXES[axis]) if is_feature_map else axis)
            case "Unpack" if op.inputs[0].shape.rank < 4:
                index = _ints(tensor.value_index)
                return self._add("Gather", self.value(op.inputs[0]), index, axis=op.get_attr("axis"))
            case "Pack" if tensor.shape.rank < 4:
                axis = op.get_attr("axis")
                parts = [self._add("Unsqueeze", self.value(part), _ints([axis])) for part in op.inputs]
                return self._add("Concat", *parts, axis=axis)
            case "Atan2":
                return self._atan2(*(self._operand(each, tensor) for each in op.inputs))
        raise _make_error(op)

    def _operand(self, tensor: tf.Tensor, result: tf.Tensor) -> Value:
        """`tensor` in the layout of `result`, to which it broadcasts."""
        value = self.value(tensor)
        if tensor.shape.rank == 0 or result.shape.rank < 4:
            return value
        if result.shape.rank == 4 and isinstance(value, np.ndarray):
            return np.array(value, ndmin=4).transpose(0, 3, 1, 2)
        if result.shape.rank == 4 == tensor.shape.rank:
            return value
        raise _make_error(result.op)

    def _padded_input(self, op: tf.Operation, size: Sequence[int]) -> tuple[Value, list[int]]:
        """The input of a window op before any padding, and the top, left, bottom and right margins."""
        x, padding = op.inputs[0], op.get_attr("padding")
        # With a stride, the margins of "SAME" depend on the input size.
        is_size_dependent = padding == b"SAME" and max(op.get_attr("strides")) > 1 and max(size) > 1
        if is_size_dependent or padding == b"EXPLICIT" or op.get_attr("data_format") != b"NHWC":
            raise _make_error(op)
        if padding == b"SAME":
            return self.value(x), [(side - 1) // 2 for side in size] + [side // 2 for side in size]
        if x.op.type != "Pad":
            return self.value(x), [0, 0, 0, 0]
        source, margins = x.op.inputs[0], self._constant(x.op.inputs[1])
        # ONNX's MaxPool ignores the padding, which equals padding with zeros only after a ReLU.
        if margins[[0, 3]].any() or (op.type == "MaxPool" and source.op.type not in ("Relu", "Relu6")):
            raise _make_error(op)
        return self.value(source), margins[1:3].T.ravel().tolist()

    def _conv(self, op: tf.Operation, *bias: np.ndarray) -> str:
        kernel = self._constant(op.inputs[1])  # [H,W,inputs,outputs], or [H,W,channels,multiplier] if depthwise
        size, groups = kernel.shape[:2], 1
        if max(op.get_attr("dilations")) > 1 or op.inputs[0].shape[-1] != kernel.shape[2]:
            raise _make_error(op)
        if op.type == "DepthwiseConv2dNative":
            kernel, groups = kernel.reshape(*size, 1, -1), kernel.shape[2]
        x, pads = self._padded_input(op, size)
        kernel, strides = kernel.transpose(3, 2, 0, 1), op.get_attr("strides")[1:3]
        return self._add("Conv", x, kernel, *bias, kernel_shape=size, strides=strides, pads=pads, group=groups)

    def _max_pool(self, op: tf.Operation) -> str:
        size = op.get_attr("ksize")[1:3]
        if op.get_attr("ksize")[3] > 1:
            raise _make_error(op)
        x, pads = self._padded_input(op, size)
        return self._add("MaxPool", x, kernel_shape=size, strides=op.get_attr("strides")[1:3], pads=pads)

    def _atan2(self, y: Value, x: Value) -> str:
        zero = _floats(0)
        safe_x = self._add("Where", self._add("Equal", x, zero), _floats(1e-30), x)
        angle = self._add("Atan", self._add("Div", y, safe_x))
        half_turn = self._add("Where", self._add("Less", y, zero), _floats(-np.pi), _floats(np.pi))
        return self._add("Where", self._add("Less", x, zero), self._add("Add", angle, half_turn), angle)
