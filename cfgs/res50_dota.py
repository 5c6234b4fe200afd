"""ResNet-50 on DOTA-v1.0: task-aligned assignment, quality focal loss, KLD, headings, AdamW, rotation and zoom."""

from rretina import DOTA_CLASSES, Config

config = Config(
    data={
        "root": "data/DOTA",
        "classes": DOTA_CLASSES,
        "heading_classes": ("plane", "ship", "small-vehicle", "large-vehicle", "helicopter"),
        "tile_size": 800,
        "tile_overlap": 200,
        "pyramid": (0.4,),
    },
    model={"backbone": "resnet50", "weights": "timm/resnet50.a1_in1k"},
    assigner={"method": "task_aligned"},
    loss={"classes": "quality", "box": "kld"},
    augment={"rotate": 0.5, "scale": (0.6, 1.5)},
    train={
        "batch_size": 8,
        "epochs": 36,
        "optimizer": "adamw",
        "learning_rate": 1e-4,
        "reference_batch": 2,
        "backbone_rate": 0.1,
        "precision": "auto",
    },
    predict={"coarse_scales": (0.4,)},
)
