import json

import pytest

from rretina import UserError
from rretina.datasets.load import read_dataset
from tests.samples import SHIP, write

IMAGE = (48, 32)
XML = (
    "<annotation><object><name>ship</name>"
    "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>5</ymax></bndbox></object></annotation>"
)
LAYER = '{"type": "FeatureCollection", "features": []}'


def coco(*names):
    images = [{"id": index, "file_name": name} for index, name in enumerate(names)]
    return json.dumps({"images": images, "annotations": [], "categories": []})


def survey(root, files):
    """Each labelled image's label file, and the warnings."""
    dataset = read_dataset(write(root, files))
    pairs = [[path.relative_to(root).as_posix() for path in (scene.image, scene.source)] for scene in dataset.scenes]
    return dict(pairs), " ".join(dataset.warnings)


@pytest.mark.parametrize("name", ["a.png", "C:\\old\\images\\a.png"])
def test_coco_files_take_the_images_of_their_own_folder(tmp_path, name):
    expected = {f"{site}/images/a.png": f"{site}/annotations/x.json" for site in ("east", "west")}
    files = dict.fromkeys(expected, IMAGE) | dict.fromkeys(expected.values(), coco(name))
    assert survey(tmp_path, files)[0] == expected


@pytest.mark.parametrize(
    ("source", "names", "other"),
    [
        ("east/x.json", ["a.png", "b.png"], "west/a.png"),
        ("x.json", ["east/a.png", "east/b.png"], "west/a.png"),
        ("east/train.json", ["a.png", "b.png"], "east/val/a.png"),
    ],
)
def test_a_missing_coco_image_is_not_replaced_by_one_of_the_same_name(tmp_path, source, names, other):
    pairs, warnings = survey(tmp_path, {source: coco(*names), "east/b.png": IMAGE, other: IMAGE})
    assert pairs == {"east/b.png": source} and "1 scene without an image" in warnings


def test_a_coco_name_that_fits_two_images_is_an_error(tmp_path):
    with pytest.raises(UserError, match=r"x.json: 'a.png' could be .*east.* or .*west.*file_name"):
        survey(tmp_path, {"x.json": coco("a.png"), "east/a.png": IMAGE, "west/a.png": IMAGE})


@pytest.mark.parametrize("labels", [{"truth/a.txt": SHIP}, {"truth/a.json": coco("a.png")}])
def test_unrelated_folders_pair_with_a_warning(tmp_path, labels):
    pairs, warnings = survey(tmp_path, {"photos/a.png": IMAGE} | labels)
    assert pairs == {"photos/a.png": next(iter(labels))} and "Guessed the labels of 1 image" in warnings


@pytest.mark.parametrize("folders", [("east/images", "east/labels", "west/labels"), ("images1", "labels1", "labels2")])
def test_a_folder_with_labels_of_its_own_takes_none_from_another(tmp_path, folders):
    images, own, other = folders
    files = {f"{images}/a.png": IMAGE, f"{images}/b.png": IMAGE, f"{own}/a.txt": SHIP, f"{other}/b.txt": SHIP}
    pairs, warnings = survey(tmp_path, files)
    assert list(pairs) == [f"{images}/a.png"] and "b.png" in warnings and "b.txt" in warnings


@pytest.mark.parametrize("other", ["b.tif", "b.png"])
def test_a_layer_does_not_take_the_image_that_happens_to_be_left(tmp_path, other):
    pairs, warnings = survey(tmp_path, {"a.tif": IMAGE, "a.txt": SHIP, other: IMAGE, "border.geojson": LAYER})
    assert pairs == {"a.tif": "a.txt"} and "border.geojson" in warnings and other in warnings


def test_images_outside_the_image_folder_are_reported(tmp_path):
    files = {"train/images/a.png": IMAGE, "train/labels/a.txt": SHIP, "extra/b.png": IMAGE, "test/c.png": IMAGE}
    assert "b.png" in survey(tmp_path, files)[1]
    assert [scene.name for scene in read_dataset(tmp_path).unlabelled] == ["c"]


@pytest.mark.parametrize("labels", [{"a.txt": SHIP}, {"a.xml": XML}, {"a.json": coco("a.png")}])
def test_stray_files_are_not_fatal(tmp_path, labels):
    strays = {
        "predefined_classes.txt": "dog\nship\n",
        "todo.txt": "ask about the quay",
        "project.xml": "<project/>",
        "a.png.xml": "<metadata/>",
        "settings.json": "{ // comment\n}",
        "counts.json": '{"images": 1, "annotations": 2}',
        "captions.json": '{"images": [{"id": 1}], "annotations": [{"image_id": 1, "caption": "a ship"}]}',
    }
    dataset = read_dataset(write(tmp_path, {"a.png": IMAGE} | labels | strays), need_images=False)
    assert [scene.source.name for scene in dataset.scenes] == list(labels)


def test_a_truncated_coco_file_is_no_stray(tmp_path):
    with pytest.raises(UserError, match="not valid JSON"):
        survey(tmp_path, {"a.png": IMAGE, "a.json": coco("a.png")[:40]})


def test_labels_may_keep_the_images_extension(tmp_path):
    files = {"a.png": IMAGE, "a.jpg": IMAGE, "a.png.xml": XML, "b.JPG": IMAGE, "b.JPG.txt": SHIP}
    assert survey(tmp_path, files)[0] == {"a.png": "a.png.xml", "b.JPG": "b.JPG.txt"}


def two_sites(root, train, val):
    files = {f"{site}/images/a.png": IMAGE for site in ("east", "west")}
    files |= {f"{site}/labels/a.txt": SHIP for site in ("east", "west")}
    scenes = read_dataset(write(root, files | {"train.txt": train, "val.txt": val})).scenes
    return {scene.image.parts[-3]: sorted(scene.splits) for scene in scenes}


@pytest.mark.parametrize("prefix", ["", "./", "/old/place/"])
def test_split_lists_go_by_the_whole_path(tmp_path, prefix):
    lists = f"{prefix}east/images/a.png\n{prefix}gone/images/a.png", f"{prefix}west/images/a.png"
    assert two_sites(tmp_path, *lists) == {"east": ["train"], "west": ["val"]}


def test_a_listed_name_that_would_put_scenes_in_both_splits_is_an_error(tmp_path):
    with pytest.raises(UserError, match=r"train.txt: 'a' could be .*east.* or .*west"):
        two_sites(tmp_path, "a", "a")
