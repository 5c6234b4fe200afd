"""Reading detections from any of the files that hold them."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from rretina._errors import UserError
from rretina._log import logger
from rretina._names import class_key, scene_name
from rretina._outputs import DATABASE_NAME, RESULTS_OWNER, Manifest, is_edited, read_manifests
from rretina.geometry.polygons import clockwise
from rretina.results.json_file import read_json_results
from rretina.results.names import COUNTS_NAME, JSON_NAME, PICTURES, get_scene_file_name, is_task1_name
from rretina.results.store import ResultsMetadata, StoredScenes, count_uncommitted_rows
from rretina.results.task1 import Rows, read_task1
from rretina.results.writers import WRITERS
from rretina.structures import Detections


class DetectionsByScene(dict[str, Detections]):
    """Scene name to detections. `class_names` is set even if there is no scene."""

    class_names: tuple[str, ...] = ()
    thresholds: Mapping[str, float] = {}  # The counting thresholds of the model that predicted them, if known.
    finished: bool = True  # False if the run that wrote them stopped early, so that scenes may be missing.


def read_results_manifest(path: Path) -> Manifest:
    """The manifest of an output directory, or that of a file's directory if it lists the file."""
    manifest = read_manifests(path if path.is_dir() else path.parent).get(RESULTS_OWNER, Manifest())
    return manifest if path.is_dir() or path.name in manifest.files else Manifest()


def list_detection_files(path: Path) -> Iterator[Path]:
    """The files that hold the results at `path`."""
    if path.is_dir():
        yield from (file for file in path.iterdir() if is_task1_name(file.name) or file.name == JSON_NAME)
        yield from (path / name for name in read_results_manifest(path).files)
    else:
        yield path


def read_rows(path: Path, images: Mapping[str, Path | None] | None = None) -> Rows:
    """The detections in the visible files."""
    manifest = read_results_manifest(path)
    if any(is_task1_name(file.name) for file in (path.iterdir() if path.is_dir() else [path])):
        rows, keys = read_task1(path), set(map(class_key, manifest.metadata.get("heading_classes", ())))
        return rows._replace(heading_classes=tuple(name for name in rows.class_names if class_key(name) in keys))
    if (path / JSON_NAME).is_file():
        path /= JSON_NAME
    if path.suffix.lower() == ".json" and path.is_file():
        return read_json_results(path)
    if images is not None:
        # Scoring text should not wait for OpenCV.
        from rretina.results.map_layers import list_map_files, read_map_layers

        if layers := list_map_files(path):
            # The user may keep other layers beside the results, such as the area of interest.
            return read_map_layers(sorted({path / name for name in manifest.files} & set(layers)) or layers, images)
    return read_task1(path)


def read_detections(path: Path, images: Mapping[str, Path | None] | None = None) -> DetectionsByScene:
    """Read Task 1 files (a directory, a zip or one file), `detections.json`, or an output directory of any format.

    Map layers that were edited, or that have no stored candidates, need each scene's raster in `images`.
    """
    path = Path(path)
    if not path.exists():
        raise UserError(f"{path} does not exist. Give the directory that `rretina predict` wrote, or a submission zip.")
    manifest = read_results_manifest(path)
    metadata = ResultsMetadata.from_json(manifest.metadata)
    if os.path.isfile(path / DATABASE_NAME) and (row_count := count_uncommitted_rows(path, metadata)) is not None:
        if not manifest.files:
            raise UserError(f"The run that writes {path} has not finished. Run the same `rretina predict` again.")
        if row_count > 0 and metadata.command != "merge":  # `merge --overwrite` leaves the candidates of `predict`.
            logger.warning(f"a later run into {path} has not finished, so these are the results from before it.")
    by_scene = _read_stored_scenes(path, manifest, metadata)
    if by_scene is None:
        by_scene = _group_by_scene(read_rows(path, images))
    by_scene.finished, by_scene.thresholds = manifest.finished, metadata.thresholds
    return by_scene


def _read_stored_scenes(path: Path, manifest: Manifest, metadata: ResultsMetadata) -> DetectionsByScene | None:
    """Objects with their candidates from the SQLite file, or None if the visible files are the ones to read."""
    if metadata.command != "predict" or WRITERS[metadata.format].holds_candidates:
        return None
    directory, file_names = (path, list(manifest.files)) if path.is_dir() else (path.parent, [path.name])
    file_names = [name for name in file_names if name != COUNTS_NAME and not name.startswith(f"{PICTURES}/")]
    if not file_names or (metadata.is_dataset and path != directory):
        return None
    labels = [name for name in file_names if not manifest.files[name][-1].original]
    edited = next((name for name in labels if is_edited(directory / name, manifest.files[name])), None)
    if edited and manifest.finished:
        if not WRITERS[metadata.format].required_coordinates:
            raise UserError(
                f"{directory / edited} was edited or removed, and --format {metadata.format} cannot be read back as "
                "detections. Predict with --format dota, json, geojson or gpkg to score edited results."
            )
        logger.warning(f"{directory / edited} was edited, so only the visible objects are scored, which lowers AP.")
        return None
    names = [name for name in metadata.scenes if get_scene_file_name(name, ".geojson") == path.name]
    stored = StoredScenes(directory, metadata)
    scenes = ((name, stored.read_scene(name)) for name in names) if path.is_file() and names else stored
    by_scene = DetectionsByScene((name, objects) for name, objects in scenes if len(objects) or len(objects.candidates))
    by_scene.class_names = tuple(metadata.class_names)
    return by_scene


def _group_by_scene(rows: Rows) -> DetectionsByScene:
    scenes: dict[str, int] = {}
    indices = {name: scenes.setdefault(scene_name(name), len(scenes)) for name in dict.fromkeys(rows.scenes)}
    scene_indices = np.fromiter(map(indices.__getitem__, rows.scenes), np.int64, len(rows.scenes))
    groups = np.split(np.argsort(scene_indices, kind="stable"), np.cumsum(np.bincount(scene_indices))[:-1])
    polygons, file_order = clockwise(rows.polygons), np.arange(len(rows.polygons))
    detections = Detections(
        polygons, rows.scores, rows.labels, rows.class_names, file_order, heading_classes=rows.heading_classes
    )
    by_scene = DetectionsByScene(zip(scenes, (detections[group] for group in groups), strict=False))
    by_scene.class_names = rows.class_names
    return by_scene
