import numpy as np
import pytest
import tensorflow as tf

from rretina import geometry
from rretina.geometry import ops
from tests.geometry import oracle

BOXES = oracle.random_boxes(np.random.default_rng(0), 50)
SCORES, LABELS, MASK = BOXES[:, 0], np.arange(50) % 2, np.zeros(50, bool)
LEVELS, SHAPES, RULES = np.array([[8, 10]]), np.array([[[32.0, 32, 0]]]), (2, 9, 0.5, 0.4, 0)


def both(boxes):
    return ops.iou(boxes, boxes[:7]), ops.nms(boxes, boxes[:, 0], 0.2, LABELS)


@pytest.mark.parametrize(
    "run",
    [both, tf.function(both), lambda boxes: tf.data.Dataset.from_tensors(boxes).map(both).get_single_element()],
    ids=["eager", "graph", "tf.data"],
)
def test_the_ops_give_what_numpy_gets(run):
    overlaps, kept = run(tf.constant(BOXES))
    np.testing.assert_array_equal(overlaps, geometry.iou(BOXES, BOXES[:7]))
    np.testing.assert_array_equal(kept, geometry.nms(BOXES, SCORES, 0.2, LABELS))


def test_they_are_registered_ops():
    graph = tf.function(both).get_concrete_function(tf.TensorSpec([None, 5])).graph
    assert {"RretinaIou", "RretinaNms"} <= {op.type for op in graph.get_operations()}


def test_empty_tensors_pass():
    assert ops.iou(BOXES[:0], BOXES).shape == (0, 50)
    assert ops.nms(BOXES[:0], SCORES[:0], 0.5, LABELS[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("op", "arguments", "message"),
    [
        (ops.iou, (BOXES[0], BOXES), r"a must have shape \[N, 5\], got \[5\]"),
        (ops.iou, (BOXES, BOXES[:, :4]), r"b must have shape \[N, 5\], got \[50, 4\]"),
        (ops.nms, (BOXES, SCORES[:9], 0.5, LABELS), r"scores must have shape \[50\]"),
        (ops.nms, (BOXES, SCORES, 0.5, 1), r"labels must have shape \[50\]"),
        (ops.nms, (BOXES, SCORES, np.zeros(0), LABELS), "threshold must have shape"),
        (ops.nms, (BOXES, SCORES, np.nan, LABELS), "between 0 and 1"),
        (ops.assign, (BOXES, LABELS, MASK[:3], LEVELS, SHAPES, *RULES), "ignore must have shape"),
        (ops.assign, (BOXES, LABELS, MASK, LEVELS, SHAPES[:0], *RULES), "shapes must have shape"),
        (ops.assign, (BOXES, LABELS, MASK, LEVELS, SHAPES[:, :0], *RULES), "at least one"),
        (ops.assign, (BOXES, LABELS, MASK, -LEVELS, SHAPES, *RULES), "must be positive"),
        (ops.assign, (BOXES, LABELS, MASK, LEVELS << 32, SHAPES, *RULES), "more than 2"),
        (ops.assign, (BOXES, LABELS, MASK, LEVELS, SHAPES * np.nan, *RULES), "must be finite"),
        (ops.assign, (BOXES, LABELS, MASK, LEVELS, SHAPES, 2, 9, 0.3, 0.4, 0), "thresholds"),
    ],
)
def test_bad_tensors_are_refused(op, arguments, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        op(*arguments)
