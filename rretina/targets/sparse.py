"""A tile's targets as the training step takes them: its few positive anchors, and one bit for each ignored anchor."""

from typing import NamedTuple

import tensorflow as tf

from rretina.targets.rules import IGNORED_ANCHOR, PADDING_LABEL

_BITS = [1 << bit for bit in range(8)]


class AnchorTargets(NamedTuple):
    """Any other anchor is background. A batch has its dimensions in front of these.

    With task-aligned assignment these anchors are the candidates, among which the step chooses.
    """

    anchors: tf.Tensor  # int32 [P]: the index of each positive anchor
    labels: tf.Tensor  # int32 [P]: its object's class, or PADDING_LABEL
    boxes: tf.Tensor  # float32 [P,5]: its object
    objects: tf.Tensor  # int32 [P]: a number below P that the anchors of one object share
    counted: tf.Tensor  # uint8 [ceil(A/8)]: a bit for each anchor, which is 0 if it is ignored


def make_sparse_targets(matches: tf.Tensor, boxes: tf.Tensor, labels: tf.Tensor) -> AnchorTargets:
    """From the assigner's matches [A], for objects with boxes [N,5] and labels [N]."""
    anchors = tf.cast(tf.reshape(tf.where(matches >= 0), [-1]), tf.int32)
    rows = tf.gather(matches, anchors)
    padding = tf.maximum(1 - tf.size(anchors), 0)  # A tile without positives keeps one row, so that no tensor is empty.
    return AnchorTargets(
        tf.pad(anchors, [(0, padding)]),
        tf.pad(tf.gather(labels, rows), [(0, padding)], constant_values=PADDING_LABEL),
        tf.pad(tf.gather(boxes, rows), [(0, padding), (0, 0)]),
        tf.pad(tf.unique(rows).idx, [(0, padding)]),
        _pack(matches != IGNORED_ANCHOR),
    )


def _pack(mask: tf.Tensor) -> tf.Tensor:
    """bool [A] -> uint8 [ceil(A/8)]."""
    bits = tf.reshape(tf.pad(tf.cast(mask, tf.float32), [(0, -mask.shape[0] % 8)]), [-1, 8])
    return tf.cast(tf.linalg.matvec(bits, tf.constant(_BITS, tf.float32)), tf.uint8)


def unpack_anchor_mask(targets: AnchorTargets, anchor_count: int) -> tf.Tensor:
    """float32 [B,A]: 0 for the ignored anchors of a batch, and 1 for the others."""
    bits = tf.bitwise.bitwise_and(targets.counted[..., None], tf.constant(_BITS, tf.uint8))
    return tf.minimum(tf.cast(tf.reshape(bits, [targets.counted.shape[0], -1])[:, :anchor_count], tf.float32), 1.0)
