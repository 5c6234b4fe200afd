"""What commit 99d236a stored opens whole. make_99d236a.py says how the files were made."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import rretina
from rretina.cli import main
from tests.predicting import files

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("released", ["99d236a"], indirect=True)]
pytest.importorskip("rasterio")

FORMATS = ["dota", "json", "geojson", "gpkg", "csv", "dota-labels", "yolo", "coco", "labelme", "cvat", "label-studio"]


def read_json(path):
    return json.loads(Path(path).read_text())


def read_last_metrics(run):
    return json.loads(Path(run, "metrics.jsonl").read_text().splitlines()[-1])


def run_predict(*arguments):
    return main(["predict", "raw.onnx", "scenes/val/images", *arguments])


@pytest.mark.parametrize(
    ("model", "output", "tolerance"), [("run", "json", 1e-4), ("raw.onnx", "json", 1e-4), ("int8.onnx", "int8", 0.1)]
)
def test_detector_reproduces_stored_boxes_and_headings(released, model, output, tolerance):
    """The int8 kernels round differently on each CPU."""
    detector = rretina.Detector.load(model)
    for scene in read_json(f"outputs/{output}/detections.json")["scenes"]:
        expected = [row for row in scene["detections"] if row["score"] > 0.5]
        detections = detector.predict(f"scenes/val/images/{scene['name']}.tif", score=0.3).candidates
        assert len(expected) >= 8
        for row in expected:
            errors = np.abs(detections.polygons - row["polygon"]).max(axis=(1, 2))
            match = detections[
                int(np.where(detections.labels == ("dead", "live").index(row["class"]), errors, 99).argmin())
            ]
            np.testing.assert_allclose(match.polygons[0], row["polygon"], atol=max(0.02, 30 * tolerance))
            assert match.scores[0] == pytest.approx(row["score"], abs=tolerance)
            assert math.isnan(match.headings[0]) == (row["class"] == "dead")


def test_train_resumes_stopped_muon_run(released, rretina_command):
    stored = read_json("command.json")
    result = rretina_command(*stored["command"].split(), "--steps", stored["resumed"]["step"])
    assert "resuming at step 600" in result.stdout
    resumed = read_last_metrics("run")
    assert {key: resumed[key] for key in stored["resumed"]} == pytest.approx(stored["resumed"], rel=0.01)


def test_crop_and_train_accept_stored_tiles(released, rretina_command):
    flags = "--size", 128, "--overlap", 64, "--bands", 1, 2, 4, "--set", "data.value_range=0,4080"
    assert "2 scenes already cut" in rretina_command("crop", "scenes/val", "tiles", *flags).stdout
    settings = {"data.classes": None, "data.val_split": "none", "data.tile_size": 128, "data.tile_overlap": 64}
    run = rretina.train(
        "demo", "tiles", "new", steps=1, settings=settings | {"data.bands": (1, 2, 4), "data.value_range": (0, 4080)}
    )
    assert run.metrics[-1]["positives"] > 0


def test_crop_updates_stored_labels_and_preserves_edit(released):
    edited, untouched = sorted(Path("tiles/labelTxt").iterdir())[:2]
    edited.write_text("")
    settings = {"data.value_range": (0, 4080), "data.rename": {"live": "green"}}
    rretina.crop("scenes/val", "tiles", size=128, overlap=64, bands=(1, 2, 4), settings=settings)
    assert edited.read_text() == "" and "green" in untouched.read_text()


@pytest.mark.parametrize("output_format", ["dota", "json", "geojson", "gpkg"])
def test_evaluate_gives_stored_scores(released, output_format):
    expected, scores = read_json("evaluation.json"), rretina.evaluate(f"outputs/{output_format}", "scenes", split="val")
    assert expected["map50"] > 0.9
    for name, stored in expected["classes"].items():
        for key in {"ap50", "ap75", "heading_accuracy"} & set(stored):
            assert scores.classes[name][key] == pytest.approx(stored[key], abs=1e-6), (name, key)


@pytest.mark.parametrize("output_format", FORMATS[5:])
def test_check_reads_stored_prelabels(released, output_format):
    assert main(["check", f"outputs/{output_format}", "--json", "check.json"]) == 0
    assert read_json("check.json")["objects"] == 18


@pytest.mark.parametrize("output_format", FORMATS)
def test_predict_replaces_stored_output_and_preserves_edit(released, output_format):
    journal = Path("outputs", output_format, ".rretina-results")
    journal.write_text(journal.read_text().replace("/moved", str(released)))  # A last copy would not be replaced.
    edited = Path("outputs", output_format, "counts.csv")
    original = edited.read_bytes()
    edited.write_bytes(original + b"val0,dead,99\n")
    arguments = "--out", f"outputs/{output_format}", "--format", output_format
    assert run_predict(*arguments) == 2
    assert edited.read_bytes().endswith(b"99\n")
    edited.write_bytes(original)
    assert run_predict(*arguments) == 0
    assert edited.read_bytes() == original


@pytest.mark.parametrize("output_format", FORMATS)
def test_predict_preserves_stored_results_of_other_scenes(released, output_format):
    directory = Path("outputs", output_format)
    before = files(directory)
    for flags in [], ["--append"]:
        assert (
            main(["predict", "raw.onnx", "wide.tif", "--out", str(directory), "--format", output_format, *flags]) == 2
        )
    assert files(directory) == before


def test_predict_completes_stopped_output(released):
    assert "val1" in Path("outputs/stopped/Task1_live.txt").read_text()
    assert main(["evaluate", "outputs/stopped", "scenes", "--split", "val"]) == 2
    assert run_predict("wide.tif", "--out", "outputs/stopped") == 0
    assert run_predict("wide.tif", "--out", "fresh") == 0
    for name in "Task1_live.txt", "Task1_dead.txt", "counts.csv":
        assert Path("outputs/stopped", name).read_bytes() == Path("fresh", name).read_bytes()
    assert "wide" in Path("fresh/counts.csv").read_text()
