"""From what the user names as the model to a runtime. Only the runtime that is chosen is imported."""

import importlib.util
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rretina._errors import UserError, require_extra
from rretina._log import logger
from rretina.devices.probe import find_gpu_warnings
from rretina.devices.startup import start_tensorflow
from rretina.inference.runtimes.protocol import Runtime
from rretina.inference.runtimes.settings import with_settings
from rretina.inference.runtimes.spread import spread

RUNTIMES = ("tensorflow", "onnxruntime", "openvino")
_EXTRAS = {"onnxruntime": "onnx", "openvino": "openvino"}


def load_runtime(
    model: str | os.PathLike[str],
    gpus: Sequence[int] | None = None,
    runtime: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Runtime:
    """`model` is a run or model directory, an ONNX file or a published name.

    `gpus` are those to use; None means the first. `runtime` is one of `RUNTIMES`: by default onnxruntime for an
    ONNX file, and else TensorFlow. `settings` are dotted keys that change how the model predicts.
    """
    if runtime not in (None, *RUNTIMES):
        raise UserError(f"The runtime must be one of {', '.join(RUNTIMES)}, but is {runtime!r}.")
    file = onnx_file(model)
    if file and runtime == "tensorflow":
        raise UserError(f"TensorFlow cannot run the ONNX file {file}. Choose the runtime onnxruntime or openvino.")
    runtime = runtime or (_installed_onnx_runtime() if file else "tensorflow")
    if runtime == "tensorflow":
        return _load_tensorflow(model, gpus, settings or {})

    if (settings or {}).get("predict.precision", "float32") != "float32":
        raise UserError(f"predict.precision is for the runtime tensorflow. For {runtime}, see `rretina export --int8`.")
    for module in runtime, "onnx":
        require_extra(_EXTRAS[runtime], module, f"Predicting with {file or runtime}")
    from rretina.inference.runtimes.load_onnx import load_directory, load_file

    load = partial(load_file, file) if file else partial(load_directory, model)
    return spread([load(runtime, own, settings or {}) for own in ([[gpu] for gpu in gpus] if gpus else [gpus])])


def onnx_file(model: str | os.PathLike[str]) -> Path | None:
    """The ONNX file that `model` stands for, or None if it should be a model directory or a published name."""
    path = Path(model)
    if path.is_dir():  # `export` writes this name into a directory.
        holds_a_model = (path / "model.json").exists() or (path / "model").exists()
        return path / "model.onnx" if (path / "model.onnx").is_file() and not holds_a_model else None
    if path.suffix.lower() in (".pt", ".pth"):
        raise UserError(
            f"{path} is a PyTorch file. Convert an mmrotate or oriented-det checkpoint with `rretina import`, and an "
            "Ultralytics model with `yolo export format=onnx`."
        )
    return path if path.is_file() or path.suffix.lower() == ".onnx" else None


def _installed_onnx_runtime() -> str:
    return next((name for name in _EXTRAS if importlib.util.find_spec(name)), "onnxruntime")


def _load_tensorflow(model: str | os.PathLike[str], gpus: Sequence[int] | None, settings: Mapping[str, Any]) -> Runtime:
    start_tensorflow(gpus, default_gpu_count=1)
    import tensorflow as tf

    from rretina.devices.selection import local_devices
    from rretina.inference.runtimes.tensorflow import TensorFlowRuntime
    from rretina.model.store import load_model

    for warning in find_gpu_warnings():
        logger.warning(warning)

    def load(device: str) -> Runtime:
        with tf.device(device):
            network, config = load_model(model)
        return TensorFlowRuntime(network, with_settings(config, settings))

    only_first = gpus is None and tf.config.get_visible_devices("GPU")  # Someone may be training on the others.
    return spread([load(device) for device in local_devices()[: 1 if only_first else None]])
