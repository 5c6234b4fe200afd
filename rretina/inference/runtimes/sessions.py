"""onnxruntime and OpenVINO behind one call. Both report usage to their makers unless they are told not to."""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from rretina._cpus import get_cpu_count
from rretina._errors import UserError
from rretina._log import logger

_GPU_PROVIDERS = ("CUDAExecutionProvider", "MIGraphXExecutionProvider", "ROCMExecutionProvider", "DmlExecutionProvider")
_OUT_OF_MEMORY = ("failed to allocate", "out of memory", "bad_alloc", "bad allocation", "alloc_failed")
_FATAL_ONLY = 4  # onnxruntime's errors reach us as exceptions anyway.


class Session(NamedTuple):
    """`run` takes the model's input and gives its outputs, in the model's order."""

    run: Callable[[np.ndarray], Sequence[np.ndarray]]
    device: str


def import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # Some Windows builds ignore the variable.
    return onnxruntime


def import_openvino() -> Any:
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
    import openvino

    return openvino


def open_session(model: onnx.ModelProto, name: str, runtime: str, gpus: Sequence[int] | None) -> Session:
    """Compile `model`, which messages call `name`. `gpus` are those that may be used; None means any."""
    # Neither library's exceptions have a common class below Exception.
    try:
        session = (_openvino if runtime == "openvino" else _onnxruntime)(model.SerializeToString(), gpus)
    except UserError:
        raise
    except Exception as error:
        hint = " Try --runtime onnxruntime, which takes more graphs." if runtime == "openvino" else ""
        raise UserError(f"{runtime} cannot load {name}: {str(error).strip()}{hint}") from None

    def run(batch: np.ndarray) -> Sequence[np.ndarray]:
        try:
            return session.run(batch)
        except Exception as error:
            if isinstance(error, MemoryError) or any(words in str(error).lower() for words in _OUT_OF_MEMORY):
                raise MemoryError from None
            raise UserError(f"{runtime} cannot run {name} on {list(batch.shape)}: {str(error).strip()}") from None

    return Session(run, session.device)


def _onnxruntime(content: bytes, gpus: Sequence[int] | None) -> Session:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    # Left alone, it counts every core of the machine, whatever this process may use.
    if get_cpu_count() < (os.cpu_count() or 1):
        options.intra_op_num_threads = get_cpu_count()
    options.add_session_config_entry("session.load_model_format", "ONNX")
    # Between batches, its threads would spin on the cores that read the next tiles.
    options.add_session_config_entry("session.force_spinning_stop", "1")

    installed = [name for name in _GPU_PROVIDERS if name in onnxruntime.get_available_providers()]
    requested = installed[:1] if gpus is None or gpus else []
    if gpus and not requested:
        raise UserError("--gpus asks for a GPU, but this onnxruntime has none. Install onnxruntime-gpu in its place.")
    if requested == ["CUDAExecutionProvider"]:
        onnxruntime.preload_dlls()  # The dynamic loader does not search pip's nvidia packages.
    providers = [(name, {"device_id": gpus[0] if gpus else 0}) for name in requested]
    session = onnxruntime.InferenceSession(content, options, providers=[*providers, "CPUExecutionProvider"])
    on_gpu = session.get_providers()[0] in requested
    if requested and not on_gpu:
        problem = f"onnxruntime could not start its {requested[0]}. Check the driver and the libraries that it needs"
        if gpus:
            raise UserError(f"{problem}, or pass --gpus none.")
        logger.warning(f"{problem}. The CPU is used.")
    session.disable_fallback()  # It would print, and go on without the GPU, where a smaller batch is enough.
    name = session.get_inputs()[0].name
    return Session(lambda batch: session.run(None, {name: batch}), "GPU" if on_gpu else "CPU")


def _openvino(content: bytes, gpus: Sequence[int] | None) -> Session:
    if gpus:
        raise UserError("rretina runs OpenVINO on the CPU. For a GPU, use --runtime onnxruntime.")
    core = import_openvino().Core()
    # Its default is bfloat16 or float16 on some CPUs, which would move boxes by whole pixels.
    # Shapes stay dynamic: fixing them gains about 6%, but OpenVINO 2026.5 then crashes on some small networks.
    compiled = core.compile_model(core.read_model(content), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return Session(lambda batch: compiled.create_infer_request().infer(batch).to_tuple(), "CPU")
