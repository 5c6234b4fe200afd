"""The smallest rectangle around a mask."""

from collections.abc import Sequence

import numpy as np

from rretina.datasets.formats.shapes import NoBoxError, quadrilateral
from rretina.datasets.formats.values import to_number

_PIXEL_CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


def mask_box(runs: Sequence[object], width: int) -> np.ndarray:
    """The smallest rectangle [4,2] around a run-length mask, which is never expanded into pixels.

    `runs` are the lengths of background and object in turn, along rows of `width` pixels.
    """
    lengths = np.array([to_number(run, "a run length of the mask") for run in runs])
    if width < 1 or (lengths < 0).any() or (lengths % 1).any():
        raise ValueError("the mask's size and run lengths must be whole numbers above 0")
    ends = np.cumsum(lengths.astype(np.int64))
    first, last = ends[:-1:2], ends[1::2] - 1
    first, last = first[first <= last], last[first <= last]
    if not len(first):
        raise NoBoxError("empty mask")
    # A run that wraps into later rows also touches both sides, at the first and the last row that it leaves.
    wraps = first // width < last // width
    row_starts = np.concatenate([first[wraps] // width + 1, last[wraps] // width]) * width
    y, x = np.divmod(np.concatenate([first, last, row_starts, row_starts - 1]), width)
    return pixels_box(np.stack([x, y], axis=1))


def pixels_box(pixels: np.ndarray) -> np.ndarray:
    """The smallest rectangle [4,2] around whole pixels [K,2], given as (column, row)."""
    corners = (pixels[:, None] + _PIXEL_CORNERS).reshape(-1, 2).astype(np.float64)
    return quadrilateral(np.concatenate([corners, corners[:1], corners[:1]]))
