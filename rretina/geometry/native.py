"""Finds and loads the C++ core, and calls it on NumPy arrays. No TensorFlow is needed, and calls release the GIL."""

import ctypes
import functools
import os
import sys
from pathlib import Path

import numpy as np

from rretina._errors import UserError

_LIBRARY = Path(__file__).with_name("librretina.so")
_INTERFACE_VERSION = 6  # Equal to kInterfaceVersion in csrc/numpy_binding.cc.
_MESSAGE_SIZE = 512
_ERRORS = {1: UserError, 2: MemoryError}
_REINSTALL = "install a C++17 compiler such as g++, then reinstall rretina with pip's --no-cache-dir"


class Unavailable(Exception):
    """The native back end cannot be used. The message is "<why>; <remedy>"."""


def _call(library: ctypes.CDLL, name: str, *arguments: np.ndarray | int | float) -> None:
    message = ctypes.create_string_buffer(_MESSAGE_SIZE)
    status = getattr(library, f"rretina_{name}")(*map(_to_c, arguments), message)
    if status:
        raise _ERRORS.get(status, RuntimeError)(message.value.decode(errors="replace"))


def _to_c(value: np.ndarray | int | float) -> object:
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return ctypes.c_double(value) if isinstance(value, float) else ctypes.c_int64(value)


def _why_missing() -> str:
    if sys.platform == "win32":
        return "the native library is not built on Windows; use Linux or WSL for it"
    checkout = Path(__file__).parents[2]
    if (checkout / "setup.py").is_file():
        return (
            f"rretina was imported from the source tree {checkout}, where the native library is not built; "
            "run `pip install -e .` there with a C++17 compiler installed, or work from another folder"
        )
    return f"the native library was not built at install; {_REINSTALL}"


@functools.cache
def _load() -> ctypes.CDLL | str:
    """The library, or why there is none."""
    if not _LIBRARY.is_file():
        return _why_missing()
    try:
        library = ctypes.CDLL(str(_LIBRARY))
        if library.rretina_interface_version() != _INTERFACE_VERSION:
            return f"the native library is from another version of rretina; {_REINSTALL}"
        overlap = np.zeros(1)
        _call(library, "box_iou", np.array([0.0, 0, 4, 2, 0]), 1, np.array([0, 0, 4, 2, np.pi / 2]), 1, overlap)
    except (OSError, AttributeError) as error:
        return f"the native library does not load: {error}; {_REINSTALL}"
    return library if abs(overlap[0] - 1 / 3) < 1e-12 else f"the native library failed its self-test; {_REINSTALL}"


def library() -> ctypes.CDLL:
    """The loaded core. Raises Unavailable."""
    forced = os.environ.get("RRETINA_BACKEND") or "auto"
    if forced not in ("auto", "portable"):
        raise UserError(f"RRETINA_BACKEND must be 'portable', 'auto' or unset, got {forced!r}.")
    if forced == "portable":
        raise Unavailable("RRETINA_BACKEND=portable is set; unset it for the native back end")
    loaded = _load()
    if isinstance(loaded, str):
        raise Unavailable(loaded)
    return loaded


def call(name: str, *arguments: np.ndarray | int | float) -> None:
    """Run `rretina_<name>` of csrc/numpy_binding.cc. Arrays must be contiguous, and of the types and sizes it takes."""
    _call(library(), name, *arguments)


def problem() -> str | None:
    """None if the library can be used, or else "<why not>; <remedy>"."""
    try:
        library()
    except Unavailable as error:
        return str(error)
    return None
