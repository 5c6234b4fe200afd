"""PyTorch's two file formats, read without PyTorch: the zip that training writes, and the older stream of pickles."""

import io
import math
import mmap
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rretina._errors import UserError
from rretina.model.importers.unpickler import Name, Unpickler, Unread

_STREAM_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    "torch.DoubleStorage": "<f8",
    "torch.FloatStorage": "<f4",
    "torch.HalfStorage": "<f2",
    "torch.LongStorage": "<i8",
    "torch.IntStorage": "<i4",
    "torch.ByteStorage": "u1",
    "torch.BoolStorage": "?",
}
# What training leaves in a checkpoint's meta, metrics, logs and scheduler.
_UNREAD_NAMES = (
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *("numpy.dtype", "numpy.ndarray", "_codecs.encode", "collections.Counter", "collections.defaultdict"),
    *("__builtin__.set", "torch.Size", "torch.device", "mmcv.utils.config.ConfigDict"),
    *("torch.torch_version.TorchVersion", "mmengine.config.config.ConfigDict"),
    *("mmengine.logging.history_buffer.HistoryBuffer", "__builtin__.getattr"),  # Its state refers to its own methods.
)


@dataclass
class _Storage:
    dtype: np.dtype
    length: int
    data: memoryview | None = None


@dataclass(frozen=True)
class Tensor:
    """A view of a storage. It takes no memory until it is read, so its shape can be checked first."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def read(self) -> np.ndarray:
        """The values, as float32."""
        data, size = self.storage.data, self.storage.dtype.itemsize
        last = self.offset + sum((length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True))
        if data is None or max(last + 1, math.prod(self.shape)) * size > len(data):
            raise UserError("the file is damaged: a tensor is larger than its data")
        strides = [stride * size for stride in self.strides]
        with np.errstate(all="ignore"):  # Values that are not finite are reported by name, later.
            return np.ndarray(self.shape, self.storage.dtype, data, self.offset * size, strides).astype(np.float32)


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**48


def _rebuild_tensor(storage: Any, offset: Any, shape: Any, strides: Any, *_: Any) -> Tensor:
    sound = isinstance(storage, _Storage) and isinstance(shape, tuple) and isinstance(strides, tuple)
    if not (sound and len(shape) == len(strides) <= 8 and all(map(_is_count, (offset, *shape, *strides)))):
        raise ValueError("a tensor with no sound shape")
    return Tensor(storage, offset, shape, strides)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": lambda: {},
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    **dict.fromkeys((*_STORAGE_TYPES, *_UNREAD_NAMES), Unread),
}


class _Reader:
    def __init__(self, skip_unknown: bool) -> None:
        self._storages: dict[str, _Storage] = {}
        self._unpickle = Unpickler(_BUILDERS, self._storage, skip_unknown).load

    def _storage(self, reference: Any) -> _Storage:
        _, kind, key, _, length = reference[:5]
        if not (isinstance(kind, Name) and kind.text in _STORAGE_TYPES and isinstance(key, str) and _is_count(length)):
            raise ValueError("a storage of no known kind")
        return self._storages.setdefault(key, _Storage(np.dtype(_STORAGE_TYPES[kind.text]), length))

    def read_zip(self, path: Path) -> Any:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            # PyTorch does not compress, so this refuses only a file that would expand beyond its size.
            stored = all(member.compress_type == zipfile.ZIP_STORED for member in members)
            if not stored or sum(member.compress_size for member in members) > path.stat().st_size:
                raise UserError("it is a compressed archive. Unpack it, and name the checkpoint inside")
            by_name = {member.filename.partition("/")[2]: member for member in members}
            if "byteorder" in by_name and archive.read(by_name["byteorder"]) != b"little":
                raise UserError("it was saved on a big-endian machine")
            content = self._unpickle(io.BytesIO(archive.read(by_name["data.pkl"])))
            for key, storage in self._storages.items():
                storage.data = memoryview(archive.read(by_name[f"data/{key}"]))
        return content

    def read_stream(self, stream: mmap.mmap) -> Any:
        """Five pickles, of which the last lists the storages. Each then follows as its length and its values."""
        if self._unpickle(stream) != _STREAM_MAGIC:
            raise ValueError("no PyTorch signature")
        _, system, content, keys = (self._unpickle(stream) for _ in range(4))
        if not system["little_endian"]:
            raise UserError("it was saved on a big-endian machine")
        for key in keys:
            storage = self._storages[key if isinstance(key, str) else ""]
            size = storage.length * storage.dtype.itemsize
            length, storage.data = int.from_bytes(stream.read(8), "little"), memoryview(stream.read(size))
            if length != storage.length or len(storage.data) != size:
                raise ValueError("a storage is cut short")
        return content


def read_torch_file(path: Path, skip_unknown: bool = False) -> Any:
    """What `torch.load` would give, with a `Tensor` for each tensor. Nothing in the file is run.

    A file that names an unlisted class or function is refused, unless `skip_unknown` asks to pass over it.
    """
    reader = _Reader(skip_unknown)
    with path.open("rb") as file:
        try:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as stream:
                return reader.read_zip(path) if stream[:2] == b"PK" else reader.read_stream(stream)
        except UserError:
            raise
        except ValueError, TypeError, LookupError, OverflowError, EOFError, OSError, RuntimeError, zipfile.BadZipFile:
            raise UserError("it is not a PyTorch checkpoint, or is damaged or cut short") from None
