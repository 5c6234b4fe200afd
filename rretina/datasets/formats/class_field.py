"""The class name and difficult flag that end a row of text."""

from rretina._names import class_key
from rretina.datasets.formats.common import Context
from rretina.datasets.formats.values import to_flag
from rretina.datasets.text import is_number


def class_and_flag(text: str, context: Context) -> tuple[str, int]:
    """Split what follows a row's numbers, or raise a ValueError. A name may hold spaces; the flag may be missing."""
    if text not in context.class_and_flag:
        context.class_and_flag[text] = _split(text, context.known, context.options.label_format == "dota")
    return context.class_and_flag[text]


def _split(text: str, known: frozenset[str], numbers_are_names: bool) -> tuple[str, int]:
    words = text.split()
    if not words:
        raise ValueError("the class name is missing")
    if len(words) == 1 and is_number(text) and class_key(text) not in known and not numbers_are_names:
        raise ValueError("nine numbers and no class name are ambiguous (YOLO's corners would lie between 0 and 1)")
    flagged = len(words) > 1 and (is_number(words[-1]) or words[-1].lower() in ("true", "false"))
    if not flagged or (class_key(text) in known and class_key("".join(words[:-1])) not in known):
        name, flag = text, 0
    else:
        name, flag = " ".join(words[:-1]), to_flag(words[-1])
    if " " in name and class_key(name) not in known and any(map(is_number, name.split())):
        raise ValueError(f"{name[:40]!r} is ambiguous: a field too many, or a class name that needs hyphens")
    return name, flag
