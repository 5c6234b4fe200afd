"""Anchors: the same few shapes at every cell of each level's grid."""

import itertools
from typing import NamedTuple

import numpy as np

from rretina.config import Config


class AnchorGrid(NamedTuple):
    """All that defines the anchors. The native assigner works from this, and never sees them as a list."""

    levels: np.ndarray  # int64 [L,2]: stride, cells a side
    shapes: np.ndarray  # float64 [L,S,3]: w, h, angle, rounded as the float32 anchors are
    offset: float  # Of an anchor's centre within its cell, from 0 to 1.

    def anchors(self) -> np.ndarray:
        """float32 [A,5], ordered by level, row, column and shape."""
        blocks = []
        for (stride, cells), shapes in zip(self.levels, self.shapes, strict=True):
            centres = (np.arange(cells) + self.offset) * stride
            block = np.empty((cells, cells, len(shapes), 5), np.float32)
            block[..., 0] = centres[None, :, None]
            block[..., 1] = centres[:, None, None]
            block[..., 2:] = shapes
            blocks.append(block.reshape(-1, 5))
        return np.concatenate(blocks)

    @property
    def anchor_count(self) -> int:
        return int((self.levels[:, 1] ** 2).sum()) * self.shapes.shape[1]


def make_grid(cfg: Config, size: int) -> AnchorGrid:
    """The grid of a `size` x `size` input. Shapes are ordered by scale, ratio and angle."""
    settings, strides = cfg.anchors, np.array(cfg.model.strides, np.int64)
    scale, ratio, degrees = np.array(list(itertools.product(settings.scales, settings.ratios, settings.angles))).T
    side = settings.size * strides[:, None] * scale
    shapes = np.broadcast_arrays(side * np.sqrt(ratio), side / np.sqrt(ratio), np.radians(degrees))
    return AnchorGrid(
        levels=np.stack([strides, -(-size // strides)], axis=1),
        shapes=np.stack(shapes, axis=-1).astype(np.float32).astype(np.float64, order="C"),
        offset=float(settings.offset),
    )


def make_anchors(cfg: Config, size: int) -> np.ndarray:
    """float32 [A,5] for a `size` x `size` input, ordered by level, row, column and shape. A ratio is w / h."""
    return make_grid(cfg, size).anchors()
