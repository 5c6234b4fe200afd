"""CSPNeXt (Lyu et al., 2022), with mmdetection's tensor names, and the blocks that RTMDet's neck shares with it.

The backbones whose names end in `_od` are oriented-det's: their attention has a sigmoid, not a hard sigmoid, and their
last stage is residual too.
"""

from collections.abc import Callable, Iterator
from functools import partial

import tensorflow as tf

from rretina.config import BUILT_IN_BACKBONES, CSPNEXT_SIZES, ModelConfig
from rretina.model.backbone import Block, Stage, StagedBackbone
from rretina.model.layers import Conv, Parameters
from rretina.model.registry import register_backbone


def make_activated_block(*convs: Conv) -> Block:
    """The convolutions in sequence, each followed by SiLU."""

    def run(x: tf.Tensor, training: bool) -> tf.Tensor:
        for conv in convs:
            x = tf.nn.silu(conv(x, training))
        return x

    return run


def build_unit(
    parameters: Parameters, norm: str, name: str, inputs: int, outputs: int, size: int, stride: int = 1
) -> Block:
    """A convolution, its norm and SiLU. The 5 x 5 ones are depthwise."""
    options = {"norm": norm, "norm_name": f"{name}.bn", "depthwise": size == 5}
    return make_activated_block(parameters.add_conv(f"{name}.conv", inputs, outputs, size, stride, **options))


class CSPLayer:
    """Half of the channels go through `depth` blocks, and the other half bypass them. With `gate`, the global mean
    then weights the channels, so every output depends on the whole tile."""

    def __init__(
        self,
        parameters: Parameters,
        norm: str,
        inputs: int,
        outputs: int,
        depth: int,
        residual: bool = False,
        gate: Callable[[tf.Tensor], tf.Tensor] | None = None,
    ) -> None:
        build, half = partial(build_unit, parameters, norm), outputs // 2
        self._residual, self._gate = residual, gate
        self._main, self._short = build("main_conv", inputs, half, 1), build("short_conv", inputs, half, 1)
        sizes = {"conv1": 3, "conv2.depthwise_conv": 5, "conv2.pointwise_conv": 1}
        self._blocks = [
            [build(f"blocks.{index}.{name}", half, half, size) for name, size in sizes.items()]
            for index in range(depth)
        ]
        if gate:
            self._attention = Conv(parameters, "attention.fc", 2 * half, 2 * half, 1)
        self._final = build("final_conv", 2 * half, outputs, 1)

    def __call__(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        """[B,H,W,inputs] -> [B,H,W,outputs]."""
        main = self._main(x, training)
        for dense, depthwise, pointwise in self._blocks:
            y = pointwise(depthwise(dense(main, training), training), training)
            main = y + main if self._residual else y
        x = tf.concat([main, self._short(x, training)], -1)
        if self._gate:
            x *= self._gate(self._attention(_compute_spatial_mean(x)))
        return self._final(x, training)


def _compute_spatial_mean(x: tf.Tensor) -> tf.Tensor:
    """[B,H,W,C] -> [B,1,1,C]. A sum over a whole feature map would overflow or stagnate in 16 bits."""
    return tf.cast(tf.reduce_mean(tf.cast(x, tf.float32), (1, 2), keepdims=True), x.dtype)


def _compute_hard_sigmoid(x: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value(x / 6 + 0.5, 0, 1)


def _run_pooling_pyramid(reduce: Block, merge: Block, x: tf.Tensor, training: bool) -> tf.Tensor:
    """Max pools of 5, 9 and 13 cells, which equal a pool of 5 applied once, twice and three times."""
    pools = [reduce(x, training)]
    for _ in range(3):
        pools.append(tf.nn.max_pool2d(pools[-1], 5, 1, "SAME"))
    return merge(tf.concat(pools, -1), training)


class CSPNeXt(StagedBackbone):
    def build_stages(self, parameters: Parameters, config: ModelConfig, input_channels: int) -> Iterator[Stage]:
        build, norm = partial(build_unit, parameters, config.backbone_norm), config.backbone_norm
        stem_width, depths = CSPNEXT_SIZES[config.backbone.removesuffix("_od")]
        is_oriented_det, width = config.backbone.endswith("_od"), config.scale_channels(stem_width)
        gate, half = tf.sigmoid if is_oriented_det else _compute_hard_sigmoid, width // 2
        stem = (input_channels, half, 3, 2), (half, half, 3), (half, width, 3)
        yield width, [build(f"stem.{index}", *shape) for index, shape in enumerate(stem)]
        for stage, depth in enumerate(depths, 1):
            blocks = [build(f"stage{stage}.0", width, 2 * width, 3, 2)]
            if stage == 4:
                reduce = build("stage4.1.conv1", 2 * width, width, 1)
                blocks.append(partial(_run_pooling_pyramid, reduce, build("stage4.1.conv2", 4 * width, 2 * width, 1)))
            width, scope = 2 * width, parameters.add_prefix(f"stage{stage}.{len(blocks)}.")
            yield width, [*blocks, CSPLayer(scope, norm, width, width, depth, stage < 4 or is_oriented_det, gate)]


for _name in [name for name, module in BUILT_IN_BACKBONES.items() if module == "cspnext"]:
    register_backbone(_name, ignored_prefixes=["head."])(CSPNeXt)
