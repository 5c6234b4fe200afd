"""RTMDet-s on DOTA-v1.0, from random weights or from --init: quality focal loss, rotated IoU, headings and AdamW."""

from rretina import DOTA_CLASSES, Config

config = Config(
    data={
        "root": "data/DOTA",
        "classes": DOTA_CLASSES,
        "heading_classes": ("plane", "ship", "small-vehicle", "large-vehicle", "helicopter"),
        "tile_size": 800,
        "tile_overlap": 200,
    },
    model={
        "detector": "rtmdet",
        "backbone": "cspnext_s",
        "backbone_norm": "batch",
        "frozen_stages": 0,
        "max_level": 5,
        "fpn_channels": 128,
        "head_channels": 128,
        "head_depth": 2,
        "box_coder": "log_distances",
    },
    assigner={"method": "task_aligned"},
    loss={"classes": "quality", "box": "iou"},
    train={"batch_size": 8, "epochs": 36, "learning_rate": 2.5e-4, "reference_batch": 8, "precision": "auto"},
)
