"""No file is dropped without a word."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rretina
from rretina import UserError
from rretina.config import DataConfig
from rretina.datasets.load import read_dataset
from rretina.training.data.splits import plan_splits
from tests.samples import SHIP, dota_folder, write

IMAGE = (48, 32)


def test_the_summary_gives_each_reason(tmp_path):
    files = {
        "train/images/lone.png": IMAGE,
        "train/labelTxt/orphan.txt": SHIP,
        "train/labelTxt-v1.5/train0.txt": SHIP,
        "train/images/scan.ecw": "",
        "README.md": "",
    }
    account = read_dataset(write(dota_folder(tmp_path, {"train": 2, "test": 1}), files), "train").files
    assert account.summary() == (
        "Used 2 of 5 images (left out: 1 in the split test; 1 without labels; 1 in a format that is not read, or "
        "another form of an image) and 2 of 5 label files (left out: 1 in the split test; 1 without an image; "
        "1 passed over for another of the same scene)."
    )
    assert account.others == [tmp_path / "README.md"]


def test_files_with_errors_do_not_count_as_used(tmp_path):
    write(dota_folder(tmp_path, {"train": 3}), {"train/labelTxt/train0.txt": "1 2 3 4", "train/images/train1.png": "x"})
    files = rretina.check(tmp_path).to_json()["files"]
    assert files["images"]["left_out"] == {"with errors": [str(tmp_path / "train/images/train1.png")]}
    assert files["labels"]["left_out"] == {"with errors": [str(tmp_path / "train/labelTxt/train0.txt")]}
    assert (files["images"]["used"], files["labels"]["used"]) == (2, 2)


@pytest.mark.parametrize(
    "files",
    [
        {"images/a.png": IMAGE, "labels/a_gt.txt": SHIP},
        {"train/a.png": IMAGE, "val/a.txt": SHIP},
        {
            "a.png": IMAGE,
            "x.json": '{"images": [{"id": 1, "file_name": "b.png"}], "annotations": [], "categories": []}',
        },
    ],
)
def test_labels_of_which_none_pairs_are_an_error(tmp_path, files):
    (error,) = rretina.check(write(tmp_path, files)).errors
    assert "pair with an image" in error
    with pytest.raises(UserError, match="pair with an image"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("folders", "trained", "warning"),
    [
        (["airport", "harbor", "train_station"], ["airport", "harbor", "train_station"], "Not taken for a split"),
        (["harbor", "nevada_test_site"], ["harbor", "nevada_test_site"], "Not taken for a split"),
        (["nevada_test_site", "train_station"], ["nevada_test_site", "train_station"], "Not taken for a split"),
        (["harbor", "val_de_marne", "test-track"], ["harbor", "test-track", "val_de_marne"], "Not taken for a split"),
        (["train/nevada_test_site", "val/train_station"], ["train/nevada_test_site"], None),
        (["ships_train", "ships_val", "ships_test"], ["ships_train"], None),
        (["train2017", "val2017", "Test set"], ["train2017"], None),
        (["train_station", "test_track"], ["train_station"], "Taken for splits"),
    ],
)
def test_a_folder_whose_name_only_contains_a_splits_word(tmp_path, folders, trained, warning):
    for index, folder in enumerate(folders):
        write(tmp_path / folder, {f"{index}.png": IMAGE, f"{index}.txt": SHIP})
    dataset = read_dataset(tmp_path)
    plan = plan_splits(tmp_path, [scene.splits for scene in dataset.scenes], DataConfig())
    used = [
        scene.image.parent.relative_to(tmp_path).as_posix() for scene in dataset.scenes if plan.trains(scene.splits)
    ]
    assert sorted(used) == trained
    assert [text.startswith(warning) for text in dataset.warnings] == ([True] if warning else [])


CONTENTS = {
    ".png": IMAGE,
    ".txt": SHIP,
    ".xml": "<annotation/>",
    ".json": json.dumps({"shapes": [], "imagePath": "a.png"}),
    ".coco.json": json.dumps({"images": [{"id": 1, "file_name": "a.png"}], "annotations": [], "categories": []}),
    ".md": "",
}
FOLDERS = st.lists(st.sampled_from(["train", "val", "images", "labels", "east", "train_station"]), max_size=2)


@settings(max_examples=80)
@given(
    st.lists(st.tuples(FOLDERS, st.sampled_from("ab"), st.sampled_from([*CONTENTS, ".png"])), min_size=2, max_size=8)
)
def test_in_any_layout_each_file_is_used_or_left_out_for_a_reason(tmp_path_factory, parts):
    files = {Path(*folders, name + suffix): CONTENTS[suffix] for folders, name, suffix in parts}
    root = write(tmp_path_factory.mktemp("layout"), files)
    try:
        dataset = read_dataset(root)
    except UserError as error:
        assert str(root) in str(error)
        return
    account, used = dataset.files, {path for scene in dataset.scenes for path in (scene.image, scene.source)}
    left_out = [path for tally in (account.images, account.labels) for each in tally.left_out.values() for path in each]
    assert sorted([*used, *left_out, *account.others]) == sorted(root / name for name in files)
    assert account.images.used + account.labels.used == len(used)
    assert all(path.suffix == ".md" for path in account.others)


def test_check_counts_labels_without_an_image_or_with_errors_as_left_out(tmp_path):
    write(dota_folder(tmp_path, {"train": 2}), {"train/labelTxt/train0.txt": "1 2 3 4", "train/labelTxt/x.txt": SHIP})
    report = rretina.check(tmp_path).to_json()
    labels = report["files"]["labels"]
    assert (labels["found"], labels["used"], set(labels["left_out"])) == (3, 1, {"with errors", "without an image"})
    assert report["splits"]["train"]["background"] == 0


def test_twin_names_beside_a_third_are_not_taken_for_splits_in_silence(tmp_path):
    dota_folder(tmp_path, {"train_station": 1, "test_station": 1})
    assert not read_dataset(tmp_path).warnings
    (warning,) = read_dataset(dota_folder(tmp_path, {"bus_station": 1})).warnings
    assert "Taken for splits" in warning and "train_station" in warning and "bus_station" not in warning


def test_without_labels_the_other_files_are_named(tmp_path):
    with pytest.raises(UserError, match=r"1 file of another kind: .*boxes\.csv"):
        read_dataset(write(tmp_path, {"a.png": IMAGE, "boxes.csv": "a.png,1,2,3,4"}))
