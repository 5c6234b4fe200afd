"""MobileNetV2 (Sandler et al., 2018), with timm's tensor names."""

from collections.abc import Iterator, Sequence
from functools import partial

import tensorflow as tf

from rretina.config import ModelConfig
from rretina.model.backbone import Block, Stage, StagedBackbone
from rretina.model.layers import Conv, Parameters
from rretina.model.registry import register_backbone

# For each stage, its groups of (timm's index, channels, block count). The first block of a stage has stride 2.
_STAGES = (((1, 24, 2),), ((2, 32, 3),), ((3, 64, 4), (4, 96, 3)), ((5, 160, 3), (6, 320, 1)))
_EXPANSION = 6


def _run_block(convs: Sequence[Conv], residual: bool, x: tf.Tensor, training: bool) -> tf.Tensor:
    y = x
    for conv in convs[:-1]:
        y = tf.nn.relu6(conv(y, training))
    y = convs[-1](y, training)
    return y + x if residual else y


@register_backbone(
    "mobilenetv2", weights="timm/mobilenetv2_100.ra_in1k", ignored_prefixes=["classifier.", "conv_head.", "bn2."]
)
class MobileNetV2(StagedBackbone):
    def build_stages(self, parameters: Parameters, config: ModelConfig, input_channels: int) -> Iterator[Stage]:
        build_conv = partial(Conv, parameters, norm=config.backbone_norm)
        inner, inputs = config.scale_channels(32), config.scale_channels(16)
        convs = [
            build_conv("conv_stem", input_channels, inner, 3, 2, norm_name="bn1"),
            build_conv("blocks.0.0.conv_dw", inner, inner, 3, norm_name="blocks.0.0.bn1", depthwise=True),
            build_conv("blocks.0.0.conv_pw", inner, inputs, 1, norm_name="blocks.0.0.bn2"),
        ]
        yield inputs, [partial(_run_block, convs, False)]
        for groups in _STAGES:
            blocks: list[Block] = []
            for group, channels, depth in groups:
                for index in range(depth):
                    name, stride = f"blocks.{group}.{index}", 1 if blocks else 2
                    inner, outputs = inputs * _EXPANSION, config.scale_channels(channels)
                    convs = [
                        build_conv(f"{name}.conv_pw", inputs, inner, 1, norm_name=f"{name}.bn1"),
                        build_conv(f"{name}.conv_dw", inner, inner, 3, stride, norm_name=f"{name}.bn2", depthwise=True),
                        build_conv(f"{name}.conv_pwl", inner, outputs, 1, norm_name=f"{name}.bn3"),
                    ]
                    blocks.append(partial(_run_block, convs, index > 0))
                    inputs = outputs
            yield inputs, blocks
