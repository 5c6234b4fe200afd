"""The rtmdet_s_dota recipe with RTMDet-tiny, which takes about half the computation."""

from rretina import DOTA_CLASSES, load_config

config = load_config("rtmdet_s_dota").updated(
    {
        "data.classes": DOTA_CLASSES,
        "data.tile_size": 800,
        "model.backbone": "cspnext_tiny",
        "model.fpn_channels": 96,
        "model.head_channels": 96,
        "train.batch_size": 8,
    }
)
