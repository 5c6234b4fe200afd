"""The registry of output formats, and the writers that need no module of their own."""

import json
import shutil
import zipfile
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from rretina._log import logger
from rretina._messages import counted, some_of
from rretina._outputs import OutputDirectory
from rretina.config import Radiometry
from rretina.results.csv_file import format_csv, get_detection_columns, get_detection_rows
from rretina.results.json_file import format_json_chunks
from rretina.results.map_files import write_geojson, write_geopackage
from rretina.results.names import (
    CSV_NAME,
    GEOPACKAGE_NAME,
    JSON_NAME,
    SUBMISSION_NAME,
    get_scene_file_name,
    get_task1_name,
)
from rretina.results.store import ResultsMetadata
from rretina.results.task1 import format_lines
from rretina.structures import Detections


class Results(NamedTuple):
    """What a writer gets. `scenes` yields each scene's name and detections, and can be iterated more than once."""

    metadata: ResultsMetadata
    scenes: Iterable[tuple[str, Detections]]
    radiometry: Radiometry = Radiometry()


class Writer(NamedTuple):
    """An output format.

    Attributes:
        write: Stages the format's files.
        get_file_names: The files that it would replace, so that a conflict is refused before any prediction.
        holds_candidates: Whether it gets candidates, and not objects.
        required_coordinates: What each scene needs: "map" for a coordinate system, and "degrees" for one that can be
            transformed to WGS 84.
        required_module: A module of the geo extra that it imports.
        is_dataset: Whether its files form a data set, of which any other file in the directory would become a part.
        shows_progress: Whether a run also writes its unfinished results. Not where opening them would modify them.
    """

    write: Callable[[OutputDirectory, Results], None]
    get_file_names: Callable[[ResultsMetadata], Iterable[str]] = lambda metadata: ()
    holds_candidates: bool = False
    required_coordinates: str | None = None
    required_module: str | None = None
    is_dataset: bool = False
    shows_progress: bool = True


def write_chunks(output: OutputDirectory, name: str, chunks: Iterable[str]) -> None:
    """Append text to a staged file, which is created if it does not exist."""
    with output.stage(name) as path, path.open("a", encoding="utf-8", newline="") as file:
        file.writelines(chunks)


def _get_task1_names(metadata: ResultsMetadata) -> list[str]:
    return [get_task1_name(name) for name in metadata.class_names]


def _write_task1(output: OutputDirectory, results: Results) -> None:
    for name in _get_task1_names(results.metadata):
        write_chunks(output, name, ())
    for scene, detections in results.scenes:
        for label in set(detections.labels.tolist()):
            mask = detections.labels == label
            lines = format_lines(scene, detections.scores[mask], detections.polygons[mask])
            write_chunks(output, get_task1_name(detections.class_names[label]), [lines])


def write_submission(output: OutputDirectory, class_names: Sequence[str]) -> None:
    """Pack the staged Task 1 files at the root of a zip, as the DOTA server expects them."""
    paths = sorted(output.staging_directory / get_task1_name(name) for name in class_names)
    with output.stage(SUBMISSION_NAME) as archive_path, zipfile.ZipFile(archive_path, "w") as archive:
        for path in paths:
            member = zipfile.ZipInfo(path.name)  # It has a fixed date, so the same results give the same zip.
            member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, path.stat().st_size
            with path.open("rb") as source, archive.open(member, "w") as target:
                shutil.copyfileobj(source, target)
    if empty := [path.name for path in paths if not path.stat().st_size]:
        logger.warning(
            f"{SUBMISSION_NAME} holds {counted(len(empty), 'empty class file')}, which the DOTA server forbids: "
            f"{some_of(empty)}. Predict on the whole test set, or with a lower --score such as 0.01, until every "
            "class has a detection."
        )


def _write_json(output: OutputDirectory, results: Results) -> None:
    metadata = results.metadata
    write_chunks(output, JSON_NAME, format_json_chunks(results.scenes, metadata.class_names, metadata.heading_classes))


def _write_csv(output: OutputDirectory, results: Results) -> None:
    write_chunks(output, CSV_NAME, [format_csv([get_detection_columns(bool(results.metadata.heading_classes))])])
    tables = (get_detection_rows(scene, objects, objects.georeference) for scene, objects in results.scenes)
    write_chunks(output, CSV_NAME, map(format_csv, tables))


def _get_geojson_names(metadata: ResultsMetadata) -> list[str]:
    return [get_scene_file_name(scene, ".geojson") for scene in metadata.scenes]


def _write_geojson(output: OutputDirectory, results: Results) -> None:
    for scene, objects in results.scenes:
        with output.stage(get_scene_file_name(scene, ".geojson")) as path:
            write_geojson(path, scene, objects)


def _get_geopackage_names(metadata: ResultsMetadata) -> list[str]:
    """A write-ahead log holds the edits of a GIS that has the file open, and would corrupt a new file."""
    return [GEOPACKAGE_NAME, f"{GEOPACKAGE_NAME}-wal"]


def _write_geopackage(output: OutputDirectory, results: Results) -> None:
    metadata = results.metadata
    layer_metadata = {
        "model": metadata.model["name"],
        "model_digest": metadata.model["digest"],
        "thresholds": json.dumps({name: metadata.thresholds[name] for name in metadata.class_names}),
    }
    with output.stage(GEOPACKAGE_NAME) as path:
        write_geopackage(path, results.scenes, layer_metadata)


def _write_prelabels(label_format: str, output: OutputDirectory, results: Results) -> None:
    from rretina.results.prelabels import write_prelabels  # It imports every label format.

    write_prelabels(output, label_format, results.metadata, results.scenes, results.radiometry)


WRITERS = {
    "dota": Writer(_write_task1, _get_task1_names, holds_candidates=True),
    "json": Writer(_write_json, lambda metadata: [JSON_NAME], holds_candidates=True),
    "geojson": Writer(_write_geojson, _get_geojson_names, required_coordinates="degrees"),
    "gpkg": Writer(
        _write_geopackage,
        _get_geopackage_names,
        required_coordinates="map",
        required_module="pyogrio",
        shows_progress=False,
    ),
    "csv": Writer(_write_csv, lambda metadata: [CSV_NAME]),
    **{
        name: Writer(partial(_write_prelabels, name.removesuffix("-labels")), is_dataset=True, shows_progress=False)
        for name in ("dota-labels", "yolo", "coco", "labelme", "cvat", "label-studio")
    },
}
