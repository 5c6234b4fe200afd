"""Which side of its box is an object's front. The head gives four numbers for it, and the box coder is not involved.

A side that faces the direction `t` has the logit `a cos t + b sin t + c cos 2t + d sin 2t`. The second pair can tell
a ship's ends from its flanks while the first is still unsure which end is the bow.
"""

import math

import tensorflow as tf

HEADING_VALUES = 4


def _compute_side_terms(values: tf.Tensor, angle: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The logits of the sides at `angle` and at each further quarter turn are ahead + axis, right - axis, axis - ahead
    and -right - axis. Returns ahead, right and axis."""
    a, b, c, d = tf.unstack(values, axis=-1)
    cos, sin = tf.cos(angle), tf.sin(angle)
    return a * cos + b * sin, b * cos - a * sin, c * tf.cos(2 * angle) + d * tf.sin(2 * angle)


def compute_heading_loss(values: tf.Tensor, headings: tf.Tensor) -> tf.Tensor:
    """The head's values [...,4] and the true headings [...] -> the cross-entropy [...] over the box's four sides."""
    ahead, right, axis = _compute_side_terms(values, headings)
    logits = tf.stack([ahead + axis, right - axis, axis - ahead, -right - axis], -1)
    return -tf.nn.log_softmax(logits)[..., 0]


def decode_headings(values: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
    """The head's values [...,4] and boxes [...,5] -> the directions [...] that their fronts face, in [-pi, pi)."""
    angle = tf.unstack(boxes, axis=-1)[4]
    ahead, right, axis = _compute_side_terms(values, angle)
    end = tf.where(ahead < 0, angle + math.pi, angle)
    flank = tf.where(right < 0, angle - math.pi / 2, angle + math.pi / 2)
    heading = tf.where(tf.abs(ahead) + axis < tf.abs(right) - axis, flank, end)
    return tf.where(heading < math.pi, heading, heading - 2 * math.pi)
