"""Placing per-tile detections, ours or another tool's, back in their scenes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rretina._errors import UserError
from rretina._names import parse_tile_name
from rretina.structures import Detections
from rretina.tiles.labels import Tile
from rretina.tiles.merge import View


class Placement(NamedTuple):
    """Where a tile lies, in pixels of its scene at `scale`. `size` is (width, height), where it is known."""

    scene: str
    scale: float
    left: int
    top: int
    size: tuple[int, int] | None


def _placement_by_name(name: str) -> Placement | None:
    tile = parse_tile_name(name)
    if tile is None:
        return None
    if tile.factor_is_size:
        return Placement(tile.scene, 1.0, tile.left, tile.top, (int(tile.factor), int(tile.factor)))
    return Placement(tile.scene, tile.factor, tile.left, tile.top, None)


def place_tiles(names: Sequence[str], manifest: Sequence[Tile] = ()) -> dict[str, Placement]:
    """Each tile's placement: from the manifest's tiles where they list it, and from its name otherwise."""
    listed: dict[str, Placement] = {}
    wanted = set(names)
    for tile in manifest:
        window = Placement(tile.scene, tile.scale, tile.left, tile.top, (tile.width, tile.height))
        if tile.name in wanted and listed.setdefault(tile.name, window) != window:
            raise UserError(
                f"Several splits have a tile {tile.name!r}, in different sizes. Name the folder of one split with "
                f"--tiles, such as {tile.path.parent.parent}."
            )
    placements = {name: placement for name in names if (placement := listed.get(name) or _placement_by_name(name))}
    if others := [name for name in names if name not in placements]:
        raise UserError(
            f"{len(others)} of {len(names)} names in the results are not tile names, such as {others[0]!r}. Expected "
            "<scene>__<scale or size>__<left>___<top>. Results on whole scenes, as `predict` writes, need no merging."
        )
    return placements


def exceed_tile_size(detections: Mapping[str, Detections], size: int) -> bool:
    """Whether so many boxes lie past `size` that the tiles must have been larger."""
    beyond = sum(int((found.polygons.mean(axis=1).max(axis=1) > size).sum()) for found in detections.values())
    return beyond > 0.05 * sum(map(len, detections.values()))


def views_by_scene(
    detections: Mapping[str, Detections], placements: Mapping[str, Placement], size: int
) -> dict[str, list[View]]:
    """Each scene's tiles, in scene coordinates. `size` is the side of the tiles whose placement does not give it."""
    views = defaultdict(list)
    for name, found in detections.items():
        placement = placements[name]
        origin = np.array([placement.left, placement.top])
        left, top, right, bottom = (np.r_[origin, origin + (placement.size or size)] / placement.scale).tolist()
        in_scene = replace(found, polygons=(found.polygons + origin) / placement.scale)
        views[placement.scene].append(View(in_scene, (left, top, right, bottom), placement.scale))
    return dict(views)
