"""ResNet (He et al., 2016), with timm's tensor names."""

from collections.abc import Iterator, Sequence
from functools import partial

import tensorflow as tf

from rretina.config import ModelConfig
from rretina.model.backbone import Stage, StagedBackbone
from rretina.model.backbones.resnet_layout import RESNETS, ConvLayout, get_resnet_layout
from rretina.model.layers import Conv, Parameters, pad_symmetrically
from rretina.model.registry import register_backbone

# A small scale in its last norm starts each block near the identity, which stabilizes training from scratch.
_LAST_GAIN = 0.2


def _run_stem(conv: Conv, x: tf.Tensor, training: bool) -> tf.Tensor:
    return tf.nn.max_pool2d(pad_symmetrically(tf.nn.relu(conv(x, training)), 1), 3, 2, "VALID")


def _run_residual_block(convs: Sequence[Conv], shortcut: Conv | None, x: tf.Tensor, training: bool) -> tf.Tensor:
    y = x
    for conv in convs[:-1]:
        y = tf.nn.relu(conv(y, training))
    return tf.nn.relu(convs[-1](y, training) + (shortcut(x, training) if shortcut else x))


class ResNet(StagedBackbone):
    def build_stages(self, parameters: Parameters, config: ModelConfig, input_channels: int) -> Iterator[Stage]:
        def build_conv(layout: ConvLayout, gain: float = 1.0) -> Conv:
            name, norm_name, *shape = layout
            return Conv(parameters, name, *shape, norm=config.backbone_norm, norm_name=norm_name, gain=gain)

        stem, stages = get_resnet_layout(config, input_channels)
        yield stem.outputs, [partial(_run_stem, build_conv(stem))]
        for stage in stages:
            blocks = []
            for (*hidden, last), shortcut in stage:
                convs = [*map(build_conv, hidden), build_conv(last, _LAST_GAIN)]
                blocks.append(partial(_run_residual_block, convs, build_conv(shortcut) if shortcut else None))
            yield last.outputs, blocks


for _name in RESNETS:
    register_backbone(_name, weights=f"timm/{_name}.a1_in1k", ignored_prefixes=["fc."])(ResNet)
