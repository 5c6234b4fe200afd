import numpy as np
import pytest

from rretina.geometry import boxes_to_polygons, iou
from rretina.geometry.fronts import facing, front_first, headings_of
from rretina.geometry.polygons import clockwise, signed_areas
from tests.geometry.oracle import random_boxes

BOXES = random_boxes(np.random.default_rng(0), 40, 500, (10, 60))


def assert_same_directions(found, expected):
    np.testing.assert_allclose(np.exp(1j * found), np.exp(1j * expected), atol=1e-9)


def test_a_first_edge_on_top_faces_up_in_either_winding():
    square = np.array([[[0.0, 0], [9, 0], [9, 9], [0, 9]], [[9, 0], [0, 0], [0, 9], [9, 9]]])
    assert headings_of(square).tolist() == [-np.pi / 2] * 2
    np.testing.assert_array_equal(clockwise(square), square[[0, 0]])
    assert clockwise(square, keep_front=False)[1, 0].tolist() == [9, 0]


@pytest.mark.parametrize("turns", range(-2, 3))
def test_corners_and_boxes_turn_to_the_side_nearest_a_heading(turns):
    exact = BOXES[:, 4] + turns * np.pi / 2
    rough = exact + np.linspace(-0.7, 0.7, len(BOXES))
    polygons, boxes = front_first(boxes_to_polygons(BOXES), rough), facing(BOXES, rough)
    assert_same_directions(headings_of(polygons), exact)
    assert_same_directions(boxes[:, 4], exact)
    assert (signed_areas(polygons) > 0).all() and np.diag(iou(boxes, BOXES)).min() > 1 - 1e-9


def test_no_heading_changes_nothing():
    none, polygons = np.full(len(BOXES), np.nan), boxes_to_polygons(BOXES)
    np.testing.assert_array_equal(front_first(polygons, none), polygons)
    np.testing.assert_array_equal(facing(BOXES, none), BOXES)
