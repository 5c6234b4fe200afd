"""Rotated-object detection. The public names are those in `__all__` here and in `rretina.geometry`."""

import importlib
from typing import TYPE_CHECKING, Any

from rretina import _opencv  # noqa: F401
from rretina._errors import UserError
from rretina.config import DOTA_CLASSES, Config, load_config

if TYPE_CHECKING:
    from rretina.api.calibrate import calibrate
    from rretina.api.check import check
    from rretina.api.convert import convert
    from rretina.api.crop import crop
    from rretina.api.evaluate import evaluate
    from rretina.api.export import export
    from rretina.api.merge import merge
    from rretina.api.predict import predict
    from rretina.api.train import train
    from rretina.inference.detector import Detector
    from rretina.model.registry import register_backbone, register_box_loss
    from rretina.structures import Detections
    from rretina.targets.assigner import TargetAssigner
    from rretina.training.callbacks import Callback

__version__ = "0.2.0"
__all__ = [
    "DOTA_CLASSES",
    "Callback",
    "Config",
    "Detections",
    "Detector",
    "TargetAssigner",
    "UserError",
    "calibrate",
    "check",
    "convert",
    "crop",
    "evaluate",
    "export",
    "load_config",
    "merge",
    "predict",
    "register_backbone",
    "register_box_loss",
    "train",
]

# Loaded on first use, so that a command does not wait for libraries that only others need.
_LAZY_MODULES = {
    "Callback": "rretina.training.callbacks",
    "register_backbone": "rretina.model.registry",
    "register_box_loss": "rretina.model.registry",
    "Detections": "rretina.structures",
    "Detector": "rretina.inference.detector",
    "TargetAssigner": "rretina.targets.assigner",
    **{
        name: f"rretina.api.{name}"
        for name in ("calibrate", "check", "convert", "crop", "evaluate", "export", "merge", "predict", "train")
    },
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return getattr(importlib.import_module(_LAZY_MODULES[name]), name)
    raise AttributeError(f"module 'rretina' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
