"""Reading a georeferenced sheet together with the sheets around it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import shapely

from rretina.config import Radiometry
from rretina.images.channels import in_channel_groups
from rretina.images.georeference import Georeference
from rretina.images.reader import Box, SceneReader

_CORNERS = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
_OUTLINE = np.linspace(_CORNERS, np.roll(_CORNERS, -1, axis=0), 8, endpoint=False, axis=1).reshape(-1, 2)
_WARP_SIDE = 1024  # In source pixels. It bounds memory, and any reprojection is nearly affine within it.
_MIN_WEIGHT = 0.1  # Of valid pixels in an interpolated one. Below 0.5, it closes sub-pixel gaps between sheets.
_MAX_OPEN_SHEETS = 25  # Two rings of neighbours, which small sheets need.


@dataclass(frozen=True, eq=False)
class Sheet:
    """A georeferenced raster, by scene name."""

    name: str
    path: Path
    georeference: Georeference
    width: int
    height: int

    @property
    def outline(self) -> np.ndarray:
        """Points [K,2] around the raster in its pixels, dense enough to follow a reprojection."""
        return np.asarray(_OUTLINE * (self.width, self.height))

    def transform_to(self, target: Sheet, points: np.ndarray) -> np.ndarray:
        """Points [...,2] in this sheet's pixels -> in those of `target`."""
        if target is self:
            return points
        return target.georeference.to_pixels(self.georeference.to_map(points), self.georeference.crs)

    def compute_footprint(self, target: Sheet) -> shapely.Geometry:
        """This sheet's extent in the pixels of `target`."""
        return shapely.convex_hull(shapely.linestrings(self.transform_to(target, self.outline)))


def warp_window(scene: SceneReader, source: Sheet, target: Sheet, box: Box) -> tuple[np.ndarray, np.ndarray]:
    """uint8 [H,W,C] and its valid mask [H,W]: `scene`, which is `source` opened, in a window of `target`'s grid."""
    left, top, width, height = box
    corners = target.transform_to(source, _CORNERS * (width, height) + (left, top))
    if np.ptp(corners, axis=0).max() > _WARP_SIDE and max(width, height) > 1:
        x, y = (width // 2, 0) if width > height else (0, height // 2)
        halves = (left, top, x or width, y or height), (left + x, top + y, width - x, height - y)
        pixels, masks = zip(*(warp_window(scene, source, target, half) for half in halves), strict=True)
        return np.concatenate(pixels, axis=int(x > 0)), np.concatenate(masks, axis=int(x > 0))
    steps = np.column_stack([corners[1:3].sum(axis=0), corners[2:].sum(axis=0)]) - corners.sum(axis=0)[:, None] / 2
    steps /= width, height
    block_side = max(int(np.linalg.norm(steps, axis=0).min() + 0.5), 1) | 1  # Averaging keeps detail from aliasing.
    size = np.array([scene.width, scene.height])
    start = (np.floor(corners.min(axis=0)).astype(int) - block_side).clip(0, size - 1)
    end = (np.ceil(corners.max(axis=0)).astype(int) + block_side).clip(start + 1, size)
    source_box = (*start.tolist(), *(end - start).tolist())
    origin = corners.mean(axis=0) - steps @ (width - 1, height - 1) / 2 - 0.5 - start
    matrix, flags = np.column_stack([steps, origin]).round(6), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP

    def warp(group: np.ndarray, _: slice) -> np.ndarray:
        return cv2.warpAffine(cv2.blur(group, (block_side, block_side)), matrix, (width, height), None, flags)

    # Dividing by the interpolated mask keeps nodata out of the pixels beside it.
    weights = _read_valid_mask(scene, source_box)[..., None].astype(np.float32)
    warped = in_channel_groups(warp, np.dstack([scene.window(*source_box) * weights, weights]))
    values = warped[..., :-1] / np.maximum(warped[..., -1:], _MIN_WEIGHT)
    return (values + 0.5).astype(np.uint8), warped[..., -1] > _MIN_WEIGHT


def _read_valid_mask(scene: SceneReader, box: Box) -> np.ndarray:
    return scene.valid(*box) if scene.has_nodata else np.ones((box[3], box[2]), bool)


class MosaicReader(SceneReader):
    """The window `box` of a sheet's grid. Its neighbours, in order, fill in where the sheet has no valid pixel.

    `has_nodata` says whether any of those sheets has nodata. A reader serves one thread.
    """

    _has_mask = True

    def __init__(
        self,
        sheet: Sheet,
        box: Box,
        neighbours: Sequence[Sheet],
        open_sheet: Callable[[Sheet], SceneReader],
        radiometry: Radiometry,
        has_nodata: bool,
    ) -> None:
        super().__init__(sheet.path, box[2], box[3], radiometry)
        self._sheet, self._origin, self._open_sheet = sheet, box[:2], open_sheet
        footprints = {other: other.compute_footprint(sheet) for other in (sheet, *neighbours)}
        self._bounds = {other: footprint.bounds for other, footprint in footprints.items()}
        window = shapely.box(*box[:2], box[0] + box[2], box[1] + box[3])
        self.has_nodata = has_nodata or (window - shapely.union_all(list(footprints.values()))).area > 0.5
        self._open_scenes: dict[Sheet, SceneReader] = {}  # The most recently used is last.
        self._last_window: tuple[Box, np.ndarray, np.ndarray] | None = None
        self.georeference, self.dtype = sheet.georeference.move_origin(*self._origin), np.dtype(np.uint8)
        self.resolution = sheet.georeference.get_resolution(sheet.width, sheet.height)

    def _get_scene(self, sheet: Sheet) -> SceneReader:
        scene = self._open_scenes.pop(sheet) if sheet in self._open_scenes else self._open_sheet(sheet)
        self._open_scenes[sheet] = scene
        if len(self._open_scenes) > _MAX_OPEN_SHEETS:
            self._open_scenes.pop(next(iter(self._open_scenes))).close()
        return scene

    def _compose(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """The pixels [H,W,C] and their valid mask [H,W]. `window` asks for both in turn, so the last are cached."""
        if self._last_window and self._last_window[0] == box:
            return self._last_window[1:]
        left, top, width, height = box[0] + self._origin[0], box[1] + self._origin[1], box[2], box[3]
        pixels, mask = np.zeros((height, width, self._radiometry.channels), np.uint8), np.zeros((height, width), bool)
        for sheet, bounds in self._bounds.items():
            x, y = max(math.floor(bounds[0]), left), max(math.floor(bounds[1]), top)
            right, bottom = min(math.ceil(bounds[2]), left + width), min(math.ceil(bounds[3]), top + height)
            region, part = np.s_[y - top : bottom - top, x - left : right - left], (x, y, right - x, bottom - y)
            if min(part[2:]) < 1 or mask[region].all():
                continue
            scene = self._get_scene(sheet)
            if sheet is self._sheet:
                pixels[region], mask[region] = scene.window(*part), _read_valid_mask(scene, part)
            else:
                warped, warped_mask = warp_window(scene, sheet, self._sheet, part)
                np.copyto(pixels[region], warped, where=(warped_mask & ~mask[region])[..., None])
                mask[region] |= warped_mask
        self._last_window = box, pixels, mask
        return pixels, mask

    def _read_values(self, box: Box) -> np.ndarray:
        return self._compose(box)[0]

    def _read_mask(self, box: Box) -> np.ndarray:
        return self._compose(box)[1]

    _read_alpha = _read_mask

    def close(self) -> None:
        while self._open_scenes:
            self._open_scenes.popitem()[1].close()
