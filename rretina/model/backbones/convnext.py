"""ConvNeXt-T (Liu et al., 2022), with timm's tensor names."""

from collections.abc import Iterator
from functools import partial

import tensorflow as tf

from rretina.config import Config, ModelConfig
from rretina.model.backbone import Block, Stage, StagedBackbone
from rretina.model.layers import Conv, LayerNorm, Parameters, gelu
from rretina.model.registry import register_backbone

_STAGES = (96, 3), (192, 3), (384, 9), (768, 3)  # Each is (channels, block count).
_EXPANSION = 4
_EPSILON = 1e-6
_INITIAL_LAYER_SCALE = 1e-6


class _ResidualBlock:
    def __init__(self, parameters: Parameters, name: str, channels: int) -> None:
        self._depthwise = Conv(parameters, f"{name}.conv_dw", channels, channels, 7, depthwise=True)
        self._norm = LayerNorm(parameters, f"{name}.norm", channels, epsilon=_EPSILON)
        self._expand = Conv(parameters, f"{name}.mlp.fc1", channels, _EXPANSION * channels, 1)
        self._project = Conv(parameters, f"{name}.mlp.fc2", _EXPANSION * channels, channels, 1)
        self._scale = parameters.add_constant(f"{name}.gamma", channels, _INITIAL_LAYER_SCALE)

    def __call__(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        residual = self._project(gelu(self._expand(self._norm(self._depthwise(x)))))
        return x + residual * tf.cast(self._scale, x.dtype)


class _OutputNorm(LayerNorm):
    """It has no variables: the 1 x 1 convolution that follows it can learn any scale and offset."""

    def __init__(self, channels: int) -> None:
        self.epsilon, self.scale, self.offset = _EPSILON, tf.ones(channels), tf.zeros(channels)


def _run_in_sequence(first: Block, second: Block, x: tf.Tensor, training: bool) -> tf.Tensor:
    return second(first(x))


@register_backbone("convnext_tiny", weights="timm/convnext_tiny.fb_in22k", ignored_prefixes=["head."])
class ConvNeXt(StagedBackbone):
    """It has no batch norm, so `model.backbone_norm` has no effect."""

    def __init__(self, parameters: Parameters, config: Config, input_channels: int) -> None:
        super().__init__(parameters, config, input_channels)
        self._output_norms = {stride: _OutputNorm(channels) for stride, channels in self.channels.items()}

    def build_stages(self, parameters: Parameters, config: ModelConfig, input_channels: int) -> Iterator[Stage]:
        inputs = config.scale_channels(_STAGES[0][0])
        conv = Conv(parameters, "stem.0", input_channels, inputs, 4, 4)
        yield inputs, [partial(_run_in_sequence, conv, LayerNorm(parameters, "stem.1", inputs, epsilon=_EPSILON))]
        for index, (channels, block_count) in enumerate(_STAGES):
            name, outputs = f"stages.{index}", config.scale_channels(channels)
            blocks: list[Block] = []
            if index:  # The stem already has the first stage's stride.
                norm = LayerNorm(parameters, f"{name}.downsample.0", inputs, epsilon=_EPSILON)
                conv = Conv(parameters, f"{name}.downsample.1", inputs, outputs, 2, 2)
                blocks.append(partial(_run_in_sequence, norm, conv))
            blocks += [_ResidualBlock(parameters, f"{name}.blocks.{number}", outputs) for number in range(block_count)]
            yield outputs, blocks
            inputs = outputs

    def __call__(self, images: tf.Tensor, training: bool = False) -> dict[int, tf.Tensor]:
        """timm's features, normalized over the channels. Unnormalized, stride 16 is ten times as large as stride 32."""
        return {stride: self._output_norms[stride](x) for stride, x in super().__call__(images, training).items()}
