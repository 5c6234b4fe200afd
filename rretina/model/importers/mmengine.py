"""mmrotate 1.x, which is built on mmengine: its RTMDet configs as our settings, with its defaults."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, model_validator

from rretina._errors import UserError
from rretina.config import CSPNEXT_SIZES, Config
from rretina.model.importers import rtmdet
from rretina.model.importers.description import make_prediction_settings, resolve_class_names
from rretina.model.importers.schema import Side, StrictSettings, Three, make_unsupported_error, read_settings

_HEAD_LAYERS = {
    "conv": "bbox_head.{tower}_convs.{level}.{index}.conv",
    "norm": "bbox_head.{tower}_convs.{level}.{index}.bn",
    "classes": "bbox_head.rtm_cls.{level}",
    "distances": "bbox_head.rtm_reg.{level}",
    "angle": "bbox_head.rtm_ang.{level}",
}
_Factor = Annotated[float, Field(gt=0, le=8)]


class _Strict(StrictSettings):
    @model_validator(mode="before")
    @classmethod
    def _remove_scope(cls, values: Any) -> Any:
        """A type is named as `mmdet.Pad`, or as `Pad` with the key `_scope_`."""
        if not (isinstance(values, dict) and isinstance(values.get("type"), str)):
            return values
        name = values["type"].removeprefix("mmdet.").removeprefix("mmrotate.")
        return {key: value for key, value in values.items() if key != "_scope_"} | {"type": name}


class _Partial(_Strict):
    model_config = ConfigDict(extra="ignore")


class _Norm(_Strict):
    type: Literal["BN", "BN2d", "SyncBN"]
    eps: Annotated[float, Field(gt=0, le=1)] = 1e-5
    momentum: Any = None
    requires_grad: Any = None


class _Activation(_Partial):
    type: Literal["SiLU", "Swish"] = "SiLU"


class _Module(_Strict):
    norm_cfg: _Norm = _Norm(type="BN", eps=1e-3)
    act_cfg: _Activation = _Activation()
    conv_cfg: None = None
    init_cfg: Any = None


class _Backbone(_Module):
    type: Literal["CSPNeXt"]
    arch: Literal["P5"] = "P5"
    deepen_factor: _Factor = 1.0
    widen_factor: _Factor = 1.0
    out_indices: tuple[Literal[2], Literal[3], Literal[4]] = (2, 3, 4)
    spp_kernel_sizes: tuple[Literal[5], Literal[9], Literal[13]] = (5, 9, 13)
    use_depthwise: Literal[False] = False
    expand_ratio: Annotated[float, Field(ge=0.5, le=0.5)] = 0.5
    channel_attention: Literal[True] = True
    # These matter in training only.
    frozen_stages: Any = None
    norm_eval: Any = None


class _Upsample(_Strict):
    scale_factor: Literal[2] = 2
    mode: Literal["nearest"] = "nearest"


class _Neck(_Module):
    type: Literal["CSPNeXtPAFPN"]
    in_channels: Any = None
    out_channels: int
    num_csp_blocks: int = 3
    use_depthwise: Literal[False] = False
    expand_ratio: Annotated[float, Field(ge=0.5, le=0.5)] = 0.5
    upsample_cfg: _Upsample = _Upsample()


class _Points(_Strict):
    type: Literal["MlvlPointGenerator"]
    strides: tuple[Literal[8], Literal[16], Literal[32]]
    offset: float = 0.5


class _BoxCoder(_Partial):
    type: Literal["DistanceAnglePointCoder"]


class _AngleCoder(_Strict):
    type: Literal["PseudoAngleCoder"] = "PseudoAngleCoder"


class _ClassLoss(_Partial):
    use_sigmoid: Literal[True] = True


class _Head(_Module):
    type: Literal["RotatedRTMDetSepBNHead"]
    num_classes: int
    in_channels: Any = None
    feat_channels: int = 256
    stacked_convs: Annotated[int, Field(ge=1)] = 4
    anchor_generator: _Points
    bbox_coder: _BoxCoder
    angle_coder: _AngleCoder = _AngleCoder()
    loss_cls: _ClassLoss = _ClassLoss()
    with_objectness: Literal[False] = Field(True, validate_default=True)  # type: ignore[assignment]
    exp_on_reg: bool = False
    share_conv: Literal[True] = True
    pred_kernel_size: Literal[1] = 1
    scale_angle: Literal[False] = False
    # These matter in training only, or choose among the ways to write the same box.
    angle_version: Any = None
    use_hbbox_loss: Any = None
    loss_bbox: Any = None
    loss_angle: Any = None
    train_cfg: Any = None
    test_cfg: Any = None


class _Preprocessor(_Partial):
    type: Literal["DetDataPreprocessor"]
    mean: Three = (0.0, 0.0, 0.0)
    std: Three = (1.0, 1.0, 1.0)
    bgr_to_rgb: bool = False
    rgb_to_bgr: bool = False


class _Nms(_Partial):
    type: Literal["nms_rotated"]
    iou_threshold: float
    class_agnostic: Literal[False] = False


class _Test(_Partial):
    score_thr: float = 0.0
    nms: _Nms


class _Model(_Strict):
    type: Literal["RTMDet"]
    data_preprocessor: _Preprocessor
    backbone: _Backbone
    neck: _Neck
    bbox_head: _Head
    test_cfg: _Test
    train_cfg: Any = None
    init_cfg: Any = None
    use_syncbn: Any = None


class _Step(_Partial):
    """The steps of a test pipeline that leave a tile's pixels as they are, or that we account for."""

    type: Literal["LoadImageFromFile", "LoadAnnotations", "ConvertBoxType", "Resize", "Pad", "PackDetInputs"]
    color_type: Literal["color"] = "color"
    scale: tuple[Side, Side] | Side | None = None
    pad_val: dict[str, Three | float] | float = 0


class _Dataset(_Partial):
    pipeline: Annotated[list[_Step], Field(max_length=32)]


class _Loader(_Partial):
    dataset: _Dataset


def _read_pipeline(values: dict[str, Any]) -> tuple[tuple[int, int], Sequence[float] | None]:
    """The size to which a test image is fitted, and the RGB value that pads it, if any."""
    key = next((key for key in ("test_dataloader", "val_dataloader") if values.get(key)), "test_pipeline")
    loader = {"dataset": {"pipeline": values.get(key)}} if key == "test_pipeline" else values[key]
    steps = {step.type: step for step in read_settings(_Loader, loader, key).dataset.pipeline}
    if not (size := "Resize" in steps and steps["Resize"].scale):
        raise UserError(f"{key} in its config should have a Resize step with a scale")
    value: Any = steps["Pad"].pad_val if "Pad" in steps else None
    value = value.get("img", 0) if isinstance(value, dict) else value
    value = [value] * 3 if isinstance(value, int | float) else value
    return (size, size) if isinstance(size, int) else size, value and value[::-1]


def _find_backbone(backbone: _Backbone) -> str:
    """The size that has the same block counts. `model.backbone_width` makes up for another width."""
    depths = tuple(max(round(count * backbone.deepen_factor), 1) for count in CSPNEXT_SIZES["cspnext_l"][1])
    for name, (_, counts) in CSPNEXT_SIZES.items():
        if counts == depths:
            return name
    reason = "it must give the block counts of tiny, s, m, l or x"
    raise make_unsupported_error("model.backbone.deepen_factor", backbone.deepen_factor, reason)


def describe(
    values: dict[str, Any], stored_classes: Any, classes: Sequence[str] | None = None
) -> rtmdet.RTMDetDescription:
    """`values` is the config, and `stored_classes` those of `meta["dataset_meta"]`, which `classes` replaces."""
    model = read_settings(_Model, values.get("model"), "model")
    neck, head, inputs, backbone = model.neck, model.bbox_head, model.data_preprocessor, _find_backbone(model.backbone)
    (size, pad_value), test = _read_pipeline(values), model.test_cfg
    bgr = not (inputs.bgr_to_rgb or inputs.rgb_to_bgr)  # Either flag reverses the channels, which are read as BGR.
    to_rgb = slice(None, None, -1 if bgr else 1)
    settings = {
        **rtmdet.make_settings(backbone, neck.num_csp_blocks, neck.out_channels, head.stacked_convs, head.exp_on_reg),
        **make_prediction_settings(32 * math.ceil(max(size) / 32), test.score_thr, test.nms.iou_threshold),
        "data.classes": resolve_class_names(classes, stored_classes, head.num_classes),
        "model.backbone_width": 64 * model.backbone.widen_factor / CSPNEXT_SIZES[backbone][0],
        "model.head_channels": head.feat_channels,
        "model.mean": inputs.mean[to_rgb],
        "model.std": inputs.std[to_rgb],
        "model.pad_value": pad_value,
        "anchors.offset": head.anchor_generator.offset,
    }
    return rtmdet.RTMDetDescription(
        config=Config().updated(settings),
        weights_key="state_dict",  # mmengine's EMA hook saves the averages here, and the raw weights elsewhere.
        resized_to=size,
        bgr=bgr,
        renames={},
        head_layers=_HEAD_LAYERS,
        scales={},
        epsilons={"backbone": model.backbone.norm_cfg.eps, "neck": neck.norm_cfg.eps, "head": head.norm_cfg.eps},
    )
