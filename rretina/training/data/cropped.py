"""Reading the folders that `crop` made, for training."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rretina._errors import UserError
from rretina._messages import counted, did_you_mean, some_of
from rretina._names import class_key
from rretina.config import DataConfig
from rretina.datasets.cleaning import unusable
from rretina.datasets.scenes import UNKNOWN_CLASS_ADVICE, Scene
from rretina.images.io import READER_VERSION, has_reading_changed, read_resolution
from rretina.structures import Objects
from rretina.tiles.grid import Tiling
from rretina.tiles.labels import Tile
from rretina.tiles.manifest import TileSet, read_manifest
from rretina.training.data.resolution import scene_scales


@dataclass(frozen=True)
class Cropped:
    """The labelled whole scenes of several folders, each with its tiles and its image's digest."""

    classes: tuple[str, ...]
    tiling: Tiling
    tiles: dict[Scene, list[Tile]]
    digests: dict[Scene, str]
    warnings: list[str]


def read_cropped(folders: Mapping[str, Path], data: DataConfig, expected: Tiling) -> Cropped:
    """Join the folders' tiles, with labels that index the config's classes, or else all those found."""
    if given := [f"data.{key}" for key in ("labels", "rename", "ignore_classes") if getattr(data, key)]:
        raise UserError(
            f"{' and '.join(given)} cannot apply to tiles. Give the flag to `rretina crop`, or train on the scenes."
        )
    sets = {name: read_manifest(folder) for name, folder in folders.items()}
    found = {class_key(name): name for tile_set in sets.values() for name in tile_set.classes}
    classes = data.classes or tuple(found[key] for key in sorted(found))
    tiles, digests, warnings, dropped = {}, {}, [], 0
    for split, tile_set in sets.items():
        warnings += _compare(folders[split], tile_set.tiling, expected)
        if outdated := _find_outdated_scenes(tile_set):
            warnings.append(
                f"{folders[split]} was cropped by an earlier rretina, which read the nodata, bands or pixel shape of "
                f"{some_of(outdated)} differently from prediction. Run the same `rretina crop` again to update it."
            )
        label_of = _label_map(folders[split], tile_set, classes, data.skip_other_classes, warnings)
        missing = [tile.path for tile in tile_set.tiles if not tile.path.is_file()]
        if missing:
            raise UserError(f"{counted(len(missing), 'tile')} missing: {some_of(missing)}. Run `rretina crop` again.")
        by_scene = defaultdict(list)
        for tile in tile_set.tiles:
            objects, bad = _relabel(tile.objects, label_of), np.logical_or(*unusable(tile.objects))
            kept = (objects.labels >= 0) & ~bad
            dropped += int(bad.sum())
            grid = tile_set.resolutions[tile.scene].grid
            by_scene[tile.scene].append(replace(tile, objects=objects[kept], best_view=tile.best_view[kept], grid=grid))
        for scene in tile_set.scenes:
            if scene_scales(scene, data) != data.scales:
                raise UserError(
                    f"{folders[split]} holds tiles of {scene.name} at {scene.gsd:g} m a pixel, and data.gsd is "
                    f"{data.gsd:g}. Train on the scenes, which are resampled, or leave data.gsd out."
                )
            objects = _relabel(scene.objects, label_of)
            scene = replace(scene, objects=objects[objects.labels >= 0], splits=frozenset([split] if split else []))
            tiles[scene], digests[scene] = by_scene[scene.name], tile_set.digests[scene.name]
    if dropped:
        warnings.append(f"{counted(dropped, 'zero-area or duplicate object')} in the tiles left out of training.")
    return Cropped(classes, next(iter(sets.values())).tiling, tiles, digests, warnings)


def _find_outdated_scenes(tile_set: TileSet) -> list[str]:
    if tile_set.reader_version == READER_VERSION:
        return []
    images = {scene.name: scene.image for scene in tile_set.scenes if scene.image}
    return [
        name
        for name, image in images.items()
        if has_reading_changed(image, tile_set.tiling.radiometry) or not read_resolution(image).grid.is_identity
    ]


def _relabel(objects: Objects, label_of: np.ndarray) -> Objects:
    return replace(objects, labels=label_of[objects.labels])


def _label_map(
    folder: Path, tile_set: TileSet, classes: tuple[str, ...], skip_others: bool, warnings: list[str]
) -> np.ndarray:
    index = {class_key(name): label for label, name in enumerate(classes)}
    others = [name for name in tile_set.classes if class_key(name) not in index]
    if others and not skip_others:
        raise UserError(
            f"{folder}: unknown class {some_of([repr(name) for name in others], 20)}."
            f"{did_you_mean(others[0].lower(), classes)} {UNKNOWN_CLASS_ADVICE}"
        )
    if others:
        warnings.append(f"Left out the objects of other classes in {folder}: {some_of(others, 20)}.")
    return np.array([index.get(class_key(name), -1) for name in tile_set.classes], np.int32)


def _compare(folder: Path, made: Tiling, expected: Tiling) -> list[str]:
    """The model predicts with the config's settings, so tiles made with others would teach it the wrong thing."""
    if made.bands != expected.bands:
        raise UserError(
            f"{folder} was cropped with bands {made.bands}, but the config has {expected.bands}. "
            f"Crop it again, or add --set data.bands={str(made.bands).replace(' ', '')!r}."
        )
    pairs = {"tile_size": (made.size, expected.size), "scales": (made.scales, expected.scales)}
    pairs |= {"stretch": (made.stretch, expected.stretch), "value_range": (made.value_range, expected.value_range)}
    return [
        f"{folder} was cropped with {key} {ours}, but the model will predict with the config's {theirs}. "
        f"To match them, add --set data.{key}={str(ours).replace(' ', '')!r}."
        for key, (ours, theirs) in pairs.items()
        if ours != theirs
    ]
