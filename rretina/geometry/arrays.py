"""Callers' input as checked, contiguous arrays. The C++ core trusts the sizes that pass here."""

import numpy as np
from numpy.typing import ArrayLike

from rretina._errors import UserError

CHUNK = 2048  # Rows whose temporary arrays stay in the processor's cache.


def as_rows(values: ArrayLike, name: str, row_shape: tuple[int, ...], count: int | None = None) -> np.ndarray:
    """float64 [count, *row_shape]. An empty list stands for no rows."""
    expected = ", ".join(map(str, ("N" if count is None else count, *row_shape)))
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} must be numbers of shape [{expected}]: {error}") from None
    if array.shape == (0,):
        array = array.reshape(0, *row_shape)
    if array.ndim == 0 or array.shape[1:] != row_shape or count not in (None, len(array)):
        raise UserError(f"{name} must have shape [{expected}], got {list(array.shape)}.")
    return np.require(array, requirements=("C", "A"))


def as_boxes(values: ArrayLike, name: str = "boxes") -> np.ndarray:
    return as_rows(values, name, (5,))


def as_polygons(values: ArrayLike, name: str = "polygons", count: int | None = None) -> np.ndarray:
    return as_rows(values, name, (4, 2), count)


def as_ranking(
    count: int, scores: ArrayLike, threshold: float, labels: ArrayLike | None
) -> tuple[np.ndarray, float, np.ndarray]:
    """The arguments of NMS: float64 scores [count], the threshold, and int64 [count], equal where labels are."""
    if not 0 <= threshold <= 1:
        raise UserError(f"The NMS threshold is an IoU and must lie between 0 and 1, got {threshold}.")
    groups = np.zeros(count, np.int64) if labels is None else np.asarray(labels)
    if groups.shape != (count,):
        raise UserError(f"labels must have shape [{count}], got {list(groups.shape)}.")
    if groups.dtype.kind not in "iub":
        groups = np.unique(groups, return_inverse=True)[1]
    return as_rows(scores, "scores", (), count), float(threshold), np.require(groups, np.int64, ("C", "A"))
