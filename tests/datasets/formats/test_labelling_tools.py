"""The files of LabelMe, X-AnyLabeling, CVAT and Label Studio, and COCO's masks."""

import base64
import io
import json
import math
from pathlib import Path

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from rretina import UserError
from rretina._names import class_key
from rretina.datasets.formats.masks import mask_box
from rretina.datasets.load import read_dataset
from tests.samples import DATASET_CASES, listed, read_objects, write

SAVED = Path(__file__).parents[1] / "cases" / "tools"
BOX = [10, 20, 50, 20, 50, 40, 10, 40]
TURNED = [20, 10, 52, 34, 40, 50, 8, 26]
DEGREES = math.degrees(math.atan2(3, 4))


def read(root, files=None):
    """Each scene's objects, and all warnings."""
    dataset = read_dataset(write(root, files or {}))
    return {scene.name: listed(scene.objects, dataset.classes) for scene in dataset.scenes}, " ".join(dataset.warnings)


def same_corners(a, b, tolerance=1e-6):
    return shapely.hausdorff_distance(*shapely.multipoints(np.reshape([a, b], (2, 4, 2)))) <= tolerance


@pytest.mark.parametrize("format", ["dota", "yolo", "coco", "labelme", "cvat", "label-studio", "label-studio-min"])
def test_files_that_the_tools_own_libraries_saved(format):
    """benchmarks/labelling.py --keep made them, from the objects in the JSON file beside each folder."""
    expected = json.loads((SAVED / f"{format}.json").read_text())
    found, warnings = read(SAVED / format)
    assert found.keys() == expected.keys() and not warnings
    for scene, rows in expected.items():
        for (name, corners), (our_corners, our_name, _) in zip(rows, found[scene], strict=True):
            assert class_key(name) == class_key(our_name) and same_corners(np.ravel(corners), our_corners, 0.02)


def test_labelmes_shapes(tmp_path):
    mask = io.BytesIO()
    Image.fromarray(np.pad(np.full((20, 40), 255, np.uint8), 2)).save(mask, "PNG")
    shapes = [
        {"shape_type": "rectangle", "points": [[50, 20], [10, 40]], "difficult": True},
        {"shape_type": "rectangle", "points": np.reshape(BOX, (4, 2)).tolist(), "flags": {"ignore": True, "wet": True}},
        {"shape_type": "rotation", "points": np.reshape(TURNED, (4, 2)).tolist(), "direction": 0.64},
        {"shape_type": "circle", "points": [[30, 30], [33, 34]]},
        {"shape_type": "mask", "points": [[8, 18], [51, 41]], "mask": base64.b64encode(mask.getvalue()).decode()},
        {"shape_type": "point", "points": [[1, 2]]},
        {"shape_type": "linestrip", "points": [[1, 2], [3, 4], [9, 1]]},
    ]
    document = {"imagePath": "a.png", "shapes": [shape | {"label": "ship"} for shape in shapes]}
    found, warnings = read(tmp_path, {"a.png": (60, 60), "a.json": json.dumps(document)})
    *exact, (from_mask, _, _) = found["a"]
    assert exact == [
        (BOX, "ship", 1),
        (BOX, "ship", 2),
        (TURNED, "ship", 0),
        ([25, 25, 35, 25, 35, 35, 25, 35], "ship", 0),
    ]
    assert same_corners(from_mask, BOX) and "'point'" in warnings and "'linestrip'" in warnings


@settings(max_examples=60, derandomize=True)
@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=7), elements=st.booleans()).filter(np.any))
def test_a_masks_box_is_the_smallest_around_its_pixels(mask):
    changes = np.flatnonzero(np.diff(mask.ravel(), prepend=False))
    runs = np.diff([0, *changes, mask.size]).tolist()
    rows, columns = np.nonzero(mask)
    pixels = shapely.union_all(shapely.box(columns, rows, columns + 1, rows + 1))
    box = shapely.Polygon(mask_box(runs, mask.shape[1]))
    assert box.buffer(1e-6).contains(pixels) and box.area == pytest.approx(pixels.minimum_rotated_rectangle.area)


def cvat(body, meta=""):
    return f"<annotations><version>1.1</version><meta>{meta}</meta>\n{body}</annotations>"


CVAT_BOX = f'xtl="10" ytl="20" xbr="50" ybr="40" rotation="{DEGREES}"'


def test_cvats_shapes(tmp_path):
    shapes = f"""<image name="a.png"><tag label="calm"/>
        <ellipse label="tank" cx="30" cy="30" rx="20" ry="10" rotation="{DEGREES}"/>
        <box label="ship" {CVAT_BOX}><attribute name="difficult">true</attribute><attribute name="a">b</attribute></box>
        <mask label="ship" rle="0, 800" left="10" top="20" width="40" height="20"/>
        <polyline label="pier" points="1,2;3,4"/><skeleton label="crew"><points points="1,2"/></skeleton></image>"""
    found, warnings = read(tmp_path, {"images/a.png": (60, 60), "annotations.xml": cvat(shapes)})
    assert found["a"][:2] == [(TURNED, "tank", 0), (TURNED, "ship", 1)] and same_corners(found["a"][2][0], BOX)
    assert len(found["a"]) == 3 and all(f"'{kind}'" in warnings for kind in ("tag", "polyline", "skeleton"))


def test_cvats_video_tracks(tmp_path):
    meta = "<task><size>4</size><start_frame>10</start_frame><frame_filter>step=5</frame_filter></task>"
    boxes = "".join(f'<box frame="{frame}" outside="{int(frame == 20)}" {CVAT_BOX}/>' for frame in (10, 15, 20))
    files = {f"images/frame_0000{frame}.PNG": (60, 60) for frame in (10, 15, 20, 25)}
    found, warnings = read(tmp_path, files | {"annotations.xml": cvat(f'<track label="car">{boxes}</track>', meta)})
    car = [(TURNED, "car", 0)]
    assert found == {"frame_000010": car, "frame_000015": car, "frame_000020": [], "frame_000025": []} and not warnings


@pytest.mark.parametrize("names", [("Train/a.png", "Validation/a.png"), ("a.png", "b.png")])
def test_a_cvat_projects_subsets_are_splits(tmp_path, names):
    images = f'<image name="a.png" subset="Train"><box label="car" {CVAT_BOX}/></image>'
    images += f'<image name="{Path(names[1]).name}" subset="Validation"/>'
    write(tmp_path, {f"images/{name}": (60, 60) for name in names} | {"annotations.xml": cvat(images)})
    for split, name, count in zip(("train", "val"), names, (1, 0), strict=True):
        (scene,) = read_dataset(tmp_path, split).scenes
        assert (scene.image, len(scene.objects)) == (tmp_path / "images" / name, count)


SIZE = {"original_width": 200, "original_height": 100}
RECTANGLE = {"x": 10, "y": 10, "width": 20, "height": 20, "rotation": DEGREES}


def task(*values, image="/data/local-files/?d=a.png", **changes):
    results = [{"id": "r", "from_name": str(index), "value": value} | SIZE for index, value in enumerate(values)]
    return {"id": 1, "data": {"image": image}, "annotations": [{"result": results}]} | changes


def read_tasks(root, tasks, names=("a.png",)):
    return read(root, dict.fromkeys(names, (200, 100)) | {"export.json": json.dumps(tasks)})


def test_label_studios_shapes(tmp_path):
    values = [
        RECTANGLE,
        RECTANGLE | {"labels": ["ship"]},
        RECTANGLE | {"choices": ["difficult"]},
        {"x": 15, "y": 30, "radiusX": 10, "radiusY": 10, "rotation": DEGREES, "ellipselabels": ["tank"]},
        {"points": [[5, 20], [25, 20], [25, 40], [5, 40]], "polygonlabels": ["pier"]},
        {"x": 1, "y": 2, "width": 0.3, "keypointlabels": ["buoy"]},
        {"format": "rle", "rle": [0, 1], "brushlabels": ["oil"]},
        {"choices": ["cloudy"]},
    ]
    found, warnings = read_tasks(tmp_path, [task(*values)])
    assert found == {"a": [(TURNED, "ship", 1), (TURNED, "tank", 0), (BOX, "pier", 0)]}
    assert "'key point'" in warnings and "'brush'" in warnings


@pytest.mark.parametrize(
    "address",
    [
        "/data/upload/3/0a1b2c3d-my_%E6%B8%AF.png",
        "/data/local-files/?d=home/me/my%20%E6%B8%AF.png",
        "/storage-data/uploaded/?filepath=upload/3/0a1b2c3d-my_港.png",
        "https://example.com/x/my%20港.png?signature=a/b.jpg",
        "s3://bucket/my 港.png",
        "/tasks/1/resolve/?fileuri=" + base64.urlsafe_b64encode("s3://bucket/my 港.png".encode()).decode(),
        "C:\\data\\my 港.png",
    ],
)
def test_label_studios_addresses_name_local_images(tmp_path, address):
    found, _ = read_tasks(tmp_path, [task(RECTANGLE | {"rectanglelabels": ["ship"]}, image=address)], ["my 港.png"])
    assert found == {"my 港": [(TURNED, "ship", 0)]}


def test_which_of_a_tasks_answers_is_read(tmp_path):
    def answer(name, **fields):
        return task(RECTANGLE | {"rectanglelabels": [name]})["annotations"][0] | fields

    tasks = {
        "corrected": {"annotations": [answer("right")], "predictions": [answer("wrong")]},
        "emptied": {"annotations": [{"result": []}], "predictions": [answer("wrong")]},
        "latest": {"annotations": [answer("right", updated_at="2025-02"), answer("wrong", updated_at="2025-01")]},
        "truth": {"annotations": [answer("right", ground_truth=True), answer("wrong", updated_at="2025-01")]},
        "predicted": {"annotations": [], "predictions": [answer("right")]},
        "skipped": {"annotations": [answer("wrong", was_cancelled=True)], "predictions": [answer("wrong")]},
        "waiting": {"annotations": [], "predictions": [7]},
    }
    names = [f"{name}.png" for name in tasks]
    found, warnings = read_tasks(tmp_path, [task(image=f"{name}.png", **each) for name, each in tasks.items()], names)
    right = [(TURNED, "right", 0)]
    assert found == {"corrected": right, "emptied": [], "latest": right, "truth": right, "predicted": right}
    for words in ("2 tasks with several annotations", "1 task model-labelled", "skipped.png", "waiting.png"):
        assert words in warnings


def test_json_min(tmp_path):
    box = RECTANGLE | SIZE
    tasks = [
        {"photo": "a.png", "annotation_id": 1, "rect": [box, box], "kind": [box | {"labels": [n]} for n in "xy"]},
        {"photo": "background.png", "annotation_id": 2},
        {"photo": "waiting.png", "annotation_id": None},
    ]
    found, warnings = read_tasks(tmp_path, tasks, ["a.png", "background.png", "waiting.png"])
    assert found == {"a": [(TURNED, "x", 0), (TURNED, "y", 0)], "background": []} and "waiting.png" in warnings
    with pytest.raises(UserError, match=r"\['before', 'photo'\] each name an image"):
        read_tasks(tmp_path, [tasks[0] | {"before": "b.png"}])


# A diagonal band in an image of 12 x 9 pixels, and pycocotools' packed runs of it.
BAND = np.abs(np.arange(12) - np.arange(9)[:, None] - 2) <= 1
PACKED = "9181O10000000000000O1O"


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("fields", "flag"), [({}, 0), ({"iscrowd": 1, "attributes": {"occluded": False}}, 0), ({"iscrowd": 1}, 2)]
)
def test_coco_masks_are_objects_unless_they_are_crowds(tmp_path, packed, fields, flag):
    runs = np.diff([0, *np.flatnonzero(np.diff(BAND.T.ravel(), prepend=False)), BAND.size]).tolist()
    mask = {"size": [9, 12], "counts": PACKED if packed else runs}
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "ship"}],
        "annotations": [{"image_id": 1, "category_id": 1, "segmentation": mask, "bbox": [1, 0, 11, 9]} | fields],
    }
    found, warnings = read(tmp_path, {"a.png": (12, 9), "a.json": json.dumps(document)})
    ((corners, _, found_flag),) = found["a"]
    expected = [1, 0, 12, 0, 12, 9, 1, 9] if flag else [2.5, -1.5, 12.5, 8.5, 10.5, 10.5, 0.5, 0.5]
    assert same_corners(corners, expected) and found_flag == flag and ("iscrowd=1" in warnings) == bool(fields)


def test_cvats_masks_in_coco_are_not_ignored():
    """This case's masks lie outside their own boxes."""
    found, warnings = read(DATASET_CASES / "cvat_coco_masks")
    assert [flag for _, _, flag in found["a"]] == [0] * 4 and found["a"][1][0] == [50, 10, 58, 10, 58, 40, 50, 40]
    assert "3 masks from CVAT" in warnings and "3 masks outside" in warnings


def test_soda_as_regions_to_ignore_and_long_outlines(tmp_path):
    document = json.loads((DATASET_CASES / "soda_a/Annotations/train/00021.json").read_text())
    document["annotations"] = [{"poly": [*BOX, 10, 30], "category_id": 4}, {"poly": TURNED, "category_id": 9}]
    (ship, region) = read(tmp_path, {"a.png": (320, 200), "a.json": json.dumps(document)})[0]["a"]
    assert same_corners(ship[0], BOX) and ship[1:] == ("ship", 0) and (region[0], region[2]) == (TURNED, 2)


def test_soda_as_category_9_is_a_region_under_any_name(tmp_path):
    document = {"annotations": [{"poly": [1, 1, 9, 1, 9, 9, 1, 9], "category_id": 9}]}
    write(tmp_path, {"a.json": json.dumps(document | {"categories": [{"id": 9, "name": "other"}]})})
    assert [flag for *_, flag in read_objects(tmp_path)] == [2]
