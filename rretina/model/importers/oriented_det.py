"""oriented-det: its RetinaNet and RTMDet configs as our settings. The defaults below are its own."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from rretina._errors import UserError
from rretina.config import CSPNEXT_SIZES, Config
from rretina.model.importers import retinanet, rtmdet
from rretina.model.importers.description import TILE_OVERLAP, Description, make_prediction_settings, resolve_class_names
from rretina.model.importers.schema import (
    Five,
    Octaves,
    PartialSettings,
    Positive,
    Positives,
    Side,
    Three,
    make_unsupported_error,
    read_settings,
)

_RTMDET_TYPES = "rotated_rtmdet", "rtmdet"
_RTMDET_RENAMES = {"backbone.": "backbone.body.", "neck.": "backbone.neck.", "wise_conv.": "wise."}
_RTMDET_HEAD_LAYERS = {
    "conv": "head.{tower}_convs.{index}.conv",
    "norm": "head.{tower}_convs.{index}.bns.{level}",
    "classes": "head.rtm_cls",
    "distances": "head.rtm_reg",
    "angle": "head.rtm_angle",
}


class _RetinaNet(PartialSettings):
    backbone: Literal["resnet18", "resnet34", "resnet50", "resnet101", "resnet152"] = "resnet50"
    fpn_returned_layers: list[Literal[1, 2, 3, 4]] | None = None
    fpn_strides: list[int] | None = None
    fpn_extra_level: Literal[True]
    anchor_scales: Positives = (8, 16, 32)
    anchor_ratios: Positives = (0.5, 1.0, 2.0)
    anchor_angles: Annotated[list[float], Field(max_length=32)] | None = None
    anchor_octave_base_scale: Positive | None = None
    anchor_scales_per_octave: Octaves | None = None
    retinanet_stacked_convs: Annotated[int, Field(ge=1)] = 4
    target_means: Five = [0.0] * 5
    target_stds: Five = (0.1, 0.1, 0.2, 0.2, 0.1)
    roi_norm_factor: float | None = 2.0


class _RTMDet(PartialSettings):
    backbone: Literal["cspnext_tiny", "cspnext_s", "cspnext_m", "cspnext_l"]
    fpn_strides: tuple[Literal[8], Literal[16], Literal[32]] | None = None
    rtmdet_stacked_convs: Annotated[int, Field(ge=1)] = 2
    rtmdet_norm_on_bbox: Literal[True] = True
    rtmdet_scale_angle: bool = True
    rtmdet_exp_on_reg: bool = True


class _Thresholds(PartialSettings):
    inference_pre_nms_score_threshold: float = 0.05
    final_nms_iou_threshold: float = 0.5
    nms_class_agnostic: Literal[False] = False


class _Preprocessing(PartialSettings):
    target_size: Annotated[list[Side], Field(min_length=1, max_length=2)] | Side = 1024
    normalize_mean: Three = (0.485, 0.456, 0.406)
    normalize_std: Three = (0.229, 0.224, 0.225)


class _Production(PartialSettings):
    """These replace the model's own in prediction."""

    inference_pre_nms_score_threshold: float | None = None
    final_nms_iou_threshold: float | None = None
    nms_class_agnostic: Literal[False] | None = None
    overlap_pixels: int | None = None


class _Experiment(PartialSettings):
    model_type: Literal["rotated_retinanet", "retinanet", "rotated_rtmdet", "rtmdet"]
    model: _Thresholds
    preprocessing: _Preprocessing | None = None
    production: _Production | None = None
    class_names: Any = None


def _read_levels(model: _RetinaNet, size: Sequence[int]) -> range:
    stages = model.fpn_returned_layers or [1, 2, 3, 4]
    if stages != list(range(stages[0], 5)):
        raise make_unsupported_error("model.fpn_returned_layers", stages, "the FPN must get the last stages")
    levels = range(stages[0] + 1, 8)
    strides = [2**level for level in levels]
    if model.fpn_strides not in (None, strides):
        raise make_unsupported_error("model.fpn_strides", model.fpn_strides, "they are not the strides of the FPN")
    # Where a level's cells divide the image evenly, oriented-det takes their width as the stride.
    if len(set(size)) == 1 and any(
        size[0] % stride and size[0] % math.ceil(size[0] / stride) == 0 for stride in strides
    ):
        raise make_unsupported_error(
            "preprocessing.target_size", size, "it gives anchor strides that are not powers of two"
        )
    return levels


def _read_anchors(model: _RetinaNet, levels: range) -> dict[str, Any]:
    if model.anchor_octave_base_scale and model.anchor_scales_per_octave:
        size, scales = model.anchor_octave_base_scale, retinanet.make_octave_scales(model.anchor_scales_per_octave)
    elif len(set(model.anchor_scales[: len(levels)])) == 1:
        size, scales = model.anchor_scales[0], [1.0]
    else:
        raise make_unsupported_error("model.anchor_scales", model.anchor_scales, "every level must have the same")
    settings = {"size": size, "scales": scales, "ratios": model.anchor_ratios, "angles": model.anchor_angles or [0.0]}
    return {f"anchors.{key}": value for key, value in settings.items()}


def _map_layer_names(levels: range, depth: int) -> dict[str, str]:
    layers = {"backbone": "backbone.body"}
    for index, level in enumerate(range(levels[0], 6)):
        layers[f"fpn.lateral{level}"] = f"backbone.fpn.inner_blocks.{index}.0"
        layers[f"fpn.output{level}"] = f"backbone.fpn.layer_blocks.{index}.0"
    layers |= {f"fpn.output{level}": f"backbone.fpn.extra_blocks.p{level}" for level in (6, 7)}
    for ours, tower, output in ("classes", "cls_convs", "conv_cls"), ("boxes", "reg_convs", "conv_bbox"):
        layers |= {f"head.{ours}.conv{n}": f"head.{tower}.{n}" for n in range(depth)}
        layers[f"head.{ours}.output"] = f"head.{output}"
    return layers


def _describe_retinanet(model: _RetinaNet, config: Config, size: Sequence[int]) -> Description:
    levels = _read_levels(model, size)
    settings = {
        "model.backbone": model.backbone,
        "model.min_level": levels[0],
        "model.fpn_extra_input": "backbone",
        "model.head_depth": model.retinanet_stacked_convs,
    }
    config = config.updated(retinanet.SETTINGS | settings | _read_anchors(model, levels))
    angle_unit = 1.0 if model.roi_norm_factor is None else model.roi_norm_factor * math.pi
    return retinanet.RetinaNetDescription(
        config=config,
        weights_key="model_state_dict",
        resized_to=(size[-1], size[0]),
        layers=_map_layer_names(levels, model.retinanet_stacked_convs),
        anchor_order=range(config.anchors.per_cell),
        delta_means=retinanet.scale_angle(model.target_means, angle_unit),
        delta_stds=retinanet.scale_angle(model.target_stds, angle_unit),
    )


def _describe_rtmdet(model: _RTMDet, config: Config, size: Sequence[int]) -> Description:
    if any(side % 32 for side in size):
        raise make_unsupported_error("preprocessing.target_size", size, "the neck interpolates unless 32 divides it")
    stem_width, depths = CSPNEXT_SIZES[model.backbone]
    settings = rtmdet.make_settings(
        f"{model.backbone}_od", depths[0], 4 * stem_width, model.rtmdet_stacked_convs, model.rtmdet_exp_on_reg
    )
    angle_scale = {"angle": "head.scale_angle_module.scale"} if model.rtmdet_scale_angle else {}
    return rtmdet.RTMDetDescription(
        config=config.updated(settings),
        weights_key="model_state_dict",
        resized_to=(size[-1], size[0]),
        renames=_RTMDET_RENAMES,
        head_layers=_RTMDET_HEAD_LAYERS,
        scales={"distances": "head.scales.{level}.scale", **angle_scale},
        epsilons=dict.fromkeys(("backbone", "neck", "head"), 1e-3),
    )


def describe(values: Any, classes: Sequence[str] | None = None) -> Description:
    """`values` is the JSON config, whose class names `classes` replaces."""
    if isinstance(values, dict) and "_base_" in values:
        raise UserError("its config inherits from other files. Give --config the whole one, from the run's directory")
    experiment = read_settings(_Experiment, values)
    inputs, production = experiment.preprocessing or _Preprocessing(), experiment.production or _Production()
    model = experiment.model.model_copy(update=production.model_dump(exclude={"overlap_pixels"}, exclude_none=True))
    size = inputs.target_size if isinstance(inputs.target_size, list) else [inputs.target_size]
    overlap = TILE_OVERLAP if production.overlap_pixels is None else production.overlap_pixels
    thresholds = model.inference_pre_nms_score_threshold, model.final_nms_iou_threshold
    settings = {
        **make_prediction_settings(max(size), *thresholds, overlap),
        "data.classes": resolve_class_names(classes, experiment.class_names, None),
        "model.mean": [round(255 * value, 6) for value in inputs.normalize_mean],
        "model.std": [round(255 * value, 6) for value in inputs.normalize_std],
        "predict.multi_label": False,
    }
    if experiment.model_type in _RTMDET_TYPES:
        return _describe_rtmdet(read_settings(_RTMDet, values["model"], "model"), Config().updated(settings), size)
    return _describe_retinanet(read_settings(_RetinaNet, values["model"], "model"), Config().updated(settings), size)
