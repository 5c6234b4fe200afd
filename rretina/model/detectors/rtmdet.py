"""RTMDet-R (Lyu et al., 2022): a top-down and a bottom-up path of CSP layers, and towers with a norm for each level."""

from collections.abc import Mapping
from functools import partial
from itertools import pairwise

import tensorflow as tf

from rretina._errors import UserError
from rretina.config import Config, ModelConfig
from rretina.model.backbone import Block
from rretina.model.backbones.cspnext import CSPLayer, build_unit, make_activated_block
from rretina.model.coders import CODERS
from rretina.model.head import BOX_OUTPUT, CLASS_BIAS, CLASS_OUTPUT, HEADING_OUTPUT, HeadOutputs
from rretina.model.heading import HEADING_VALUES
from rretina.model.layers import Conv, Parameters, concatenate_levels, run_block, upsample
from rretina.model.network import Network

_MASKING_LOGIT = -1e4


class PAFPN:
    """`channels` is the backbone's for each level, finest first."""

    def __init__(self, parameters: Parameters, config: ModelConfig, channels: list[int]) -> None:
        build = partial(build_unit, parameters, config.backbone_norm)

        def build_layer(name: str, inputs: int, outputs: int) -> Block:
            return CSPLayer(parameters.add_prefix(f"{name}."), config.backbone_norm, inputs, outputs, config.fpn_depth)

        self._top_down = [
            (build(f"reduce_layers.{n}", coarse, fine, 1), build_layer(f"top_down_blocks.{n}", 2 * fine, fine))
            for n, (coarse, fine) in enumerate(pairwise(channels[::-1]))
        ]
        self._bottom_up = [
            (build(f"downsamples.{n}", fine, fine, 3, 2), build_layer(f"bottom_up_blocks.{n}", 2 * fine, coarse))
            for n, (fine, coarse) in enumerate(pairwise(channels))
        ]
        self._outputs = [build(f"out_convs.{n}", inputs, config.fpn_channels, 3) for n, inputs in enumerate(channels)]

    def __call__(self, features: list[tf.Tensor], training: bool) -> list[tf.Tensor]:
        """Backbone features [B,H,W,C] -> the pyramid's levels [B,H,W,fpn_channels]. Both are finest first."""
        x, reduced = features[-1], []
        for (reduce, merge), fine in zip(self._top_down, features[-2::-1], strict=True):
            reduced.append(reduce(x, training))
            x = merge(tf.concat([upsample(reduced[-1], fine), fine], -1), training)
        levels = [x]
        for (downsample, merge), coarse in zip(self._bottom_up, reduced[::-1], strict=True):
            levels.append(merge(tf.concat([downsample(levels[-1], training), coarse], -1), training))
        return [output(x, training) for output, x in zip(self._outputs, levels, strict=True)]


class RTMDet(Network):
    def build_layers(self, parameters: Parameters, config: Config) -> None:
        model, self.coder = config.model, CODERS[config.model.box_coder]
        if not set(model.strides) <= set(self.backbone.channels):
            raise UserError(
                f"model.detector=rtmdet needs backbone features at the strides {list(model.strides)}, but "
                f"model.backbone={model.backbone} has {sorted(self.backbone.channels)}. Change model.max_level."
            )
        widths, levels = [model.fpn_channels] + [model.head_channels] * model.head_depth, range(len(model.strides))

        def build_towers(name: str) -> list[Block]:
            """One for each level, with the kernels of the first."""
            towers: list[list[Conv]] = [[] for _ in levels]
            for n, shape in enumerate(pairwise(widths)):
                build = partial(Conv, parameters, f"{name}.conv{n}", *shape, 3, norm=model.backbone_norm)
                for level, tower in enumerate(towers):
                    kernel = towers[0][n].kernel if level else None
                    tower.append(build(norm_name=f"{name}.conv{n}.norm{level}", shared_kernel=kernel))
            return [make_activated_block(*tower) for tower in towers]

        def build_outputs(name: str, value_count: int, bias: float = 0.0) -> list[Conv]:
            outputs = config.anchors.per_cell * value_count
            return [
                Conv(parameters, f"{name}.{level}", widths[-1], outputs, 1, std=0.01, bias=bias) for level in levels
            ]

        self._neck = PAFPN(parameters.add_prefix("neck."), model, [self.backbone.channels[s] for s in model.strides])
        self._class_towers, self._box_towers = build_towers("head.classes"), build_towers("head.boxes")
        self._class_outputs = build_outputs(CLASS_OUTPUT, self.class_count, CLASS_BIAS)
        self._box_outputs = build_outputs(BOX_OUTPUT, self.coder.values)
        self._heading_outputs = build_outputs(HEADING_OUTPUT, HEADING_VALUES) if self.has_headings else []

    def compute_outputs(self, features: Mapping[int, tf.Tensor], training: bool) -> HeadOutputs:
        pyramid = self._neck([features[stride] for stride in self.config.model.strides], training)
        recompute = training and self.config.train.recompute and self.config.model.head_depth > 0

        def run_towers(towers: list[Block]) -> list[tf.Tensor]:
            pairs = zip(towers, pyramid, strict=True)
            return [run_block(partial(tower, training=training), x, recompute) for tower, x in pairs]

        def run_outputs(convs: list[Conv], levels: list[tf.Tensor], value_count: int) -> tf.Tensor:
            return concatenate_levels((conv(x) for conv, x in zip(convs, levels, strict=True)), value_count)

        logits = run_outputs(self._class_outputs, run_towers(self._class_towers), self.class_count)
        box_features = run_towers(self._box_towers)
        deltas = run_outputs(self._box_outputs, box_features, self.coder.values)
        headings = run_outputs(self._heading_outputs, box_features, HEADING_VALUES) if self.has_headings else None
        if self.config.model.box_coder == "distances" and not training:
            # A box whose opposite sides have crossed is no detection. Masking its logits drops it in every runtime.
            left, top, right, bottom, _ = tf.unstack(deltas, axis=-1)
            logits += tf.stack([tf.where(tf.minimum(left + right, top + bottom) > -2, 0.0, _MASKING_LOGIT)], -1)
        return HeadOutputs(logits, deltas, headings)


NETWORK_CLASS = RTMDet
