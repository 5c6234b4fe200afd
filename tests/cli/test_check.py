import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from rretina.cli import main
from rretina.visualize.drawing import get_class_colour
from tests.samples import CLEAN, SHIP, dota_folder, write


def check(data, *words, status=0):
    report = data.parent / "report.json"
    assert main(["check", str(data), "--json", str(report), *map(str, words)]) == status
    return json.loads(report.read_text())


def test_figures_of_a_clean_data_set(tmp_path, capsys):
    data = dota_folder(tmp_path / "data", {"train": 2, "val": 1}, size=(600, 520), labels=CLEAN)
    report = check(
        write(data, {"train/labelTxt/train1.txt": "", "val/labelTxt/val0.txt": SHIP.replace("ship", "[b]x")})
    )
    assert (report["errors"], report["warnings"], report["images"], report["objects"]) == ([], [], 3, 4)
    assert report["splits"]["train"] == {"images": 2, "labelled": 2, "background": 1, "objects": 3}
    assert report["classes"]["plane"]["difficult"] == 1 and report["image_width"]["max"] == 600
    assert report["classes"]["small-vehicle"]["length"]["median"] == 40
    assert "[b]x" in capsys.readouterr().out


def test_every_problem_is_reported_in_one_run(tmp_path):
    data = dota_folder(tmp_path / "data", {"train": 3, "val": 1})
    shutil.copy(data / "train/images/train0.png", data / "val/images/val0.png")
    odd = ["0 0 900 0 900 9 0 9 harbor", "500 500 510 500 510 505 500 505 ship", "1 1 9 1 9 5 1 5 smal-vehicle"]
    files = {
        "train/images/train1.png": (data / "train/images/train1.png").read_bytes()[:999],
        "train/labelTxt/train0.txt": SHIP + SHIP + "\n".join(odd),
        "train/labelTxt/train2.txt": SHIP + "1 2 3 4 ship\n",
        "train/labelTxt/orphan.txt": SHIP,
        "train/images/\udcb7\udcc9.png": (9, 9),
        "val/images/b.png": (9, 9),
        "val/labelTxt/b.xml": "<annotation><size><width>20</width><height>9</height></size></annotation>",
    }
    report = check(write(data, files), status=2)
    assert len(report["errors"]) == 2
    assert "train2.txt, line 2" in report["errors"][0] and "train1.png: the image is damaged" in report["errors"][1]
    expected = [
        "1 image without a label file",
        "1 scene without an image",
        "1 duplicate object",
        "1 scene in both train and val",
        "1 object outside the image",
        "1 image not of the size in the labels",
        "1 object too long for the tile",
        "1 object longer than the overlap",
        "Did you mean 'small-vehicle'",
    ]
    assert all(part in warning for part, warning in zip(expected, report["warnings"], strict=True))


def test_boxes_that_are_all_upright_get_a_warning(tmp_path):
    assert "learn no angles" in check(dota_folder(tmp_path / "data", {"train": 10}))["warnings"][0]


def test_anchor_coverage_tells_a_fitting_class_from_a_thin_one(tmp_path):
    labels = "20 20 52 20 52 52 20 52 plane\n100 99 300 99 300 103 100 103 ship\n"
    report = check(dota_folder(tmp_path / "data", {"train": 1}, (320, 128), labels), "--cfg", "res50_dota")
    assert report["anchors"]["plane"]["median_best_iou"] == pytest.approx(1)
    assert report["anchors"]["ship"]["share_above_threshold"] == 0 and len(report["classes"]) == 15


def test_the_sheet_outlines_an_object_that_the_edge_cuts(tmp_path):
    data = write(tmp_path / "data", {"a.txt": "120 60 400 60 400 180 120 180 ship"})
    Image.new("RGB", (240, 240)).save(data / "a.png")
    check(data, "--draw", tmp_path / "sheet.png")
    y, x = np.nonzero(
        np.abs(np.asarray(Image.open(tmp_path / "sheet.png"), int)[:480] - get_class_colour(0)).max(2) < 60
    )
    assert [x.min(), x.max(), y.min(), y.max()] == pytest.approx([240, 480, 120, 360], abs=3)


@pytest.mark.slow
def test_the_data_commands_import_no_tensorflow(tmp_path):
    dota_folder(tmp_path / "data", {"train": 1})
    script = """if True:
        import sys
        from rretina.cli import main
        commands = "check data --draw a.png", "crop data tiles", "convert data yolo --to yolo"
        sys.exit(any(main(command.split()) for command in commands) or "tensorflow" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("flag", ["--json", "--draw"])
@pytest.mark.parametrize("name", ["train/labelTxt/train0.txt", "val/images/val0.png", "classes.txt", "."])
def test_an_output_is_neither_a_file_of_the_data_set_nor_a_folder(tmp_path, monkeypatch, capsys, flag, name):
    monkeypatch.chdir(write(dota_folder(tmp_path, {"train": 1, "val": 1}), {"classes.txt": "ship"}))
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert main(["check", str(tmp_path), "--split", "train", flag, name]) == 2
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before
    assert capsys.readouterr().out == ""


def test_a_report_in_the_data_folder_is_replaced(tmp_path):
    words = ["check", str(dota_folder(tmp_path, {"train": 1})), "--json", str(tmp_path / "report.json")]
    assert main(words) == main(words) == 0


def test_a_name_that_the_console_cannot_show_is_escaped(rretina_command, tmp_path):
    data = dota_folder(tmp_path, {"train": 1}, labels=SHIP.replace("ship", "船"))
    assert "\\u8239" in rretina_command("check", data, env={"PYTHONIOENCODING": "ascii"}).stdout
