"""RetinaNet (Lin et al., 2017): a feature pyramid, and a class tower and a box tower that all its levels share."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from rretina._errors import UserError
from rretina.config import Config, ModelConfig, flat_settings, get_provenance
from rretina.model.coders import CODERS
from rretina.model.head import BOX_OUTPUT, CLASS_BIAS, CLASS_OUTPUT, HEADING_OUTPUT, HeadOutputs
from rretina.model.heading import HEADING_VALUES
from rretina.model.layers import Conv, Parameters, concatenate_levels, run_block, upsample
from rretina.model.network import Network, get_inherited_norm

_INPUT_KEYS = "model.mean", "model.std"
_SIZE_KEYS = "model.fpn_channels", "model.head_channels", "model.head_depth", "model.min_level", "model.max_level"
_TOWER_KEYS = "model.fpn_channels", "model.head_channels", "model.head_norm"
_ANCHOR_KEYS = "anchors.size", "anchors.scales", "anchors.ratios", "anchors.angles"


class FPN:
    """`channels` is the backbone's, by stride. Levels above its last come from strided convolutions."""

    def __init__(self, parameters: Parameters, config: ModelConfig, channels: Mapping[int, int]) -> None:
        width = config.fpn_channels
        self._top = top = max(channels).bit_length() - 1
        strides = [2**level for level in range(config.min_level, max(top, config.min_level) + 1)]
        if not set(strides) <= set(channels):
            raise UserError(
                f"model.min_level={config.min_level} needs features at the strides {strides}, but "
                f"model.backbone={config.backbone} has {sorted(channels)}."
            )
        self._extra_from_backbone, self._extra_relu = config.fpn_extra_input == "backbone", config.fpn_extra_relu
        self._laterals = {
            level: Conv(parameters, f"fpn.lateral{level}", channels[2**level], width, 1)
            for level in range(top, config.min_level - 1, -1)
        }
        self._outputs = {}
        for level in range(config.min_level, config.max_level + 1):
            inputs = channels[2**top] if level == top + 1 and self._extra_from_backbone else width
            self._outputs[level] = Conv(parameters, f"fpn.output{level}", inputs, width, 3, 2 if level > top else 1)

    def __call__(self, features: Mapping[int, tf.Tensor]) -> list[tf.Tensor]:
        """Backbone features [B,H,W,C] by stride -> the pyramid's levels [B,H,W,fpn_channels], finest first."""
        merged: dict[int, tf.Tensor] = {}
        for level, lateral in self._laterals.items():
            x = lateral(features[2**level])
            merged[level] = x + upsample(merged[level + 1], x) if merged else x
        pyramid: list[tf.Tensor] = []
        for level, output in self._outputs.items():
            if level <= self._top:
                x = merged[level]
            elif level == self._top + 1:
                x = features[2**self._top] if self._extra_from_backbone else pyramid[-1]
            else:
                x = tf.nn.relu(pyramid[-1]) if self._extra_relu else pyramid[-1]
            pyramid.append(output(x))
        return pyramid


def _run_tower(convs: Sequence[Conv], x: tf.Tensor) -> tf.Tensor:
    for conv in convs:
        x = tf.nn.relu(conv(x))
    return x


def _is_imported(config: Config) -> bool:
    """Also true of a model that was fine-tuned from an imported one and kept its head."""
    return config.model.box_coder == "xywha"


class RetinaNet(Network):
    def build_layers(self, parameters: Parameters, config: Config) -> None:
        model, self.coder = config.model, CODERS[config.model.box_coder]
        widths = [model.fpn_channels] + [model.head_channels] * model.head_depth

        def build_tower(name: str) -> list[Conv]:
            return [
                Conv(parameters, f"{name}.conv{n}", widths[n], widths[n + 1], 3, norm=model.head_norm)
                for n in range(model.head_depth)
            ]

        def build_output(name: str, value_count: int, bias: float = 0.0) -> Conv:
            return Conv(parameters, name, widths[-1], config.anchors.per_cell * value_count, 3, std=0.005, bias=bias)

        self._fpn = FPN(parameters, model, self.backbone.channels)
        self._class_tower = build_tower("head.classes")
        self._class_output = build_output(CLASS_OUTPUT, self.class_count, CLASS_BIAS)
        self._box_tower = build_tower("head.boxes")
        self._box_output = build_output(BOX_OUTPUT, self.coder.values)
        self._heading_output = build_output(HEADING_OUTPUT, HEADING_VALUES) if self.has_headings else None

    def compute_outputs(self, features: Mapping[int, tf.Tensor], training: bool) -> HeadOutputs:
        pyramid = self._fpn(features)
        recompute = training and self.config.train.recompute and self.config.model.head_depth > 0

        def run_tower(convs: Sequence[Conv]) -> list[tf.Tensor]:
            return [run_block(partial(_run_tower, convs), x, recompute) for x in pyramid]

        logits = concatenate_levels(map(self._class_output, run_tower(self._class_tower)), self.class_count)
        box_features = run_tower(self._box_tower)
        deltas = concatenate_levels(map(self._box_output, box_features), self.coder.values)
        if self._heading_output is None:
            return HeadOutputs(logits, deltas)
        return HeadOutputs(logits, deltas, concatenate_levels(map(self._heading_output, box_features), HEADING_VALUES))

    @classmethod
    def get_inherited_settings(cls, config: Config, source: Config) -> dict[str, Any]:
        """No recipe describes an imported network, so the settings that are at their defaults follow such a model."""
        if config.model.detector != source.model.detector:
            return super().get_inherited_settings(config, source)
        new, old, default = flat_settings(config), flat_settings(source), flat_settings(Config())
        overridden_keys = get_provenance(config).overridden_keys
        fixed_keys = overridden_keys - {*_INPUT_KEYS, "model.head_norm"}
        free_keys = {key for key in new if new[key] == default[key] and key not in fixed_keys}
        if config.model.head_norm == "layer" and "model.head_norm" not in overridden_keys:
            free_keys.add("model.head_norm")  # A trained head is worth more than the CPU recipes' norm.
        changes: dict[str, Any] = {}

        def inherit(*keys: str) -> None:
            changes.update({key: old[key] for key in keys if key in free_keys})

        def are_equal(*keys: str) -> bool:
            return all(changes.get(key, new[key]) == old[key] for key in keys)

        inherit(*_INPUT_KEYS)
        if not _is_imported(source):
            # Group norm and layer norm have tensors of the same shapes, so a mismatch would load without an error.
            if "model.head_norm" not in overridden_keys:
                changes["model.head_norm"] = old["model.head_norm"]
            return changes
        changes |= get_inherited_norm(config, source)
        inherit(*_SIZE_KEYS)
        if are_equal("model.fpn_channels"):
            inherit("model.fpn_extra_input", "model.fpn_extra_relu")
        if are_equal("model.fpn_channels", "model.head_channels"):
            inherit("model.head_norm")
        if are_equal(*_TOWER_KEYS, "model.head_depth") and (free_keys >= set(_ANCHOR_KEYS) or are_equal(*_ANCHOR_KEYS)):
            inherit(*_ANCHOR_KEYS, "anchors.offset", "model.box_coder", "predict.candidates")
        return changes

    @classmethod
    def get_layer_dependencies(cls, config: Config, source: Config) -> Mapping[str, tuple[str, ...]] | None:
        if not _is_imported(source):
            return None
        extra_levels = range(min(config.model.stages, source.model.stages) + 1, 8)
        return {
            "fpn.": ("model.fpn_channels",),
            "head.": _TOWER_KEYS,
            CLASS_OUTPUT: ("model.head_depth", *_ANCHOR_KEYS),
            HEADING_OUTPUT: ("model.head_depth", *_ANCHOR_KEYS),
            BOX_OUTPUT: ("model.head_depth", *_ANCHOR_KEYS, "model.box_coder"),
            **{f"fpn.output{level}.": ("model.stages", "model.fpn_extra_input") for level in extra_levels},
        }


NETWORK_CLASS = RetinaNet
