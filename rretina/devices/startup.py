"""Starting TensorFlow without its log noise, and with the settings that it reads only once."""

import importlib.util
import os
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rretina._cpus import get_cpu_count
from rretina._errors import UserError
from rretina.devices.diagnosis import describe_import_failure

_STARTING = threading.Lock()
_CV_CPU_AVX_512F = 13  # OpenCV's Python module does not name it.


@contextmanager
def stderr_only_on_failure() -> Iterator[None]:
    """Hold back what C++ code prints where no log level reaches."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except UserError:
            raise
        except Exception:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)


def _has_avx512() -> bool:
    import cv2

    return cv2.checkHardwareSupport(_CV_CPU_AVX_512F)


def start_tensorflow(
    gpus: Sequence[int] | None = None, cpu_replicas: int | None = None, default_gpu_count: int | None = None
) -> None:
    """Import TensorFlow and select its devices.

    Without `gpus`, a program that has imported TensorFlow keeps its devices. Any other gets the first
    `default_gpu_count` GPUs, or all of them: TensorFlow creates a context, which takes memory, on each visible GPU.
    """
    if cpu_replicas and gpus:
        raise UserError("--cpu-replicas and --gpus exclude each other: give one of them.")
    if importlib.util.find_spec("tensorflow") is None:
        raise UserError(
            "This needs TensorFlow: pip install tensorflow. Without it, rretina predicts with ONNX files, which "
            "`rretina export MODEL model.onnx --raw` makes on a machine that has it."
        )
    with _STARTING:
        first = "tensorflow" not in sys.modules
        if first:
            _import_quietly()
        if first or gpus is not None or cpu_replicas:
            from rretina.devices.selection import select_devices

            with stderr_only_on_failure():
                select_devices(gpus, cpu_replicas, default_gpu_count)


def _import_quietly() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Without AVX-512, oneDNN can fall back to scalar convolutions: see docs/performance.md.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1" if _has_avx512() else "0")
    if (cores := get_cpu_count()) < (os.cpu_count() or 1):  # TensorFlow does not see a container's quota.
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(cores))
    with stderr_only_on_failure():
        try:
            import tensorflow as tf
        except Exception as error:  # A mismatched NumPy or protobuf raises anything, from deep inside the package.
            raise UserError(describe_import_failure(f"{type(error).__name__}: {error}")) from None

    tf.get_logger().setLevel("ERROR")
