"""The commands in real processes, with TensorFlow's answers about GPUs replaced. The kernels still run on the CPU."""

import os

import pytest

from tests.predicting import RUN, SCENE, SCENES

pytestmark = pytest.mark.slow

# As sitecustomize.py, it also reaches the child process of `doctor`. It patches TensorFlow once that is imported.
FAKE_GPUS = """
import builtins, os, sys

def patch(tf):
    from rretina.devices import probe

    gpus = [tf.config.PhysicalDevice(f"/physical_device:GPU:{index}", "GPU") for index in range(4)]
    visible, list_devices = list(gpus), tf.config.list_physical_devices

    def set_visible_devices(devices, kind):
        visible[:] = devices
        print(f"visible GPU count: {len(devices)}")

    details = {"device_name": "Test GPU", "compute_capability": tuple(map(int, os.environ["CAPABILITY"].split(".")))}
    tf.config.list_physical_devices = lambda kind=None: gpus if kind == "GPU" else list_devices(kind)
    tf.config.get_visible_devices = lambda kind: list(visible)
    tf.config.set_visible_devices = set_visible_devices
    tf.config.experimental.get_memory_growth = lambda gpu: True
    tf.config.experimental.get_device_details = lambda device: details if device.device_type == "GPU" else {}
    probe._get_cudnn_version = lambda: 92900

def import_and_patch(name, *arguments, real_import=builtins.__import__, **options):
    is_first = name == "tensorflow" and name not in sys.modules
    module = real_import(name, *arguments, **options)
    if is_first:
        builtins.__import__ = real_import
        patch(module)
    return module

builtins.__import__ = import_and_patch
"""


@pytest.fixture
def run_with_gpus(rretina_command, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAKE_GPUS)

    def run(capability, *arguments):
        search_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
        environment = {"PYTHONPATH": search_path, "CAPABILITY": capability, "RRETINA_CACHE": str(tmp_path / "cache")}
        result = rretina_command(*arguments, env=environment)
        return " ".join((result.stdout + result.stderr).split())

    return run


def test_doctor_names_cudnn_version_for_old_gpu(run_with_gpus):
    assert run_with_gpus("7.0", "doctor").count("pip install nvidia-cudnn-cu12==9.10.2.21") == 1


def test_train_warns_of_gpu_without_compiled_kernels(run_with_gpus, tmp_path):
    flags = "--cfg", "demo", "--data", SCENES, "--out", tmp_path / "run", "--steps", 1, "--gpus", 0
    settings = "train.xla=False", "train.precision=float32", "model.stages=3", "model.max_level=3"
    output = run_with_gpus("12.0", "train", *flags, "--set", *settings)
    assert "Test GPU has compute capability 12.0" in output and "CUDA_CACHE_MAXSIZE" in output
    assert "(3 more not used)" in output


def test_predict_makes_one_gpu_visible(run_with_gpus, tmp_path):
    output = run_with_gpus("8.0", "predict", RUN, SCENE, "--out", tmp_path / "out")
    assert "visible GPU count: 1" in output and "compute capability" not in output


def test_conversion_honours_gpus_none(run_with_gpus, tmp_path):
    pytest.importorskip("onnxruntime")
    flags = "--out", tmp_path / "out", "--runtime", "onnxruntime", "--gpus", "none"
    assert "visible GPU count: 0" in run_with_gpus("8.0", "predict", RUN, SCENE, *flags)
