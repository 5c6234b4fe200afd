"""The contract of a backbone, and the base class of the built-in ones."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Protocol

import tensorflow as tf

from rretina._errors import UserError
from rretina.config import Config, ModelConfig
from rretina.model.layers import Parameters, run_block
from rretina.model.registry import get_backbone

BACKBONE_PREFIX = "backbone."

type Block = Callable[..., tf.Tensor]  # (features, training) -> features
type Stage = tuple[int, Sequence[Block]]  # The output channels, and the blocks.


class Backbone(Protocol):
    channels: dict[int, int]  # By stride.

    def __call__(self, images: tf.Tensor, training: bool) -> dict[int, tf.Tensor]:
        """Normalized images [B,H,W,C] -> features [B,ceil(H/stride),ceil(W/stride),channels[stride]] by stride."""


class StagedBackbone:
    """Implements `model.stages`, `model.frozen_stages` and `train.recompute` for the stages of `build_stages`."""

    def __init__(self, parameters: Parameters, config: Config, input_channels: int) -> None:
        self.channels: dict[int, int] = {}
        self._frozen_stages, self._recompute = config.model.frozen_stages, config.train.recompute
        self._stages: list[Sequence[Block]] = []
        stages = self.build_stages(parameters, config.model, input_channels)
        for index in range(config.model.stages):
            parameters.trainable = index >= self._frozen_stages
            channels, blocks = next(stages)
            self._stages.append(blocks)
            if index:
                self.channels[2 << index] = channels

    def build_stages(self, parameters: Parameters, config: ModelConfig, input_channels: int) -> Iterator[Stage]:
        """Yield the stem, then the stages of stride 4, 8, 16 and 32. Build each only after the previous yield."""
        raise NotImplementedError

    def __call__(self, images: tf.Tensor, training: bool = False) -> dict[int, tf.Tensor]:
        x, features = images, {}
        for index, blocks in enumerate(self._stages):
            recompute = training and self._recompute and index >= self._frozen_stages
            for block in blocks:
                x = run_block(partial(block, training=training), x, recompute)
            if index:
                features[2 << index] = x
        return features


def build_backbone(parameters: Parameters, config: Config) -> Backbone:
    build = get_backbone(config.model.backbone).build
    return build(parameters.add_prefix(BACKBONE_PREFIX), config, config.input.channels)


def check_backbone(config: Config) -> None:
    """Run the backbone once. Raise UserError for a violation of the contract that would corrupt a run silently."""
    parameters, size = Parameters(0), config.input_size
    backbone, setting = build_backbone(parameters, config), f"model.backbone={config.model.backbone}"
    with tf.GradientTape() as tape:
        features = backbone(tf.zeros((1, size, size, config.input.channels)), True)
    expected = {stride: [1, -(-size // stride), -(-size // stride), n] for stride, n in backbone.channels.items()}
    actual = tf.nest.map_structure(lambda tensor: str(tensor.shape.as_list()), features)
    if actual != {stride: str(shape) for stride, shape in expected.items()}:
        raise UserError(f"{setting} returns the shapes {actual} at {size} px, but its `channels` implies {expected}.")
    registered = set(map(id, parameters.variables.values()))
    if names := [variable.name for variable in tape.watched_variables() if id(variable) not in registered]:
        raise UserError(
            f"{setting} uses the variable {names[0]}, which would be neither trained nor saved. Create every variable "
            "with `parameters`, not with tf.Variable or a Keras layer."
        )
