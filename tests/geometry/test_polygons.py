import numpy as np
import pytest
import shapely

from rretina.geometry import boxes_to_polygons
from rretina.geometry.polygons import overlapping_pairs, paired_polygon_iou, polygon_areas, visible_fraction
from tests.geometry import oracle

pytestmark = pytest.mark.usefixtures("backend")
SQUARE = np.array([[0, 0], [4, 0], [4, 4], [0, 4.0]])


def shapes(polygons):
    return shapely.make_valid(shapely.polygons(polygons))


@pytest.mark.parametrize("offset", [0, 1e7])
def test_convex_concave_and_crossed_quadrilaterals_match_shapely(offset):
    a, b = np.random.default_rng(0).integers(0, 2**16, (2, 2000, 4, 2)) / 2**10
    np.testing.assert_allclose(polygon_areas(a + offset), shapely.area(shapes(a)), atol=1e-6)
    expected = oracle.shape_iou(shapes(a), shapes(b))
    np.testing.assert_allclose(paired_polygon_iou(a + offset, b + offset), expected, rtol=0, atol=1e-8)
    np.testing.assert_allclose(paired_polygon_iou(a + offset, a[:, ::-1] + offset), 1, rtol=0, atol=1e-7)


def test_repeated_and_collinear_corners_match_shapely():
    a, b = np.random.default_rng(1).integers(0, 4, (2, 3000, 4, 2))
    with np.errstate(invalid="ignore"):
        expected = np.nan_to_num(oracle.shape_iou(shapes(a), shapes(b)))
    np.testing.assert_allclose(paired_polygon_iou(a, b), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("kind", ["identical", "sides swapped", "near twins", "shared edge", "collinear edges"])
def test_hard_pairs_of_rectangles(kind):
    a, b = oracle.hard_pairs(1)[kind]
    found = paired_polygon_iou(boxes_to_polygons(a), boxes_to_polygons(b))
    np.testing.assert_allclose(found, oracle.paired_iou(a, b), rtol=0, atol=1e-9)


@pytest.mark.parametrize(("rows", "columns", "extent"), [(4500, 12, 600), (70, 70, 10)])
def test_overlapping_pairs_are_all_there_and_in_order(rows, columns, extent):
    random = np.random.default_rng(2)
    a, b = (boxes_to_polygons(oracle.random_boxes(random, count, extent)) for count in (rows, columns))
    expected = oracle.shape_iou(shapes(a)[:, None], shapes(b))
    np.testing.assert_array_equal(overlapping_pairs(a, b)[:2], np.nonzero(expected))
    np.testing.assert_allclose(overlapping_pairs(a, b)[2], expected[expected > 0], atol=1e-9)


def test_visible_share_matches_shapely_and_is_exact_inside():
    random = np.random.default_rng(3)
    polygons = random.uniform(0, 30, (1000, 4, 2)) + random.uniform(-50, 120, (1000, 1, 2))
    window, whole = shapely.box(0, 10, 100, 90), shapes(polygons)
    shares = visible_fraction(polygons, 0, 10, 100, 90)
    np.testing.assert_allclose(
        shares, shapely.area(shapely.intersection(whole, window)) / shapely.area(whole), atol=1e-9
    )
    assert set(shares[shapely.covers(window, whole)]) == {1}


def test_touching_degenerate_and_missing_polygons_overlap_nothing():
    others = [SQUARE + np.array([4, 0]), np.ones((4, 2)), SQUARE * [1, 0] + 1, SQUARE * np.nan, SQUARE + np.inf]
    assert len(overlapping_pairs([SQUARE], others)[0]) == 0
    assert visible_fraction(others, 0, 0, 4, 4).tolist() == [0] * 5
    assert polygon_areas(others).tolist() == [16, 0, 0, 0, 0]
    assert len(overlapping_pairs([], others)[0]) == len(overlapping_pairs(others, [])[0]) == 0
    assert visible_fraction([], 0, 0, 4, 4).shape == (0,)
