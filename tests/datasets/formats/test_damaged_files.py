"""Whatever is wrong with a label file or a list, it gives a result or a clear error."""

import json
import re
import shutil
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rretina import UserError
from rretina.config import DataConfig
from rretina.datasets.load import read_dataset
from tests.samples import DATASET_CASES, write

TRACKS = """<annotations><meta><task><size>2</size><start_frame>0</start_frame><frame_filter>step=1</frame_filter>
</task></meta><track label="a" subset="val"><mask frame="0" rle="1, 9" left="1" top="2" width="4" height="3"/>
<ellipse frame="1" cx="9" cy="9" rx="4" ry="2"><attribute name="ignore">true</attribute></ellipse>
</track></annotations>"""
REGION = {"x": 1, "y": 2, "width": 3, "height": 4, "rectanglelabels": ["a"], "original_width": 9, "original_height": 9}
SHAPES = [{"label": "a", "shape_type": kind, "points": [[1, 2], [5, 7]], "flags": {}} for kind in ("circle", "mask")]
# The case, its label file, and other content for that file.
FILES = {
    "voc": ("voc_polygon", "Annotations/quay.xml", None),
    "rolabelimg": ("rolabelimg_exif3", "a.xml", None),
    "rsdd": ("rsdd", "Annotations/3_1_7.xml", None),
    "fair1m": ("fair1m", "train/part1/labelXml/14.xml", None),
    "cvat": ("cvat_xml", "annotations.xml", None),
    "cvat video": ("cvat_xml", "annotations.xml", TRACKS),
    "coco masks": ("cvat_coco_masks", "annotations/instances_default.json", None),
    "soda-a": ("soda_a", "Annotations/train/00021.json", None),
    "labelme": ("labelme", "yard.json", None),
    "labelme shapes": ("labelme", "yard.json", json.dumps({"shapes": SHAPES})),
    "label-studio": ("label_studio", "project-1.json", None),
    "json-min": ("label_studio", "project-1.json", json.dumps([{"image": "b.png", "label": [REGION]}])),
    "coco five": ("coco5", "annotations.json", None),
    "dronevehicle": ("dronevehicle", "train/trainlabelr/00007.xml", None),
    "icdar": ("icdar", "gt/gt_img_1.txt", None),
    "ucas-aod": ("ucas_aod", "CAR/P0001.txt", None),
    "yolo outline": ("yolo_polygon", "train/labels/plot.txt", None),
    "five numbers": ("xywha", "labels/tile.txt", None),
    "classes": ("xywha", "classes.txt", None),
    "split list": ("rsdd", "ImageSets/train.txt", None),
    "data.yaml": ("yolo_yaml_dirs", "data.yaml", None),
    "geojson": ("geojson_multi", "a.geojson", None),
    "geopackage": ("geopackage", "site.gpkg", None),
    "shapefile": ("shapefile", "site.shp", None),
    "dbf": ("shapefile", "site.dbf", None),
    "prj": ("shapefile", "site.prj", None),
}
PIECES = [*'\0\n ,;.-"#<>&{}[]:', "nan", "1e999", "null", "[]", "{}", "true", "9" * 30, "船", "\\ud800", "٣", "", "0"]


BOX_FORMATS = {"coco5": "detectron2", "xywha": "xywhd"}


def copy_of(kind, parent):
    case, name, text = FILES[kind]
    folder = parent / case
    if case in ("geojson_multi", "geopackage", "shapefile"):
        pytest.importorskip("pyogrio")
    shutil.copytree(DATASET_CASES / case, folder, dirs_exist_ok=True)
    return folder, name, text.encode() if text else (folder / name).read_bytes()


def assert_result_or_clear_error(folder):
    with suppress(UserError):
        dataset = read_dataset(folder, need_images=False, options=DataConfig(box_format=BOX_FORMATS.get(folder.name)))
        for objects in (scene.objects for scene in dataset.scenes):
            assert objects.polygons.shape == (len(objects), 4, 2) and np.isfinite(objects.polygons).all()
            assert all(dataset.classes[label].encode() for label in objects.labels)


@pytest.mark.parametrize("kind", FILES)
def test_damaged_bytes(tmp_path, kind):
    folder, name, sound = copy_of(kind, tmp_path)
    pieces = st.sampled_from(PIECES).map(str.encode) | st.binary(max_size=4)

    @settings(max_examples=40, derandomize=True)
    @given(st.lists(st.tuples(st.integers(0, len(sound)), st.integers(0, 6), pieces), min_size=1, max_size=3))
    def check(edits):
        content = sound
        for start, length, piece in edits:
            content = content[:start] + piece + content[start + length :]
        assert_result_or_clear_error(write(folder, {name: content}))

    check()


def replacements(value, new):
    """Copies of a JSON value with one part replaced. Of a list, only the first two items are tried."""
    yield new
    for key in value if isinstance(value, dict) else range(len(value[:2])) if isinstance(value, list) else ():
        for part in replacements(value[key], new):
            copy = value.copy()
            copy[key] = part
            yield copy


@pytest.mark.parametrize("kind", [kind for kind, (_, name, _) in FILES.items() if name.endswith("json")])
def test_json_of_the_wrong_shape(tmp_path, kind):
    folder, name, sound = copy_of(kind, tmp_path)
    for new in (None, "", "\ud800", -1, [], [[]], [1], {}, {"a": 1}):
        for document in replacements(json.loads(sound), new):
            assert_result_or_clear_error(write(folder, {name: json.dumps(document)}))


@pytest.mark.parametrize("kind", [kind for kind, (_, name, _) in FILES.items() if name.endswith("xml")])
def test_xml_with_wrong_values(tmp_path, kind):
    folder, name, sound = copy_of(kind, tmp_path)
    for value in re.finditer(rb'(?<==")[^"]*|(?<=>)[^<>\n]+(?=<)', sound):
        for new in (b"", b"-1", b"0,0", b"1e8", b"/"):
            assert_result_or_clear_error(write(folder, {name: sound[: value.start()] + new + sound[value.end() :]}))


@pytest.mark.parametrize("given_file", ["", "data.yaml"])
def test_yaml_with_wrong_values(tmp_path, given_file):
    folder, name, sound = copy_of("data.yaml", tmp_path)
    values = [
        "",
        "[",
        "[]",
        "[[a]]",
        "{a: b}",
        "*x",
        "7",
        "images/none",
        "a" * 300,
        '"a\\0b"',
        '"\\ud800"',
        "data.yaml",
    ]
    for key in ("path", "train", "val", "names"):
        for value in values:
            assert_result_or_clear_error(write(folder, {name: sound + f"\n{key}: {value}\n".encode()}) / given_file)
