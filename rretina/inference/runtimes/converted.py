"""The ONNX graph of a model directory. It takes TensorFlow to make, so it is made once and kept in the user's cache."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import onnx

from rretina import __version__
from rretina._errors import UserError
from rretina._files import compute_digest, get_cache_directory, write_file
from rretina._log import logger
from rretina.devices.startup import start_tensorflow
from rretina.inference.runtimes.onnx_file import metadata, read_onnx
from rretina.model.store import load_model, model_files

_SOURCE_KEY = "rretina_source"


def converted_model(directory: Path, gpus: Sequence[int] | None) -> onnx.ModelProto:
    """`gpus` are the ones that the user selected for the ONNX runtime. TensorFlow then converts on the CPU."""
    # One file for each directory, so that a run whose weights keep changing does not fill the cache.
    path = get_cache_directory() / "onnx" / f"{hashlib.sha256(os.fsencode(directory.resolve())).hexdigest()[:32]}.onnx"
    files = [file for file in model_files(directory) if file.is_file()]
    source = " ".join([__version__, *map(compute_digest, files)])
    with suppress(UserError):
        if metadata(model := read_onnx(path)).get(_SOURCE_KEY) == source:
            return model

    logger.info("Converting the model to ONNX, which is done once.")
    start_tensorflow(default_gpu_count=1 if gpus is None else 0)
    from rretina.inference.export.raw import raw_graph

    model = raw_graph(*load_model(directory))
    onnx.helper.set_model_props(model, {_SOURCE_KEY: source})
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, model.SerializeToString(), durable=True)
    except OSError as error:
        logger.warning(f"Cannot keep the converted model in {path.parent}: {error.strerror}.")
    return model
