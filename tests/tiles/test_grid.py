from pathlib import Path

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from rretina import UserError
from rretina._names import parse_tile_name, tile_name
from rretina.geometry import boxes_to_polygons
from rretina.structures import Objects
from rretina.tiles.grid import Tiling
from rretina.tiles.labels import label_tiles


def tiles_for(boxes, size, tiling, flag=0):
    objects = Objects(boxes_to_polygons(boxes), np.arange(len(boxes), dtype=np.int32), np.full(len(boxes), flag))
    return objects, label_tiles("a", objects, size, tiling, Path(), 0.7)


@pytest.mark.parametrize(
    ("width", "lefts"), [(1, [0]), (800, [0]), (801, [0, 1]), (1400, [0, 600]), (1401, [0, 600, 601])]
)
def test_the_last_tile_moves_back_inside(width, lefts):
    assert [window[1:3] for window in Tiling(800, 200).windows(width, 5)] == [(left, 0) for left in lefts]


@pytest.mark.parametrize("overlap", [800, 801, -1])
def test_an_overlap_must_be_below_the_size(overlap):
    with pytest.raises(UserError, match="below the tile size"):
        Tiling(800, overlap)


def test_devkit_names():
    assert [tile_name("a__b", scale, 600, 0) for scale in (1.0, 0.5)] == ["a__b__1__600___0", "a__b__0.5__600___0"]
    assert parse_tile_name("a__b__0.5__600___0") == ("a__b", 0.5, 600, 0, False)


@given(st.integers(1, 300), st.integers(1, 300), st.integers(32, 100), st.integers(0, 31))
def test_tiles_cover_every_pixel_and_stay_inside(width, height, size, overlap):
    covered = np.zeros((height, width), bool)
    for _, left, top, columns, rows in Tiling(size + 8, overlap).windows(width, height):
        assert left + columns <= width and top + rows <= height
        covered[top : top + rows, left : left + columns] = True
    assert covered.all()


@given(st.integers(1, 300), st.integers(1, 300), st.integers(32, 100), st.integers(0, 31))
def test_windows_are_counted_without_being_listed(width, height, size, overlap):
    tiling = Tiling(size + 8, overlap, (1.0, 0.3))
    areas = [window.width * window.height for window in tiling.windows(width, height)]
    assert tiling.count(width, height) == (len(areas), sum(areas))


def test_flags_follow_the_visible_share_that_shapely_finds():
    boxes = np.random.default_rng(0).uniform((0, 0, 5, 5, -2), (500, 300, 260, 60, 2), (150, 5))
    objects, tiles = tiles_for(boxes, (500, 300), Tiling(128, 32, (1.0, 0.5)), flag=1)
    for scale in (1.0, 0.5):
        shapes, views = shapely.polygons(objects.polygons * scale), [tile for tile in tiles if tile.scale == scale]
        windows = [shapely.box(t.left, t.top, t.left + t.width, t.top + t.height) for t in views]
        shares = np.array([shapely.area(shapely.intersection(shapes, window)) for window in windows])
        shares /= shapely.area(shapes)
        for tile, share in zip(views, shares, strict=True):
            rows, best = tile.objects.labels, share >= shares.max(axis=0) - 1e-6
            assert rows.tolist() == np.flatnonzero(share > 1e-6).tolist()
            assert tile.best_view.tolist() == best[rows].tolist()
            assert tile.objects.flags.tolist() == np.where(best | (share >= 0.7), 1, 2)[rows].tolist()
            assert np.allclose(
                (tile.objects.polygons + np.array([tile.left, tile.top])) / scale, objects.polygons[rows]
            )


def test_an_object_longer_than_the_tile_trains_and_one_outside_is_kept_but_ignored():
    _, tiles = tiles_for(np.array([[140, 20, 260, 10, 0], [900, 20, 9, 5, 0]]), (300, 50), Tiling(100, 0))
    assert [tile.objects.flags.tolist() for tile in tiles] == [[2], [0], [2, 2]]
