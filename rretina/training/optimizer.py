"""AdamW and SGD as PyTorch defines them, and Muon, with an EMA of the weights.

Every replica gets the same summed gradients and updates its own copy with TensorFlow's fused kernels. That needs no
merge between replicas, so a whole update fits in one `tf.cond`, and a bad step can leave every variable untouched.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from rretina.config import TrainConfig
from rretina.model.backbone import BACKBONE_PREFIX
from rretina.model.head import OUTPUT_LAYERS
from rretina.model.network import Network
from rretina.training import muon

_MOMENTUM, _SECOND_MOMENTUM, _EPSILON = 0.9, 0.999, 1e-8
_STATISTICS_RATE = 0.1
_EMA_WARMUP = 10


def _move_toward(variable: tf.Variable, target: tf.Tensor, rate: tf.Tensor | float) -> None:
    tf.raw_ops.ResourceApplyGradientDescent(var=variable.handle, alpha=rate, delta=variable - target)


def _is_muon_kernel(name: str, variable: tf.Variable) -> bool:
    """The kernels between two layers, except depthwise ones. In an output layer, each row has a scale of its own."""
    return variable.shape.rank in (2, 4) and variable.shape[-1] > 1 and not name.startswith(OUTPUT_LAYERS)


def select_ema_weights(snapshot: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The model in an optimizer's snapshot: the moving averages, and the weights that are frozen."""
    names = [name.removeprefix("weights/") for name in snapshot if name.startswith("weights/")]
    return {name: snapshot.get(f"ema/{name}", snapshot[f"weights/{name}"]) for name in names}


class Optimizer:
    def __init__(self, network: Network, config: TrainConfig) -> None:
        self._config = config
        self._weights = weights = network.parameters.variables
        self.trained = {name: variable for name, variable in weights.items() if variable.trainable}
        self.statistics = [
            variable for norm in network.parameters.live_norms for variable in (norm.mean, norm.variance)
        ]
        updated_ids = {id(variable) for variable in (*self.trained.values(), *self.statistics)}

        def create_slots(names: Sequence[str]) -> dict[str, tf.Variable]:
            return {name: tf.Variable(tf.zeros(weights[name].shape), trainable=False) for name in names}

        self._first = create_slots(list(self.trained))
        self._muon = {
            name for name, value in self.trained.items() if config.optimizer == "muon" and _is_muon_kernel(name, value)
        }
        self._second = create_slots(
            [name for name in self.trained if config.optimizer != "sgd" and name not in self._muon]
        )
        self._ema = create_slots([name for name, variable in weights.items() if id(variable) in updated_ids])

    @property
    def state(self) -> dict[str, tf.Variable]:
        """Everything that a checkpoint holds, by name."""
        groups = {"weights": self._weights, "first": self._first, "second": self._second, "ema": self._ema}
        return {f"{group}/{name}": variable for group, members in groups.items() for name, variable in members.items()}

    def initialize_ema(self) -> None:
        for name, average in self._ema.items():
            average.assign(self._weights[name])

    def take_snapshot(self) -> dict[str, np.ndarray]:
        """A copy of `state` in the host's memory."""
        return {name: variable.numpy() for name, variable in self.state.items()}

    def get_ema_weights(self) -> dict[str, np.ndarray]:
        """A copy of the model: the moving averages, and the weights that are frozen."""
        return {name: variable.numpy() for name, variable in (self._weights | self._ema).items()}

    def apply(
        self, gradients: Sequence[tf.Tensor], statistics: Sequence[tf.Tensor], rate: tf.Tensor, count: tf.Tensor
    ) -> None:
        """Make update number `count`, from 1, on this replica. The lists go with `trained` and `statistics`."""
        config = self._config
        first_power, second_power = _MOMENTUM**count, _SECOND_MOMENTUM**count
        for (name, variable), gradient in zip(self.trained.items(), gradients, strict=True):
            variable_rate = rate * config.backbone_rate if name.startswith(BACKBONE_PREFIX) else rate
            decay = config.weight_decay if variable.shape.rank > 1 else 0  # Kernels only.
            common = {"var": variable.handle, "lr": variable_rate}
            if config.optimizer == "sgd":
                decayed = gradient + decay * variable if decay else gradient
                tf.raw_ops.ResourceApplyMomentum(
                    **common, accum=self._first[name].handle, grad=decayed, momentum=_MOMENTUM
                )
                continue
            if decay:
                tf.raw_ops.AssignSubVariableOp(resource=variable.handle, value=variable_rate * decay * variable)
            if name in self._muon:
                momentum = muon.MOMENTUM * self._first[name] + gradient
                tf.raw_ops.AssignVariableOp(resource=self._first[name].handle, value=momentum)
                dtype = tf.bfloat16 if config.precision == "bfloat16" else tf.float32
                update = muon.orthogonalize(gradient + muon.MOMENTUM * momentum, dtype)
                tf.raw_ops.ResourceApplyGradientDescent(var=variable.handle, alpha=variable_rate, delta=update)
                continue
            tf.raw_ops.ResourceApplyAdam(
                **common,
                m=self._first[name].handle,
                v=self._second[name].handle,
                beta1_power=first_power,
                beta2_power=second_power,
                beta1=_MOMENTUM,
                beta2=_SECOND_MOMENTUM,
                epsilon=_EPSILON * tf.sqrt(1 - second_power),
                grad=gradient,
            )
        for variable, value in zip(self.statistics, statistics, strict=True):
            _move_toward(variable, value, _STATISTICS_RATE)
        # Early on the average is short, or the initial weights would dominate it for thousands of steps.
        ema_rate = tf.maximum(1 - config.ema_decay, _EMA_WARMUP / (count + _EMA_WARMUP - 1))
        for name, average in self._ema.items():
            _move_toward(average, self._weights[name], ema_rate)
