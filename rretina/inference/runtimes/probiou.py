"""The NMS that Ultralytics applies to oriented boxes: Fast NMS on ProbIoU.

ProbIoU is one less the Hellinger distance between the Gaussians that have the boxes' means and covariances. In Fast
NMS, a box yields to any better one that overlaps it, even if that one yields too.
"""

import numpy as np
import shapely

_THRESHOLD = 0.7  # Ultralytics' default.
_MIN_COEFFICIENT = 1 - (1 - _THRESHOLD) ** 2  # The same threshold, on the Bhattacharyya coefficient.
# Centres that lie further apart than this fraction of the longest side cannot reach the threshold.
_REACH = np.sqrt(-8 * np.log(_MIN_COEFFICIENT) / 12)


def probiou_nms(boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A mask [N] of the boxes to keep, of finite boxes [N,5] that come best first. Each class stands alone."""
    boxes = boxes.astype(np.float64)
    centres, reach = boxes[:, :2], _REACH * boxes[:, 2:4].max(axis=1, keepdims=True)
    squares = shapely.box(*(centres - reach).T, *(centres + reach).T)
    first, second = shapely.STRtree(shapely.points(centres)).query(squares)
    same_class = (first != second) & (labels[first] == labels[second])
    first, second = first[same_class], second[same_class]

    covariances = _covariances(boxes)
    same = _bhattacharyya(centres[first] - centres[second], covariances[first], covariances[second]) > _MIN_COEFFICIENT
    kept = np.ones(len(boxes), bool)
    kept[np.maximum(first, second)[same]] = False
    return kept


def _covariances(boxes: np.ndarray) -> np.ndarray:
    """[N,3]: xx, yy and xy of points spread evenly over each box."""
    along, across = boxes[:, 2] ** 2 / 12, boxes[:, 3] ** 2 / 12
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    return np.stack(
        [along * cos**2 + across * sin**2, along * sin**2 + across * cos**2, (along - across) * cos * sin], axis=1
    )


def _determinant(covariances: np.ndarray) -> np.ndarray:
    return covariances[:, 0] * covariances[:, 1] - covariances[:, 2] ** 2


def _bhattacharyya(offsets: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[P] the coefficient of each pair of Gaussians: 1 for equal ones, and NaN or 0 for a box without area."""
    (dx, dy), mean = offsets.T, (first + second) / 2
    with np.errstate(all="ignore"):
        mahalanobis = (mean[:, 1] * dx**2 - 2 * mean[:, 2] * dx * dy + mean[:, 0] * dy**2) / _determinant(mean)
        spread = (_determinant(first) * _determinant(second)) ** 0.25 / np.sqrt(_determinant(mean))
        return spread * np.exp(-mahalanobis / 8)
