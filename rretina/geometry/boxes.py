"""Between boxes `(cx, cy, w, h, angle)` and their corners, in float64."""

import numpy as np
from numpy.typing import ArrayLike

from rretina.geometry.arrays import CHUNK, as_boxes, as_polygons

_ALONG_W = np.array([-0.5, 0.5, 0.5, -0.5])
_ALONG_H = np.array([-0.5, -0.5, 0.5, 0.5])
# The smallest rectangle lies along an edge of the convex hull, and each such edge joins one of these pairs of corners.
_FROM, _TO = [0, 1, 2, 3, 0, 1], [1, 2, 3, 0, 2, 3]


def boxes_to_polygons(boxes: ArrayLike) -> np.ndarray:
    """[N,5] -> corners [N,4,2], clockwise on screen, from the one that is top left at angle 0."""
    x, y, w, h, angle = as_boxes(boxes).T[:, :, None]
    with np.errstate(invalid="ignore", over="ignore"):
        cos, sin, u, v = np.cos(angle), np.sin(angle), w * _ALONG_W, h * _ALONG_H
        return np.stack([x + (u * cos - v * sin), y + (u * sin + v * cos)], axis=-1)


def polygons_to_boxes(polygons: ArrayLike) -> np.ndarray:
    """Corners [N,4,2], in any order -> the smallest enclosing boxes [N,5], with w >= h and angle in [-pi/2, pi/2).

    Corners that lie on one line, or are not finite, give an invalid box: its h is 0.
    """
    corners = as_polygons(polygons)
    boxes = np.empty((len(corners), 5))
    with np.errstate(all="ignore"):
        for start in range(0, len(corners), CHUNK):
            boxes[start : start + CHUNK] = _enclose(corners[start : start + CHUNK])
    boxes[~np.isfinite(boxes).all(axis=1)] = 0
    return boxes


def _enclose(corners: np.ndarray) -> np.ndarray:
    points = np.ascontiguousarray(corners.T)  # [2,4,N]
    x, y = points - points[:, :1]
    dx, dy = x[_TO] - x[_FROM], y[_TO] - y[_FROM]  # [6,N]
    length = np.sqrt(dx * dx + dy * dy)
    cos, sin = np.where(length > 0, dx / length, 1.0), np.where(length > 0, dy / length, 0.0)
    u = x[:, None] * cos + y[:, None] * sin  # [4,6,N]
    v = y[:, None] * cos - x[:, None] * sin
    u_low, v_low = u.min(axis=0), v.min(axis=0)
    w, h = u.max(axis=0) - u_low, v.max(axis=0) - v_low

    best = (w * h).argmin(axis=0), np.arange(len(corners))
    cos, sin, w, h = cos[best], sin[best], w[best], h[best]
    u_mid, v_mid = u_low[best] + w / 2, v_low[best] + h / 2
    centre = points[:, 0] + [u_mid * cos - v_mid * sin, u_mid * sin + v_mid * cos]

    long_x, long_y = np.where(w >= h, [cos, sin], [-sin, cos])
    angle = np.arctan(long_y / long_x)
    angle[angle >= np.pi / 2] = -np.pi / 2
    short = np.minimum(w, h)
    short[short <= 4 * np.spacing(np.abs(points).max(axis=(0, 1)))] = 0  # A line, but for the corners' rounding.
    return np.stack([*centre, np.maximum(w, h), short, angle + 0.0], axis=1)
