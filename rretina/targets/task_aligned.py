"""Task-aligned assignment (Feng et al., 2021): of an object's candidates, those that the network predicts best.

It runs inside the training step, on the candidates alone. All shapes follow theirs, so it compiles under XLA.
"""

from typing import NamedTuple

import tensorflow as tf

from rretina.config import AssignerConfig

_MIN_IOU = 1e-6  # Boxes that miss their object are still ranked, by their scores.


class Alignment(NamedTuple):
    """Each is [B,P]. A candidate that is not selected is background."""

    selected: tf.Tensor  # bool
    weights: tf.Tensor  # The alignment as a fraction of the object's best, or 0 if not selected.
    quality: tf.Tensor  # The score to learn: that fraction of the object's best IoU.


def align(
    logits: tf.Tensor, iou: tf.Tensor, objects: tf.Tensor, valid_mask: tf.Tensor, config: AssignerConfig
) -> Alignment:
    """Keep each object's `top_k` candidates by score ** score_power * IoU ** iou_power. Ties go to the first.

    All arguments are [B,P]: the logit of each candidate's own class, the IoU of its predicted box with its object,
    `AnchorTargets.objects`, and a mask that is false for padding.
    """
    shape, count = tf.shape(objects), tf.size(objects)
    # One group for each object of the batch, and a last one for all padding.
    groups = tf.reshape(tf.where(valid_mask, objects + tf.range(shape[0])[:, None] * shape[1], count), [-1])
    logits, iou = (tf.reshape(tf.stop_gradient(values), [-1]) for values in (logits, iou))
    # In logarithms, since the sixth power of a small IoU vanishes in float32.
    alignment = config.iou_power * tf.math.log(tf.maximum(iou, _MIN_IOU)) - config.score_power * tf.nn.softplus(-logits)

    def get_group_maximum(values: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.math.unsorted_segment_max(values, groups, count + 1), groups)

    selected = (_compute_ranks(alignment, groups) < config.top_k) & tf.reshape(valid_mask, [-1])
    weights = tf.where(selected, tf.exp(alignment - get_group_maximum(alignment)), 0.0)
    return Alignment(*(tf.reshape(values, shape) for values in (selected, weights, weights * get_group_maximum(iou))))


def _compute_ranks(values: tf.Tensor, groups: tf.Tensor) -> tf.Tensor:
    """How many members of its group come before each of `values` [N], highest first. `groups` [N] are 0 to N."""
    count = tf.size(values)
    order = tf.math.top_k(values, count).indices
    order = tf.gather(order, tf.math.top_k(-tf.gather(groups, order), count).indices)
    positions = tf.scatter_nd(order[:, None], tf.range(count), [count])
    return positions - tf.gather(tf.math.unsorted_segment_min(positions, groups, count + 1), groups)
