import json
import math
import shutil
from contextlib import suppress

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from rretina import UserError
from rretina.datasets.load import read_dataset
from tests.samples import CLEAN, noise, read_objects, write

BOX = [10, 20, 50, 20, 50, 40, 10, 40]
YOLO = "1 0.1 0.4 0.5 0.4 0.5 0.8 0.1 0.8\n"
DIOR_TAGS = [f"{axis}_{end}" for end in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"]
SSDD_TAGS = [f"{axis}{corner}" for corner in "1234" for axis in "xy"]


def tags(names, values):
    return "".join(f"<{name}>{value}</{name}>" for name, value in zip(names, values, strict=True))


def voc(box):
    return f"<annotation>\n<object><name>ship</name><difficult>1</difficult>{box}</object></annotation>"


def coco(**changes):
    annotation = {"id": 1, "image_id": 7, "category_id": 3, "segmentation": [BOX], "bbox": [0, 0, 5, 5]} | changes
    images, categories = [{"id": 7, "file_name": "x\\a.png"}], [{"id": 3, "name": "ship"}]
    return json.dumps({"images": images, "annotations": [annotation], "categories": categories})


def geojson(ring, crs=None, properties=None):
    geometry = {"type": "MultiPolygon", "coordinates": [[[*ring, ring[0]]]]}
    features = [{"type": "Feature", "properties": properties or {"fid": 1, "Class": "ship"}, "geometry": geometry}]
    named = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    return json.dumps({"type": "FeatureCollection", "features": features} | named)


ROTATED = f"<robndbox>{tags(['cx', 'cy', 'w', 'h', 'angle'], [30, 30, 40, 20, 0])}</robndbox>"
UPRIGHT = f"<bndbox>{tags(['xmin', 'ymin', 'xmax', 'ymax'], [10, 20, 50, 40])}</bndbox>"
UTM_RING = [[500_005, 4_000_090], [500_025, 4_000_090], [500_025, 4_000_080], [500_005, 4_000_080]]


def write_geotiff(path):
    rasterio = pytest.importorskip("rasterio")
    place = {"crs": "EPSG:32631", "transform": rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 4_000_100)}
    with rasterio.open(path, "w", "GTiff", 100, 50, 3, dtype="uint8", **place) as raster:
        raster.write(noise(100, 50).transpose(2, 0, 1))


@pytest.mark.parametrize(
    "box",
    [
        ROTATED,
        UPRIGHT,
        f"<robndbox>{tags(DIOR_TAGS, BOX)}</robndbox><angle>30</angle>",
        f"<rotated_bndbox><rotated_bbox_cx>1</rotated_bbox_cx>{tags(SSDD_TAGS, BOX)}</rotated_bndbox>",
        UPRIGHT.replace("50", "99") + ROTATED,
    ],
)
def test_kinds_of_voc_box(tmp_path, box):
    assert read_objects(write(tmp_path, {"a.xml": voc(box)})) == [(BOX, "ship", 1)]


def test_a_positive_xml_angle_turns_toward_y(tmp_path):
    write(tmp_path, {"a.xml": voc(ROTATED.replace("<angle>0", f"<angle>{math.atan2(3, 4)}"))})
    assert read_objects(tmp_path)[0][0] == [20, 10, 52, 34, 40, 50, 8, 26]


@pytest.mark.parametrize("name", ["a.xml", "a.json"])
def test_cvats_rotation_turns_an_upright_box_about_its_centre(tmp_path, name):
    degrees = math.degrees(math.atan2(3, 4))
    attribute = f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
    as_coco = coco(segmentation=[], bbox=[10, 20, 40, 20], attributes={"occluded": False, "rotation": degrees})
    write(tmp_path, {name: voc(UPRIGHT + attribute) if name == "a.xml" else as_coco})
    assert read_objects(tmp_path)[0][0] == [20, 10, 52, 34, 40, 50, 8, 26]


@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-8-sig"])
def test_xml_whose_declaration_is_untrue(tmp_path, encoding):
    text = '<?xml version="1.0" encoding="UTF-8"?>\n' + voc(ROTATED).replace("ship", "飞机")
    assert read_objects(write(tmp_path, {"a.xml": text.encode(encoding)})) == [(BOX, "飞机", 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (voc(ROTATED.replace("<angle>0", "<angle>45")), "line 2: .*must be in radians"),
        (voc(ROTATED.replace("<w>40</w>", "")), "line 2: .*<w> must be a number, but is missing"),
        (voc(UPRIGHT + "<angle>0.5</angle>"), "line 2: .*unit and direction are unknown"),
        (voc(ROTATED)[:-5], "line 2: not valid XML"),
        ('<!DOCTYPE a [<!ENTITY a "ha"><!ENTITY b "&a;&a;">]><annotation>&b;</annotation>', "entities are refused"),
    ],
)
def test_bad_xml(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_objects(write(tmp_path, {"a.xml": text}))


@pytest.mark.parametrize(
    "names", [{"data.yaml": "names: [no, ship]"}, {"x.yml": "names:\n  1: Ship\n"}, {"classes.txt": "car\r\nship\r\n"}]
)
def test_yolo_names(tmp_path, names):
    write(tmp_path, {"images/val/a.png": (100, 50), "labels/val/a.txt": YOLO} | names)
    assert read_objects(tmp_path) == read_objects(tmp_path / "labels/val") == [(BOX, "ship", 0)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 0.5 0.5 0.2 0.2\n", "no angles"),
        (YOLO + YOLO.replace("1 ", "4 ", 1), "line 2: there is no class number 4"),
        (YOLO + YOLO.replace("\n", " 0.9\n"), "line 2: the line goes on"),
        (YOLO + "1 10 20 50 20 50 40 10 40\n", "line 2: .*from 0 to 1"),
    ],
)
def test_bad_yolo(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_objects(write(tmp_path, {"a.png": (100, 50), "a.txt": text, "classes.txt": "car\nship"}))


def test_yolo_numbers_are_not_guessed_from_the_config(tmp_path):
    with pytest.raises(UserError, match="need names"):
        read_objects(write(tmp_path, {"a.png": (100, 50), "a.txt": YOLO}), classes=["car", "ship"])


def test_coco_polygons_crowds_and_boxes(tmp_path):
    def read(**changes):
        return read_objects(write(tmp_path, {"a.json": coco(**changes)}))

    assert read() == read(segmentation=[], bbox=[10, 20, 40, 20]) == [(BOX, "ship", 0)]
    assert read(segmentation={"counts": "x"}, iscrowd=1, bbox=[10, 20, 40, 20]) == [(BOX, "ship", 2)]
    hexagon = shapely.Polygon(np.reshape(read(segmentation=[[*BOX[:4], 50, 30, *BOX[4:], 12, 30]])[0][0], (4, 2)))
    assert hexagon.equals(shapely.box(10, 20, 50, 40))
    with pytest.raises(UserError, match=r"annotations\[0\]: no category has the id 9"):
        read(category_id=9)


def test_geojson_in_the_layers_system_or_in_degrees(tmp_path):
    write_geotiff(tmp_path / "a.tif")
    from rasterio.warp import transform

    degrees = np.transpose(transform("EPSG:32631", "EPSG:4326", *np.transpose(UTM_RING))).tolist()
    for text in (geojson(UTM_RING, "urn:ogc:def:crs:EPSG::32631"), geojson(degrees, properties={"kind": "ship"})):
        assert read_objects(write(tmp_path, {"my layer.geojson": text})) == [(BOX, "ship", 0)]
    for text, message in ((geojson(UTM_RING), "feature 1: .*not longitude"), (geojson(UTM_RING, "a.prj"), "no EPSG")):
        with pytest.raises(UserError, match=message):
            read_objects(write(tmp_path, {"my layer.geojson": text}))


FUZZED = {
    "a.txt": CLEAN,
    "a.TXT": YOLO * 2,
    "a.xml": voc(ROTATED),
    "a.json": coco().replace("png", "tif"),
    "a.geojson": geojson(UTM_RING, "EPSG:32631"),
    "data.yaml": "names:\n  0: car\n  1: ship\n",
}
PIECES = [*'\0\n ,;.-"#<>&{}[]:', "nan", "1e999", "null", "[]", "{}", "true", "9" * 30, "船", "\\ud800", "٣", ""]


def assert_result_or_clear_error(folder):
    with suppress(UserError):
        dataset = read_dataset(folder, need_images=False)
        for objects in (scene.objects for scene in dataset.scenes):
            assert objects.polygons.shape == (len(objects), 4, 2) and np.isfinite(objects.polygons).all()
            assert all(dataset.classes[label].encode() for label in objects.labels)


@pytest.mark.parametrize("name", FUZZED)
def test_damaged_files_give_a_result_or_a_clear_error(tmp_path, name):
    write_geotiff(tmp_path / "a.tif")
    write(tmp_path, {"a.txt": YOLO} if name == "data.yaml" else {})
    pieces = st.sampled_from(PIECES).map(str.encode) | st.binary(max_size=4)

    @settings(max_examples=150)
    @given(st.lists(st.tuples(st.integers(0, len(FUZZED[name])), st.integers(0, 6), pieces), min_size=1, max_size=3))
    def check(edits):
        content = FUZZED[name].encode()
        for start, length, piece in edits:
            content = content[:start] + piece + content[start + length :]
        assert_result_or_clear_error(write(tmp_path, {name: content}))

    check()


def replacements(value, new):
    """Copies of a JSON value with one part replaced."""
    yield new
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        for part in replacements(value[key], new):
            copy = value.copy()
            copy[key] = part
            yield copy


@pytest.mark.parametrize("name", ["a.json", "a.geojson"])
def test_json_of_the_wrong_shape_gives_a_result_or_a_clear_error(tmp_path, name):
    write_geotiff(tmp_path / "a.tif")
    for new in (None, "", "\ud800", -1, [], [[]], [1], {}, {"a": 1}):
        for document in replacements(json.loads(FUZZED[name]), new):
            assert_result_or_clear_error(write(tmp_path, {name: json.dumps(document)}))


@pytest.mark.parametrize(
    ("folder", "scenes", "objects", "a_class", "format"),
    [
        ("dota", 292, 13_930, "harbor", "DOTA"),
        ("ssdd", 1160, 2587, "ship", "VOC XML"),
        ("formats/coco", 232, 533, "0", "COCO"),
        ("formats/dior_r", 1, 1, "golffield", "VOC XML"),
        ("formats/hrsc2016", 2, 2, "ship", "HRSC2016 XML"),
        ("formats/roboflow_dota_export", 2, 21, "tennis-court", "DOTA"),
        ("formats/rolabelimg", 3, 10, "dog", "VOC XML"),
        ("formats/yolo_obb", 8, 133, "soccer-ball-field", "YOLO-OBB"),
    ],
)
def test_real_samples(real_data, folder, scenes, objects, a_class, format):
    dataset = read_dataset(real_data / folder, need_images=False)
    assert (len(dataset.scenes), sum(len(scene.objects) for scene in dataset.scenes)) == (scenes, objects)
    assert a_class in dataset.classes and dataset.formats == (format,) and not dataset.warnings


def test_the_hrsc_box_ends_at_the_ships_labelled_bow(real_data):
    corners = np.reshape(read_objects(real_data / "formats/hrsc2016/100000002.xml")[0][0], (4, 2))
    assert np.linalg.norm((corners[0] + corners[3]) / 2 - (344, 55)) < 10


def test_ssdds_xml_and_coco_labels_agree(real_data, tmp_path):
    shutil.copy(real_data / "formats/coco/ssdd_test.json", tmp_path)
    (tmp_path / "images").symlink_to(real_data / "ssdd/JPEGImages")
    from_xml = {scene.name: scene for scene in read_dataset(real_data / "ssdd", "test").scenes}
    from_coco = read_dataset(tmp_path, "test").scenes
    assert {scene.name for scene in from_coco} == set(from_xml) and len(from_xml) == 232
    near = [
        np.linalg.norm(from_xml[scene.name].objects.polygons.mean(axis=1) - polygon.mean(axis=0), axis=1).min() < 10
        for scene in from_coco
        for polygon in scene.objects.polygons
    ]
    assert np.mean(near) > 0.95
