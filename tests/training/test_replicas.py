import json
import shutil
import socket

import numpy as np
import pytest

from rretina.model.network import build_network
from rretina.training.data.prepare import prepare_training_data
from rretina.training.data.sampling import Sampler
from tests.samples import network_weights

pytestmark = pytest.mark.slow

SGD = {"train.optimizer": "sgd", "train.learning_rate": 0.05, "train.clip_norm": 0.2, "train.weight_decay": 1e-4}
SGD |= {"loss.classes": "quality", "loss.crowd_discount": 0.5}


def two_workers():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
    return [{"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": n}})} for n in (0, 1)]


def assert_same_variables(run, expected):
    found = run.variables()
    assert found.keys() == expected.variables().keys()
    for name, value in expected.variables().items():
        np.testing.assert_allclose(found[name], value, rtol=0, atol=1e-5, err_msg=name)


@pytest.fixture(scope="module")
def one_replica(new_run):
    run = new_run(SGD)
    run.train("--steps", 5)
    return run


def test_the_comparison_has_clipping_an_empty_replica_and_real_movement(one_replica, tiny_config):
    assert [line["gradient_norm"] > 0.2 for line in one_replica.metrics()] == [True] * 5
    sampler = Sampler(prepare_training_data(tiny_config.data, 0).tiles, tiny_config)
    objects = sampler.samples(range(20)).counts.reshape(5, 2, 2).sum(-1)
    assert ((objects.min(1) == 0) & (objects.max(1) > 0)).any()
    name = "head.boxes.output.weight"
    assert (
        np.abs(one_replica.variables()[f"weights/{name}"] - network_weights(build_network(tiny_config))[name]).max()
        > 1e-3
    )


@pytest.mark.parametrize(
    "words",
    [
        ("--cpu-replicas", 2),
        ("--accumulate", 2),
        ("--cpu-replicas", 2, "--accumulate", 2, "--set", "train.xla=True", "train.recompute=True"),
    ],
    ids=["replicas", "accumulation", "both with XLA and recomputation"],
)
def test_dividing_the_batch_changes_nothing(one_replica, new_run, words):
    run = new_run(SGD)
    run.train("--steps", 5, *words)
    assert_same_variables(run, one_replica)


def test_replicas_agree_with_task_aligned_assignment_headings_and_muon(new_run):
    changes = {"assigner.method": "task_aligned", "assigner.top_k": 3, "data.heading_classes": "ship"}
    changes |= {"loss.classes": "quality", "train.optimizer": "muon", "train.learning_rate": 1e-4}
    one, two = new_run(changes), new_run(changes)
    one.train("--steps", 3)
    two.train("--steps", 3, "--cpu-replicas", 2, "--set", "train.xla=True")
    assert [line["positives"] for line in two.metrics()] == [line["positives"] for line in one.metrics()]
    assert "weights/head.headings.output.weight" in one.variables()
    assert_same_variables(two, one)


def test_validating_on_two_devices_gives_the_scores_of_one(new_run):
    one, two = new_run({"predict.score": 0.001, "predict.batch_size": 1}), new_run()
    one.train("--steps", 2, "--val-split", "val")
    shutil.copytree(one.path, two.path, ignore=shutil.ignore_patterns("evaluation.json"))
    two.train(
        "--steps", 2, "--val-split", "val", "--cpu-replicas", 2, "--set", "predict.score=0.001", "predict.batch_size=1"
    )
    expected, found = (json.loads((run.path / "evaluation.json").read_text()) for run in (one, two))
    assert found == expected and expected["classes"]["ship"]["detections"] > 10


def test_two_workers_change_nothing_and_only_the_chief_writes(one_replica, new_run):
    runs = new_run(SGD), new_run(SGD)
    words = "--steps", 5, "--val-split", "val"
    processes = [run.start(*words, env=env) for run, env in zip(runs, two_workers(), strict=True)]
    output, _ = (run.finish(process) for run, process in zip(runs, processes, strict=True))
    assert "2 replicas on 2 workers" in output
    assert_same_variables(runs[0], one_replica)
    assert (runs[0].path / "evaluation.json").exists() and not runs[1].path.exists()


def test_a_checkpoint_resumes_on_other_replicas_and_workers(one_replica, new_run):
    run = new_run(SGD)
    run.train("--steps", 2, "--cpu-replicas", 4)
    for process in [run.start("--steps", 5, env=env) for env in two_workers()]:
        run.finish(process)
    assert_same_variables(run, one_replica)


def test_workers_agree_to_skip_and_to_give_up(new_run):
    run = new_run({"train.learning_rate": 1e30})
    outputs = [run.finish(process, 1) for process in [run.start(env=env) for env in two_workers()]]
    assert all("10 steps in a row" in output and "lower train.learning_rate" in output for output in outputs)
    assert "Skipped step 2: " in outputs[0] and "Its tiles: train" in outputs[0]
    assert run.metrics()[-1]["skipped"] == 10


def test_stopping_one_slurm_task_saves_and_stops_both(new_run):
    run = new_run({"train.epochs": 10_000})
    job = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NODELIST": "localhost", "SLURM_STEP_TASKS_PER_NODE": "2"}
    chief, other = (run.start(env=job | {"SLURM_JOB_ID": "77", "SLURM_PROCID": str(n)}) for n in (0, 1))
    run.wait_until(chief, lambda: run.step() > 2)
    other.terminate()
    outputs = run.finish(chief, 1), run.finish(other, 1)
    assert all(f"saved at step {run.step()}." in output for output in outputs)
    assert (run.path / "checkpoints" / f"step-{run.step():09}.safetensors").exists()


@pytest.mark.parametrize("victim", [0, 1], ids=["chief", "worker"])
def test_a_dead_worker_ends_the_other_with_a_message(new_run, victim):
    run = new_run({"train.epochs": 10_000})
    processes = [run.start(env=env) for env in two_workers()]
    run.wait_until(processes[0], lambda: run.step() > 2)
    processes[victim].kill()
    assert "Another worker died" in run.finish(processes[1 - victim], 1)


def test_workers_with_different_settings_all_stop_at_the_start(new_run):
    run = new_run()
    processes = [run.start("--epochs", epochs, env=env) for epochs, env in zip((4, 5), two_workers(), strict=True)]
    assert all("differ in their settings" in run.finish(process, 2) for process in processes)


def test_a_worker_that_fails_ends_the_chief_with_a_message(new_run, tmp_path):
    run, cluster = new_run(), two_workers()
    chief, worker = run.start(env=cluster[0]), run.start("--data", tmp_path / "missing", env=cluster[1])
    assert "missing" in run.finish(worker, 2)
    assert "Another worker died or failed" in run.finish(chief, 1)
