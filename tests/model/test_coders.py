import numpy as np
import pytest
import tensorflow as tf

from rretina.geometry import iou
from rretina.model.coders import CODERS

CONTINUOUS, XYWHA = CODERS["continuous"], CODERS["xywha"]
with_each_coder = pytest.mark.parametrize("coder", CODERS.values(), ids=list(CODERS))


def random_boxes(seed, count=400):
    random = np.random.default_rng(seed)
    sides = np.exp(random.uniform(1, 4.5, (count, 2)))
    sides[::4, 1] = sides[::4, 0]
    return np.column_stack([random.uniform(0, 40, (count, 2)), sides, random.uniform(-7, 7, count)]).astype(np.float32)


def test_decoding_undoes_encoding_for_squares_too():
    boxes, anchors = random_boxes(0), random_boxes(1)[::-1]
    decoded = CONTINUOUS.decode(CONTINUOUS.encode(boxes, anchors), anchors).numpy()
    assert np.diag(iou(decoded, boxes)).min() > 0.9995


@with_each_coder
def test_zero_deltas_are_the_anchor(coder):
    anchors = random_boxes(2)
    assert np.diag(iou(coder.decode(tf.zeros((len(anchors), coder.values)), anchors).numpy(), anchors)).min() > 0.9995


def test_both_forms_of_a_box_have_one_target():
    boxes, anchors = random_boxes(3), random_boxes(4)
    swapped = boxes[:, [0, 1, 3, 2, 4]] + np.float32([0, 0, 0, 0, np.pi / 2])
    np.testing.assert_allclose(CONTINUOUS.encode(swapped, anchors), CONTINUOUS.encode(boxes, anchors), atol=1e-4)


def test_five_deltas_have_no_error_in_any_form_of_their_own_box():
    anchors = random_boxes(7)
    deltas = tf.constant(np.random.default_rng(8).uniform(-1, 1, (len(anchors), 5)) * [1, 1, 1, 1, 4], tf.float32)
    boxes = XYWHA.decode(deltas, anchors).numpy()
    for quarters in range(-2, 3):
        form = boxes[:, [0, 1, 3, 2, 4] if quarters % 2 else slice(None)] + np.float32(
            [0, 0, 0, 0, quarters * np.pi / 2]
        )
        assert np.abs(tf.concat(XYWHA.compute_errors(deltas, form, anchors), -1)).max() < 1e-3


@with_each_coder
def test_a_small_mistake_has_errors_of_the_same_length_in_each_coder(coder):
    anchors = np.float32([[50, 50, 32, 32, 0]])
    box = np.float32([[52, 50, 32 * np.exp(0.3), 32 * np.exp(0.1), 0.02]])
    errors = coder.compute_errors(tf.zeros((1, coder.values)), box, anchors)
    assert [np.linalg.norm(part) for part in errors] == pytest.approx([0.25, 0.2, 0.2, 0.08], rel=1e-3)


@with_each_coder
@pytest.mark.parametrize("spread", [0.0, 1.0, 1e3, 1e30])
def test_any_deltas_decode_to_a_canonical_box_with_finite_gradients(coder, spread):
    anchors = random_boxes(5)
    values = np.random.default_rng(6).normal(0, spread, (len(anchors), 7)) - np.eye(7)[5]
    deltas = tf.constant(values[:, : coder.values], tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(deltas)
        decoded = coder.decode(deltas, anchors)
    boxes = decoded.numpy().astype(np.float64)
    assert np.isfinite(boxes).all() and np.isfinite(tape.gradient(decoded, deltas)).all()
    assert (boxes[:, 2] >= boxes[:, 3]).all() and (boxes[:, 3] > 0).all() and boxes[:, 2].max() < 1e6
    assert (boxes[:, 4] >= -np.pi / 2).all() and (boxes[:, 4] < np.pi / 2).all()
