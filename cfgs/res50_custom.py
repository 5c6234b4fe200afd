"""The res50_dota recipe for your own data: the classes are those found in its labels."""

from rretina import load_config

config = load_config("res50_dota").updated(
    {
        "data.root": "data/custom",
        "data.classes": None,
        "data.heading_classes": None,
        "data.tile_size": 800,
        "train.batch_size": 8,
    }
)
