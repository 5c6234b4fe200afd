"""The detection loss written the plain way, on a class and a box for every anchor: the reference."""

import tensorflow as tf

from rretina.geometry.portable import paired_iou
from rretina.model.losses import LossSums, compute_box_loss, compute_quality_focal_loss
from rretina.targets.sparse import AnchorTargets


def stack_targets(samples):
    """The `AnchorTargets` of several samples as one batch, padded to the longest."""
    length = max(len(sample.labels) for sample in samples)

    def pad(field, value=0):
        return tf.pad(field, [(0, length - len(field)), (0, 0)][: field.shape.rank], constant_values=value)

    padded = [
        AnchorTargets(pad(s.anchors), pad(s.labels, -1), pad(s.boxes), pad(s.objects), s.counted) for s in samples
    ]
    return tf.nest.map_structure(lambda *values: tf.stack(values), *padded)


def dense_targets(matches, boxes, labels):
    """Classes [A], with -1 for background and -2 for ignored, and boxes [A,5]."""
    rows = matches + 2
    return tf.gather(tf.concat([[-2, -1], labels], 0), rows), tf.gather(tf.pad(boxes, ((2, 0), (0, 0))), rows)


def dense_loss(logits, deltas, classes, boxes, anchors, config, coder):
    is_class = classes[..., None] == tf.range(logits.shape[-1])
    boxes = tf.where(classes[..., None] >= 0, boxes, anchors)
    boxes = tf.concat([boxes[..., :2], tf.clip_by_value(boxes[..., 2:4], 0.1, 1e5), boxes[..., 4:]], -1)
    if config.classes == "quality":
        iou = tf.stop_gradient(paired_iou(coder.decode(deltas, anchors), boxes))
        focal = compute_quality_focal_loss(logits, tf.where(is_class, iou[..., None], 0.0), config.focal_gamma)
    else:
        wrongness = tf.where(is_class, -logits, logits)
        cross_entropy = tf.nn.softplus(wrongness)
        alpha = tf.where(is_class, config.focal_alpha, 1 - config.focal_alpha)
        focal = alpha * tf.exp(config.focal_gamma * (wrongness - cross_entropy)) * cross_entropy
    members = tf.cast(is_class, tf.float32)
    class_weights = (16 / tf.maximum(tf.reduce_sum(members, 1, keepdims=True), 16)) ** config.crowd_discount
    weights = tf.reduce_sum(members * class_weights, -1)
    return LossSums(
        {
            "class_loss": tf.reduce_sum(tf.reduce_sum(focal * class_weights, -1) * tf.cast(classes != -2, tf.float32)),
            "box_loss": tf.reduce_sum(compute_box_loss(deltas, boxes, anchors, config, coder) * weights),
        },
        tf.reduce_sum(weights),
        tf.reduce_sum(members),
    )
