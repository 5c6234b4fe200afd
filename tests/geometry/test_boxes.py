import itertools

import numpy as np
import pytest
import shapely

from rretina.geometry import boxes_to_polygons, iou, polygons_to_boxes
from tests.geometry import oracle


def test_a_positive_angle_turns_the_w_axis_from_x_toward_y():
    np.testing.assert_array_equal(boxes_to_polygons([[10, 20, 4, 2, 0]]), [[[8, 19], [12, 19], [12, 21], [8, 21]]])
    first, second = boxes_to_polygons([[0, 0, 10, 2, np.arctan2(3, 4)]])[0, :2]
    np.testing.assert_allclose(second - first, [8, 6])


@pytest.mark.parametrize("kind", ["ordinary", "far from the origin", "sub-pixel", "lattice", "identical needles"])
def test_boxes_come_back_in_the_one_form(kind):
    boxes = oracle.hard_pairs(0)[kind][0]
    found = polygons_to_boxes(boxes_to_polygons(boxes))
    assert ((found[:, 2] >= found[:, 3]) & (found[:, 4] >= -np.pi / 2) & (found[:, 4] < np.pi / 2)).all()
    np.testing.assert_allclose(iou(boxes, found).diagonal(), 1, atol=1e-6)


def test_upright_rectangles_are_exact_in_any_order_of_corners():
    orders = list(itertools.permutations([(1, 2), (4, 2), (4, 12), (1, 12)]))
    np.testing.assert_array_equal(polygons_to_boxes(orders), [[2.5, 7, 10, 3, -np.pi / 2]] * 24)


def test_any_quadrilateral_gets_its_smallest_enclosing_rectangle():
    polygons = np.random.default_rng(0).uniform(0, 100, (3000, 4, 2))
    polygons[:100, 3] = polygons[:100, 2]
    boxes, points = polygons_to_boxes(polygons), shapely.multipoints(polygons)
    np.testing.assert_allclose(boxes[:, 2] * boxes[:, 3], shapely.area(shapely.oriented_envelope(points)), rtol=1e-7)
    grown = shapely.polygons(oracle.corners(boxes + np.array([0, 0, 1e-9, 1e-9, 0])))
    assert shapely.covers(grown, points).all()


def test_degenerate_corners_give_an_invalid_box():
    line = np.array([0, 0.1, 0.7, 0.3])[:, None] * [3, 7] + 1000.1
    square = np.array([[0, 0], [1, 0], [1, 1], [0, 1.0]])
    boxes = polygons_to_boxes([line, np.full((4, 2), 5), square * [np.nan, 1], np.where(square, np.inf, 0)])
    assert np.isfinite(boxes).all() and (boxes[:, 3] == 0).all()


def test_empty_input_gives_empty_output():
    assert polygons_to_boxes([]).shape == (0, 5)
    assert boxes_to_polygons([]).shape == (0, 4, 2)
