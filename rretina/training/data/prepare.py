"""What training reads: tiles from the cache or from a folder that `crop` made, and whole scenes to validate on."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from rretina._errors import UserError
from rretina._files import check_outside, get_cache_directory
from rretina._log import logger
from rretina._messages import counted, some_of
from rretina.config import DataConfig
from rretina.datasets.cleaning import trainable
from rretina.datasets.discovery.layout import find_layout
from rretina.datasets.headings import heading_warnings
from rretina.datasets.load import no_labels, read_entries
from rretina.datasets.resolution import with_raster_gsd
from rretina.datasets.scene_names import with_unique_names
from rretina.datasets.scenes import Dataset, Scene
from rretina.datasets.splits import leak_warnings
from rretina.datasets.text import Problems
from rretina.images.io import image_size, read_resolution
from rretina.structures import IGNORED
from rretina.tiles.files import MAX_TILE_BYTES
from rretina.tiles.grid import Tiling, with_coarse_scales
from rretina.tiles.labels import Tile, label_tiles
from rretina.tiles.manifest import find_cropped
from rretina.tiles.writer import DEFAULT_PAD_VALUE, Source, cut_scenes, lock_directory
from rretina.training.data.cropped import read_cropped
from rretina.training.data.pyramid import as_level
from rretina.training.data.resolution import recorded_resolution, report_resampling, scene_scales
from rretina.training.data.splits import SplitPlan, plan_splits

_CACHE_VERSION = 1


@dataclass(frozen=True)
class TrainingData:
    """`fingerprint` changes when the training pixels or labels do, and not when their folder moves.

    `resolution` holds the settings by which a stored model says what ground resolution it has learned.
    """

    classes: tuple[str, ...]
    tiles: list[Tile]
    val: Dataset | None
    fingerprint: str
    summary: str
    resolution: dict[str, Any]


def tiling_of(data: DataConfig) -> Tiling:
    return Tiling(data.tile_size, data.tile_overlap, data.scales, data.tile_format, *data.radiometry)


def _cache_tiling(data: DataConfig) -> Tiling:
    """Only training reads the cache, so its lossless tiles take the form that decodes fastest, and holds any bands."""
    channels = data.radiometry.channels
    if channels > 3 and 2 * channels * data.tile_size**2 > MAX_TILE_BYTES:
        raise UserError(f"Tiles of {data.tile_size} px with {channels} bands are too large. Lower data.tile_size.")
    tile_format = "jpeg" if data.tile_format == "jpeg" and channels == 3 else "zstd"
    return replace(tiling_of(data), tile_format=tile_format, scales=with_coarse_scales(data.scales, data.pyramid))


def prepare_training_data(data: DataConfig, seed: int, pad_value: tuple[int, ...] = DEFAULT_PAD_VALUE) -> TrainingData:
    """Read and split the data, and cut what the cache lacks, with nodata as `pad_value`. Warnings are logged."""
    root = Path(data.root).expanduser()
    if not root.exists():
        raise _no_data(root)
    cropped = find_cropped(root)
    return _from_cropped(root, cropped, data, seed) if cropped else _from_scenes(root, data, seed, pad_value)


def _from_scenes(root: Path, data: DataConfig, seed: int, pad_value: tuple[int, ...]) -> TrainingData:
    layout, problems = find_layout(root, data), Problems()
    if not layout.entries:
        raise _no_data(root)
    labelled = [entry.splits for entry in layout.entries if entry.image and entry.source]
    if not labelled:
        raise no_labels(layout)
    plan = plan_splits(root, labelled, data)
    entries = [entry for entry in layout.entries if plan.uses(entry.splits)]
    # The order of corners is part of the fingerprint, so the classes without a heading keep that of version 1.
    dataset = read_entries(layout, entries, problems, data.classes, data.skip_other_classes, all_fronts=False)
    train, val = plan.divide(with_raster_gsd(dataset.scenes), seed)
    for scene in val:  # Better to hear of a bad image now than at the first validation.
        try:
            image_size(_image(scene))
        except UserError as error:
            problems.messages.append(str(error))
    problems.raise_if_any()
    logger.info(f"Files:    {dataset.files.summary()}")
    train, dropped = trainable(with_unique_names(Dataset(train, dataset.classes)).scenes)
    _warn_all([*dataset.warnings, *dropped, *leak_warnings(train, val)])
    _warn_all(heading_warnings(train, dataset.classes, data))
    _check_objects(root, dataset.classes, train)
    tiling = tiling_of(data)
    folder = _get_cache_directory(layout.root, data, pad_value)
    report_resampling([*train, *val], data)
    scales = {scene.name: with_coarse_scales(scene_scales(scene, data), data.pyramid) for scene in train}
    sources = {
        scene.name: Source(_image(scene), replace(_cache_tiling(data), scales=scales[scene.name]), pad_value)
        for scene in train
    }
    try:
        with lock_directory(folder):
            cuts, fresh = cut_scenes(sources, folder)
    except OSError as error:
        raise UserError(f"Cannot fill the tile cache {folder}: {error}. Name another folder with --cache.") from None
    tiles: list[Tile] = []
    for scene in train:
        size, own_tiling = (cuts[scene.name].width, cuts[scene.name].height), sources[scene.name].tiling
        own = label_tiles(scene.name, scene.objects, size, own_tiling, folder / "images", data.min_visible)
        if not (grid := read_resolution(_image(scene)).grid).is_identity:
            own = [replace(tile, grid=grid) for tile in own]
        tiles += (tile if tile.scale in scene_scales(scene, data) else as_level(tile) for tile in own)
    origin = f"{'cut into' if fresh else 'reused from'} the cache {folder}"
    validation = _describe_validation(val, "whole scene", plan)
    return TrainingData(
        dataset.classes,
        tiles,
        _validation_set(val, dataset.classes),
        _fingerprint(dataset.classes, tiling, {name: cut.digest for name, cut in cuts.items()}, tiles),
        f"{_describe_training(tiles, dataset.classes, plan)}, {origin}. {validation}",
        recorded_resolution(train, data),
    )


def _from_cropped(root: Path, folders: Mapping[str, Path], data: DataConfig, seed: int) -> TrainingData:
    plan = plan_splits(root, [frozenset([name] if name else []) for name in folders], data)
    used = {name: folder for name, folder in folders.items() if plan.uses(frozenset([name] if name else []))}
    cropped = read_cropped(used, data, tiling_of(data))
    train, val = plan.divide(list(cropped.tiles), seed)
    warnings = [*cropped.warnings, *leak_warnings(train, val), *heading_warnings(train, cropped.classes, data)]
    if data.pyramid:
        logger.info(f"Data:     {root} holds tiles, so data.pyramid is not used. It needs the whole scenes.")
    lost = [scene.name for scene in val if scene.image is None]
    if lost and data.bands:
        raise UserError(
            f"Validation with data.bands needs the images that {root} was cut from, which have moved or changed "
            f"({some_of(lost)}). Run `rretina crop` again to record where they are, or add --val-split none."
        )
    if lost:
        val = [
            Scene(tile.name, tile.path, tile.objects)
            for scene in val
            for tile in cropped.tiles[scene]
            if tile.scale == cropped.tiling.scales[0]
        ]
        warnings.append(
            f"Validating on tiles, so scores will differ from those on whole scenes: the images that {root} was cut "
            f"from have moved or changed ({some_of(lost)}). Run `rretina crop` again to record where they are."
        )
    _warn_all(warnings)
    _check_objects(root, cropped.classes, train)
    tiles = [tile for scene in train for tile in cropped.tiles[scene]]
    digests = {scene.name: cropped.digests[scene] for scene in train}
    validation = _describe_validation(val, "tile" if lost else "whole scene", plan)
    return TrainingData(
        cropped.classes,
        tiles,
        _validation_set(val, cropped.classes),
        _fingerprint(cropped.classes, cropped.tiling, digests, tiles),
        f"{_describe_training(tiles, cropped.classes, plan)}, as cropped in {root}. {validation}",
        recorded_resolution(train, data),
    )


def _validation_set(scenes: list[Scene], classes: tuple[str, ...]) -> Dataset | None:
    return with_unique_names(Dataset(scenes, classes)) if scenes else None


def _describe_training(tiles: Sequence[Tile], classes: Sequence[str], plan: SplitPlan) -> str:
    scenes = counted(len({tile.scene for tile in tiles}), "scene")
    return (
        f"Training on {counted(len(tiles), 'tile')} of {scenes} ({plan.train_source}), {counted(len(classes), 'class')}"
    )


def _describe_validation(scenes: Sequence[Scene], unit: str, plan: SplitPlan) -> str:
    return f"Validating on {counted(len(scenes), unit)} ({plan.val_source})." if scenes else plan.why_no_validation


def _fingerprint(classes: tuple[str, ...], tiling: Tiling, digests: Mapping[str, str], tiles: Sequence[Tile]) -> str:
    """Only explicit values go in, in the form of version 1, since a stored run resumes only on the same result."""
    digest = hashlib.sha256(f"({classes!r}, {tiling.signature()}, {sorted(digests.items())!r})".encode())
    for tile in tiles:
        digest.update(os.fsencode(tile.name))
        objects = tile.objects
        for values, dtype in (objects.polygons.round(3), "<f8"), (objects.labels, "<i4"), (objects.flags, "i1"):
            digest.update(values.astype(dtype).tobytes())
    return digest.hexdigest()[:16]


def _get_cache_directory(root: Path, data: DataConfig, pad_value: tuple[int, ...]) -> Path:
    """A folder for each data set and tiling. Labels and splits are no part of it, so changing them cuts nothing."""
    tiling = _cache_tiling(data)
    base, source = Path(data.cache).expanduser() if data.cache else get_cache_directory(), root.resolve()
    check_outside(base, root, "Name a folder outside it with --cache.")
    is_default = all(value == default for value, default in zip(pad_value, cycle(DEFAULT_PAD_VALUE)))
    signature = tiling.signature() + ("" if is_default else f", {pad_value}")
    key = hashlib.sha256(f"({_CACHE_VERSION}, {str(source)!r}, {signature})".encode()).hexdigest()[:12]
    return base / f"{source.name}-{tiling.size}-{key}{f'-{data.gsd:g}m' if data.gsd else ''}"


def _image(scene: Scene) -> Path:
    assert scene.image
    return scene.image


def _warn_all(warnings: Sequence[str]) -> None:
    for warning in warnings:
        logger.warning(warning)


def _check_objects(root: Path, classes: Sequence[str], train: Sequence[Scene]) -> None:
    labels = [scene.objects.labels[scene.objects.flags != IGNORED] for scene in train]
    counts = np.bincount(np.concatenate([np.zeros(0, np.int32), *labels]), minlength=len(classes))
    if not counts.any():
        raise UserError(f"The training scenes of {root} hold no objects to learn. `rretina check` shows what is there.")
    if not counts.all():
        absent = [name for name, count in zip(classes, counts, strict=True) if not count]
        logger.warning(f"The training scenes hold no objects of {some_of(absent, 20)}.")


def _no_data(root: Path) -> UserError:
    folders = [root.absolute() / split / kind for split in ("train", "val") for kind in ("images", "labelTxt")]
    return UserError(
        f"No data in {root}. Expected images, and a label file for each, in:\n"
        + "".join(f"  {folder}{os.sep}\n" for folder in folders)
        + "Put them there, or name their folder with --data. docs/data.md lists the other layouts and formats; "
        "`rretina demo` needs no data."
    )
