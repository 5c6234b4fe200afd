"""What a run has predicted so far, saved in its output directory so that the same command resumes from there."""

import hashlib
import json
import math
import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from rretina._outputs import open_database
from rretina.results.store import CANDIDATES_SCHEMA, decode_boxes, encode_boxes
from rretina.structures import Detections
from rretina.tiles.merge import View

_THROTTLE_FACTOR = 50  # A throttled call takes 2% of a run, on any disk.
_SAMPLE_COUNT, _SAMPLE_BYTES = 16, 16384


def compute_key(*parts: object) -> str:
    """A short digest of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def read_file_stamps(paths: Iterable[Path]) -> list[tuple[int, int, int]]:
    """Values that change whenever a file does. A digest would read all of a mosaic before its first tile."""
    return [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in map(Path.stat, paths)]


def compute_fingerprint(paths: Iterable[Path]) -> str:
    """A digest of evenly spaced samples of the files, which recognizes an image after it was moved or copied."""
    digest = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        digest.update(b"%d" % size)
        with path.open("rb") as file:
            for offset in range(0, size, max(size // _SAMPLE_COUNT, _SAMPLE_BYTES)):
                file.seek(offset)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:24]


class Throttle:
    """Skips calls until a multiple of the last call's duration has passed."""

    def __init__(self, max_interval_seconds: float = math.inf) -> None:
        self._max_interval_seconds, self._next_time = max_interval_seconds, 0.0

    def call(self, function: Callable[[], None]) -> None:
        if (start_time := time.monotonic()) >= self._next_time:
            function()
            interval = _THROTTLE_FACTOR * (time.monotonic() - start_time)
            self._next_time = start_time + min(interval, self._max_interval_seconds)


class PredictionCache:
    """The candidates of finished scenes, and the finished tiles of the others, with every number exact.

    A scene's key is a digest of the model, the settings and the image, so a change in any of them is a cache miss.
    """

    def __init__(self, directory: Path, class_names: tuple[str, ...]) -> None:
        self._directory, self._class_names, self._throttle = directory, class_names, Throttle(max_interval_seconds=30)
        self._pending: list[tuple[list[tuple], list[tuple]]] = []
        with open_database(directory) as database:
            database.executescript(f"BEGIN IMMEDIATE; {CANDIDATES_SCHEMA} COMMIT;")
            self.finished_keys = {key for (key,) in database.execute("SELECT key FROM candidates")}
            self.first_tiles = dict(database.execute("SELECT key, max(tile_index) + 1 FROM tiles GROUP BY key"))

    def read_views(self, key: str, first_tile: int) -> list[View]:
        """The detections of the scene's tiles before the index `first_tile`."""
        query = "SELECT view, boxes FROM tiles WHERE key = ? AND tile_index < ? AND length(boxes) ORDER BY tile_index"
        with open_database(self._directory) as database:
            rows = [(json.loads(view), boxes) for view, boxes in database.execute(query, (key, first_tile))]
        return [View(decode_boxes(boxes, self._class_names), tuple(window), scale) for (window, scale), boxes in rows]

    def save_batch(self, scenes: Iterable[tuple[str, Detections]], tiles: Iterable[tuple[str, int, View]]) -> None:
        """Add the scenes that a batch finished, as (key, candidates), and its tiles, as (key, index, view)."""
        scene_rows = [
            (key, scene.georeference and json.dumps(scene.georeference.to_json()), encode_boxes(scene))
            for key, scene in scenes
        ]
        tile_rows = [
            (key, index, json.dumps((view.window, view.scale)), encode_boxes(view.detections))
            for key, index, view in tiles
        ]
        self._pending.append((scene_rows, tile_rows))
        self._throttle.call(self.flush)

    def flush(self) -> None:
        """Write the pending batches in one transaction, so that a resumed run starts at a batch boundary."""
        with open_database(self._directory) as database:
            for scene_rows, tile_rows in self._pending:
                database.executemany("REPLACE INTO tiles VALUES (?, ?, ?, ?)", tile_rows)
                database.executemany("REPLACE INTO candidates VALUES (?, ?, ?)", scene_rows)
                database.executemany("DELETE FROM tiles WHERE key = ?", [row[:1] for row in scene_rows])
        self.finished_keys.update(row[0] for scene_rows, _ in self._pending for row in scene_rows)
        self._pending.clear()

    def prune(self, kept_keys: Collection[str]) -> None:
        """Delete all other scenes. This follows the commit, so that a wrong command that is stopped costs nothing."""
        with open_database(self._directory) as database:
            query = "DELETE FROM candidates WHERE key NOT IN (SELECT value FROM json_each(?))"
            database.execute(query, [json.dumps(list(kept_keys))])
            database.execute("DELETE FROM tiles")
