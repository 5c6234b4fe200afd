"""Trying TensorFlow and each of its devices in a child process.

A child can crash without ending the report, and can log the libraries that TensorFlow fails to load, which has to be
asked for before the import.
"""

import ctypes
import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

_MARK = "rretina-probe "
# Optional for TensorFlow, or the driver itself, which is judged apart.
_NOT_NEEDED = ("libnvinfer", "libcupti", "libcuda.so")
_NEWEST_COMPILED_CAPABILITY = 9  # The major version of the newest kernels in TensorFlow's wheel.
_CUDNN_WITHOUT_VOLTA = 91100  # cuDNN 9.11 dropped every compute capability below 7.5.


@dataclass(frozen=True)
class Probe:
    build: str | None = None  # "cuda", "rocm" or "cpu"; None when TensorFlow did not import.
    geometry: str | None = None
    devices: dict[str, str | None] = field(default_factory=dict)  # Each device's error, or None when it works.
    missing_libraries: tuple[str, ...] = ()
    warnings: Sequence[str] = ()
    failure: str | None = None  # Why the child ended early.


def probe_tensorflow() -> Probe:
    logging = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    # The child takes this process's import path, so that it tries the same TensorFlow.
    start = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as probe; probe._report()"
    child = subprocess.run(
        [sys.executable, "-c", start, *sys.path],
        env=os.environ | logging,
        capture_output=True,
        text=True,
        errors="replace",
    )
    return read_probe(child.stdout, child.stderr, child.returncode)


def read_probe(output: str, log: str, status: int) -> Probe:
    """Make sense of what the child printed, and of how it ended."""
    found: dict[str, Any] = {"devices": {}}
    for line in output.splitlines():
        if line.startswith(_MARK):
            found |= json.loads(line.removeprefix(_MARK))
    libraries = dict.fromkeys(re.findall(r"Could not load dynamic library '([^']+)'", log))
    failure = None
    if status:
        last_words = log.strip().rpartition("\n")[2]
        ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        failure = f"{last_words} ({ending})" if last_words else ending
        if status == -signal.SIGILL:
            failure = "this processor or emulator lacks instructions (AVX) that TensorFlow's wheels need"
    missing = tuple(name for name in libraries if not name.startswith(_NOT_NEEDED))
    return Probe(**found, missing_libraries=missing, failure=failure)


def tensorflow_build() -> str:
    import tensorflow as tf

    return "cuda" if tf.test.is_built_with_cuda() else "rocm" if tf.test.is_built_with_rocm() else "cpu"


def _get_cudnn_version() -> int:
    """The version of the cuDNN that TensorFlow has loaded, such as 91002 for 9.10.2, or 0 if there is none."""
    try:
        return int(ctypes.CDLL("libcudnn.so.9").cudnnGetVersion())
    except OSError:
        return 0


def find_gpu_warnings() -> list[str]:
    """A message with its remedy for each model of visible GPU that is too old for cuDNN or too new for TensorFlow."""
    import tensorflow as tf

    warnings = []
    for details in map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU")):
        if not (capability := details.get("compute_capability")):
            continue
        gpu = f"{details.get('device_name', 'The GPU')} has compute capability {capability[0]}.{capability[1]}"
        if capability < (7, 5) and _get_cudnn_version() >= _CUDNN_WITHOUT_VOLTA:
            warnings.append(
                f"{gpu}, which cuDNN 9.11 and later do not support, so convolutions will fail. Run: "
                "pip install nvidia-cudnn-cu12==9.10.2.21"
            )
        elif capability[0] > _NEWEST_COMPILED_CAPABILITY:
            warnings.append(
                f"{gpu}, and TensorFlow's wheel has kernels up to {_NEWEST_COMPILED_CAPABILITY}.0 only. The driver "
                "compiles them from PTX first, which can take 30 minutes or fail. Set CUDA_CACHE_MAXSIZE=4294967296 "
                "to keep the result between runs, or install a TensorFlow that was built for this GPU."
            )
    return list(dict.fromkeys(warnings))


def _kernel_error(device: str, xla: bool) -> str | None:
    """Run a convolution and a matrix product, which load cuDNN and cuBLAS on a GPU, and check the answer."""
    import tensorflow as tf

    @tf.function(jit_compile=xla, autograph=False)
    def kernel(image: tf.Tensor) -> tf.Tensor:
        rows = tf.reshape(tf.nn.conv2d(image, tf.ones([3, 3, 8, 8]), 1, "VALID"), [-1, 8])
        return tf.matmul(rows, tf.ones([8, 8]))

    try:
        with tf.device(device):
            answer = kernel(tf.ones([1, 16, 16, 8])).numpy()
    except (tf.errors.OpError, RuntimeError) as error:
        return f"{'XLA: ' if xla else ''}{' '.join(str(error).split())[-400:]}"
    return None if (answer == 3 * 3 * 8 * 8).all() else "a convolution gave the wrong answer"


def _report() -> None:
    """The child's work. Each finding is printed at once, so that a crash keeps the ones before it."""

    def tell(**findings: Any) -> None:
        print(f"\n{_MARK}{json.dumps(findings)}", flush=True)

    import tensorflow as tf

    from rretina.geometry.backend import describe_backend

    tell(build=tensorflow_build())
    tell(geometry=describe_backend())
    tell(warnings=find_gpu_warnings())
    tf.config.set_soft_device_placement(False)
    devices: dict[str, str | None] = {}
    for device in tf.config.list_physical_devices():
        name = device.name.removeprefix("/physical_device:")
        model = tf.config.experimental.get_device_details(device).get("device_name")
        label = f"{name} ({model})" if model else name
        tell(devices=devices | {label: "TensorFlow crashed on it"})
        # Training compiles with XLA on GPUs, which needs more of CUDA (ptxas, libdevice) than plain kernels do.
        with_xla = tf.test.is_built_with_cuda() and device.device_type == "GPU"
        devices[label] = _kernel_error(name, xla=False) or (_kernel_error(name, xla=True) if with_xla else None)
        tell(devices=devices)
