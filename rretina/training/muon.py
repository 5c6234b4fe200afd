"""Muon (Jordan et al., 2024): a kernel moves along its momentum, with all singular values made about equal."""

import tensorflow as tf

MOMENTUM = 0.95
_STEPS = 5
_COEFFICIENTS = 3.4445, -4.775, 2.0315  # Of the published Newton-Schulz iteration.
_RMS = 0.3  # About that of AdamW's updates, so that one learning rate serves both.


def orthogonalize(direction: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """A kernel's direction [...,I,O] -> its update at a rate of 1, computed in `dtype`."""
    matrix = tf.reshape(direction, [-1, direction.shape[-1]])
    rows, columns = matrix.shape
    x = tf.cast(matrix * tf.math.rsqrt(tf.reduce_sum(tf.square(matrix)) + 1e-24), dtype)
    a, b, c = _COEFFICIENTS
    for _ in range(_STEPS):
        gram = tf.matmul(x, x, transpose_a=rows >= columns, transpose_b=rows < columns)  # The smaller of the two.
        factor = a * tf.eye(min(rows, columns), dtype=dtype) + b * gram + c * tf.matmul(gram, gram)
        x = tf.matmul(x, factor) if rows >= columns else tf.matmul(factor, x)
    return tf.reshape(tf.cast(x, tf.float32), direction.shape) * (_RMS * max(rows, columns) ** 0.5)
