import json
import subprocess
import sys

import numpy as np
import pytest

from rretina import Detector
from rretina.cli import main
from rretina.datasets.synthetic import CLASSES, generate_scene
from rretina.geometry import iou
from rretina.model.store import save_model
from tests.samples import network_weights, read_image

pytestmark = pytest.mark.slow

CLEAN_PROCESS = """
import json, sys
import numpy as np
kind, model, tiles = sys.argv[1:]
sys.modules["rretina"] = None  # Importing it now fails.
if kind == "onnx":
    sys.modules["tensorflow"] = None
    import onnxruntime
    session = onnxruntime.InferenceSession(model)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["rretina"])["classes"]
    names = ["boxes", "scores", "labels"]
    detect = lambda tile: dict(zip(names, session.run(names, {"tile": tile})))
else:
    import tensorflow as tf
    loaded = tf.saved_model.load(model)
    classes = json.load(open(model + "/rretina.json"))["classes"]
    detect = lambda tile: loaded.signatures["serving_default"](tile=tile)
found = [{name: np.asarray(value).tolist() for name, value in detect(tile[None]).items()} for tile in np.load(tiles)]
print(json.dumps([classes, found]))
"""


@pytest.fixture(scope="module")
def detector(trained_run):
    return Detector.load(trained_run)


@pytest.fixture(scope="module")
def tiles(detector, generated_data):
    size = detector.config.data.tile_size
    scenes = [read_image(path) for path in sorted((generated_data / "val/images").iterdir())[:2]]
    scenes.append(generate_scene(np.random.default_rng(0), empty=True)[0])
    return [scene[at : at + size, at : at + size] for scene in scenes for at in (0, 130, 260)]


@pytest.fixture(scope="module")
def model_folder(detector, tiles, tmp_path_factory):
    """The trained model, with a threshold that leaves one tile with no candidate at all."""
    score = min(found.scores[0] for found in detector.predict(tiles, score=0)) + 0.001
    folder = tmp_path_factory.mktemp("model")
    save_model(
        folder, detector.config.updated({"predict.score": float(score)}), network_weights(detector.runtime.network)
    )
    return folder


@pytest.mark.parametrize("kind", ["savedmodel", "onnx"])
def test_an_export_equals_the_detector_without_rretina(kind, model_folder, tiles, tmp_path):
    if kind == "onnx":
        pytest.importorskip("tf2onnx")
    else:  # An earlier export, with a user's file beside it.
        (tmp_path / "out").mkdir()
        for name in "rretina.json", "saved_model.pb", "notes.txt":
            (tmp_path / "out" / name).write_text("older")
    assert main(["export", str(model_folder), str(tmp_path / "out"), "--format", kind, "--overwrite"]) == 0
    assert kind == "onnx" or (tmp_path / "out/notes.txt").read_text() == "older"

    np.save(tmp_path / "tiles.npy", tiles)
    command = [sys.executable, "-c", CLEAN_PROCESS, kind, "out", "tiles.npy"]
    child = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    classes, exported = json.loads(child.stdout)

    expected = [objects.candidates for objects in Detector.load(model_folder).predict(tiles)]
    counts = [len(found) for found in expected]
    assert tuple(classes) == CLASSES and sum(counts) > 20 and min(counts) == 0
    assert [len(theirs["scores"]) for theirs in exported] == counts
    for theirs, ours in zip(exported, expected, strict=True):
        np.testing.assert_allclose(theirs["scores"], ours.scores, atol=1e-4)
        for box, label in zip(theirs["boxes"], theirs["labels"], strict=True):  # Nearly equal scores may swap places.
            assert iou([box], ours.boxes[ours.labels == label]).max() > 0.999
