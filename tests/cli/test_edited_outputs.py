"""No command replaces a file that was edited. Results folders, exports and crop's labels have tests of their own."""

import pytest
from PIL import Image

from rretina.cli import demo, main
from tests.predicting import RELEASED, SCENES, files

EVALUATE = "evaluate", RELEASED / "results", SCENES / "val"


def run(*words):
    return main(list(map(str, words)))


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ((*EVALUATE, "--json"), "a.json"),
        ((*EVALUATE, "--report"), "a.html"),
        (("check", SCENES / "val", "--json"), "a.json"),
        (("check", SCENES / "val", "--draw"), "a.png"),
    ],
)
def test_a_report_is_replaced_unless_it_was_edited(words, name, tmp_path, capsys):
    path = tmp_path / "new" / name
    assert run(*words, path) == run(*words, path) == 0
    edited = path.read_bytes() + b"\n"
    path.write_bytes(edited)
    assert run(*words, path) == 2 and f"{path} was edited" in capsys.readouterr().err
    assert path.read_bytes() == edited and list(path.parent.glob("[!.]*")) == [path]
    assert run(*words, path, "--overwrite") == 0 and path.read_bytes() != edited
    path.unlink()
    assert run(*words, path) == 0


def test_evaluate_replaces_an_empty_file_but_no_foreign_one(tmp_path):
    for content, status in ("", 0), ("{}", 2):
        path = tmp_path / f"{status}.json"
        path.write_text(content)
        assert run(*EVALUATE, "--json", path) == status and (path.read_text() == content) == bool(status)


@pytest.mark.parametrize("pattern", ["images/*.png", "manifest.json"])
def test_crop_keeps_an_edited_file_and_remakes_a_damaged_one(pattern, tmp_path, capsys):
    words = "crop", SCENES / "val/images", tmp_path
    assert run(*words) == 0
    original, path = files(tmp_path), min(tmp_path.rglob(pattern))
    if path.suffix == ".png":
        Image.open(path).point(lambda value: value // 2).save(path)
    else:
        path.write_text(path.read_text().replace('"classes": [', '"classes": ["mine"'))
    edited = files(tmp_path)
    assert run(*words) == 2 and str(path) in capsys.readouterr().err and files(tmp_path) == edited != original
    path.write_bytes(path.read_bytes()[:200])
    assert run(*words) == 0 and files(tmp_path) == original


def test_demo_keeps_edited_scenes_and_notes(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    monkeypatch.setattr(demo, "_TRAIN_SCENES", 1)
    monkeypatch.setattr(demo, "_VAL_SCENES", 1)
    monkeypatch.setattr(demo, "run_command", lambda words: None)  # Without results, the demo stops before its picture.
    assert run("demo", "--out", tmp_path) == 2
    for path in tmp_path / "ABOUT.txt", min(tmp_path.glob("scenes/val/labelTxt/*")):
        path.write_text(path.read_text() + "mine")
    edited = files(tmp_path)
    assert run("demo", "--out", tmp_path) == 2 and files(tmp_path) == edited
    assert run("demo", "--out", tmp_path, "--overwrite") == 2 and files(tmp_path) != edited
