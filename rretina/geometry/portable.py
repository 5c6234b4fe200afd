"""Rotated IoU and NMS in stock TensorFlow ops, for GPUs, losses, exported models and machines with no compiler.

The IoU is the formula of csrc/box_iou.cc, which explains it.
"""

import tensorflow as tf

_NMS_BLOCK = 256


def is_valid(boxes: tf.Tensor) -> tf.Tensor:
    """[...,5] -> bool [...]: all finite, with both sides above 0."""
    # Comparisons rather than is_finite, which ONNX lacks.
    finite = tf.reduce_all(tf.abs(boxes) <= boxes.dtype.max, axis=-1)
    return finite & (boxes[..., 2] > 0) & (boxes[..., 3] > 0)


def _or_unit_box(boxes: tf.Tensor, usable: tf.Tensor) -> tf.Tensor:
    """Masking the result alone would still let NaN into the gradients."""
    return tf.where(usable[..., None], boxes, tf.constant([0, 0, 1, 1, 0], boxes.dtype))


def _clamp(value: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    return tf.minimum(high, tf.maximum(low, value))


def _sign(value: tf.Tensor) -> tf.Tensor:
    """1 at 0, unlike tf.sign, so that a mirror by it keeps the gradient of parallel boxes."""
    return 1 - 2 * tf.cast(value < 0, value.dtype)


def _edge_integral(
    x: tf.Tensor, y: tf.Tensor, half: tf.Tensor, dx: tf.Tensor, dy: tf.Tensor, a: tf.Tensor, b: tf.Tensor
) -> tf.Tensor:
    """The integral of clamp(x, -a, a) dy where |y| <= b, along (x, y) + t (dx, dy) for |t| <= half; dx, dy >= 0."""
    tiny = 1e-30 if x.dtype == tf.float64 else 1e-12
    run, rise = tf.maximum(dx, tiny), tf.maximum(dy, tiny)
    start = _clamp((-b - y) / rise, -half, half)
    stop = _clamp((b - y) / rise, -half, half)
    # The integrand is continuous at these two points, so their true gradient is 0 and a computed one is only noise.
    enter = _clamp(tf.stop_gradient((-a - x) / run), start, stop)
    leave = _clamp(tf.stop_gradient((a - x) / run), start, stop)
    return dy * (a * ((stop - leave) - (enter - start)) + (leave - enter) * (x + dx * 0.5 * (enter + leave)))


def paired_iou(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """The IoU [...] of boxes [...,5] and [...,5], which broadcast. float32 or float64; invalid boxes give 0.

    It compiles under XLA, and its gradients are finite everywhere.
    """
    a = tf.convert_to_tensor(a)
    b = tf.convert_to_tensor(b, a.dtype)
    valid_a, valid_b = is_valid(a), is_valid(b)
    xa, ya, wa, ha, angle_a = tf.unstack(_or_unit_box(a, valid_a), 5, axis=-1)
    xb, yb, wb, hb, angle_b = tf.unstack(_or_unit_box(b, valid_b), 5, axis=-1)
    cos_a, sin_a, cos_b, sin_b = tf.cos(angle_a), tf.sin(angle_a), tf.cos(angle_b), tf.sin(angle_b)

    # Lengths are in units of the pair's longest side, so that no area overflows or vanishes.
    least = 1e-150 if a.dtype == tf.float64 else 1e-18
    unit = tf.stop_gradient(tf.maximum(tf.maximum(tf.maximum(wa, ha), least), tf.maximum(wb, hb)))
    dx, dy = xb - xa, yb - ya
    near = valid_a & valid_b & (tf.maximum(tf.abs(dx), tf.abs(dy)) * 0.5 < unit)
    zero = tf.zeros([], a.dtype)
    dx, dy = tf.where(near, dx, zero), tf.where(near, dy, zero)

    # The smaller box is the frame. Ties are broken by value, so that the order of the arguments cannot matter.
    swap = angle_b < angle_a
    for of_a, of_b in ((wa, wb), (ya, yb), (xa, xb), ((wa / unit) * (ha / unit), (wb / unit) * (hb / unit))):
        swap = (of_b < of_a) | (tf.equal(of_b, of_a) & swap)
    frame_w, frame_h = 0.5 * tf.where(swap, wb, wa), 0.5 * tf.where(swap, hb, ha)
    half_w, half_h = 0.5 * tf.where(swap, wa, wb), 0.5 * tf.where(swap, ha, hb)
    frame_cos, frame_sin = tf.where(swap, cos_b, cos_a), tf.where(swap, sin_b, sin_a)
    other_cos, other_sin = tf.where(swap, cos_a, cos_b), tf.where(swap, sin_a, sin_b)
    dx, dy = tf.where(swap, -dx, dx), tf.where(swap, -dy, dy)

    cos = frame_cos * other_cos + frame_sin * other_sin
    sin = frame_cos * other_sin - frame_sin * other_cos
    cos_sign, sin_sign = _sign(cos), _sign(sin)
    cos, sin = cos * cos_sign, sin * sin_sign
    x = dx * frame_cos + dy * frame_sin
    y = (dy * frame_cos - dx * frame_sin) * (cos_sign * sin_sign)
    touching = (
        near
        & (tf.abs(x) < frame_w + half_w * cos + half_h * sin)
        & (tf.abs(y) < frame_h + half_w * sin + half_h * cos)
        & (tf.abs(x * cos + y * sin) < half_w + frame_w * cos + frame_h * sin)
        & (tf.abs(y * cos - x * sin) < half_h + frame_w * sin + frame_h * cos)
    )

    x, y, frame_w, frame_h, half_w, half_h = (length / unit for length in (x, y, frame_w, frame_h, half_w, half_h))
    shared = (
        _edge_integral(x + half_h * sin, y - half_h * cos, half_w, cos, sin, frame_w, frame_h)
        - _edge_integral(x - half_h * sin, y + half_h * cos, half_w, cos, sin, frame_w, frame_h)
        + _edge_integral(half_w * cos - x, y - half_w * sin, half_h, sin, cos, frame_w, frame_h)
        - _edge_integral(-half_w * cos - x, y + half_w * sin, half_h, sin, cos, frame_w, frame_h)
    )
    union = 4 * (frame_w * frame_h + half_w * half_h) - shared
    overlap = _clamp(shared / tf.maximum(union, least), zero, zero + 1)
    return tf.where(touching, overlap, zero)


def upright_bounds(boxes: tf.Tensor) -> tf.Tensor:
    """[N,5] -> [4,N]: left, top, right and bottom."""
    x, y, w, h, angle = tf.unstack(boxes, 5, axis=-1)
    cos, sin = tf.abs(tf.cos(angle)), tf.abs(tf.sin(angle))
    reach_x, reach_y = 0.5 * (w * cos + h * sin), 0.5 * (w * sin + h * cos)
    return tf.stack([x - reach_x, y - reach_y, x + reach_x, y + reach_y])


def bounds_meet(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Upright bounds [4,N] and [4,M] -> bool [N,M]."""
    a = a[:, :, None]
    return (a[0] <= b[2]) & (b[0] <= a[2]) & (a[1] <= b[3]) & (b[1] <= a[3])


def nms(boxes: tf.Tensor, scores: tf.Tensor, threshold: float | tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Greedy suppression of boxes [N,5] at IoU > threshold within each label [N] -> int32 kept rows, best first.

    Each round settles the best few boxes that are left and drops all that they suppress, so memory is linear in N.
    """
    boxes, scores, labels = (tf.convert_to_tensor(values) for values in (boxes, scores, labels))
    threshold = tf.cast(tf.convert_to_tensor(threshold, dtype_hint=boxes.dtype), boxes.dtype)
    bounds = upright_bounds(boxes)

    def suppressing_pairs(first: tf.Tensor, second: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Positions in the two lists of rows."""
        near = bounds_meet(tf.gather(bounds, first, axis=1), tf.gather(bounds, second, axis=1))
        near &= tf.equal(tf.gather(labels, first)[:, None], tf.gather(labels, second))
        pairs = tf.where(near)
        i, j = pairs[:, 0], pairs[:, 1]
        overlap = paired_iou(tf.gather(boxes, tf.gather(first, i)), tf.gather(boxes, tf.gather(second, j)))
        suppressed = true_positions(overlap > threshold)
        return tf.gather(i, suppressed), tf.gather(j, suppressed)

    def settle_block(kept: tf.Tensor, waiting: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        block, rest = waiting[:_NMS_BLOCK], waiting[_NMS_BLOCK:]
        winners = tf.gather(block, _greedy_survivors(*suppressing_pairs(block, block), block))
        _, beaten = suppressing_pairs(winners, rest)
        rest = tf.gather(rest, true_positions(_all_but(beaten, rest) > 0))
        return tf.concat([kept, winners], axis=0), rest

    order = _best_first(scores)
    any_length = tf.TensorShape([None])
    return tf.while_loop(
        lambda _, waiting: tf.size(waiting) > 0,
        settle_block,
        (order[:0], order),
        shape_invariants=(any_length, any_length),
    )[0]


def true_positions(mask: tf.Tensor) -> tf.Tensor:
    """bool [N] -> int64 [K]."""
    return tf.reshape(tf.where(mask), [-1])


def _best_first(scores: tf.Tensor) -> tf.Tensor:
    """Rows by falling score, equal ones in order and NaN last."""
    known = tf.equal(scores, scores)
    rows = true_positions(known)
    ranked = tf.gather(rows, tf.math.top_k(tf.gather(scores, rows), tf.size(rows)).indices)
    return tf.cast(tf.concat([ranked, true_positions(~known)], axis=0), tf.int32)


def _all_but(positions: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """A float32 mask as long as `rows`: 0 at `positions`, which may repeat, and 1 elsewhere."""
    ones = tf.ones_like(rows, tf.float32)
    return tf.tensor_scatter_nd_update(ones, positions[:, None], tf.zeros_like(positions, tf.float32))


def _greedy_survivors(first: tf.Tensor, second: tf.Tensor, block: tf.Tensor) -> tf.Tensor:
    """The positions in `block` that greedy NMS keeps, given the pairs of positions that overlap too much."""
    forward = true_positions(first < second)
    first, second = tf.gather(first, forward), tf.gather(second, forward)

    # Greedy NMS is the one fixed point of "alive unless a better, living box suppresses it".
    def update(alive: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        now = _all_but(tf.gather(second, true_positions(tf.gather(alive, first) > 0)), block)
        return now, tf.reduce_sum(tf.abs(now - alive)) > 0

    start = tf.ones_like(block, tf.float32), tf.constant(True)
    shapes = tf.TensorShape([None]), tf.TensorShape([])
    return true_positions(tf.while_loop(lambda _, changed: changed, update, start, shape_invariants=shapes)[0] > 0)


_BOXES = tf.TensorSpec([None, 5], tf.float64)
iou_matrix = tf.function(lambda a, b: paired_iou(a[:, None], b), input_signature=[_BOXES, _BOXES], autograph=False)
traced_nms = tf.function(
    nms,
    input_signature=[
        _BOXES,
        tf.TensorSpec([None], tf.float64),
        tf.TensorSpec([], tf.float64),
        tf.TensorSpec([None], tf.int64),
    ],
    autograph=False,
)
