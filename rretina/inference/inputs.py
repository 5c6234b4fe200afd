"""The score, resolution and scales to predict at. Free of TensorFlow, so that a mistake is refused at once."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np

from rretina._errors import UserError
from rretina._names import parse_tile_name
from rretina.config import check_scales
from rretina.images.georeference import Resolution
from rretina.images.reader import SceneReader
from rretina.tiles.manifest import MANIFEST_NAME, is_crop_directory, read_manifest

Score = float | Literal["best"] | None


def check_options(score: Score, gsd: float | None) -> None:
    if score not in (None, "best") and (isinstance(score, str) or not 0 <= (score or 0) <= 1):
        raise UserError(f"The score threshold must be between 0 and 1, such as 0.3, or best, but it is {score}.")
    if gsd is not None and not 0 < gsd < math.inf:
        raise UserError(f"The resolution (gsd) must be a positive number of metres a pixel, but it is {gsd}.")


def normalize_scales(scales: Sequence[float] | None) -> tuple[float, ...] | None:
    """Valid scales, with none repeated. None stands for the model's own."""
    if scales is None:
        return None
    factors = tuple(dict.fromkeys(np.asarray(scales, float).ravel().tolist()))
    check_scales(factors)
    return factors


def find_crop_directory(path: Path) -> Path | None:
    """The directory in which `rretina crop` made this file, or None when it is not one of its tiles."""
    directories = path.absolute().parents[:2] if parse_tile_name(path.stem) else ()
    return next((directory for directory in directories if (directory / MANIFEST_NAME).is_file()), None)


def get_tile_scale(path: Path) -> float | None:
    """The scale at which `rretina crop` cut this file, or None when it is not one of its tiles."""
    tile = parse_tile_name(path.stem)
    return tile.factor if tile and find_crop_directory(path) else None


def get_resolution(scene: SceneReader) -> Resolution:
    """The scene's own resolution. A tile that `rretina crop` made has that of its scene, at the tile's scale."""
    path = scene.name if isinstance(scene.name, Path) else Path()
    if not (tile := parse_tile_name(path.stem)) or not (directory := find_crop_directory(path)):
        return scene.resolution
    resolutions = _read_resolutions(directory, (directory / MANIFEST_NAME).stat().st_mtime_ns)
    gsd, grid = resolutions.get(tile.scene, scene.resolution)
    return Resolution(gsd and gsd / tile.factor, grid)


@lru_cache(maxsize=8)
def _read_resolutions(directory: Path, modification_time: int) -> Mapping[str, Resolution]:
    """`modification_time` is the manifest's, and serves only as a part of the cache key."""
    return read_manifest(directory, labels=False).resolutions if is_crop_directory(directory) else {}


def default_scales(image: Path | np.ndarray, trained: Sequence[float]) -> Sequence[float]:
    """The scales that the model was trained at. A tile that `crop` made is not resized a second time."""
    tile_scale = get_tile_scale(image) if isinstance(image, Path) else None
    if tile_scale is None:
        return trained
    return (1.0,) if tile_scale in trained else tuple(scale / tile_scale for scale in trained)
