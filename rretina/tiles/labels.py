"""Which objects each tile holds."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rretina.geometry.polygons import visible_fraction
from rretina.images.georeference import IDENTITY_GRID, SquareGrid
from rretina.structures import IGNORED, Objects
from rretina.tiles.grid import Tiling, Window

_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Tile:
    """`objects` are in tile pixels and uncut. `best_view` [N]: no tile at this scale shows more of the object.

    A `coarse` tile is of a level of `data.pyramid`. Augmentation applies `grid`, which makes the pixels square.
    """

    name: str
    path: Path
    scene: str
    scale: float
    left: int
    top: int
    width: int
    height: int
    objects: Objects
    best_view: np.ndarray
    coarse: bool = False
    grid: SquareGrid = IDENTITY_GRID


def label_tiles(
    scene: str, objects: Objects, size: tuple[int, int], tiling: Tiling, folder: Path, min_visible: float
) -> list[Tile]:
    """The tiles of a scene of `size` (width, height), whose files are in `folder`, with the objects they show."""
    windows = list(tiling.windows(*size))
    tiles = []
    for scale in tiling.scales:
        at_scale = [window for window in windows if window.scale == scale]
        polygons = objects.polygons * scale
        views = _views(polygons, at_scale)
        most = np.zeros(len(objects))
        for rows, fractions in views:
            most[rows] = np.maximum(most[rows], fractions)
        for window, (rows, fractions) in zip(at_scale, views, strict=True):
            best = (fractions >= most[rows] - _TOLERANCE) & (fractions > 0)
            enough = best | ((fractions >= min_visible - _TOLERANCE) & (fractions > 0))
            flags = np.where(enough, objects.flags[rows], IGNORED).astype(np.int8)
            shown = Objects(polygons[rows] - (window.left, window.top), objects.labels[rows], flags)
            path = folder / tiling.file_name(scene, window)
            tiles.append(Tile(path.stem, path, scene, *window, shown, best))
    return tiles


def _views(polygons: np.ndarray, windows: list[Window]) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each window, the rows of `polygons` [N,4,2] that it shows, and the fraction of each that shows."""
    (x0, y0), (x1, y1) = polygons.min(axis=1).T, polygons.max(axis=1).T
    views, seen = [], np.zeros(len(polygons), bool)
    for _, left, top, width, height in windows:
        right, bottom = left + width, top + height
        rows = np.flatnonzero((x1 > left) & (x0 < right) & (y1 > top) & (y0 < bottom))
        fractions = visible_fraction(polygons[rows], left, top, right, bottom) if len(rows) else np.zeros(0)
        shown = fractions > _TOLERANCE
        views.append((rows[shown], fractions[shown]))
        seen[rows[shown]] = True
    # An object that lies outside the image goes to the nearest tile, where it is ignored, so that none is lost.
    centres = np.array([(left + width / 2, top + height / 2) for _, left, top, width, height in windows])
    for row in np.flatnonzero(~seen):
        nearest = int(np.square(centres - polygons[row].mean(axis=0)).sum(axis=1).argmin())
        views[nearest] = np.append(views[nearest][0], row), np.append(views[nearest][1], 0.0)
    return views
