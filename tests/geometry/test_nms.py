import numpy as np
import pytest

from rretina import UserError, geometry
from rretina.geometry.polygons import polygon_nms
from tests.geometry import oracle


@pytest.fixture(params=["boxes", "polygons"])
def nms(request, backend):
    if request.param == "boxes":
        return geometry.nms
    return lambda boxes, *rest: polygon_nms(geometry.boxes_to_polygons(boxes), *rest)


@pytest.mark.parametrize(("threshold", "classes"), [(0, 1), (0.1, 3), (0.5, 1), (1, 2)])
def test_it_equals_the_greedy_definition(nms, threshold, classes):
    random = np.random.default_rng(classes)
    boxes = oracle.random_boxes(random, 700, 300, (5, 50))
    boxes[:4] = [150, 150, 900, 900, 0.2], [1e7, -1e7, 5, 5, 0], [np.nan] * 5, [100, 100, 0, 5, 0]
    boxes[600:] = boxes[500:600]
    scores, labels = random.integers(-10, 10, 700) / 10, random.integers(classes, size=700)
    expected = oracle.greedy_nms(geometry.iou(boxes, boxes), scores, threshold, labels)
    assert nms(boxes, scores, threshold, labels).tolist() == expected


def test_a_suppressed_box_suppresses_nothing(nms):
    chain = [[2 * i, 0, 4, 4, 0] for i in range(601)]
    assert nms(chain, np.ones(601), 0.2).tolist() == list(range(0, 601, 2))


def test_an_iou_equal_to_the_threshold_is_kept(nms):
    boxes = [[0, 0, 4, 2, 0], [0, 0, 2, 2, 0]]
    assert nms(boxes, [1, 2], 0.5).tolist() == [1, 0]
    assert nms(boxes, [1, 2], 0.499).tolist() == [1]


def test_odd_scores_have_a_fixed_order(nms):
    apart = [[10 * i, 0, 4, 4, 0] for i in range(7)]
    assert nms(apart, [np.nan, -np.inf, -0.0, 0.0, np.inf, np.nan, -0.0], 0.5).tolist() == [4, 2, 3, 6, 1, 0, 5]


def test_labels_may_be_names(nms):
    assert nms([[0, 0, 4, 4, 0]] * 3, [3, 2, 1], 0.5, ["ship", "ship", "plane"]).tolist() == [0, 2]


def test_no_boxes_give_no_indices(nms):
    kept = nms([], [], 0.5, [])
    assert kept.shape == (0,) and kept.dtype == np.int64


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(([1, 2], 0.5), "scores"), (([1], 0.5, [0, 0]), "labels"), (([1], -0.1), "threshold"), (([1], np.nan), "nan")],
)
def test_bad_arguments_are_named(nms, arguments, message):
    with pytest.raises(UserError, match=message):
        nms([[0, 0, 4, 4, 0]], *arguments)
