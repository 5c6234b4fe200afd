import signal

import pytest

from rretina.devices.diagnosis import Driver, Facts, explain
from rretina.devices.probe import read_probe

WORKING = Driver(gpus=2, cuda_version=12040)


@pytest.mark.parametrize(
    ("facts", "cause", "remedy"),
    [
        (Facts("Windows", "cpu", None), "native Windows", "WSL2"),
        (Facts("Darwin", "cpu", None), "macOS", "Linux"),
        (Facts("Linux", "cpu", WORKING), "CPU-only", "pip uninstall tensorflow-cpu"),
        (Facts("Linux", "rocm", None), "AMD", "rocm-smi"),
        (Facts("Linux", "cuda", None, "", ("libcudnn.so.9",)), "no NVIDIA driver", "install the driver"),
        (Facts("Linux", "cuda", Driver(status=34)), "stub", "LD_LIBRARY_PATH"),
        (Facts("Linux", "cuda", Driver(status=803)), "differ in version", "Reboot"),
        (Facts("Linux", "cuda", Driver(status=999)), "CUDA error 999", "nvidia-smi"),
        (Facts("Linux", "cuda", Driver(status=100), ""), "hidden: CUDA_VISIBLE_DEVICES=''", "Unset"),
        (Facts("Linux", "cuda", Driver(status=100), "-1"), "hidden: CUDA_VISIBLE_DEVICES='-1'", "Unset"),
        (Facts("Linux", "cuda", Driver(status=101), "0,0"), "hidden: CUDA_VISIBLE_DEVICES='0,0'", "Unset"),
        (Facts("Linux", "cuda", Driver(status=100)), "shows no GPU", "--gpus all"),
        (Facts("Linux", "cuda", Driver(gpus=1, cuda_version=11040)), "CUDA 11.4 at most", "Update"),
        (Facts("Linux", "cuda", WORKING, "0,1", ("libcudnn.so.9",)), "cannot load libcudnn.so.9", "and-cuda"),
        (Facts("Linux", "cuda", WORKING, None, ("libnvidia-ml.so.1",)), "part of the NVIDIA driver", "compute,utility"),
        (Facts("Linux", "cuda", WORKING), "does not use it", "TF_CPP_MAX_VLOG_LEVEL"),
    ],
)
def test_each_cause_is_told_apart_and_has_a_remedy(facts, cause, remedy):
    message = explain(facts)
    assert cause in message and remedy in message


def test_only_needed_libraries_count_as_missing():
    names = "libcuda.so.1", "libcudnn.so.9", "libnvinfer.so.8", "libcudart.so.12", "libcudnn.so.9"
    log = "".join(f"I0000 dso_loader.cc:73] Could not load dynamic library '{name}'; dlerror: ...\n" for name in names)
    assert read_probe("", log, 0).missing_libraries == ("libcudnn.so.9", "libcudart.so.12")


def test_a_processor_without_avx_is_named():
    assert "AVX" in read_probe("", "", -signal.SIGILL).failure
