"""Choosing this machine's devices. It must happen before TensorFlow runs its first op."""

import os
from collections.abc import Sequence
from contextlib import suppress

import tensorflow as tf

from rretina._cpus import get_memory_limit
from rretina._errors import UserError
from rretina.devices.diagnosis import why_no_gpu
from rretina.devices.probe import tensorflow_build
from rretina.devices.slurm import slurm_task

_RAM_FRACTION = 0.8


def _pool_cpu_memory() -> None:
    """TensorFlow's pooling allocator saves the page faults of fresh memory at every step. And at its limit it
    mostly raises an error that a run can recover from, where Linux would kill the process."""
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    if memory := get_memory_limit():
        os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(int(memory / 2**20 * _RAM_FRACTION)))


def select_devices(gpus: Sequence[int] | None, cpu_replicas: int | None, default_gpu_count: int | None = None) -> None:
    """Use the numbered GPUs (None for the first `default_gpu_count`, or all), or split the CPU into logical devices."""
    present = tf.config.list_physical_devices("GPU")
    gpus = [] if cpu_replicas else gpus
    if gpus and not present:
        raise UserError(f"--gpus asks for a GPU, but none is usable. {why_no_gpu()}")
    if gpus and max(gpus) >= len(present):
        raise UserError(
            f"--gpus asks for GPU {max(gpus)}, but TensorFlow sees {len(present)}, numbered from 0 within "
            "CUDA_VISIBLE_DEVICES. `rretina doctor` lists them."
        )
    chosen = _unnumbered(present)[:default_gpu_count] if gpus is None else [present[number] for number in gpus]
    if not chosen:
        _pool_cpu_memory()
    try:
        _configure(chosen, cpu_replicas)
    except RuntimeError:
        raise UserError(
            "TensorFlow already runs on other devices in this process, and cannot change them. Restart Python, or "
            "leave gpus and cpu_replicas out."
        ) from None


def _unnumbered(present: list[tf.config.PhysicalDevice]) -> list[tf.config.PhysicalDevice]:
    """All GPUs, or under Slurm, this task's."""
    task = slurm_task(os.environ)
    return [present[number] for number in task.own_gpus(len(present))] if task else present


def _configure(gpus: Sequence[tf.config.PhysicalDevice], cpu_replicas: int | None) -> None:
    if gpus != tf.config.get_visible_devices("GPU"):
        tf.config.set_visible_devices(gpus, "GPU")
    for gpu in gpus:
        if not tf.config.experimental.get_memory_growth(gpu):
            with suppress(RuntimeError):  # Too late if the program has used the GPU, which does no harm.
                tf.config.experimental.set_memory_growth(gpu, True)
    if cpu_replicas:
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * cpu_replicas)


def local_devices() -> list[str]:
    """The names of the chosen GPUs, or else of the logical CPUs."""
    return [device.name for device in tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")]


def fastest_precision() -> str:
    """What `train.precision="auto"` means here. GPUs compute bfloat16 fast from capability 8, and float16 from 7."""
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    oldest = min((each.get("compute_capability") or (0, 0) for each in details), default=(0, 0))
    return "bfloat16" if oldest[0] >= 8 else "float16" if oldest[0] == 7 else "float32"


def uses_xla_by_default() -> bool:
    """Only on CUDA and ROCm GPUs. XLA is slower on a CPU, and has no compiler for plug-ins such as Apple's Metal."""
    return bool(tf.config.get_visible_devices("GPU")) and tensorflow_build() in ("cuda", "rocm")
