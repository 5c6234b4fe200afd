"""Rotated IoU and NMS on NumPy arrays, through either back end."""

import numpy as np
from numpy.typing import ArrayLike

from rretina.geometry import native
from rretina.geometry.arrays import as_boxes, as_ranking
from rretina.geometry.backend import Backend, use_native

_PORTABLE_BLOCK = 256  # Rows and columns at a time, which bounds the portable back end's temporaries.


def iou(a: ArrayLike, b: ArrayLike, backend: Backend = "auto") -> np.ndarray:
    """The IoU of each box of `a` [N,5] with each of `b` [M,5], as float64 [N,M]. Invalid boxes give 0."""
    a, b = as_boxes(a, "a"), as_boxes(b, "b")
    result = np.empty((len(a), len(b)))
    if use_native(backend):
        native.call("box_iou", a, len(a), b, len(b), result)
        return result

    from rretina.geometry import portable

    height = max(_PORTABLE_BLOCK, _PORTABLE_BLOCK**2 // max(len(b), 1))
    width = max(_PORTABLE_BLOCK, _PORTABLE_BLOCK**2 // max(len(a), 1))
    for top in range(0, len(a), height):
        for left in range(0, len(b), width):
            rows, columns = slice(top, top + height), slice(left, left + width)
            result[rows, columns] = portable.iou_matrix(a[rows], b[columns])
    return result


def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    threshold: float,
    labels: ArrayLike | None = None,
    backend: Backend = "auto",
) -> np.ndarray:
    """Greedy suppression of `boxes` [N,5] at IoU > `threshold`, within each label if `labels` [N] are given.

    Returns the kept rows as int64, best first. Equal scores keep their input order, and NaN scores come last.
    """
    boxes = as_boxes(boxes)
    scores, threshold, labels = as_ranking(len(boxes), scores, threshold, labels)
    if use_native(backend):
        kept, count = np.empty(len(boxes), np.int64), np.zeros(1, np.int64)
        native.call("box_nms", boxes, len(boxes), scores, threshold, labels, kept, count)
        return kept[: count[0]]

    from rretina.geometry import portable

    return portable.traced_nms(boxes, scores, np.float64(threshold), labels).numpy().astype(np.int64)
