import json
import re
import shutil
import zipfile
from collections import Counter

import cv2
import numpy as np
import pytest
import shapely

import rretina
from rretina.cli import main
from rretina.datasets.load import read_dataset
from rretina.images.io import write_image
from rretina.results.read import read_detections, read_results_manifest
from tests.predicting import (
    ONNX,
    OTHER_SCENE,
    RELEASED,
    RUN,
    SCENE,
    SCENES,
    copy_scenes,
    counts,
    files,
    model_with,
    predict,
    rows,
    write_raster,
)
from tests.samples import read_image

pytestmark = pytest.mark.slow

CLASSES = "plane", "ship", "tennis-court", "vehicle"


def select_objects(candidates, thresholds):
    """With shapely, the candidates that reach their thresholds and that no better box of another class duplicates."""
    shapes, kept = shapely.polygons(candidates.polygons), []
    for row in np.argsort(-candidates.scores, kind="stable"):
        label, shape = candidates.labels[row], shapes[row]
        others = (shapes[index] for index in kept if candidates.labels[index] != label)
        is_duplicate = any((shape & other).area > 0.7 * (shape | other).area for other in others)
        if candidates.scores[row] >= thresholds.get(candidates.class_names[label], 0.3) and not is_duplicate:
            kept.append(row)
    return candidates[np.array(kept, int)]


def compute_expected_counts(directory, thresholds):
    """What counts.csv should hold for the candidates in the directory."""
    by_scene = {scene: select_objects(rows, thresholds) for scene, rows in read_detections(directory).items()}
    return Counter({(scene, name): count for scene, rows in by_scene.items() for name, count in rows.counts().items()})


def test_the_json_is_that_of_the_first_release(tmp_path):
    predict(SCENES / "val", "--out", tmp_path, "--format", "json", "--score", 0.2, model=RUN)
    found, expected = read_detections(tmp_path), read_detections(RELEASED / "results")
    assert list(found) == list(expected)
    for name in expected:
        np.testing.assert_allclose(found[name].polygons, expected[name].polygons, atol=0.02)
    assert counts(tmp_path) == compute_expected_counts(tmp_path, dict.fromkeys(CLASSES, 0))


def test_bad_images_are_reported_and_the_rest_are_saved(rretina_command, tmp_path):
    pytest.importorskip("onnxruntime")
    images, out = copy_scenes(tmp_path / "images", ["my [bold]scene.v2.jpg"]), tmp_path / "out"
    (images / "a-cut.jpg").write_bytes(SCENE.read_bytes()[:5000])
    (images / "b-text.jpg").write_text("not a picture")
    (images / "unread.ecw").write_text("another format")
    write_image(images / "pixel.png", np.zeros((1, 1, 3), np.uint8))

    result = rretina_command("predict", ONNX, images, "--out", out, "--zip", "--draw", status=2)
    assert "2 of 4 images failed" in result.stderr and "Traceback" not in result.stderr
    assert f"error: {images / 'a-cut.jpg'}" in result.stderr and f"error: {images / 'b-text.jpg'}" in result.stderr
    assert "unread.ecw" in result.stderr
    assert len(read_detections(out)["my [bold]scene.v2"]) > 5
    assert sorted(zipfile.ZipFile(out / "submission.zip").namelist()) == [f"Task1_{name}.txt" for name in CLASSES]
    assert set(files(out / "pictures")) == {"my [bold]scene.v2.jpg", "pixel.jpg"}


def test_counts_use_each_classs_best_score_while_the_files_for_scoring_keep_all(tmp_path, capsys):
    best = {"vehicle": 0.15, "plane": 0.9}
    model = model_with(tmp_path / "model", predict={"class_scores": best})
    predict(SCENES, "--out", tmp_path / "all", model=model)
    expected = compute_expected_counts(tmp_path / "all", best)
    assert counts(tmp_path / "all") == expected != compute_expected_counts(tmp_path / "all", {})
    assert min(found.scores.min() for found in read_detections(tmp_path / "all").values()) < 0.06
    vehicles = sum(count for (_, name), count in expected.items() if name == "vehicle")
    assert re.search(rf"vehicle +{vehicles} +0.15\n.*\ntotal +{expected.total()}\s*$", capsys.readouterr().out)

    predict(SCENES, "--out", tmp_path / "all", "--score", "best", model=model)
    assert compute_expected_counts(tmp_path / "all", dict.fromkeys(CLASSES, 0)) == expected
    predict(SCENES, "--out", tmp_path / "all", "--format", "csv", model=model)
    assert Counter((row["scene"], row["class"]) for row in rows(tmp_path / "all/detections.csv")) == expected
    assert rretina.Detector.load(model).predict(SCENE, score="best").counts() == {
        name: count for (scene, name), count in expected.items() if scene == "s4"
    }


@pytest.mark.parametrize(
    ("flags", "lowest"),
    [
        ([], 0.3),
        (["--score", "best"], 0.3),
        (["--score", 0.1], 0.1),
        (["--set", "predict.score=0.1"], 0.1),
        (["--set", "predict.class_scores=Vehicle=0.2"], 0.2),
    ],
)
def test_the_threshold_of_a_model_without_best_scores(tmp_path, flags, lowest):
    predict(SCENES, "--out", tmp_path, "--format", "csv", *flags)
    scores = [float(row["score"]) for row in rows(tmp_path / "detections.csv")]
    assert lowest <= min(scores) < lowest + 0.02 and sum(counts(tmp_path).values()) == len(scores)


def test_only_the_chosen_classes_are_kept(tmp_path):
    predict(SCENES, "--out", tmp_path, "--score", 0.1)
    before = files(tmp_path)
    predict(SCENES, "--out", tmp_path, "--score", 0.1, "--classes", "Vehicle, ship")
    after = files(tmp_path)
    assert after.pop("counts.csv") and after == {name: before[name] for name in ("Task1_ship.txt", "Task1_vehicle.txt")}
    assert {name for _, name in counts(tmp_path)} == {"ship", "vehicle"}


def test_a_split_that_is_a_list(tmp_path):
    data = tmp_path / "data"
    copy_scenes(data / "JPEGImages", ["a.jpg", "b.jpg", "c.jpg"])
    (data / "ImageSets/Main").mkdir(parents=True)
    (data / "ImageSets/Main/train.txt").write_text("b\n")
    (data / "ImageSets/Main/test.txt").write_text("a\nc\n")
    predict(data, "--split", "test", "--out", tmp_path / "out")
    assert sorted(read_detections(tmp_path / "out")) == ["a", "c"]
    predict(data, "--split", "val", "--out", tmp_path / "out", status=2)


def test_scenes_that_share_a_name_are_named_by_their_path(tmp_path):
    images, out = copy_scenes(tmp_path / "in", ["clip1/0001.jpg", "clip2/0001.jpg", "clip2/=1+1.jpg"]), tmp_path / "in"
    for _ in range(2):
        predict(images, "--out", out, "--draw", "--score", 0.1)
        assert set(read_detections(out)) == {"clip1/0001", "clip2/0001", "=1+1"}
        assert set(files(out / "pictures")) == {"clip1/0001.jpg", "clip2/0001.jpg", "=1+1.jpg"}
    assert {scene for scene, _ in counts(out)} == {"clip1/0001", "clip2/0001", "'=1+1"}


def test_a_submission_with_an_empty_class_gets_a_warning(tmp_path, capsys):
    predict(SCENES, "--out", tmp_path, "--zip")
    assert not capsys.readouterr().err
    predict(SCENE, "--out", tmp_path, "--zip", "--score", 0.99, "--overwrite")
    assert re.search(r"4 empty class files.*Task1_ship.txt.*--score", capsys.readouterr().err)


def test_a_rerun_replaces_older_results_and_does_not_read_its_own_pictures(tmp_path):
    shutil.copy(SCENE, tmp_path / "first.jpg")
    predict(tmp_path, "--out", tmp_path, "--zip", "--draw")
    before = read_detections(tmp_path)["first"]
    predict(tmp_path / "pictures", "--out", tmp_path, status=2)
    (tmp_path / "first.jpg").rename(tmp_path / "second.jpg")
    predict(tmp_path, "--out", tmp_path, "--format", "json", "--score", "0.2", "--overwrite")
    assert set(files(tmp_path)) == {"second.jpg", "detections.json", "counts.csv"}
    ((name, after),) = read_detections(tmp_path / "detections.json").items()
    assert name == "second" and 0 < len(after) < len(before) and after.scores.min() >= 0.2

    predict(tmp_path, "--out", tmp_path, model=tmp_path / "no-run", status=2)
    assert set(files(tmp_path)) == {"second.jpg", "detections.json", "counts.csv"}


def test_a_users_own_pictures_and_counts_stay_theirs(tmp_path):
    copy_scenes(tmp_path, ["pictures/trip/mine.jpg"])
    (tmp_path / "counts.csv").write_text("mine")
    for _ in range(2):
        predict(tmp_path, "--out", tmp_path, "--draw")
        assert list(read_detections(tmp_path)) == ["mine"]
    assert (tmp_path / "counts.csv").read_text() == "mine"
    copy_scenes(tmp_path, ["pictures/other.jpg"])  # Its picture would replace it.
    predict(tmp_path, "--out", tmp_path, "--draw", status=2)
    assert (tmp_path / "pictures/other.jpg").read_bytes() == (tmp_path / "pictures/trip/mine.jpg").read_bytes()


def test_crop_predict_merge_scores_as_whole_scenes_do(tmp_path):
    """With a model that resizes scenes, which must not resize their tiles again."""
    val, scaled = SCENES / "val", ("--set", "data.scales=1.1")
    data = rretina.load_config(RUN / "config.json").data
    rretina.crop(val, tmp_path / "tiles", size=data.tile_size, overlap=data.tile_overlap, scales=[1.1])
    predict(val / "images", "--out", tmp_path / "whole", *scaled)
    predict(tmp_path / "tiles", "--out", tmp_path / "pieces", "--zip", *scaled, status=2)
    predict(tmp_path / "tiles", "--out", tmp_path / "pieces", *scaled)
    assert read_results_manifest(tmp_path / "pieces").metadata["tile_directories"][0][0] == "../tiles"
    assert main(["merge", str(tmp_path / "pieces"), str(tmp_path / "merged")]) == 0

    whole, merged = (read_detections(tmp_path / name) for name in ("whole", "merged"))
    np.testing.assert_allclose(np.sort(merged["s4"].scores)[-10:], np.sort(whole["s4"].scores)[-10:], atol=1e-4)
    expected = rretina.evaluate(whole, val).map50
    assert expected > 0.05 and rretina.evaluate(merged, val).map50 == pytest.approx(expected, abs=0.02)


def test_map_layers_put_each_box_where_the_raster_says(tmp_path, capsys):
    raster, out = write_raster(tmp_path / "a.tif"), tmp_path / "out"
    raw, warp = pytest.importorskip("pyogrio.raw"), pytest.importorskip("rasterio.warp")
    predict(SCENE, raster, "--out", out, "--format", "json")
    centres = select_objects(read_detections(out)["a"], {}).polygons.mean(axis=1) * (0.5, -0.5) + (500_000, 5_800_000)
    assert len(centres) > 10

    out = tmp_path / "map"
    predict(SCENE, raster, "--out", out, "--format", "geojson", status=2)
    assert re.search(rf"{re.escape(str(SCENE))}: .*map coordinates", capsys.readouterr().err)
    assert set(files(out)) == {"a.geojson", "counts.csv"}
    features = json.loads((out / "a.geojson").read_text())["features"]
    degrees = np.array([feature["geometry"]["coordinates"][0][:4] for feature in features]).mean(axis=1)
    np.testing.assert_allclose(
        np.transpose(warp.transform("EPSG:4326", "EPSG:32633", *degrees.T)), centres, atol=0.01, rtol=0
    )

    predict(raster, "--out", out, "--format", "gpkg")
    middles = shapely.get_coordinates(shapely.centroid(shapely.from_wkb(raw.read(out / "detections.gpkg")[2])))
    np.testing.assert_allclose(middles, centres, atol=0.01, rtol=0)


def test_an_area_of_interest_keeps_the_objects_whose_centre_is_inside(tmp_path, capsys):
    raster, area = write_raster(tmp_path / "a.tif"), tmp_path / "area.geojson"
    crs = {"type": "name", "properties": {"name": "EPSG:32633"}}

    def predict_in(left, right):
        box = shapely.geometry.mapping(shapely.box(500_000 + left / 2, 5_799_000, 500_000 + right / 2, 5_801_000))
        features = [{"type": "Feature", "properties": {}, "geometry": box}]
        area.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))
        predict(raster, "--out", tmp_path / "out", "--aoi", area)
        return read_detections(tmp_path / "out").get("a")

    everything = predict_in(-50, 5000)
    expected = everything[everything.polygons.mean(axis=1)[:, 0] < 200]
    assert 0 < len(expected) < len(everything) and not capsys.readouterr().err
    np.testing.assert_array_equal(predict_in(-50, 200).polygons, expected.polygons)
    assert predict_in(9000, 9100) is None and "area.geojson" in capsys.readouterr().err


def test_scenes_of_another_resolution_are_resampled(tmp_path, capsys):
    half = cv2.resize(read_image(SCENE), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    write_image(tmp_path / "a.png", half)
    raster, trained = write_raster(tmp_path / "a.tif", half, gsd=1), ("--set", "data.gsd=0.5")

    def results(*words):
        predict(*words, "--out", tmp_path / "out", "--overwrite")
        return files(tmp_path / "out")

    as_it_is = results(raster)
    assert "--set data.gsd=" in capsys.readouterr().out
    doubled = results(raster, "--scales", 2)
    assert doubled != as_it_is and not capsys.readouterr().err
    assert results(raster, *trained) == doubled and "Resampling it by 2," in capsys.readouterr().err
    assert results(tmp_path / "a.png", "--gsd", 1, *trained) == doubled
    assert results(raster, "--scales", 1, *trained) == results(raster, "--gsd", 0.6, *trained) == as_it_is
    predict(raster, "--gsd", 1, "--out", tmp_path / "out", status=2)
    assert "--set data.gsd=" in capsys.readouterr().err and files(tmp_path / "out") == as_it_is


@pytest.mark.parametrize("format", ["dota-labels", "yolo", "coco", "labelme", "cvat", "label-studio"])
def test_prelabels_are_a_data_set_whose_corrections_and_originals_are_safe(format, tmp_path, capsys):
    images, out = copy_scenes(tmp_path / "in", ["a.jpg", "clip1/b.jpg", "clip2/b.jpg"]), tmp_path / "in/labels-out"
    write_image(images / "empty.png", np.full((40, 50, 3), 90, np.uint8))
    originals, words = files(images), (images, "--out", out, "--format", format)
    predict(images / "a.jpg", "--out", tmp_path / "boxes", "--score", "best")
    predict(*words)
    scenes = {scene.name: scene for scene in read_dataset(out).scenes}
    assert set(scenes) == {"a", "clip1_b", "clip2_b", "empty"} and not len(scenes["empty"].objects)
    expected = read_detections(tmp_path / "boxes")["a"].polygons.mean(axis=1)
    np.testing.assert_allclose(np.sort(scenes["a"].objects.polygons.mean(axis=1), 0), np.sort(expected, 0), atol=2)

    for path in scenes["a"].source, scenes["a"].image:
        with path.open("ab") as file:
            file.write(b"\n")
    corrected = files(out)
    predict(*words)
    assert "1 edited file" in capsys.readouterr().err
    predict(*words, "--score", 0.2, status=2)
    predict(OTHER_SCENE, "--out", out, status=2)
    assert files(out) == corrected and all((images / name).read_bytes() == data for name, data in originals.items())


def test_the_last_copy_of_an_image_is_not_removed(tmp_path):
    images, out = copy_scenes(tmp_path / "in", ["a.jpg"]), tmp_path / "out"
    predict(images, "--out", out, "--format", "yolo")
    before = files(out)
    shutil.rmtree(images)
    predict(SCENE, "--out", out, "--format", "yolo", status=2)
    predict(out, "--out", out, "--format", "yolo", status=2)
    assert files(out) == before


def test_prelabels_do_not_mix_with_a_users_own_labels(tmp_path):
    data = shutil.copytree(SCENES / "val", tmp_path / "val")
    predict(data, "--out", data)
    before = files(data)
    predict(data, "--out", data, "--format", "labelme", status=2)
    assert files(data) == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["a.png", "--score", "50"], "between 0 and 1"),
        (["a.png", "--scales", "0"], "Scales"),
        (["a.png", "--gsd", "nan"], "positive number"),
        (["a.png", "--zip", "--format", "json"], "--zip"),
        (["a.png", "--draw", "--format", "yolo"], "--draw"),
        (["a.png", "a.jpg"], "both be the scene 'a'"),
        (["absent.png"], "absent.png"),
        (["a.png", "--out", "a.jpg"], "is a file"),
    ],
)
def test_mistakes_are_refused_before_the_model_is_read(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in "a.png", "a.jpg":
        write_image(name, np.zeros((4, 4, 3), np.uint8))
    predict("--out", "out", *words, model="no-run", status=2)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("words", [["--classes", "plane,shp"], ["--set", "predict.class_scores=shp=0.5"]])
def test_a_misspelt_class_is_refused_before_anything_is_written(words, tmp_path, capsys):
    predict(SCENE, "--out", tmp_path / "out", *words, status=2)
    assert "Did you mean 'ship'?" in capsys.readouterr().err and not (tmp_path / "out").exists()
