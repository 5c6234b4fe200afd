"""Counting each object of a mosaic once.

Each sheet is first predicted on its own, which gives the candidates that its labels are scored against. A second job
predicts its seams, with a margin of its neighbours' pixels. The boxes of a sheet and its neighbours are then merged as
those of tiles are, and the sheet keeps those whose centre it holds. No step involves more than one neighbourhood.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import shapely

from rretina.config import Config
from rretina.geometry.polygons import clockwise
from rretina.images.area import Area
from rretina.images.io import open_scene
from rretina.images.mosaic import MosaicReader, Sheet
from rretina.images.nodata import read_valid_at
from rretina.images.radiometry import compute_value_range
from rretina.images.reader import Box, SceneReader, ValueRange
from rretina.inference.scenes import SceneJob
from rretina.inference.sheets import project_sheets
from rretina.structures import Detections
from rretina.tiles.merge import View, merge_views

_STRETCH_SAMPLE_COUNT = 1 << 18
_SEAM_FRACTION = 0.75  # Of the margin. Both jobs cover the rest of it, so that no object falls between them.
_TIE_OFFSET = 1.37e-4  # In pixels. Rounding errors must not decide for a centre that lies exactly on a join.


class Mosaic:
    """Sheets of one date, finest first. A point belongs to the first sheet that holds it, or else to the nearest.

    Attributes:
        neighbourhoods: For each sheet, the sheets within its margin or with it in theirs, itself included, in order.
        value_ranges: The stretch that all sheets of a data type share.
    """

    def __init__(
        self, sheets: Sequence[Sheet], config: Config, choose_scales: Callable[[Path, SceneReader], Sequence[float]]
    ) -> None:
        self._config, self._choose_scales = config, choose_scales
        self._margins: dict[Sheet, int] = {}
        self._tile_sides: dict[Sheet, int] = {}  # Like the margins, in the sheet's pixels.
        self._has_nodata: dict[Sheet, bool] = {}
        data, ranks, samples = config.data, {}, defaultdict(list)
        sample_rate = min(_STRETCH_SAMPLE_COUNT / sum(sheet.width * sheet.height for sheet in sheets), 1)
        for sheet in sheets:
            with open_scene(sheet.path, data.radiometry) as scene:
                scale = min(choose_scales(sheet.path, scene))
                self._margins[sheet] = math.ceil(max(data.tile_overlap, data.tile_size / 4) / scale)
                self._tile_sides[sheet] = math.ceil(data.tile_size / scale)
                self._has_nodata[sheet] = scene.has_nodata
                ranks[sheet] = round(2 * math.log2(scene.resolution.gsd or 1)), sheet.path
                if scene.dtype != np.uint8 and not data.radiometry.value_range and len(pixels := scene.sample_pixels()):
                    sample_count = math.ceil(sample_rate * scene.estimate_valid_area())
                    samples[scene.dtype.name].append(np.random.default_rng(0).choice(pixels, sample_count))
        self.value_ranges: dict[str, ValueRange] = {
            dtype: compute_value_range(np.concatenate(parts), data.stretch) for dtype, parts in samples.items()
        }
        self.sheets = sorted(sheets, key=ranks.__getitem__)
        extents = project_sheets(self.sheets, list(map(self._get_max_margin, self.sheets)))
        pairs = shapely.STRtree(project_sheets(self.sheets)).query(extents, "intersects")
        self.neighbourhoods: dict[Sheet, list[Sheet]] = defaultdict(list)
        for index, other in np.unique(np.hstack([pairs, pairs[::-1]]), axis=1).T:
            self.neighbourhoods[self.sheets[index]].append(self.sheets[other])

    def _open_sheet(self, sheet: Sheet) -> SceneReader:
        scene = open_scene(sheet.path, self._config.data.radiometry)
        scene.has_nodata = self._has_nodata[sheet]  # Finding that out again would cost as much as opening it.
        if scene.dtype.name in self.value_ranges:
            scene.value_range = self.value_ranges[scene.dtype.name]
        return scene

    def _get_max_margin(self, sheet: Sheet) -> int:
        """Scores depend on context, so a small sheet's margin grows to fill a tile, up to the sheet's own size."""
        side = min(sheet.width, sheet.height)
        return max(self._margins[sheet], min(self._tile_sides[sheet] - side, side - 1))

    def _compute_seams(self, sheet: Sheet) -> tuple[Box, shapely.Geometry]:
        """The window of the sheet with its margin, and the area where its own boxes do not suffice, in its pixels."""
        footprints = {other: other.compute_footprint(sheet) for other in self.neighbourhoods[sheet]}
        size, tile_side = np.array([sheet.width, sheet.height]), self._tile_sides[sheet]
        margin, max_margin = self._margins[sheet], self._get_max_margin(sheet)
        bounds = shapely.total_bounds(list(footprints.values())).round().astype(int)
        low, high = bounds.reshape(2, 2).clip(-max_margin, size + max_margin)
        start = np.minimum(-margin, np.minimum(size + margin, high) - tile_side).clip(low)
        end = np.maximum(size + margin, start + tile_side).clip(max=high)
        if size.min() >= tile_side and not any(self.value_ranges.values()):
            del footprints[sheet]  # Its own boxes had the same context and stretch as the mosaic gives.
        return (*start.tolist(), *(end - start).tolist()), shapely.union_all(list(footprints.values()))

    def create_job(self, sheet: Sheet, area: Area | None = None) -> SceneJob:
        """The job that predicts the seams of `sheet`."""
        box, seams = self._compute_seams(sheet)
        neighbours = [other for other in self.neighbourhoods[sheet] if other is not sheet]
        has_nodata = any(self._has_nodata[other] for other in self.neighbourhoods[sheet])
        return SceneJob(
            partial(MosaicReader, sheet, box, neighbours, self._open_sheet, self._config.data.radiometry, has_nodata),
            partial(self._choose_scales, sheet.path),
            area,
            region=shapely.transform(seams.buffer(self._margins[sheet]), lambda points: points - box[:2]),
        )

    def create_merger(
        self, read_candidates: Callable[[Sheet], tuple[Detections, Detections]]
    ) -> Callable[[Sheet], Detections]:
        """A function from a sheet to its share of the mosaic's candidates, given each sheet's own and its job's."""

        @lru_cache(maxsize=2 * max(map(len, self.neighbourhoods.values())))
        def read_views(sheet: Sheet) -> list[View]:
            own, at_seams = read_candidates(sheet)
            (box, seams), margin = self._compute_seams(sheet), self._margins[sheet]
            own = own[~shapely.intersects_xy(seams.buffer(_SEAM_FRACTION * margin), *own.polygons.mean(axis=1).T)]
            at_seams = replace(at_seams, polygons=at_seams.polygons + box[:2])
            points = np.concatenate([at_seams.polygons, at_seams.polygons.mean(axis=1, keepdims=True)], axis=1)
            at_seams = at_seams[(self._measure_distance(sheet, points) < 0).any(axis=1)]
            window = -margin, -margin, sheet.width + margin, sheet.height + margin
            return [View(own, (0, 0, sheet.width, sheet.height)), View(at_seams, window)]

        return partial(self._merge_neighbourhood, read_views)

    def _merge_neighbourhood(self, read_views: Callable[[Sheet], list[View]], sheet: Sheet) -> Detections:
        # `merge_views` takes a window at 0 or below for the scene's border, where no box is cut.
        views, empty, offset = [], read_views(sheet)[0].detections[:0], 1 << 20
        for other in self.neighbourhoods[sheet]:
            for view in (view for view in read_views(other) if len(view.detections)):
                polygons = clockwise(other.transform_to(sheet, view.detections.polygons)) + offset
                corners = other.transform_to(sheet, shapely.get_coordinates(shapely.box(*view.window))) + offset
                window = (*corners.min(axis=0).tolist(), *corners.max(axis=0).tolist())
                views.append(View(replace(view.detections, polygons=polygons), window))
        merged = merge_views(views, (math.inf, math.inf), self._config.predict.merge_iou)
        merged = replace(empty, polygons=merged.polygons - offset, scores=merged.scores, labels=merged.labels)
        centres, others = merged.polygons.mean(axis=1), self.neighbourhoods[sheet]
        distances = [self._measure_distance(other, sheet.transform_to(other, centres)) for other in others]
        return merged[np.argmin(distances, axis=0) == others.index(sheet)]

    def _measure_distance(self, sheet: Sheet, points: np.ndarray) -> np.ndarray:
        """[...] for points [...,2] in the sheet's pixels: -1 on a valid pixel, and else the distance to its extent."""
        points = points + _TIE_OFFSET
        distances = np.maximum(-points, points - (sheet.width, sheet.height)).max(axis=-1)
        valid_mask = distances < 0
        if self._has_nodata[sheet] and valid_mask.any():
            with self._open_sheet(sheet) as scene:
                valid_mask[distances < 0] = read_valid_at(scene, points[distances < 0].astype(np.int64))
        return np.where(valid_mask, -1, distances.clip(0).round(3))
