"""The `settings` of the functions that read labels, but have no config."""

from collections.abc import Mapping
from typing import Any

from rretina._errors import UserError
from rretina.config import Config, DataConfig

_LABEL_KEYS = tuple(
    f"data.{name}" for name in ("label_format", "box_format", "encoding", "labels", "rename", "ignore_classes")
)


def label_options(settings: Mapping[str, Any] | None, *more_keys: str) -> DataConfig:
    """A setting that would have no effect is an error."""
    options, allowed = Config().updated(settings or {}).data, (*_LABEL_KEYS, *more_keys)
    if others := [key for key in settings or {} if key not in allowed]:
        raise UserError(f"{others[0]} has no effect here. The settings that do: {', '.join(allowed)}.")
    return options


def split_settings(settings: Mapping[str, Any] | None, *more_keys: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings for `label_options`, and the others."""
    label_settings = {key: value for key, value in (settings or {}).items() if key in (*_LABEL_KEYS, *more_keys)}
    return label_settings, {key: value for key, value in (settings or {}).items() if key not in label_settings}
