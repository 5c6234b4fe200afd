"""Merging the detections of overlapping tiles into one set for the scene."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rretina._names import class_key
from rretina.geometry.polygons import overlapping_pairs, paired_polygon_iou, polygon_areas, polygon_nms
from rretina.structures import Detections
from rretina.tiles.joining import CREDIBLE, group_pieces, join_pieces

DEFAULT_IOU = 0.1
_EDGE_MARGIN = 3.0  # tile pixels; the box of a cut object often stops just short of the edge
_SAME_OBJECT = 0.5  # the fraction of what a tile shows of a box that another box must cover to be the same object
_SLIVER = 0.3  # the same, for a box in full sight of the other tile; the box around a cut corner is half empty
_IN_SIGHT = 0.9  # the fraction of a box that a window must hold for that view to have judged all of it
# The range of IoU above which two cut boxes of one tile are duplicates. Removing those bounds the number of pairs.
_DUPLICATE_IOU_RANGE = (0.5, 0.8)


@dataclass(frozen=True)
class View:
    """What one tile showed. The detections and the window (left, top, right, bottom) are in scene coordinates."""

    detections: Detections
    window: tuple[float, float, float, float]
    scale: float = 1.0


def merge_views(
    views: Sequence[View],
    scene_size: tuple[float, float] | None = None,
    iou: float | Mapping[str, float] = DEFAULT_IOU,
    seams: bool = True,
) -> Detections:
    """The detections of a scene, best first, with equal scores in file order, or else in the order given.

    With `seams`, a box that reaches an inner tile edge yields to an overlapping one that does not, and the pieces
    of an object that every view cuts are joined, with the best one's score. Without, this is plain NMS for each class.
    `scene_size` is (width, height); None takes the windows' extent. `iou` may map class names to thresholds.
    """
    if not views:
        return Detections.empty(())
    found = Detections.concatenate([view.detections for view in views])
    tie_order = np.arange(len(found)) if found.file_order is None else found.file_order
    order = np.lexsort((tie_order, -found.scores))
    found = found[order]
    sources = np.repeat(np.arange(len(views)), [len(view.detections) for view in views])[order]
    windows = np.array([view.window for view in views], np.float64)
    scales = np.array([view.scale for view in views])
    cut = np.zeros(len(found), bool)
    if seams:
        cut = _reaches(found.polygons, _inner_edges(windows, _EDGE_MARGIN / scales, scene_size)[sources])

    kept = np.zeros(len(found), bool)
    for label in np.unique(found.labels):
        rows = np.flatnonzero(found.labels == label)
        threshold = _threshold(iou, found.class_names[label])
        if cut[rows].any():
            seen_in = windows[sources[rows]], scales[sources[rows]]
            left, groups = _resolve_seams(found.polygons[rows], found.scores[rows], *seen_in, cut[rows], threshold)
            for pieces in (rows[group] for group in groups):
                found.polygons[pieces[0]] = join_pieces(found.polygons[pieces])
            rows = rows[left]
        kept[rows[_suppress(found.polygons[rows], threshold)]] = True
    return replace(found[kept], file_order=None)


def _threshold(iou: float | Mapping[str, float], name: str) -> float:
    if not isinstance(iou, Mapping):
        return iou
    return next((value for key, value in iou.items() if class_key(key) == class_key(name)), DEFAULT_IOU)


def _suppress(polygons: np.ndarray, threshold: float, groups: np.ndarray | None = None) -> np.ndarray:
    """The indices that NMS keeps of polygons that are already best first, within each of `groups` [N] if given."""
    return polygon_nms(polygons, -np.arange(len(polygons), dtype=np.float64), threshold, groups)


def _inner_edges(windows: np.ndarray, margins: np.ndarray, scene_size: tuple[float, float] | None) -> np.ndarray:
    """[V,4] the lines past which a box counts as cut. They are at infinity where the scene itself ends."""
    far_corner = windows[:, 2:].max(axis=0) if scene_size is None else np.array(scene_size)
    # A scaled scene's size is rounded, so its last tile may end up to one tile pixel short.
    at_far_side = windows[:, 2:] > far_corner - 0.99 * margins[:, None] / _EDGE_MARGIN
    near = np.where(windows[:, :2] <= 0, -np.inf, windows[:, :2] + margins[:, None])
    return np.hstack([near, np.where(at_far_side, np.inf, windows[:, 2:] - margins[:, None])])


def _reaches(polygons: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.asarray(((polygons <= edges[:, None, :2]) | (polygons >= edges[:, None, 2:])).any(axis=(1, 2)))


def _resolve_seams(
    polygons: np.ndarray, scores: np.ndarray, windows: np.ndarray, scales: np.ndarray, cut: np.ndarray, threshold: float
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The indices left, in order, once cut boxes have yielded; and those of each object's pieces, of which the first
    is left. The boxes are of one class, and best first."""
    whole, pieces = np.flatnonzero(~cut), np.flatnonzero(cut)
    whole = whole[_suppress(polygons[whole], threshold)]
    tile_indices = np.unique(windows[pieces], axis=0, return_inverse=True)[1]
    pieces = np.sort(pieces[_suppress(polygons[pieces], np.clip(threshold, *_DUPLICATE_IOU_RANGE), tile_indices)])

    piece, other, iou, shared = _pairs_across_tiles(polygons, windows, pieces, whole)
    covered = shared / np.maximum(_area_within(polygons[piece], windows[piece]), 1e-12)
    # A box around one end of a long object is whole too, so it takes more to oust a box that its tile could not see.
    in_sight = _area_within(polygons[piece], windows[other]) > _IN_SIGHT * polygon_areas(polygons[piece])
    yields = np.where(in_sight, (iou > threshold) | (covered > _SLIVER), covered > _SAME_OBJECT)
    # A coarser view holds every long object uncut, and has some weak box on nearly all of them.
    yields &= (scales[other] >= scales[piece]) | (scores[other] >= CREDIBLE * scores[piece])
    pieces = np.setdiff1d(pieces, piece[yields])

    # Two pieces of a long object may overlap little, but they agree in the strip that both tiles show.
    first, second, _, shared = _pairs_across_tiles(polygons, windows, pieces, pieces)
    strips = np.hstack(
        [np.maximum(windows[first, :2], windows[second, :2]), np.minimum(windows[first, 2:], windows[second, 2:])]
    )
    shown = np.stack([_area_within(polygons[first], strips), _area_within(polygons[second], strips)])
    same = (shown.min(axis=0) > 0) & (np.minimum(shared, shown.min(axis=0)) > _SAME_OBJECT * shown.max(axis=0))
    absorbed, groups = group_pieces(scores, first[same], second[same])
    return np.union1d(whole, pieces[~absorbed[pieces]]), groups


def _pairs_across_tiles(
    polygons: np.ndarray, windows: np.ndarray, these: np.ndarray, those: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Overlapping pairs from different windows: two index arrays, their IoUs, and the areas that they share."""
    rows, columns, iou = overlapping_pairs(polygons[these], polygons[those])
    across = (windows[these[rows]] != windows[those[columns]]).any(axis=1)
    first, second, iou = these[rows[across]], those[columns[across]], iou[across]
    return first, second, iou, _shared_area(polygons[first], polygons[second], iou)


def _shared_area(a: np.ndarray, b: np.ndarray, iou: np.ndarray) -> np.ndarray:
    return iou / (1 + iou) * (polygon_areas(a) + polygon_areas(b))


def _area_within(polygons: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """[K] the area of each polygon [K,4,2] inside its own window [K,4]; 0 where the window is empty."""
    frames = windows[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    areas = _shared_area(polygons, frames, paired_polygon_iou(polygons, frames))
    return np.where((windows[:, 2:] > windows[:, :2]).all(axis=1), areas, 0.0)
