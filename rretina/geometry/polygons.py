"""Overlap of general quadrilaterals [N,4,2] in float64: either winding, concave too. It needs no TensorFlow.

A quadrilateral whose sides cross counts as its two triangles. One with no area, or a corner that is not finite,
overlaps nothing.
"""

import numpy as np
from numpy.typing import ArrayLike

from rretina.geometry import native, shapely_polygons
from rretina.geometry.arrays import CHUNK, as_polygons, as_ranking
from rretina.geometry.backend import use_native
from rretina.geometry.fronts import REVERSED

_NEXT, _PREVIOUS = [1, 2, 3, 0], [3, 0, 1, 2]


def polygon_areas(polygons: ArrayLike) -> np.ndarray:
    """[N,4,2] -> [N]."""
    polygons = as_polygons(polygons)
    if not use_native():
        return shapely_polygons.areas(polygons)
    areas = np.empty(len(polygons))
    native.call("polygon_areas", polygons, len(polygons), areas)
    return areas


def visible_fraction(polygons: ArrayLike, left: float, top: float, right: float, bottom: float) -> np.ndarray:
    """The fraction [N] of each polygon's area that lies in the window: exactly 1 inside it, and 0 for no area."""
    polygons, window = as_polygons(polygons), np.array([left, top, right, bottom], np.float64)
    if not use_native():
        return shapely_polygons.visible_fraction(polygons, window)
    fractions = np.empty(len(polygons))
    native.call("visible_fraction", polygons, len(polygons), window, fractions)
    return fractions


def paired_polygon_iou(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """[K,4,2], [K,4,2] -> the IoU [K] of each row with its counterpart."""
    a = as_polygons(a, "a")
    b = as_polygons(b, "b", len(a))
    if not use_native():
        return shapely_polygons.paired_iou(a, b)
    overlaps = np.empty(len(a))
    native.call("paired_polygon_iou", a, b, len(a), overlaps)
    return overlaps


def overlapping_pairs(a: ArrayLike, b: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every pair with IoU > 0, as (rows of `a` [K], rows of `b` [K], IoU [K]), sorted by the first, then the second."""
    a, b = as_polygons(a, "a"), as_polygons(b, "b")
    if not use_native():
        return shapely_polygons.overlapping_pairs(a, b)
    count = np.array([16 * (len(a) + len(b))], np.int64)
    while True:  # A second round, with the exact room, if the guess was too small.
        room = int(count[0])
        rows, columns, overlaps = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
        native.call("overlapping_pairs", a, len(a), b, len(b), room, rows, columns, overlaps, count)
        if count[0] <= room:
            return rows[: count[0]].copy(), columns[: count[0]].copy(), overlaps[: count[0]].copy()


def polygon_nms(
    polygons: ArrayLike, scores: ArrayLike, threshold: float, labels: ArrayLike | None = None
) -> np.ndarray:
    """As `rretina.geometry.nms`, for polygons [N,4,2]."""
    polygons = as_polygons(polygons)
    scores, threshold, labels = as_ranking(len(polygons), scores, threshold, labels)
    if not use_native():
        return shapely_polygons.nms(polygons, scores, threshold, labels)
    kept, count = np.empty(len(polygons), np.int64), np.zeros(1, np.int64)
    native.call("polygon_nms", polygons, len(polygons), scores, threshold, labels, kept, count)
    return kept[: count[0]]


def clockwise(polygons: np.ndarray, keep_front: np.ndarray | bool = True) -> np.ndarray:
    """Quadrilaterals [N,4,2] uncrossed, and clockwise on screen as in DOTA.

    The first edge stays first. Outside the mask `keep_front` [N], the first corner does.
    """
    polygons, keep_front = polygons.copy(), np.broadcast_to(keep_front, len(polygons))
    for start in range(0, len(polygons), CHUNK):
        _make_clockwise(polygons[start : start + CHUNK], keep_front[start : start + CHUNK])
    return polygons


def _make_clockwise(polygons: np.ndarray, keep_front: np.ndarray) -> None:
    x, y = np.ascontiguousarray(polygons.T)  # Each [4,N].
    dx, dy = x[_NEXT] - x, y[_NEXT] - y
    turns = np.sign(dx[_PREVIOUS] * dy - dy[_PREVIOUS] * dx)
    if (turns > 0).all():
        return
    crossed = (turns != 0).all(axis=0) & (turns.sum(axis=0) == 0)
    for rows, order in (
        (crossed & (turns[1] == turns[2]), [0, 2, 1, 3]),
        (crossed & (turns[2] == turns[3]), [0, 1, 3, 2]),
    ):
        polygons[rows] = polygons[rows][:, order]
    backwards = signed_areas(polygons) < 0
    for rows, order in (backwards & keep_front, REVERSED), (backwards & ~keep_front, [0, 3, 2, 1]):
        polygons[rows] = polygons[rows][:, order]


def signed_areas(polygons: np.ndarray) -> np.ndarray:
    first, second = polygons[:, 2] - polygons[:, 0], polygons[:, 3] - polygons[:, 1]  # The diagonals.
    return (first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]) / 2
