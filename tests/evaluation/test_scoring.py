import json
import os
import subprocess
import sys

import numpy as np
import pytest

import rretina
from rretina import UserError, geometry
from rretina.cli import main
from rretina.datasets.load import read_dataset
from rretina.evaluation.breakdown import ap_by_size, confusion_matrix, worst_false_positives, worst_misses
from rretina.evaluation.curves import OperatingPoint
from rretina.evaluation.scoring import evaluate
from rretina.results.read import read_detections
from tests.samples import write

TWO_SHIPS = {"a": [("ship", 0, 0), ("ship", 0, 100)]}


@pytest.fixture(scope="module")
def dota_val(real_data):
    folder = real_data / "dota_val"
    truth = read_dataset(folder / "labelTxt", need_images=False)
    return read_detections(folder / "detections"), truth, json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("method", ["voc07", "area"])
@pytest.mark.parametrize("case", ["ap50", "ap75", "ap50_counting_difficult"])
def test_the_official_figures_on_dota_val(dota_val, case, method):
    detections, truth, expected = dota_val
    figures = evaluate(detections, truth, method=method, count_difficult="difficult" in case).to_json()
    aps = {name: values[case[:4]] for name, values in figures["classes"].items()}
    assert aps == pytest.approx(expected[case][method]["classes"], abs=1e-7)
    assert figures[f"m{case[:4]}"] == pytest.approx(expected[case][method]["mean"], abs=1e-7)


@pytest.mark.parametrize("method", ["voc07", "area"])
def test_crowded_random_scenes_score_as_in_the_devkit_at_all_ten_thresholds(tmp_path, method):
    voc_eval = pytest.importorskip("dotadevkit.evaluate.task1").voc_eval
    random, lines = np.random.default_rng(1), []
    (tmp_path / "labels").mkdir()
    for scene in "abc":
        boxes = random.uniform((0, 0, 20, 15, -1), (80, 80, 40, 30, 1), (30, 5))
        quads = geometry.boxes_to_polygons(boxes) + random.normal(0, 0.5, (30, 4, 2))
        text = "".join(f"{' '.join(map(str, quad.ravel()))} ship {int(random.random() < 0.2)}\n" for quad in quads)
        (tmp_path / "labels" / f"{scene}.txt").write_text(text)
        guesses = geometry.boxes_to_polygons(random.choice(boxes, 60) + random.normal(0, (2, 2, 2, 2, 0.1), (60, 5)))
        lines += [f"{scene} {random.random()} {' '.join(map(str, guess.ravel()))}\n" for guess in guesses]
    (tmp_path / "Task1_ship.txt").write_text("".join(lines))
    (tmp_path / "list").write_text("a\nb\nc\n")

    paths = f"{tmp_path}/Task1_{{}}.txt", f"{tmp_path}/labels/{{}}.txt", tmp_path / "list"
    theirs = [voc_eval(*paths, "ship", percent / 100, method == "voc07") for percent in range(50, 100, 5)]
    truth = read_dataset(tmp_path / "labels", need_images=False)
    (ours,) = evaluate(read_detections(tmp_path), truth, method=method).scored
    expected = theirs[0][2], theirs[5][2], np.mean([ap for *_, ap in theirs]), theirs[0][0][-1]
    assert (ours.ap50, ours.ap75, ours.ap50_95, ours.recall) == pytest.approx(expected, abs=1e-12)
    assert 0 < ours.ap75 < ours.ap50 < 1


def test_a_match_needs_more_than_the_threshold(score_case):
    objects = {"a": [("ship", 0, 0, 30)]}
    assert score_case(objects, {"ship": [("a", 0.9, 10, 30)]}).map50 == 0  # IoU 600 / 1200
    assert score_case(objects, {"ship": [("a", 0.9, 9.9, 30)]}).map50 == 1


def test_a_detection_takes_its_best_object_even_when_taken_or_difficult(score_case):
    detections = {"ship": [("a", 0.9, 0), ("a", 0.8, 1)]}
    assert score_case({"a": [("ship", 0, 0), ("ship", 0, 4)]}, detections).scored[0].recall == 0.5
    objects = {"a": [("ship", 1, 0), ("ship", 0, 4)]}
    assert score_case(objects, detections).map50 == 0
    assert score_case(objects, detections, count_difficult=True).map50 == pytest.approx(6 / 11)


def test_recall_of_exactly_three_tenths_misses_that_level(score_case):
    objects = {"a": [("ship", 0, 50 * place) for place in range(10)]}
    detections = {"ship": [("a", 0.9, 50 * place) for place in range(3)]}
    assert score_case(objects, detections).map50 == pytest.approx(3 / 11)
    assert score_case(objects, detections, method="area").map50 == pytest.approx(0.3)


def test_equal_scores_keep_file_order_across_scenes(score_case):
    objects = {"a": [], "b": [("ship", 0, 0)]}
    assert score_case(objects, {"ship": [("a", 0.1, 0), ("b", 0.5, 0), ("a", 0.5, 0)]}).map50 == 1
    assert score_case(objects, {"ship": [("b", 0.1, 90), ("a", 0.5, 0), ("b", 0.5, 0)]}).map50 == 0.5


def test_the_best_threshold_never_splits_equal_scores(score_case):
    detections = {"ship": [("a", 0.9, 0), ("a", 0.5, 100), ("a", 0.5, 300), ("a", 0.2, 400)]}
    assert score_case(TWO_SHIPS, detections).scored[0].best == OperatingPoint(0.5, 2 / 3, 1.0, 0.8)


def test_which_classes_count_and_what_is_said(score_case):
    objects = {"a": [("tennis-court", 0, 0), ("plane", 0, 50), ("bridge", 1, 100)], "b": [("plane", 0, 0)]}
    detections = {"TennisCourt": [("a", 0.9, 0)], "planes": [("a", 0.9, 50)]}
    figures = score_case(objects, detections).to_json()
    aps = {name: values["ap50"] for name, values in figures["classes"].items()}
    assert aps == {"tennis-court": 1, "plane": 0, "bridge": None, "planes": None}
    assert (figures["map50"], figures["scenes_without_detections"]) == (0.5, 1)
    for words in "no objects: planes", "only difficult objects: bridge", "Did you mean 'plane'", "1 of 2 labelled":
        assert words in " ".join(figures["notes"])
    assert score_case(objects, detections, classes=["tennis court"]).map50 == 1
    assert score_case(objects, detections, classes=["bridge"]).map50 is None
    with pytest.raises(UserError, match="Did you mean 'bridge'"):
        score_case(objects, detections, classes=["brige"])


def test_no_detections_at_all_score_zero(score_case):
    assert score_case(TWO_SHIPS, {"ship": []}).map50 == 0


@pytest.mark.parametrize(("scene", "advice"), [("a__1__0___0", "Merge them first"), ("z__1__0___0", "same split")])
def test_detections_on_an_unlabelled_scene(score_case, scene, advice):
    with pytest.raises(UserError, match=advice):
        score_case(TWO_SHIPS, {"ship": [(scene, 0.9, 0)]})


def test_the_breakdown_of_errors(score_case):
    objects = {"a": [("ship", 0, 0, 10), ("ship", 0, 100), ("ship", 0, 200, 100), ("plane", 0, 400), ("ship", 1, 500)]}
    detections = {"ship": [("a", 0.6, 0, 10), ("a", 0.8, 700, 10)], "plane": [("a", 0.9, 100), ("a", 0.7, 400)]}
    evaluation = score_case(objects, detections)
    assert [score.name for score in evaluation.classes] == ["plane", "ship"]
    assert confusion_matrix(evaluation).tolist() == [[1, 0, 0], [1, 1, 1], [0, 1, 0]]
    sizes = [(size.objects, size.ap50) for size in ap_by_size(evaluation)["ship"]]
    assert sizes == [(1, 0.5), (1, 0), (0, None), (1, 0)]
    assert evaluation.matches.objects.polygons[worst_misses(evaluation), 0, 0].tolist() == [200, 100]
    assert evaluation.matches.scores[worst_false_positives(evaluation)].tolist() == [0.9, 0.8]


def test_the_command_prints_and_saves_without_tensorflow(write_case, tmp_path):
    found, labels = write_case({"a": [("[bold]x", 0, 0), ("[bold]x", 1, 100)]}, {"[bold]x": [("a", 0.9, 0)]})
    figures = tmp_path / "new" / "figures.json"
    flags = "--ap", "area", "--count-difficult", "--json", figures, "--report", tmp_path / "report.html"
    command = [sys.executable, "-X", "importtime", "-m", "rretina", "evaluate", found, labels, *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ | {"COLUMNS": "80"})
    assert " tensorflow" not in result.stderr
    assert "[bold]x 2 0.500 0.500 0.500 0.500 0.900 1.000 0.500 0.667" in " ".join(result.stdout.split())
    saved = json.loads(figures.read_text())
    assert (saved["map50"], saved["protocol"]["ap"], saved["protocol"]["difficult"]) == (0.5, "area", "counted")


def test_an_output_never_replaces_an_input(write_case):
    found, labels = write_case(TWO_SHIPS, {"ship": [("a", 0.9, 0)]})
    write(labels, {"images/a.png": (9, 9)})
    for path in found / "Task1_ship.txt", labels / "labelTxt" / "a.txt", labels / "images" / "a.png":
        before = path.read_bytes()
        assert main(["evaluate", str(found), str(labels), "--json", str(path)]) == 2
        assert path.read_bytes() == before


@pytest.mark.parametrize("flags", [["--json", "."], ["--report", "."], ["--json", "a", "--report", "a"]])
def test_an_unusable_output_is_refused_before_scoring(write_case, tmp_path, monkeypatch, capsys, flags):
    monkeypatch.chdir(tmp_path)
    assert main(["evaluate", *map(str, write_case(TWO_SHIPS, {"ship": [("a", 0.9, 0)]})), *flags]) == 2
    assert capsys.readouterr().out == ""


def test_a_name_in_several_splits_needs_the_split(write_case, tmp_path, capsys):
    found, _ = write_case(TWO_SHIPS, {"ship": [("a", 0.9, 0), ("a", 0.8, 100)]})
    data = write(tmp_path / "data", {"train/labelTxt/a.txt": "0 0 9 0 9 9 0 9 ship 0"})
    (tmp_path / "val").rename(data / "val")
    assert main(["evaluate", str(found), str(data)]) == 2 and "--split: train, val" in capsys.readouterr().err
    assert main(["evaluate", str(found), str(data), "--split", "val"]) == 0 and "1.000" in capsys.readouterr().out


def test_scoring_every_split_by_mistake_suggests_the_right_one(write_case, tmp_path, capsys):
    found, _ = write_case(TWO_SHIPS, {"ship": [("a", 0.9, 0), ("a", 0.8, 100)]})
    (tmp_path / "data" / "train" / "labelTxt").mkdir(parents=True)
    (tmp_path / "data" / "train" / "labelTxt" / "b.txt").write_text("0 0 9 0 9 9 0 9 ship 0")
    (tmp_path / "val").rename(tmp_path / "data" / "val")
    command = ["evaluate", str(found), str(tmp_path / "data"), "--json", str(tmp_path / "figures.json")]
    for flags, map50 in ([], 7 / 11), (["--split", "val"], 1):
        assert main([*command, *flags]) == 0
        assert ("--split val" in capsys.readouterr().err) == (not flags)
        assert json.loads((tmp_path / "figures.json").read_text())["map50"] == pytest.approx(map50)


def test_scenes_that_predict_named_by_their_path_find_their_labels(tmp_path):
    files = {}
    for clip, x in ("clip1", 0), ("clip2", 50):
        files |= {f"data/{clip}/0001.png": (99, 99), f"data/{clip}/0001.txt": f"{x} 0 {x + 9} 0 {x + 9} 9 {x} 9 ship"}
    files["found/Task1_ship.txt"] = "clip2/0001 0.9 50 0 59 0 59 9 50 9\nclip1/0001 0.8 0 0 9 0 9 9 0 9\n"
    write(tmp_path, files)
    assert rretina.evaluate(tmp_path / "found", tmp_path / "data").map50 == 1
