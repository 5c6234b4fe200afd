"""A label file, read and parsed once however many formats look at it."""

import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from rretina._errors import UserError
from rretina.datasets.encoding import decode, decode_detected


class LabelFile:
    """`encoding` is the user's choice. `assumed_encoding` is set once `text` has had to assume a legacy one."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path = path
        self.encoding = encoding
        self.assumed_encoding: str | None = None
        self._parsed: dict[Callable[[LabelFile], Any], Any] = {}

    @cached_property
    def content(self) -> bytes:
        return self.path.read_bytes()

    @cached_property
    def text(self) -> str:
        if self.encoding:
            return decode(self.content, self.encoding, self.path)
        text, self.assumed_encoding = decode_detected(self.content)
        return text

    @cached_property
    def json(self) -> Any:
        try:
            return json.loads(self.text)
        except json.JSONDecodeError as error:
            cause = f"line {error.lineno}: not valid JSON ({error.msg})"
            raise UserError(f"{self.path}, {cause}. Export it again.") from None
        except UserError:
            raise
        except RecursionError, ValueError:
            cause = "the JSON is nested too deeply, or holds a huge number"
            raise UserError(f"{self.path}: {cause}. Export it again.") from None

    def parsed[T](self, parser: Callable[[LabelFile], T]) -> T:
        """The result of `parser(self)`, which is kept for the next caller."""
        if parser not in self._parsed:
            self._parsed[parser] = parser(self)
        return self._parsed[parser]
