"""Choosing between the native back end and the portable one."""

import ctypes
import sys
from typing import Literal

from rretina._errors import UserError
from rretina.geometry import native

Backend = Literal["auto", "native", "portable"]


def use_native(backend: Backend = "auto", *, in_graph: bool = False) -> bool:
    """Whether `backend` means the native one here. Graphs also need its ops registered, which imports TensorFlow."""
    if backend not in ("auto", "native", "portable"):
        raise UserError(f"backend must be 'auto', 'native' or 'portable', got {backend!r}.")
    problem = None if backend == "portable" else _problem(in_graph)
    if problem and backend == "native":
        raise UserError(f"The native back end is not available: {problem}.")
    return backend != "portable" and not problem


def _problem(in_graph: bool) -> str | None:
    if not in_graph:
        return native.problem()
    from rretina.geometry import ops

    return ops.problem()


def describe_backend() -> str:
    """One line: "native (AVX2)" or "portable (<why>; <remedy>)". Once TensorFlow is loaded, it covers the ops too."""
    if problem := _problem(in_graph="tensorflow" in sys.modules):
        return f"portable ({problem})"
    instruction_set = native.library().rretina_instruction_set
    instruction_set.restype = ctypes.c_char_p
    return f"native ({instruction_set().decode()})"
