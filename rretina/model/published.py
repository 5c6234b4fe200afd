"""Other people's trained models, by name. Their settings are kept here, and a file's own `meta` only checks them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from rretina.config import CSPNEXT_SIZES, DOTA_CLASSES
from rretina.model.importers import mmengine, mmrotate, oriented_det
from rretina.model.importers.description import Description

TERMS = {
    "DOTA-v1.0": "DOTA, which is for academic use only",
    "HRSC2016": "HRSC2016, whose own terms apply",
}
# mmrotate shrinks HRSC2016's images, of about 1150 x 800 px, to fit 800 x 512.
_HRSC_SCALE = 0.64


@dataclass(frozen=True)
class PublishedModel:
    url: str
    sha256: str  # The whole hash, or as much of its start as the authors give.
    authors: str
    score: float  # AP50 on the data set's test split, as the authors report it.
    dataset: str
    describe: Callable[[], Description]

    @property
    def megabytes(self) -> int:
        """The size of its weights."""
        return round(4 * self.describe().count_values() / 1e6)


def _describe_mmrotate_r50(atss: bool = False, hrsc: bool = False) -> Description:
    """mmrotate's ResNet-50 RetinaNet in le90, or its ATSS in le135."""
    classes = ("ship",) if hrsc else DOTA_CLASSES
    anchors = {"scales_per_octave": 1, "ratios": [1.0]} if atss else {"scales_per_octave": 3, "ratios": [1.0, 0.5, 2.0]}
    anchors |= {"type": "RotatedAnchorGenerator", "octave_base_scale": 4, "strides": [8, 16, 32, 64, 128]}
    neck = {"out_channels": 256, "start_level": 1, "num_outs": 5, "add_extra_convs": "on_input"}
    head = {
        "num_classes": len(classes),
        "anchor_generator": anchors,
        "bbox_coder": {"norm_factor": 1 if atss else None},
    }
    model = {
        "type": "RotatedRetinaNet",
        "backbone": {"type": "ResNet", "depth": 50},
        "neck": {"type": "FPN", **neck},
        "bbox_head": {"type": "RotatedRetinaHead", **head},
        "test_cfg": {"score_thr": 0.05, "nms": {"iou_thr": 0.1}},
    }
    normalize = {"type": "Normalize", "mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
    step = {"type": "MultiScaleFlipAug", "img_scale": [800, 512] if hrsc else [1024, 1024], "transforms": [normalize]}
    description = mmrotate.describe({"model": model, "data": {"test": {"pipeline": [step]}}}, classes)
    return replace(description, config=description.config.updated({"data.scales": _HRSC_SCALE if hrsc else 1.0}))


def _describe_mmrotate_rtmdet(size: str) -> Description:
    (stem_width, depths), norm = CSPNEXT_SIZES[f"cspnext_{size}"], {"norm_cfg": {"type": "SyncBN"}}
    head = {
        "type": "RotatedRTMDetSepBNHead",
        "num_classes": len(DOTA_CLASSES),
        "feat_channels": 4 * stem_width,
        "stacked_convs": 2,
        "anchor_generator": {"type": "MlvlPointGenerator", "offset": 0, "strides": [8, 16, 32]},
        "bbox_coder": {"type": "DistanceAnglePointCoder"},
        "with_objectness": False,
        "exp_on_reg": size in ("m", "l"),
    }
    statistics = {"mean": [103.53, 116.28, 123.675], "std": [57.375, 57.12, 58.395]}
    model = {
        "type": "RTMDet",
        "data_preprocessor": {"type": "DetDataPreprocessor", **statistics},
        "backbone": {"type": "CSPNeXt", "deepen_factor": depths[1] / 6, "widen_factor": stem_width / 64, **norm},
        "neck": {"type": "CSPNeXtPAFPN", "out_channels": 4 * stem_width, "num_csp_blocks": depths[0], **norm},
        "bbox_head": head | norm,
        "test_cfg": {"score_thr": 0.05, "nms": {"type": "nms_rotated", "iou_threshold": 0.1}},
    }
    steps = [{"type": "Resize", "scale": 1024}, {"type": "Pad", "pad_val": 114}]
    return mmengine.describe({"model": model, "test_pipeline": steps}, DOTA_CLASSES)


def _describe_oriented_det(model_type: str, model: dict[str, Any]) -> Description:
    statistics = {"normalize_mean": [0.307941, 0.311986, 0.297761], "normalize_std": [0.192315, 0.187769, 0.181551]}
    values = {"model_type": model_type, "model": model | {"final_nms_iou_threshold": 0.1}, "preprocessing": statistics}
    return oriented_det.describe(values, sorted(DOTA_CLASSES))


def _make_oriented_det_entry(name: str, sha256: str, score: float, model_type: str, **model: Any) -> PublishedModel:
    url = f"https://huggingface.co/dl4eo/oriented-det-pretrained/resolve/main/{model_type}_{name}-{sha256[:8]}.pth"
    describe = partial(_describe_oriented_det, model_type, model)
    return PublishedModel(url, sha256, "oriented-det", score, "DOTA-v1.0", describe)


def _make_rtmdet_entry(size: str, sha256: str, score: float) -> PublishedModel:
    name = f"rotated_rtmdet_{size}-3x-dota_ms"
    url = f"https://download.openmmlab.com/mmrotate/v1.0/rotated_rtmdet/{name}/{name}-{sha256}.pth"
    return PublishedModel(url, sha256, "mmrotate", score, "DOTA-v1.0", partial(_describe_mmrotate_rtmdet, size))


def _make_mmrotate_entry(directory: str, name: str, sha256: str, score: float, **kind: bool) -> PublishedModel:
    url = f"https://download.openmmlab.com/mmrotate/v0.1.0/{directory}/{name}/{name}-{sha256}.pth"
    dataset = "HRSC2016" if kind.get("hrsc") else "DOTA-v1.0"
    return PublishedModel(url, sha256, "mmrotate", score, dataset, partial(_describe_mmrotate_r50, **kind))


PUBLISHED = {
    "rtmdet-s-dota-3x": _make_oriented_det_entry(
        "cspnext_s_dota_le90_3x",
        "3f6a1a0b1c193a3df59b7ddcf4e3583df8549a76648d444470698df265899c96",
        77.60,
        "rotated_rtmdet",
        backbone="cspnext_s",
    ),
    "rtmdet-tiny-dota": _make_rtmdet_entry("tiny", "f12286ff", 79.82),
    "rtmdet-s-dota": _make_rtmdet_entry("s", "20ead048", 79.98),
    "rtmdet-m-dota": _make_rtmdet_entry("m", "c71eb375", 80.26),
    "rtmdet-l-dota": _make_rtmdet_entry("l", "2738da34", 80.54),
    "retinanet-r50-dota": _make_mmrotate_entry(
        "rotated_retinanet", "rotated_retinanet_obb_r50_fpn_1x_dota_ms_rr_le90", "1da1ec9c", 76.50
    ),
    "retinanet-r50-dota-3x": _make_oriented_det_entry(
        "r50_fpn_dota_le90_3x",
        "961aaf7371be236418fe9f90d2223b18a03109cdedf40a242d093d12ad118c8d",
        73.89,
        "rotated_retinanet",
        fpn_returned_layers=[2, 3, 4],
        fpn_extra_level=True,
        anchor_octave_base_scale=4,
        anchor_scales_per_octave=3,
        target_stds=[1.0] * 5,
        roi_norm_factor=None,
    ),
    "atss-r50-dota": _make_mmrotate_entry(
        "rotated_atss", "rotated_atss_obb_r50_fpn_1x_dota_le135", "eab7bc12", 72.29, atss=True
    ),
    "retinanet-r50-dota-kld": _make_mmrotate_entry(
        "kld", "rotated_retinanet_obb_kld_stable_r50_adamw_fpn_1x_dota_le90", "474d9955", 71.30
    ),
    "retinanet-r50-dota-1x": _make_mmrotate_entry(
        "rotated_retinanet", "rotated_retinanet_obb_r50_fpn_1x_dota_le90", "c0097bc4", 68.42
    ),
    "retinanet-r50-hrsc": _make_mmrotate_entry(
        "kld", "rotated_retinanet_obb_kld_stable_r50_fpn_6x_hrsc_rr_le90", "58665364", 86.20, hrsc=True
    ),
}


def name_by_hash(path: Path) -> str | None:
    """The name of the published model whose checkpoint this file is, if any."""
    import pooch

    digest = pooch.file_hash(str(path))
    return next((name for name, model in PUBLISHED.items() if digest.startswith(model.sha256)), None)
