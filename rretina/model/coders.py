"""Box coders: how the network's deltas stand for a box relative to an anchor. All zeros is the anchor itself."""

import math
from typing import NamedTuple, Protocol

import tensorflow as tf

_CENTRE_UNIT = 0.25
_MAX_DELTA = 64.0
_MAX_LOG_SIZE = math.log(1000 / 16)
_MAX_LOG_ASPECT = math.log(1000)
_MAX_LOG_DISTANCE = 8.0
_MIN_RELATIVE_SIDE = 1e-4
# The weight of the edges in the angle: they decide below an aspect ratio of about 1.6, and the elongation above it.
_EDGE_WEIGHT = 0.25


class BoxErrors(NamedTuple):
    """How far deltas are from their targets. Each is [...,K], in units that suit the same loss weights in any coder."""

    centre: tf.Tensor
    size: tf.Tensor
    elongation: tf.Tensor
    angle: tf.Tensor


class BoxCoder(Protocol):
    values: int  # The number of deltas, D.

    def decode(self, deltas: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
        """Deltas [...,D] and anchors [...,5] -> boxes [...,5], clamped, with w >= h and an angle in [-pi/2, pi/2)."""

    def compute_errors(self, deltas: tf.Tensor, boxes: tf.Tensor, anchors: tf.Tensor) -> BoxErrors:
        """Deltas [...,D], the valid boxes [...,5] that they should give, and anchors [...,5] -> their differences."""


def _wrap_angle(angle: tf.Tensor) -> tf.Tensor:
    return angle - math.pi * tf.floor(angle / math.pi + 0.5)


def _canonicalize_angle(angle: tf.Tensor) -> tf.Tensor:
    limit = math.pi / 2 - 2e-7  # The float32 nearest to pi/2 lies outside the range.
    return tf.clip_by_value(_wrap_angle(angle), -limit, limit)


def _stack_canonical_boxes(
    x: tf.Tensor, y: tf.Tensor, width: tf.Tensor, height: tf.Tensor, anchor_angle: tf.Tensor, turn: tf.Tensor
) -> tf.Tensor:
    upright = width < height
    angle = _canonicalize_angle(anchor_angle + tf.where(upright, turn + math.pi / 2, turn))
    return tf.stack([x, y, tf.where(upright, height, width), tf.where(upright, width, height), angle], -1)


def _compute_direction(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """atan2, with a gradient that stays bounded at the origin."""
    fixed_x, fixed_y = tf.stop_gradient(x), tf.stop_gradient(y)
    zero_with_slope = (fixed_x * (y - fixed_y) - fixed_y * (x - fixed_x)) / (fixed_x**2 + fixed_y**2 + 1e-2)
    return tf.atan2(fixed_y, fixed_x) + zero_with_slope


class ContinuousCoder:
    """Seven deltas, with no jump at any angle. With `t` the box's angle from the anchor's, and `e = ln(w / h)`:

        0, 1   the centre's offset along the anchor's axes, in quarters of the anchor's mean side
        2      ln of the ratio of the two boxes' mean sides
        3, 4   e * (cos 2t, sin 2t), less the anchor's own: the elongation, which vanishes for a square
        5, 6   (cos 4t, sin 4t), less the anchor's own: the direction of the edges, which a square has too

    Swapping the sides while turning by 90 degrees changes none of them, so a box has exactly one target.
    """

    values = 7

    def encode(self, boxes: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
        """Valid boxes [...,5] and their anchors [...,5] -> deltas [...,7]."""
        x, y, width, height, angle = tf.unstack(boxes, axis=-1)
        anchor_x, anchor_y, anchor_width, anchor_height, anchor_angle = tf.unstack(anchors, axis=-1)
        side = tf.sqrt(anchor_width * anchor_height)
        cos, sin = tf.cos(anchor_angle), tf.sin(anchor_angle)
        dx, dy = (x - anchor_x) / (side * _CENTRE_UNIT), (y - anchor_y) / (side * _CENTRE_UNIT)
        log_width, log_height = tf.math.log(width), tf.math.log(height)
        elongation, turn = log_width - log_height, angle - anchor_angle
        deltas = [
            dx * cos + dy * sin,
            dy * cos - dx * sin,
            (log_width + log_height) / 2 - tf.math.log(side),
            elongation * tf.cos(2 * turn) - tf.math.log(anchor_width / anchor_height),
            elongation * tf.sin(2 * turn),
            tf.cos(4 * turn) - 1,
            tf.sin(4 * turn),
        ]
        return tf.stack(deltas, -1)

    def decode(self, deltas: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
        dx, dy, log_size, u, v, edge_x, edge_y = tf.unstack(tf.clip_by_value(deltas, -_MAX_DELTA, _MAX_DELTA), axis=-1)
        anchor_x, anchor_y, anchor_width, anchor_height, anchor_angle = tf.unstack(anchors, axis=-1)
        anchor_side = tf.sqrt(anchor_width * anchor_height)
        cos, sin = tf.cos(anchor_angle), tf.sin(anchor_angle)
        x = anchor_x + (dx * cos - dy * sin) * anchor_side * _CENTRE_UNIT
        y = anchor_y + (dx * sin + dy * cos) * anchor_side * _CENTRE_UNIT

        # Squared as a complex number, the elongation points along 4t as the edges do, so the two can be added.
        u += tf.math.log(anchor_width / anchor_height)
        turn = _compute_direction(u * u - v * v + _EDGE_WEIGHT * (edge_x + 1), 2 * u * v + _EDGE_WEIGHT * edge_y) / 4
        elongation = u * tf.cos(2 * turn) + v * tf.sin(2 * turn)
        upright = elongation < 0
        stretch = tf.exp(tf.minimum(tf.where(upright, -elongation, elongation), _MAX_LOG_ASPECT) / 2)
        side = anchor_side * tf.exp(tf.clip_by_value(log_size, -_MAX_LOG_SIZE, _MAX_LOG_SIZE))

        angle = anchor_angle + tf.where(upright, turn + math.pi / 2, turn)
        return tf.stack([x, y, side * stretch, side / stretch, _canonicalize_angle(angle)], -1)

    def compute_errors(self, deltas: tf.Tensor, boxes: tf.Tensor, anchors: tf.Tensor) -> BoxErrors:
        errors = deltas - self.encode(boxes, anchors)
        return BoxErrors(errors[..., 0:2], errors[..., 2:3], errors[..., 3:5], errors[..., 5:7])


class XYWHACoder:
    """The five deltas of mmrotate and oriented-det: the centre's offset along the anchor's axes in its widths and
    heights, ln of the ratio of each side, and the angle from the anchor's in radians."""

    values = 5

    def decode(self, deltas: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
        dx, dy, log_width, log_height, turn = tf.unstack(tf.clip_by_value(deltas, -_MAX_DELTA, _MAX_DELTA), axis=-1)
        anchor_x, anchor_y, anchor_width, anchor_height, anchor_angle = tf.unstack(anchors, axis=-1)
        cos, sin = tf.cos(anchor_angle), tf.sin(anchor_angle)
        along, across = dx * anchor_width, dy * anchor_height
        x, y = anchor_x + along * cos - across * sin, anchor_y + along * sin + across * cos
        width = anchor_width * tf.exp(tf.clip_by_value(log_width, -_MAX_LOG_SIZE, _MAX_LOG_SIZE))
        height = anchor_height * tf.exp(tf.clip_by_value(log_height, -_MAX_LOG_SIZE, _MAX_LOG_SIZE))
        return _stack_canonical_boxes(x, y, width, height, anchor_angle, turn)

    def compute_errors(self, deltas: tf.Tensor, boxes: tf.Tensor, anchors: tf.Tensor) -> BoxErrors:
        """A box can be written with an angle at every quarter turn. The target is the form nearest to the predicted
        angle, so a network keeps the convention that it was trained with, be it le90, le135 or oc."""
        dx, dy, log_width, log_height, turn = tf.unstack(deltas, axis=-1)
        x, y, width, height, angle = tf.unstack(boxes, axis=-1)
        anchor_x, anchor_y, anchor_width, anchor_height, anchor_angle = tf.unstack(anchors, axis=-1)
        cos, sin = tf.cos(anchor_angle), tf.sin(anchor_angle)
        along = dx * anchor_width - ((x - anchor_x) * cos + (y - anchor_y) * sin)
        across = dy * anchor_height - ((y - anchor_y) * cos - (x - anchor_x) * sin)
        unit = tf.sqrt(anchor_width * anchor_height) * _CENTRE_UNIT

        angle_error = _wrap_angle(anchor_angle + turn - angle)
        swapped = tf.abs(angle_error) > math.pi / 4
        angle_error = tf.where(swapped, _wrap_angle(angle_error + math.pi / 2), angle_error)
        width_error = log_width - tf.math.log(tf.where(swapped, height, width) / anchor_width)
        height_error = log_height - tf.math.log(tf.where(swapped, width, height) / anchor_height)
        return BoxErrors(
            centre=tf.stack([along / unit, across / unit], -1),
            size=(width_error + height_error)[..., None] / 2,
            elongation=(width_error - height_error)[..., None],
            angle=4 * angle_error[..., None],
        )


class DistanceCoder:
    """The five deltas of RTMDet: the distances from the anchor's centre to the box's left, top, right and bottom sides,
    and the angle from the anchor's in radians. In half sides of the anchor, a distance is exp(delta) or 1 + delta."""

    values = 5

    def __init__(self, exponential: bool) -> None:
        self._exponential = exponential

    def _compute_geometry(self, deltas: tf.Tensor, anchors: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The centre's offset along the box's axes in pixels, its sides relative to the anchor's, and its turn."""
        *distances, turn = tf.unstack(tf.clip_by_value(deltas, -_MAX_DELTA, _MAX_DELTA), axis=-1)
        left, top, right, bottom = (
            tf.exp(tf.clip_by_value(value, -_MAX_LOG_DISTANCE, _MAX_LOG_DISTANCE)) if self._exponential else value + 1
            for value in distances
        )
        _, _, anchor_width, anchor_height, _ = tf.unstack(anchors, axis=-1)
        along, across = (right - left) * anchor_width / 4, (bottom - top) * anchor_height / 4
        return along, across, (left + right) / 2, (top + bottom) / 2, turn

    def decode(self, deltas: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
        along, across, width, height, turn = self._compute_geometry(deltas, anchors)
        anchor_x, anchor_y, anchor_width, anchor_height, anchor_angle = tf.unstack(anchors, axis=-1)
        cos, sin = tf.cos(anchor_angle + turn), tf.sin(anchor_angle + turn)
        x, y = anchor_x + along * cos - across * sin, anchor_y + along * sin + across * cos
        width, height = tf.maximum(width, _MIN_RELATIVE_SIDE), tf.maximum(height, _MIN_RELATIVE_SIDE)
        return _stack_canonical_boxes(x, y, width * anchor_width, height * anchor_height, anchor_angle, turn)

    def compute_errors(self, deltas: tf.Tensor, boxes: tf.Tensor, anchors: tf.Tensor) -> BoxErrors:
        """Those of the same box in `XYWHACoder`. Without exp, sides can cross, and then get no gradient from `decode`.
        So they are clamped to half the target's short side, and the elongation also holds their shortfall."""
        along, across, width, height, turn = self._compute_geometry(deltas, anchors)
        cos, sin = tf.cos(turn), tf.sin(turn)
        offsets = tf.stack([along * cos - across * sin, along * sin + across * cos], -1) / anchors[..., 2:4]
        sides = tf.stack([width, height], -1)
        min_sides = tf.minimum(tf.reduce_min(boxes[..., 2:4], -1, keepdims=True) / anchors[..., 2:4], 1.0) / 2
        shortfalls = tf.zeros_like(sides) if self._exponential else tf.minimum(sides - min_sides, 0.0)
        log_sides = tf.math.log(sides if self._exponential else tf.maximum(sides, min_sides))
        errors = XYWHACoder().compute_errors(tf.concat([offsets, log_sides, turn[..., None]], -1), boxes, anchors)
        return errors._replace(elongation=tf.concat([errors.elongation, shortfalls], -1))


CODERS: dict[str, BoxCoder] = {
    "continuous": ContinuousCoder(),
    "xywha": XYWHACoder(),
    "distances": DistanceCoder(exponential=False),
    "log_distances": DistanceCoder(exponential=True),
}
