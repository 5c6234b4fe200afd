"""Which settings a resumed run takes, and which changes it refuses."""

import json
from pathlib import Path
from typing import Any

from rretina.config import Config, ConfigProvenance, flat_settings, get_provenance

_CHANGEABLE_KEYS = {
    "name",
    # Where the data lies and how it is read. What comes of that is held to its fingerprint.
    "data.root",
    "data.labels",
    "data.label_format",
    "data.box_format",
    "data.encoding",
    "data.rename",
    "data.ignore_classes",
    "data.cache",
    "train.accumulate",
    "train.recompute",
    "train.xla",
    "train.communication",
    "train.log_every",
    "train.checkpoint_minutes",
    "train.keep_checkpoints",
    "train.validate_epochs",
}
_INCREASABLE_KEYS = {"train.epochs", "train.max_minutes"}


def infer_version_1_provenance(stored: Config, recipe: str | None) -> ConfigProvenance:
    """The first release did not record what the user had set. It is whatever differs from the recipe of that time."""
    recipes = json.loads(Path(__file__).with_name("recipes_v1.json").read_bytes())
    released = flat_settings(Config().updated(recipes.get(recipe, {})))
    return ConfigProvenance(
        recipe, frozenset(key for key, value in flat_settings(stored).items() if value != released[key])
    )


def get_retained_settings(stored: Config, stored_provenance: ConfigProvenance, config: Config) -> dict[str, Any]:
    """The stored values of the settings that changed in the recipe or the defaults, and not by the user's hand."""
    provenance = get_provenance(config)
    if provenance.recipe != stored_provenance.recipe:
        return {}
    old, new = _flatten_both(stored, config)
    exempt = provenance.overridden_keys | stored_provenance.overridden_keys | _CHANGEABLE_KEYS
    return {key: old[key] for key in new if old[key] != new[key] and key not in exempt}


def describe_forbidden_changes(stored: Config, config: Config) -> list[str]:
    """A phrase for each setting that differs, and may not."""
    old, new = _flatten_both(stored, config)
    return [
        f"{key} was {old[key]!r}, now {new[key]!r}" for key in new if not _is_change_allowed(key, old[key], new[key])
    ]


def _flatten_both(stored: Config, config: Config) -> tuple[dict[str, Any], dict[str, Any]]:
    """Classes that are left to the data count as unchanged until the data is read."""
    old, new = flat_settings(stored), flat_settings(config)
    classes = new["data.classes"] or old["data.classes"]
    return old, new | {"data.classes": classes, "data.heading_classes": config.data.with_heading(classes or ()) or None}


def _is_change_allowed(key: str, old: Any, new: Any) -> bool:
    if key in _INCREASABLE_KEYS:
        return new is None or (old is not None and new >= old)
    return old == new or key in _CHANGEABLE_KEYS or (key == "data.val_split" and "auto" in (old, new))
