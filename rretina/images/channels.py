"""OpenCV's resizing, warping and padding take four channels at most."""

from collections.abc import Callable

import numpy as np

_MAX_CHANNELS = 4


def in_channel_groups(operation: Callable[[np.ndarray, slice], np.ndarray], pixels: np.ndarray) -> np.ndarray:
    """Run `operation(pixels [H,W,4 or fewer], their channels)` on all of `pixels` [H,W,C], and join the results."""
    groups = [slice(first, first + _MAX_CHANNELS) for first in range(0, pixels.shape[2], _MAX_CHANNELS)]
    if len(groups) == 1:
        return operation(pixels, groups[0])
    return np.dstack([operation(np.ascontiguousarray(pixels[..., group]), group) for group in groups])
