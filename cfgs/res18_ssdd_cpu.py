"""The res18_dota_cpu recipe for ships in SSDD's radar images, which are small, and whose labels mark no front."""

from rretina import load_config

config = load_config("res18_dota_cpu").updated(
    {
        "data.root": "data/SSDD",
        "data.classes": ("ship",),
        "data.heading_classes": None,
        "data.tile_size": 800,
        "data.pyramid": None,
        "train.batch_size": 8,
        "predict.coarse_scales": None,
    }
)
