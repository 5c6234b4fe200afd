"""The design of RetinaNet_Tensorflow_Rotation: max-IoU over 126 rotated anchors a cell, 1,681,218 a tile."""

from rretina import DOTA_CLASSES, Config

config = Config(
    data={
        "root": "data/DOTA",
        "classes": DOTA_CLASSES,
        "heading_classes": ("plane", "ship", "small-vehicle", "large-vehicle", "helicopter"),
        "tile_size": 800,
        "tile_overlap": 200,
    },
    model={"backbone": "resnet50", "weights": "timm/resnet50.a1_in1k", "frozen_stages": 1, "head_norm": "none"},
    anchors={
        "scales": (1, 2 ** (1 / 3), 2 ** (2 / 3)),
        "ratios": (1, 1 / 2, 2, 1 / 3, 3, 5, 1 / 5),
        "angles": (-90, -75, -60, -45, -30, -15),
    },
    assigner={"method": "max_iou", "positive_iou": 0.5, "negative_iou": 0.4},
    loss={"box": "smooth_l1", "box_weight": 1.0},
    train={
        "batch_size": 8,
        "epochs": 20,
        "optimizer": "sgd",
        "learning_rate": 5e-4,
        "reference_batch": 1,
        "weight_decay": 1e-4,
        "precision": "auto",
    },
)
