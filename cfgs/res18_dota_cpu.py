"""A light model that learns DOTA on a laptop, from small crops around objects. Set its time with --max-minutes."""

from rretina import DOTA_CLASSES, Config

config = Config(
    data={
        "root": "data/DOTA",
        "classes": DOTA_CLASSES,
        "heading_classes": ("plane", "ship", "small-vehicle", "large-vehicle", "helicopter"),
        "tile_size": 800,
        "tile_overlap": 200,
        "tile_format": "jpeg",
        "pyramid": (0.5, 0.25),
    },
    model={
        "backbone": "resnet18",
        "weights": "timm/resnet18.tv_in1k",
        "stages": 4,
        "max_level": 6,
        "fpn_channels": 64,
        "head_channels": 64,
        "head_depth": 2,
        "head_norm": "layer",
    },
    assigner={"method": "task_aligned"},
    loss={
        "classes": "quality",
        "box": "iou",
        "box_weight": 1,
        "shape_weight": 0.25,
        "angle_weight": 0.1,
        "heading_weight": 0.4,
        "crowd_discount": 0.6,
    },
    augment={"scale": (0.55, 1.8), "object_crops": 0.8, "class_balance": 0.6, "whole_objects": True},
    train={
        "batch_size": 8,
        "crop_size": 256,
        "epochs": 100,
        "max_minutes": 60,
        "optimizer": "muon",
        "learning_rate": 1e-3,
        "reference_batch": 4,
        "backbone_rate": 0.1,
        "warmup_epochs": 0.05,
        "validate_epochs": 0,
        "precision": "auto",
    },
    predict={"coarse_scales": (0.4,)},
)
