"""The res50_dota recipe at three scales, in training and in prediction. That is about four times the tiles."""

from rretina import DOTA_CLASSES, load_config

config = load_config("res50_dota").updated(
    {
        "data.classes": DOTA_CLASSES,
        "data.tile_size": 800,
        "data.scales": (0.5, 1, 1.5),
        "train.batch_size": 8,
        "train.epochs": 12,
        "train.validate_epochs": 2,
    }
)
