import numpy as np
import pytest
import shapely

from rretina.geometry import boxes_to_polygons
from rretina.geometry.warp import warp_objects
from tests.geometry import oracle

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("seed", range(4))
def test_fractions_and_boxes_match_shapely(seed):
    random = np.random.default_rng(seed)
    polygons = boxes_to_polygons(oracle.random_boxes(random, 400, extent=160, sides=(8, 90))) - 20
    polygons += random.normal(0, 1, polygons.shape)
    angle, mirror = random.uniform(-3, 3), (-1) ** seed
    linear = 0.9 * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * (1, mirror)
    shift = 48 - linear @ (80, 40)
    elsewhere = [[1, 0, 0], [0, 1, 500]]
    warps = [elsewhere, *[np.column_stack([linear, shift])] * 400]
    both = warp_objects([polygons[0], *polygons], warps, [(9, 9), *[(120, 100)] * 400], 96)
    found = type(both)(*(values[1:] for values in both))

    tile, warped = shapely.box(0, 0, 120, 100), shapely.polygons(polygons @ linear.T + shift)
    window = shapely.transform(tile, lambda points: points @ linear.T + shift) & shapely.box(0, 0, 96, 96)
    originals = shapely.polygons(polygons)
    in_tile = shapely.area(shapely.intersection(originals, tile)) / shapely.area(originals)
    in_view = shapely.area(shapely.intersection(warped, window)) / shapely.area(warped)
    np.testing.assert_allclose(found.in_tile, in_tile, atol=1e-9)
    np.testing.assert_allclose(found.in_view, in_view, atol=1e-9)

    shown = found.in_view > 0
    assert ((in_view > 0) & (in_view < in_tile - 0.01) & (in_tile < 0.99)).sum() > 10 and not found.boxes[~shown].any()
    boxes = found.boxes[shown]
    rectangles = shapely.polygons(oracle.corners(boxes))  # Around a triangle, several are equally small.
    np.testing.assert_allclose(shapely.area(rectangles), shapely.area(shapely.oriented_envelope(warped[shown])))
    assert shapely.covers(shapely.buffer(rectangles, 1e-6), warped[shown]).all()
    assert (boxes[:, 2] >= boxes[:, 3]).all() and (boxes[:, 4] >= -np.pi / 2).all() and (boxes[:, 4] < np.pi / 2).all()


def test_no_objects_and_objects_without_area_show_nothing():
    assert warp_objects([], [], [], 9).boxes.shape == (0, 5)
    found = warp_objects([np.ones((4, 2)), np.full((4, 2), np.nan)], [np.eye(2, 3)] * 2, [(9, 9)] * 2, 9)
    assert not any(values.any() for values in found)
