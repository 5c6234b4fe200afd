"""Reading the GeoJSON and GeoPackage files of `predict` back into pixels, also after they were edited in a GIS."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import shapely

from rretina._errors import UserError
from rretina._files import walk
from rretina._names import class_key, scene_name
from rretina.geometry.polygons import clockwise
from rretina.images.georeference import Georeference
from rretina.images.io import read_image_georeference
from rretina.images.vectors import Layer, read_layers
from rretina.results.task1 import Rows

_SUFFIXES = (".geojson", ".gpkg")
_HINT = "Expected a layer that `rretina predict` wrote with --format geojson or gpkg."


def list_map_files(path: Path) -> list[Path]:
    """The map layers in an output directory and below, or `path` itself if it is one."""
    files = [directory / name for directory, names in walk(path) for name in names] if path.is_dir() else [path]
    return [file for file in files if file.suffix.lower() in _SUFFIXES]


def read_map_layers(files: Sequence[Path], images: Mapping[str, Path | None]) -> Rows:
    """`images` holds the raster of each labelled scene, which says where its pixels lie.

    Detections of other scenes cannot be placed. They are kept with no extent, so that the caller can report them.
    """
    scenes, names, scores, polygons = [], [], [np.zeros(0)], [np.zeros((0, 4, 2))]
    files_by_scene: dict[str, Path] = {}
    heading_keys: set[str] = set()
    for path in files:
        for layer in read_layers(path):
            if len(layer.geometries):
                layer_scenes = [scene_name(name) for name in _read_texts(path, layer, "scene")]
                for name in dict.fromkeys(layer_scenes):
                    if files_by_scene.setdefault(name, path) != path:
                        raise UserError(
                            f"{files_by_scene[name]} and {path} both hold the scene {name!r}. Remove one of them."
                        )
                scenes += layer_scenes
                names += _read_texts(path, layer, "class")
                heading_keys |= _find_heading_class_keys(layer)
                scores.append(_read_scores(path, layer))
                polygons.append(_convert_to_pixels(path, layer, layer_scenes, images))
    keys_by_name = {name: class_key(name) for name in dict.fromkeys(names)}
    classes = {key: name for name, key in keys_by_name.items()}
    labels_by_key = {key: label for label, key in enumerate(classes)}
    labels = np.array([labels_by_key[keys_by_name[name]] for name in names], np.int32)
    heading_classes = tuple(name for key, name in classes.items() if key in heading_keys)
    return Rows(
        tuple(classes.values()), scenes, labels, np.concatenate(scores), np.concatenate(polygons), heading_classes
    )


def _read_headings(layer: Layer) -> np.ndarray:
    """[N] in degrees from north, or NaN."""
    headings = layer.fields.get("heading")
    return np.full(len(layer.geometries), np.nan) if headings is None or headings.dtype.kind not in "iuf" else headings


def _find_heading_class_keys(layer: Layer) -> set[str]:
    """Their keys. The heading itself is read from the order of the corners, which follows an edited box."""
    return set(map(class_key, set(layer.fields["class"][np.isfinite(_read_headings(layer))])))


def _get_field(path: Path, layer: Layer, name: str) -> np.ndarray:
    if name not in layer.fields:
        raise UserError(f"{path}: the features have no {name!r}. {_HINT}")
    return layer.fields[name]


def _require_all(path: Path, valid_mask: np.ndarray, description: str) -> None:
    if not valid_mask.all():
        raise UserError(
            f"{path}, feature {np.argmin(valid_mask) + 1}: it has no {description}. Correct or remove the feature."
        )


def _read_texts(path: Path, layer: Layer, name: str) -> list[str]:
    values = _get_field(path, layer, name).tolist()
    _require_all(path, np.array([isinstance(value, str) and value != "" for value in values]), f"{name} name")
    return list(values)


def _read_scores(path: Path, layer: Layer) -> np.ndarray:
    values = _get_field(path, layer, "score")
    if values.dtype.kind not in "iuf":
        raise UserError(f"{path}: the scores are not all numbers. {_HINT}")
    _require_all(path, np.isfinite(values), "score")
    return values.astype(np.float64)


def _convert_to_pixels(
    path: Path, layer: Layer, scenes: Sequence[str], images: Mapping[str, Path | None]
) -> np.ndarray:
    """The features as corners [N,4,2], each in the pixels of its scene."""
    shapes = layer.geometries
    _require_all(path, (shapely.get_dimensions(shapes) == 2) & ~shapely.is_empty(shapes), "polygon")
    if layer.crs is None:
        raise UserError(f"{path} has no coordinate system. {_HINT}")
    rows_by_scene = defaultdict(list)
    for row, scene in enumerate(scenes):
        rows_by_scene[scene].append(row)
    polygons, headings = np.zeros((len(shapes), 4, 2)), _read_headings(layer)
    unknown_front_mask = (shapely.get_num_coordinates(shapes) != 5) & np.isfinite(headings)
    for scene, rows in rows_by_scene.items():
        if scene not in images:
            continue
        image = images[scene]
        if image is None or (georeference := read_image_georeference(image)) is None:
            cause = f"{image} has no map coordinates" if image else "the labels have no image for it"
            raise UserError(f"{path}: cannot place the scene {scene!r}, since {cause}. Use the predicted rasters.")
        try:
            points = georeference.to_pixels(shapely.get_coordinates(shapes[rows]), layer.crs)
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        polygons[rows] = _extract_corners(shapely.set_coordinates(shapes[rows], points))
        for row in np.compress(unknown_front_mask[rows], rows):
            polygons[row] = _rotate_to_front(polygons[row], headings[row], georeference)
    return polygons


def _rotate_to_front(corners: np.ndarray, heading: float, georeference: Georeference) -> np.ndarray:
    """Corners [4,2] in any rotation -> the same, from the edge that faces most nearly `heading` on the map."""
    options = clockwise(np.array([np.roll(corners, turn, axis=0) for turn in range(4)]))
    return np.asarray(options[np.cos(np.radians(georeference.measure(options)["heading"] - heading)).argmax()])


def _extract_corners(shapes: np.ndarray) -> np.ndarray:
    """Polygons [N] -> [N,4,2]: their own corners if they have four, else those of the smallest enclosing box."""
    corners = np.empty((len(shapes), 4, 2))
    has_four = shapely.get_num_coordinates(shapes) == 5
    corners[has_four] = shapely.get_coordinates(shapes[has_four]).reshape(-1, 5, 2)[:, :4]
    for row in np.flatnonzero(~has_four):
        hull = shapes[row].convex_hull.simplify(0.01)  # A box that was cut at the antimeridian has four corners again.
        outline = hull if shapely.get_num_coordinates(hull) == 5 else hull.minimum_rotated_rectangle
        corners[row] = np.resize(shapely.get_coordinates(outline)[:4], (4, 2))
    return corners
