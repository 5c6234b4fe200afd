import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from rretina.model.network import build_network
from rretina.training.callbacks import Callback
from rretina.training.data.prepare import prepare_training_data
from rretina.training.data.sampling import Sampler
from rretina.training.distributed import Cluster
from rretina.training.loop import TrainingLoop
from rretina.training.optimizer import Optimizer, select_ema_weights
from rretina.training.step_queue import StepQueue


def trained(config, steps, loss_scale=None, callbacks=()):
    loop = TrainingLoop(Cluster(), config, Sampler(prepare_training_data(config.data, 0).tiles, config), None)
    loop.state.loss_scale = loss_scale or loop.state.loss_scale
    loop.run(steps, lambda: False, user_callbacks=callbacks)
    return loop


def operations(graph):
    definition = graph.as_graph_def()
    return [*definition.node, *(node for function in definition.library.function for node in function.node_def)]


@pytest.fixture(scope="module")
def float32(tiny_config):
    return trained(tiny_config.updated({"train.log_every": 99}), 3)


@pytest.mark.parametrize("method", ["atss", "task_aligned"])
def test_the_step_is_traced_once_and_calls_no_python(float32, tiny_config, method):
    loop = float32 if method == "atss" else trained(tiny_config.updated({"assigner.method": method}), 3)
    assert loop.step.graph.experimental_get_tracing_count() == 1
    (function,) = loop.step.graph._list_all_concrete_functions()
    open_shapes = [tensor.shape.as_list() for tensor in function.graph.inputs if not tensor.shape.is_fully_defined()]
    assert open_shapes == [[1, 4, None], [1, 4, None], [1, 4, None, 5], [1, 4, None]]  # Only the positives vary.
    names = {node.op for node in operations(function.graph)}
    assert "Conv2D" in names and not any("PyFunc" in name for name in names)


@pytest.mark.parametrize(("precision", "dtype"), [("float16", tf.float16), ("bfloat16", tf.bfloat16)])
def test_mixed_precision_follows_float32(float32, tiny_config, precision, dtype):
    loop = trained(tiny_config.updated({"train.log_every": 99, "train.precision": precision}), 3)
    assert loop.state.update_count == 3
    assert loop.state.compute_means() == pytest.approx(float32.state.compute_means(), rel=0.05)
    nodes = operations(loop.step.graph._list_all_concrete_functions()[0].graph)
    assert {node.attr["T"].type for node in nodes if node.op == "Conv2D"} == {dtype.as_datatype_enum}
    assert {node.attr["T"].type for node in nodes if node.op == "Cos"} == {tf.float32.as_datatype_enum}


def test_running_ahead_changes_nothing_even_around_skipped_steps(tiny_config, monkeypatch):
    config, launched = tiny_config.updated({"train.batch_size": 1, "train.log_every": 99}), []
    samples, launch = Sampler.samples, StepQueue.launch
    monkeypatch.setattr(
        Sampler, "samples", lambda self, group: samples(self, group)._replace(readable=~np.isin(group, (3, 6, 7)))
    )
    monkeypatch.setattr(
        StepQueue, "launch", lambda self, controls: (launched.append(controls.ahead), launch(self, controls))
    )
    ahead = trained(config, 12)
    assert sum(launched) >= 6 and len(launched) == 12 + 2 and ahead.state.update_count == 9

    launched.clear()
    reader = Callback()
    reader.needs_weights = lambda step: True
    one_by_one = trained(config, 12, callbacks=[reader])
    assert not any(launched) and one_by_one.state.compute_means() == ahead.state.compute_means()
    np.testing.assert_equal(one_by_one.optimizer.take_snapshot(), ahead.optimizer.take_snapshot())


def test_float16_overflows_lower_the_loss_scale_and_are_no_streak(tiny_config, caplog):
    progress = trained(tiny_config.updated({"train.precision": "float16"}), 30, loss_scale=2.0**28).state
    assert progress.step - progress.update_count > 10 and progress.update_count > 0 and progress.loss_scale < 2.0**18
    assert "Skipped" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["plain", "xla"])
def test_one_replicas_nan_changes_no_variable_on_any_replica(mode):
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("poisoned_step.py"), mode], capture_output=True, text=True
    )
    assert result.stdout.split("\n")[:3] == [
        "poisoned: applied 0, changed []",
        "ahead of it: applied 0, changed []",
        "clean: applied 1, changed ['ema', 'first', 'running_var', 'second', 'weights'], replicas equal",
    ], result.stderr


@pytest.mark.parametrize("name", ["adamw", "sgd"])
def test_updates_follow_pytorchs_definitions(tiny_config, name):
    config = tiny_config.updated({"train.optimizer": name, "train.backbone_rate": 0.5, "train.ema_decay": 0.2})
    network = build_network(config)
    optimizer, random = Optimizer(network, config.train), np.random.default_rng(0)
    optimizer.initialize_ema()
    expected = {key: [variable.numpy().astype(float), 0, 0, 0] for key, variable in optimizer.trained.items()}
    for count in range(1, 6):
        gradients = {key: random.normal(size=state[0].shape).astype(np.float32) for key, state in expected.items()}
        optimizer.apply(list(gradients.values()), [], tf.constant(0.01), tf.constant(float(count)))
        for key, (weight, first, second, average) in expected.items():
            rate, decay = 0.005 if key.startswith("backbone") else 0.01, 0.05 * (weight.ndim == 4)
            if name == "sgd":
                first = 0.9 * first + gradients[key] + decay * weight
                weight = weight - rate * first
            else:
                first, second = 0.9 * first + 0.1 * gradients[key], 0.999 * second + 0.001 * gradients[key] ** 2
                move = first / (1 - 0.9**count) / (np.sqrt(second / (1 - 0.999**count)) + 1e-8)
                weight = weight * (1 - rate * decay) - rate * move
            keep = min(0.2, (count - 1) / (count + 9))
            expected[key] = [weight, first, second, keep * average + (1 - keep) * weight]
    averages = select_ema_weights(optimizer.take_snapshot())
    for key, (weight, _, _, average) in expected.items():
        np.testing.assert_allclose(optimizer.trained[key], weight, atol=1e-5)
        np.testing.assert_allclose(averages[key], average, atol=1e-5)
