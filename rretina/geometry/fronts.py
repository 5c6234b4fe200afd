"""The front of an object: the edge from its first corner to its second, as in DOTA's labels.

A heading is the direction that the front faces. Like a box's angle, it is in radians from +x toward +y.
"""

import numpy as np

REVERSED = [1, 0, 3, 2]  # The order of corners that changes the winding, and keeps the first edge first.


def forward_vectors(polygons: np.ndarray) -> np.ndarray:
    """Corners [N,4,2] of either winding -> [N,2], from the middle of the back edge to that of the front edge."""
    return (polygons[:, 0] + polygons[:, 1] - polygons[:, 2] - polygons[:, 3]) / 2


def headings_of(polygons: np.ndarray) -> np.ndarray:
    """Corners [N,4,2] -> headings [N], from -pi to pi."""
    x, y = forward_vectors(polygons).T
    return np.arctan2(y, x)


def _quarter_turns(angles: np.ndarray) -> np.ndarray:
    return np.rint(np.nan_to_num(angles) / (np.pi / 2)).astype(np.int64) % 4


def front_first(polygons: np.ndarray, headings: np.ndarray) -> np.ndarray:
    """Clockwise rectangles [N,4,2], each from the edge that faces most nearly its heading [N]. NaN changes nothing."""
    order = (np.arange(4) + _quarter_turns(headings - headings_of(polygons))[:, None]) % 4
    return np.take_along_axis(polygons, order[..., None], axis=1)


def facing(boxes: np.ndarray, headings: np.ndarray) -> np.ndarray:
    """The same boxes [N,5], in the form whose angle is nearest to each heading [N]. NaN changes nothing."""
    turns, boxes = _quarter_turns(headings - boxes[:, 4]), boxes.copy()
    boxes[:, 4] += turns * (np.pi / 2)
    boxes[turns % 2 == 1, 2:4] = boxes[turns % 2 == 1, 3:1:-1]
    return boxes
