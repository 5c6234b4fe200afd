import re

import numpy as np
import pytest

import rretina
from rretina.geometry import boxes_to_polygons, polygons_to_boxes
from tests.samples import dota_folder, read_objects, write

RANDOM = np.random.default_rng(0)
SHIPS = np.roll(boxes_to_polygons(RANDOM.uniform((40, 40, 30, 8, -np.pi), (160, 160, 50, 12, np.pi), (60, 5))), -1, 1)


def from_corner(starts):
    return np.array([np.roll(polygon, -start, axis=0) for polygon, start in zip(SHIPS, starts, strict=True)])


def check(folder, polygons, **options):
    lines = "".join(" ".join(f"{value:.2f}" for value in polygon.flat) + " ship 0\n" for polygon in polygons)
    return rretina.check(dota_folder(folder, {"train": 1}, (200, 200), lines), **options)


@pytest.mark.parametrize(
    ("polygons", "cause"),
    [
        (from_corner(SHIPS.sum(axis=2).argmin(axis=1)), "all face toward the top"),
        (from_corner(SHIPS[..., 0].argmax(axis=1)), "all face toward the (right|bottom)"),
        (boxes_to_polygons(polygons_to_boxes(SHIPS)), "all face toward the top"),
        (from_corner(np.arange(60) % 4), "30 start with a short edge and 30 with a long one"),
        (from_corner([1] * 60), "0 start with a short edge and 60 with a long one"),
    ],
    ids=["from the top left", "from the right", "from five numbers", "from any corner", "from a flank"],
)
def test_check_warns_of_first_edges_that_follow_a_rule_or_chance(tmp_path, polygons, cause):
    (warning,) = check(tmp_path, polygons, settings={"data.heading_classes": "Ship"}).warnings
    assert re.search(f"'ship' do not seem to mark a front: .*{cause}", warning)
    assert not check(tmp_path, polygons).warnings


@pytest.mark.parametrize("polygons", [SHIPS, SHIPS[:, [1, 0, 3, 2]], boxes_to_polygons(polygons_to_boxes(SHIPS))[:19]])
def test_true_fronts_and_a_few_objects_get_no_warning(tmp_path, polygons):
    assert not check(tmp_path, polygons, settings={"data.heading_classes": "ship"}).warnings


def test_a_misspelt_class_is_an_error_but_a_recipe_may_name_absent_ones(tmp_path):
    (error,) = check(tmp_path, SHIPS, settings={"data.heading_classes": "shipp"}).errors
    assert "'shipp', which is not a class. Did you mean 'ship'?" in error
    assert not check(tmp_path, SHIPS, cfg="res18_dota_cpu", settings={"data.classes": None}).errors


def test_a_counterclockwise_label_keeps_its_front(tmp_path):
    ((corners, _, _),) = read_objects(write(tmp_path, {"labelTxt/a.txt": "40 20 40 10 10 10 10 20 ship 0\n"}))
    assert corners == [40, 10, 40, 20, 10, 20, 10, 10]


def test_dotas_own_labels_get_no_warning(real_data):
    warnings = rretina.check(real_data / "dota", split="val", cfg="res18_dota_cpu").warnings
    assert warnings and not any("mark a front" in text for text in warnings)
