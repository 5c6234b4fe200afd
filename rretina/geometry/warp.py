"""What becomes of objects in augmented views of their tiles. One native call serves many samples."""

from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike

from rretina.geometry import native
from rretina.geometry.arrays import as_polygons, as_rows
from rretina.geometry.backend import use_native
from rretina.geometry.boxes import polygons_to_boxes
from rretina.geometry.polygons import visible_fraction


class WarpedObjects(NamedTuple):
    boxes: np.ndarray  # [N,5] in the view; zeros for an object that it does not show
    in_tile: np.ndarray  # [N] the fraction of each object that the tile shows
    in_view: np.ndarray  # [N] the fraction that is left in the view


def warp_objects(polygons: ArrayLike, warps: ArrayLike, tile_sizes: ArrayLike, size: int) -> WarpedObjects:
    """Carry polygons [N,4,2] from tiles of (width, height) [N,2] into square views, by the affine maps [N,2,3]."""
    polygons = as_polygons(polygons)
    count = len(polygons)
    warps, tile_sizes = as_rows(warps, "warps", (2, 3), count), as_rows(tile_sizes, "tile_sizes", (2,), count)
    if not use_native():
        return _with_shapely(polygons, warps, tile_sizes, size)
    result = WarpedObjects(np.empty((count, 5)), np.empty(count), np.empty(count))
    native.call("warp_objects", polygons, warps, tile_sizes, count, float(size), *result)
    return result


def _with_shapely(polygons: np.ndarray, warps: np.ndarray, tile_sizes: np.ndarray, size: int) -> WarpedObjects:
    def warp(points: np.ndarray) -> np.ndarray:
        return points @ warps[:, :, :2].swapaxes(1, 2) + warps[:, None, :, 2]

    warped, tile_sizes = warp(polygons), tile_sizes[:, None]
    in_tile, in_window = visible_fraction(polygons / tile_sizes, 0, 0, 1, 1), visible_fraction(warped, 0, 0, size, size)
    in_view = np.minimum(in_tile, in_window)
    cut_twice = (in_view > 0) & (np.maximum(in_tile, in_window) < 1)
    if cut_twice.any():
        tiles = warp(tile_sizes * [[0, 0], [1, 0], [1, 1], [0, 1]])[cut_twice]
        windows = shapely.clip_by_rect(shapely.polygons(tiles), 0, 0, size, size)
        shapes = shapely.make_valid(shapely.polygons(warped[cut_twice]))
        in_view[cut_twice] = shapely.area(shapely.intersection(shapes, windows)) / shapely.area(shapes)
    return WarpedObjects(np.where(in_view[:, None] > 0, polygons_to_boxes(warped), 0.0), in_tile, in_view)
