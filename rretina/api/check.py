"""`rretina.check`."""

import copy
import os
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from rretina._errors import UserError
from rretina._files import check_outputs, write_json
from rretina._log import logger
from rretina._messages import counted
from rretina._outputs import OutputFile
from rretina.config import Config, as_config
from rretina.datasets.check import Findings, check_dataset, spread
from rretina.datasets.cleaning import trainable
from rretina.datasets.discovery.layout import data_files
from rretina.images.files import is_image
from rretina.images.io import write_image
from rretina.structures import IGNORED, Objects
from rretina.targets.coverage import anchor_coverage
from rretina.tiles.grid import Tiling
from rretina.tiles.labels import label_tiles
from rretina.visualize.sheet import LabelledImage, draw_sheet

_FORMAT_VERSION = 1
_TILES_PER_CLASS = 20


class CheckReport:
    """What `check` found.

    Attributes:
        errors: The problems that stop training, as sentences.
        warnings: Those that do not.
    """

    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document
        self.errors: list[str] = document["errors"]
        self.warnings: list[str] = document["warnings"]

    def to_json(self) -> dict[str, Any]:
        """What `rretina check --json` writes: also the files used and left out, and each split's and class's counts."""
        return copy.deepcopy(self._document)

    def __repr__(self) -> str:
        return f"CheckReport({counted(len(self.errors), 'error')}, {counted(len(self.warnings), 'warning')})"


def check(
    data: str | os.PathLike[str],
    *,
    cfg: str | os.PathLike[str] | Config | None = None,
    settings: Mapping[str, Any] | None = None,
    split: str | None = None,
    json: str | os.PathLike[str] | None = None,
    draw: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> CheckReport:
    """Read every label and decode every image, and report what is wrong before training finds it.

    Args:
        data: A data set in any format.
        cfg: Check against this config's classes and tiles, and add its anchors' coverage.
        settings: Changes to the config, by dotted key, as in {"data.box_format": "xywhd"}.
        split: Only these splits, as in "train,val".
        json: A file to write the report to.
        draw: A .png or .jpg file in which to draw samples with their labels.
        overwrite: Also replace files that were edited, or that this function did not write.

    Returns:
        The `errors`, the `warnings`, and the counts in `to_json()`. Problems in the data are returned, not raised.

    Example:
        >>> assert not rretina.check("DOTA", cfg="res50_dota").errors
    """
    root, json_path, sheet_path = Path(data), Path(json) if json else None, Path(draw) if draw else None
    config_files = [] if cfg is None or isinstance(cfg, Config) else [Path(cfg)]
    config = as_config(Config() if cfg is None else cfg).updated(settings or {})
    check_outputs((json_path, sheet_path), chain(config_files, data_files(root, config.data)))
    json_file, sheet_file = (path and OutputFile(path, "check", overwrite) for path in (json_path, sheet_path))
    if sheet_path and not is_image(sheet_path.name):
        raise UserError(f"--draw writes a picture, but got {sheet_path}. Name it .png or .jpg.")
    findings = check_dataset(root, config, split)
    logger.info(findings.dataset.files.summary())
    report = _create_report(findings)
    if cfg is not None:
        report["anchors"] = anchor_coverage(_sample_tiles(findings, config), findings.dataset.classes, config)
        report["positive_iou"] = config.assigner.positive_iou
    if json_file:
        with json_file.stage() as path:
            write_json(path, report)
    if sheet_file:
        _draw_samples(sheet_file, findings, config)
    return CheckReport(report)


def _create_report(findings: Findings) -> dict[str, Any]:
    widths, heights = np.reshape(list(findings.sizes.values()), (-1, 2)).T
    return {
        "format_version": _FORMAT_VERSION,
        "formats": list(findings.dataset.formats),
        "images": len(findings.sizes),
        "objects": sum(row["objects"] for row in findings.classes.values()),
        "ignored": sum(row["ignored"] for row in findings.classes.values()),
        "files": findings.dataset.files.to_json(),
        "image_width": spread(widths),
        "image_height": spread(heights),
        "splits": findings.splits,
        "classes": findings.classes,
        "errors": findings.errors,
        "warnings": findings.warnings,
    }


def _sample_tiles(findings: Findings, config: Config) -> list[Objects]:
    """The objects that train in some views of the network's input size, a seeded few for each class."""
    tiling = Tiling(config.input_size, min(config.data.tile_overlap, config.input_size // 2), config.data.scales)
    scenes, views = findings.dataset.scenes, []
    for scene, clean in zip(scenes, trainable(scenes)[0], strict=True):
        if len(clean.objects):
            # Labels that come without an image still span a part of it.
            span = np.clip(clean.objects.polygons.max(axis=(0, 1)), 1, 50_000).astype(int).tolist()
            size = findings.sizes.get(scene, (span[0], span[1]))
            tiles = label_tiles(scene.name, clean.objects, size, tiling, Path(), config.data.min_visible)
            views += [tile.objects[tile.objects.flags != IGNORED] for tile in tiles]
    tile_counts, selected = np.zeros(len(findings.dataset.classes), int), []
    for index in np.random.default_rng(0).permutation(len(views)):
        labels = np.unique(views[index].labels)
        if (tile_counts[labels] < _TILES_PER_CLASS).any():
            tile_counts[labels] += 1
            selected.append(views[index])
    return selected


def _draw_samples(file: OutputFile, findings: Findings, config: Config) -> None:
    images = [
        LabelledImage(scene.image, scene.objects.polygons, scene.objects.labels)
        for scene in findings.sizes
        if scene.image
    ]
    if not images:
        logger.warning("There is no readable image to draw.")
        return
    sheet = draw_sheet(images, findings.dataset.classes, config.data)
    with file.stage() as path:
        write_image(path, sheet)
    logger.info(f"Samples with their labels: {file.path}")
