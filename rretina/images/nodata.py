"""How much of a box lies where a scene has no data."""

import numpy as np

from rretina.images.reader import SceneReader

_SAMPLES = 8  # Along each side of a box.
_CELL = 1024  # The mask is read in squares of at most this side.


def compute_nodata_fraction(scene: SceneReader, polygons: np.ndarray) -> np.ndarray:
    """The fraction [N] of each box [N,4,2] that lies on nodata, from a grid of points in it.

    What reaches outside the scene does not count either way.
    """
    if not scene.has_nodata or not len(polygons):
        return np.zeros(len(polygons))
    points = _get_sample_points(polygons)
    inside = ((points >= 0) & (points < (scene.width, scene.height))).all(axis=2)
    missing = np.zeros(inside.shape, bool)
    missing[inside] = ~read_valid_at(scene, points[inside].astype(np.int64))
    return np.asarray(missing.sum(axis=1) / np.maximum(inside.sum(axis=1), 1))


def _get_sample_points(polygons: np.ndarray) -> np.ndarray:
    """[N,4,2] -> [N,K,2], spread evenly."""
    steps = (np.arange(_SAMPLES) + 0.5) / _SAMPLES
    u, v = (grid.ravel() for grid in np.meshgrid(steps, steps))
    weights = np.column_stack([(1 - u) * (1 - v), u * (1 - v), u * v, (1 - u) * v])
    return np.asarray(weights @ polygons)


def read_valid_at(scene: SceneReader, pixels: np.ndarray) -> np.ndarray:
    """Whether each pixel [K,2] holds data."""
    valid = np.zeros(len(pixels), bool)
    cells = pixels[:, 1] // _CELL * (scene.width // _CELL + 1) + pixels[:, 0] // _CELL
    order = np.argsort(cells, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1) if len(order) else ():
        origin = pixels[rows].min(axis=0)
        x, y = (pixels[rows] - origin).T
        valid[rows] = scene.valid(int(origin[0]), int(origin[1]), int(x.max()) + 1, int(y.max()) + 1)[y, x]
    return valid
