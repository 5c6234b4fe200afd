import numpy as np
import pytest
import tensorflow as tf

from rretina.model.network import build_network
from rretina.training.muon import orthogonalize
from rretina.training.optimizer import Optimizer


@pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16])
@pytest.mark.parametrize("shape", [(3, 3, 8, 16), (1, 1, 8, 24)])
def test_an_update_has_the_singular_vectors_of_its_direction_and_even_values(shape, dtype):
    random = np.random.default_rng(0)
    direction = np.float32(random.normal(size=shape) * np.geomspace(1e-4, 2e-3, shape[-1]))
    left, _, right = np.linalg.svd(direction.reshape(-1, shape[-1]), full_matrices=False)
    update = orthogonalize(tf.constant(direction), dtype).numpy().reshape(-1, shape[-1])
    core = left.T @ update @ right.T / (0.3 * max(update.shape) ** 0.5)
    np.testing.assert_allclose(np.diag(core), 0.92, atol=0.3)
    assert np.abs(core - np.diag(np.diag(core))).max() < 0.1
    assert not orthogonalize(tf.zeros(shape), dtype).numpy().any()


def test_hidden_kernels_take_nesterov_steps_and_the_rest_follow_adamw(tiny_config):
    optimizers = [
        Optimizer(build_network(tiny_config), tiny_config.updated({"train.optimizer": name}).train)
        for name in ("muon", "adamw")
    ]
    name, random = "fpn.output3.weight", np.random.default_rng(0)
    expected, momentum = optimizers[0].trained[name].numpy(), 0
    for count in 1.0, 2.0, 3.0:
        gradients = {key: np.float32(random.normal(size=value.shape)) for key, value in optimizers[0].trained.items()}
        for optimizer in optimizers:
            optimizer.apply(list(gradients.values()), [], tf.constant(0.01), tf.constant(count))
        momentum = 0.95 * momentum + gradients[name]
        update = orthogonalize(tf.constant(gradients[name] + 0.95 * momentum), tf.float32)
        expected = expected * (1 - 0.01 * 0.05) - 0.01 * update
    muon, adamw = (optimizer.trained for optimizer in optimizers)
    np.testing.assert_allclose(muon[name], expected, atol=1e-6)
    for name in "head.boxes.output.weight", "fpn.output3.bias":
        np.testing.assert_array_equal(muon[name], adamw[name])
