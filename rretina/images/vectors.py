"""Users' vector files, read through pyogrio.

GDAL picks its driver by a file's content, and some drivers fetch from hosts or open other files. So a file reaches it
only when its content is that of a format that holds its own data.
"""

import json
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from defusedxml import ElementTree

from rretina._errors import UserError, require_extra

_FORMATS = "GeoPackage, Shapefile (also zipped), GeoJSON, FlatGeobuf, KML, KMZ, GML, MapInfo TAB and File Geodatabase"
_SIGNATURES = {".gpkg": b"SQLite format 3\0", ".shp": b"\0\0\x27\x0a", ".fgb": b"fgb\3", ".tab": b"!table"}
_GEOJSON_TYPES = ("FeatureCollection", "Feature", "Polygon", "MultiPolygon", "GeometryCollection")
# What makes GDAL take a file for a pointer to other data, wherever it stands.
_POINTER = re.compile(rb"<OGRVRTDataSource|<OGRWFSDataSource|WFS_Capabilities|gdal_streamed_alg|IsSeamless", re.I)
_HEAD_BYTES = 1 << 16

_Source = tuple[str | bytes, dict[str, str]]  # What pyogrio opens, and the driver's options.


class Layer(NamedTuple):
    """`geometries` [N] holds shapely geometries or None, and each of `fields` an array [N]."""

    name: str
    crs: str | None
    geometries: np.ndarray
    fields: dict[str, np.ndarray]


def read_layers(path: Path) -> list[Layer]:
    """The layers of a vector file that have geometry. It runs no code and uses no network."""
    require_extra("geo", "pyogrio", f"{path}: reading a vector file")
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        return [layer for source, options in _list_sources(path) for layer in _read_source(source, options)]
    except UserError:
        raise
    except OSError as error:
        raise UserError(f"{path}: cannot open the file ({error.strerror or error}).") from None
    except UnboundLocalError:  # How pyogrio fails on a coordinate system that it cannot decode.
        raise UserError(f"{path}: its coordinate system is not UTF-8 text. Export the layer again.") from None
    except (DataSourceError, DataLayerError, zipfile.BadZipFile, ValueError, SyntaxError, RecursionError) as error:
        cause = re.sub(r"/vsimem/\S+?(?=['\s]|$)", path.name, str(error)).split(";")[0].rstrip(".")
        raise UserError(f"{path}: cannot read it as a vector file ({cause}). Export the layer again.") from None


def _read_source(source: str | bytes, options: dict[str, str]) -> list[Layer]:
    import pyogrio

    layers = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of heights, field types and file names, none of which is used.
        for index, (name, geometry_type) in enumerate(pyogrio.list_layers(source)):
            if geometry_type is not None:
                about, _, wkb, columns = pyogrio.raw.read(source, layer=index, force_2d=True, **options)
                geometries = shapely.from_wkb(wkb, on_invalid="ignore")
                fields = dict(zip(about["fields"], columns, strict=True))
                layers.append(Layer(str(name), about["crs"], geometries, fields))
    return layers


def _list_sources(path: Path) -> list[_Source]:
    suffix = path.suffix.lower()
    if suffix == ".gdb" and path.is_dir():
        return [(_escape_path(path), {})]
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if _POINTER.search(head):
        raise _create_format_error(path, "only points to other files or hosts")
    if suffix in _SIGNATURES and head.startswith(_SIGNATURES[suffix]):
        return [(_escape_path(path), {})]
    if suffix in (".geojson", ".json"):
        return [(_read_geojson(path), {"DATE_AS_STRING": "YES"})]
    if suffix in (".kml", ".gml"):
        return [_create_xml_source(path, path.read_bytes())]
    if suffix in (".zip", ".kmz"):
        return _list_zipped_sources(path)
    raise _create_format_error(
        path, "is not what its name says" if suffix in _SIGNATURES else "is in a format that is not read"
    )


def _escape_path(path: Path) -> str:
    """A name for exactly this file. pyogrio would parse one with "!" or ";" as an address, and open another."""
    name = str(path.absolute())
    return f"/vsisubfile/0,{name}" if re.search("[!;?\t\r\n]", name) else name


def _create_format_error(path: Path, cause: str) -> UserError:
    return UserError(f"{path} {cause}. Save the layer as a GeoPackage. These formats are read: {_FORMATS}.")


def _read_geojson(path: Path) -> bytes:
    def remove_links(members: dict[str, Any]) -> dict[str, Any]:
        for key, value in members.items():
            if key.lower() == "crs" and isinstance(value, dict):
                kinds = {str(kind).lower() for name, kind in value.items() if name.lower() == "type"}
                if not kinds <= {"name", "epsg"}:
                    raise UserError(f"{path}: its coordinate system is a link. Export the layer in EPSG:4326.")
        return members

    document = json.loads(path.read_bytes(), object_hook=remove_links)
    if not isinstance(document, dict) or document.get("type") not in _GEOJSON_TYPES:
        raise _create_format_error(path, "is not GeoJSON with features or polygons")
    features = document.get("features")
    for number, feature in enumerate(features if isinstance(features, list) else (), 1):
        if not isinstance(feature, dict) or feature.get("type") != "Feature":  # GDAL would skip it without a word.
            raise UserError(f'{path}, feature {number}: it lacks "type": "Feature". Correct or remove the feature.')
    content = json.dumps(document).encode()
    if _POINTER.search(content):
        raise _create_format_error(path, "only points to other files or hosts")
    return content


def _create_xml_source(path: Path, content: bytes) -> _Source:
    """Given as bytes, so that GDAL sees no schema beside it either."""
    root = ElementTree.fromstring(content).tag.rpartition("}")[2]
    if root not in ("kml", "FeatureCollection") or _POINTER.search(content):
        raise _create_format_error(path, "is not KML or GML")
    return re.sub(rb"(?i)schemaLocation", b"unusedLocation", content), {}  # GDAL would fetch the schema.


def _list_zipped_sources(path: Path) -> list[_Source]:
    sources: list[_Source] = []
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            suffix = Path(name).suffix.lower()
            with archive.open(name) as member:
                if suffix == ".kml":
                    sources.append(_create_xml_source(path, member.read()))
                elif suffix == ".shp" and member.read(4) == _SIGNATURES[suffix]:
                    sources.append((f"/vsizip/{path.absolute()}/{name}", {}))
    if not sources:
        raise _create_format_error(path, "holds no Shapefile and no KML")
    return sources
