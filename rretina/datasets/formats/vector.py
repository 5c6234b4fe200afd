"""Map layers beside a georeferenced raster, as QGIS saves them: GeoJSON, GeoPackage and Shapefile."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rretina._errors import UserError
from rretina._names import class_key
from rretina.datasets.encoding import decode, decode_detected
from rretina.datasets.formats.common import Context, Format, Labels, Row, labels_from_rows
from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.formats.shapes import NoBoxError, as_mapping, quadrilateral, reading_shape, ticked_flag
from rretina.datasets.formats.values import to_name, to_number
from rretina.datasets.text import LARGEST_NUMBER

LAYER_SUFFIXES = (".geojson", ".gpkg", ".shp")
_TITLES = {".geojson": "GeoJSON", ".json": "GeoJSON", ".gpkg": "GeoPackage", ".shp": "Shapefile"}
_CLASS_FIELDS = ("class", "classname", "label", "category", "type", "name")
# A Shapefile cuts the names of fields to ten letters, so `category_id` ends at its `i`.
_CLASS_NUMBER = re.compile(r"(class|cls|category|cat|label|type)(id?|idx|index|no|num|number|code)|cls")
_NOT_A_CLASS = ("id", "fid", "objectid", "difficult", "ignore")
_NO_BOX = ("Point", "MultiPoint", "LineString", "MultiLineString")
_LONGITUDE_LATITUDE = "EPSG:4326"
_Fields = Mapping[str, Any]


class _Layer(NamedTuple):
    """`geometries` have GeoJSON's form. `name` is None for the only layer of a file."""

    name: str | None
    crs: str
    geometries: list[Any]
    fields: list[_Fields]


def _read(file: LabelFile, image: Path | None, context: Context) -> Labels:
    path, title, rows = file.path, _TITLES[file.path.suffix.lower()], []
    layers = [_geojson_layer(file)] if title == "GeoJSON" else _gdal_layers(path, context)
    to_pixels = _projection(path, image, title)
    if len(layers) > 1:
        context.note("file", "with several layers, all of which are read as objects", path)
    for layer in layers:
        class_field = _class_field(path, layer, context)
        for number, (geometry, fields) in enumerate(zip(layer.geometries, layer.fields, strict=True), 1):
            location = f"layer {layer.name}, feature {number}" if layer.name else f"feature {number}"
            for part in _parts(geometry):
                with reading_shape(path, location, context, "feature"):
                    polygon = quadrilateral(to_pixels(_outer_ring(part), layer.crs))
                    name = to_name(fields.get(class_field) if class_field else layer.name or "object")
                    rows.append(Row(polygon, name, ticked_flag(fields.items()), location))
    return labels_from_rows(title, rows)


def _geojson_layer(file: LabelFile) -> _Layer:
    """Read as JSON, not through GDAL, so that its encodings and its errors are those of other label files."""
    document = as_mapping(file.json)
    features = [document] if document.get("type") == "Feature" else document.get("features")
    if not isinstance(features, list) or not all(isinstance(feature, dict) for feature in features):
        raise UserError(f"{file.path}: expected a GeoJSON FeatureCollection. Export the layer again.")
    properties = (as_mapping(feature.get("properties")) for feature in features)
    fields: list[_Fields] = [{class_key(key): value for key, value in each.items()} for each in properties]
    return _Layer(None, _crs_code(file.path, document), [feature.get("geometry") for feature in features], fields)


def _crs_code(path: Path, document: Mapping[str, Any]) -> str:
    """Only a code is taken from the file, since GDAL would open a path or an address given as a CRS."""
    named = str(document.get("crs") or "CRS84")
    if "CRS84" in named:
        return _LONGITUDE_LATITUDE
    if code := re.search(r"(EPSG|ESRI)[:/]+(?:[\d.]+[:/])?(\d{4,6})\b", named, re.IGNORECASE):
        return f"{code[1].upper()}:{int(code[2])}"
    raise UserError(f"{path}: its coordinate system has no EPSG code. Export the layer in EPSG:4326.")


def _gdal_layers(path: Path, context: Context) -> list[_Layer]:
    import shapely

    from rretina.images.vectors import read_layers

    found, layers = read_layers(path), []
    if not found:
        raise UserError(f"{path} has no layer of features. Save the labels into it, or move it away.")
    for layer in found:
        if layer.crs is None:
            remedy = "Put its .prj file beside it" if path.suffix.lower() == ".shp" else "Save it with one"
            raise UserError(f"{path}: the layer {layer.name!r} has no coordinate system. {remedy}.")
        if path.suffix.lower() == ".shp" and not _has_part(path, ".dbf"):
            raise UserError(f"{path}: its .dbf file, which holds the classes, is missing. Put it beside it.")
        columns = {class_key(key): list(map(_plain, values.tolist())) for key, values in layer.fields.items()}
        if path.suffix.lower() == ".shp" and not _has_part(path, ".cpg"):
            columns = _decoded(columns, path, context)
        geometries = [None if each is None else shapely.geometry.mapping(each) for each in layer.geometries]
        fields: list[_Fields] = [{key: each[row] for key, each in columns.items()} for row in range(len(geometries))]
        layers.append(_Layer(layer.name if len(found) > 1 else None, layer.crs, geometries, fields))
    return layers


def _has_part(shapefile: Path, suffix: str) -> bool:
    return shapefile.with_suffix(suffix).exists() or shapefile.with_suffix(suffix.upper()).exists()


def _decoded(columns: dict[str, list[Any]], path: Path, context: Context) -> dict[str, list[Any]]:
    """The text of a Shapefile that states no encoding comes as Latin-1, which keeps its bytes."""
    texts = sorted({value for column in columns.values() for value in column if isinstance(value, str)})
    try:
        contents = [text.encode("latin-1") for text in texts]
    except UnicodeError:  # Its .dbf file states one.
        return columns
    encoding = context.options.encoding
    if encoding is None:
        encoding = decode_detected(b" ".join(contents))[1]
        context.assumed_encodings[path] = encoding
    else:
        decode(b" ".join(contents), encoding, path)  # Refuses an encoding that does not fit.
    decoded = {text: each.decode(encoding or "utf-8", "replace") for text, each in zip(texts, contents, strict=True)}
    return {key: [decoded.get(value, value) for value in column] for key, column in columns.items()}


def _plain(value: Any) -> Any:
    """A column of whole numbers comes as floats once it has an empty cell."""
    if not isinstance(value, float):
        return value
    return None if math.isnan(value) else int(value) if value.is_integer() else value


def _class_field(path: Path, layer: _Layer, context: Context) -> str | None:
    """The field with a usual name, else a class number or the only text field; None for a layer of one class."""
    keys = list(dict.fromkeys(key for fields in layer.fields for key in fields))
    number = next(filter(_CLASS_NUMBER.fullmatch, keys), None)
    if usual := next((key for key in _CLASS_FIELDS if key in keys), None):
        if number and usual != "class" and not _go_together(layer.fields, number, usual):
            remark = f"with the classes read from the field {usual!r}, which disagrees with {number!r}"
            context.note("layer", f"{remark} (name the right one 'class')", path)
        return usual
    texts = sorted({key for fields in layer.fields for key, value in fields.items() if isinstance(value, str)})
    if number:
        if len(texts) != 1 or texts == [number] or not _go_together(layer.fields, number, texts[0]):
            return number
        context.note("layer", f"with the classes in the field {texts[0]!r}, which go with those in {number!r}", path)
    if len(texts) > 1:
        raise UserError(f"{path}: cannot tell which of the fields {texts} is the class. Rename it to 'class'.")
    if not number and set(keys).difference(_NOT_A_CLASS, texts) and (texts or not layer.name):
        source = f"the classes are those in {texts[0]!r}" if texts else "every class is 'object'"
        context.note("layer", f"with no field named 'class', so that {source}", path)
    return next(iter(texts), None)


def _go_together(rows: Sequence[_Fields], first: str, second: str) -> bool:
    pairs = {(str(fields.get(first)), str(fields.get(second))) for fields in rows}
    return len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})


def _parts(geometry: Any) -> Iterator[Any]:
    """Each polygon of a MultiPolygon or of a collection is an object."""
    kind = as_mapping(geometry).get("type")
    parts = as_mapping(geometry).get("geometries" if kind == "GeometryCollection" else "coordinates")
    if kind not in ("MultiPolygon", "GeometryCollection") or not isinstance(parts, list | tuple):
        yield geometry
    elif not parts:
        yield None
    elif kind == "MultiPolygon":
        yield from ({"type": "Polygon", "coordinates": part} for part in parts)
    else:
        yield from (inner for part in parts for inner in _parts(part))


def _outer_ring(geometry: Any) -> np.ndarray:
    """The points [K,2] of a polygon, without its holes."""
    kind = as_mapping(geometry).get("type")
    if kind in _NO_BOX:
        raise NoBoxError(kind)
    if geometry is None or (kind == "Polygon" and geometry.get("coordinates") in ([], ())):
        raise NoBoxError("no geometry")
    if kind != "Polygon":
        raise ValueError(f"expected a Polygon, but found {str(kind or geometry)[:40]}")
    try:
        points = [[to_number(point[axis], "a coordinate") for axis in (0, 1)] for point in geometry["coordinates"][0]]
    except LookupError, TypeError:
        raise ValueError("the polygon's coordinates are not rings of [x, y] points") from None
    return np.reshape(points, (-1, 2))


def _projection(path: Path, image: Path | None, title: str) -> Callable[[np.ndarray, str], np.ndarray]:
    """A function from points [K,2] and their coordinate system to the image's pixels."""
    import rasterio

    from rretina.images.io import read_image_georeference

    if image is None:
        raise UserError(f"{path}: {title} labels need their GeoTIFF. Put {path.stem}.tif beside them.")
    georeference = read_image_georeference(image)
    if georeference is None:
        raise UserError(f"{image} has no georeference, so {path.name} cannot be placed on it. Use a GeoTIFF.")

    def to_pixels(points: np.ndarray, crs: str) -> np.ndarray:
        if crs == _LONGITUDE_LATITUDE and (np.abs(points) > (360, 90)).any():
            raise ValueError("the coordinates are not longitude and latitude, and the file names no other system")
        try:
            with rasterio.Env():  # Keeps GDAL's own messages off the terminal.
                pixels = georeference.to_pixels(points, crs)
        except UserError as error:
            raise ValueError(str(error).rstrip(".")) from None
        if not (np.abs(pixels) <= LARGEST_NUMBER).all():
            raise ValueError("it lies outside the area of the image's coordinate system")
        return pixels

    return to_pixels


# A .json file is read only when the format is named, since a scene's footprint is often saved so.
VECTOR = Format("vector", tuple(_TITLES), lambda file: file.path.suffix.lower() in LAYER_SUFFIXES, read=_read)
