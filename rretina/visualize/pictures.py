"""A picture of a scene with polygons on it, in bounded memory."""

from collections.abc import Sequence

import numpy as np

from rretina.images.reader import SceneReader, scaled_size
from rretina.visualize.drawing import draw_polygons

_MAX_SIDE = 8192  # Viewers struggle beyond it.
_PIECE_SIDE = 2048  # How much of a larger scene is read at a time.


def _read_downscaled(scene: SceneReader, scale: float) -> np.ndarray:
    (width, height), step = scaled_size(scene.width, scene.height, scale), max(round(_PIECE_SIDE * scale), 1)
    picture = np.empty((height, width, 3), np.uint8)
    for top in range(0, height, step):
        for left in range(0, width, step):
            piece = picture[top : top + step, left : left + step]
            piece[:] = scene.scaled_window(scale, left, top, piece.shape[1], piece.shape[0])
    return picture


def draw_scene(
    scene: SceneReader,
    polygons: np.ndarray,
    labels: np.ndarray,
    class_names: Sequence[str],
    scores: np.ndarray,
    has_heading: np.ndarray | None = None,
    max_side: int = _MAX_SIDE,
) -> np.ndarray:
    """uint8 RGB: the scene, shrunk to `max_side` at most, with polygons [N,4,2] outlined and a legend below."""
    scale = min(max_side / max(scene.width, scene.height), 1)
    pixels = scene.window(0, 0, scene.width, scene.height) if scale == 1 else _read_downscaled(scene, scale)
    return draw_polygons(pixels, polygons * scale, labels, class_names, scores, has_heading)
