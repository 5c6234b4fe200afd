import shutil

import numpy as np
import pytest

import rretina
from rretina import Config, UserError
from rretina.cli import main
from rretina.geometry import iou
from tests.inference.onnx_helpers import ONNX_RUNTIMES, RELEASED, SCENES, detector
from tests.samples import dota_folder, write

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
from rretina.api._int8 import select_scenes  # noqa: E402
from rretina.inference.export.quantize import round_kernel  # noqa: E402

RUN = RELEASED / "run"


@pytest.fixture(scope="module")
def int8(tmp_path_factory):
    return rretina.export(RUN, tmp_path_factory.mktemp("int8") / "model.onnx", int8=RELEASED / "scenes")


def test_the_reported_scores_are_those_of_the_file_on_the_val_split(int8):
    for model, reported in (RUN, int8.float_scores), (int8, int8.int8_scores):
        scores = rretina.evaluate(detector(model).predict(SCENES[0].parent), RELEASED / "scenes", split="val")
        assert reported.map50_95 == pytest.approx(scores.map50_95, abs=1e-3)
    assert int8.int8_scores.map50 > int8.float_scores.map50 - 0.05 > 0.5


def test_all_but_the_output_layers_have_7_bit_weights(int8):
    graph = onnx.load(int8).graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    dequantized = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    kernels = {node.input[1] for node in graph.node if node.op_type == "Conv"}
    assert len(kernels - set(dequantized)) == 2 < len(kernels)
    for name in kernels & set(dequantized):
        assert constants[dequantized[name]].dtype == np.int8 and np.abs(constants[dequantized[name]]).max() == 64


@pytest.mark.parametrize("runtime", ONNX_RUNTIMES)
def test_confident_boxes_survive_in_each_runtime(int8, runtime):
    expected, found = detector(RUN).predict(SCENES[0], score=0.6), detector(int8, runtime).predict(SCENES[0], score=0.5)
    assert len(expected) > 5 and np.median(iou(expected.boxes, found.boxes).max(axis=1)) > 0.9


def test_rounding_errors_cancel_on_a_smooth_input():
    kernel = np.random.default_rng(0).normal(size=(32, 16, 3, 3)).astype(np.float32)
    kernel[0] = 0
    step = np.abs(kernel).max(axis=(1, 2, 3), keepdims=True).clip(1e-9) / 64
    exact, rounded = kernel / step, round_kernel(kernel) / step
    np.testing.assert_allclose(rounded, rounded.round(), atol=1e-4)
    assert np.abs(rounded - exact).max() < 1 and np.abs((rounded - exact).sum(axis=(1, 2, 3))).max() < 0.501
    assert (rounded - exact).sum(axis=(2, 3)).std() < 0.6 * (exact.round() - exact).sum(axis=(2, 3)).std()


def chosen_names(root):
    config = Config(data={"classes": "ship"})
    calibration, scored = select_scenes(root, config, config.data)
    return {scene.name for scene in calibration}, {scene.name for scene in scored.scenes}


def test_the_val_split_is_scored_and_never_calibrates(tmp_path):
    assert chosen_names(dota_folder(tmp_path, {"train": 2, "val": 2})) == ({"train0", "train1"}, {"val0", "val1"})


def test_without_splits_the_tiles_of_a_scene_stay_together(tmp_path):
    label = (dota_folder(tmp_path / "one", {"train": 1}) / "train/labelTxt/train0.txt").read_text()
    names = [f"P{scene}__1__{x}___0" for scene in range(4) for x in (0, 600)]
    write(tmp_path / "tiles", {f"images/{name}.png": (96, 64) for name in names})
    write(tmp_path / "tiles", {f"labelTxt/{name}.txt": label for name in names})
    calibration, scored = chosen_names(tmp_path / "tiles")
    assert calibration | scored == set(names) and len(scored) == 4
    assert not {name[:2] for name in calibration} & {name[:2] for name in scored}


def test_images_without_labels_calibrate_with_a_warning(tmp_path, capsys):
    shutil.copytree(SCENES[0].parent, tmp_path / "pictures")
    assert main(["export", str(RUN), str(tmp_path / "m"), "--int8", str(tmp_path / "pictures")]) == 0
    assert "is not measured" in capsys.readouterr().err
    assert len(detector(tmp_path / "m").predict(SCENES[0], score=0.5)) > 5


def test_a_folder_without_images_is_refused(tmp_path):
    with pytest.raises(UserError, match="needs images"):
        rretina.export(RUN, tmp_path / "m.onnx", int8=write(tmp_path / "data", {"a.txt": ""}))
