"""What the user can say about labels: their folder, their encoding and their classes."""

import json

import pytest

from rretina import UserError
from rretina.config import DataConfig
from rretina.datasets.formats.table import FORMATS
from rretina.datasets.load import read_dataset
from tests.samples import CLEAN, SHIP, listed, write

IMAGE = (48, 32)
COCO = json.dumps({"images": [{"id": 1, "file_name": "a.png"}], "annotations": [], "categories": []})


def read(root, classes=None, **options):
    return read_dataset(root, classes=classes, options=DataConfig(**options))


def names_and_flags(dataset):
    return [row[1:] for row in listed(dataset.scenes[0].objects, dataset.classes)]


def test_the_names_of_the_formats():
    names = "dota yolo yolo-pixels voc hrsc coco vector labelme cvat label-studio fair1m soda-a ucas-aod rsdd icdar"
    assert set(FORMATS) == set(names.split())


def test_an_unknown_format_or_encoding_is_named(tmp_path):
    write(tmp_path, {"a.png": IMAGE, "a.txt": SHIP})
    with pytest.raises(UserError, match="Did you mean 'labelme'"):
        read(tmp_path, label_format="label-me")
    with pytest.raises(UserError, match=r"--encoding takes .* 'base64'"):
        read(tmp_path, encoding="base64")


@pytest.mark.parametrize(
    ("format", "source"), [(None, "a.txt"), ("voc", "a.xml"), ("coco", "all.json"), ("labelme", "a.json")]
)
def test_the_format_chooses_among_a_folders_label_files(tmp_path, format, source):
    labels = {"a.txt": SHIP, "a.xml": "<annotation/>", "all.json": COCO, "a.json": '{"shapes": [], "imagePath": "a"}'}
    dataset = read(write(tmp_path, {"a.png": IMAGE} | labels), label_format=format)
    assert dataset.scenes[0].source.name == source and (dataset.files.labels.used, dataset.files.labels.found) == (1, 4)


@pytest.mark.parametrize(
    "named", ["labelTxt-v1.5", "train/labelTxt-v1.5", "{root}/data/train/labelTxt-v1.5", "{root}/fixed"]
)
def test_labels_names_a_folder_inside_or_outside_the_data(tmp_path, named):
    files = {"images/a.png": IMAGE, "labelTxt/a.txt": SHIP, "labelTxt-v1.5/a.txt": CLEAN}
    write(tmp_path, {f"data/train/{name}": content for name, content in files.items()} | {"fixed/a.txt": CLEAN})
    dataset = read(tmp_path / "data", labels=named.format(root=tmp_path))
    (scene,) = dataset.scenes
    assert (len(scene.objects), scene.splits, dataset.warnings) == (3, {"train"}, [])
    assert "not named by --labels" in dataset.files.summary()


def test_labels_names_one_file(tmp_path):
    write(tmp_path, {"data/a.png": IMAGE, "data/a.txt": SHIP, "export.json": COCO})
    assert read(tmp_path / "data", labels=str(tmp_path / "export.json")).formats == ("COCO",)
    with pytest.raises(UserError, match="--labels names gone"):
        read(tmp_path / "data", labels="gone")


def test_classes_are_merged_and_swapped_before_they_meet_the_config(tmp_path):
    write(tmp_path, {"a.png": IMAGE, "a.txt": CLEAN})
    dataset = read(tmp_path, ["ship", "craft"], rename={"Ship": "craft", "plane": "craft", "small vehicle": "ship"})
    assert names_and_flags(dataset) == [("craft", 0), ("ship", 0), ("craft", 1)] and not dataset.warnings


def test_an_ignored_class_marks_regions_and_need_not_be_in_the_config(tmp_path):
    write(tmp_path, {"a.png": IMAGE, "a.txt": CLEAN})
    for classes in (None, ["plane", "ship"]):
        dataset = read(tmp_path, classes, ignore_classes=["SmallVehicle"])
        assert names_and_flags(dataset) == [("ship", 0), ("small-vehicle", 2), ("plane", 1)]
        assert dataset.classes[-1] == "small-vehicle"


def test_a_name_that_no_label_has_gets_a_warning(tmp_path):
    dataset = read(write(tmp_path, {"a.png": IMAGE, "a.txt": SHIP}), rename={"shp": "boat"}, ignore_classes=["x"])
    assert "Did you mean 'ship'" in dataset.warnings[0] and "--ignore-class names 'x'" in dataset.warnings[1]


@pytest.mark.parametrize(
    ("encoding", "title", "names"),
    [
        ("gbk", "GBK", ["SUV车", "C型", "A类", "桥", "小型车辆", "F16战机"]),
        ("cp1252", "Windows-1252", ["café", "Öl", "Fußgänger", "véhicule", "camión", "båt", "l\u2019avion"]),
    ],
)
def test_an_assumed_encoding_is_named_with_its_flag(tmp_path, encoding, title, names):
    for name in names:
        dataset = read(
            write(tmp_path, {"a.png": IMAGE, "a.txt": (SHIP * 500 + SHIP.replace("ship", name)).encode(encoding)})
        )
        (warning,) = dataset.warnings
        assert set(dataset.classes) == {"ship", name} and title in warning and "--encoding" in warning


def test_load_dataset_reads_traditional_chinese_with_encoding_flag(tmp_path):
    write(tmp_path, {"a.png": IMAGE, "a.txt": SHIP.replace("ship", "飛機").encode("gbk")})
    assert "--encoding" in read(tmp_path).warnings[0]
    assert read(tmp_path, encoding="gbk").classes == ("飛機",)


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": SHIP.replace("ship", "судно")},
        {"a.txt": "0 .1 .1 .5 .1 .5 .5 .1 .5", "classes.txt": "судно"},
        {"a.txt": "0 .1 .1 .5 .1 .5 .5 .1 .5", "data.yaml": "names: [судно]"},
        {"a.json": '{"shapes": [{"label": "судно", "points": [[0, 0], [9, 0], [9, 5]]}]}'},
    ],
)
def test_the_users_encoding_holds_for_every_file(tmp_path, files):
    write(tmp_path, {"a.png": IMAGE} | {name: text.encode("cp1251") for name, text in files.items()})
    dataset = read(tmp_path, encoding="cp1251")
    assert dataset.classes == ("судно",) and not dataset.warnings
    with pytest.raises(UserError, match="line 1: this is not utf-8 text"):
        read(tmp_path, encoding="utf-8")
