import numpy as np
import pytest
import tensorflow as tf

from rretina import Config, TargetAssigner, geometry
from rretina.model.coders import CODERS
from rretina.model.head import HeadOutputs
from rretina.model.losses import compute_box_loss, compute_detection_losses, compute_quality_focal_loss
from rretina.targets.sparse import make_sparse_targets
from rretina.targets.task_aligned import align
from tests.geometry.oracle import random_boxes
from tests.model.dense_loss import stack_targets
from tests.targets.dense_reference import dense_matches

CODER = CODERS["continuous"]
CONFIG = Config(
    data={"classes": "a,b,c"},
    assigner={"method": "task_aligned", "top_k": 4, "score_power": 0.5},
    loss={"classes": "quality", "box": "iou"},
    train={"crop_size": 96},
)


def dense_choice(config, anchors, boxes, labels, ignore, logits, deltas):
    """Each anchor's match, weight and score to learn, from the whole objects x anchors matrix of alignments."""
    matches, settings = dense_matches(config, anchors, boxes, ignore), config.assigner
    iou = geometry.iou(boxes, CODER.decode(deltas, anchors).numpy())
    scores = 1 / (1 + np.exp(-logits[:, labels].T.astype(float)))
    alignment = scores**settings.score_power * np.maximum(iou, 1e-6) ** settings.iou_power
    weights, quality = np.zeros((2, len(anchors)))
    for row in range(len(boxes)):
        own = np.flatnonzero(matches == row)
        ranked = own[np.argsort(-alignment[row, own], kind="stable")]
        chosen, matches[ranked[settings.top_k :]] = ranked[: settings.top_k], -1
        weights[chosen] = alignment[row, chosen] / alignment[row, own].max(initial=0)
        quality[chosen] = weights[chosen] * iou[row, own].max(initial=0)
    return matches, np.float32(weights), np.float32(quality)


@pytest.mark.parametrize("xla", [False, True])
def test_losses_and_gradients_equal_those_of_the_dense_choice(xla):
    assigner, random = TargetAssigner(CONFIG), np.random.default_rng(0)
    anchors = assigner.anchors
    logits, deltas = (
        np.float32(random.normal(-2, 2, (3, len(anchors), 3))),
        np.float32(random.normal(0, 0.4, (3, len(anchors), 7))),
    )
    sparse, dense = [], []
    for sample, count in enumerate((0, 5, 40)):
        boxes, labels = np.float32(random_boxes(random, count, 96, (6, 60))), random.integers(0, 3, count, np.int32)
        ignore = np.arange(count) == 2
        sparse.append(make_sparse_targets(assigner.in_graph(boxes, labels, ignore).matches, boxes, labels))
        matches, weights, quality = dense_choice(CONFIG, anchors, boxes, labels, ignore, logits[sample], deltas[sample])
        rows = np.maximum(matches, -1)
        truth = np.where(matches[:, None] >= 0, np.vstack([boxes, anchors[:1]])[rows], anchors)
        scores = (np.append(labels, -1)[rows, None] == np.arange(3)) * quality[:, None]
        dense.append((matches, weights, scores, truth))
    targets = stack_targets(sparse)
    matches, weights, scores, truth = map(np.stack, zip(*dense, strict=True))
    assert 0 < (matches >= 0).sum() < (targets.labels.numpy() >= 0).sum()

    def ours(logits, deltas):
        sums, *counts = compute_detection_losses(HeadOutputs(logits, deltas), targets, anchors, CONFIG, CODER)
        return sums["class_loss"], sums["box_loss"], *counts

    def reference(logits, deltas):
        class_loss = tf.reduce_sum(
            compute_quality_focal_loss(logits, scores, 2.0) * np.float32(matches != -2)[..., None]
        )
        boxes = tf.reduce_sum(compute_box_loss(deltas, truth, anchors, CONFIG.loss, CODER) * weights)
        return class_loss, boxes, weights.sum(), (matches >= 0).sum()

    results, outputs = [], [tf.constant(logits), tf.constant(deltas)]
    for function in tf.function(ours, jit_compile=xla, autograph=False), reference:
        with tf.GradientTape() as tape:
            tape.watch(outputs)
            sums = function(*outputs)
            total = sums[0] + sums[1]
        results.append([np.array(sums), *tape.gradient(total, outputs)])
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("logit", "iou"), [(0.0, 0.0), (-1e4, 1e-30), (1e4, 1.0)])
def test_every_object_keeps_an_anchor_however_bad_or_equal_the_predictions(logit, iou):
    objects = tf.constant([[0] * 6 + [1] + [2] * 2 + [0] * 3] * 2)
    real = tf.constant([[True] * 9 + [False] * 3, [False] * 12])
    chosen, weights, quality = align(tf.fill((2, 12), logit), tf.fill((2, 12), iou), objects, real, CONFIG.assigner)
    expected = [[1, 1, 1, 1, 0, 0, 1, 1, 1, 0, 0, 0], [0] * 12]
    assert chosen.numpy().tolist() == weights.numpy().tolist() == expected
    np.testing.assert_allclose(quality, np.multiply(expected, iou), rtol=1e-6)


def test_no_tensor_grows_with_anchors_times_objects():
    config = CONFIG.updated({"train.crop_size": 800})
    assigner, random = TargetAssigner(config), np.random.default_rng(0)
    boxes, labels = np.float32(random_boxes(random, 5000, 800, (2, 30))), np.zeros(5000, np.int32)
    targets = make_sparse_targets(assigner.in_graph(boxes, labels, np.zeros(5000, bool)).matches, boxes, labels)
    targets, count = tf.nest.map_structure(lambda value: value[None], targets), len(assigner.anchors)
    outputs = HeadOutputs(tf.zeros((1, count, 3)), tf.zeros((1, count, 7)))
    function = tf.function(lambda outputs: compute_detection_losses(outputs, targets, assigner.anchors, config, CODER))
    assert function(outputs).positive_count >= 5000
    sizes = [
        t.shape.num_elements()
        for op in function.get_concrete_function(outputs).graph.get_operations()
        for t in op.outputs
    ]
    assert None not in sizes and max(sizes) <= 8 * count
