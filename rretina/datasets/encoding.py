"""Turning the bytes of users' files into text."""

import codecs
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from rretina._errors import UserError
from rretina._messages import counted, some_of

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_LEGACY_TITLES = {"gb18030": "GBK", "cp1252": "Windows-1252"}
_DIGITS_AND_PUNCTUATION_TO_SPACE = bytes.maketrans(bytes(range(0x40)), b" " * 0x40)


def detect_encoding(content: bytes) -> str:
    """UTF-8, -16 or -32, or the legacy encoding of Chinese or Western Windows."""
    if b"\0" not in content:
        if content.isascii():
            return "utf-8"
        # chardet needs prose. Among rows of coordinates it takes Chinese class names for Western ones.
        words = dict.fromkeys(content.translate(_DIGITS_AND_PUNCTUATION_TO_SPACE).split())
        content = b"".join(word + b" " for word in words if not word.isascii())
    import chardet

    guess = chardet.detect(content, include_encodings=[*_UNICODE, *_LEGACY_TITLES], compat_names=False)
    return guess["encoding"] or "utf-8"


def decode(content: bytes, encoding: str | None = None, path: Path | str = "The file") -> str:
    """The text in the encoding that the user named, which must fit it, or else in the one detected."""
    if encoding is None:
        return decode_detected(content)[0]
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        line = content[: getattr(error, "start", 0)].count(b"\n") + 1
        raise UserError(f"{path}, line {line}: this is not {encoding} text. Name another --encoding.") from None


def decode_detected(content: bytes) -> tuple[str, str | None]:
    """The text, and the legacy encoding that it was assumed to be in, if any."""
    encoding = detect_encoding(content)
    return content.decode(encoding, "replace").removeprefix("\ufeff"), encoding if encoding in _LEGACY_TITLES else None


def check_encoding(name: str) -> None:
    try:
        codecs.lookup(name)
        "a".encode(name)  # Some codecs, such as base64, are not for text.
    except LookupError, ValueError:
        raise UserError(f"--encoding takes a name such as utf-8, gbk, cp1251 or shift_jis, but got {name!r}.") from None


def encoding_warnings(assumed: Mapping[Path, str | None]) -> list[str]:
    """A warning for each legacy encoding that files were assumed to be in."""
    files = defaultdict(list)
    for path, encoding in assumed.items():
        if encoding:
            files[_LEGACY_TITLES.get(encoding, encoding)].append(path)
    return [
        f"Assumed the encoding {title} for {counted(len(paths), 'file')} not in UTF-8: {some_of(paths, 3)}. "
        "If names look wrong, name the right one with --encoding."
        for title, paths in files.items()
    ]
