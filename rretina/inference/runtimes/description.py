"""What an export says about itself: JSON that tells a program how to feed it, and how to read its answers."""

import json
from typing import Any

from rretina import __version__
from rretina._errors import UserError
from rretina.config import Config, flat_settings

METADATA_KEY = "rretina"
_FORMAT_VERSION = 1
# Each key of the description, with its setting.
_ALWAYS = {
    "classes": "data.classes",
    "pad_colour": "model.pad_value",
    **{key: f"data.{key}" for key in ("tile_size", "tile_overlap", "scales", "bands", "stretch")},
    **{key: f"predict.{key}" for key in ("score", "candidates", "nms_iou", "merge_iou")},
}
_UNLESS_DEFAULT = {
    **{key: f"data.{key}" for key in ("heading_classes", "value_range", "gsd", "gsd_range")},
    **{key: f"predict.{key}" for key in ("class_scores", "multi_label", "clip_centres", "coarse_scales")},
}


def describe(config: Config, raw: bool = False) -> dict[str, Any]:
    """`raw` marks an export without NMS."""
    settings = flat_settings(config) | {"model.pad_value": config.input.pad_value}
    settings["data.heading_classes"] = config.data.with_heading(config.data.classes or ()) or None
    defaults = flat_settings(Config())
    return {
        "format_version": _FORMAT_VERSION,
        "rretina_version": __version__,
        **({"raw": True} if raw else {}),
        **{key: settings[name] for key, name in _ALWAYS.items()},
        **{key: settings[name] for key, name in _UNLESS_DEFAULT.items() if settings[name] != defaults[name]},
    }


def read_description(text: str) -> tuple[Config, bool]:
    """The settings in a description, and whether the export is raw. Other settings have their defaults."""
    try:
        description = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"its {METADATA_KEY!r} metadata is not JSON: {error}.") from None
    if not isinstance(description, dict):
        raise UserError(f"its {METADATA_KEY!r} metadata is not a JSON object.")
    if (version := description.get("format_version")) != _FORMAT_VERSION:
        raise UserError(f"its format version is {version!r}, and this rretina reads version {_FORMAT_VERSION}.")
    if missing := [key for key in _ALWAYS if description.get(key) is None and key != "bands"]:
        raise UserError(f"its {METADATA_KEY!r} metadata has no {', '.join(missing)}.")
    settings = {name: description[key] for key, name in (_ALWAYS | _UNLESS_DEFAULT).items() if key in description}
    return Config().updated(settings), description.get("raw") is True
