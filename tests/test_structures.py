import numpy as np
import pytest

from rretina import Detections
from rretina.config import Radiometry
from rretina.geometry import boxes_to_polygons

BOXES = np.array([[30, 20, 24, 10, 0], [70, 40, 30, 12, 0.5], [20, 50, 16, 8, -1]])
FOUND = Detections(boxes_to_polygons(BOXES), np.array([0.9, 0.6, 0.2]), np.array([2, 0, 2]), ("ship", "pool", "=car"))


@pytest.mark.parametrize(
    ("rows", "scores"),
    [
        (1, [0.6]),
        (np.int64(-1), [0.2]),
        (slice(2), [0.9, 0.6]),
        ([2, 0], [0.2, 0.9]),
        ([], []),
        (FOUND.scores < 0.5, [0.2]),
    ],
)
def test_any_index_gives_detections(rows, scores):
    chosen = FOUND[rows]
    assert chosen.scores.tolist() == scores and chosen.boxes.shape == (len(scores), 5)
    assert chosen.class_names == FOUND.class_names


def test_a_loop_gives_one_at_a_time():
    assert [each.counts() for each in FOUND] == [{"=car": 1}, {"ship": 1}, {"=car": 1}]


def test_counts_and_the_table():
    assert FOUND.counts() == {"ship": 1, "=car": 2} and FOUND[:0].counts() == {}
    table = FOUND.to_pandas()
    assert table["class"].tolist() == ["=car", "ship", "=car"] and table["score"].tolist() == [0.9, 0.6, 0.2]
    np.testing.assert_allclose(table[["cx", "cy", "w", "h", "angle"]], BOXES, atol=1e-9)
    assert table.loc[0, ["x1", "y1", "x3", "y3"]].tolist() == [18, 15, 42, 25]
    assert list(FOUND[:0].to_pandas().columns) == list(table.columns)


def test_a_plot_shows_the_bands_that_the_model_saw_and_leaves_the_image_alone():
    pixels = np.zeros((80, 100, 4), np.uint8) + np.uint8([0, 0, 0, 90])
    found = Detections(FOUND.polygons, FOUND.scores, FOUND.labels, FOUND.class_names, radiometry=Radiometry((4,)))
    picture = found.plot(pixels)
    assert picture.getpixel((95, 5)) == picture.getpixel((30, 20)) == (90, 90, 90) != picture.getpixel((30, 15))
    assert not pixels[..., :3].any()


def test_select_objects_gives_each_object_one_class_and_keeps_nested_objects():
    boxes = [[50, 50, 40, 10, 0], [50, 50, 41, 10, 0], [50, 50, 90, 40, 0], [200, 50, 40, 10, 0], [200, 50, 40, 10, 0]]
    scores, labels, names = np.array([0.9, 0.8, 0.7, 0.6, 0.5]), np.array([0, 1, 2, 1, 0]), ("ship", "truck", "harbor")
    candidates = Detections(boxes_to_polygons(boxes), scores, labels, names)
    objects = candidates.select_objects([0.3, 0.65, 0.3])
    assert objects.scores.tolist() == [0.9, 0.7, 0.5]  # A box under its class's threshold suppresses nothing.
    assert objects.candidates.scores.tolist() == scores.tolist() and len(objects[:1].candidates) == 1
    trucks = candidates.select_objects([0.3, 0.3, 0.3], ["truck"])
    assert trucks.scores.tolist() == [0.6] and trucks.candidates.counts() == {"truck": 2}
