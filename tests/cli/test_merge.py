import json

import numpy as np
import pytest

from rretina.cli import main
from rretina.images.io import write_image
from rretina.results.directory import ResultsDirectory
from rretina.results.read import read_detections
from rretina.results.store import ResultsMetadata, describe_tile_directories
from rretina.tiles.manifest import MANIFEST_NAME
from tests.samples import write


def line(tile, score, left=10, right=50):
    return f"{tile} {score} {left} 10 {right} 10 {right} 30 {left} 30\n"


@pytest.fixture
def merge(tmp_path):
    """Merge lines of ships, and give each box left as (scene, score, x0, y0)."""

    def run(lines, *flags, status=0, folder=tmp_path / "tiles"):
        folder.mkdir(exist_ok=True)
        (folder / "Task1_ship.txt").write_text("".join(lines))
        assert main(["merge", str(folder), str(tmp_path / "out"), *map(str, flags)]) == status
        merged = {} if status else read_detections(tmp_path / "out")
        return [
            (scene, score, *polygon[0])
            for scene, found in merged.items()
            for score, polygon in zip(found.scores, found.polygons, strict=True)
        ]

    return run


@pytest.mark.parametrize(
    ("tile", "expected"),
    [
        ("P1__1__600___200", ("P1", 0.5, 610, 210)),
        ("P1__0.5__600___200", ("P1", 0.5, 1220, 420)),
        ("P1__2__600___200", ("P1", 0.5, 305, 105)),
        ("P1__1024__824___0", ("P1", 0.5, 834, 10)),
        ("P1__682__482___0.png", ("P1", 0.5, 492, 10)),
        ("my__1__site 2__1.0__600___0", ("my__1__site 2", 0.5, 610, 10)),
    ],
)
def test_tile_names(merge, tile, expected):
    assert merge([line(tile, 0.5)]) == [expected]


def test_the_seam_rule_is_the_default_and_takes_sizes_from_names_or_the_flag(merge):
    sized = [line("a__1024__0___0", 0.9, 984, 1024), line("a__1024__824___0", 0.6, 160, 260)]
    assert merge(sized) == [("a", 0.6, 984, 10)]
    assert merge(sized, "--iou", 0.1) == [("a", 0.9, 984, 10)]
    assert merge([text.replace("__1024__", "__1__") for text in sized], "--size", 1024) == [("a", 0.6, 984, 10)]


def test_tiles_larger_than_assumed_fall_back_to_plain_nms(merge, capsys):
    assert merge([line("a__1__0___0", 0.9, 900, 940), line("a__1__824___0", 0.6, 76, 116)]) == [("a", 0.9, 900, 10)]
    assert "--size" in capsys.readouterr().err


@pytest.mark.parametrize("split", ["", "val"])
def test_windows_come_from_a_manifest_given_or_found(merge, tmp_path, split):
    (tmp_path / "scenes" / split).mkdir(parents=True)
    write_image(tmp_path / "scenes" / split / "a.png", np.zeros((100, 320, 3), np.uint8))
    crops = tmp_path / "crops"
    assert main(["crop", str(tmp_path / "scenes"), str(crops), "--size", "200", "--overlap", "80"]) == 0
    lines = [line("a__1__0___0", 0.9, 170, 200), line("a__1__120___0", 0.6, 50, 110)]
    assert merge(lines) == [("a", 0.9, 170, 10)]
    assert merge(lines, "--tiles", crops) == merge(lines, folder=crops / "results") == [("a", 0.6, 170, 10)]


def test_the_manifest_of_predicted_tiles_is_found_after_both_have_moved(merge, tmp_path):
    write(tmp_path, {"scenes/val/a.png": (320, 100)})
    assert (
        main(["crop", str(tmp_path / "scenes"), str(tmp_path / "old/crops"), "--size", "200", "--overlap", "80"]) == 0
    )
    with ResultsDirectory(tmp_path / "old/results") as output:
        directories = describe_tile_directories([tmp_path / "old/crops/val"], output.path)
        (output.staging_directory / "Task1_ship.txt").touch()
        output.commit_results(ResultsMetadata("predict", "dota", tile_directories=directories))
    (tmp_path / "old").rename(tmp_path / "new")
    lines = [line("a__1__0___0", 0.9, 170, 200), line("a__1__120___0", 0.6, 50, 110)]
    assert merge(lines, folder=tmp_path / "new/results") == [("a", 0.6, 170, 10)]


def test_results_that_are_links_into_the_output_are_not_replaced(merge, tmp_path, capsys):
    merge([line("a__1__0___0__1__0___0", 0.5)])
    (tmp_path / "links").mkdir()
    (tmp_path / "links/Task1_ship.txt").symlink_to(tmp_path / "out/Task1_ship.txt")
    assert main(["merge", str(tmp_path / "links"), str(tmp_path / "out")]) == 2
    assert "holds the tile results" in capsys.readouterr().err


def test_a_foreign_manifest_nearby_is_passed_over(merge, tmp_path):
    (tmp_path / MANIFEST_NAME).write_text('{"name": "another tool"}')
    assert merge([line("a__1__600___0", 0.5)]) == [("a", 0.5, 610, 10)]
    merge([line("a__1__600___0", 0.5)], "--tiles", tmp_path, status=2)


def test_equal_scores_go_by_file_order_across_tiles(merge):
    lines = [line("a__1__0___0", 0.1, 300, 340), line("a__1__5___0", 0.5), line("a__1__0___0", 0.5)]
    assert merge(lines, "--iou", 0.3)[0] == ("a", 0.5, 15, 10)


def test_a_threshold_for_one_class(merge):
    lines = [line("a__1__0___0", 0.9), line("a__1__0___0", 0.8, 30, 70)]
    assert len(merge(lines)) == 1
    assert len(merge(lines, "--class-iou", "Ship=0.5")) == 2


def test_mistakes(merge, tmp_path, capsys):
    merge([line("P0001", 0.5)], status=2)
    assert "not tile names" in capsys.readouterr().err
    merge([line("a__1__0___0", 0.5)], "--class-iou", "shp=0.2", status=2)
    assert "Did you mean 'ship'" in capsys.readouterr().err
    merge([line("a__1__0___0", 0.5)], folder=tmp_path / "out", status=2)
    assert (tmp_path / "out" / "Task1_ship.txt").read_text() == line("a__1__0___0", 0.5)


def test_no_detections_give_empty_class_files(merge, tmp_path):
    assert merge([]) == []
    assert (tmp_path / "out" / "Task1_ship.txt").read_text() == ""


@pytest.mark.parametrize("iou", ["0.1", "0.3"])
def test_real_results_give_the_devkits_counts(real_data, rretina_command, tmp_path, iou):
    rretina_command("merge", real_data / "merge" / "per_tile", tmp_path, "--iou", iou)
    counts = {path.stem[6:]: len(path.read_text().splitlines()) for path in tmp_path.glob("Task1_*")}
    assert counts == json.loads((real_data / "merge" / "expected_counts.json").read_text())[iou]


def test_plain_nms_keeps_the_devkits_boxes(merge, tmp_path):
    devkit = pytest.importorskip("dotadevkit.ops.ResultMerge")
    random = np.random.default_rng(0)
    lines = [
        line(f"s{random.integers(2)}__{random.choice([0.5, 1])}__{random.integers(300)}___{random.integers(60)}", score)
        for score in random.permutation(400) / 400
    ]
    ours = merge(lines, "--iou", 0.3)
    devkit.mergebase(tmp_path / "tiles", tmp_path / "devkit", devkit.py_cpu_nms_poly_fast, 0.3)
    rows = map(str.split, (tmp_path / "devkit" / "Task1_ship.txt").read_text().splitlines())
    assert ours == [(row[0], *map(float, row[1:4])) for row in rows]
    assert 20 < len(ours) < 300
