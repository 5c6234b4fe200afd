"""`rretina.predict` on generated scenes: objects and candidates, and what later commands do to its results."""

import json
import shutil

import pandas
import pytest

import rretina
from rretina import UserError
from rretina.cli import main
from rretina.datasets.load import read_dataset
from rretina.results.read import read_detections
from rretina.results.writers import WRITERS
from tests.predicting import ONNX, OTHER_SCENE, RELEASED, SCENE, SCENES, counts, files, write_raster
from tests.samples import read_image

pyogrio = pytest.importorskip("pyogrio")
pytest.importorskip("onnxruntime")


@pytest.fixture
def data(tmp_path):
    """The two validation scenes as rasters, far apart, with their labels."""
    directory = tmp_path / "data"
    shutil.copytree(SCENES / "val/labelTxt", directory / "labelTxt")
    (directory / "images").mkdir()
    for index, scene in enumerate((SCENE, OTHER_SCENE)):
        write_raster(directory / f"images/{scene.stem}.tif", read_image(scene), easting=500_000 + 9000 * index)
    return directory


def count_labels(directory):
    return {scene.name: len(scene.objects) for scene in read_dataset(directory).scenes}


def test_counts_and_ap_agree_across_formats_and_python(data, tmp_path):
    by_scene = rretina.Detector.load(ONNX).predict(data)
    expected_counts = {(name, key): count for name, scene in by_scene.items() for key, count in scene.counts().items()}
    expected_ap = rretina.evaluate(by_scene, data).map50
    objects_only = {name: scene[:] for name, scene in by_scene.items()}
    assert expected_ap > rretina.evaluate(objects_only, data).map50 + 0.001
    for output_format in WRITERS:
        result = rretina.predict(ONNX, data, out=tmp_path / "out", format=output_format)
        assert counts(result.path) == expected_counts
        assert result.counts.equals(pandas.read_csv(result.path / "counts.csv"))
        assert rretina.evaluate(result, data).map50 == pytest.approx(expected_ap, abs=1e-9), output_format
        if layers := [*result.path.glob("*.geojson"), *result.path.glob("*.gpkg")]:
            assert sum(pyogrio.read_info(path)["features"] for path in layers) == sum(expected_counts.values())


def test_evaluate_scores_visible_features_once_a_map_is_edited(data, tmp_path, caplog):
    path = rretina.predict(ONNX, data, tmp_path / "map", format="gpkg").path / "detections.gpkg"
    assert rretina.evaluate(path, data).map50 == rretina.evaluate(path.parent, data).map50
    pyogrio.write_dataframe(pyogrio.read_dataframe(path)[:2], path, layer="detections")
    assert sum(row["detections"] for row in rretina.evaluate(path.parent, data).classes.values()) == 2
    assert "was edited" in caplog.text
    (rretina.predict(ONNX, data, tmp_path / "table", format="csv").path / "detections.csv").write_text("edited")
    with pytest.raises(UserError, match=r"detections\.csv was edited"):
        rretina.evaluate(tmp_path / "table", data)


def test_geopackage_records_model_and_thresholds(data, tmp_path):
    settings = {"predict.class_scores": {"ship": 0.25}}
    result = rretina.predict(ONNX, data, tmp_path / "map", format="gpkg", classes="ship,plane", settings=settings)
    metadata = pyogrio.read_info(result.path / "detections.gpkg")["layer_metadata"]
    assert json.loads(metadata["thresholds"]) == result.thresholds == {"plane": 0.3, "ship": 0.25}
    assert metadata["model"] == "model" and len(metadata["model_digest"]) == 32


@pytest.mark.parametrize("output_format", ["dota", "geojson", "gpkg", "yolo", "coco", "label-studio"])
def test_append_gives_results_of_one_run_after_first_image_is_deleted(data, tmp_path, output_format):
    first, second = sorted((data / "images").iterdir())
    options = {"format": output_format, "draw": not WRITERS[output_format].is_dataset}
    expected = rretina.predict(ONNX, data, tmp_path / "whole", **options)
    before = files(rretina.predict(ONNX, first, tmp_path / "out", **options).path)
    first.unlink()
    with pytest.raises(UserError, match="--overwrite"):
        rretina.predict(ONNX, second, tmp_path / "out", **options)
    with pytest.raises(UserError, match="differ in thresholds"):
        rretina.predict(ONNX, second, tmp_path / "out", append=True, score=0.5)
    assert files(tmp_path / "out") == before
    for _ in range(2):
        result = rretina.predict(ONNX, second, tmp_path / "out", append=True, draw=options["draw"])
        assert result.counts.equals(expected.counts)
    if output_format == "gpkg":  # It holds the time of writing.
        assert pyogrio.read_dataframe(result.path / "detections.gpkg").equals(
            pyogrio.read_dataframe(expected.path / "detections.gpkg")
        )
    else:
        assert files(result.path) == files(expected.path)


def test_predict_tells_a_moved_image_from_another_of_the_same_name(tmp_path):
    for day, scene in ("monday", SCENE), ("tuesday", OTHER_SCENE):
        (tmp_path / day).mkdir()
        shutil.copy(scene, tmp_path / day / "ortho.jpg")
    before = files(rretina.predict(ONNX, tmp_path / "monday", tmp_path / "out").path)
    for append in False, True:
        with pytest.raises(UserError, match="monday"):
            rretina.predict(ONNX, tmp_path / "tuesday", tmp_path / "out", append=append)
    assert (
        files(rretina.predict(ONNX, (tmp_path / "monday").rename(tmp_path / "moved"), tmp_path / "out").path) == before
    )
    assert files(rretina.predict(ONNX, tmp_path / "tuesday", tmp_path / "out", overwrite=True).path) != before


@pytest.mark.parametrize("overwrite", [False, True])
def test_failed_run_leaves_earlier_results_whole(data, tmp_path, overwrite):
    before = files(rretina.predict(ONNX, data, tmp_path / "map", format="gpkg", draw=True).path)
    with pytest.raises(UserError):
        rretina.predict(ONNX, SCENE, tmp_path / "map", format="gpkg", overwrite=overwrite)
    if not overwrite:
        with pytest.raises(UserError, match="1 of 3 images failed"):
            rretina.predict(ONNX, [data, SCENES / "train/images/s0.jpg"], tmp_path / "map", format="geojson")
    (data / "images/s5.tif").write_text("damaged")
    with pytest.raises(UserError, match=r"1 of 2 images failed.*stay as they were"):
        rretina.predict(ONNX, data, tmp_path / "map", format="gpkg", score=0.5, overwrite=overwrite)
    assert files(tmp_path / "map") == before


@pytest.mark.parametrize("output_format", ["yolo", "label-studio"])
def test_last_copy_of_image_is_kept_when_its_path_holds_another_image(data, tmp_path, output_format):
    """Label Studio's copy is converted to a PNG."""
    image = data / "images/s4.tif"
    before = files(rretina.predict(ONNX, image, tmp_path / "out", format=output_format).path)
    shutil.copy(data / "images/s5.tif", image)
    with pytest.raises(UserError, match="last copy"):
        rretina.predict(ONNX, image, tmp_path / "out", format=output_format)
    assert files(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("output_format", "name"),
    [("dota-labels", "prelabels"), ("labelme", "images/new"), ("geojson", "."), ("gpkg", "map"), ("json", ".")],
)
def test_output_inside_dataset_is_neither_input_nor_ground_truth(data, tmp_path, output_format, name):
    expected = count_labels(data)
    rretina.predict(ONNX, data, data / name, format=output_format, draw=not WRITERS[output_format].is_dataset)
    rretina.check(data, json=data / "check.json", draw=data / "images/samples.png")
    for path in (data / name).glob("labelTxt/*") if name == "prelabels" else ():
        path.write_text(path.read_text() + "\n")
    assert count_labels(data) == expected and not read_dataset(data).unlabelled
    assert set(rretina.Detector.load(ONNX).predict(data)) == set(expected)


def test_corrected_prelabels_are_read_from_a_directory_of_batches(data, tmp_path):
    for image in (data / "images").iterdir():
        rretina.predict(ONNX, image, tmp_path / "batches" / image.stem, format="dota-labels")
    (tmp_path / "batches/s4/labelTxt/s4.txt").write_text("10 10 40 10 40 20 10 20 ship 0\n")
    assert count_labels(tmp_path / "batches") == {"s4": 1}


def test_corrected_prelabels_are_read_beside_other_images_of_the_same_names(data, tmp_path):
    image = write_raster(tmp_path / "s4.tif", read_image(OTHER_SCENE))
    rretina.predict(ONNX, image, data / "batch", format="dota-labels")
    (data / "batch/counts.csv").write_text("no correction")
    assert len(count_labels(data)) == 2
    (data / "batch/labelTxt/s4.txt").write_text("10 10 40 10 40 20 10 20 ship 0\n")
    assert len(count_labels(data)) == 3


def test_labels_flag_reads_predictions_only_where_it_names_no_other_labels(data):
    expected = rretina.check(data).to_json()["objects"]
    rretina.predict(ONNX, data, data / "labelTxt/out")
    count = rretina.predict(ONNX, data, data / "maps/may", format="geojson").counts["count"].sum()
    for name, object_count in ("labelTxt", expected), ("maps", count), ("maps/may", count):
        report = rretina.check(data, settings={"data.labels": str(data / name)})
        assert not report.errors and report.to_json()["objects"] == object_count


def test_converted_and_cropped_copies_are_input_only_without_their_sources(data, tmp_path):
    expected = count_labels(data)
    rretina.convert(data / "labelTxt", data / "converted", to="dota")
    rretina.crop(data / "images", data / "tiles")
    for directory in data, shutil.copytree(data, tmp_path / "copy"):
        assert count_labels(directory) == expected and not read_dataset(directory).unlabelled
        assert set(rretina.Detector.load(ONNX).predict(directory)) == set(expected)
    for name in "images", "labelTxt":
        shutil.rmtree(data / name)
    assert count_labels(data) == expected and len(read_dataset(data).unlabelled) == 2


def test_append_recognizes_a_raster_that_a_gis_has_shown(data, tmp_path):
    expected = rretina.predict(ONNX, data, tmp_path / "out", format="csv").counts
    (data / "images/s4.tif.aux.xml").write_text("<PAMDataset/>")
    assert rretina.predict(ONNX, data, tmp_path / "out", append=True).counts.equals(expected)


def test_append_refuses_results_without_their_database(data, tmp_path):
    before = files(rretina.predict(ONNX, data / "images/s4.tif", tmp_path / "out", format="csv").path)
    (tmp_path / "out/.rretina.sqlite").unlink()
    with pytest.raises(UserError, match="has lost"):
        rretina.predict(ONNX, data / "images/s5.tif", tmp_path / "out", append=True)
    assert files(tmp_path / "out") == before


def test_check_does_not_warn_of_its_own_report(data):
    assert rretina.check(data, json=data / "check.json").warnings == rretina.check(data).warnings


def test_evaluate_does_not_warn_of_predictions_that_merge_overwrote(data, tmp_path, caplog):
    rretina.predict(ONNX, data, tmp_path / "out")
    rretina.merge(RELEASED / "tile_results", tmp_path / "out", overwrite=True)
    assert read_detections(tmp_path / "out") and "has not finished" not in caplog.text


def test_merge_and_evaluate_do_not_replace_results_of_predict(data, tmp_path):
    before = files(rretina.predict(ONNX, data, tmp_path / "out", format="json").path)
    with pytest.raises(UserError, match="results of `rretina predict`"):
        rretina.merge(RELEASED / "tile_results", tmp_path / "out")
    with pytest.raises(UserError, match="not an earlier output"):
        rretina.evaluate(RELEASED / "results", data, json=tmp_path / "out/detections.json")
    assert files(tmp_path / "out") == before


def test_unfinished_state_passes_through_merge_to_evaluate(tmp_path):
    tile_results = shutil.copytree(RELEASED / "tile_results", tmp_path / "tile_results")
    journal = tile_results / ".rretina-results"
    journal.write_text(journal.read_text().replace('{"finished": true}\n', ""))
    merged = rretina.merge(tile_results, tmp_path / "merged")
    assert read_detections(tmp_path / "merged")
    for detections in merged, tmp_path / "merged", tmp_path / "merged/Task1_ship.txt":
        with pytest.raises(UserError, match="has not finished"):
            rretina.evaluate(detections, SCENES, split="val")
    assert main(["merge", str(RELEASED / "tile_results"), str(tmp_path / "merged")]) == 0
    assert rretina.evaluate(tmp_path / "merged", SCENES, split="val").map50 > 0
