import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rretina
from rretina import Detections, UserError
from rretina.cli import main
from rretina.evaluation.counting import fit_thresholds
from rretina.geometry import boxes_to_polygons
from tests.predicting import ONNX, RUN, SCENES
from tests.samples import write

pytest.importorskip("onnxruntime")


def make_polygons(columns):
    return boxes_to_polygons(np.array([(50 * column + 25, 25, 30, 10, 0) for column in columns]).reshape(-1, 5))


def write_labels(directory, scenes):
    """Each scene is a list of (column, difficult flag)."""
    for name, rows in scenes.items():
        lines = [f"{' '.join(map(str, make_polygons([column]).flat))} ship {flag}\n" for column, flag in rows]
        write(directory, {f"labelTxt/{name}.txt": "".join(lines)})
    return directory


def make_detections(*rows):
    """Each row is (column, score, label)."""
    columns, scores, labels = map(np.array, zip(*rows, strict=True))
    return Detections(make_polygons(columns), scores, labels, ("ship", "plane"))


def test_evaluate_sums_absolute_count_errors_over_scenes(tmp_path):
    write_labels(tmp_path, {"over": [(0, 0), (1, 1)], "under": [(0, 0), (1, 0), (2, 0)], "undetected": [(0, 0)]})
    detections = {
        # Three ships count. The others match a difficult ship, score too low, or yield to a plane.
        "over": make_detections(
            (0, 0.9, 0), (5, 0.4, 0), (6, 0.5, 0), (1, 0.9, 0), (7, 0.2, 0), (8, 0.6, 0), (8, 0.7, 1)
        ),
        "under": make_detections((0, 0.1, 0), (1, 0.9, 0)),
    }
    classes = rretina.evaluate(detections, tmp_path).classes
    assert classes["ship"]["count_error"] == (2 + 2 + 1) / 5 and classes["plane"]["count_error"] is None
    assert rretina.evaluate(detections, tmp_path, count_difficult=True).classes["ship"]["count_error"] == 5 / 6
    objects = {name: scene.select_objects([0.8, 0.3]) for name, scene in detections.items()}
    assert rretina.evaluate(objects, tmp_path).classes["ship"]["count_error"] == (0 + 2 + 1) / 5


@pytest.mark.parametrize(("object_count", "expected"), [(3, 0.356), (20, 0.515), (2000, 0.726)])
def test_fit_thresholds_shrinks_toward_default_with_few_objects(tmp_path, object_count, expected):
    write_labels(tmp_path, {"a": [(column, 0) for column in range(object_count)]})
    rows = [(column, 0.73, 0) for column in range(object_count)]
    metrics = rretina.evaluate({"a": make_detections(*rows, (-1, 0.5, 0), (-2, 0.9, 1))}, tmp_path).to_json()
    assert fit_thresholds(metrics) == {"ship": pytest.approx(expected, abs=1e-3)}


@pytest.mark.parametrize("output_format", ["dota", "json", "csv"])
def test_evaluate_scores_model_like_its_results(tmp_path, output_format):
    settings = {"predict.class_scores": {"vehicle": 0.1, "plane": 0.9}}
    expected = rretina.evaluate(ONNX, SCENES, split="val", settings=settings)
    assert expected.map50 > 0.1 and expected.classes["plane"]["count_error"] == 1
    output = rretina.predict(ONNX, SCENES, tmp_path, split="val", format=output_format, settings=settings)
    for name, row in rretina.evaluate(output, SCENES, split="val").classes.items():
        assert row["count_error"] == expected.classes[name]["count_error"]


def test_evaluate_command_takes_run_directory(tmp_path, capsys):
    assert main(["evaluate", str(RUN), str(SCENES), "--split", "val", "--json", str(tmp_path / "a.json")]) == 0
    assert "F1 miscount" in capsys.readouterr().out
    expected = rretina.evaluate(rretina.Detector.load(RUN).predict(SCENES / "val/images"), SCENES, split="val")
    assert json.loads((tmp_path / "a.json").read_text())["classes"] == expected.classes


def test_calibrate_writes_same_weights_with_fitted_thresholds(tmp_path):
    settings = {"predict.class_scores": {"vehicle": 0.99, "plane": 0.99}}
    result = rretina.calibrate(RUN, SCENES, tmp_path / "new", settings=settings)
    assert result.scores.to_json()["scenes"] == 2
    assert result.scores.classes["vehicle"]["count_error"] < result.previous_scores.classes["vehicle"]["count_error"]
    assert Path(result, "weights.safetensors").read_bytes() == (RUN / "model/weights.safetensors").read_bytes()
    assert rretina.Detector.load(result).config.predict.class_scores == result.thresholds
    assert rretina.evaluate(result, SCENES, split="val").classes == result.scores.classes


def test_calibrate_never_replaces_a_model(tmp_path):
    model = shutil.copytree(RUN / "model", tmp_path / "model")
    with pytest.raises(UserError, match="--overwrite"):
        rretina.calibrate(RUN, SCENES, model)
    with pytest.raises(UserError, match="is an input"):
        rretina.calibrate(model, SCENES, model, overwrite=True)
    assert (model / "model.json").read_bytes() == (RUN / "model/model.json").read_bytes()


def test_calibrate_command_prints_setting_for_onnx_file(tmp_path, capsys):
    assert main(["calibrate", str(ONNX), str(SCENES), "--out", str(tmp_path / "new")]) == 2
    assert "is an ONNX file" in capsys.readouterr().err
    assert main(["calibrate", str(ONNX), str(SCENES)]) == 0
    setting = capsys.readouterr().out.split()[-1]
    key, _, value = setting.partition("=")
    thresholds = rretina.Detector.load(ONNX, settings={key: value}).config.predict.class_scores
    assert thresholds == rretina.calibrate(ONNX, SCENES).thresholds and len(set(thresholds.values())) > 1


def test_calibrate_refuses_labels_without_a_detected_class():
    renames = {name: f"other {name}" for name in ("plane", "ship", "vehicle", "tennis-court")}
    with pytest.raises(UserError, match=r"detects none of the objects.*--rename"):
        rretina.calibrate(ONNX, SCENES, settings={"data.rename": renames})
