import contextlib
import json

import numpy as np
import pytest

from rretina import UserError
from tests.inference.onnx_helpers import ONNX_RUNTIMES, RELEASED, detector

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")


@pytest.fixture
def model():
    return onnx.load(RELEASED / "model.onnx")


def load(model, folder, runtime=None):
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return detector(folder / "m.onnx", runtime)


def external_tensor():
    tensor = onnx.TensorProto(name="outside", data_type=onnx.TensorProto.UINT8, dims=[4], data_location="EXTERNAL")
    tensor.external_data.add(key="location", value="notes.txt")
    return tensor


def loop_body(model):
    return next(node for node in model.graph.node if node.op_type == "Loop").attribute[0].g


def constant_node():
    return onnx.helper.make_node("Constant", [], ["outside"], value=external_tensor())


@pytest.mark.parametrize(
    "hide",
    [
        lambda model: model.graph.initializer.append(external_tensor()),
        lambda model: model.graph.sparse_initializer.add(values=external_tensor()),
        lambda model: loop_body(model).node.append(constant_node()),
        lambda model: model.functions.add(name="f", node=[constant_node()]),
    ],
    ids=["initializer", "sparse", "subgraph", "function"],
)
def test_a_model_cannot_ask_for_another_file(model, tmp_path, hide):
    (tmp_path / "notes.txt").write_text("mine")
    hide(model)
    with pytest.raises(UserError, match="keeps weights in other files"):
        load(model, tmp_path)


def test_ops_that_load_code_are_refused(model, tmp_path):
    loop_body(model).node.append(onnx.helper.make_node("EPContext", [], ["x"], domain="com.microsoft"))
    with pytest.raises(UserError, match=r"'EPContext' from 'com\.microsoft'"):
        load(model, tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("{", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("[1]", "not a JSON object"),
        ({"format_version": 2}, "format version is 2"),
        ({"classes": None}, "has no classes"),
        ({"classes": [1, {}]}, "data.classes"),
        ({"tile_size": 10**9}, "over the limit|data.tile_size"),
        ({"tile_size": 512}, r"metadata says uint8 \[1, 512, 512, 3\]"),
        ({"scales": [1e9]}, "Scales are"),
        ({"score": float("nan")}, "predict.score"),
        ({"pad_colour": [300, 0, 0]}, "pad_value"),
        ({"raw": True}, "metadata says uint8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_description_is_refused_with_the_files_name(model, tmp_path, change, message):
    entry = model.metadata_props[0]
    entry.value = change if isinstance(change, str) else json.dumps(json.loads(entry.value) | change)
    with pytest.raises(UserError, match=rf"m\.onnx: .*({message})"):
        load(model, tmp_path)


def test_a_model_of_unknown_origin_is_refused(model, tmp_path):
    del model.metadata_props[:]
    with pytest.raises(UserError, match="neither rretina's metadata nor Ultralytics'"):
        load(model, tmp_path)


def test_an_absurd_batch_is_refused(model, tmp_path):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 10**6
    with pytest.raises(UserError, match="over the limit"):
        load(model, tmp_path)


@pytest.mark.parametrize("runtime", ONNX_RUNTIMES)
def test_a_graph_that_the_runtime_refuses_is_the_users_error(model, tmp_path, runtime):
    next(node for node in model.graph.node if node.op_type == "Relu").op_type = "Unheard"
    with pytest.raises(UserError, match=rf"{runtime} cannot load .*m\.onnx"):
        load(model, tmp_path, runtime)


def test_damaged_files_raise_nothing_but_user_errors(tmp_path):
    content = (RELEASED.parents[1] / "inference/runtimes/ultralytics_case/model.onnx").read_bytes()
    random, path, worked = np.random.default_rng(0), tmp_path / "m.onnx", 0
    structure = np.r_[:400, len(content) - 250 : len(content)]  # The weights lie between.
    for trial in range(300):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[random.choice(structure)] = random.integers(256)
        path.write_bytes(damaged[: random.integers(len(content))] if trial < 20 else damaged)
        with contextlib.suppress(UserError):
            detector(path).predict(np.zeros((64, 64, 3), np.uint8), score=0.9)
            worked += 1
    assert 0 < worked < 150
