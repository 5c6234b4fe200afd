import pytest

from rretina import UserError
from rretina.datasets.load import read_dataset
from rretina.images.files import find_images
from tests.samples import CLEAN, SHIP, write

IMAGE = (48, 32)
STRAY = {
    "Thumbs.db": b"\xd0\xcf",
    "README.roboflow.txt": "Exported on 1 2 3 4",
    "__MACOSX/a.txt": b"\0\5",
    "train/labelTxt/._a.txt": b"\0\5",
    "train/images/._a.png": b"\0\5",
    "train/images/a.png.aux.xml": "<PAMDataset/>",
}


def splits_of(root, split=None):
    return {scene.name: sorted(scene.splits) for scene in read_dataset(root, split).scenes}


@pytest.mark.parametrize(
    "files",
    [
        ("train/images/a.png", "train/labelTxt/a.txt", "valid/images/b.png", "valid/labelTxt/b.txt"),
        ("images/train/a.JPG", "labels/train/a.txt", "images/val/b.bmp", "labels/val/b.TXT"),
        ("Train/a.tif", "Train/a.txt", "Validation/b.png", "Validation/B.txt"),
        ("my_test_set/train/a.png", "my_test_set/train/a.txt", "my_test_set/val/b.png", "my_test_set/val/b.txt"),
        ("train/images/part1/images/a.png", "train/labelTxt-v1.0/labelTxt/a.txt", "val2017/b.png", "labels/b.txt"),
    ],
)
def test_layouts(tmp_path, files):
    write(tmp_path, dict(zip(files, (IMAGE, SHIP, IMAGE, SHIP), strict=True)) | STRAY)
    assert splits_of(tmp_path) == {"a": ["train"], "b": ["val"]}
    assert splits_of(tmp_path, "valid") == {"b": ["val"]}
    assert read_dataset(tmp_path).warnings == []


def test_image_sets(tmp_path):
    files = {f"JPEGImages/{name}.jpg": IMAGE for name in "abc"} | {f"Annotations/{name}.xml": "" for name in "abc"}
    lists = {"train": "a\r\nb.jpg\r\ngone\r\n", "test": "c".encode("utf-16"), "ship_train": "a  1\nb -1\n"}
    write(tmp_path, files | {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()})
    assert splits_of(tmp_path) == {"a": ["train"], "b": ["train"], "c": ["test"]}
    assert "1 scene with no files: gone" in read_dataset(tmp_path).warnings[0]
    with pytest.raises(UserError, match=r"no split 'tset'\. Did you mean 'test'"):
        read_dataset(tmp_path, "tset")


def test_files_without_a_partner_are_reported_and_never_paired_across_splits(tmp_path):
    write(tmp_path, {"train/a.png": IMAGE, "train/a.txt": SHIP, "train/b.png": IMAGE, "val/b.txt": SHIP})
    dataset = read_dataset(tmp_path)
    assert [scene.name for scene in dataset.scenes] == ["a"]
    assert "without a label file" in dataset.warnings[0] and "b.png" in dataset.warnings[0]
    assert "without an image" in dataset.warnings[1] and "b.txt" in dataset.warnings[1]


@pytest.mark.parametrize(
    ("right", "other"),
    [("labelTxt", "labelTxt-v1.5"), ("Annotations/Oriented Bounding Boxes", "Annotations/Horizontal Bounding Boxes")],
)
def test_a_second_set_of_labels_is_reported(tmp_path, right, other):
    dataset = read_dataset(write(tmp_path, {"images/a.png": IMAGE, f"{other}/a.txt": SHIP, f"{right}/a.txt": CLEAN}))
    assert [len(scene.objects) for scene in dataset.scenes] == [3]
    assert f"{other}/a.txt is not" in dataset.warnings[0]


def test_different_scenes_of_one_name_are_all_kept(tmp_path):
    write(tmp_path, {"images1/a.png": IMAGE, "labels1/a.txt": SHIP, "images2/a.png": IMAGE, "labels2/a.txt": CLEAN})
    found = {(scene.name, scene.image.parent.name, len(scene.objects)) for scene in read_dataset(tmp_path).scenes}
    assert found == {("a", "images1", 1), ("a-2", "images2", 3)}


def test_labels_find_the_images_beside_their_folder(tmp_path):
    write(tmp_path, {"val/images/a.png": IMAGE, "val/labelTxt/a.txt": SHIP})
    assert read_dataset(tmp_path / "val/labelTxt", "val").scenes[0].image.samefile(tmp_path / "val/images/a.png")


def test_find_images_skips_strays_and_survives_a_loop_of_links(tmp_path):
    write(tmp_path, {"a.PNG": IMAGE, "b/c.jpg": IMAGE} | STRAY)
    (tmp_path / "b/loop").symlink_to(tmp_path)
    assert find_images([tmp_path, tmp_path / "a.PNG"]) == [tmp_path / "a.PNG", tmp_path / "b/c.jpg"]
    with pytest.raises(UserError, match="holds no images"):
        find_images([tmp_path / "train"])
