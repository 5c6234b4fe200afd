"""Building blocks on stock TensorFlow ops. Each computes in the dtype of its input; variables stay float32."""

import copy
import functools
import math
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import tensorflow as tf

from rretina._errors import UserError

NORM_EPSILON = 1e-5  # PyTorch's, which the ImageNet weights were trained with.
_GROUPS = 32
_MIN_GROUP_CHANNELS = 4
_AVX512_LANES = 16
_NORMS = "none", "frozen", "batch", "group", "layer"


def fusable[F: Callable[..., tf.Tensor]](function: F) -> F:
    """Record the call on its traced result, so that an export can write one ONNX op for the whole call."""

    @functools.wraps(function)
    def call(*arguments: Any) -> tf.Tensor:
        result = function(*arguments)
        if tf.is_symbolic_tensor(result):
            result.fusable_call = (call, arguments)
        return result

    return cast(F, call)


class Parameters:
    """Creates a network's variables and indexes them by name. An initial value depends only on the seed and the name.

    With `stored` weights, each variable takes its stored value. A config that needs more than they hold is rejected
    before it allocates memory.
    """

    def __init__(self, seed: int, stored: Mapping[str, np.ndarray] | None = None) -> None:
        self.seed, self.prefix = seed, ""
        self.trainable = True  # Applies to the variables that are created next.
        self.variables: dict[str, tf.Variable] = {}
        self.live_norms: list[BatchNorm] = []
        self.following_norms: dict[str, tuple[str, float]] = {}  # A kernel's name -> its norm's name and epsilon.
        self._stored = None if stored is None else dict(stored)

    def add_prefix(self, prefix: str) -> Parameters:
        """A view of the same variables that prepends `prefix` to new names, and has its own `trainable` flag."""
        view = copy.copy(self)
        view.prefix += prefix
        return view

    def add_normal(self, name: str, shape: tuple[int, ...], std: float) -> tf.Variable:
        random = np.random.default_rng([self.seed, zlib.crc32((self.prefix + name).encode())])
        return self._add(name, tuple(shape), lambda: random.standard_normal(shape, np.float32) * std, True)

    def add_constant(self, name: str, channels: int, value: float, trainable: bool = True) -> tf.Variable:
        return self._add(name, (channels,), lambda: np.full(channels, value), trainable)

    def add_conv(self, name: str, inputs: int, outputs: int, size: int, stride: int = 1, **options: Any) -> Conv:
        """A `Conv`, for users' backbones, which import nothing internal."""
        return Conv(self, name, inputs, outputs, size, stride, **options)

    def _add(
        self, name: str, shape: tuple[int, ...], initialize: Callable[[], np.ndarray], trainable: bool
    ) -> tf.Variable:
        name = self.prefix + name
        if name in self.variables:
            raise UserError(f"The variable name {name} is used twice. Each variable needs its own.")
        value = initialize() if self._stored is None else self._stored.pop(name, None)
        if value is None or value.shape != shape:
            actual = "is missing" if value is None else f"has {list(value.shape)}"
            raise UserError(f"The tensor {name} should have the shape {list(shape)}, but {actual}.")
        self.variables[name] = tf.Variable(value.astype(np.float32), trainable=trainable and self.trainable, name=name)
        return self.variables[name]


class BatchNorm:
    """A frozen one is folded into its convolution. A live one leaves the update of its moving averages to the training
    step, which must be able to discard a non-finite batch. It must be called once in each forward pass."""

    def __init__(
        self, parameters: Parameters, name: str, channels: int, live: bool, gain: float, epsilon: float = NORM_EPSILON
    ) -> None:
        self.live, self.epsilon = live and parameters.trainable, epsilon
        self.scale = parameters.add_constant(f"{name}.weight", channels, gain, self.live)
        self.offset = parameters.add_constant(f"{name}.bias", channels, 0.0, self.live)
        self.mean = parameters.add_constant(f"{name}.running_mean", channels, 0.0, False)
        self.variance = parameters.add_constant(f"{name}.running_var", channels, 1.0, False)
        self.batch_statistics: tuple[tf.Tensor, ...] = ()
        if self.live:
            parameters.live_norms.append(self)

    def fold_statistics(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The scale [C] and offset [C] that are equivalent to the stored statistics."""
        scale = self.scale * tf.math.rsqrt(self.variance + self.epsilon)
        return scale, self.offset - self.mean * scale

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        y, mean, variance = tf.compat.v1.nn.fused_batch_norm(x, self.scale, self.offset, epsilon=self.epsilon)
        self.batch_statistics = mean, variance
        return y


class GroupNorm:
    def __init__(
        self, parameters: Parameters, name: str, channels: int, gain: float = 1.0, epsilon: float = NORM_EPSILON
    ) -> None:
        self.epsilon = epsilon
        max_groups = max(1, min(_GROUPS, channels // _MIN_GROUP_CHANNELS))
        self.groups = next(groups for groups in range(max_groups, 0, -1) if channels % groups == 0)
        self.scale = parameters.add_constant(f"{name}.weight", channels, gain)
        self.offset = parameters.add_constant(f"{name}.bias", channels, 0.0)

    def _compute_group_mean(self, x: tf.Tensor) -> tf.Tensor:
        """[B,H,W,C] -> [B,1,1,C]. Reducing over space first keeps the large tensor's channels contiguous."""
        channels = x.shape[-1]
        size = channels // self.groups
        means = tf.reduce_mean(tf.reshape(tf.reduce_mean(x, (1, 2)), (-1, self.groups, size)), -1, keepdims=True)
        return tf.reshape(tf.tile(means, (1, 1, size)), (-1, 1, 1, channels))

    @fusable
    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        values = tf.cast(x, tf.float32)
        centred = values - self._compute_group_mean(values)
        scale = self.scale * tf.math.rsqrt(self._compute_group_mean(tf.square(centred)) + self.epsilon)
        return tf.cast(tf.nn.bias_add(centred * scale, self.offset), x.dtype)


class LayerNorm:
    """Over the channels of each cell, as in ConvNeXt. Unlike with group norm, the rest of the tile has no effect."""

    def __init__(
        self, parameters: Parameters, name: str, channels: int, gain: float = 1.0, epsilon: float = NORM_EPSILON
    ) -> None:
        self.epsilon = epsilon
        self.scale = parameters.add_constant(f"{name}.weight", channels, gain)
        self.offset = parameters.add_constant(f"{name}.bias", channels, 0.0)

    @fusable
    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        values = tf.cast(x, tf.float32)
        centred = values - tf.reduce_mean(values, -1, keepdims=True)
        normalized = centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + self.epsilon)
        return tf.cast(tf.nn.bias_add(normalized * self.scale, self.offset), x.dtype)


class Conv:
    """A convolution followed by a norm ("frozen", "batch", "group" or "layer"), or by a bias if `norm` is "none".

    An odd `size` is padded on all sides, as in PyTorch. An even one is padded at the bottom and right only, so a
    patchifying layer equals PyTorch's on whole patches, and keeps a partial last one.
    With `shared_kernel`, it reuses that variable, and creates only its norm or bias.
    """

    def __init__(
        self,
        parameters: Parameters,
        name: str,
        inputs: int,
        outputs: int,
        size: int,
        stride: int = 1,
        *,
        norm: str = "none",
        norm_name: str | None = None,
        epsilon: float = NORM_EPSILON,
        depthwise: bool = False,
        shared_kernel: tf.Variable | None = None,
        std: float | None = None,
        gain: float = 1.0,
        bias: float = 0.0,
    ) -> None:
        if norm not in _NORMS:
            raise UserError(f"The norm of {name} must be one of {', '.join(_NORMS)}, but is {norm!r}.")
        self.size, self.stride, self.depthwise = size, stride, depthwise
        shape = (size, size, inputs, 1 if depthwise else outputs)
        std = std or math.sqrt(1 / (size * size * (1 if depthwise else inputs)))
        self.kernel = parameters.add_normal(f"{name}.weight", shape, std) if shared_kernel is None else shared_kernel
        self.norm: BatchNorm | GroupNorm | LayerNorm | None = None
        if norm == "none":
            self.bias = parameters.add_constant(f"{name}.bias", outputs, bias)
            return
        norm_name = norm_name or f"{name}.norm"
        parameters.following_norms[f"{parameters.prefix}{name}.weight"] = parameters.prefix + norm_name, epsilon
        if norm in ("group", "layer"):
            self.norm = (GroupNorm if norm == "group" else LayerNorm)(parameters, norm_name, outputs, gain, epsilon)
        else:
            self.norm = BatchNorm(parameters, norm_name, outputs, norm == "batch", gain, epsilon)

    def _convolve(self, x: tf.Tensor, kernel: tf.Tensor, training: bool) -> tf.Tensor:
        kernel, padding = tf.cast(kernel, x.dtype), "SAME"
        if training and self.size == 1 and self.stride > 1 and x.shape[-1] < _AVX512_LANES:
            # With so few channels, oneDNN's gradient of a strided 1 x 1 convolution writes outside its buffer.
            return tf.nn.conv2d(x[:, :: self.stride, :: self.stride], kernel, 1, padding)
        if self.size % 2 == 0:
            x, padding = tf.pad(x, ((0, 0), (0, self.size - 1), (0, self.size - 1), (0, 0))), "VALID"
        elif self.stride > 1 and self.size > 1:  # Here "SAME" would pad one side only.
            x, padding = pad_symmetrically(x, self.size // 2), "VALID"
        convolve = tf.nn.depthwise_conv2d if self.depthwise else tf.nn.conv2d
        return convolve(x, kernel, (1, self.stride, self.stride, 1), padding)

    def __call__(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        """[B,H,W,inputs] -> [B,ceil(H/stride),ceil(W/stride),outputs]."""
        if self.norm is None:
            kernel, bias = self.kernel, self.bias
        elif not isinstance(self.norm, BatchNorm) or (self.norm.live and training):
            return self.norm(self._convolve(x, self.kernel, training))
        else:
            scale, bias = self.norm.fold_statistics()
            kernel = self.kernel * (scale[:, None] if self.depthwise else scale)
        return tf.nn.bias_add(self._convolve(x, kernel, training), tf.cast(bias, x.dtype))


@fusable
def normalize(images: tf.Tensor, mean: Sequence[float], std: Sequence[float]) -> tf.Tensor:
    """uint8 [B,H,W,C] -> float32, as the weights expect."""
    return tf.nn.bias_add(tf.cast(images, tf.float32), -np.array(mean, np.float32)) * (1 / np.array(std, np.float32))


@fusable
def upsample(coarse: tf.Tensor, fine: tf.Tensor) -> tf.Tensor:
    """Repeat each cell 2 x 2, to the size of `fine`. Unlike a resize, this stays aligned at odd sizes and runs in
    every dtype."""
    doubled = tf.nn.depth_to_space(tf.concat([coarse] * 4, -1), 2)
    return doubled[:, : fine.shape[1] or tf.shape(fine)[1], : fine.shape[2] or tf.shape(fine)[2]]


@fusable
def gelu(x: tf.Tensor) -> tf.Tensor:
    """The exact form, as in PyTorch."""
    return tf.nn.gelu(x)


@fusable
def flatten_cells(x: tf.Tensor, value_count: int) -> tf.Tensor:
    """[B,H,W,N * value_count] -> [B,H * W * N,value_count]."""
    return tf.reshape(x, (x.shape[0] or tf.shape(x)[0], -1, value_count))


def concatenate_levels(levels: Iterable[tf.Tensor], value_count: int) -> tf.Tensor:
    """An output layer's levels [B,H,W,N * value_count], finest first -> float32 [B,A,value_count]."""
    return tf.cast(tf.concat([flatten_cells(x, value_count) for x in levels], 1), tf.float32)


def pad_symmetrically(x: tf.Tensor, margin: int) -> tf.Tensor:
    return tf.pad(x, ((0, 0), (margin, margin), (margin, margin), (0, 0)))


def run_block(block: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor, recompute: bool) -> tf.Tensor:
    """With `recompute`, the block's inner activations are freed, and recomputed in the backward pass."""
    return tf.recompute_grad(block)(x) if recompute else block(x)
