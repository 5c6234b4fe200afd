"""Loading a model into onnxruntime or OpenVINO."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from rretina._errors import UserError
from rretina.config import Config
from rretina.inference.runtimes import exported
from rretina.inference.runtimes.converted import converted_model
from rretina.inference.runtimes.description import METADATA_KEY, read_description
from rretina.inference.runtimes.onnx_file import MAX_TILE_SIZE, ImageInput, image_input, metadata, read_onnx
from rretina.inference.runtimes.protocol import Runtime
from rretina.inference.runtimes.sessions import open_session
from rretina.inference.runtimes.settings import with_settings
from rretina.inference.runtimes.ultralytics import UltralyticsRuntime, ultralytics_config
from rretina.model.store import find_model, read_config


def load_directory(
    model: str | os.PathLike[str], runtime: str, gpus: Sequence[int] | None, settings: Mapping[str, Any]
) -> Runtime:
    """A run or model directory, or a published name, through its raw export."""
    directory = find_model(model)
    config = with_settings(read_config(directory), settings)
    return exported.RawExportRuntime(open_session(converted_model(directory, gpus), str(model), runtime, gpus), config)


def load_file(path: Path, runtime: str, gpus: Sequence[int] | None, settings: Mapping[str, Any]) -> Runtime:
    model = read_onnx(path)
    try:
        kind, stored, image = _identify(model)
    except UserError as error:
        raise UserError(f"Cannot use {path}: {error}") from None
    config = with_settings(stored, settings)
    # The third side is a height or a width, wherever the channels are.
    if image.shape[2] and config.data.tile_size != stored.data.tile_size:
        raise UserError(f"{path} takes tiles of {stored.data.tile_size} px only, so data.tile_size cannot be changed.")
    session = open_session(model, str(path), runtime, gpus)
    if kind == "ultralytics":
        return UltralyticsRuntime(session, image, config)
    if kind == "raw":
        return exported.RawExportRuntime(session, config)
    return exported.TileExportRuntime(session, config, stored)


def _identify(model: onnx.ModelProto) -> tuple[str, Config, ImageInput]:
    """The kind of export ("raw", "tile" or "ultralytics"), its settings and its input. Readies its outputs too."""
    entries = metadata(model)
    if METADATA_KEY not in entries and "task" not in entries:
        raise UserError("it has neither rretina's metadata nor Ultralytics', so its classes and outputs are unknown.")
    image = image_input(model)
    if METADATA_KEY in entries:
        config, raw = read_description(entries[METADATA_KEY])
        kind = "raw" if raw else "tile"
    else:
        kind, config = "ultralytics", ultralytics_config(entries, image)
    size = config.data.tile_size
    if size > MAX_TILE_SIZE:
        raise UserError(f"its tiles of {size:,} px are over the limit of {MAX_TILE_SIZE:,} px.")
    if kind == "ultralytics":
        return kind, config, image

    expected = (*((None, None, None) if kind == "raw" else (1, size, size)), config.input.channels)
    if image != (np.uint8, expected):
        raise UserError(f"it takes {image.dtype} {list(image.shape)}, and its metadata says uint8 {list(expected)}.")
    exported.order_outputs(model, exported.output_names(config, kind == "raw"))
    if kind == "tile":
        exported.remove_nms(model)
    return kind, config, image
