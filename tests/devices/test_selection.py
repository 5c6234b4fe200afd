"""No GPU is at hand, so TensorFlow's answers about GPUs are given here."""

import json

import pytest
import tensorflow as tf

from rretina import UserError
from rretina.devices import probe, selection
from rretina.training.distributed import Cluster


@pytest.mark.parametrize(
    ("capabilities", "precision"),
    [
        ([], "float32"),
        ([(6, 1)], "float32"),
        ([(7, 5)], "float16"),
        ([(8, 0), (9, 0)], "bfloat16"),
        ([(9, 0), (7, 0)], "float16"),
        ([None], "float32"),
    ],
)
def test_auto_precision_suits_the_oldest_gpu(monkeypatch, capabilities, precision):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: capabilities)
    monkeypatch.setattr(
        tf.config.experimental, "get_device_details", lambda gpu: {"compute_capability": gpu} if gpu else {}
    )
    assert selection.fastest_precision() == precision


@pytest.mark.parametrize(
    ("gpus", "build", "xla"), [(1, "cuda", True), (1, "rocm", True), (1, "cpu", False), (0, "cuda", False)]
)
def test_xla_is_the_default_on_cuda_and_rocm_gpus_alone(monkeypatch, gpus, build, xla):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["GPU"] * gpus)
    monkeypatch.setattr(selection, "tensorflow_build", lambda: build)
    assert selection.uses_xla_by_default() == xla


@pytest.mark.parametrize(
    ("capability", "cudnn_version", "remedy"),
    [
        ((6, 0), 91100, "nvidia-cudnn-cu12==9.10.2.21"),
        ((7, 0), 92900, "nvidia-cudnn-cu12==9.10.2.21"),
        ((7, 0), 91002, None),
        ((7, 5), 92900, None),
        ((9, 0), 92900, None),
        ((10, 0), 92900, "CUDA_CACHE_MAXSIZE"),
    ],
)
def test_find_gpu_warnings_names_remedy_for_unsupported_gpu(monkeypatch, capability, cudnn_version, remedy):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [capability] * 2)
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: {"compute_capability": gpu})
    monkeypatch.setattr(probe, "_get_cudnn_version", lambda: cudnn_version)
    assert [remedy in warning for warning in probe.find_gpu_warnings()] == ([True] if remedy else [])


@pytest.mark.parametrize(
    ("gpu_count", "setting", "expected"), [(1, "auto", "NCCL"), (1, "ring", "RING"), (0, "auto", "RING")]
)
def test_cluster_requests_nccl_on_gpus(monkeypatch, gpu_count, setting, expected):
    def create_strategy(resolver, options):
        raise InterruptedError(options.implementation.name)

    cluster = {"cluster": {"worker": ["127.0.0.1:1", "127.0.0.1:2"]}, "task": {"type": "worker", "index": 0}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(cluster))
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["GPU"] * gpu_count)
    monkeypatch.setattr(tf.distribute, "MultiWorkerMirroredStrategy", create_strategy)
    with pytest.raises(InterruptedError, match=expected):
        Cluster(setting)
    if not gpu_count:
        with pytest.raises(UserError, match="communication=nccl needs GPUs"):
            Cluster("nccl")
