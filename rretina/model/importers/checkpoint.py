"""A checkpoint file as our config and weights: whose it is, and where its config lies."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from rretina._errors import UserError
from rretina._names import class_key
from rretina.config import flat_settings
from rretina.model.importers import mmengine, mmrotate, oriented_det
from rretina.model.importers.description import Description, resolve_class_names
from rretina.model.importers.python_config import MAX_LENGTH, read_python_config
from rretina.model.importers.torch_file import read_torch_file
from rretina.model.json_file import read_json


def _get_section(content: Any, key: str) -> dict[str, Any]:
    return content[key] if isinstance(content, dict) and isinstance(content.get(key), dict) else {}


def _get_stored_classes(meta: dict[str, Any]) -> Any:
    """Early releases of mmrotate 1.x write the key in capitals, as 0.x does."""
    dataset = _get_section(meta, "dataset_meta")
    return dataset.get("classes") or dataset.get("CLASSES") or meta.get("CLASSES")


def _describe_mmrotate(meta: dict[str, Any], config: Path | None, classes: Sequence[str] | None) -> Description:
    text = meta.get("cfg") or meta.get("config")
    if config:
        with config.open(encoding="utf-8-sig", errors="replace") as file:  # Only paths and comments go beyond ASCII.
            text = file.read(MAX_LENGTH + 1)
    if not isinstance(text, str):
        raise UserError("it holds no config. Name the one in its work_dir with --config")
    values = read_python_config(text)
    if "_base_" in values:
        raise UserError("its config inherits from other files. Give --config the whole one, from the work_dir")
    importer = mmengine if "data_preprocessor" in _get_section(values, "model") else mmrotate
    return importer.describe(values, _get_stored_classes(meta), classes)


def _find_oriented_det_config(checkpoint: Path) -> Path:
    """Beside a published checkpoint, or in the run's directory above `checkpoints/`."""
    beside, directory = checkpoint.with_suffix(".json"), checkpoint.absolute().parent
    if beside.is_file():
        return beside
    if directory.name == "checkpoints" and (directory.parent / "config.json").is_file():
        return directory.parent / "config.json"
    raise UserError(f"its config {beside.name} is not beside it. Name the run's config.json with --config")


def _describe(path: Path, content: Any, config: Path | None, classes: Sequence[str] | None) -> Description:
    content = content if isinstance(content, dict) else {}
    if "model_state_dict" in content or (config and config.suffix.lower() == ".json"):
        return oriented_det.describe(read_json(config or _find_oriented_det_config(path)), classes)
    if "state_dict" in content or config:
        return _describe_mmrotate(_get_section(content, "meta"), config, classes)
    raise UserError("it is not a checkpoint of mmrotate or oriented-det. If it holds their weights alone, add --config")


def _get_network_facts(description: Description) -> dict[str, Any]:
    """All that decides which boxes the tensors give, without thresholds and tiling."""
    settings = flat_settings(description.config)
    facts = {key: value for key, value in settings.items() if key.startswith(("model.", "anchors."))}
    return facts | {key: value for key, value in asdict(description).items() if key not in ("config", "resized_to")}


def _check_published_file(path: Path, content: Any, known: Description) -> None:
    """Raise UserError if the classes or the config that come with a published file contradict `known`."""
    meta, expected, actual = _get_section(content, "meta"), _get_network_facts(known), {}
    names = known.config.data.classes or ()
    stored_names = _get_stored_classes(meta)
    if known.weights_key == "model_state_dict" and path.with_suffix(".json").is_file():
        declared = oriented_det.describe(values := read_json(path.with_suffix(".json")), names)
        actual, stored_names = _get_network_facts(declared), values.get("class_names")
    elif meta.get("cfg") or meta.get("config"):
        # The files of mmrotate 0.x are older than the release whose configs the importer knows.
        with nullcontext() if meta.get("cfg") else suppress(UserError):
            actual = _get_network_facts(_describe_mmrotate(meta, None, names))
    if stored_names:
        expected["classes"] = list(map(class_key, names))
        actual["classes"] = list(map(class_key, resolve_class_names(None, stored_names, None)))
    for key, value in actual.items():
        if value != expected.get(key):
            raise UserError(
                f"it declares {key}={value}, but rretina's table of published models has {expected.get(key)}. Import "
                "it with --classes, which takes the settings from the file"
            )


def read_checkpoint(
    path: Path, config: Path | None = None, classes: Sequence[str] | None = None, known: Description | None = None
) -> tuple[Description, dict[str, np.ndarray]]:
    """`config` and `classes` replace those that came with the file. A published file is `known` without them, and may
    name classes and functions that the reader does not list."""
    try:
        content = read_torch_file(path, skip_unknown=known is not None)
        if known:
            _check_published_file(path, content, known)
        description = known or _describe(path, content, config, classes)
        return description, description.read_weights(content)
    except UserError as error:
        raise UserError(f"Cannot import {path}: {' '.join(str(error).splitlines()).rstrip('.')}.") from None
