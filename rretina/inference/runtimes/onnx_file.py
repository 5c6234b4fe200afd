"""Reading an ONNX file that anyone may have written."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

from rretina._errors import UserError

MAX_TILE_SIZE, MAX_BATCH = 8192, 256
_MAX_BYTES = 2**31  # Protocol buffers' own limit.
_STANDARD_DOMAINS = ("", "ai.onnx")  # Other domains have ops, such as EPContext, that load compiled code.


class ImageInput(NamedTuple):
    """A model's only input. A side of `shape` is None where it may have any length."""

    dtype: np.dtype
    shape: tuple[int | None, ...]


def read_onnx(path: Path) -> onnx.ModelProto:
    """The model in the file. It is refused if running it would take another file, or an op from outside ONNX."""
    try:
        if path.stat().st_size >= _MAX_BYTES:
            raise DecodeError
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.node:
        raise UserError(f"{path} is not an ONNX model, or it is cut short.")
    model.DiscardUnknownFields()  # So that a runtime sees nothing that was not checked here.
    for part in _parts(model):
        if isinstance(part, onnx.TensorProto) and (part.data_location == part.EXTERNAL or part.external_data):
            raise UserError(
                f"{path} keeps weights in other files, which rretina does not open. If you trust it, make one file "
                "of it: onnx.save(onnx.load(OLD), NEW)."
            )
        if isinstance(part, onnx.NodeProto) and part.domain not in _STANDARD_DOMAINS:
            raise UserError(
                f"{path} uses {part.op_type!r} from {part.domain!r}, and rretina runs standard ONNX ops only. Use the "
                "model as it was exported, before any optimizer saved it."
            )
    return model


def _parts(message: Message) -> Iterator[Message]:
    """Every message inside this one: tensors and nodes also sit in attributes, subgraphs and functions."""
    yield message
    if not isinstance(message, onnx.TensorProto):
        for field, value in message.ListFields():
            if field.message_type:
                for child in [value] if isinstance(value, Message) else value:
                    yield from _parts(child)


def metadata(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def image_input(model: onnx.ModelProto) -> ImageInput:
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value.type.tensor_type for value in model.graph.input if value.name not in weights]
    dtypes: dict[int, Any] = {
        onnx.TensorProto.UINT8: np.uint8,
        onnx.TensorProto.FLOAT: np.float32,
        onnx.TensorProto.FLOAT16: np.float16,
    }
    if len(inputs) != 1 or len(inputs[0].shape.dim) != 4 or inputs[0].elem_type not in dtypes:
        raise UserError("its input is not one batch of images.")
    shape = tuple(side.dim_value if side.dim_value > 0 else None for side in inputs[0].shape.dim)
    if (shape[0] or 1) > MAX_BATCH or max(side or 1 for side in shape) > MAX_TILE_SIZE:
        raise UserError(f"its input {list(shape)} is over the limit of {MAX_BATCH} tiles of {MAX_TILE_SIZE:,} px.")
    return ImageInput(np.dtype(dtypes[inputs[0].elem_type]), shape)
