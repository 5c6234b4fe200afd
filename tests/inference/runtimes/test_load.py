import json
import os
import re
import shutil
import subprocess
import sys
from importlib import metadata

import numpy as np
import pytest

from rretina import UserError
from rretina.model.store import read_model, save_model
from tests.inference.onnx_helpers import ONNX_RUNTIMES, RELEASED, SCENES, assert_same_detections, detector

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

RUN, EXPORT = RELEASED / "run", RELEASED / "model.onnx"
# The packages of a plain install that requirements-predict.txt leaves out.
LEFT_OUT = {"tensorflow", "tensorboard", "setuptools", "huggingface_hub"}
WITHOUT_TENSORFLOW = """
import sys
from importlib.machinery import PathFinder
missing, find = ("tensorflow", "keras", "tensorboard", "huggingface_hub", "tf2onnx"), PathFinder.find_spec
PathFinder.find_spec = lambda name, *others: None if name in missing else find(name, *others)
from rretina.cli import main
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def expected():
    return detector(RUN).predict(SCENES[0]).candidates


def without_tensorflow(*words, status=0, env=None):
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, *map(str, words)]
    child = subprocess.run(command, capture_output=True, text=True, env=env)
    assert child.returncode == status, child.stdout + child.stderr
    return child


@pytest.mark.parametrize("runtime", ONNX_RUNTIMES)
@pytest.mark.parametrize("model", [EXPORT, RUN], ids=["released export", "run folder"])
def test_every_runtime_finds_what_tensorflow_finds(model, runtime, expected):
    assert_same_detections(detector(model, runtime).predict(SCENES[0]), expected)


@pytest.mark.parametrize("runtime", ONNX_RUNTIMES)
def test_the_command_needs_no_tensorflow_and_leaves_no_telemetry(runtime, expected, tmp_path):
    pytest.importorskip(runtime)
    home = tmp_path / "home"
    home.mkdir()
    # Each library stores an identifier under the home folder when its telemetry is on.
    env = {key: value for key, value in os.environ.items() if not re.search("TELEMETRY|^CI$|^XDG_", key)}
    flags = "--out", tmp_path / "out", "--format", "json", "--runtime", runtime
    without_tensorflow("predict", EXPORT, SCENES[0], *flags, env=env | {"HOME": str(home)})
    (scene,) = json.loads((tmp_path / "out/detections.json").read_text())["scenes"]
    np.testing.assert_allclose([found["score"] for found in scene["detections"]], expected.scores, atol=1e-3)
    assert not [path for path in home.rglob("*") if re.search("intel|microsoft|onnx", path.name.lower())]


def test_a_folder_is_converted_once_and_again_when_it_changes(tmp_path):
    config, weights = read_model(RUN)
    save_model(tmp_path / "model", config, weights)
    before = detector(tmp_path / "model", "onnxruntime").predict(SCENES[0])
    command = "predict", tmp_path / "model", SCENES[0], "--out", tmp_path / "out", "--runtime", "onnxruntime"
    without_tensorflow(*command)

    bias = "head.classes.output.bias"
    save_model(tmp_path / "model", config, weights | {bias: weights[bias] - 1})
    assert "needs TensorFlow" in without_tensorflow(*command, status=2).stderr
    assert detector(tmp_path / "model", "onnxruntime").predict(SCENES[0]).scores[0] < before.scores[0] - 0.01


def test_doctor_accepts_an_install_without_tensorflow():
    assert "predict takes ONNX files" in without_tensorflow("doctor").stdout


def test_the_requirements_without_tensorflow_follow_the_projects():
    tomllib = pytest.importorskip("tomllib")
    root = RELEASED.parents[2]
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["onnx"]]
    listed = [line for line in (root / "requirements-predict.txt").read_text().splitlines() if line[0] != "#"]
    assert set(listed) == {line for line in wanted if re.match(r"[\w-]+", line)[0] not in LEFT_OUT | {"tf2onnx"}}


def test_settings_reach_an_export_with_nms_inside():
    settings = {"predict.nms_iou": "0.6", "predict.merge_iou": 0.6, "data.tile_overlap": 32}
    found, wanted = (detector(model, settings=settings).predict(SCENES[0]) for model in (EXPORT, RUN))
    assert_same_detections(found, wanted)


def test_a_threshold_below_the_exports_own_is_not_silently_raised(caplog):
    detector(EXPORT).predict(SCENES[0], score=0.01)
    assert sum("no box that scores below 0.05" in message for message in caplog.messages) == 1


def test_the_folder_that_an_export_was_written_into_stands_for_it(tmp_path, expected):
    shutil.copy(EXPORT, tmp_path)
    assert_same_detections(detector(tmp_path).predict(SCENES[0]), expected)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (EXPORT, {"runtime": "tensorflow"}, "TensorFlow cannot run"),
        (RUN, {"runtime": "tensorrt"}, "must be one of"),
        (RUN, {"settings": {"anchors.size": 8}}, "anchors.size cannot be changed"),
        (RUN, {"settings": {"predict.scor": 0.5}}, "Did you mean"),
        (EXPORT, {"settings": {"data.tile_size": 512}}, "tiles of 256 px only"),
        (EXPORT, {"settings": {"predict.candidates": 5000}}, "built into this export"),
        (EXPORT, {"gpus": [0], "runtime": "openvino"}, "OpenVINO on the CPU"),
        ("missing.onnx", {}, "Cannot read missing.onnx"),
        ("yolo11n-obb.pt", {}, "yolo export"),
        (SCENES[0], {}, "is not an ONNX model"),
    ],
)
def test_a_wrong_request_names_its_cause(model, options, message):
    with pytest.raises(UserError, match=message):
        detector(model, **options)


def test_a_gpu_that_onnxruntime_lacks_is_an_error():
    if metadata.packages_distributions().get("onnxruntime") != ["onnxruntime"]:
        pytest.skip("this onnxruntime may have a GPU provider")
    with pytest.raises(UserError, match="onnxruntime-gpu"):
        detector(EXPORT, gpus=[0])
