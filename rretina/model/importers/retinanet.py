"""An original's RetinaNet tensors as ours: renamed, and with its box scaling folded into the output layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rretina.config import Config
from rretina.model.backbones.resnet_layout import get_resnet_layout
from rretina.model.importers.description import NORM_PARTS, Arrays, Description, Shapes

SETTINGS = {"model.head_norm": "none", "model.box_coder": "xywha"}  # What both originals have in common.
_BOX_VALUES = 5


def make_octave_scales(count: int) -> list[float]:
    return [2 ** (index / count) for index in range(count)]


def scale_angle(deltas: Sequence[float], radians: float) -> list[float]:
    return [*deltas[:4], deltas[4] * radians]


def _get_torch_shapes(config: Config) -> Shapes:
    """The tensors by our names, in PyTorch's order of axes."""
    model = config.model
    shapes: Shapes = {}
    stem, stages = get_resnet_layout(model)
    stages = stages[: model.stages - 1]
    convs = [conv for stage in stages for block in stage for conv in (*block.convs, block.shortcut) if conv]
    for conv in stem, *convs:
        shapes[f"backbone.{conv.name}.weight"] = (conv.outputs, conv.inputs, conv.size, conv.size)
        shapes |= {f"backbone.{conv.norm_name}.{part}": (conv.outputs,) for part in NORM_PARTS}

    def add(layer: str, inputs: int, outputs: int, size: int = 3) -> None:
        shapes[f"{layer}.weight"], shapes[f"{layer}.bias"] = (outputs, inputs, size, size), (outputs,)

    width = model.fpn_channels
    for level in range(model.min_level, model.max_level + 1):
        if level <= model.stages:
            add(f"fpn.lateral{level}", stages[level - 2][-1].convs[-1].outputs, width, 1)
        from_backbone = level == model.stages + 1 and model.fpn_extra_input == "backbone"
        add(f"fpn.output{level}", stages[-1][-1].convs[-1].outputs if from_backbone else width, width)
    for tower, values in ("classes", len(config.data.classes or ())), ("boxes", _BOX_VALUES):
        for n in range(model.head_depth):
            add(f"head.{tower}.conv{n}", model.head_channels if n else width, model.head_channels)
        add(f"head.{tower}.output", model.head_channels, config.anchors.per_cell * values)
    return shapes


@dataclass(frozen=True, kw_only=True)
class RetinaNetDescription(Description):
    layers: Mapping[str, str]  # Our layer's name -> theirs. "backbone" stands for all of its layers.
    anchor_order: Sequence[int]  # For each of our anchors in a cell, its index among theirs.
    delta_means: Sequence[float]  # Their box outputs * stds + means are our deltas.
    delta_stds: Sequence[float]

    def _get_original_name(self, name: str) -> str:
        layer, _, rest = name.partition(".") if name.startswith("backbone.") else name.rpartition(".")
        return f"{self.layers[layer]}.{rest}"

    def get_shapes(self) -> Shapes:
        return {self._get_original_name(name): shape for name, shape in _get_torch_shapes(self.config).items()}

    def convert(self, tensors: Arrays) -> Arrays:
        weights = {name: tensors[self._get_original_name(name)] for name in _get_torch_shapes(self.config)}
        order = list(self.anchor_order)
        for name in [name for name in weights if name.startswith(("head.classes.output.", "head.boxes.output."))]:
            by_anchor = weights[name].reshape(*weights[name].shape[:-1], len(order), -1)
            weights[name] = by_anchor[..., order, :].reshape(weights[name].shape)
        means, stds = np.tile(self.delta_means, len(order)), np.tile(self.delta_stds, len(order))
        weights["head.boxes.output.weight"] = weights["head.boxes.output.weight"] * stds
        weights["head.boxes.output.bias"] = weights["head.boxes.output.bias"] * stds + means
        return weights
