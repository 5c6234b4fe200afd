"""The settings of mmrotate 0.x that we reproduce, with its defaults. Any other key or value is refused."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from rretina.model.importers.schema import (
    Five,
    Octaves,
    PartialSettings,
    Positive,
    Positives,
    Side,
    StrictSettings,
    Three,
)


class _Norm(StrictSettings):
    type: Literal["BN", "SyncBN"] = "BN"
    requires_grad: Any = None
    momentum: Any = None


class _Backbone(StrictSettings):
    type: Literal["ResNet"]
    depth: Literal[18, 34, 50, 101, 152]
    base_channels: Annotated[int, Field(gt=0, multiple_of=8)] = 64
    in_channels: Literal[3] = 3
    num_stages: Literal[4] = 4
    out_indices: Sequence[Literal[0, 1, 2, 3]] = (0, 1, 2, 3)
    strides: tuple[Literal[1], Literal[2], Literal[2], Literal[2]] = (1, 2, 2, 2)
    dilations: Sequence[Literal[1]] = ()
    style: Literal["pytorch"] = "pytorch"
    deep_stem: Literal[False] = False
    avg_down: Literal[False] = False
    norm_cfg: _Norm = _Norm()
    conv_cfg: None = None
    dcn: None = None
    stage_with_dcn: Any = None
    plugins: None = None
    stem_channels: None = None
    # These matter in training only.
    frozen_stages: Any = None
    norm_eval: Any = None
    zero_init_residual: Any = None
    with_cp: Any = None
    pretrained: Any = None
    init_cfg: Any = None


class _Upsample(StrictSettings):
    mode: Literal["nearest"] = "nearest"


class _Neck(StrictSettings):
    type: Literal["FPN"]
    in_channels: Any = None
    out_channels: int
    num_outs: Annotated[int, Field(ge=1, le=6)]
    start_level: Annotated[int, Field(ge=0)] = 0
    end_level: Literal[-1] = -1
    add_extra_convs: Literal["on_input", "on_output", True, False] = False
    relu_before_extra_convs: bool = False
    upsample_cfg: _Upsample = _Upsample()
    no_norm_on_lateral: Any = None
    conv_cfg: None = None
    norm_cfg: None = None
    act_cfg: None = None
    init_cfg: Any = None


class Anchors(StrictSettings):
    type: Literal["RotatedAnchorGenerator"]
    strides: list[int]
    ratios: Positives
    scales: Positives | None = None
    octave_base_scale: Positive | None = None
    scales_per_octave: Octaves | None = None
    center_offset: float = 0.0
    scale_major: bool = True
    base_sizes: None = None
    centers: None = None


class _Coder(StrictSettings):
    type: Literal["DeltaXYWHAOBBoxCoder"] = "DeltaXYWHAOBBoxCoder"
    target_means: Five = [0.0] * 5
    target_stds: Five = [1.0] * 5
    norm_factor: float | None = None
    add_ctr_clamp: Literal[False] = False
    # With anchors at angle 0, these only choose among the ways to write the same box.
    angle_range: Literal["le90", "le135", "oc"] = "oc"
    edge_swap: Any = None
    proj_xy: Any = None


class _ClassLoss(PartialSettings):
    use_sigmoid: Literal[True]


class _Head(StrictSettings):
    type: Literal["RotatedRetinaHead", "RotatedATSSHead", "KFIoURRetinaHead"]
    num_classes: int
    in_channels: Any = None
    feat_channels: int = 256
    stacked_convs: Annotated[int, Field(ge=1)] = 4
    anchor_generator: Anchors
    bbox_coder: _Coder = _Coder()
    loss_cls: _ClassLoss = _ClassLoss(use_sigmoid=True)
    conv_cfg: None = None
    norm_cfg: None = None
    # These matter in training only.
    assign_by_circumhbbox: Any = None
    reg_decoded_bbox: Any = None
    loss_bbox: Any = None
    train_cfg: Any = None
    test_cfg: Any = None
    init_cfg: Any = None


class _Nms(PartialSettings):
    iou_thr: float


class _Test(PartialSettings):
    score_thr: float
    nms: _Nms


class Model(StrictSettings):
    type: Literal["RotatedRetinaNet", "RotatedSingleStageDetector"]
    backbone: _Backbone
    neck: _Neck
    bbox_head: _Head
    test_cfg: _Test
    train_cfg: Any = None
    pretrained: Any = None
    init_cfg: Any = None


class Step(PartialSettings):
    type: str
    transforms: Annotated[Sequence[dict[str, Any]], Field(max_length=32)] = ()
    img_scale: Any = None
    color_type: Literal["color"] = "color"
    channel_order: Literal["bgr"] = "bgr"


class _Split(PartialSettings):
    pipeline: Annotated[list[Step], Field(max_length=32)]


class Data(PartialSettings):
    test: _Split


class Normalize(PartialSettings):
    mean: Three
    std: Three
    to_rgb: bool = True


class Size(StrictSettings):
    img_scale: tuple[Side, Side]
