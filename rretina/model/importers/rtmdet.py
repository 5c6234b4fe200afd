"""An original's RTMDet tensors as ours. Its epsilons, scale factors and unit of distance are folded into them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np

from rretina._errors import UserError
from rretina.config import CSPNEXT_SIZES, AnchorConfig, ModelConfig
from rretina.model.importers.description import NORM_PARTS, Arrays, Description, Shapes

type _Unit = tuple[str, tuple[int, int, int, int]]  # The name of a convolution with its norm, and the kernel's shape.

_LEVELS = range(3)
_TOWERS = {"classes": "cls", "boxes": "reg"}
_OUR_EPSILON = 1e-5
_STRIDES_PER_UNIT = AnchorConfig().size / 2  # Our distances are in half sides of the prior, and theirs in strides.


def make_settings(backbone: str, fpn_depth: int, fpn_channels: int, head_depth: int, exp: bool) -> dict[str, Any]:
    return {
        "model.detector": "rtmdet",
        "model.backbone": backbone,
        "model.max_level": 5,
        "model.fpn_depth": fpn_depth,
        "model.fpn_channels": fpn_channels,
        "model.head_channels": fpn_channels,
        "model.head_depth": head_depth,
        "model.box_coder": "log_distances" if exp else "distances",
    }


def _list_csp_units(name: str, inputs: int, outputs: int, depth: int) -> Iterator[_Unit]:
    half = outputs // 2
    yield from ((f"{name}.{path}_conv", (half, inputs, 1, 1)) for path in ("main", "short"))
    for index in range(depth):
        yield f"{name}.blocks.{index}.conv1", (half, half, 3, 3)
        yield f"{name}.blocks.{index}.conv2.depthwise_conv", (half, 1, 5, 5)
        yield f"{name}.blocks.{index}.conv2.pointwise_conv", (half, half, 1, 1)
    yield f"{name}.final_conv", (outputs, outputs, 1, 1)


def _get_body_shapes(model: ModelConfig) -> Shapes:
    """The backbone's and the neck's tensors by our names, which are mmrotate's."""
    stem_width, depths = CSPNEXT_SIZES[model.backbone.removesuffix("_od")]
    widths = [model.scale_channels(stem_width) << stage for stage in range(5)]
    stem = pairwise([3, widths[0] // 2, widths[0] // 2, widths[0]])
    shapes: Shapes = {}
    units: list[_Unit] = [(f"backbone.stem.{n}", (outputs, inputs, 3, 3)) for n, (inputs, outputs) in enumerate(stem)]
    for stage, ((inputs, width), depth) in enumerate(zip(pairwise(widths), depths, strict=True), 1):
        layer = f"backbone.stage{stage}.{2 if stage == 4 else 1}"
        units += [(f"backbone.stage{stage}.0", (width, inputs, 3, 3)), *_list_csp_units(layer, width, width, depth)]
        shapes |= {f"{layer}.attention.fc.weight": (width, width, 1, 1), f"{layer}.attention.fc.bias": (width,)}
    units.append(("backbone.stage4.1.conv1", (widths[3], widths[4], 1, 1)))
    units.append(("backbone.stage4.1.conv2", (widths[4], 2 * widths[4], 1, 1)))
    for n, (fine, coarse) in enumerate(pairwise(widths[2:])):
        units += [(f"neck.reduce_layers.{1 - n}", (fine, coarse, 1, 1)), (f"neck.downsamples.{n}", (fine, fine, 3, 3))]
        units += _list_csp_units(f"neck.top_down_blocks.{1 - n}", 2 * fine, fine, model.fpn_depth)
        units += _list_csp_units(f"neck.bottom_up_blocks.{n}", 2 * fine, coarse, model.fpn_depth)
    units += [(f"neck.out_convs.{n}", (model.fpn_channels, width, 3, 3)) for n, width in enumerate(widths[2:])]
    norms: Shapes = {f"{name}.bn.{part}": shape[:1] for name, shape in units for part in NORM_PARTS}
    return {f"{name}.conv.weight": shape for name, shape in units} | norms | shapes


@dataclass(frozen=True, kw_only=True)
class RTMDetDescription(Description):
    """The names in `head_layers` and `scales` are templates with the fields `tower`, `level` and `index`. A layer whose
    template lacks `level` is shared by the levels."""

    renames: Mapping[str, str]  # Substrings of our backbone's and neck's names -> theirs, applied in order.
    head_layers: Mapping[str, str]  # For "conv", "norm", "classes", "distances" and "angle".
    scales: Mapping[str, str]  # For "distances" and "angle": the scalar that multiplies this output, if there is one.
    epsilons: Mapping[str, float]  # Of the batch norms in "backbone", "neck" and "head".

    def _list_tensors(self) -> Iterator[tuple[str, str, tuple[int, ...]]]:
        """Our name, theirs and its shape. The distances and the angle are still separate output layers."""
        model, layers = self.config.model, self.head_layers
        for ours, shape in _get_body_shapes(model).items():
            theirs = ours
            for old, new in self.renames.items():
                theirs = theirs.replace(old, new)
            yield ours, theirs, shape
        width = model.head_channels
        for level, (name, tower), index in product(_LEVELS, _TOWERS.items(), range(model.head_depth)):
            conv, norm = (layers[key].format(tower=tower, level=level, index=index) for key in ("conv", "norm"))
            ours = f"head.{name}.conv{index}"
            yield f"{ours}.weight", f"{conv}.weight", (width, width if index else model.fpn_channels, 3, 3)
            yield from ((f"{ours}.norm{level}.{part}", f"{norm}.{part}", (width,)) for part in NORM_PARTS)
        counts = {"classes": len(self.config.data.classes or ()), "distances": 4, "angle": 1}
        for level, (name, count) in product(_LEVELS, counts.items()):
            ours, theirs = f"head.{name}.output.{level}", layers[name].format(level=level)
            yield f"{ours}.weight", f"{theirs}.weight", (count, width, 1, 1)
            yield f"{ours}.bias", f"{theirs}.bias", (count,)
            if name in self.scales:
                yield f"{ours}.scale", self.scales[name].format(level=level), ()

    def get_shapes(self) -> Shapes:
        return {theirs: shape for _, theirs, shape in self._list_tensors()}

    def convert(self, tensors: Arrays) -> Arrays:
        weights: Arrays = {}
        for ours, theirs, _ in self._list_tensors():
            value = tensors[theirs]
            if ours.endswith("depthwise_conv.conv.weight"):
                value = value.swapaxes(2, 3)
            elif ours.endswith(".running_var"):
                value = value + (self.epsilons[ours.partition(".")[0]] - _OUR_EPSILON)
            if ours in weights and not np.array_equal(weights[ours], value):
                raise UserError(f"its tensor {theirs} differs from the first level's, but its config shares them")
            weights[ours] = value
        is_linear = self.config.model.box_coder == "distances"
        factor, offset = (1 / _STRIDES_PER_UNIT, -1.0) if is_linear else (1.0, -math.log(_STRIDES_PER_UNIT))
        for level in _LEVELS:
            layers = [f"head.{name}.output.{level}" for name in ("distances", "angle")]
            scales = weights.pop(f"{layers[0]}.scale", 1.0) * factor, weights.pop(f"{layers[1]}.scale", 1.0)
            for part in "weight", "bias":
                parts = [weights.pop(f"{layer}.{part}") * scale for layer, scale in zip(layers, scales, strict=True)]
                weights[f"head.boxes.output.{level}.{part}"] = np.concatenate(parts, -1)
            weights[f"head.boxes.output.{level}.bias"][:4] += offset
        return weights
