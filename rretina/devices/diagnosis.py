"""Why TensorFlow does not start or finds no GPU. Facts are gathered first, so each cause can be tested anywhere."""

import ctypes
import os
import platform
from dataclasses import dataclass, replace
from importlib import metadata

from rretina.devices.probe import probe_tensorflow, tensorflow_build

_NO_DEVICE = (100, 101)
_DRIVER_MISMATCH = (803, 804)
_STUB_LIBRARY = 34
_OLDEST_CUDA = 12000
_DRIVER_TOOLS = "libnvidia-ml.so.1"
_INSTALL_CUDA = 'pip install "tensorflow[and-cuda]"'


@dataclass(frozen=True)
class Driver:
    """What the NVIDIA driver says for itself."""

    status: int = 0  # The CUresult of cuInit.
    gpus: int = 0
    cuda_version: int = _OLDEST_CUDA  # The newest that it supports: 12040 is 12.4.


@dataclass(frozen=True)
class Facts:
    system: str  # As platform.system() gives it.
    build: str  # "cuda", "rocm" or "cpu".
    driver: Driver | None
    visible_devices: str | None = None  # CUDA_VISIBLE_DEVICES.
    missing_libraries: tuple[str, ...] = ()


def describe_import_failure(cause: str) -> str:
    """One line for a TensorFlow that is installed and fails to import: the cause, the versions and the remedy."""
    names = "tensorflow", "tensorflow-cpu", "numpy", "protobuf"
    versions = [f"{name} {package.version}" for name in names for package in metadata.distributions(name=name)]
    return (
        f"TensorFlow cannot be imported: {' '.join(cause.split())[-300:].rstrip('.')}. Installed: Python "
        f"{', '.join([platform.python_version(), *versions])}. To install the tested versions, run in a clone of "
        "rretina: pip install -c constraints.txt tensorflow numpy protobuf"
    )


def _ask_driver() -> Driver | None:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    gpus, version = ctypes.c_int(), ctypes.c_int()
    status = cuda.cuInit(0)
    cuda.cuDeviceGetCount(ctypes.byref(gpus))
    cuda.cuDriverGetVersion(ctypes.byref(version))
    return Driver(status, gpus.value, version.value)


def gather_facts(build: str, missing_libraries: tuple[str, ...] = ()) -> Facts:
    return Facts(platform.system(), build, _ask_driver(), os.environ.get("CUDA_VISIBLE_DEVICES"), missing_libraries)


def _driver_problem(driver: Driver | None, visible_devices: str | None) -> str | None:
    if driver is None or driver.status == _STUB_LIBRARY:
        cause = "was not found" if driver is None else "is the CUDA toolkit's stub: take stubs/ off LD_LIBRARY_PATH"
        return (
            f"There is no NVIDIA driver (libcuda.so.1 {cause}). If this machine has an NVIDIA GPU, install the driver "
            "until nvidia-smi lists it; start a container with --gpus all."
        )
    if driver.status in _DRIVER_MISMATCH:
        return "The NVIDIA driver's library and kernel module differ in version, as after an update. Reboot."
    if driver.status not in (0, *_NO_DEVICE):
        return f"The NVIDIA driver fails to start (CUDA error {driver.status}). See what nvidia-smi says, or reboot."
    if not driver.gpus and visible_devices is not None:
        return (
            f"The GPUs are hidden: CUDA_VISIBLE_DEVICES={visible_devices!r} selects none that exists. Unset it, or "
            "choose numbers that nvidia-smi lists."
        )
    if not driver.gpus:
        return (
            "The NVIDIA driver shows no GPU to this process. Start a container with --gpus all, or ask Slurm for "
            "--gpus=1."
        )
    if driver.cuda_version < _OLDEST_CUDA:
        supported = f"{driver.cuda_version // 1000}.{driver.cuda_version % 1000 // 10}"
        return f"The NVIDIA driver supports CUDA {supported} at most, and TensorFlow needs 12. Update the driver."
    return None


def explain(facts: Facts) -> str:
    """The first cause that keeps TensorFlow from a GPU, with its remedy."""
    if facts.system == "Windows":
        return f"TensorFlow has no GPU support on native Windows. Install WSL2, and in it run: {_INSTALL_CUDA}"
    if facts.system == "Darwin":
        return "TensorFlow for macOS has no CUDA support. Use a Linux machine with an NVIDIA GPU."
    if facts.build == "cpu":
        return (
            "This TensorFlow is a CPU-only build. To replace it, run: "
            f"pip uninstall tensorflow-cpu tensorflow && {_INSTALL_CUDA}"
        )
    if facts.build == "rocm":
        return "This TensorFlow is built for AMD GPUs (ROCm) and finds none. Check that rocm-smi lists one."
    if problem := _driver_problem(facts.driver, facts.visible_devices):
        return problem
    if _DRIVER_TOOLS in facts.missing_libraries:
        return (
            f"TensorFlow cannot load {_DRIVER_TOOLS}, a part of the NVIDIA driver. Install the whole driver, or start "
            "a container with NVIDIA_DRIVER_CAPABILITIES=compute,utility."
        )
    if facts.missing_libraries:
        return (
            f"The driver sees a GPU, but TensorFlow cannot load {', '.join(facts.missing_libraries)}. Run: "
            f"{_INSTALL_CUDA}. If they are installed, add their folders to LD_LIBRARY_PATH."
        )
    return (
        "The driver sees a GPU, but TensorFlow does not use it; it may be too old for this build. For TensorFlow's "
        'own account, run: TF_CPP_MAX_VLOG_LEVEL=1 python -c "import tensorflow as tf; '
        'tf.config.list_physical_devices()"'
    )


def why_no_gpu() -> str:
    """The cause and the remedy, for a process in which TensorFlow found no GPU."""
    facts = gather_facts(tensorflow_build())
    if facts.build == "cuda" and not _driver_problem(facts.driver, facts.visible_devices):
        facts = replace(facts, missing_libraries=probe_tensorflow().missing_libraries)  # Takes seconds, so only now.
    return explain(facts)
