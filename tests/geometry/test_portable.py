import numpy as np
import pytest
import tensorflow as tf

from rretina import geometry
from rretina.geometry import portable
from tests.geometry import oracle

HARD_PAIRS = oracle.hard_pairs(seed=3, count=100)
NMS_INPUTS = [tf.TensorSpec([None, 5]), tf.TensorSpec([None]), tf.TensorSpec([None], tf.int32)]


def iou_and_gradients(a, b):
    a, b = tf.convert_to_tensor(a), tf.convert_to_tensor(b)
    with tf.GradientTape() as tape:
        tape.watch([a, b])
        overlap = portable.paired_iou(a, b)
    return overlap, tf.concat(tape.gradient(overlap, [a, b]), axis=1)


@pytest.mark.parametrize(("dtype", "xla"), [(np.float32, False), (np.float32, True), (np.float64, True)])
def test_values_are_right_and_gradients_finite_on_hard_pairs(dtype, xla):
    odd = np.array(
        [[0, 0, 0, 0, 0], [np.nan] * 5, [np.inf, 0, 1, 1, 0], [3e38, -3e38, 1, 1, 0], [0, 0, 1e-30, 1e-30, 0]]
    )
    odd = np.concatenate([odd, [[0, 0, 4, 2, 0], [0, 0, 1e30, 1e30, 1], [1e-9, 0, 1e-9, 1e-9, 1e-20]]])
    pairs = [*HARD_PAIRS.values(), (np.repeat(odd, len(odd), axis=0), np.tile(odd, (len(odd), 1)))]
    a, b = (np.concatenate(side).astype(dtype) for side in zip(*pairs, strict=True))
    overlap, gradients = tf.function(iou_and_gradients, jit_compile=xla, autograph=False)(a, b)
    assert np.isfinite(gradients).all()
    assert ((overlap >= 0) & (overlap <= 1)).numpy().all()
    checked = (a[:, 2] < 100 * a[:, 3]) & (a[:, 2] > 1e-20) if dtype == np.float32 else slice(None)
    expected = geometry.iou(a, b, "native").diagonal()
    np.testing.assert_allclose(overlap.numpy()[checked], expected[checked], atol=2e-5 if dtype == np.float32 else 1e-6)


@pytest.mark.parametrize("parallel", [False, True])
def test_gradients_match_finite_differences(parallel):
    a, b = (boxes.copy() for boxes in HARD_PAIRS["ordinary"])
    if parallel:
        b[:, 4] = a[:, 4]
    both, step = np.concatenate([a, b], axis=1), 1e-6

    def overlap(values):
        return geometry.iou(values[:, :5], values[:, 5:], "native").diagonal()

    expected = np.stack([(overlap(both + d) - overlap(both - d)) / (2 * step) for d in step * np.eye(10)], axis=1)
    np.testing.assert_allclose(iou_and_gradients(a, b)[1], expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["identical", "sides swapped", "near twins", "collinear edges", "lattice"])
def test_float32_gradients_stay_small_where_edges_coincide(kind):
    _, gradients = iou_and_gradients(*np.float32(HARD_PAIRS[kind]))
    assert np.abs(gradients).max() < 50


def test_nms_survives_a_saved_model(tmp_path):
    module = tf.Module()
    module.nms = tf.function(lambda b, s, labels: portable.nms(b, s, 0.1, labels), input_signature=NMS_INPUTS)
    tf.saved_model.save(module, str(tmp_path))
    random = np.random.default_rng(0)
    boxes, scores = np.float32(oracle.random_boxes(random, 600, 400)), random.random(600, np.float32)
    labels = random.integers(3, size=600, dtype=np.int32)
    kept = tf.saved_model.load(str(tmp_path)).nms(boxes, scores, labels)
    np.testing.assert_array_equal(kept, geometry.nms(boxes, scores, 0.1, labels))
