"""Focal losses for classes; KLD, rotated IoU or smooth-L1 for boxes. Box losses see the positives alone."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from rretina._errors import UserError
from rretina.config import BUILT_IN_BOX_LOSSES, Config, LossConfig
from rretina.geometry.portable import paired_iou
from rretina.model.coders import BoxCoder
from rretina.model.head import HeadOutputs
from rretina.model.heading import compute_heading_loss
from rretina.model.registry import get_box_loss, register_box_loss
from rretina.targets.sparse import AnchorTargets, unpack_anchor_mask
from rretina.targets.task_aligned import Alignment, align

_SMOOTH_L1_BETA = 1 / 9
_MASKING_LOGIT = -1e4  # Added to a logit, it leaves exactly no loss and no gradient.
_CROWD_THRESHOLD = 16.0  # Positive anchors: about three objects.
_MIN_SQUARED_ERROR = 1e-12  # A power below 1 has an infinite slope at 0.
# Labels past these sides are clipped to them, so that no ratio overflows float32.
_SMALLEST_SIDE, _LARGEST_SIDE = 0.1, 1e5


CLASS_LOSS, BOX_LOSS, HEADING_LOSS = "class_loss", "box_loss", "box_loss/heading"


class LossSums(NamedTuple):
    """Scalars that are summed over micro-batches and replicas. Only then are the losses divided by `normalizer`."""

    sums: dict[str, tf.Tensor]
    normalizer: tf.Tensor
    positive_count: tf.Tensor


def compute_focal_loss(logits: tf.Tensor, gamma: float) -> tf.Tensor:
    """The logits [...] of true classes -> losses [...], before the weight alpha."""
    cross_entropy = tf.nn.softplus(-logits)
    # exp(gamma * ln p) is p^gamma without the infinite slope at p = 0.
    return tf.exp(gamma * (-logits - cross_entropy)) * cross_entropy


def sum_negative_focal_losses(logits: tf.Tensor, weights: tf.Tensor, gamma: float) -> tf.Tensor:
    """The weighted sum of the focal losses of logits [B,A,C] whose class is not there. `weights` broadcasts.

    This is the one term that is as large as all the anchors, so its gradient is written out, in few passes.
    """

    @tf.custom_gradient
    def compute_sum(logits: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        scores, cross_entropy = tf.sigmoid(logits), tf.nn.softplus(logits)
        modulation = (tf.square(scores) if gamma == 2 else scores**gamma) * weights

        def compute_gradient(upstream: tf.Tensor) -> tf.Tensor:
            return ((1 - scores) * cross_entropy * gamma + scores) * modulation * upstream

        return tf.reduce_sum(modulation * cross_entropy), compute_gradient

    return compute_sum(logits)


def compute_quality_focal_loss(logits: tf.Tensor, quality: tf.Tensor, gamma: float) -> tf.Tensor:
    """Logits [...] and the scores that they should give [...] -> losses [...] (Li et al., 2020)."""
    cross_entropy = tf.nn.softplus(logits) - quality * logits
    return (tf.square(tf.sigmoid(logits) - quality) + _MIN_SQUARED_ERROR) ** (gamma / 2) * cross_entropy


def compute_smooth_l1(errors: tf.Tensor) -> tf.Tensor:
    """[...,K] -> [...]."""
    size = tf.abs(errors)
    inner = tf.minimum(size, _SMOOTH_L1_BETA)
    return tf.reduce_sum(inner * inner / (2 * _SMOOTH_L1_BETA) + size - inner, -1)


@register_box_loss("kld")
def compute_kld_loss(predicted_boxes: tf.Tensor, target_boxes: tf.Tensor) -> tf.Tensor:
    """Boxes [...,5] -> [...]: 1 - 1 / (1 + ln(1 + D)), with D the divergence of the boxes as Gaussians.

    It is computed in the predicted box's axes, where no matrix needs inverting.
    """
    x, y, width, height, angle = tf.unstack(predicted_boxes, axis=-1)
    target_x, target_y, target_width, target_height, target_angle = tf.unstack(target_boxes, axis=-1)
    cos, sin = tf.cos(angle), tf.sin(angle)
    along, across = (target_x - x) * cos + (target_y - y) * sin, (target_y - y) * cos - (target_x - x) * sin
    distance = 4 * (tf.square(along / width) + tf.square(across / height))
    sin_squared = tf.square(tf.sin(target_angle - angle))
    trace = (1 - sin_squared) * (tf.square(target_width / width) + tf.square(target_height / height))
    trace += sin_squared * (tf.square(target_height / width) + tf.square(target_width / height))
    divergence = (distance + trace) / 2 + tf.math.log(width * height) - tf.math.log(target_width * target_height) - 1
    return 1 - 1 / (1 + tf.math.log1p(tf.maximum(divergence, 0.0)))


@register_box_loss("iou")
def compute_iou_loss(predicted_boxes: tf.Tensor, target_boxes: tf.Tensor) -> tf.Tensor:
    """Boxes [...,5] -> [...]."""
    return 1 - paired_iou(predicted_boxes, target_boxes)


def _call_box_loss(name: str, predicted_boxes: tf.Tensor, target_boxes: tf.Tensor) -> tf.Tensor:
    """Boxes [...,5] -> [...], through the registered function of boxes [P,5]."""
    predicted_rows, target_rows = tf.reshape(predicted_boxes, [-1, 5]), tf.reshape(target_boxes, [-1, 5])
    losses = get_box_loss(name)(predicted_rows, target_rows)
    if not (tf.is_tensor(losses) and losses.shape.is_compatible_with(target_rows.shape[:1])):
        actual = f"the shape {losses.shape}" if tf.is_tensor(losses) else type(losses).__name__
        raise UserError(f"loss.box={name} must return a tensor [P], one loss for each box, but returns {actual}.")
    return tf.reshape(tf.cast(losses, tf.float32), tf.shape(target_boxes)[:-1])


def check_box_loss(name: str) -> None:
    """Raise UserError unless `name` is a loss that returns one value for each box."""
    if name not in BUILT_IN_BOX_LOSSES:
        _call_box_loss(name, tf.ones((2, 5)), tf.fill((2, 5), 2.0))


def compute_box_loss(
    deltas: tf.Tensor, boxes: tf.Tensor, anchors: tf.Tensor, config: LossConfig, coder: BoxCoder
) -> tf.Tensor:
    """Deltas [...,D], target boxes [...,5] and anchors [...,5] -> [...]."""
    errors = coder.compute_errors(deltas, boxes, anchors)
    if config.box == "smooth_l1":  # The only one that is defined on deltas, not on boxes.
        main = compute_smooth_l1(errors.centre) + compute_smooth_l1(errors.size)
    else:
        main = _call_box_loss(config.box, coder.decode(deltas, anchors), boxes)
    # KLD cannot see a square's angle, and both it and IoU are slow to stretch a square anchor: these terms do that.
    shape, angle = compute_smooth_l1(errors.elongation), compute_smooth_l1(errors.angle)
    return config.box_weight * main + config.shape_weight * shape + config.angle_weight * angle


def _compute_crowd_weights(positives: tf.Tensor, discount: float) -> tf.Tensor:
    """A class's positives in a sample [...] -> the weight of its losses there [...].

    At full weight, a hundred similar boats would dominate the gradient of two piers. The class's negatives are
    discounted too, so that its scores keep their meaning.
    """
    return (_CROWD_THRESHOLD / tf.maximum(positives, _CROWD_THRESHOLD)) ** discount


def compute_detection_losses(
    outputs: HeadOutputs, targets: AnchorTargets, anchors: tf.Tensor, config: Config, coder: BoxCoder
) -> LossSums:
    """Sum the losses of a batch, for anchors [A,5] and targets [B,P]. A box with a front has its angle toward it."""
    settings, (batch, anchor_count, classes) = config.loss, outputs.logits.shape
    valid_mask, labels = targets.labels >= 0, tf.maximum(targets.labels, 0)
    samples = tf.broadcast_to(tf.range(batch)[:, None], tf.shape(targets.anchors))
    indices = tf.stack([samples, targets.anchors, labels], -1)
    matched_logits, matched_deltas = (
        tf.gather_nd(outputs.logits, indices),
        tf.gather_nd(outputs.deltas, indices[..., :2]),
    )
    matched_anchors = tf.gather(anchors, targets.anchors)
    # The target of padding is its anchor: masking afterwards would not keep a NaN out of the gradients.
    boxes = _clip_sides(tf.where(valid_mask[..., None], targets.boxes, matched_anchors))

    iou = tf.stop_gradient(paired_iou(coder.decode(matched_deltas, matched_anchors), boxes))
    if config.assigner.method == "task_aligned":
        positive_mask, alignment_weights, quality = align(
            matched_logits, iou, targets.objects, valid_mask, config.assigner
        )
    else:
        positive_mask, alignment_weights, quality = Alignment(valid_mask, tf.cast(valid_mask, tf.float32), iou)
    members = tf.one_hot(tf.where(positive_mask, labels, -1), classes)  # [B,P,C], all zeros for the other rows
    crowds = tf.reduce_sum(members * alignment_weights[..., None], 1, keepdims=True)
    class_weights = _compute_crowd_weights(crowds, settings.crowd_discount)
    weights = tf.reduce_sum(members * class_weights, -1)

    if settings.classes == "quality":
        positive_losses, negative_weight = (
            compute_quality_focal_loss(matched_logits, quality, settings.focal_gamma),
            1.0,
        )
    else:
        positive_losses = (
            settings.focal_alpha * compute_focal_loss(matched_logits, settings.focal_gamma) * alignment_weights
        )
        negative_weight = 1 - settings.focal_alpha
    negatives = tf.tensor_scatter_nd_add(outputs.logits, indices, tf.where(positive_mask, _MASKING_LOGIT, 0.0))
    negative_weights = unpack_anchor_mask(targets, anchor_count)[..., None] * negative_weight
    if settings.crowd_discount:
        negative_weights *= class_weights

    box_losses = {BOX_LOSS: compute_box_loss(matched_deltas, boxes, matched_anchors, settings, coder)}
    if outputs.headings is not None:
        heading_weights = tf.gather([settings.heading_weight * has for has in config.data.has_heading], labels)
        heading_values = tf.gather_nd(outputs.headings, indices[..., :2])
        box_losses[HEADING_LOSS] = heading_weights * compute_heading_loss(heading_values, boxes[..., 4])
    negative_loss = sum_negative_focal_losses(negatives, negative_weights, settings.focal_gamma)
    sums = {CLASS_LOSS: tf.reduce_sum(positive_losses * weights) + negative_loss}
    sums |= {name: tf.reduce_sum(losses * weights * alignment_weights) for name, losses in box_losses.items()}
    return LossSums(sums, tf.reduce_sum(weights * alignment_weights), tf.reduce_sum(members))


def _clip_sides(boxes: tf.Tensor) -> tf.Tensor:
    sides = tf.clip_by_value(boxes[..., 2:4], _SMALLEST_SIDE, _LARGEST_SIDE)
    return tf.concat([boxes[..., :2], sides, boxes[..., 4:]], -1)
