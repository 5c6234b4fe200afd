"""What the SQLite file of an output directory records about its results: their metadata, and their candidates."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rretina._outputs import open_database
from rretina.images.georeference import Georeference
from rretina.structures import Detections

CANDIDATES_SCHEMA = """
CREATE TABLE IF NOT EXISTS candidates (key TEXT PRIMARY KEY, georeference TEXT, boxes BLOB);
CREATE TABLE IF NOT EXISTS tiles (key TEXT, tile_index INTEGER, view TEXT, boxes BLOB, PRIMARY KEY (key, tile_index));
"""
_BOX_DTYPE = np.dtype([("polygons", "<f8", (4, 2)), ("scores", "<f8"), ("labels", "<i4")])


class SceneRecord(NamedTuple):
    """A scene of the results. `merge` and earlier versions know only its name, and leave these empty."""

    path: str = ""
    fingerprint: str = ""  # Of the image's content.
    settings_key: str = ""  # Of the model and the settings that decide its candidates.
    key: str = ""  # Of its row in the candidates table.
    width: int = 0
    height: int = 0
    # A sheet of a mosaic has two more rows: what its seams show, and its share of the mosaic's candidates.
    seam_key: str = ""
    mosaic_key: str = ""


@dataclass(frozen=True)
class ResultsMetadata:
    """The metadata in the manifest of `predict` and `merge`. The field names are the stored keys.

    Attributes:
        command: Empty in the results of earlier versions.
        model: The model's `name`, and the `digest` of its weights.
        thresholds: The counting threshold of each of the model's classes, in their order.
        class_names: The classes that were kept.
        tile_directories: The relative and the absolute path of each `crop` directory whose tiles were predicted.
        missing_scenes: Those that an unfinished run has yet to write.
    """

    command: str = ""
    format: str = ""
    is_dataset: bool = False
    model: Mapping[str, str] = field(default_factory=dict)
    thresholds: Mapping[str, float] = field(default_factory=dict)
    candidate_score: float = 0
    class_names: Sequence[str] = ()
    heading_classes: Sequence[str] = ()
    tile_directories: Sequence[Sequence[str]] = ()
    scenes: Mapping[str, SceneRecord] = field(default_factory=dict)
    missing_scenes: Sequence[str] = ()

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> ResultsMetadata:
        scenes = {name: SceneRecord(*row) for name, row in stored.get("scenes", {}).items()}
        return replace(cls(**stored), scenes=scenes)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def list_keys(self) -> list[str]:
        """Those of the scenes' rows in the candidates table."""
        return [key for scene in self.scenes.values() for key in (scene.key, scene.seam_key, scene.mosaic_key) if key]

    def find_tile_directories(self, directory: Path) -> list[Path]:
        """The relative path wins, so that the tiles are found after both directories have moved together."""
        pairs = ((directory / relative, Path(absolute)) for relative, absolute in self.tile_directories)
        return [relative if relative.is_dir() else absolute for relative, absolute in pairs]


def describe_tile_directories(tile_directories: Iterable[Path], directory: Path) -> list[tuple[str, str]]:
    """The value of `ResultsMetadata.tile_directories` for results in `directory`."""
    root, paths = directory.resolve(), sorted({path.resolve() for path in set(tile_directories)})
    return [(os.path.relpath(path, root) if path.drive == root.drive else str(path), str(path)) for path in paths]


def encode_boxes(detections: Detections) -> bytes:
    rows = np.empty(len(detections), _BOX_DTYPE)
    rows["polygons"], rows["scores"], rows["labels"] = detections.polygons, detections.scores, detections.labels
    return rows.tobytes()


def decode_boxes(content: bytes, class_names: tuple[str, ...]) -> Detections:
    rows = np.frombuffer(content, _BOX_DTYPE)
    return Detections(rows["polygons"].copy(), rows["scores"].copy(), rows["labels"].copy(), class_names)


def read_candidates(directory: Path, key: str, metadata: ResultsMetadata) -> Detections:
    with open_database(directory) as database:
        query = "SELECT georeference, boxes FROM candidates WHERE key = ?"
        georeference, boxes = database.execute(query, [key]).fetchone()
    return replace(
        decode_boxes(boxes, tuple(metadata.thresholds)),
        georeference=Georeference.from_json(json.loads(georeference)) if georeference else None,
        heading_classes=tuple(metadata.heading_classes),
    )


@dataclass(frozen=True)
class StoredScenes:
    """Each scene's name and objects, with their candidates. Every iteration reads them again, one scene at a time."""

    directory: Path
    metadata: ResultsMetadata
    as_candidates: bool = False  # Whether to give the candidates in place of the objects.

    def __iter__(self) -> Iterator[tuple[str, Detections]]:
        return ((name, self.read_scene(name)) for name in self.metadata.scenes)

    def read_scene(self, name: str) -> Detections:
        metadata, scene = self.metadata, self.metadata.scenes[name]
        candidates = read_candidates(self.directory, scene.key, metadata)
        merged = read_candidates(self.directory, scene.mosaic_key, metadata) if scene.mosaic_key else None
        objects = candidates.select_objects(list(metadata.thresholds.values()), metadata.class_names, merged)
        return objects.candidates if self.as_candidates else objects


def count_uncommitted_rows(directory: Path, metadata: ResultsMetadata) -> int | None:
    """How many scenes and tiles an unfinished run has saved, or None if `predict` never started in `directory`."""
    with open_database(directory) as database:
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'tiles'").fetchone():
            return None
        query = "SELECT (SELECT count(*) FROM candidates) + (SELECT count(*) FROM tiles)"
        return int(database.execute(query).fetchone()[0]) - len(metadata.list_keys())
