"""mmrotate 0.x: its RetinaNet and ATSS configs as our settings."""

import math
from collections.abc import Sequence
from typing import Any

from rretina._errors import UserError
from rretina.config import Config
from rretina.model.importers import mmrotate_schema, retinanet
from rretina.model.importers.description import Description, make_prediction_settings, resolve_class_names
from rretina.model.importers.schema import make_unsupported_error, read_settings

# The steps of a test pipeline that leave a tile's pixels as they are, or that we account for.
_KNOWN_STEPS = (
    *("LoadImageFromFile", "LoadPatchFromImage", "MultiScaleFlipAug", "RResize", "Resize", "RRandomFlip", "RandomFlip"),
    *("Normalize", "Pad", "DefaultFormatBundle", "ImageToTensor", "Collect"),
)


def _read_pipeline(data: Any) -> tuple[mmrotate_schema.Normalize, tuple[int, int]]:
    """The input statistics, and the size to which a test image is fitted."""
    key, steps = "data.test.pipeline", read_settings(mmrotate_schema.Data, data, "data").test.pipeline
    inner = [step for outer in steps for step in outer.transforms]
    for kind in [step.type for step in steps] + [read_settings(mmrotate_schema.Step, step, key).type for step in inner]:
        if kind not in _KNOWN_STEPS:
            raise make_unsupported_error(f"the step {key}.type", kind, "it may change the pixels")
    statistics = [step for step in inner if step["type"] == "Normalize"]
    sizes = [step.img_scale for step in steps if step.type == "MultiScaleFlipAug"]
    if len(statistics) != 1 or len(sizes) != 1:
        raise UserError(f"{key} in its config should have one MultiScaleFlipAug, with one Normalize in it")
    size = sizes[0][0] if isinstance(sizes[0], list) and len(sizes[0]) == 1 else sizes[0]
    size = read_settings(mmrotate_schema.Size, {"img_scale": size}, key).img_scale
    return read_settings(mmrotate_schema.Normalize, statistics[0], key), size


def _read_levels(model: mmrotate_schema.Model) -> range:
    stages, neck = model.backbone.out_indices[model.neck.start_level :], model.neck
    if not stages or list(stages) != list(range(stages[0], 4)):
        raise make_unsupported_error(
            "model.backbone.out_indices", model.backbone.out_indices, "the FPN must get the last stages"
        )
    levels = range(stages[0] + 2, stages[0] + 2 + neck.num_outs)
    if not 5 <= levels[-1] <= 7:
        raise make_unsupported_error("model.neck.num_outs", neck.num_outs, "the last level must be P5, P6 or P7")
    if levels[-1] > 5 and not neck.add_extra_convs:
        raise make_unsupported_error("model.neck.add_extra_convs", False, "levels past P5 must come from convolutions")
    if (strides := model.bbox_head.anchor_generator.strides) != [2**level for level in levels]:
        raise make_unsupported_error(
            "model.bbox_head.anchor_generator.strides", strides, "they are not the strides of the FPN"
        )
    return levels


def _read_anchors(anchors: mmrotate_schema.Anchors) -> tuple[dict[str, Any], list[int]]:
    """Our settings, and the order of the anchors in a cell."""
    if anchors.octave_base_scale and anchors.scales_per_octave:
        size, scales = anchors.octave_base_scale, retinanet.make_octave_scales(anchors.scales_per_octave)
    elif anchors.scales:
        size, scales = 1.0, list(anchors.scales)
    else:
        raise UserError("its config has no model.bbox_head.anchor_generator.scales")
    ratios = [1 / ratio for ratio in anchors.ratios]  # Theirs are h / w.
    order = list(range(len(scales) * len(ratios)))
    if anchors.scale_major:
        order = [ratio * len(scales) + scale for scale in range(len(scales)) for ratio in range(len(ratios))]
    settings = {"size": size, "scales": scales, "ratios": ratios, "offset": anchors.center_offset}
    return {f"anchors.{key}": value for key, value in settings.items()}, order


def _map_layer_names(levels: range, depth: int) -> dict[str, str]:
    layers = {"backbone": "backbone"}
    for index, level in enumerate(levels):
        layers[f"fpn.lateral{level}"] = f"neck.lateral_convs.{index}.conv"
        layers[f"fpn.output{level}"] = f"neck.fpn_convs.{index}.conv"
    for ours, theirs in ("classes", "cls"), ("boxes", "reg"):
        layers |= {f"head.{ours}.conv{n}": f"bbox_head.{theirs}_convs.{n}.conv" for n in range(depth)}
        layers[f"head.{ours}.output"] = f"bbox_head.retina_{theirs}"
    return layers


def describe(values: dict[str, Any], stored_classes: Any, classes: Sequence[str] | None = None) -> Description:
    """`values` is the config, and `stored_classes` the checkpoint's `meta["CLASSES"]`, which `classes` replaces."""
    model = read_settings(mmrotate_schema.Model, values.get("model"), "model")
    head, neck, coder = model.bbox_head, model.neck, model.bbox_head.bbox_coder
    levels = _read_levels(model)
    anchor_settings, order = _read_anchors(head.anchor_generator)
    statistics, size = _read_pipeline(values.get("data"))
    to_rgb = slice(None, None, 1 if statistics.to_rgb else -1)
    settings = {
        "data.classes": resolve_class_names(classes, stored_classes, head.num_classes),
        **make_prediction_settings(
            32 * math.ceil(max(size) / 32), model.test_cfg.score_thr, model.test_cfg.nms.iou_thr
        ),
        "model.backbone": f"resnet{model.backbone.depth}",
        "model.backbone_width": min(model.backbone.base_channels, 2**20) / 64,
        "model.mean": statistics.mean[to_rgb],
        "model.std": statistics.std[to_rgb],
        "model.min_level": levels[0],
        "model.max_level": levels[-1],
        "model.fpn_channels": neck.out_channels,
        "model.fpn_extra_input": "pyramid" if neck.add_extra_convs == "on_output" else "backbone",
        "model.fpn_extra_relu": neck.relu_before_extra_convs,
        "model.head_channels": head.feat_channels,
        "model.head_depth": head.stacked_convs,
        "predict.clip_centres": True,
    }
    angle_unit = coder.norm_factor * math.pi if coder.norm_factor else 1.0
    return retinanet.RetinaNetDescription(
        config=Config().updated(retinanet.SETTINGS | settings | anchor_settings),
        weights_key="state_dict",
        resized_to=size,
        bgr=not statistics.to_rgb,
        layers=_map_layer_names(levels, head.stacked_convs),
        anchor_order=order,
        delta_means=retinanet.scale_angle(coder.target_means, angle_unit),
        delta_stds=retinanet.scale_angle(coder.target_stds, angle_unit),
    )
