"""Random views of tiles: flips, rotation, scale and crop in a single warp, then colour.

Many threads run this at once, so what holds the GIL is kept short. The few numbers of a warp are plain floats, and all
that takes NumPy is done for K samples in one go.
"""

import cmath
import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np

from rretina.config import Config
from rretina.geometry.fronts import facing, forward_vectors
from rretina.geometry.warp import warp_objects
from rretina.images.channels import in_channel_groups
from rretina.structures import DIFFICULT, IGNORED
from rretina.tiles.labels import Tile

_FOCUS_JITTER = 0.35  # How far from the view's centre a chosen object may lie, as a fraction of its side.
_LUMA = np.array([0.299, 0.587, 0.114])
_WHOLE = 1 - 1e-9
_MARGIN = 2  # Pixels between an object that is kept whole and the edge of its view.


class Choice(NamedTuple):
    """What one sample shows."""

    tile: Tile
    focus: int | None  # The row of an object to keep in sight.
    random: np.random.Generator


class Views(NamedTuple):
    """All of K augmented samples but their pixels."""

    warps: np.ndarray  # [K,2,3], from the tile to the view, as OpenCV takes it
    colours: np.ndarray | None  # [K,C,C+1]; the last column is for a mean brightness of 1
    samples: np.ndarray  # [N], ascending: the sample that shows each object
    boxes: np.ndarray  # [N,5]; one with a front has its angle toward that
    labels: np.ndarray  # [N]
    ignore: np.ndarray  # bool [N]


def sample_views(choices: Sequence[Choice], config: Config) -> Views:
    size, strength, tiles = config.input_size, config.augment.colour, [choice.tile for choice in choices]
    warps = np.array([_sample_warp(*choice, config) for choice in choices]).reshape(-1, 2, 3)
    colours = None
    if strength:
        draws = np.array([choice.random.random(3 + config.data.radiometry.channels) for choice in choices])
        colours = _make_colour_matrices(draws * 2 * strength - strength)

    samples = np.repeat(np.arange(len(tiles)), [len(tile.best_view) for tile in tiles])
    fields = ((tile.objects.polygons, tile.objects.labels, tile.objects.flags, tile.best_view) for tile in tiles)
    polygons, labels, flags, best_view = map(np.concatenate, zip(*fields, strict=True))
    tile_sizes = np.array([(tile.width, tile.height) for tile in tiles], float)
    boxes, in_tile, in_view = warp_objects(polygons, warps[samples], tile_sizes[samples], size)
    # An object too long for any view is judged against the most that can be seen of it, so that it still trains.
    most = np.minimum(np.where(best_view, in_tile, 1), size / np.maximum(boxes[:, 2], size))
    ignore = (in_view < config.data.min_visible * _WHOLE * most) | (flags == IGNORED)
    if not config.data.train_difficult:
        ignore |= flags == DIFFICULT
    if config.data.heading_classes:
        x, y = np.einsum("nij,nj->in", warps[samples, :, :2], forward_vectors(polygons))
        boxes = facing(boxes, np.where(np.array(config.data.has_heading)[labels], np.arctan2(y, x), np.nan))

    warps[..., 2] += warps[..., :2].sum(-1) / 2 - 0.5  # Labels put a pixel's centre at +0.5; OpenCV at whole numbers.
    shown = in_view > 0
    return Views(warps, colours, samples[shown], boxes[shown], labels[shown], ignore[shown])


def _sample_warp(tile: Tile, focus: int | None, random: np.random.Generator, config: Config) -> tuple[float, ...]:
    """The affine map from the tile to the view, row by row."""
    settings, size = config.augment, config.input_size
    scale = math.exp(_sample_uniform(random, *map(math.log, settings.scale)))
    x_axis, y_axis = complex(scale, 0), complex(0, scale)  # Where the tile's axes point in the view.
    if settings.flip:
        x_axis, y_axis = (axis if random.integers(2) else -axis for axis in (x_axis, y_axis))
        if random.permutation(2)[0]:  # Mirror along the diagonal.
            x_axis, y_axis = complex(0, x_axis.real), complex(y_axis.imag, 0)
    if random.random() < settings.rotate:
        turn = cmath.rect(1, _sample_uniform(random, -math.pi, math.pi))
        x_axis, y_axis = x_axis * turn, y_axis * turn
    x_axis, y_axis = x_axis * tile.grid.x_scale, x_axis * tile.grid.shear + y_axis * tile.grid.y_scale
    whole = tile.objects.polygons[focus].tolist() if focus is not None and settings.whole_objects else []
    if whole:
        corners = [x * x_axis + y * y_axis for x, y in whole]
        extent = max(max(abs((a - b).real), abs((a - b).imag)) for a, b in combinations(corners, 2))
        shrink = max((size - 2 * _MARGIN) / max(extent, size - 2 * _MARGIN), settings.scale[0] / scale)
        x_axis, y_axis, scale = x_axis * shrink, y_axis * shrink, scale * shrink
    x, y = _sample_centre(tile, focus, size / scale, random)
    shift = complex(size / 2, size / 2) - (x * x_axis + y * y_axis)
    if whole:
        corners = [x * x_axis + y * y_axis + shift for x, y in whole]
        shift += complex(
            _get_shift_into_view([c.real for c in corners], size), _get_shift_into_view([c.imag for c in corners], size)
        )
    return x_axis.real, y_axis.real, round(shift.real), x_axis.imag, y_axis.imag, round(shift.imag)


def _get_shift_into_view(positions: Sequence[float], size: int) -> float:
    """The least move that brings all positions inside the view, or, if they are too far apart, makes them span it."""
    low, high = sorted((_MARGIN - min(positions), size - _MARGIN - max(positions)))
    return min(max(0.0, low), high)


def _sample_centre(tile: Tile, focus: int | None, span: float, random: np.random.Generator) -> list[float]:
    """The point of the tile at the centre of a view that is `span` square pixels wide."""
    spans = span / tile.grid.x_scale, span / tile.grid.y_scale
    limits = [
        sorted((extent / 2, side - extent / 2)) for extent, side in zip(spans, (tile.width, tile.height), strict=True)
    ]
    if focus is None:
        return [_sample_uniform(random, low, high) for low, high in limits]
    middles = [sum(values) / 4 for values in tile.objects.polygons[focus].T.tolist()]
    jittered = [
        middle + _sample_uniform(random, -_FOCUS_JITTER, _FOCUS_JITTER) * extent
        for middle, extent in zip(middles, spans, strict=True)
    ]
    return [min(max(value, low), high) for value, (low, high) in zip(jittered, limits, strict=True)]


def _sample_uniform(random: np.random.Generator, low: float, high: float) -> float:
    """The same number as `random.uniform` gives, without its slow checks."""
    return low + (high - low) * random.random()


def _make_colour_matrices(changes: np.ndarray) -> np.ndarray:
    """Changes [K,3+C] of brightness, contrast, saturation and each channel's tint -> matrices [K,C,C+1]."""
    brightness, contrast, saturation = changes.T[:3, :, None, None]
    gains, channels = (1 + brightness) * (1 + changes[:, 3:, None] / 4), changes.shape[1] - 3
    mix = (1 + saturation) * np.eye(channels) - saturation * (_LUMA if channels == 3 else 1 / channels)
    return np.concatenate([gains * (1 + contrast) * mix, -gains * contrast], -1)


def warp_pixels(image: np.ndarray, warp: np.ndarray, pad_value: tuple[int, ...], out: np.ndarray) -> None:
    """Draw a view of a tile's pixels, uint8 [H,W,C], into `out` [S,S,C]."""

    def draw(pixels: np.ndarray, channels: slice, into: np.ndarray | None = None) -> np.ndarray:
        return cv2.warpAffine(pixels, warp, out.shape[:2], into, cv2.INTER_LINEAR, borderValue=pad_value[channels])

    if image.shape[2] == 3:  # Without a copy, which would hold the GIL.
        draw(image, slice(None), out)
    else:
        out[:] = in_channel_groups(draw, image)


def recolour(images: np.ndarray, colours: np.ndarray) -> None:
    """Apply `Views.colours` to the views' pixels, uint8 [K,S,S,C], in place."""
    rows, matrices = images[:, ::16], colours.copy()
    matrices[..., -1] *= rows.sum((1, 2, 3), np.uint32)[:, None] / rows[0].size
    for image, matrix in list(zip(images, matrices, strict=True)):
        if len(matrix) == 3:
            cv2.transform(image, matrix, image)
        else:
            image[:] = np.rint(image @ matrix[:, :-1].T.astype(np.float32) + matrix[:, -1]).clip(0, 255)
