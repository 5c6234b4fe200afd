"""From the network's outputs to its best boxes, in stock TensorFlow ops, for prediction and export alike."""

import math

import tensorflow as tf

from rretina.config import PredictConfig
from rretina.model.head import HeadOutputs
from rretina.model.network import Network


def score_to_logit(score: float) -> float:
    if not 0 < score < 1:
        return math.inf if score else -math.inf
    return math.log(score / (1 - score))


def select_candidates(
    network: Network,
    outputs: HeadOutputs,
    priors: tf.Tensor,
    min_logit: tf.Tensor | float,
    settings: PredictConfig,
    static: bool = False,
    by_row: bool = False,
) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    """Decode the best anchor and class pairs of each tile, at most `settings.candidates`, best first.

    Returns the fields of `Candidates` by name, each [B,K,...], and a mask [B,K] of the rows that reach `min_logit`:
    K suits the tile with the most, and the other rows are padding.
    With `static`, K does not depend on the values, so that a GPU need not wait for the host to learn it.
    `by_row` runs `top_k` once for each tile. TensorFlow's GPU kernel sorts a single row with the whole device, but
    each of several rows with one thread block.
    """
    logits = outputs.logits
    classes = tf.shape(logits)[2]
    flat = tf.reshape(logits, [tf.shape(logits)[0], -1]) if settings.multi_label else tf.reduce_max(logits, axis=2)
    max_count = flat.shape[1] if static else tf.reduce_max(tf.reduce_sum(tf.cast(flat >= min_logit, tf.int32), axis=1))
    count = tf.maximum(tf.minimum(max_count, settings.candidates), 1)
    if by_row:
        indices = tf.map_fn(lambda row: tf.math.top_k(row, count).indices, flat, fn_output_signature=tf.int32)
        best = tf.gather(flat, indices, batch_dims=1)
    else:
        best, indices = tf.math.top_k(flat, count)
    if settings.multi_label:
        rows = indices // classes
        labels = indices - rows * classes
    else:
        rows, labels = indices, tf.argmax(tf.gather(logits, indices, batch_dims=1), axis=2, output_type=tf.int32)
    deltas, headings = (None if values is None else tf.gather(values, rows, batch_dims=1) for values in outputs[1:])
    predictions = network.decode_predictions(HeadOutputs(best, deltas, headings), tf.gather(priors, rows))
    return predictions | {"labels": labels}, best >= min_logit
