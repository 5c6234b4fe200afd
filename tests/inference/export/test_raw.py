import json

import numpy as np
import pytest
import tensorflow as tf

import rretina
from rretina import Config, UserError
from rretina.config import BUILT_IN_BACKBONES
from rretina.geometry import iou
from rretina.model.network import build_network
from rretina.model.store import read_model, save_model
from rretina.targets.anchors import make_anchors
from tests.inference.onnx_helpers import ONNX_RUNTIMES, RELEASED, SCENES, assert_same_detections, detector
from tests.samples import noise, read_image

onnx = pytest.importorskip("onnx")
from rretina.inference.export.raw import raw_graph  # noqa: E402
from rretina.inference.runtimes.sessions import open_session  # noqa: E402

SMALL = {"backbone_width": 0.125, "fpn_channels": 16, "head_channels": 16, "head_depth": 1}
IMPORTED = {
    "model.box_coder": "xywha",
    "model.head_norm": "none",
    "model.fpn_extra_input": "backbone",
    "model.fpn_extra_relu": False,
    "model.mean": (80, 90, 70),
    "model.std": (40, 50, 45),
    "anchors.offset": 0,
    "anchors.scales": (1, 1.5),
    "anchors.ratios": (0.5, 2),
}
OPTIONS = {
    "resnet18": IMPORTED,
    "resnet34": {"model.backbone_norm": "group", "model.stages": 4, "model.min_level": 2, "model.max_level": 5},
    "resnet50": {"anchors.angles": (-30, 0, 60), "anchors.ratios": (3,), "train.precision": "float16"},
    "resnet101": {"model.stages": 3, "model.head_depth": 0},
    "mobilenetv2": {"model.backbone_norm": "batch", "model.frozen_stages": 0, "model.head_norm": "layer"},
}


def random_network(config):
    """Start values would hide a norm's or a bias's mistakes, since they are zeros and ones."""
    network, random = build_network(config), np.random.default_rng(0)
    for name, variable in network.parameters.variables.items():
        if len(variable.shape) == 1:
            shift = random.uniform(0, 0.2, variable.shape) * (1 if "running_var" in name else -0.5)
            variable.assign_add(shift.astype(np.float32))
        elif name.endswith("output.weight"):
            variable.assign(variable * 8)
    return network


@pytest.mark.parametrize("backbone", BUILT_IN_BACKBONES)
def test_every_network_equals_its_graph_at_any_size(backbone):
    config = Config(data={"classes": "a,b,c"}, model=SMALL | {"backbone": backbone}).updated(OPTIONS.get(backbone, {}))
    network = random_network(config)
    graph = raw_graph(network, config)
    onnx.checker.check_model(graph, full_check=True)
    tiles = np.stack([noise(139, 139, seed) for seed in range(2)])  # Odd at every level.
    logits, deltas, _ = network(tiles)
    expected = network.coder.decode(deltas, make_anchors(config, 139)).numpy().reshape(-1, 5)
    assert np.std(logits) > 0.02 and np.std(deltas) > 0.02

    for runtime in ONNX_RUNTIMES:
        pytest.importorskip(runtime)
        boxes, scores = open_session(graph, backbone, runtime, ()).run(tiles)
        np.testing.assert_allclose(scores, tf.sigmoid(logits), atol=1e-5, rtol=1e-3)
        pairs = zip(boxes.reshape(-1, 1, 5)[::7], expected[::7, None], strict=True)
        assert min(iou(ours, theirs)[0, 0] for ours, theirs in pairs) > 0.999


@pytest.fixture(scope="module")
def raw_export(tmp_path_factory):
    return rretina.export(RELEASED / "run", tmp_path_factory.mktemp("raw") / "model.onnx", raw=True).path


def test_the_graph_has_the_ops_that_runtimes_fuse(raw_export):
    nodes = onnx.load(raw_export).graph.node
    kinds = {node.op_type for node in nodes}
    assert {"GroupNormalization", "Conv"} <= kinds and not kinds & {"Loop", "DepthToSpace", "Pad", "ReduceMean"}
    transposed = {node.output[0] for node in nodes if node.op_type == "Transpose"}
    assert {node.op_type for node in nodes if transposed & set(node.input)} == {"Cast", "Reshape"}


def test_a_tile_need_not_be_square(raw_export):
    session = open_session(onnx.load(raw_export), "model", "onnxruntime", ())
    tall = np.full((1, 320, 256, 3), 90, np.uint8)
    tall[0, :256] = read_image(SCENES[0])[:256, :256]
    found, square = (boxes[scores.max(axis=2) > 0.4] for boxes, scores in map(session.run, (tall, tall[:, :256])))
    assert len(square) > 5 and np.median(iou(square, found).max(axis=1)) > 0.9


@pytest.mark.parametrize("runtime", ONNX_RUNTIMES)
def test_whole_scenes_equal_tensorflows(raw_export, runtime):
    small = read_image(SCENES[0])[:150, :120]
    images, options = [*SCENES, small], {"flip": True, "score": 0.1}
    expected = detector(RELEASED / "run").predict(images, **options)
    for found, wanted in zip(detector(raw_export, runtime).predict(images, **options), expected, strict=True):
        assert_same_detections(found, wanted)


@pytest.mark.parametrize("raw", [True, False])
def test_an_export_carries_the_input_and_the_thresholds(raw, tmp_path):
    pytest.importorskip("tf2onnx")
    changes = {
        "data.gsd": 0.3,
        "data.gsd_range": (0.1, 0.5),
        "data.value_range": (0, 4000),
        "data.bands": (3, 2, 1),
        "model.pad_value": (1, 2, 3),
        "predict.class_scores": {"plane": 0.4},
        "predict.multi_label": False,
        "predict.clip_centres": True,
        "predict.candidates": 60,
    }
    config, weights = read_model(RELEASED / "run")
    save_model(tmp_path / "model", config.updated(changes), weights)
    exported = detector(rretina.export(tmp_path / "model", tmp_path / "m.onnx", raw=raw))
    original = detector(tmp_path / "model")
    assert exported.config.predict == original.config.predict
    assert exported.config.input.radiometry == original.config.input.radiometry
    assert exported.config.input.pad_value == (1, 2, 3)
    assert (exported.config.data.gsd, exported.config.data.gsd_range) == (0.3, (0.1, 0.5))
    assert_same_detections(exported.predict(SCENES[0]), original.predict(SCENES[0]))


def test_a_released_model_is_described_as_it_was(raw_export):
    ours, released = (
        json.loads(onnx.load(path).metadata_props[0].value) for path in (raw_export, RELEASED / "model.onnx")
    )
    assert ours == released | {"raw": True, "rretina_version": rretina.__version__}


def test_raw_is_not_a_saved_model(tmp_path):
    with pytest.raises(UserError, match="are ONNX files"):
        rretina.export(RELEASED / "run", tmp_path / "out", "savedmodel", raw=True)
