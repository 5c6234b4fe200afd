from typing import get_args

import numpy as np
import pytest
import tensorflow as tf

from rretina import load_config
from rretina.config import ModelConfig
from rretina.model.coders import CODERS
from rretina.model.layers import GroupNorm, Parameters
from rretina.model.network import build_network
from rretina.targets.anchors import make_anchors

SMALL = load_config("demo").updated({"model.backbone_width": 0.125, "model.head_depth": 1})


def images(side):
    return np.random.default_rng(0).integers(0, 256, (2, side, side, 3), np.uint8)


def gradients(network):
    with tf.GradientTape() as tape:
        logits, deltas, _ = network(images(64), training=True)
        loss = tf.reduce_sum(tf.sigmoid(logits)) + tf.reduce_sum(deltas**2)
    trained = {name: variable for name, variable in network.parameters.variables.items() if variable.trainable}
    return tape.gradient(loss, trained)


@pytest.mark.parametrize(
    ("backbone", "side", "levels"), [("resnet18", 33, (3, 7)), ("resnet50", 100, (2, 4)), ("mobilenetv2", 75, (5, 6))]
)
def test_there_is_one_output_for_each_anchor(backbone, side, levels):
    config = SMALL.updated(
        {
            "model.backbone": backbone,
            "model.min_level": levels[0],
            "model.max_level": levels[1],
            "anchors.ratios": (1, 2),
        }
    )
    logits, deltas, _ = build_network(config)(images(side))
    count = len(make_anchors(config, side))
    assert (logits.shape, deltas.shape) == ((2, count, 4), (2, count, 7))
    assert float(tf.reduce_mean(tf.sigmoid(logits))) == pytest.approx(0.01, rel=0.2)


def test_frozen_stages_and_frozen_batch_norm_do_not_train():
    config = SMALL.updated({"model.weights": "imagenet", "model.backbone_norm": "frozen", "model.frozen_stages": 3})
    found = gradients(build_network(config))
    backbone = {name for name in found if name.startswith("backbone.")}
    assert {name.split(".")[1] for name in backbone} == {"layer3", "layer4"}
    assert not any(".bn" in name or "downsample.1" in name for name in backbone)
    assert all(np.abs(gradient).max() > 0 for gradient in found.values())


def test_recomputed_activations_give_the_same_gradients():
    plain, recomputed = (gradients(build_network(SMALL.updated({"train.recompute": on}))) for on in (False, True))
    for name, expected in plain.items():
        np.testing.assert_allclose(recomputed[name], expected, rtol=1e-3, atol=1e-5, err_msg=name)


def test_group_norm_equals_keras():
    x = tf.random.stateless_normal((2, 5, 7, 24), (0, 0)) * 3 + 1
    norm = GroupNorm(Parameters(0), "norm", 24, 1.0)
    np.testing.assert_allclose(norm(x), tf.keras.layers.GroupNormalization(6, epsilon=1e-5)(x), atol=1e-5)


def test_the_config_offers_exactly_the_coders_of_the_table():
    assert set(get_args(ModelConfig.model_fields["box_coder"].annotation)) == set(CODERS)
