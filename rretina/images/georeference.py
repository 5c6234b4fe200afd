"""Where a scene's pixels lie on the Earth, and how large things in it are on the ground."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from rretina._errors import UserError

LONGITUDE_LATITUDE = "EPSG:4326"  # rasterio and pyogrio put the longitude first.
_EQUATORIAL_RADIUS, _ECCENTRICITY_SQUARED = 6378137.0, 0.00669437999014  # WGS 84.
_UNIT_SQUARE = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
_MAX_ANISOTROPY = 1.05  # Below this ratio of a pixel's axes on the ground, resampling would only add blur.
_MAX_SPLINE_POINTS = 1000  # Fitting a thin plate spline takes cubic time.


class SquareGrid(NamedTuple):
    """The map (x, y) -> (x_scale x + shear y, y_scale y) from a scene's pixels to square ground pixels."""

    x_scale: float = 1.0
    shear: float = 0.0
    y_scale: float = 1.0

    @property
    def is_identity(self) -> bool:
        return self == (1, 0, 1)

    def get_size(self, width: int, height: int) -> tuple[int, int]:
        """The width and height of the grid that covers a scene."""
        return max(1, round(self.x_scale * width + abs(self.shear) * height)), max(1, round(self.y_scale * height))

    def to_scene(self, points: np.ndarray, height: int) -> np.ndarray:
        """Points [...,2] in the grid -> in a scene of `height` rows, whose leftmost corner is at x = 0 in the grid."""
        y = points[..., 1] / self.y_scale
        return np.stack([(points[..., 0] - self.shear * y + min(self.shear * height, 0)) / self.x_scale, y], axis=-1)


IDENTITY_GRID = SquareGrid()


class Resolution(NamedTuple):
    """`gsd` is the side of a pixel of `grid` in metres, or None where that is unknown."""

    gsd: float | None = None
    grid: SquareGrid = IDENTITY_GRID


class Georeference(NamedTuple):
    """rasterio's CRS, and its affine transform from pixels to that system. Pixel (0, 0) is the outer corner.

    With ground control points `gcps`, each (column, row, x, y), `transform` is only their least-squares fit.
    """

    crs: Any
    transform: Any
    gcps: tuple[tuple[float, ...], ...] = ()

    @staticmethod
    def from_gcps(crs: Any, pixels: np.ndarray, coordinates: np.ndarray) -> Georeference | None:
        """From matching points [N,2]. None if they are collinear."""
        from rasterio import Affine

        if crs.is_geographic:  # Longitudes must be continuous across the antimeridian.
            coordinates[:, 0] = np.unwrap(coordinates[:, 0], period=_get_full_turn(crs))
        matrix, _, rank, _ = np.linalg.lstsq(np.column_stack([pixels, np.ones(len(pixels))]), coordinates)
        gcps = tuple(map(tuple, np.unique(np.hstack([pixels, coordinates]), axis=0).tolist()))
        return Georeference(crs, Affine(*matrix.T.ravel().tolist()), gcps) if rank == 3 else None

    @property
    def has_wgs84_transform(self) -> bool:
        """False for a local CRS, such as a site grid, and for one of another planet."""
        return _has_wgs84_transform(self.crs)

    def move_origin(self, left: int, top: int) -> Georeference:
        """That of a window whose first pixel is (`left`, `top`)."""
        gcps = tuple((column - left, row - top, x, y) for column, row, x, y in self.gcps)
        return Georeference(self.crs, self.transform @ self.transform.translation(left, top), gcps)

    def to_map(self, pixels: np.ndarray) -> np.ndarray:
        """Pixel coordinates [...,2] -> coordinates in `crs`."""
        return self._transform_points(pixels, inverse=False)

    def _transform_points(self, points: np.ndarray, inverse: bool) -> np.ndarray:
        if not self.gcps or not points.size:
            matrix = np.reshape(tuple(~self.transform if inverse else self.transform)[:6], (2, 3))
            return np.asarray(points @ matrix[:, :2].T + matrix[:, 2])
        from rasterio._err import CPLE_BaseError
        from rasterio.control import GroundControlPoint
        from rasterio.transform import GCPTransformer

        gcps, (x, y) = [GroundControlPoint(row, column, *xy) for column, row, *xy in self.gcps], points.reshape(-1, 2).T
        try:
            with GCPTransformer(gcps, tps=len(gcps) <= _MAX_SPLINE_POINTS) as transformer:
                result = (
                    transformer.rowcol(x, y, op=np.positive)[::-1] if inverse else transformer.xy(y, x, offset="ul")
                )
        except (CPLE_BaseError, ValueError) as error:
            raise UserError(
                f"its ground control points give no transform ({error}). Check them with gdalinfo."
            ) from None
        return np.transpose(result).reshape(points.shape)

    def to_degrees(self, pixels: np.ndarray) -> np.ndarray:
        """Pixel coordinates [...,2] -> longitude and latitude on WGS 84."""
        degrees = reproject_points(self.to_map(pixels), self.crs, LONGITUDE_LATITUDE)
        if (np.abs(degrees[..., 1]) > 90).any():
            raise UserError("its coordinates lie off the globe. Check its coordinate system with gdalinfo.")
        return degrees

    def to_pixels(self, points: np.ndarray, crs: Any) -> np.ndarray:
        """Points [...,2] in any coordinate system -> pixel coordinates."""
        points = reproject_points(points, crs, self.crs)
        if self.crs.is_geographic:  # A raster may count its longitudes past 180, so count them as it does.
            turn, origin = _get_full_turn(self.crs), self.transform.c
            west = origin - turn / 4 if origin < -turn / 2 else max(origin - turn / 4, -turn / 2)
            points[..., 0] -= turn * np.floor((points[..., 0] - west) / turn)
        return self._transform_points(points, inverse=True)

    def measure(self, polygons: np.ndarray) -> dict[str, np.ndarray]:
        """`length_m`, `width_m`, `area_m2`, `bearing` and `heading`, each [N], of boxes [N,4,2] in pixels.

        They are taken on the WGS 84 ellipsoid, so the units and the distortion of `crs` do not matter. The bearing is
        that of the side that is longer on the ground, in degrees clockwise from true north, from 0 to 180. The
        heading is the direction that the first edge faces, from 0 to 360. A local CRS is measured in its own plane,
        with its y axis as north.
        """
        first, second = self._measure_sides(polygons)
        sides = np.linalg.norm([first, second], axis=2)
        east, north = np.where(sides[0] >= sides[1], first.T, second.T)
        return {
            "length_m": sides.max(axis=0),
            "width_m": sides.min(axis=0),
            "area_m2": np.abs(first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]),
            "bearing": np.degrees(np.arctan2(east, north)) % 180,
            "heading": np.degrees(np.arctan2(*-second.T)) % 360,
        }

    def _measure_sides(self, polygons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Boxes [N,4,2] in pixels -> their first and second sides [N,2], in metres east and north."""
        if self.has_wgs84_transform:
            corners = _project_to_tangent_plane(np.radians(self.to_degrees(polygons)))
        else:
            corners = self.to_map(polygons) * self.crs.units_factor[1]
            if self.crs.is_geographic:
                radius = float(re.findall(r'(?:SPHEROID|ELLIPSOID)\[".*?",([^,]+)', self.crs.to_wkt())[0])
                corners = _project_to_tangent_plane(corners, radius, 0)
        first_diagonal, second_diagonal = corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1]
        return (first_diagonal - second_diagonal) / 2, (first_diagonal + second_diagonal) / 2

    def get_resolution(self, width: int, height: int) -> Resolution:
        """That of the pixel at the centre of a scene. It is unknown off the globe, and in unknown units."""
        try:
            steps = np.vstack(self._measure_sides(_UNIT_SQUARE[None] + (width / 2, height / 2)))
        except UserError:
            return Resolution()
        gsd = np.sqrt(abs(np.linalg.det(steps)))
        if not gsd > 0 or self.crs.units_factor[0] == "unknown":
            return Resolution()
        grid = IDENTITY_GRID
        if np.linalg.cond(steps) > _MAX_ANISOTROPY:
            column_step, row_step = np.linalg.norm(steps, axis=1)
            # The finer axis keeps its detail, as long as the grid has at most four times the scene's pixels.
            area, gsd = gsd**2, np.clip(min(column_step, row_step), gsd / 2, gsd)
            x_scale, shear, y_scale = np.array([column_step**2, steps[0] @ steps[1], area]) / (column_step * gsd)
            grid = SquareGrid(float(f"{x_scale:.4g}"), round(float(shear), 3) + 0.0, float(f"{y_scale:.4g}"))
        return Resolution(float(f"{gsd:.6g}"), grid)

    def to_json(self) -> dict[str, Any]:
        values = {"crs": self.crs.to_wkt(version="WKT2_2019"), "transform": list(self.transform)[:6]}
        return values | ({"gcps": self.gcps} if self.gcps else {})

    @staticmethod
    def from_json(values: dict[str, Any]) -> Georeference:
        import rasterio

        gcps = tuple(map(tuple, values.get("gcps", ())))
        return Georeference(rasterio.CRS.from_wkt(values["crs"]), rasterio.Affine(*values["transform"]), gcps)


def _get_full_turn(crs: Any) -> float:
    """360 degrees in the angular unit of a geographic `crs`."""
    return float(round(2 * np.pi / crs.units_factor[1], 6))


@lru_cache
def _has_wgs84_transform(crs: Any) -> bool:
    from rasterio._err import CPLE_BaseError, CPLE_NotSupportedError
    from rasterio.warp import transform

    try:
        transform(crs, LONGITUDE_LATITUDE, [0], [0])
    except CPLE_BaseError as error:  # Any other error means that only this point is outside the CRS's domain.
        return not isinstance(error, CPLE_NotSupportedError)
    return True


def reproject_points(points: np.ndarray, source: Any, target: Any) -> np.ndarray:
    """Points [...,2], from one coordinate system to another."""
    from rasterio._err import CPLE_BaseError
    from rasterio.errors import CRSError, RasterioError
    from rasterio.warp import transform

    if not points.size or source == target:  # A local CRS has no transform, not even to itself.
        return points.astype(np.float64)
    hint = "Check the coordinate system with gdalinfo or ogrinfo."
    try:
        result = np.transpose(transform(source, target, *points.reshape(-1, 2).T.tolist()))
    except (CPLE_BaseError, CRSError, RasterioError) as error:
        raise UserError(f"its coordinates cannot be transformed ({str(error)[:80]}). {hint}") from None
    if not np.isfinite(result).all():
        raise UserError(f"its coordinates lie outside the area of their system. {hint}")
    return result.reshape(points.shape)


def _project_to_tangent_plane(
    radians: np.ndarray,
    semi_major_axis: float = _EQUATORIAL_RADIUS,
    eccentricity_squared: float = _ECCENTRICITY_SQUARED,
) -> np.ndarray:
    """Corners [N,4,2] as longitude and latitude -> metres east and north of each box's centre."""
    longitude, latitude = radians.transpose(2, 0, 1)
    normals = np.stack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)], axis=2
    )
    radius = semi_major_axis / np.sqrt(1 - eccentricity_squared * np.sin(latitude) ** 2)
    geocentric = radius[..., None] * normals * (1, 1, 1 - eccentricity_squared)

    up = normals.sum(axis=1)
    up /= np.linalg.norm(up, axis=1, keepdims=True)
    meridian = np.arctan2(up[:, 1], up[:, 0])
    east = np.column_stack([-np.sin(meridian), np.cos(meridian), np.zeros(len(up))])
    axes = np.stack([east, np.cross(up, east)], axis=2)
    return np.asarray((geocentric - geocentric.mean(axis=1, keepdims=True)) @ axes)
