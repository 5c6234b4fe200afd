"""One optimizer step over all replicas: sum the gradients, divide by the normalizer, clip, and apply if finite.

With XLA, a replica launches two compiled programs, one for the gradients and one for the update, with one all-reduce
between them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from rretina.devices.selection import fastest_precision
from rretina.model.network import Network
from rretina.training.data.pipeline import TrainingBatch
from rretina.training.distributed import mask_other_replicas
from rretina.training.optimizer import Optimizer

_SIGNAL_COUNT = 3  # The interrupt flag, the stop flag and the chief's seconds.
_COUNTER_COUNT = 4  # The normalizer, the positives, the unmatched objects, and whether the batch is usable.


class StepInputs(NamedTuple):
    """This process's inputs to a step. `interrupt`, `stop` and `seconds` are all-reduced with the gradients, so that
    all workers see them at the same step.

    A step that is `ahead` was launched before the previous one ended, on the assumption that it would be applied. If it
    was not, this step changes nothing either.
    """

    learning_rate: float
    loss_scale: float = 1.0
    update_number: int = 1
    interrupt: bool = False
    stop: bool = False
    seconds: float = 0.0
    ahead: bool = False


class StepMetrics(NamedTuple):
    """The same on every worker."""

    values: dict[str, float]  # By `TrainStep.metric_names`. The losses are divided by their normalizer.
    usable: bool  # False if no anchor of the batch has any weight.
    applied: bool
    interrupt: bool
    stop: bool
    seconds: float  # The chief's.


class TrainStep:
    """`batch_spec` is the distributed batches' `element_spec`: one trace then serves every number of positives."""

    def __init__(
        self, strategy: tf.distribute.Strategy, network: Network, optimizer: Optimizer, xla: bool, batch_spec: Any
    ) -> None:
        def compile_if_xla(function: Callable[..., Any]) -> Callable[..., Any]:
            return tf.function(function, jit_compile=True, autograph=False) if xla else function

        self._strategy, self._network, self._optimizer = strategy, network, optimizer
        self._config = config = network.config
        self._precision = fastest_precision() if config.train.precision == "auto" else config.train.precision
        self.metric_names = "loss", *network.loss_names, "gradient_norm", "positives", "unmatched"
        with strategy.scope():
            # A constant would be copied to the device in each step.
            self._priors = tf.Variable(network.get_priors(config.input_size), dtype=tf.float32, trainable=False)
            self._last_applied = tf.Variable(1.0, trainable=False)
        variables = *optimizer.trained.values(), *optimizer.statistics
        scalar_count = len(network.loss_names) + _COUNTER_COUNT
        self._sum_shapes = [tf.TensorShape([scalar_count]), *(variable.shape for variable in variables)]
        self._compiled_sums, self._compiled_update = (
            compile_if_xla(self._compute_replica_sums),
            compile_if_xla(self._update),
        )
        signature = batch_spec, tf.TensorSpec([len(StepInputs._fields)])
        self.graph = tf.function(self._run_distributed, input_signature=signature, autograph=False)

    def __call__(self, batch: TrainingBatch, inputs: StepInputs) -> tf.Tensor:
        """Launch a step. `read_metrics` takes the result."""
        return self.graph(batch, tf.constant(np.array(inputs, np.float32)))

    def read_metrics(self, result: tf.Tensor) -> StepMetrics:
        """Wait for a step's result, and copy it from the device."""
        *numbers, usable, applied, interrupt, stop, seconds = result.numpy().tolist()
        values = dict(zip(self.metric_names[1:], numbers, strict=True))
        values["loss"] = sum(values[name] for name in self._network.loss_names)
        for name in self._network.loss_names:
            if "/" in name:
                values[name.partition("/")[0]] += values[name]
        return StepMetrics(values, bool(usable), bool(applied), bool(interrupt), bool(stop), seconds)

    def _run_distributed(self, batch: TrainingBatch, inputs: tf.Tensor) -> tf.Tensor:
        return self._strategy.experimental_local_results(self._strategy.run(self._run_on_replica, (batch, inputs)))[0]

    def _run_on_replica(self, batch: TrainingBatch, packed_inputs: tf.Tensor) -> tf.Tensor:
        inputs = StepInputs(*tf.unstack(packed_inputs))
        signals = tf.stack([inputs.interrupt, inputs.stop, mask_other_replicas(inputs.seconds)])
        sums = self._compiled_sums(batch, inputs.loss_scale, signals)
        if self._strategy.num_replicas_in_sync > 1:
            sums = tf.distribute.get_replica_context().all_reduce("SUM", sums)
        return self._compiled_update(sums, packed_inputs)

    def _compute_micro_batch_sums(self, batch: TrainingBatch, loss_scale: tf.Tensor) -> list[tf.Tensor]:
        """The loss sums in one tensor, then the gradients, then the batch-norm statistics."""
        network = self._network
        with tf.GradientTape() as tape:
            outputs = network(batch.image, training=True, precision=self._precision)
            losses = network.compute_losses(outputs, batch.targets, tf.convert_to_tensor(self._priors))
            loss_sums = [losses.sums[name] for name in network.loss_names]
            scaled = tf.add_n(loss_sums) * loss_scale
        variables = list(self._optimizer.trained.values())
        gradients = [
            tf.zeros(variable.shape) if gradient is None else tf.convert_to_tensor(gradient)  # It can be unconnected.
            for variable, gradient in zip(variables, tape.gradient(scaled, variables), strict=True)
        ]
        statistics = [value for norm in network.parameters.live_norms for value in norm.batch_statistics]
        usable = tf.cast(tf.reduce_any(tf.cast(batch.targets.counted, tf.bool)), tf.float32)
        counters = losses.normalizer, losses.positive_count, tf.reduce_sum(batch.unmatched), usable
        return [tf.stack([*loss_sums, *counters]), *gradients, *statistics]

    def _accumulate_sums(self, batch: TrainingBatch, loss_scale: tf.Tensor) -> list[tf.Tensor]:
        def compute_part(index: tf.Tensor | int) -> list[tf.Tensor]:
            return self._compute_micro_batch_sums(tf.nest.map_structure(lambda field: field[index], batch), loss_scale)

        def add_part(index: tf.Tensor, totals: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
            return index + 1, [total + value for total, value in zip(totals, compute_part(index), strict=True)]

        parts = self._config.train.accumulate
        if parts == 1:
            return compute_part(0)
        zeros = [tf.zeros(shape) for shape in self._sum_shapes]
        # One part at a time, or their activations would all be in memory at once.
        return tf.while_loop(lambda index, _: index < parts, add_part, (0, zeros), parallel_iterations=1)[1]

    def _compute_replica_sums(self, batch: TrainingBatch, loss_scale: tf.Tensor, signals: tf.Tensor) -> list[tf.Tensor]:
        """All that the replicas add up. Several replicas exchange it as one flat tensor."""
        sums = [signals, *self._accumulate_sums(batch, loss_scale)]
        if self._strategy.num_replicas_in_sync == 1:
            return sums
        return [tf.concat([tf.reshape(value, [-1]) for value in sums], 0)]

    def _unflatten(self, sums: list[tf.Tensor]) -> list[tf.Tensor]:
        if self._strategy.num_replicas_in_sync == 1:
            return sums
        shapes = [tf.TensorShape([_SIGNAL_COUNT]), *self._sum_shapes]
        pieces = tf.split(sums[0], [shape.num_elements() for shape in shapes])
        return [tf.reshape(piece, shape) for piece, shape in zip(pieces, shapes, strict=True)]

    def _update(self, totals: list[tf.Tensor], packed_inputs: tf.Tensor) -> tf.Tensor:
        inputs, settings = StepInputs(*tf.unstack(packed_inputs)), self._config.train
        signals, sums, *rest = self._unflatten(totals)
        trained_count = len(self._optimizer.trained)
        gradients, statistics = rest[:trained_count], rest[trained_count:]
        *loss_sums, normalizer, positives, unmatched, usable = tf.unstack(sums)

        inverse_normalizer = 1 / tf.maximum(normalizer, 1.0)
        unscale = inverse_normalizer / inputs.loss_scale
        norm = tf.linalg.global_norm(gradients) * unscale
        finite = tf.math.is_finite(tf.add_n([*loss_sums, norm, *map(tf.reduce_sum, statistics)]))
        is_assumption_valid = (inputs.ahead == 0) | (self._last_applied > 0)

        def apply() -> tf.Tensor:
            factor = unscale / tf.maximum(norm / settings.clip_norm, 1.0)
            means = [total / (self._strategy.num_replicas_in_sync * settings.accumulate) for total in statistics]
            self._optimizer.apply([g * factor for g in gradients], means, inputs.learning_rate, inputs.update_number)
            return tf.constant(1.0)

        applied = tf.cond(finite & (usable > 0) & is_assumption_valid, apply, lambda: tf.constant(0.0))
        tf.raw_ops.AssignVariableOp(resource=self._last_applied.handle, value=applied)
        losses = [total * inverse_normalizer for total in loss_sums]
        return tf.stack([*losses, norm, positives, unmatched, usable, applied, *tf.unstack(signals)])
