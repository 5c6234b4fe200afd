"""A model for one tile, from pixels to final boxes, in stock ops: as a SavedModel or as ONNX."""

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING

import tensorflow as tf

from rretina.config import Config
from rretina.geometry import portable
from rretina.inference.runtimes.candidates import score_to_logit, select_candidates
from rretina.model.network import Network

if TYPE_CHECKING:
    import onnx


def _signature(config: Config) -> list[tf.TensorSpec]:
    return [tf.TensorSpec([1, config.data.tile_size, config.data.tile_size, config.input.channels], tf.uint8, "tile")]


def _detect_function(network: Network, config: Config) -> tf.types.experimental.PolymorphicFunction:
    size, settings = config.data.tile_size, config.predict
    priors = network.get_priors(size)

    def detect(tile: tf.Tensor) -> dict[str, tf.Tensor]:
        """uint8 [1,S,S,C] -> boxes [N,5], scores [N], labels [N] and any headings [N], best first."""
        outputs = network(tile, training=False)
        batch, valid_mask = select_candidates(
            network, outputs, tf.constant(priors), score_to_logit(settings.score), settings
        )
        count = tf.reduce_sum(tf.cast(valid_mask, tf.int32))
        detections = {name: values[0, :count] for name, values in batch.items()}
        if settings.clip_centres:
            boxes = detections["boxes"]
            detections["boxes"] = tf.concat([tf.clip_by_value(boxes[:, :2], 0, size - 1), boxes[:, 2:]], axis=1)
        if "headings" in detections:
            detections["headings"] += tf.gather(
                [0.0 if has else math.nan for has in config.data.has_heading], detections["labels"]
            )
        kept = portable.nms(detections["boxes"], detections["scores"], settings.nms_iou, detections["labels"])
        return {name: tf.gather(values, kept) for name, values in detections.items()}

    return tf.function(detect, input_signature=_signature(config), autograph=False)


def write_saved_model(network: Network, config: Config, directory: Path) -> None:
    module = tf.Module()
    module.network, module.detect = network, _detect_function(network, config)
    try:
        tf.saved_model.save(module, os.fspath(directory), signatures=module.detect)
    except tf.errors.OpError as error:
        # The system's own words come last, after the op and TensorFlow's temporary file.
        raise OSError(error.message.rpartition("; ")[2].partition(" [Op:")[0].strip()) from None


def tile_graph(network: Network, config: Config) -> onnx.ModelProto:
    from rretina.inference.export.translate import convert_function

    return convert_function(_detect_function(network, config), _signature(config))
