import numpy as np
import pytest

import rretina
from rretina import Detector, UserError, load_config
from rretina.model.backbone import StagedBackbone
from rretina.model.layers import normalize
from rretina.model.network import build_network
from rretina.model.pretrained import load_backbone
from tests.predicting import SCENE, SCENES

# From timm 1.1.0 on PyTorch 2.13, for the image below: eight sampled values of each stride's features.
TIMM_VALUES = {
    4: (-0.97922, -1.06619, -2.24059, -5.47203, 1.19604, -0.84327, -3.7102, -0.55595),
    8: (-0.1509, 2.54147, 0.50605, 0.07073, 0.13921, -0.09803, -1.47227, 3.71354),
    16: (1.74181, 43.89399, -50.54628, -3.37197, 29.46735, -1.95456, 1.56879, 7.79225),
    32: (-0.10509, -0.24787, -0.07126, -0.20093, 1.60835, 0.06163, 0.10021, -0.16207),
}


def test_load_backbone_gives_timm_features():
    config = load_config("res50_dota").updated({"model.backbone": "convnext_tiny"})
    network = build_network(config)
    try:
        load_backbone(network, config.model)
    except UserError as error:
        if "cannot download timm/convnext_tiny.fb_in22k" not in str(error):
            raise
        pytest.skip("huggingface.co is unreachable")
    image = np.random.RandomState(0).randint(0, 256, (1, 96, 128, 3)).astype(np.uint8)
    inputs = normalize(image, config.input.mean, config.input.std)
    features, outputs = StagedBackbone.__call__(network.backbone, inputs), network.backbone(inputs)
    for stride, expected in TIMM_VALUES.items():
        values = features[stride].numpy()
        indices = np.random.default_rng(0).choice(values.size, 8, replace=False)
        np.testing.assert_allclose(values.flat[indices], expected, atol=1e-3)
        standardized = (values - values.mean(-1, keepdims=True)) / values.std(-1, keepdims=True)
        np.testing.assert_allclose(outputs[stride], standardized, atol=1e-4)


@pytest.mark.slow
def test_convnext_trains_predicts_and_exports(tmp_path, caplog):
    pytest.importorskip("onnxruntime")
    caplog.set_level("INFO", "rretina")
    settings = {"model.backbone": "convnext_tiny", "model.backbone_width": 0.125, "model.stages": 3}
    settings |= {"model.weights": None, "model.max_level": 3, "train.batch_size": 2, "train.recompute": True}
    run = rretina.train("demo", SCENES, tmp_path / "run", steps=2, settings=settings)
    assert run.metrics[-1]["gradient_norm"] > 0

    exported = rretina.export(run.path, tmp_path / "model.onnx", raw=True).path
    expected, actual = (Detector.load(model).predict(SCENE, score=0.005).scores for model in (run.path, exported))
    assert len(expected) > 20 and "tf2onnx" not in caplog.text
    np.testing.assert_allclose(actual[:20], expected[:20], rtol=1e-3)
