"""Reading a checkpoint's pickle as data.

Python's own unpickler calls what a file names, and even with `find_class` restricted, a file can change the allowed
objects, or exhaust the stack and memory through hashing and the memo. So the few instructions that PyTorch writes are
followed here, and a name that a file mentions is never imported or called: it only chooses among our own functions.
"""

import pickletools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rretina._errors import UserError

_MAX_INSTRUCTIONS = 2_000_000  # ResNet-152 with its optimizer takes about 100,000.
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLE_LENGTHS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_LITERALS = {
    *("BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES"),
}


@dataclass(frozen=True)
class Name:
    """A class or function that the file mentions, such as `torch.FloatStorage`."""

    text: str


class Unread(dict[Any, Any]):
    """Stands for an object that no model needs, such as a NumPy number among the metrics."""

    def __init__(self, *_: Any) -> None:
        super().__init__()


class Unpickler:
    """`builders` maps each allowed name to what stands in for calling it. Any other name is refused, or with
    `skip_unknown` gives an `Unread`. `persistent_load` turns PyTorch's reference to a storage into an object."""

    def __init__(
        self, builders: Mapping[str, Callable[..., Any]], persistent_load: Callable[[Any], Any], skip_unknown: bool
    ) -> None:
        self._builders, self._persistent_load, self._skip_unknown = builders, persistent_load, skip_unknown
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def load(self, stream: Any) -> Any:
        """Read one pickle, and leave `stream` just past it. A damaged one raises ValueError, TypeError or
        LookupError."""
        self._stack, self._marks, self._memo = [], [], {}
        for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
            if count > _MAX_INSTRUCTIONS:
                raise UserError(f"it holds more than the limit of {_MAX_INSTRUCTIONS:,} pickle instructions")
            self._follow(opcode.name, argument)
        return self._stack.pop()

    def _follow(self, instruction: str, argument: Any) -> None:
        stack = self._stack
        match instruction:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self._marks.append(len(stack))
            case "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "APPEND" | "APPENDS":
                items = self._pop(1) if instruction == "APPEND" else self._pop_to_mark()
                list.extend(stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if instruction == "SETITEM" else self._pop_to_mark()
                # Only text is hashed, since other keys can be made to take for ever. No model needs them.
                pairs = zip(items[::2], items[1::2], strict=True)
                dict.update(stack[-1], [(key, value) for key, value in pairs if isinstance(key, str)])
            case "BUILD":
                stack.pop()  # An object's attributes, such as a state dict's version numbers.
            case _:
                stack.append(self._value(instruction, argument))

    def _value(self, instruction: str, argument: Any) -> Any:
        if instruction in _LITERALS:
            return argument
        if instruction in _CONSTANTS:
            return _CONSTANTS[instruction]
        if instruction in _TUPLE_LENGTHS:
            return tuple(self._pop(_TUPLE_LENGTHS[instruction]))
        match instruction:
            case "TUPLE":
                return tuple(self._pop_to_mark())
            case "EMPTY_LIST":
                return []
            case "EMPTY_DICT":
                return {}
            case "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "BINPERSID":
                return self._persistent_load(self._stack.pop())
            case "GLOBAL" | "INST":
                return self._name(argument.replace(" ", "."))
            case "STACK_GLOBAL":
                return self._name(".".join(self._pop(2)))
            case "REDUCE" | "NEWOBJ":
                name, arguments = self._pop(2)
                if not isinstance(name, Name) or not isinstance(arguments, tuple) or len(arguments) > 16:
                    raise ValueError("a call that PyTorch does not write")
                return self._builders.get(name.text, Unread)(*arguments)
        raise ValueError(f"the pickle instruction {instruction}, which PyTorch does not write")

    def _name(self, text: str) -> Name:
        if text not in self._builders and not self._skip_unknown:
            raise UserError(f"it names {text[:80]!r}, which is not among the names that a checkpoint may hold")
        return Name(text)

    def _pop(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        return self._pop(len(self._stack) - self._marks.pop())
