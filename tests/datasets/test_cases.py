"""Tiny data sets in the field's formats, each with its right result."""

import json

import numpy as np
import pytest
import shapely

import rretina
from rretina import UserError
from rretina._names import class_key
from rretina.config import DataConfig
from rretina.datasets.load import read_dataset
from tests.samples import DATASET_CASES

# Each case that has a JSON file of its objects, with its format's name.
FORMATS = {
    "coco5": "coco",
    "cvat_xml": "cvat",
    "dronevehicle": "voc",
    "fair1m": "fair1m",
    "geopackage": "vector",
    "icdar": "icdar",
    "label_studio": "label-studio",
    "labelme": "labelme",
    "no_objects": "voc",
    "rsdd": "rsdd",
    "shapefile": "vector",
    "soda_a": "soda-a",
    "two_parts": "voc",
    "ucas_aod": "ucas-aod",
    "voc_polygon": "voc",
    "xywha": "yolo",
    "yolo_polygon": "yolo",
}
BOX_FORMATS = {"coco5": "detectron2", "xywha": "xywhd"}


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("case", [path.stem for path in sorted(DATASET_CASES.glob("*.json"))])
def test_the_objects_of_each_case(case, named):
    if FORMATS[case] == "vector":
        pytest.importorskip("pyogrio")
    root, expected = DATASET_CASES / case, json.loads((DATASET_CASES / f"{case}.json").read_text())["objects"]
    options = DataConfig(label_format=FORMATS[case] if named else None, box_format=BOX_FORMATS.get(case))
    dataset = read_dataset(root, options=options)
    found = [
        (scene.image.relative_to(root).as_posix(), class_key(dataset.classes[label]), flag, polygon)
        for scene in dataset.scenes
        for polygon, label, flag in zip(scene.objects.polygons, scene.objects.labels, scene.objects.flags, strict=True)
    ]
    assert [row[:3] for row in found] == [
        (each["image"], class_key(each["class"]), each.get("flag", 0)) for each in expected
    ]
    for (*_, polygon), each in zip(found, expected, strict=True):
        assert shapely.hausdorff_distance(*shapely.multipoints(np.array([polygon, each["corners"]]))) < 0.05
    assert not dataset.files.images.left_out and not dataset.files.labels.left_out


@pytest.mark.parametrize("case", BOX_FORMATS)
def test_five_numbers_are_not_guessed(case):
    with pytest.raises(UserError, match=r"--box-format: xywhr.*xywhd.*detectron2.*odtk") as error:
        read_dataset(DATASET_CASES / case)
    assert "\n" not in str(error.value)


def test_a_data_set_without_objects_gets_a_warning():
    report = rretina.check(DATASET_CASES / "no_objects")
    assert not report.errors and "has no objects" in report.warnings[0]


@pytest.mark.parametrize("given", ["", "data.yaml"])
@pytest.mark.parametrize(
    ("case", "splits"),
    [
        ("yolo_yaml_dirs", {"train": (6, 0), "val": (3, 0), "test": (3, 0)}),
        ("yolo_background", {"train": (4, 2), "val": (4, 2)}),
    ],
)
def test_the_images_and_backgrounds_of_a_yamls_splits(case, splits, given):
    report = rretina.check(DATASET_CASES / case / given).to_json()
    assert {name: (row["labelled"], row["background"]) for name, row in report["splits"].items()} == splits
    assert not report["errors"] and not report["warnings"]
