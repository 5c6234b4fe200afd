import ctypes.util
import json
import sys

import pytest
import tensorflow as tf

from rretina.evaluation.counting import fit_thresholds
from rretina.model.store import read_config

pytestmark = pytest.mark.slow


def test_without_data_it_names_the_folders_and_leaves_nothing(rretina_command, tmp_path):
    result = rretina_command(
        "train", "--cfg", "res50_dota", status=2, cwd=tmp_path, env={"RRETINA_BACKEND": "portable"}
    )
    assert str(tmp_path / "data" / "DOTA" / "train" / "labelTxt") in result.stderr
    assert "Traceback" not in result.stderr and "Geometry: portable (" in result.stdout
    assert not list(tmp_path.iterdir())


def test_a_gpu_that_is_not_usable_is_an_error_with_its_cause(rretina_command):
    result = rretina_command("train", "--cfg", "demo", "--gpus", "0", status=2, env={"CUDA_VISIBLE_DEVICES": "-1"})
    has_driver = ctypes.util.find_library("cuda") is not None
    cause = "The GPUs are hidden: CUDA_VISIBLE_DEVICES='-1'" if has_driver else "There is no NVIDIA driver"
    if not tf.test.is_built_with_cuda():
        cause = (
            "TensorFlow for macOS has no CUDA" if sys.platform == "darwin" else "This TensorFlow is a CPU-only build"
        )
    assert result.stderr.startswith(f"error: --gpus asks for a GPU, but none is usable. {cause}")


def test_the_demo_recipe_learns(trained_run):
    assert json.loads((trained_run / "evaluation.json").read_text())["classes"]["plane"]["ap50"] > 0.5


@pytest.mark.parametrize("name", ["scenes", "ABOUT.txt", "report.html"])
def test_the_demo_leaves_other_peoples_files_alone(rretina_command, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert f"{name}, which the demo did not make" in rretina_command("demo", "--out", tmp_path, status=2).stderr
    assert (tmp_path / name).read_text() == "mine"


def test_the_models_store_the_thresholds_that_validation_found(trained_run):
    for folder in trained_run, trained_run / "best":
        expected = fit_thresholds(json.loads((folder / "evaluation.json").read_text()))
        assert "plane" in expected and read_config(folder).predict.class_scores == expected
