"""What GeoJSON, GeoPackage and CSV files say of each detection."""

import numpy as np
import shapely
from shapely.geometry.polygon import orient

from rretina.geometry.fronts import REVERSED
from rretina.geometry.polygons import signed_areas
from rretina.images.georeference import Georeference
from rretina.structures import Detections

MEASURES = ("length_m", "width_m", "area_m2", "bearing")
DEGREE_DECIMALS = 9  # A tenth of a millimetre, fine enough for a drone's pixels.


def compute_map_fields(scene: str, detections: Detections, georeference: Georeference | None) -> dict[str, np.ndarray]:
    """The columns [N]. An `id` is the same in every format, and unique across scenes."""
    fields = {
        "id": np.array([f"{scene}_{number}" for number in range(1, len(detections) + 1)], object),
        "scene": np.full(len(detections), scene, object),
        "class": np.array(detections.class_names, object)[detections.labels],
        "score": detections.scores.astype(np.float64).round(6),
    }
    if georeference is not None:
        fields |= {name: values.round(4) for name, values in detections.map_measures(georeference).items()}
        fields["bearing"] %= 180  # Rounding may have reached it.
        if "heading" in fields:
            fields["heading"] %= 360
    return fields


def convert_to_cells(column: np.ndarray) -> list[object]:
    """A column [N] as Python values, with None for NaN."""
    return list((np.where(np.isnan(column), np.array(None), column) if column.dtype.kind == "f" else column).tolist())


def compute_wgs84_outlines(polygons: np.ndarray, georeference: Georeference) -> np.ndarray:
    """Boxes [N,4,2] in pixels -> shapely geometries [N] as RFC 7946 requires them.

    That is longitude and latitude, counterclockwise, and cut in two where a box crosses the antimeridian.
    """
    corners = georeference.to_degrees(polygons)
    longitudes = np.unwrap(corners[..., 0], period=360)
    corners[..., 0] = longitudes - 360 * np.floor((longitudes.min(axis=1, keepdims=True) + 180) / 360)
    outlines = create_counterclockwise_polygons(corners)
    for row in np.flatnonzero(corners[..., 0].max(axis=1) > 180):
        sides = [shapely.Polygon(corners[row] - (turn, 0)) & shapely.box(-180, -90, 180, 90) for turn in (0, 360)]
        outlines[row] = shapely.MultiPolygon([orient(side) for side in sides if side.area])
    return np.asarray(shapely.transform(outlines, lambda points: points.round(DEGREE_DECIMALS)))


def create_counterclockwise_polygons(corners: np.ndarray) -> np.ndarray:
    """Corners [N,4,2] on a map -> shapely polygons [N]. The first edge stays first."""
    clockwise_mask = signed_areas(corners)[:, None, None] < 0
    return np.asarray(shapely.polygons(np.where(clockwise_mask, corners[:, REVERSED], corners)))
