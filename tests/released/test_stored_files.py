"""What the first release stored opens whole. make_v1.py says how the files were made."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

import rretina

pytestmark = pytest.mark.slow


def read(path):
    return json.loads(Path(path).read_text())


def last_metrics(run):
    return json.loads(Path(run, "metrics.jsonl").read_text().splitlines()[-1])


def assert_holds(found, expected):
    """Later releases may add keys."""
    for key, value in expected.items():
        if isinstance(value, dict):
            assert_holds(found[key], value)
        else:
            assert found[key] == (pytest.approx(value, abs=1e-9) if isinstance(value, float) else value), key


def test_the_model_predicts_the_same_boxes(released):
    detector, scenes = rretina.Detector.load("run"), read("results/detections.json")["scenes"]
    assert sum(len(scene["detections"]) for scene in scenes) > 10
    for scene in scenes:
        found = detector.predict(f"scenes/val/images/{scene['name']}.jpg", score=0.2).candidates
        expected = {key: [row[key] for row in scene["detections"]] for key in ("class", "score", "polygon", "box")}
        assert [found.class_names[label] for label in found.labels] == expected["class"]
        np.testing.assert_allclose(found.scores, expected["score"], atol=1e-4)
        np.testing.assert_allclose(found.polygons, expected["polygon"], atol=0.02)
        np.testing.assert_allclose(found.boxes[:, :4], np.array(expected["box"])[:, :4], atol=0.02)


def test_the_stopped_run_resumes_with_the_same_command(released, rretina_command):
    stored = read("command.json")
    result = rretina_command(*stored["command"].split(), "--steps", stored["resumed"]["step"])
    assert "resuming at step 900" in result.stdout
    resumed = last_metrics("run")
    assert {key: resumed[key] for key in stored["resumed"]} == pytest.approx(stored["resumed"], rel=0.01)


def test_the_tiles_train_as_their_scenes_do(released, rretina_command):
    words = read("command.json")["command"].replace("--data scenes --out run", "--data tiles --out new").split()
    result = rretina_command(*words, "--steps", 1, "--val-split", "val")
    assert "16 tiles of 4 scenes" in result.stdout and math.isfinite(last_metrics("new")["loss"])
    assert read("new/evaluation.json")["scenes"] == 2


def test_cropping_again_finds_nothing_to_do(released, rretina_command):
    words = "crop", "scenes", "tiles", "--size", 256, "--overlap", 96, "--format", "jpeg"
    result = rretina_command(*words)
    assert "16 tiles of 4 scenes (4 scenes already cut)" in result.stdout and not result.stderr


def test_the_results_get_the_same_scores(released, rretina_command):
    rretina_command("evaluate", "results", "scenes", "--split", "val", "--json", "today.json")
    assert read("evaluation.json")["map50"] > 0.1
    assert_holds(read("today.json"), read("evaluation.json"))


def test_the_results_of_tiles_merge_into_those_of_whole_scenes(released, rretina_command):
    rretina_command("merge", "tile_results", "merged")
    rretina_command("evaluate", "merged", "scenes", "--split", "val", "--json", "today.json")
    assert read("today.json")["map50"] == pytest.approx(read("evaluation.json")["map50"], abs=0.1)


def test_the_stopped_run_resumes_as_stored_after_its_recipe_is_retuned(released, rretina_command):
    package = Path(rretina.__file__).parent
    shutil.copytree(package, "later/rretina", ignore=shutil.ignore_patterns("__pycache__"))
    recipe = Path(shutil.copytree(package.parent / "cfgs", "later/cfgs"), "demo.py")
    recipe.write_text(recipe.read_text() + 'config = config.updated({"train.learning_rate": 1.0, "data.scales": 2})\n')
    stored = read("command.json")
    words = *stored["command"].split(), "--steps", stored["resumed"]["step"]
    result = rretina_command(*words, env={"PYTHONPATH": str(released / "later")})
    assert "resumes with its stored settings" in result.stderr and "learning_rate=0.003, not 1.0" in result.stderr
    assert last_metrics("run")["loss"] == pytest.approx(stored["resumed"]["loss"], rel=0.01)
