"""`rretina doctor`. TensorFlow is tried in a child process, so the report appears even when it cannot be imported."""

import argparse
import platform
from importlib import metadata
from importlib.util import find_spec

from rretina import __version__
from rretina.cli._console import say

_EXTRAS = {
    "pyogrio": "geo",
    "tf2onnx": "onnx",
    "onnx": "onnx",
    "onnxruntime": "onnx",
    "openvino": "openvino",
}
_PACKAGES = ("tensorflow", "keras", "numpy", "shapely", "cv2", "rasterio", *_EXTRAS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command takes no arguments."""


def _print_line(subject: str, finding: str) -> None:
    say(f"{subject:<12} {finding}")


def _report_versions() -> None:
    _print_line("rretina", __version__)
    _print_line("python", f"{platform.python_version()} on {platform.platform()}")
    providers = metadata.packages_distributions()
    for package in _PACKAGES:
        # Several distributions can provide one package, such as tensorflow-cpu, and two at once are worth seeing.
        names = sorted(set(providers.get(package, ())))
        versions = [metadata.version(name) + ("" if name == package else f" ({name})") for name in names]
        extra = f" (optional: the {_EXTRAS[package]} extra)" if package in _EXTRAS else ""
        _print_line(package, ", ".join(versions) or f"not installed{extra}")


def run(args: argparse.Namespace) -> int:
    from rretina.devices.diagnosis import describe_import_failure, explain, gather_facts
    from rretina.devices.probe import probe_tensorflow
    from rretina.geometry.backend import describe_backend

    _report_versions()
    if not find_spec("tensorflow") and find_spec("onnx") and (find_spec("onnxruntime") or find_spec("openvino")):
        _print_line("geometry", describe_backend())
        say("Without TensorFlow, predict takes ONNX files. To train or export, run: pip install tensorflow")
        return 0
    probe = probe_tensorflow()
    _print_line("geometry", probe.geometry or describe_backend())
    if probe.build is None:
        say(describe_import_failure(str(probe.failure)))
        return 1
    for device, error in probe.devices.items():
        _print_line(device, f"FAILED: {error}" if error else "works (ran a convolution and a matrix product)")
    for warning in probe.warnings:
        say(warning)
    if probe.failure:
        say(f"TensorFlow stopped: {probe.failure}")
    elif not any(device.startswith("GPU") for device in probe.devices):
        _print_line("GPU", f"none. {explain(gather_facts(probe.build, probe.missing_libraries))}")
    if not probe.warnings and any(error and device.startswith("GPU") for device, error in probe.devices.items()):
        missing = f"TensorFlow cannot load {', '.join(probe.missing_libraries)}. " if probe.missing_libraries else ""
        say(
            f'{missing}For CUDA libraries that match TensorFlow, run: pip install --upgrade "tensorflow[and-cuda]". '
            "Check with nvidia-smi that no other process fills the GPU."
        )
    return 1 if probe.failure or any(probe.devices.values()) else 0
