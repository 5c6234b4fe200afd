"""Running the network on batches of tiles, and turning its candidates into what each tile shows of its scene."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rretina._errors import UserError
from rretina.geometry import boxes_to_polygons, nms
from rretina.geometry.fronts import front_first
from rretina.inference.runtimes.protocol import Candidates, Runtime
from rretina.inference.scenes import SceneEnd, SceneTile
from rretina.inference.tiles import InputTile
from rretina.structures import Detections
from rretina.tiles.merge import View

# Of a box in a coarse pass, in that pass's pixels. A finer pass sees a shorter object better.
_MIN_COARSE_LENGTH = 32


class PredictedTile(NamedTuple):
    key: str  # That of its scene's job.
    number: int  # Its index among the scene's tiles.
    view: View


class Batcher:
    def __init__(self, runtime: Runtime, class_names: tuple[str, ...]) -> None:
        self._runtime, self._class_names = runtime, class_names
        self._has_heading = np.array(runtime.config.data.has_heading, bool)
        self._batch_size = runtime.batch_size  # Halved for good when the device runs out of memory.

    def run(self, items: Iterable[SceneTile | SceneEnd], min_score: float) -> Iterator[list[PredictedTile | SceneEnd]]:
        """The items in their order, a batch at a time, with each tile replaced by what the network sees in it."""
        pending_items: list[SceneTile | SceneEnd] = []
        tiles: list[InputTile] = []

        def flush() -> list[PredictedTile | SceneEnd]:
            views = deque(self._predict_tiles(tiles, min_score) if tiles else ())
            batch = [
                PredictedTile(item.job.key, item.tile.index, views.popleft()) if isinstance(item, SceneTile) else item
                for item in pending_items
            ]
            pending_items.clear()
            tiles.clear()
            return batch

        for item in items:
            if isinstance(item, SceneTile):
                if tiles and item.tile.pixels.shape != tiles[0].pixels.shape:
                    yield flush()
                tiles.append(item.tile)
            pending_items.append(item)
            if not tiles or len(tiles) >= self._batch_size:
                yield flush()
        yield flush()

    def _predict_tiles(self, tiles: Sequence[InputTile], min_score: float) -> list[View]:
        try:
            detections = self._runtime(np.stack([tile.pixels for tile in tiles]), min_score)
        except MemoryError:
            if len(tiles) == 1:
                raise UserError(
                    f"The device has no memory left for one {len(tiles[0].pixels)} px tile. Stop other programs on "
                    "it, or choose another device."
                ) from None
            self._batch_size = half = math.ceil(len(tiles) / 2)
            return self._predict_tiles(tiles[:half], min_score) + self._predict_tiles(tiles[half:], min_score)
        return [self._create_view(tile, candidates) for tile, candidates in zip(tiles, detections, strict=True)]

    def _create_view(self, tile: InputTile, candidates: Candidates) -> View:
        placement, settings = tile.placement, self._runtime.config.predict
        size = placement.size
        padding_mask = ((candidates.boxes[:, :2] > size) & (size < len(tile.pixels))).any(axis=1)
        valid_mask = ~padding_mask & np.isfinite(candidates.boxes).all(axis=1)
        if placement.coarse:
            valid_mask &= candidates.boxes[:, 2:4].max(axis=1) >= _MIN_COARSE_LENGTH
        boxes, scores, labels, headings = candidates.take(valid_mask)
        if settings.clip_centres:
            boxes[:, :2] = boxes[:, :2].clip(0, size - 1)
        rows = nms(boxes, scores, settings.nms_iou, labels)
        polygons = boxes_to_polygons(boxes[rows].astype(np.float64))
        if headings is not None:
            polygons = front_first(polygons, np.where(self._has_heading[labels[rows]], headings[rows], np.nan))
        polygons = placement.to_scene(polygons)
        detections = Detections(polygons, scores[rows].astype(np.float64), labels[rows], self._class_names)
        return View(detections, placement.bounds, placement.window.scale)
