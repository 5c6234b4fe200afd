"""An area of interest: the polygons of a vector file, placed on scenes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from rretina._errors import UserError
from rretina._log import logger
from rretina._messages import counted
from rretina.images.georeference import Georeference
from rretina.images.reader import SceneReader
from rretina.images.vectors import read_layers

_MARGIN = 0.1  # Of the scene's extent. The centre of an object at the border may lie just outside the scene.
_SEGMENTS = 256  # Across the scene. A straight edge in one coordinate system is a curve in another.


@dataclass(frozen=True)
class Area:
    """`parts` holds each layer's coordinate system and the union of its polygons."""

    path: Path
    parts: list[tuple[Any, shapely.Geometry]]

    def in_pixels(self, scene: SceneReader) -> shapely.Geometry:
        """The part of the area on and around a scene, in its pixels and prepared for tests. It may be empty."""
        georeference = scene.require_georeference("--aoi", wgs84=True)
        placed = [
            _project_to_pixels(geometry, crs, extent, georeference)
            for crs, geometry in self.parts
            for extent in _compute_extents(georeference, scene.width, scene.height, crs)
        ]
        area = shapely.union_all(placed)
        shapely.prepare(area)
        return area


def read_area(path: Path) -> Area:
    """The polygons of all layers of a vector file, in any coordinate system."""
    parts, others, shapeless = [], 0, 0
    for layer in read_layers(path):
        shapes = shapely.get_parts(shapely.get_parts(layer.geometries))  # A collection may hold multipolygons.
        polygons = shapes[(shapely.get_dimensions(shapes) == 2) & ~shapely.is_empty(shapes)]
        others += len(shapes) - len(polygons)
        shapeless += int(shapely.is_missing(layer.geometries).sum())
        if len(polygons):
            crs = _parse_crs(path, layer.crs, polygons)
            parts.append((crs, shapely.union_all(shapely.make_valid(polygons))))
    if shapeless:
        logger.warning(f"{path}: leaving out {counted(shapeless, 'feature')} whose shape is missing or cannot be read.")
    if not parts:
        raise UserError(f"{path} holds no polygons. Draw the area as polygons, or buffer its points and lines.")
    if others:
        logger.warning(f"{path}: only its polygons count as the area, and not its {counted(others, 'other shape')}.")
    return Area(path, parts)


def _parse_crs(path: Path, name: str | None, polygons: np.ndarray) -> Any:
    from rasterio import CRS

    crs = CRS.from_user_input(name) if name else CRS()
    if not (crs.is_geographic or crs.is_projected):
        raise UserError(f"{path} has no coordinate system. Assign one, or put the Shapefile's .prj beside it.")
    limits = (360, 90) if crs.is_geographic else np.finfo(float).max
    if not (np.abs(shapely.get_coordinates(polygons)) <= limits).all():
        raise UserError(
            f"{path}: its coordinates do not fit its coordinate system ({crs.to_string()[:40]}). "
            "Export the layer again, in EPSG:4326 with the longitude first."
        )
    return crs


def _compute_extents(georeference: Georeference, width: int, height: int, crs: Any) -> list[shapely.Polygon]:
    """Rectangles in `crs` that cover the scene. What lies far outside may have no place in the scene's system."""
    from rasterio._err import CPLE_BaseError
    from rasterio.warp import transform_bounds

    corners = georeference.to_map(np.array([[0.0, 0], [width, 0], [width, height], [0, height]]))
    try:
        west, south, east, north = transform_bounds(georeference.crs, crs, *corners.min(axis=0), *corners.max(axis=0))
    except CPLE_BaseError:
        return []
    if not np.isfinite([west, south, east, north]).all():  # The scene lies where `crs` does not reach.
        return []
    if crs.is_geographic and east < west:
        east += 360
    dx, dy = _MARGIN * (east - west), _MARGIN * (north - south)
    if not crs.is_geographic:
        return [shapely.box(west - dx, south - dy, east + dx, north + dy)]
    south, north = max(south - dy, -90), min(north + dy, 90)
    return [shapely.box(west - dx + turn, south, east + dx + turn, north) for turn in (-360, 0, 360)]


def _project_to_pixels(
    geometry: shapely.Geometry, crs: Any, extent: shapely.Polygon, georeference: Georeference
) -> Any:
    near = shapely.segmentize(geometry & extent, extent.length / 4 / _SEGMENTS)
    return shapely.make_valid(shapely.transform(near, lambda points: georeference.to_pixels(points, crs)))
