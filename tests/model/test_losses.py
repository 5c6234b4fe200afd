import numpy as np
import pytest
import tensorflow as tf

from rretina import Config, TargetAssigner
from rretina.geometry import iou
from rretina.model.coders import CODERS
from rretina.model.head import HeadOutputs
from rretina.model.losses import (
    compute_box_loss,
    compute_detection_losses,
    compute_focal_loss,
    compute_kld_loss,
    compute_quality_focal_loss,
    sum_negative_focal_losses,
)
from rretina.targets.sparse import make_sparse_targets, unpack_anchor_mask
from rretina.training.data.pipeline import make_sample
from tests.model.dense_loss import dense_loss, dense_targets, stack_targets

BOX_LOSSES = "kld", "iou", "smooth_l1"

CODER = CODERS["continuous"]


def batch_of(classes, boxes):
    """Targets from each anchor's class [B,A] and box [B,A,5]."""
    classes, rows = np.array(classes, np.int32), np.arange(np.shape(classes)[1], dtype=np.int32)
    tiles = [
        make_sparse_targets(tf.constant(np.where(own >= 0, rows, own)), tf.constant(own_boxes, tf.float32), own)
        for own, own_boxes in zip(classes, boxes, strict=True)
    ]
    return stack_targets(tiles)


def test_focal_loss_equals_keras():
    random = np.random.default_rng(0)
    logits, truth = random.normal(0, 3, (200, 1)).astype(np.float32), random.random((200, 1)) < 0.5
    expected = tf.keras.losses.binary_focal_crossentropy(truth, logits, True, 0.25, 2.0, from_logits=True)
    positives = 0.25 * compute_focal_loss(logits[truth], 2.0)
    negatives = [0.75 * sum_negative_focal_losses(tf.constant(logit), 1.0, 2.0) for logit in logits[~truth]]
    np.testing.assert_allclose(positives, expected[truth[:, 0]], rtol=1e-3, atol=1e-8)
    np.testing.assert_allclose(negatives, expected[~truth[:, 0]], rtol=1e-3, atol=1e-8)


def test_quality_focal_loss_equals_keras_on_hard_labels_and_is_least_at_the_quality():
    random = np.random.default_rng(0)
    logits, truth = random.normal(0, 3, (200, 1)).astype(np.float32), np.float32(random.random((200, 1)) < 0.5)
    expected = tf.keras.losses.binary_focal_crossentropy(truth, logits, gamma=2.0, from_logits=True)
    np.testing.assert_allclose(compute_quality_focal_loss(logits, truth, 2.0)[:, 0], expected, rtol=1e-3, atol=1e-8)
    scores = np.linspace(0.01, 0.99, 99, dtype=np.float32)
    assert scores[np.argmin(compute_quality_focal_loss(np.log(scores / (1 - scores)), 0.3, 2.0))] == pytest.approx(0.3)


def test_a_positive_learns_its_boxs_iou_as_its_score_and_the_score_leaves_the_box_alone():
    anchors, true = tf.constant([[50.0, 50, 32, 32, 0]]), tf.constant([[[50.0, 50, 40, 20, 0.4]]])
    deltas = CODER.encode(tf.constant([[[50.0, 50, 20, 20, 0.4]]]), anchors)  # Half of the object.
    config = Config(loss={"classes": "quality", "focal_gamma": 0.5})
    losses = []
    for logit in -0.5, 0.0, 0.5:
        logits = tf.constant([[[logit]]])
        with tf.GradientTape() as tape:
            tape.watch([logits, deltas])
            losses.append(
                compute_detection_losses(
                    HeadOutputs(logits, deltas), batch_of([[0]], true), anchors, config, CODER
                ).sums["class_loss"]
            )
        for_logits, for_deltas = tape.gradient(losses[-1], [logits, deltas])
        assert np.isfinite(for_logits).all() and for_deltas is None
    assert losses[1] < 0.01 * min(losses[0], losses[2])


def test_a_crowd_is_discounted_in_its_own_class_and_sample_only():
    classes = np.full((2, 100), -1, np.int32)
    classes[0, :64], classes[0, 64:68], classes[1, :4] = 0, 1, 0
    anchors = tf.constant([[8.0, 8, 32, 32, 0]] * 100)
    outputs, results = [tf.zeros((2, 100, 2)), tf.ones((2, 100, 7))], []
    for discount in 0, 0.5:
        with tf.GradientTape() as tape:
            tape.watch(outputs)
            config = Config(loss={"crowd_discount": discount, "classes": "focal"})
            sums = compute_detection_losses(
                HeadOutputs(*outputs), batch_of(classes, [anchors] * 2), anchors, config, CODER
            )
            total = sum(sums.sums.values())
        results.append([gradient.numpy() for gradient in tape.gradient(total, outputs)])
    assert (float(sums.positive_count), float(sums.normalizer)) == (72, 64 / 2 + 8)
    plain, discounted = results
    plain[0][0, :, 0] /= 2
    plain[1][0, :64] /= 2
    for found, expected in zip(discounted, plain, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_kld_equals_the_matrix_formula():
    def covariance(box):
        turn = np.array([[np.cos(box[4]), -np.sin(box[4])], [np.sin(box[4]), np.cos(box[4])]])
        return turn @ np.diag(box[2:4] ** 2 / 4) @ turn.T

    for predicted, true in np.random.default_rng(1).uniform(2, 40, (30, 2, 5)):
        inverse, offset = np.linalg.inv(covariance(predicted)), predicted[:2] - true[:2]
        ratio = np.linalg.det(covariance(predicted)) / np.linalg.det(covariance(true))
        divergence = (offset @ inverse @ offset + np.trace(inverse @ covariance(true)) + np.log(ratio)) / 2 - 1
        assert float(compute_kld_loss(predicted, true)) == pytest.approx(1 - 1 / (1 + np.log1p(divergence)))


@pytest.mark.parametrize("coder", [CODER, CODERS["xywha"]], ids=["continuous", "xywha"])
@pytest.mark.parametrize("name", BOX_LOSSES)
def test_a_square_anchor_learns_squares_and_long_boxes_at_every_angle(name, coder):
    config = Config(loss={"box": name}).loss
    angles = np.radians(np.arange(-90, 90, 15))
    boxes = np.float32([[53, 48, *sides, angle] for sides in ((40, 40), (90, 12)) for angle in angles])
    anchors = np.float32([[50, 50, 32, 32, 0]] * len(boxes))
    deltas = tf.Variable(tf.zeros((len(boxes), coder.values)))

    @tf.function
    def descend(rate):
        with tf.GradientTape() as tape:
            loss = compute_box_loss(deltas, boxes, anchors, config, coder)
        deltas.assign_sub(rate * tape.gradient(loss, deltas))

    for rate in np.geomspace(0.2, 0.002, 500) * (1 if coder is CODER else 0.1):
        descend(tf.constant(rate, tf.float32))
    assert np.diag(iou(coder.decode(deltas, anchors).numpy(), boxes)).min() > 0.95


def crowd(count):
    random = np.random.default_rng(2)
    return np.column_stack([random.uniform(0, 128, (count, 2)), random.uniform(2, 12, (count, 3))])


HARD_TILES = {
    "no objects": ([], 0),
    "only padding": ([[0] * 5] * 3, -1),
    "invalid": ([[9, 9, 0, 0, 0], [9, 9, -4, 4, 0], [np.nan] * 5, [9, 9, np.inf, 4, 0], [60, 60, 20, 9, 1]], 0),
    "duplicates": ([[60, 60, 20, 9, 1]] * 3, 0),
    "2 px": ([[60, 60, 2, 2, 0]], 1),
    "hair-thin": ([[60, 60, 50, 1e-20, 0.3]], 1),
    "larger than the tile": ([[64, 64, 5000, 3000, 0.5], [64, 64, 1e18, 1e18, 0]], 1),
    "outside": ([[900, -900, 20, 9, 1], [1e30, 0, 20, 9, 1]], 0),
    "5,000 objects": (crowd(5000), 1),
}


@pytest.mark.parametrize(
    ("method", "coder"), [("atss", CODER), ("max_iou", CODER), ("task_aligned", CODER), ("atss", CODERS["xywha"])]
)
@pytest.mark.parametrize(("name", "classes"), [*((name, "quality") for name in BOX_LOSSES), ("kld", "focal")])
def test_losses_and_gradients_are_finite_on_hard_tiles(method, coder, name, classes):
    config = Config(
        data={"classes": "a,b", "heading_classes": "b"},
        anchors={"ratios": (1, 3), "angles": (0, 60)},
        assigner={"method": method},
        loss={"box": name, "classes": classes, "crowd_discount": 0.5},
        train={"crop_size": 128},
    )
    assigner = TargetAssigner(config)
    anchors = tf.constant(assigner.anchors, tf.float32)
    for case, (rows, label) in HARD_TILES.items():
        boxes = np.float32(rows).reshape(-1, 5)
        labels, ignore = np.full(len(boxes), label, np.int32), np.zeros(len(boxes), bool)
        example = make_sample(assigner, None, *map(tf.constant, (boxes, labels, ignore)))
        assert np.isfinite(example.targets.boxes).all(), case
        targets = tf.nest.map_structure(lambda value: value[None], example.targets)
        outputs = [tf.random.stateless_normal((1, len(anchors), width), (0, 1)) * 3 for width in (2, coder.values, 4)]
        with tf.GradientTape() as tape:
            tape.watch(outputs)
            sums = compute_detection_losses(HeadOutputs(*outputs), targets, anchors, config, coder)
            total = sum(sums.sums.values())
        assert all(np.isfinite(value).all() for value in (total, *tape.gradient(total, outputs))), case
        if case != "hair-thin":
            assert (sums.positive_count > 0) == (case not in ("no objects", "only padding", "outside")), case


def test_ignored_anchors_add_nothing():
    anchors = tf.constant([[8.0, 8, 32, 32, 0]])
    inputs = tf.ones((1, 1, 2)), tf.ones((1, 1, 7))
    ignored, background = (
        compute_detection_losses(
            HeadOutputs(*inputs), batch_of([[match]], tf.zeros((1, 1, 5))), anchors, Config(), CODER
        )
        for match in (-2, -1)
    )
    assert [float(value) for value in tf.nest.flatten(ignored)] == [0, 0, 0, 0]
    assert background.sums["class_loss"] > 0 and background.sums["box_loss"] == 0


@pytest.mark.parametrize(
    "loss",
    [
        {"box": "smooth_l1"},
        {"box": "kld", "classes": "quality"},
        {"box": "iou", "classes": "quality", "crowd_discount": 0.6, "focal_gamma": 1.5},
        {"focal_gamma": 0, "crowd_discount": 1},
    ],
)
def test_losses_and_gradients_equal_those_on_dense_targets(loss):
    config = Config(
        data={"classes": "a,b,c"},
        anchors={"ratios": (1, 3), "angles": (0, 60, 120)},
        assigner={"method": "max_iou"},
        loss=loss,
        train={"crop_size": 104},
    )
    assigner, random = TargetAssigner(config), np.random.default_rng(0)
    anchors, sparse, dense = tf.constant(assigner.anchors), [], []
    for count in 0, 3, 150:
        boxes = np.float32(random.uniform((0, 0, 15, 10, -2), (104, 104, 60, 30, 2), (count, 5)))
        labels, ignore = random.integers(0, 3, count, np.int32), np.arange(count) == 2
        matches = assigner.in_graph(boxes, labels, ignore).matches
        sparse.append(make_sparse_targets(matches, boxes, labels))
        dense.append(dense_targets(matches, boxes, labels))
    assert 1 == len(sparse[0].labels) < len(sparse[1].labels) < len(sparse[2].labels)
    classes, boxes = map(tf.stack, zip(*dense, strict=True))
    outputs = [
        tf.constant(random.normal(mean, spread, (3, len(anchors), width)), tf.float32)
        for mean, spread, width in ((-3, 3, 3), (0, 0.3, 7))
    ]

    results = []
    for function in (
        lambda: compute_detection_losses(HeadOutputs(*outputs), stack_targets(sparse), anchors, config, CODER),
        lambda: dense_loss(*outputs, classes, boxes, anchors, config.loss, CODER),
    ):
        with tf.GradientTape() as tape:
            tape.watch(outputs)
            sums = function()
            total = sum(sums.sums.values())
        results.append((sums, tape.gradient(total, outputs)))
    (sums, gradients), (expected_sums, expected_gradients) = results
    np.testing.assert_allclose(tf.nest.flatten(sums), tf.nest.flatten(expected_sums), rtol=1e-5)
    for found, expected in zip(gradients, expected_gradients, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("positives", "length"), [(0, 1), (257, 257), (5003, 5003)])
def test_sparse_targets_keeps_every_positive_and_ignore_bit(positives, length):
    targets = make_sparse_targets(
        tf.constant([0] * positives + [-2] * (5003 - positives)), tf.ones((1, 5)), tf.constant([2])
    )
    assert targets.labels.numpy().tolist() == [2] * positives + [-1] * (length - positives)
    counted = unpack_anchor_mask(targets._replace(counted=targets.counted[None]), 5003)
    assert counted[0].numpy().tolist() == [1] * positives + [0] * (5003 - positives)
