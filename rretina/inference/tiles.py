"""Cutting scenes into the network's inputs, and carrying its boxes back to the scene."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from rretina._errors import UserError
from rretina._log import logger
from rretina.geometry.fronts import REVERSED
from rretina.images.channels import in_channel_groups
from rretina.images.georeference import IDENTITY_GRID, SquareGrid
from rretina.images.reader import SceneReader
from rretina.inference.runtimes.protocol import Runtime
from rretina.tiles.grid import Tiling, Window, with_coarse_scales

# A scene smaller than a tile is padded to the next of this many sizes. Each size costs a GPU one round of tuning.
_SIZE_STEPS = 8
_SIZE_UNIT = 32
_NO_FLIP, _FLIPS = (False, False), ((True, False), (False, True))
_MAX_TILES = 10_000_000  # Of one scene. At the default size and overlap, that is a raster 1,900,000 px a side.
_MIN_COARSE_SIDE = 128  # A scene that a coarse pass would shrink below this holds nothing long enough to need it.
_REPORT_SECONDS = 60


@dataclass(frozen=True)
class Placement:
    """Where a tile's pixels came from. Scene coordinates are those of the scene's `SquareGrid`."""

    window: Window
    mirrored: tuple[bool, bool]  # in x, in y
    coarse: bool = False  # Whether it is of a pass of `predict.coarse_scales`.

    @property
    def size(self) -> np.ndarray:
        """The width and height of the picture in the tile, without its padding."""
        return np.array([self.window.width, self.window.height])

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """Left, top, right and bottom in the scene."""
        scale, left, top, width, height = self.window
        return left / scale, top / scale, (left + width) / scale, (top + height) / scale

    def to_scene(self, polygons: np.ndarray) -> np.ndarray:
        """Corners [N,4,2] in the tile -> in the scene, with their winding and first edge kept."""
        if any(self.mirrored):
            polygons = np.where(self.mirrored, self.size - polygons, polygons)[:, REVERSED]
        return np.add(polygons, (self.window.left, self.window.top)) / self.window.scale


@dataclass(frozen=True)
class InputTile:
    pixels: np.ndarray  # uint8 [S,S,C]
    placement: Placement
    index: int  # Among all the tiles of its scene, also those that are skipped.


def get_input_side(width: int, height: int, tile_size: int) -> int:
    """The side of the padded square that the network gets for a tile of this much picture."""
    step = _SIZE_UNIT * math.ceil(tile_size / _SIZE_STEPS / _SIZE_UNIT)
    return min(step * math.ceil(max(width, height) / step), tile_size)


def _is_needed(scene: SceneReader, grid: SquareGrid, window: Window, area: shapely.Geometry | None) -> bool:
    """Whether the window touches `area` and holds valid pixels."""
    left, top, right, bottom = Placement(window, _NO_FLIP).bounds
    corners = grid.to_scene(np.array([[left, top], [right, top], [right, bottom], [left, bottom]]), scene.height)
    if area is not None and not area.intersects(shapely.Polygon(corners)):
        return False
    start = np.floor(corners.min(axis=0)).clip(0).astype(int)
    size = np.minimum(np.ceil(corners.max(axis=0)).astype(int), (scene.width, scene.height)) - start
    return bool(size.min() > 0) and not scene.is_empty(*start.tolist(), *size.tolist())


def _pad_tile(pixels: np.ndarray, mirrored: tuple[bool, bool], side: int, pad_value: tuple[int, ...]) -> np.ndarray:
    def pad(group: np.ndarray, channels: slice) -> np.ndarray:
        if any(mirrored):
            group = cv2.flip(group, int(mirrored[0]))
        # This copies even with no border, so that a waiting tile does not keep its whole scene in memory.
        below, beside = side - group.shape[0], side - group.shape[1]
        return cv2.copyMakeBorder(group, 0, below, 0, beside, cv2.BORDER_CONSTANT, value=pad_value[channels])

    return in_channel_groups(pad, pixels)


def _iterate_windows(tiling: Tiling, size: tuple[int, int], limited: bool) -> Iterator[Window]:
    """The scene's windows, with a line now and then, since the progress bar counts only whole scenes."""
    count, _ = tiling.count(*size)
    if limited and count > _MAX_TILES:
        raise UserError(
            f"tiles of {tiling.size} px that overlap by {tiling.overlap} would number {count:,}, and the limit for one "
            f"scene is {_MAX_TILES:,}. Choose a smaller overlap, a smaller scale, or a part of it with --aoi."
        )
    reported = time.monotonic()
    for number, window in enumerate(tiling.windows(*size)):
        if time.monotonic() - reported > _REPORT_SECONDS:
            reported = time.monotonic()
            logger.info(f"At tile {number:,} of this scene's {count:,}.")
        yield window


def input_tiles(
    scene: SceneReader,
    runtime: Runtime,
    scales: Sequence[float],
    flip: bool,
    area: shapely.Geometry | None = None,
    first: int = 0,
    grid: SquareGrid = IDENTITY_GRID,
) -> Iterator[InputTile]:
    """Each tile from the index `first` on that holds data and touches `area`, which is in the scene's pixels.

    Each is read, resampled to `grid` and resized on its own, so that memory does not grow with the scene.
    """
    data, pad_value = runtime.config.data, runtime.config.input.pad_value
    flips = (_NO_FLIP, *(_FLIPS if flip else ()))
    size = grid.get_size(scene.width, scene.height)
    passes = with_coarse_scales(scales, runtime.config.predict.coarse_scales)
    passes = tuple(scale for scale in passes if scale in scales or scale * max(size) >= _MIN_COARSE_SIDE)
    tiling = Tiling(data.tile_size, data.tile_overlap, passes)
    for number, window in enumerate(_iterate_windows(tiling, size, limited=area is None)):
        pending = [(index, mirrored) for index, mirrored in enumerate(flips, number * len(flips)) if index >= first]
        if not pending or not _is_needed(scene, grid, window, area):
            continue
        pixels = scene.scaled_window(*window, pad_value, grid)
        side = data.tile_size if runtime.fixed_size else get_input_side(window.width, window.height, data.tile_size)
        for index, mirrored in pending:
            placement = Placement(window, mirrored, coarse=window.scale not in scales)
            yield InputTile(_pad_tile(pixels, mirrored, side, pad_value), placement, index)
