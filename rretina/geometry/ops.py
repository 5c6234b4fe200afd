"""The native TensorFlow ops. They run on the CPU without the GIL, eagerly, in graphs and in tf.data."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from rretina._errors import UserError
from rretina.geometry import native

_ASSIGN_RULES = (tf.int64, tf.int64, tf.float64, tf.float64, tf.int64)
_ASSIGN_INPUTS = (tf.float64, tf.int64, tf.bool, tf.int64, tf.float64, *_ASSIGN_RULES, tf.float64)
# The types of each op's inputs and outputs, as csrc/tensorflow_ops.cc defines them.
_SIGNATURES = {
    "RretinaIou": ((tf.float64, tf.float64), (tf.float64,)),
    "RretinaNms": ((tf.float64, tf.float64, tf.int64, tf.float64), (tf.int64,)),
    "RretinaAssign": (_ASSIGN_INPUTS, (tf.int32, tf.int32, tf.int32)),
}


def _add_to_graph(name: str, *inputs: tf.Tensor) -> list[tf.Tensor]:
    with tf.device("/device:CPU:0"):
        return tf.compat.v1.get_default_graph().create_op(name, list(inputs), _SIGNATURES[name][1]).outputs


@functools.cache
def _traced(name: str) -> Callable[..., list[tf.Tensor]]:
    """TensorFlow has no public way to run an op eagerly by name, so each gets a one-node graph."""
    signature = [tf.TensorSpec(None, dtype) for dtype in _SIGNATURES[name][0]]
    return tf.function(lambda *inputs: _add_to_graph(name, *inputs), input_signature=signature, autograph=False)


def _register_and_test() -> None:
    frameworks = sorted(Path(tf.sysconfig.get_lib()).glob("libtensorflow_framework.*"))
    if not frameworks:
        raise RuntimeError("this TensorFlow has no libtensorflow_framework")
    native.call("register_ops", np.frombuffer(os.fsencode(frameworks[0]) + b"\0", np.uint8))
    with tf.init_scope():  # The first use may come while a graph is being traced.
        (overlap,) = _traced("RretinaIou")(np.array([[0.0, 0, 4, 2, 0]]), np.array([[0.0, 0, 2, 2, 0]]))
        if tf.executing_eagerly() and float(overlap[0, 0]) != 0.5:
            raise RuntimeError("their self-test gave a wrong IoU")


@functools.cache
def _register() -> str | None:
    """Register the ops of the loaded library, once. Returns None, or "<why not>; <remedy>"."""
    try:
        _register_and_test()
    except (RuntimeError, tf.errors.OpError) as error:
        cause = str(error).strip().partition("\n")[0]
        return f"the native ops do not work in TensorFlow {tf.__version__}: {cause}; install TensorFlow from PyPI"
    return None


def problem() -> str | None:
    """None if the ops can be used, or else "<why not>; <remedy>". The first call registers them."""
    return native.problem() or _register()


def _run(name: str, values: Sequence[object]) -> list[tf.Tensor]:
    if cause := problem():
        raise UserError(f"The native back end is not available: {cause}.")
    inputs = [
        tf.cast(tf.convert_to_tensor(value, dtype_hint=dtype), dtype)
        for value, dtype in zip(values, _SIGNATURES[name][0], strict=True)
    ]
    return _traced(name)(*inputs) if tf.executing_eagerly() else _add_to_graph(name, *inputs)


def iou(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """[N,5], [M,5] -> float64 [N,M]. It has no gradient; `portable.paired_iou` has."""
    return tf.ensure_shape(_run("RretinaIou", (a, b))[0], [None, None])


def nms(boxes: tf.Tensor, scores: tf.Tensor, threshold: float | tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """As `portable.nms`: boxes [N,5], scores [N], labels [N] -> int32 kept rows, best first."""
    return tf.cast(tf.ensure_shape(_run("RretinaNms", (boxes, scores, labels, threshold))[0], [None]), tf.int32)


def assign(
    boxes: tf.Tensor,
    labels: tf.Tensor,
    ignore: tf.Tensor,
    levels: np.ndarray,
    shapes: np.ndarray,
    *rules: float,
    offset: float = 0.5,
) -> list[tf.Tensor]:
    """The op behind `TargetAssigner.in_graph` -> matches, invalid, unmatched. csrc/assign.h lists the rules."""
    return _run("RretinaAssign", (boxes, labels, ignore, levels, shapes, *rules, offset))
