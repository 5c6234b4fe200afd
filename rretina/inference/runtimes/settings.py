"""The settings that a user may change in a trained model."""

from collections.abc import Mapping
from typing import Any

from rretina._errors import UserError
from rretina.config import Config, flat_settings

_INPUT = ("tile_size", "tile_overlap", "scales", "bands", "stretch", "value_range", "gsd", "gsd_range")
_CHANGEABLE = (*(f"data.{key}" for key in _INPUT), "model.pad_value")


def with_settings(config: Config, settings: Mapping[str, Any]) -> Config:
    """Refuses those that would change the network, or that have no part in prediction."""
    for key in settings:
        if key in flat_settings(config) and key not in _CHANGEABLE and not key.startswith("predict."):
            raise UserError(
                f"{key} cannot be changed for prediction. These can: {', '.join(_CHANGEABLE)} and those of predict."
            )
    changed, channels = config.updated(settings), config.input.channels
    if changed.input.channels != channels:
        requested = "one band or three" if channels == 3 else f"{channels} bands"
        raise UserError(f"The model takes {requested}, so data.bands cannot be {changed.data.bands}.")
    return changed
