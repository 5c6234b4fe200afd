"""Writing objects as map layers: RFC 7946 GeoJSON for one scene, and a GeoPackage for all scenes of a run."""

import errno
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import shapely

from rretina._errors import UserError
from rretina.images.georeference import LONGITUDE_LATITUDE, Georeference
from rretina.results.map_fields import (
    MEASURES,
    compute_map_fields,
    compute_wgs84_outlines,
    convert_to_cells,
    create_counterclockwise_polygons,
)
from rretina.structures import Detections

_GEOJSON_VERSION = 1
_TEXT_FIELDS = ("id", "scene", "class")
_CHUNK_ROW_COUNT = 20_000  # Bounds the memory of writing a GeoPackage.

Columns = dict[str, np.ndarray]


def _require_georeference(scene: str, objects: Detections) -> Georeference:
    if objects.georeference is None:
        raise UserError(f"The scene {scene!r} has no map coordinates, which a map layer needs. Use --format csv.")
    return objects.georeference


def write_geojson(path: Path, scene: str, objects: Detections) -> None:
    georeference = _require_georeference(scene, objects)
    fields = {
        name: convert_to_cells(values) for name, values in compute_map_fields(scene, objects, georeference).items()
    }
    features = [
        {
            "type": "Feature",
            "geometry": outline.__geo_interface__,
            "properties": {name: values[row] for name, values in fields.items()},
        }
        for row, outline in enumerate(compute_wgs84_outlines(objects.polygons, georeference))
    ]
    collection = {"type": "FeatureCollection", "format_version": _GEOJSON_VERSION, "features": features}
    path.write_bytes(json.dumps(collection, allow_nan=False).encode() + b"\n")


def write_geopackage(
    path: Path, scenes: Iterable[tuple[str, Detections]], layer_metadata: Mapping[str, str] | None = None
) -> None:
    """The layer is in the rasters' coordinate system if they share one, and else in longitude and latitude."""
    import pyogrio.errors
    import pyogrio.raw

    georeferences = (_require_georeference(*scene) for scene in scenes)
    first = next(georeferences, None)
    crs = first.to_json()["crs"] if first and all(other.crs == first.crs for other in georeferences) else None
    if crs is None:
        for scene, objects in scenes:
            if not _require_georeference(scene, objects).has_wgs84_transform:
                raise UserError(
                    f"The scenes differ in their coordinate systems, and that of {scene!r} cannot be transformed to "
                    "WGS 84. Predict the scenes of each system into their own output directory."
                )
    type_ids = (shapely.get_type_id(chunk["geometry"]) for chunk in _iterate_chunks(scenes, in_own_crs=False))
    is_multi = crs is None and any((ids == shapely.GeometryType.MULTIPOLYGON).any() for ids in type_ids)
    row_count = 0
    try:
        for index, columns in enumerate(_iterate_chunks(scenes, in_own_crs=crs is not None)):
            geometries = shapely.to_wkb(columns.pop("geometry"))
            row_count += len(geometries)
            for name in _TEXT_FIELDS:  # A file name in another encoding cannot be written as UTF-8.
                columns[name] = np.array([_escape_surrogates(text) for text in columns[name]], object)
            pyogrio.raw.write(
                path,
                geometries,
                list(columns.values()),
                list(columns),
                layer="detections",
                driver="GPKG",
                geometry_type="MultiPolygon" if is_multi else "Polygon",
                promote_to_multi=is_multi,
                crs=crs or LONGITUDE_LATITUDE,
                append=index > 0,
                layer_metadata={key: _escape_surrogates(text) for key, text in (layer_metadata or {}).items()} or None,
                dataset_options={"VERSION": "1.2"},  # Older GDAL and QGIS warn about later versions.
            )
        # GDAL writes the spatial index and the metadata on closing, where a full disk raises no error.
        info = pyogrio.read_info(path)
        has_metadata = (info["layer_metadata"] or {}).keys() >= (layer_metadata or {}).keys()
        if info["features"] != row_count or not has_metadata or not info["capabilities"]["fast_spatial_filter"]:
            raise OSError(errno.EIO, "the GeoPackage is incomplete")
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise OSError(errno.EIO, str(error)) from None


def _escape_surrogates(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _iterate_chunks(scenes: Iterable[tuple[str, Detections]], in_own_crs: bool) -> Iterator[Columns]:
    """The fields and the `geometry` of whole scenes, in one chunk or more."""
    tables: list[Columns] = []
    row_count = 0
    for scene, objects in scenes:
        if row_count >= _CHUNK_ROW_COUNT:
            yield _concatenate_columns(tables)
            tables, row_count = [], 0
        georeference = _require_georeference(scene, objects)
        if in_own_crs:
            geometries = create_counterclockwise_polygons(georeference.to_map(objects.polygons))
        else:
            geometries = compute_wgs84_outlines(objects.polygons, georeference)
        tables.append(compute_map_fields(scene, objects, georeference) | {"geometry": geometries})
        row_count += len(objects) + 1  # An empty scene takes memory too.
    yield _concatenate_columns(tables)


def _concatenate_columns(tables: list[Columns]) -> Columns:
    if not tables:
        return {name: np.zeros(0) for name in (*_TEXT_FIELDS, "score", *MEASURES)} | {"geometry": np.zeros(0, object)}
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
