"""One real run on four bands, with headings and task-aligned assignment, followed into every output."""

import json

import numpy as np
import pytest
import shapely

import rretina
from rretina import Detector, UserError
from rretina.geometry import iou
from rretina.geometry.fronts import headings_of
from tests.four_bands import CLASSES, write_scenes
from tests.predicting import predict, rows
from tests.rasters import pyogrio, pyproj, to_degrees

pytestmark = pytest.mark.slow

SETTINGS = {
    "data.classes": CLASSES,
    "data.heading_classes": "live",
    "data.bands": (1, 2, 3, 4),
    "data.value_range": (0, 4080),
    "data.tile_size": 128,
    "data.tile_overlap": 64,
    "assigner.method": "task_aligned",
    "loss.classes": "quality",
    "loss.heading_weight": 1,
    "model.stages": 3,
    "model.max_level": 3,
    "train.crop_size": 64,
    "train.epochs": 6,
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("four_bands")
    write_scenes(folder / "train", 30, 0)
    write_scenes(folder / "val", 6, 1)
    return folder


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return rretina.train("demo", data=data, out=tmp_path_factory.mktemp("run"), settings=SETTINGS)


@pytest.fixture(scope="module")
def raw(run, tmp_path_factory):
    pytest.importorskip("onnxruntime")
    return rretina.export(run.path, tmp_path_factory.mktemp("raw") / "model.onnx", raw=True).path


def assert_learned(scores):
    assert min(scores.classes[name]["ap50"] for name in CLASSES) > 0.85
    assert scores.classes["live"]["heading_accuracy"] > 0.9 and "heading_accuracy" not in scores.classes["dead"]


def test_the_run_tells_the_classes_by_the_fourth_band_and_finds_their_fronts(run, data):
    assert_learned(run.evaluation)
    assert "<span>heading</span>" in (run.path / "report.html").read_text()
    blind = Detector.load(run.path, settings={"data.bands": (1, 2, 3, 1)}).predict(data / "val/images")
    assert rretina.evaluate(blind, data, split="val").map50 < 0.7  # A guess between two classes gives about 0.5.
    with pytest.raises(UserError, match="takes 4 bands"):
        Detector.load(run.path, settings={"data.bands": (1, 2, 3)})


@pytest.mark.parametrize("options", [{"flip": True}, {"scales": (0.9, 1.1)}], ids=str)
def test_headings_survive_flips_scales_and_merging(raw, data, options):
    found = Detector.load(raw).predict(data / "val/images", **options)
    assert_learned(rretina.evaluate(found, data, split="val"))
    one = found["val0"]
    np.testing.assert_array_equal(np.isnan(one.headings), one.labels == 0)
    np.testing.assert_array_equal(one[::2].to_pandas().heading, one.headings[::2])


@pytest.mark.parametrize("format", ["dota", "json", "geojson", "gpkg"])
def test_results_are_scored_with_their_headings(raw, data, tmp_path, format):
    predict(data / "val/images", "--out", tmp_path, "--format", format, "--score", 0.05, model=raw)
    assert_learned(rretina.evaluate(tmp_path, data, split="val"))


def test_other_tools_results_get_headings_by_a_flag(raw, data, tmp_path, rretina_command):
    predict(data / "val/images", "--out", tmp_path, model=raw)
    (tmp_path / ".rretina.sqlite").unlink()
    assert "heading" not in rretina_command("evaluate", tmp_path, data, "--split", "val").stdout
    assert (
        "heading" in rretina_command("evaluate", tmp_path, data, "--split", "val", "--heading-classes", "live").stdout
    )
    assert "not a class" in rretina_command("evaluate", tmp_path, data, "--heading-classes", "alive", status=2).stderr


def test_maps_give_the_heading_from_true_north_and_start_with_the_front(raw, data, tmp_path):
    scene = data / "val/images/val0.tif"
    found = Detector.load(raw).predict(scene, score=0.3)
    back, front = (to_degrees("utm", found.polygons[:, ends].mean(axis=1)) for ends in ([2, 3], [0, 1]))
    expected = np.where(found.labels == 1, pyproj.Geod(ellps="WGS84").inv(*back.T, *front.T)[0] % 360, np.nan)
    assert 0 < np.isnan(expected).sum() < len(found)
    for format in "geojson", "gpkg", "csv":
        predict(scene, "--out", tmp_path / format, "--format", format, "--score", 0.3, "--draw", model=raw)
    features = json.loads((tmp_path / "geojson/val0.geojson").read_text())["features"]
    meta, _, outlines, columns = pyogrio.raw.read(tmp_path / "gpkg/detections.gpkg")
    for headings in (
        [feature["properties"]["heading"] for feature in features],
        [row["heading"] or None for row in rows(tmp_path / "csv/detections.csv")],
        columns[list(meta["fields"]).index("heading")],
    ):
        np.testing.assert_allclose(np.array(headings, float), expected, atol=0.01)
    rings = np.array([feature["geometry"]["coordinates"][0] for feature in features])
    np.testing.assert_allclose(rings[:, :2].mean(axis=1), front, atol=1e-8)
    assert shapely.is_ccw(shapely.get_exterior_ring(shapely.from_wkb(outlines))).all()


@pytest.mark.parametrize("kind", ["with NMS", "raw", "openvino", "int8"])
def test_exports_take_four_bands_and_give_the_same_headings(run, raw, data, tmp_path, kind):
    pytest.importorskip({"with NMS": "tf2onnx", "openvino": "openvino"}.get(kind, "onnxruntime"))
    if kind == "int8":
        assert_learned(rretina.export(run.path, tmp_path / "int8.onnx", int8=data).int8_scores)
        return
    model = rretina.export(run.path, tmp_path / "nms.onnx").path if kind == "with NMS" else raw
    found, expected = (
        detector.predict(data / "val/images/val0.tif", score=0.3)
        for detector in (
            Detector.load(model, runtime="openvino" if kind == "openvino" else None),
            Detector.load(run.path),
        )
    )
    assert len(found) == len(expected) > 5
    nearest = iou(expected.boxes, found.boxes).argmax(axis=1)
    np.testing.assert_allclose(found.headings[nearest], expected.headings, atol=1e-3)


def test_pictures_and_prelabels_show_three_of_the_bands(run, raw, data, tmp_path):
    scene = data / "val/images/val0.tif"
    found = Detector.load(raw).predict(scene, score=0.3)
    assert found.plot(scene).mode == "RGB"
    predict(scene, "--out", tmp_path / "out", "--format", "cvat", "--score", 0.3, model=raw)
    rretina.convert(tmp_path / "out", tmp_path / "back", to="dota")
    (labels,) = (tmp_path / "back").rglob("val0.txt")
    polygons = np.loadtxt(labels, usecols=range(8), comments="gsd").reshape(-1, 4, 2)
    np.testing.assert_allclose(headings_of(polygons), headings_of(found.polygons), atol=1e-2)
    assert not rretina.check(data, cfg=run.path / "config.json", draw=tmp_path / "sheet.png").errors
