"""Networks with other ops than RetinaNet's, through the tuned translation and through tf2onnx."""

import numpy as np
import pytest
import tensorflow as tf

from rretina import Config
from rretina.model.layers import LayerNorm, gelu
from rretina.model.network import build_network
from rretina.model.registry import register_backbone
from tests.inference.onnx_helpers import ONNX_RUNTIMES
from tests.samples import noise

onnx = pytest.importorskip("onnx")
pytest.importorskip("tf2onnx")
from rretina.inference.export.quantize import quantize  # noqa: E402
from rretina.inference.export.raw import raw_graph  # noqa: E402
from rretina.inference.export.with_nms import tile_graph  # noqa: E402
from rretina.inference.runtimes.sessions import open_session  # noqa: E402


class ModernBackbone:
    """Patches, layer norm, GELU, layer scale, SiLU, channel attention, pyramid pooling and a shared kernel."""

    def __init__(self, parameters, config, input_channels):
        self.channels = {8: 16}
        self.stem, self.norm = parameters.add_conv("stem", input_channels, 8, 8, 8), LayerNorm(parameters, "norm", 8)
        self.depthwise = parameters.add_conv("depthwise", 8, 8, 7, depthwise=True, norm="frozen", epsilon=0.1)
        self.attention, self.scale = parameters.add_conv("attention", 8, 8, 1), parameters.add_normal("scale", (8,), 1)
        self.shared = parameters.add_conv("shared", 8, 8, 1, shared_kernel=self.attention.kernel, bias=0.5)

    def __call__(self, x, training):
        x = self.transform(self.norm(self.stem(x)))
        x = tf.nn.silu(self.shared(x + gelu(self.depthwise(x)) * self.scale))
        x *= tf.clip_by_value(self.attention(tf.reduce_mean(x, (1, 2), keepdims=True)) / 6 + 0.5, 0, 1)
        return {8: tf.concat([x, tf.nn.max_pool2d(x, 5, 1, "SAME")], -1)}


TRANSFORMS = {
    "tuned": tf.nn.gelu,
    "softmax": lambda x: tf.nn.softmax(x) * 8,
    "dilation": lambda x: tf.nn.conv2d(x, np.float32(noise(8, 24)).reshape(3, 3, 8, 8) / 999, 1, "SAME", dilations=2),
    "zero_padded_pooling": lambda x: tf.nn.max_pool2d(tf.pad(x - 3, [(0, 0), (1, 1), (1, 1), (0, 0)]), 3, 1, "VALID"),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_raw_graph_and_quantize_match_network(name, caplog):
    caplog.set_level("INFO", "rretina")
    register_backbone(f"test_{name}")(type(name, (ModernBackbone,), {"transform": staticmethod(TRANSFORMS[name])}))
    model = {"backbone": f"test_{name}", "max_level": 4, "fpn_channels": 8, "head_channels": 8, "head_depth": 1}
    config = Config(
        data={"classes": "a,b", "heading_classes": "a", "tile_size": 75, "tile_overlap": 0},
        model=model,
        predict={"score": 0.001},
    )
    network = build_network(config)
    graph = raw_graph(network, config)
    onnx.checker.check_model(graph, full_check=True)
    assert ("tf2onnx" in caplog.text) == (name != "tuned")

    tiles = np.stack([noise(75, 75, seed) for seed in range(2)])
    expected = network.decode_predictions(network(tiles), tf.constant(network.get_priors(75)))
    assert np.std(expected["scores"]) > 1e-4
    for runtime in ONNX_RUNTIMES:
        pytest.importorskip(runtime)
        boxes, scores, _ = open_session(graph, name, runtime, ()).run(tiles)
        np.testing.assert_allclose(scores, expected["scores"], rtol=1e-4)
        np.testing.assert_allclose(boxes[..., :4], expected["boxes"][..., :4], atol=1e-2)
    if name == "tuned":
        with_nms = open_session(tile_graph(network, config), name, "onnxruntime", ()).run(tiles[:1])
        assert any(np.isclose(output.max(), np.max(expected["scores"][0]), rtol=1e-4) for output in with_nms)
    if name in ("tuned", "softmax"):
        quantized = quantize(graph, tiles)
        assert any(node.op_type == "DequantizeLinear" for node in quantized.graph.node)
        scores = open_session(quantized, name, "onnxruntime", ()).run(tiles)[1]
        assert np.corrcoef(scores.ravel(), expected["scores"].numpy().ravel())[0, 1] > 0.95
