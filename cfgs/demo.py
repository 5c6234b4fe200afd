"""A tiny network that learns the demo's generated scenes from scratch, in minutes on a CPU."""

from rretina import Config

config = Config(
    data={
        "root": "runs/demo/scenes",
        "classes": ("plane", "ship", "vehicle", "tennis-court"),
        "tile_size": 256,
        "tile_overlap": 96,
    },
    model={
        "backbone": "resnet18",
        "weights": None,
        "backbone_width": 0.25,
        "backbone_norm": "group",
        "frozen_stages": 0,
        "max_level": 4,
        "fpn_channels": 32,
        "head_channels": 32,
        "head_depth": 2,
    },
    augment={"scale": (0.9, 1.1), "colour": 0.1, "object_crops": 0.8, "class_balance": 0.8},
    train={
        "batch_size": 8,
        "crop_size": 128,
        "epochs": 4,
        "learning_rate": 3e-3,
        "reference_batch": 8,
        "validate_epochs": 0,
        "precision": "auto",
    },
)
