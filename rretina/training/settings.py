"""Resolving a run's config. After `resolve_config`, only out-of-memory recovery changes it."""

import json
from contextlib import nullcontext, suppress
from typing import Any

from rretina._errors import UserError
from rretina._log import logger
from rretina.config import BUILT_IN_BACKBONES, Config, flat_settings, get_provenance
from rretina.datasets.headings import require_classes
from rretina.devices.selection import fastest_precision
from rretina.model.backbone import check_backbone
from rretina.model.fine_tuning import get_inherited_settings
from rretina.model.losses import check_box_loss
from rretina.model.pretrained import read_input_settings
from rretina.model.registry import get_backbone
from rretina.model.store import read_config
from rretina.training.data.prepare import TrainingData, prepare_training_data
from rretina.training.distributed import Cluster
from rretina.training.run_directory import RunDirectory
from rretina.training.schedule import get_micro_batch_size

_INPUT_KEYS = "model.mean", "model.std"
_MIN_LIVE_NORM_BATCH = 8
_RANDOM_INITIALIZATION = {"model.weights": None, "model.backbone_norm": "group", "model.frozen_stages": 0}


def resolve_config(
    config: Config, run: RunDirectory, cluster: Cluster, was_replaced: bool = False
) -> tuple[Config, TrainingData]:
    """The config that every worker trains with, and the data, which supplies its classes."""
    changes = resolve_settings(config, run, cluster.replica_count) if cluster.is_chief else {}
    resolved = config.updated(json.loads(cluster.broadcast_text(json.dumps(changes))))
    # These checks come before the data is tiled, which can take long.
    get_micro_batch_size(resolved.train, cluster.replica_count)
    check_box_loss(resolved.loss.box)
    if resolved.model.backbone not in BUILT_IN_BACKBONES:
        check_backbone(resolved)
    if cluster.is_chief:
        run.check(resolved, None)
    if cluster.broadcast([run.is_replaced])[0] and not was_replaced:  # No setting may follow the replaced run.
        return resolve_config(config, run, cluster, was_replaced=True)
    data = prepare_training_data(resolved.data, resolved.train.seed, resolved.input.pad_value)
    if "data.heading_classes" in get_provenance(config).overridden_keys:
        require_classes(resolved.data.heading_classes or (), data.classes)
    heading_classes = resolved.data.with_heading(data.classes) or None
    return resolved.updated({"data.classes": data.classes, "data.heading_classes": heading_classes}), data


def resolve_settings(config: Config, run: RunDirectory, replica_count: int = 1) -> dict[str, Any]:
    """The changes to `config` that follow from the initial weights, the bands, the devices and the stored run."""
    stored, source = run.read_stored_config(), None
    changes: dict[str, Any] = {}
    if config.train.init:
        # A run that resumes no longer needs the model that it started from.
        with suppress(UserError) if run.has_checkpoints() else nullcontext():
            source = read_config(config.train.init)
            changes = get_inherited_settings(config, source)
    if changes:
        logger.info(f"Init:     these settings follow {config.train.init}: {', '.join(changes)}")
    changes |= _get_initialization_settings(config.updated(changes), stored, source)
    if not config.train.init:
        changes |= _get_input_settings(config.updated(changes), stored)
    elif config.updated(changes).model.backbone_norm == "batch":
        resumed = stored if run.has_checkpoints() else None
        if (not resumed or resumed.model.backbone_norm == "frozen") and _must_freeze_norm(config, replica_count):
            # Frozen batch norm is valid only with `model.weights`, although --init supplies the statistics.
            weights = config.updated(changes).model.weights or "imagenet"
            changes |= {"model.backbone_norm": "frozen", "model.weights": weights}
    if changes.get("model.frozen_stages") != 0:
        changes |= _get_band_settings(config)
    if config.train.precision == "auto":
        changes["train.precision"] = stored.train.precision if stored else fastest_precision()
    retained, current = run.get_retained_settings(config.updated(changes)), flat_settings(config)
    if retained:
        summary = "; ".join(f"{key}={value!r}, not {current[key]!r}" for key, value in retained.items())
        logger.warning(
            f"The recipe or the defaults differ from those that {run.path} began with, so it resumes with its stored "
            f"settings: {summary}. To train with the new ones, choose another --out."
        )
    return changes | retained


def _get_initialization_settings(config: Config, stored: Config | None, source: Config | None) -> dict[str, Any]:
    """A backbone without default weights follows the `stored` run or the `source` of fine-tuning, or else starts from
    random values, which cannot be frozen."""
    model, overridden_keys = config.model, get_provenance(config).overridden_keys
    if get_backbone(model.backbone).weights or model.weights != "imagenet":
        return {}
    if stored:
        values = flat_settings(stored)
    elif source:  # It supplies the weights, so layers can be frozen even if it started from random values.
        values = flat_settings(source) | {"model.weights": model.weights}
    else:
        logger.info(f"Weights:  {model.backbone} has no default weights, so all of it trains from random values.")
        values = _RANDOM_INITIALIZATION | ({"model.backbone_norm": "batch"} if model.backbone_norm == "batch" else {})
    return {key: values[key] for key in _RANDOM_INITIALIZATION if key == "model.weights" or key not in overridden_keys}


def _must_freeze_norm(config: Config, replica_count: int) -> bool:
    """Whether fine-tuning keeps the batch-norm statistics. Those of a few tiles would soon overwrite them."""
    if "model.backbone_norm" not in get_provenance(config).overridden_keys:
        logger.info("Init:     batch norm keeps its statistics. To update them, set model.backbone_norm=batch.")
        return True
    if (size := get_micro_batch_size(config.train, replica_count)) < _MIN_LIVE_NORM_BATCH:
        logger.warning(
            f"Batch norm stays frozen: fine-tuning with model.backbone_norm=batch needs {_MIN_LIVE_NORM_BATCH} tiles "
            f"on a device at once, and this run has {size}."
        )
    return size < _MIN_LIVE_NORM_BATCH


def _get_input_settings(config: Config, stored: Config | None) -> dict[str, Any]:
    """The pretrained weights' `model.mean` and `model.std`, unless the user has overridden them."""
    free_keys = [key for key in _INPUT_KEYS if key not in get_provenance(config).overridden_keys]
    if not (free_keys and config.model.weights):
        return {}
    declared, current = flat_settings(stored) if stored else read_input_settings(config.model), flat_settings(config)
    changes = {key: declared[key] for key in free_keys if declared.get(key, current[key]) != current[key]}
    if changes:
        logger.info(f"Weights:  {config.model.weights} takes {' and '.join(f'{k}={v}' for k, v in changes.items())}")
    return changes


def _get_band_settings(config: Config) -> dict[str, Any]:
    """RGB filters that are spread over other bands cannot tell those apart until they have trained."""
    channels = config.input.channels
    if channels == 3 or not config.model.frozen_stages:
        return {}
    if "model.frozen_stages" in get_provenance(config).overridden_keys:
        logger.warning(f"The stem is frozen, so it cannot adapt to {channels} bands. Consider model.frozen_stages=0.")
        return {}
    logger.info(f"Bands:    the stem trains too, to learn {channels} bands (model.frozen_stages=0).")
    return {"model.frozen_stages": 0}
