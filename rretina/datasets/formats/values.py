"""Numbers, flags and class names from the fields of label files. Each raises a ValueError that names the cause."""

import math

from rretina.datasets.text import LARGEST_NUMBER, could_be_thousands, is_number


def to_number(value: object, what: str) -> float:
    """A finite number from a field of XML or JSON, or a ValueError that names the field."""
    text = str(value).strip().replace("\u2212", "-")
    if could_be_thousands(text):
        raise ValueError(f"{what} is ambiguous: {text!r} could be {text.replace(',', '')} or {text.replace(',', '.')}")
    if not is_number(text) or not math.fabs(number := float(text.replace(",", "."))) <= LARGEST_NUMBER:
        raise ValueError(f"{what} must be a number, but is {'missing' if value is None else repr(text[:40])}")
    return number


def to_flag(value: object) -> int:
    text = str(value).strip().lower()
    flags = {"": 0, "none": 0, "false": 0, "no": 0, "true": 1, "yes": 1, "0": 0, "1": 1, "2": 2}
    if text.removesuffix(".0") not in flags:
        raise ValueError(f"the difficult flag must be 0, 1 or 2, but is {text[:40]!r}")
    return flags[text.removesuffix(".0")]


def to_name(value: object) -> str:
    """A class name on one line, which can be printed and written to any file."""
    words = str(value).split() if isinstance(value, str | int | float) else []
    if not words:
        raise ValueError("the class name is missing")
    return " ".join(words).encode(errors="replace").decode()
