"""The levels of `data.pyramid`: reduced copies of the scenes, in which a crop can hold a long object whole."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rretina.config import Config
from rretina.structures import IGNORED
from rretina.tiles.labels import Tile

_MIN_LENGTH = 10  # Pixels. An object that a level shrinks below this is no longer recognisable.
_MIN_FOCUS_LENGTH = 24  # A shorter one is better learned from the finer levels.


def lengths(polygons: np.ndarray) -> np.ndarray:
    """Corners [N,4,2] -> the longest side [N] of each."""
    return np.linalg.norm(polygons - np.roll(polygons, 1, axis=1), axis=2).max(axis=1)


def as_level(tile: Tile) -> Tile:
    """The tile as one of the pyramid, which ignores the objects that it has made too small."""
    flags = np.where(lengths(tile.objects.polygons) < _MIN_LENGTH, IGNORED, tile.objects.flags).astype(np.int8)
    return replace(tile, objects=replace(tile.objects, flags=flags), coarse=True)


def without_needless_levels(tiles: Sequence[Tile], size: int) -> list[Tile]:
    """Once a sample of `size` px holds a whole scene, a coarser level would be little but padding."""
    sides: dict[tuple[str, float], int] = {}
    for tile in tiles:
        side = max(tile.left + tile.width, tile.top + tile.height)
        sides[tile.scene, tile.scale] = max(side, sides.get((tile.scene, tile.scale), 0))
    fitting: dict[str, float] = {}  # The largest scale at which a scene fits.
    for (scene, scale), side in sides.items():
        fitting[scene] = max(scale * (side <= size), fitting.get(scene, 0))
    return [tile for tile in tiles if not tile.coarse or tile.scale >= fitting[tile.scene]]


def worth_a_crop(tiles: Sequence[Tile], config: Config) -> list[np.ndarray]:
    """For each tile, a mask [N] of the objects that a crop may be placed around.

    They are not too small at this level, and with `augment.whole_objects` not too long, if a coarser level has them.
    """
    coarsest: dict[str, float] = {}
    for tile in tiles:
        coarsest[tile.scene] = min(tile.scale, coarsest.get(tile.scene, np.inf))
    longest = config.input_size / config.augment.scale[0]
    masks = []
    for tile in tiles:
        own, limited = (
            lengths(tile.objects.polygons),
            config.augment.whole_objects and tile.scale > coarsest[tile.scene],
        )
        masks.append((own >= _MIN_FOCUS_LENGTH * tile.coarse) & (own <= (longest if limited else np.inf)))
    return masks
