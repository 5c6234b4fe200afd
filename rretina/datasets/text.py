"""The one reader of users' text files: any separator, title lines, and every bad line in one go."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rretina._errors import UserError
from rretina.datasets.encoding import decode as decode
from rretina.datasets.scenes import locate

LARGEST_NUMBER = 1e9
_MAX_LISTED = 500
_FEWEST_NUMBERS = 6
_SEPARATORS = re.compile(r"[\s,;|\uff0c]+")
_SEPARATORS_BUT_COMMA = re.compile(r"(?:,\s|[\s;|])+")
_LINE = re.compile(r"[^\r\n]+")
_EMPTY_FIELD = re.compile(r"[,;|]\s*[,;|]")
_NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?")
_THOUSANDS_OR_DECIMAL = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_COMMENT = re.compile(r"(?:^|\s)(?:#|//)(?:\s.*|$)")
_NO_ROW = ("#", "//", "```")  # Unless numbers follow: `#DIV/0!` marks a broken row, and `#12` may be a scene.
_KEY_AND_VALUE = re.compile(r"[^\W\d][\w ]*[:=]|.*\bx_?1\b.*\by_?1\b", re.IGNORECASE)
_NUMBER_LIKE = re.compile(
    rf"[\[({{<']*(?:{_NUMBER.pattern}|[-+]?(?:nan|inf(?:inity)?)|null|none|n/?a|#[A-Z/0]+[!?]?|\?+)[\])}}>']*",
    re.IGNORECASE,
)
_DATE_TIME_OR_COLUMN = re.compile(r"\b\d+([-/:.])\d+\1\d+|\b\d\d?:\d\d\b|\b[xy][-.\[(]\d\b", re.IGNORECASE)
_NUMBER_WITHIN = re.compile(r"(?<![\w.])\d+(?:\.\d+)?")
_SCENE_AND_SCORE = re.compile(r"\S*\d\S* [01][.,]\d+")
_DOTA_HEADER = ("imagesource", "gsd:", "acquisition date")
_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\ufeff": None, "\u200b": None, "\x1a": None, '"': None})


class Problems:
    """Collects what is wrong in a set of files, so that the user can fix it all in one pass."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def add(self, path: Path | str, location: int | str | None, cause: str) -> None:
        self.messages.append(f"{locate(path, location)}: {cause}")

    def raise_if_any(self) -> None:
        if not self.messages:
            return
        count = len(self.messages)
        heading = [f"{count} problems to fix:"] if count > 1 else []
        rest = [f"... and {count - _MAX_LISTED} more."] if count > _MAX_LISTED else []
        raise UserError("\n".join(heading + self.messages[:_MAX_LISTED] + rest))


class Table(NamedTuple):
    """The good rows of a file: numbers float64 [N,K], each row's other words joined by spaces, line numbers [N]."""

    numbers: np.ndarray
    texts: list[str]
    lines: np.ndarray


def split_lines(text: str) -> list[str]:
    """Lines as an editor numbers them; `str.splitlines` also breaks at form feeds and the like."""
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.rstrip().split("\n")


def list_lines(text: str) -> list[str]:
    """The lines of a list file, stripped, without blank ones and comments."""
    lines = (line.translate(_TYPOGRAPHY).strip() for line in split_lines(text))
    return [line for line in lines if line and not line.startswith(_NO_ROW)]


def is_number(word: str) -> bool:
    return _NUMBER.fullmatch(word) is not None


def could_be_thousands(word: str) -> bool:
    """Whether the comma of a number such as `1,234` may separate thousands as well as decimals."""
    return _THOUSANDS_OR_DECIMAL.fullmatch(word) is not None


def data_rows(text: str) -> Iterator[list[str]]:
    """The fields of each line that is no title or comment, for a look at a file whose format is not yet known."""
    for line in (found[0] for found in _LINE.finditer(text)):
        if not line.startswith((*_DOTA_HEADER, "# ")) and _is_data(fields := _fields(_tidy(line), _FEWEST_NUMBERS)):
            yield fields


def holds_only_prose(text: str) -> bool:
    """Whether a text has no row, and is more than the headers of a scene with no objects."""
    return not any(data_rows(text)) and any(map(_is_prose, filter(None, map(_tidy, split_lines(text)))))


def read_table(
    path: Path | str,
    count: int,
    problems: Problems,
    form: str,
    text_first: bool = False,
    content: bytes | str | None = None,
    encoding: str | None = None,
) -> Table:
    """Read rows of `count` numbers, with any other words after them (before them, with `text_first`).

    Bad lines go to `problems`, which quote `form` as the right shape of a line. `content` stands for the file's
    bytes or text, as for a member of a zip.
    """
    content = Path(path).read_bytes() if content is None else content
    text = content if isinstance(content, str) else decode(content, encoding, path)
    lines = split_lines(text)
    has_marks = any(mark in text for mark in ',;|"#\0\x1a') or ("/" in text and "//" in text)  # One letter is quicker.
    if text.isascii() and not has_marks:
        table = _read_plain(lines, count, text_first)
        if table is not None:
            return table
    if "\0" in text:
        problems.add(path, None, "this is not a text file. Restore it, or move it away.")
        lines = []
    return _read_carefully(path, lines, count, problems, form, text_first)


def _read_plain(lines: list[str], count: int, text_first: bool) -> Table | None:
    """The usual file, with as many fields in every line, through NumPy's parser. None for any other."""
    start = 0
    while start < len(lines) and lines[start].startswith(_DOTA_HEADER):
        start += 1
    words = len(lines[start].split()) - count if start < len(lines) else -1
    if not 0 <= words <= 4:
        return None
    columns = [("numbers", np.float64, (count,)), ("words", object, (words,))]
    try:
        rows = np.loadtxt(lines[start:], columns[::-1] if text_first else columns, comments=None, ndmin=1)
    except ValueError:
        return None
    numbers = np.ascontiguousarray(rows["numbers"])
    # NumPy passes over blank lines, which would put the line numbers out.
    if len(rows) != len(lines) - start or not -LARGEST_NUMBER <= numbers.min() <= numbers.max() <= LARGEST_NUMBER:
        return None
    fields = rows["words"].T.tolist() or [[""] * len(rows)]
    texts = fields[0] if len(fields) == 1 else list(map(" ".join, zip(*fields, strict=True)))
    return Table(numbers, texts, np.arange(start + 1, len(lines) + 1))


def _read_carefully(
    path: Path | str, lines: list[str], count: int, problems: Problems, form: str, text_first: bool
) -> Table:
    rows = [(number, tidy) for number, line in enumerate(lines, 1) if (tidy := _tidy(line))]
    split = [_fields(line, count) for _, line in rows]
    start = next((index for index, fields in enumerate(split) if _is_data(fields)), len(rows))
    # Too little may be left of a row to tell by its shape, but for a number beside a class or scene of the others.
    names = {word for fields in split[start:] for word in fields if not is_number(word)} if start else set()
    start = next((index for index in range(start) if _is_stub(split[index], names)), start)
    titles = {line for _, line in rows[:start]}
    prose = [number for number, line in rows[:start] if _is_prose(line)]
    if prose and start == len(rows):
        problems.add(path, prose[0], f"no line here has the form `{form}`. Correct the file, or move it away.")
    comma_is_decimal = any(
        "," in word and is_number(word) and not _THOUSANDS_OR_DECIMAL.fullmatch(word)
        for fields in split[start:]
        for word in fields
    )
    numbers, texts, kept = [], [], []
    for (number, line), fields in zip(rows[start:], split[start:], strict=True):
        if line in titles or (line.startswith(_DOTA_HEADER + _NO_ROW) and not _is_data(fields)):
            continue
        values, words = (fields[-count:], fields[:-count]) if text_first else (fields[:count], fields[count:])
        try:
            if _EMPTY_FIELD.search(line):
                raise ValueError("a field is empty")
            numbers.append(_numbers(values, count, comma_is_decimal))
        except ValueError as error:
            problems.add(path, number, f"{error}. Write the line as `{form}`.")
        else:
            texts.append(" ".join(words))
            kept.append(number)
    return Table(np.array(numbers, np.float64).reshape(-1, count), texts, np.array(kept, np.int64))


def _tidy(line: str) -> str:
    """A line without its comment, quotes, and the empty cells that spreadsheets put around it."""
    line = line.translate(_TYPOGRAPHY)
    return (_COMMENT.sub("", line) if "#" in line or "//" in line else line).strip().strip(",;| \t")


def _fields(line: str, count: int) -> list[str]:
    """Commas separate fields, unless the line has its numbers without that: then they are decimal commas."""
    if "," in line:
        fields = _SEPARATORS_BUT_COMMA.split(line)
        if sum(map(is_number, fields)) >= count - 1 and any("," in word and is_number(word) for word in fields):
            return fields
    return _SEPARATORS.split(line)


def _is_data(fields: Sequence[str]) -> bool:
    """Tells a row, even a broken one, from a title, which may hold a date or a count."""
    if sum(map(is_number, fields)) >= 4:
        return True
    line, numeric = " ".join(fields), sum(_NUMBER_LIKE.fullmatch(word) is not None for word in fields)
    if len(_NUMBER_WITHIN.findall(_DATE_TIME_OR_COLUMN.sub("", line))) >= 8:  # As in `tensor(10.)` or `x1=10`.
        return True
    if not numeric or (numeric < 4 and _KEY_AND_VALUE.match(line)):
        return False
    starts_as_one = (numeric >= 2 and is_number(fields[0])) or _SCENE_AND_SCORE.fullmatch(line) is not None
    return numeric >= 4 or 2 * numeric > len(fields) or starts_as_one


def _is_prose(line: str) -> bool:
    return not (_KEY_AND_VALUE.match(line) or line.startswith(_NO_ROW))


def _is_stub(fields: Sequence[str], names: set[str]) -> bool:
    words = [word for word in fields if not _NUMBER_LIKE.fullmatch(word)]
    return 0 < len(words) < len(fields) and names.issuperset(words)


def _numbers(words: Sequence[str], count: int, comma_is_decimal: bool) -> list[float]:
    values = []
    for word in words:
        if not is_number(word):
            raise ValueError(f"expected {count} numbers, but {word[:40]!r} is not a number")
        if not comma_is_decimal and _THOUSANDS_OR_DECIMAL.fullmatch(word):
            raise ValueError(f"{word!r} is ambiguous: it could be {word.replace(',', '')} or {word.replace(',', '.')}")
        values.append(float(word.replace(",", ".")))
        if not math.fabs(values[-1]) <= LARGEST_NUMBER:
            raise ValueError(f"{word[:40]} is too large")
    if len(values) < count:
        raise ValueError(f"expected {count} numbers, but found {len(values)}")
    return values
