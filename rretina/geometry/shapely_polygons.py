"""What `polygons` falls back on without the native library. Arguments are already checked."""

import numpy as np
import shapely


def _finite(polygons: np.ndarray) -> np.ndarray:
    """Polygons with a corner that is not finite become a point, which overlaps nothing."""
    return np.where(np.isfinite(polygons).all(axis=(1, 2), keepdims=True), polygons, 0.0)


def _shapes(polygons: np.ndarray) -> np.ndarray:
    shapes = shapely.polygons(_finite(polygons))
    crossed = ~shapely.is_valid(shapes)
    shapes[crossed] = shapely.buffer(shapely.make_valid(shapes[crossed]), 0)  # The buffer drops stray lines.
    return shapes


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.zeros_like(part), where=whole > 0).clip(0, 1)


def _iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    shared = shapely.area(shapely.intersection(a, b))
    # A crossing point is rounded off its edges, and shapely can then add or lose a whole face. So go by parts.
    for row in np.flatnonzero((shapely.get_num_geometries(a) > 1) | (shapely.get_num_geometries(b) > 1)):
        parts = shapely.intersection(shapely.get_parts(a[row])[:, None], shapely.get_parts(b[row]))
        shared[row] = shapely.area(parts).sum()
    return _ratio(shared, shapely.area(a) + shapely.area(b) - shared)


def areas(polygons: np.ndarray) -> np.ndarray:
    return shapely.area(_shapes(polygons))


def visible_fraction(polygons: np.ndarray, window: np.ndarray) -> np.ndarray:
    polygons = _finite(polygons)
    low, high = polygons.min(axis=1), polygons.max(axis=1)
    near = np.flatnonzero((np.maximum(low, window[:2]) < np.minimum(high, window[2:])).all(axis=1))
    shapes = _shapes(polygons[near])
    whole = shapely.area(shapes)
    cut = ((low[near] < window[:2]) | (high[near] > window[2:])).any(axis=1)
    part = whole.copy()
    if cut.any():
        finite_window = *np.maximum(window[:2], low.min(axis=0)), *np.minimum(window[2:], high.max(axis=0))
        part[cut] = shapely.area(shapely.intersection(shapes[cut], shapely.box(*finite_window)))
    fractions = np.zeros(len(polygons))
    fractions[near] = _ratio(part, whole)
    return fractions


def paired_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = _finite(a), _finite(b)
    origin = a[:, :1]  # Map-scale coordinates would cost the cut points their precision.
    return _iou(_shapes(a - origin), _shapes(b - origin))


def overlapping_pairs(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    pairs = shapely.STRtree(_shapes(b)).query(_shapes(a), predicate="intersects")
    rows, columns = pairs[:, np.lexsort(pairs[::-1])].astype(np.int64)
    overlaps = paired_iou(a[rows], b[columns])
    return rows[overlaps > 0], columns[overlaps > 0], overlaps[overlaps > 0]


def nms(polygons: np.ndarray, scores: np.ndarray, threshold: float, labels: np.ndarray) -> np.ndarray:
    shapes = _shapes(polygons)
    tree = shapely.STRtree(shapes)
    undecided = np.ones(len(shapes), bool)
    kept = []
    for row in np.argsort(-scores, kind="stable"):
        if not undecided[row]:
            continue
        undecided[row] = False
        kept.append(row)
        near = tree.query(shapes[row])
        near = near[undecided[near] & (labels[near] == labels[row])]
        if len(near):
            undecided[near] = _iou(shapes[np.full_like(near, row)], shapes[near]) <= threshold
    return np.array(kept, np.int64)
