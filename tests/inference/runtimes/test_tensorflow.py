import subprocess
import sys

import numpy as np
import pytest

from rretina import Detector, UserError
from rretina.inference.runtimes.tensorflow import TensorFlowRuntime
from rretina.results.read import read_detections
from tests.predicting import ONNX, RUN, SCENE, SCENES, predict
from tests.samples import read_image

# As `rretina predict`, on three logical CPUs, and it says where each part of a batch ran.
ON_THREE_DEVICES = """
import sys
from rretina.devices.startup import start_tensorflow
start_tensorflow(cpu_replicas=3)
from rretina.cli import main
from rretina.inference.runtimes.tensorflow import TensorFlowRuntime
run = TensorFlowRuntime.__call__
def report(self, *arguments):
    result = run(self, *arguments)
    sys.stdout.write(f"{next(iter(self._priors.values())).device}\\n")
    return result
TensorFlowRuntime.__call__ = report
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def runtime():
    return Detector.load(RUN).runtime


@pytest.fixture(scope="module")
def tiles(runtime):
    side, image = runtime.config.data.tile_size, read_image(SCENE)
    return np.stack([np.roll(image, 9 * shift, (0, 1))[:side, :side] for shift in range(8)])


def test_several_devices_give_the_detections_of_one(tmp_path):
    words = [str(SCENES), "--flip", "--set", "predict.batch_size=1", "--format", "json", "--out"]
    predict(*words, tmp_path / "one", model=RUN)
    command = [sys.executable, "-c", ON_THREE_DEVICES, "predict", RUN, *words, tmp_path / "three"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(f"device:CPU:{number}" in result.stdout for number in range(3))
    assert "on the 3 CPUs" in result.stdout + result.stderr
    assert sum(map(len, read_detections(tmp_path / "one").values())) > 20
    assert (tmp_path / "three/detections.json").read_bytes() == (tmp_path / "one/detections.json").read_bytes()


def test_static_shapes_change_nothing_and_need_few_graphs(runtime, tiles):
    static = TensorFlowRuntime(runtime.network, runtime.config.updated({"predict.batch_size": 8}), static=True)
    for count, score in (3, 0.05), (4, 0.1), (5, 0.05), (7, 0.2), (8, 0.05):
        for found, expected in zip(static(tiles[:count], score), runtime(tiles[:count], score), strict=True):
            assert len(expected.scores) or score > 0.05
            np.testing.assert_allclose(found.scores, expected.scores, atol=1e-5)
            np.testing.assert_allclose(np.sort(found.boxes, 0), np.sort(expected.boxes, 0), atol=1e-3)
    assert static._known_shape.experimental_get_tracing_count() == 2
    assert not static._any_shape.experimental_get_tracing_count()


def test_gpu_graphs_run_top_k_on_one_row(runtime, tiles):
    on_gpu = TensorFlowRuntime(runtime.network, runtime.config, static=True)
    for graph, batch in (on_gpu._known_shape, tiles[:4]), (on_gpu._any_shape, tiles[:4, :224, :224]):
        for actual, expected in zip(on_gpu(batch, 0.02), runtime(batch, 0.02), strict=True):
            assert len(expected.scores)
            np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-5)
        definition = graph._list_all_concrete_functions()[0].graph.as_graph_def(add_shapes=True)
        nodes = [*definition.node, *(node for body in definition.library.function for node in body.node_def)]
        assert [len(node.attr["_output_shapes"].list.shape[0].dim) for node in nodes if node.op == "TopKV2"] == [1]


def test_onnxruntime_preloads_cuda_libraries(monkeypatch):
    onnxruntime, calls = pytest.importorskip("onnxruntime"), []
    create_session = onnxruntime.InferenceSession

    def create_cpu_session(content, options, providers):
        calls.append(providers[0][0])
        return create_session(content, options, providers=providers[-1:])

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: calls.append("preload_dlls"))
    monkeypatch.setattr(onnxruntime, "InferenceSession", create_cpu_session)
    Detector.load(ONNX)
    assert calls == ["preload_dlls", "CUDAExecutionProvider"]


@pytest.mark.parametrize(("precision", "tolerance"), [("float16", 0.002), ("bfloat16", 0.02)])
def test_half_precision_follows_float32(runtime, tiles, precision, tolerance):
    half = Detector.load(RUN, settings={"predict.precision": precision}).runtime
    found, expected = (each(tiles[:1], 0.01)[0].scores[:50] for each in (half, runtime))
    assert 0 < np.abs(found - expected).max() < tolerance


def test_half_precision_is_refused_where_it_would_do_nothing():
    with pytest.raises(UserError, match=r"predict.precision is for the runtime tensorflow"):
        Detector.load(ONNX, settings={"predict.precision": "float16"})
