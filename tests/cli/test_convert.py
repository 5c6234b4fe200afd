import json
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
import yaml

from rretina.cli import main
from rretina.datasets.convert import WRITTEN_FORMATS
from rretina.datasets.load import read_dataset
from tests.samples import CLEAN, dota_folder, listed, write

LABELS = CLEAN + "1 2 30 2 30 9 1 9 油 罐 2\n"


def convert(data, out, to):
    assert main(["convert", str(data), str(out), "--to", to]) == 0
    return out


def contents(root, flags=True):
    """Scenes with no split count as training scenes, which is what data.yaml makes of them."""
    dataset = read_dataset(root, need_images=False, unique_names=False)
    return {
        (scene.name, *sorted(scene.splits & {"val", "test"})): [
            (corners, name.replace(" ", "-"), flag if flags else 0)
            for corners, name, flag in listed(scene.objects, dataset.classes)
        ]
        for scene in dataset.scenes
    }


def assert_same(found, expected):
    assert found == {
        key: [(pytest.approx(corners, abs=2e-3), *rest) for corners, *rest in rows] for key, rows in expected.items()
    }


@pytest.mark.parametrize("splits", [{"train": 2, "val": 1}, {"": 2}])
@pytest.mark.parametrize("to", WRITTEN_FORMATS)
def test_round_trip(tmp_path, capsys, to, splits):
    data = dota_folder(tmp_path / "data", splits, size=(570, 510), labels=LABELS)
    max(data.rglob("*.txt")).write_text("")
    back = convert(convert(data, tmp_path / "out", to), tmp_path / "back", "dota")
    assert_same(contents(back), contents(data, flags=to != "yolo"))
    assert {path.read_bytes() for path in back.rglob("*.png")} == {path.read_bytes() for path in data.rglob("*.png")}
    assert ("lost the difficult" in capsys.readouterr().err) == (to == "yolo")


def test_the_files_are_what_other_tools_expect(tmp_path):
    data = dota_folder(tmp_path / "data", {"train": 1}, size=(100, 50))
    yolo, coco = convert(data, tmp_path / "yolo", "yolo"), convert(data, tmp_path / "coco", "coco")
    assert (yolo / "labels/train/train0.txt").read_text() == "0 0.1 0.2 0.4 0.2 0.4 0.4 0.1 0.4\n"
    keys = {"train": "images/train", "val": "images/train", "names": {0: "ship"}}
    assert yaml.safe_load((yolo / "data.yaml").read_text()) == keys
    document = json.loads((coco / "train/annotations.json").read_text())
    assert document["images"] == [{"id": 1, "file_name": "train0.png", "width": 100, "height": 50}]
    assert (document["annotations"][0]["bbox"], document["annotations"][0]["area"]) == ([10, 10, 30, 10], 300)


def test_a_failure_leaves_nothing_and_a_used_folder_is_refused(tmp_path, capsys):
    data = write(tmp_path / "data", {"a.png": (9, 9), "a.txt": CLEAN, "b.txt": CLEAN})
    assert main(["convert", str(data), str(tmp_path / "out"), "--to", "yolo"]) == 2
    assert "image is missing" in capsys.readouterr().err and not list((tmp_path / "out").iterdir())
    assert main(["convert", str(data), str(tmp_path), "--to", "dota"]) == 2
    assert "holds other files" in capsys.readouterr().err


@contextmanager
def stalled_convert(data, out):
    """A real `convert` that has copied one image, and stalls at the second."""
    dota_folder(data, {"train": 2})
    script = f"""
import shutil, sys, time
from rretina.cli import main
copy = shutil.copyfile
shutil.copyfile = lambda source, target: time.sleep(60) if source.stem == "train1" else copy(source, target)
sys.exit(main(["convert", {str(data)!r}, {str(out)!r}, "--to", "dota"]))
"""
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        try:
            while not list(out.glob(".*.partial/train/images/*")) and process.poll() is None:
                time.sleep(0.02)
            yield process
        finally:
            process.kill()


def test_a_running_convert_keeps_others_out_and_a_killed_one_does_not(tmp_path, capsys):
    data, out = tmp_path / "data", tmp_path / "out"
    with stalled_convert(data, out):
        assert main(["convert", str(data), str(out), "--to", "dota"]) == 2
        assert "Another run is writing" in capsys.readouterr().err
    assert contents(convert(data, out, "dota")) == contents(data) and set(os.listdir(out)) == {
        "train",
        ".rretina.sqlite",
    }


def test_sigterm_leaves_nothing(tmp_path):
    with stalled_convert(tmp_path / "data", tmp_path / "out") as process:
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 1
    assert not os.listdir(tmp_path / "out")


@pytest.mark.parametrize("edited", [False, True])
def test_convert_interrupted_in_its_commit_is_not_read_and_can_be_rerun(tmp_path, monkeypatch, edited):
    data, out = dota_folder(tmp_path / "data", {"train": 2}), tmp_path / "out"
    moves, replace = iter(range(3)), os.replace
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(os, "replace", lambda *paths: (next(moves), replace(*paths)))
        convert(data, out, "dota")
    assert main(["check", str(out)]) == 2
    label = next(out.glob("train/labelTxt/*"))
    label.write_text("" if edited else label.read_text())
    assert (contents(convert(data, out, "dota")) == contents(data)) != edited


def test_convert_replaces_its_earlier_output_only_with_overwrite(tmp_path):
    data = dota_folder(tmp_path / "data", {"train": 1})
    words = ["convert", str(data), str(convert(data, tmp_path / "out", "dota")), "--to", "yolo"]
    assert main(words) == 2 and main([*words, "--overwrite"]) == 0
    assert not (tmp_path / "out/train").exists()


def test_a_file_that_cannot_be_written_is_named(tmp_path):
    data = dota_folder(tmp_path / "data", {"train": 1})
    result = subprocess.run(
        [sys.executable, "-B", "-m", "rretina", "convert", data, tmp_path / "out", "--to", "cvat"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and f"{tmp_path}/out/train/images/train0.png" in result.stderr
    assert "Traceback" not in result.stderr and not os.listdir(tmp_path / "out")


@pytest.mark.parametrize("name", ["coco", "dior_r", "hrsc2016", "roboflow_dota_export", "rolabelimg", "yolo_obb"])
def test_real_samples_survive_every_format(real_data, tmp_path, name):
    data = real_data / "formats" / name
    has_images = name not in ("coco", "hrsc2016")
    for to in WRITTEN_FORMATS if has_images else ("dota", "coco", "labelme", "cvat"):
        assert_same(contents(convert(data, tmp_path / to, to)), contents(data))
