"""The input pipeline: threads decode and augment, and the anchor-target layer runs beside them in the graph."""

from typing import NamedTuple

import cv2
import numpy as np
import tensorflow as tf

from rretina._cpus import get_cpu_count
from rretina.config import Config
from rretina.targets.assigner import TargetAssigner
from rretina.targets.rules import PADDING_LABEL
from rretina.targets.sparse import AnchorTargets, make_sparse_targets
from rretina.training.data.sampling import Sampler

_MAX_THREADS = 32
_SAMPLES_IN_CALL = 8  # Each call into Python costs GIL time of its own.
# XLA compiles the step for each number of positives, on each replica, and all replicas wait for each compilation. The
# first length holds every anchor of an 800 px tile with one anchor a cell, and costs little beside the network.
_XLA_LENGTHS = tuple(16_384 * 8**power for power in range(5))


class TrainingBatch(NamedTuple):
    """The shapes are those of one sample. A batch has [accumulate, micro-batch] in front of each."""

    image: tf.Tensor  # uint8 [S,S,C]
    targets: AnchorTargets
    unmatched: tf.Tensor  # float32 []: the objects that no anchor learns


_PADDING = TrainingBatch(np.uint8(0), AnchorTargets(0, PADDING_LABEL, 0.0, 0, np.uint8(0)), 0.0)


def make_sample(
    assigner: TargetAssigner, image: tf.Tensor, boxes: tf.Tensor, labels: tf.Tensor, ignore: tf.Tensor
) -> TrainingBatch:
    """Match the objects (boxes [N,5], labels [N], ignore [N]) with the anchors."""
    matches, invalid, unmatched = assigner.in_graph(boxes, labels, ignore)
    return TrainingBatch(image, make_sparse_targets(matches, boxes, labels), tf.cast(unmatched + invalid, tf.float32))


def load_samples(indices: tf.data.Dataset, sampler: Sampler, assigner: TargetAssigner, threads: int) -> tf.data.Dataset:
    """The example of each index, in order."""

    def read(indices: tf.Tensor) -> tuple[tf.Tensor, ...]:
        dtypes = tf.uint8, tf.bool, tf.int32, tf.float32, tf.int32, tf.bool
        shapes = (None, *sampler.image_shape), [None], [None], (None, 5), [None], [None]
        values = tf.numpy_function(lambda group: sampler.samples(group.tolist()), [indices], dtypes, stateful=False)
        return tuple(map(tf.ensure_shape, values, shapes, strict=False))

    def split_group(images: tf.Tensor, readable: tf.Tensor, counts: tf.Tensor, *objects: tf.Tensor) -> tf.data.Dataset:
        ends = tf.cumsum(counts)
        rows = tf.data.Dataset.from_tensor_slices((images, readable, ends - counts, ends))
        return rows.map(lambda image, readable, start, end: (readable, image, *(field[start:end] for field in objects)))

    def assign(readable: tf.Tensor, *sample: tf.Tensor) -> TrainingBatch:
        example = make_sample(assigner, *sample)
        counted = example.targets.counted * tf.cast(readable, tf.uint8)
        return example._replace(targets=example.targets._replace(counted=counted))

    without_autograph = tf.autograph.experimental.do_not_convert
    groups = indices.batch(_SAMPLES_IN_CALL).map(
        without_autograph(read), num_parallel_calls=threads, deterministic=True
    )
    return groups.flat_map(without_autograph(split_group)).map(
        without_autograph(assign), num_parallel_calls=threads, deterministic=True
    )


def pad_positives(batch: TrainingBatch, anchor_count: int) -> TrainingBatch:
    """Pad the positives [accumulate, micro-batch, P] to the next of `_XLA_LENGTHS`, or at most to `anchor_count`."""
    targets, lengths = batch.targets, tf.minimum(_XLA_LENGTHS, anchor_count)
    count = tf.shape(targets.anchors)[2]
    padding = lengths[tf.reduce_sum(tf.cast(lengths < count, tf.int32))] - count

    def pad(name: str) -> tf.Tensor:
        field = getattr(targets, name)
        widths = [(0, 0), (0, 0), (0, padding), (0, 0)][: field.shape.rank]
        padded = tf.pad(field, widths, constant_values=getattr(_PADDING.targets, name))
        return tf.ensure_shape(padded, field.shape)

    return batch._replace(targets=targets._replace(**{name: pad(name) for name in targets._fields[:-1]}))


def make_batches(
    sampler: Sampler,
    assigner: TargetAssigner,
    config: Config,
    first_step: int,
    xla: bool,
    context: tf.distribute.InputContext,
) -> tf.data.Dataset:
    """This worker's samples from `first_step` on, without end: a batch for each of its replicas in turn."""
    total, accumulate = config.train.batch_size, config.train.accumulate
    per_worker = total // context.num_input_pipelines
    micro_batch = total // context.num_replicas_in_sync // accumulate
    first = first_step * total + context.input_pipeline_id * per_worker
    cv2.setNumThreads(1)  # Samples already run side by side.
    threads = min(get_cpu_count(), _MAX_THREADS)

    @tf.autograph.experimental.do_not_convert
    def index(count: tf.Tensor) -> tf.Tensor:
        return first + count // per_worker * total + count % per_worker

    dataset = load_samples(tf.data.Dataset.counter().map(index), sampler, assigner, threads)
    dataset = dataset.padded_batch(micro_batch, padding_values=_PADDING, drop_remainder=True)
    dataset = dataset.padded_batch(accumulate, padding_values=_PADDING, drop_remainder=True)
    if xla:
        anchor_count = len(assigner.anchors)
        dataset = dataset.map(
            tf.autograph.experimental.do_not_convert(lambda batch: pad_positives(batch, anchor_count))
        )
    options = tf.data.Options()
    options.autotune.enabled = False  # It would grow the buffers to half of the machine's memory.
    return dataset.prefetch(2 * context.num_replicas_in_sync // context.num_input_pipelines).with_options(options)
