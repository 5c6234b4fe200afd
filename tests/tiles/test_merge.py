import tracemalloc

import numpy as np
import pytest
import shapely

from rretina import geometry
from rretina.structures import Detections
from rretina.tiles.grid import Tiling
from rretina.tiles.joining import join_pieces
from rretina.tiles.merge import View, merge_views

CLASSES = ("ship", "small vehicle")
LEFT, MIDDLE, RIGHT = (0, 0, 800, 800), (600, 0, 1400, 800), (1200, 0, 2000, 800)


def view(window, *bars, label=0, scale=1.0):
    """Each bar is (x0, x1, score), with an optional top; it is 20 px high."""
    rows = np.array([(*bar, 100)[:4] for bar in bars], float).reshape(-1, 4)
    polygons = np.array([[(x0, y), (x1, y), (x1, y + 20), (x0, y + 20)] for x0, x1, _, y in rows]).reshape(-1, 4, 2)
    return View(Detections(polygons, rows[:, 2], np.full(len(rows), label), CLASSES), window, scale)


def merged(*views, size=(2000, 800), iou=0.1, seams=True):
    found = merge_views(views, size, iou, seams)
    return [(*polygon[:2, 0], score) for polygon, score in zip(found.polygons, found.scores, strict=True)]


@pytest.mark.parametrize("size", [(2000, 800), None])
def test_a_cut_box_yields_to_a_whole_one_with_a_lower_score(size):
    views = view(LEFT, (760, 799, 0.9)), view(MIDDLE, (760, 900, 0.6))
    assert merged(*views, size=size) == [(760, 900, 0.6)]
    assert merged(*views, size=size, seams=False) == [(760, 799, 0.9)]


def test_a_sliver_below_the_iou_threshold_yields_too():
    views = view(LEFT, (790, 800, 0.9)), view(MIDDLE, (790, 990, 0.6))
    assert merged(*views) == [(790, 990, 0.6)]
    assert len(merged(*views, seams=False)) == 2


def test_close_neighbours_and_other_classes_are_kept():
    left = view(LEFT, (760, 800, 0.9, 100), (760, 800, 0.8, 118))
    assert merged(left, view(MIDDLE, (760, 840, 0.7, 100))) == [(760, 800, 0.8), (760, 840, 0.7)]
    assert len(merged(left, view(MIDDLE, (760, 840, 0.7), label=1))) == 3


@pytest.mark.parametrize("scores", [(0.9, 0.5, 0.7), (0.5, 0.9, 0.7), (0.5, 0.7, 0.9)])
def test_where_every_view_is_cut_the_pieces_are_joined(scores):
    pieces = [(100, 800, scores[0]), (600, 1400, scores[1]), (1200, 1900, scores[2])]
    views = map(view, (LEFT, MIDDLE, RIGHT), pieces, strict=False)
    np.testing.assert_allclose(merged(*views, iou=0.3), [(100, 1900, 0.9)])


def test_a_far_weaker_piece_does_not_lengthen_a_box():
    assert merged(view(LEFT, (100, 800, 0.9)), view(MIDDLE, (600, 1300, 0.1))) == [(100, 800, 0.9)]


@pytest.mark.parametrize("ends", [(400, 1000), (635, 765), (250, 1150)], ids=["whole", "fragment", "blob"])
def test_a_weak_box_of_a_coarse_pass_does_not_replace_confident_pieces(ends):
    pieces = view(LEFT, (400, 800, 0.9)), view(MIDDLE, (600, 1000, 0.88))
    np.testing.assert_allclose(merged(*pieces, view((0, 0, 2000, 800), (*ends, 0.06), scale=0.4)), [(400, 1000, 0.9)])
    assert merged(*pieces, view((0, 0, 2000, 800), (390, 1010, 0.6), scale=0.4)) == [(390, 1010, 0.6)]


@pytest.mark.parametrize("score", [0.8, 0.3])
def test_a_weak_piece_does_not_tie_two_objects_in_a_line_together(score):
    middle = view(MIDDLE, (600, 980, 0.9), (1000, 1400, score), (600, 1400, 0.06))
    found = merged(view(LEFT, (400, 800, 0.9)), middle, view(RIGHT, (1200, 1600, score)))
    np.testing.assert_allclose(sorted(found)[-2:], [(400, 980, 0.9), (1000, 1600, score)])
    assert len(found) == 2


def test_pieces_with_negative_scores_are_merged():
    assert merged(view(LEFT, (100, 800, -1)), view(MIDDLE, (600, 1300, -3))) == [(100, 800, -1)]


def test_pieces_that_form_a_bend_are_not_joined():
    arms = geometry.boxes_to_polygons([[200, 0, 400, 20, 0], [400, 200, 400, 20, np.pi / 2]])
    np.testing.assert_array_equal(join_pieces(arms), arms[0])


@pytest.mark.parametrize("heading", np.linspace(-3, 3, 11))
def test_an_object_longer_than_a_tile_comes_back_whole_and_facing_the_same_way(heading):
    box, views = np.array([[1010, 990, 1500, 60, heading]]), []
    shape = shapely.Polygon(geometry.boxes_to_polygons(box)[0])
    for _, left, top, _, _ in Tiling(800, 200).windows(2000, 2000):
        window = left, top, left + 800, top + 800
        if (part := shape & shapely.box(*window)).area > 4000:
            along = (shapely.get_coordinates(part) - box[0, :2]) @ (np.cos(heading), np.sin(heading))
            centre = box[0, :2] + (along.min() + along.max()) / 2 * np.array([np.cos(heading), np.sin(heading)])
            piece = np.roll(geometry.boxes_to_polygons([[*centre, np.ptp(along), 60, heading + 0.01]]), -1, axis=1)
            score = np.array([0.5 + part.area / 2e5])
            views.append(View(Detections(piece, score, np.zeros(1, int), CLASSES, heading_classes=("ship",)), window))
    found = merge_views(views, (2000, 2000))
    assert len(views) > 2 and len(found) == 1 and geometry.iou(box, found.boxes)[0, 0] > 0.85
    assert found.headings[0] == pytest.approx(heading, abs=0.02)


def test_a_weak_box_on_one_end_does_not_oust_a_long_object():
    assert merged(view(LEFT, (100, 850, 0.9)), view(MIDDLE, (680, 850, 0.1))) == [(100, 850, 0.9)]


def test_the_scenes_own_edge_cuts_nothing():
    assert merged(view(LEFT, (0, 60, 0.9)), view((0, 0, 1600, 800), (5, 60, 0.5), scale=0.5)) == [(0, 60, 0.9)]
    rounded_short = view((400, 0, 2000, 800), (1940, 2001, 0.9), scale=0.5)
    assert merged(rounded_short, view((1201, 0, 2001, 800), (1940, 1990, 0.5)), size=(2001, 800)) == [(1940, 2001, 0.9)]


def test_thresholds_by_class():
    views = [view(LEFT, (100, 200, 0.9), (150, 250, 0.8), label=label) for label in (0, 1)]
    found = merge_views(views, None, {"ship": 0.3, "Small-Vehicle": 0.4})
    assert found.labels.tolist() == [0, 1, 1]


@pytest.mark.parametrize("iou", [0.1, 1.0])
def test_merge_views_uses_linear_memory_for_coincident_boxes_at_seam(iou):
    random, peak_bytes = np.random.default_rng(0), {}
    for box_count in 250, 2000:
        bars = random.uniform((497, 897, 0.5, 98), (503, 903, 1, 102), (2, box_count // 2, 4))
        views = view(LEFT, *bars[0]), view(MIDDLE, *bars[1])
        tracemalloc.start()
        boxes = merged(*views, iou=iou)
        peak_bytes[box_count] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        np.testing.assert_allclose(boxes[0], (500, 900, bars[..., 2].max()), atol=4)
        assert len(boxes) == 1
    assert peak_bytes[2000] < 12 * peak_bytes[250]


def test_nothing_to_merge():
    assert merge_views([view(LEFT)], None, 0.1).class_names == CLASSES
    assert len(merge_views([], None, 0.1)) == 0


@pytest.mark.parametrize("seed", range(3))
def test_objects_cut_by_shapely_come_back_whole_and_once(seed):
    random = np.random.default_rng(seed)
    boxes = random.uniform((100, 100, 20, 8, -1.5), (1900, 1900, 150, 30, 1.5), (500, 5))
    boxes = boxes[geometry.nms(boxes, np.ones(len(boxes)), 0.0)]
    shapes = shapely.polygons(geometry.boxes_to_polygons(boxes))
    views = []
    for _, left, top, _, _ in Tiling(800, 200).windows(2000, 2000):
        window = left, top, left + 800, top + 800
        parts = shapely.intersection(shapes, shapely.box(*window))
        seen = shapely.oriented_envelope(parts[shapely.area(parts) > 20])
        polygons = shapely.get_coordinates(seen).reshape(-1, 5, 2)[:, :4]
        views.append(View(Detections(polygons, random.random(len(seen)), np.zeros(len(seen), int), CLASSES), window))

    found = merge_views(views, (2000, 2000), 0.1)
    assert len(found) == len(boxes)
    assert geometry.iou(boxes, found.boxes).max(axis=1).min() > 0.999
    plain = merge_views(views, (2000, 2000), 0.1, seams=False)
    assert (geometry.iou(boxes, plain.boxes).max(axis=1) < 0.5).sum() > 5
