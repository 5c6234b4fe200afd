"""`rretina.export`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rretina._errors import UserError, require_extra
from rretina._files import check_outputs
from rretina._log import logger
from rretina.config import Config
from rretina.devices.startup import start_tensorflow, stderr_only_on_failure
from rretina.evaluation.scores import Scores
from rretina.inference.export import output
from rretina.inference.runtimes.description import describe
from rretina.model.store import find_model, load_model, read_config


@dataclass(frozen=True)
class Export:
    """What `rretina.export` wrote. It can be passed wherever a path can.

    Attributes:
        path: The ONNX file, or the SavedModel's directory.
        float_scores, int8_scores: The metrics before and after quantization, on scenes that did not calibrate it.
            They are None without `int8`, or without labelled scenes.
    """

    path: Path
    float_scores: Scores | None = None
    int8_scores: Scores | None = None

    def __fspath__(self) -> str:
        return os.fspath(self.path)


def export(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    format: str | None = None,
    *,
    raw: bool = False,
    int8: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Export:
    """Write a model in stock ops. By default it takes one tile, and has rotated NMS inside.

    Args:
        model: A run directory, a model directory such as `RUN/best`, or a published name.
        out: The SavedModel's directory, or the ONNX file.
        format: "savedmodel" or "onnx". The default is ONNX when `out` ends in .onnx, or with `raw` or `int8`.
        raw: Leave NMS out, and take any batch and tile size.
        int8: A data set, or a directory of images, to calibrate an int8 model on. It implies `raw`.
        settings: How to read the labels of `int8`, such as `{"data.label_format": "yolo"}`.
        overwrite: Also replace files that were edited, or that this function did not write.

    Returns:
        The `path` that was written, and for int8 the `float_scores` and `int8_scores`.

    Example:
        >>> rretina.export("runs/dota", "model.onnx", int8="DOTA").int8_scores.map50
    """
    if format not in (None, "savedmodel", "onnx"):
        raise UserError(f"format must be 'savedmodel' or 'onnx', but is {format!r}.")
    raw, path = raw or int8 is not None, Path(out)
    if raw and format == "savedmodel":
        raise UserError("Raw and int8 exports are ONNX files, so the format cannot be savedmodel.")
    if settings and int8 is None:
        raise UserError("The label options say how to read the data of --int8, which was not given.")
    is_onnx = raw or format == "onnx" or (format is None and path.suffix.lower() == ".onnx")
    if is_onnx:
        require_extra("onnx", "onnx" if raw else "tf2onnx", "ONNX export")
        path = path / "model.onnx" if path.is_dir() else path
        check_outputs([path], ())
        output.check_onnx_output(path, overwrite)
    else:
        output.check_saved_model_output(path, overwrite)
    directory = find_model(model)
    if int8 is not None:
        return _export_int8(directory, path, Path(int8), settings or {}, overwrite)
    start_tensorflow(default_gpu_count=1)
    network, config = load_model(directory)
    if raw:
        from rretina.inference.export.raw import raw_graph

        output.save_onnx(raw_graph(network, config), describe(config, raw=True), path, overwrite)
        _log_raw_tensors(config)
        return Export(path)
    from rretina.inference.export.with_nms import tile_graph, write_saved_model

    with stderr_only_on_failure():
        if is_onnx:
            output.save_onnx(tile_graph(network, config), describe(config), path, overwrite)
        else:
            output.save_saved_model(partial(write_saved_model, network, config), describe(config), path, overwrite)
    _log_tensors_with_nms(config)
    return Export(path)


def _export_int8(directory: Path, path: Path, data: Path, settings: Mapping[str, Any], overwrite: bool) -> Export:
    require_extra("onnx", "onnxruntime", "int8 export")
    from rretina.api._int8 import sample_calibration_tiles, score_graph, select_scenes
    from rretina.inference.export.quantize import quantize

    calibration, held_out = select_scenes(data, read_config(directory), Config().updated(settings).data)
    start_tensorflow(default_gpu_count=1)
    from rretina.inference.export.raw import raw_graph

    network, config = load_model(directory)
    graph = raw_graph(network, config)
    quantized = quantize(graph, sample_calibration_tiles(calibration, config))
    output.save_onnx(quantized, describe(config, raw=True), path, overwrite)
    _log_raw_tensors(config)
    if not held_out.scenes:
        return Export(path)
    return Export(path, score_graph(graph, "float", config, held_out), score_graph(quantized, "int8", config, held_out))


def _describe_pixels(config: Config, *shape: object) -> str:
    channels = config.input.channels
    return f"uint8 {'RGB ' if channels == 3 else ''}[{','.join(map(str, (*shape, channels)))}]"


def _log_tensors_with_nms(config: Config) -> None:
    size, headings = config.data.tile_size, ", headings [N]" if any(config.data.has_heading) else ""
    logger.info(
        f"Input:   tile, {_describe_pixels(config, 1, size, size)}\n"
        f"Outputs: boxes [N,5] (cx, cy, w, h, angle), scores [N], labels [N]{headings}\n"
        f"Rotated NMS is inside, over the best {config.predict.candidates:,} candidates that score at least "
        f"{config.predict.score}."
    )


def _log_raw_tensors(config: Config) -> None:
    classes, headings = len(config.data.classes or ()), ", headings [B,A]" if any(config.data.has_heading) else ""
    logger.info(
        f"Input:   tiles, {_describe_pixels(config, 'B', 'H', 'W')}\n"
        f"Outputs: boxes [B,A,5] (cx, cy, w, h, angle), scores [B,A,{classes}]{headings}, a row for each anchor, "
        "before NMS"
    )
