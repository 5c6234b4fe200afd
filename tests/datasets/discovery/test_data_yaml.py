"""An Ultralytics `data.yaml`, found in the data folder or given as the data set."""

from pathlib import Path

import pytest

from rretina import UserError
from rretina.datasets.load import read_dataset
from tests.samples import SHIP, write

IMAGE = (48, 32)
ROW = "0 0.1 0.4 0.5 0.4 0.5 0.8 0.1 0.8\n"
NAMES = "\nnames: [ship]\n"
SPLITS = {"a": ["train"], "b": ["train"], "c": ["val"], "d": ["test"]}
TOWNS = {"a": "oslo", "b": "bergen", "c": "kiel", "d": "riga"}


def scenes(pattern, folders):
    images = {pattern.format("images", folder, f"{name}.png"): IMAGE for name, folder in folders.items()}
    return images | {pattern.format("labels", folder, f"{name}.txt"): ROW for name, folder in folders.items()}


def splits_of(data):
    dataset = read_dataset(data)
    assert dataset.classes == ("ship",)
    return {scene.name: sorted(scene.splits) for scene in dataset.scenes}


BY_TOWN = scenes("{}/{}/{}", TOWNS)
KEYS = "train: [images/oslo, images/bergen]\nval: images/kiel\ntest: images/riga"
LAYOUTS = {
    "folders": BY_TOWN | {"data.yaml": KEYS + NAMES},
    "another machine's path": BY_TOWN | {"data.yaml": f"path: /content/datasets/ships\n{KEYS}{NAMES}"},
    "windows": BY_TOWN | {"data.yaml": KEYS.replace("images/", "D:\\ships\\images\\") + NAMES},
    "a path below": scenes("set/{}/{}/{}", TOWNS) | {"data.yaml": f"path: set\n{KEYS}{NAMES}"},
    "roboflow": scenes("{1}/{0}/{2}", {"a": "train", "b": "train", "c": "valid", "d": "test"})
    | {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images" + NAMES},
    "against the folders' names": scenes("{}/{}/{}", {"a": "train", "b": "test", "c": "extra", "d": "val"})
    | {"data.yaml": "train:\n- images/train\n- images/test\nval: images/extra\ntest: images/val" + NAMES},
    "lists": scenes("{}/{}/{}", dict.fromkeys("abcd", "."))
    | {"autosplit_train.txt": "./images/a.png\n./images/b.png", "v.txt": "./images/c.png", "t.txt": "images/d.png"}
    | {"data.yaml": "train: autosplit_train.txt\nval: v.txt\ntest: t.txt" + NAMES},
    "cvat's lists": scenes("{}/{}/{}", dict.fromkeys("abcd", "train"))
    | {"train.txt": "data/images/train/a.png\ndata/images/train/b.png", "lists/1.txt": "../images/train/c.png"}
    | {"lists/2.txt": "/old/images/train/d.png"}
    | {"data.yaml": "path: .\ntrain: train.txt\nval: [lists/1.txt]\ntest: lists/2.txt" + NAMES},
    "labels beside images": scenes("{1}/{2}", TOWNS) | {"data.yaml": KEYS.replace("images/", "") + NAMES},
}


@pytest.mark.parametrize("given", ["", "data.yaml"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_splits_are_the_yamls(tmp_path, monkeypatch, layout, given):
    monkeypatch.chdir(write(tmp_path, LAYOUTS[layout]))
    for data in (tmp_path / given, Path(given)):
        assert splits_of(data) == SPLITS and not read_dataset(data).warnings


@pytest.mark.parametrize("path", ["../datasets/ships", "{root}/datasets/ships"])
def test_a_yaml_outside_its_data(tmp_path, path):
    text = f"path: {path.format(root=tmp_path)}\n{KEYS}{NAMES}download: |\n  raise SystemExit\n"
    write(tmp_path, scenes("datasets/ships/{}/{}/{}", TOWNS) | {"configs/ships.yml": text, "datasets/x.png": IMAGE})
    assert splits_of(tmp_path / "configs/ships.yml") == SPLITS


def test_images_that_the_yaml_does_not_list_are_not_trained_on(tmp_path):
    write(tmp_path, BY_TOWN | {"data.yaml": "train: images/oslo\nval: images/kiel" + NAMES})
    given = read_dataset(tmp_path / "data.yaml")
    assert {scene.name for scene in given.scenes} == {"a", "c"}
    assert "2 of 4 images (left out: 2 not listed in data.yaml)" in given.files.summary()
    assert [scene.name for scene in read_dataset(tmp_path, "train").scenes] == ["a"]


def test_a_missing_val_gets_a_warning(tmp_path):
    write(tmp_path, BY_TOWN | {"data.yaml": "train: images\nval: images/gone" + NAMES})
    assert "images/gone" in read_dataset(tmp_path / "data.yaml").warnings[0]


def test_a_val_that_repeats_train_is_none(tmp_path):
    write(tmp_path, BY_TOWN | {"data.yaml": "train: images\nval: images" + NAMES})
    assert splits_of(tmp_path / "data.yaml") == {name: ["train"] for name in "abcd"}


def test_only_a_split_with_labels_has_backgrounds(tmp_path):
    files = BY_TOWN | {"data.yaml": KEYS + NAMES, "images/kiel/sea.png": IMAGE}
    del files["labels/riga/d.txt"]
    dataset = read_dataset(write(tmp_path, files))
    assert {scene.name: len(scene.objects) for scene in dataset.scenes} == {"a": 1, "b": 1, "c": 1, "sea": 0}
    assert [scene.name for scene in dataset.unlabelled] == ["d"]


def test_ultralytics_copy_of_dota_keeps_the_original_labels_aside(tmp_path):
    files = scenes("{}/{}/{}", {"a": "train", "c": "val"}) | {"labels/train_original/a.txt": SHIP * 2}
    dataset = read_dataset(write(tmp_path, files | {"data.yaml": "train: images/train\nval: images/val" + NAMES}))
    assert dataset.formats == ("YOLO-OBB",) and "train_original" in dataset.warnings[0]


def test_a_copied_data_set_does_not_read_the_original(tmp_path):
    files = BY_TOWN | {"data.yaml": f"path: {tmp_path}/original\n{KEYS}{NAMES}"}
    write(tmp_path / "original", files)
    copy = write(tmp_path / "copy", files)
    assert splits_of(copy) == SPLITS and all(scene.image.is_relative_to(copy) for scene in read_dataset(copy).scenes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: images/gone\nval: images/kiel" + NAMES, "images/gone not found"),
        (NAMES, "no `train` or `val` key"),
        ("train: [images/oslo" + NAMES, r"line \d: not valid YAML"),
    ],
)
def test_a_yaml_that_cannot_be_followed(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_dataset(write(tmp_path, BY_TOWN | {"data.yaml": text}) / "data.yaml")


def test_a_yaml_without_names_and_a_folder_named_like_one(tmp_path):
    files = {"data.yaml": "train: images/a\nval: images/b\n", "classes.txt": "ship", "old.yaml/notes.md": ""}
    for name in "ab":
        files |= {f"images/{name}/{name}.png": (32, 32), f"labels/{name}/{name}.txt": "0 .1 .1 .4 .1 .4 .2 .1 .2"}
    dataset = read_dataset(write(tmp_path, files))
    assert {scene.name: set(scene.splits) for scene in dataset.scenes} == {"a": {"train"}, "b": {"val"}}
    assert dataset.classes == ("ship",)
