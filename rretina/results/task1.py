"""DOTA Task 1 files: a `Task1_<class>.txt` for each class, with lines `scene score x1 y1 x2 y2 x3 y3 x4 y4`."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple
from urllib.parse import unquote

import numpy as np

from rretina._errors import UserError
from rretina._names import class_key
from rretina.datasets.text import Problems, Table, read_table
from rretina.results.names import is_task1_name

_LINE_FORMAT = "scene score x1 y1 x2 y2 x3 y3 x4 y4"
_MAX_UNPACKED = 4 << 30
_USUAL_RATIO = 20  # Detections pack to about a third. A zip that unpacks to far more than this is sampled first.
_SAMPLE_EVERY, _SAMPLE_SIZE = 1 << 20, 4096
_ESCAPE = re.compile(r"(?:\\u[0-9a-f]{4})+")
# The space before a word like a score, or before three last numbers: signs of a line with too many numbers.
_BEFORE_SCORE = re.compile(r" (?=(?:[01][.,]\d+|[\d.]+e-\d+)(?: |$)|[\d.]+ [\d.]+ [\d.]+$)")
# What the tolerant reader would take for a separator, a quote, a comment, a header or an escape.
_MISREAD = re.compile(
    rf'[,;|"#\uff0c\u2212]|/(?=/)|\\(?=u)|^ | (?= |$)|^(?=imagesource|gsd:|acquisition date).|{_BEFORE_SCORE.pattern}'
)


class Rows(NamedTuple):
    """Detections in file order: scene names [N], labels [N] into `class_names`, scores [N], polygons [N,4,2]."""

    class_names: tuple[str, ...]
    scenes: list[str]
    labels: np.ndarray
    scores: np.ndarray
    polygons: np.ndarray
    heading_classes: tuple[str, ...] = ()


def format_lines(scene: str, scores: np.ndarray, polygons: np.ndarray) -> str:
    line = _escape_scene_name(scene).replace("%", "%%") + " %.8g" + " %.3f" * 8 + "\n"
    return line * len(scores) % tuple(np.column_stack([scores, polygons.reshape(-1, 8)]).ravel().tolist())


def _escape_scene_name(scene: str) -> str:
    """A scene's name, with the characters that a line cannot hold written as in JSON: `\\u002c` for a comma."""
    misread = {match.start() for match in _MISREAD.finditer(scene)}
    return "".join(
        letter if letter.isprintable() and index not in misread else _format_code_units(letter)
        for index, letter in enumerate(scene)
    )


def _format_code_units(letter: str) -> str:
    return "\\u" + letter.encode("utf-16-be", "surrogatepass").hex(" ", 2).replace(" ", "\\u")


def _unescape_scene_name(name: str) -> str:
    return _ESCAPE.sub(lambda match: json.loads(f'"{match[0]}"'), name)


def read_task1(path: Path) -> Rows:
    """Read a directory of Task 1 files, a zip of them, or one of them."""
    problems = Problems()
    sources: dict[str, str] = {}
    class_names, tables = [], []
    for source, file_name, content in _read_files(path):
        name = unquote(file_name[len("Task1_") : -len(".txt")])
        if (first := sources.setdefault(class_key(name), source)) != source:
            problems.add(source, None, f"{first} holds the same class. Keep one of the two.")
        class_names.append(name)
        tables.append(_read_file(source, content, problems))
    if not tables:
        raise UserError(
            f"{path} holds no detections. Expected files named Task1_<class>.txt with lines `{_LINE_FORMAT}`, "
            "in a directory or a zip, or the detections.json that `rretina predict` writes."
        )
    problems.raise_if_any()
    numbers = np.concatenate([table.numbers for table in tables])
    labels = np.repeat(np.arange(len(tables), dtype=np.int32), [len(table.texts) for table in tables])
    scenes = [scene for table in tables for scene in table.texts]
    return Rows(tuple(class_names), scenes, labels, numbers[:, 0], numbers[:, 1:].reshape(-1, 4, 2))


def _is_scene_name(words: str) -> bool:
    """Whether the words before a line's last nine numbers can be a name, and are not more numbers."""
    return bool(words) and not _BEFORE_SCORE.search(words)


def _read_file(source: str, content: bytes, problems: Problems) -> Table:
    table = read_table(source, 9, problems, _LINE_FORMAT, text_first=True, content=content)
    names = set(table.texts)
    if invalid_names := {name for name in names if not _is_scene_name(name)}:
        for name, line in zip(table.texts, table.lines.tolist(), strict=True):
            if name in invalid_names:
                cause = "there are too many numbers" if name else "the scene's name or a number is missing"
                problems.add(source, line, f"{cause}. Write the line as `{_LINE_FORMAT}`.")
    first, last = table.numbers[:, 0], table.numbers[:, -1]
    if ((first < 0) | (first > 1)).any() and ((last >= 0) & (last <= 1)).all():
        problems.add(source, None, f"the score seems to come last. Put it before the corners, as in `{_LINE_FORMAT}`.")
    if escaped := {name: _unescape_scene_name(name) for name in names if "\\u" in name}:
        return table._replace(texts=[escaped.get(name, name) for name in table.texts])
    return table


def _read_files(path: Path) -> Iterator[tuple[str, str, bytes]]:
    """Each Task 1 file's path for messages, its name and its bytes."""
    if path.suffix.lower() == ".zip" and path.is_file():
        yield from _read_zip_members(path)
        return
    for file in sorted(path.iterdir() if path.is_dir() else [path], key=lambda file: file.stem):
        if is_task1_name(file.name):
            yield str(file), file.name, file.read_bytes()


def _read_zip_members(path: Path) -> Iterator[tuple[str, str, bytes]]:
    try:
        with zipfile.ZipFile(path) as archive:
            named = [(PurePosixPath(member.filename.replace("\\", "/")), member) for member in archive.infolist()]
            named = [(name, member) for name, member in named if is_task1_name(name.name)]
            unpacked = sum(member.file_size for _, member in named)
            if unpacked > _MAX_UNPACKED:
                raise UserError(f"{path} unpacks to more than {_MAX_UNPACKED >> 30} GiB. Unpack it yourself.")
            if unpacked > max(_USUAL_RATIO * path.stat().st_size, _SAMPLE_EVERY):
                for name, member in named:
                    with archive.open(member) as file:
                        _validate_samples(f"{path}/{name}", file, member.file_size)
            for name, member in sorted(named, key=lambda entry: entry[0].stem):
                yield f"{path}/{name}", name.name, archive.read(member)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, UnicodeError) as error:
        raise UserError(f"{path} cannot be read as a zip ({error}). Make it again, without a password.") from None


def _validate_samples(source: str, file: IO[bytes], size: int) -> None:
    """Sample each megabyte, so that invalid content is never held whole or parsed line by line."""
    while len(block := file.read(_SAMPLE_EVERY)) >= _SAMPLE_SIZE:
        sample = block[:_SAMPLE_SIZE]
        scenes = read_table(source, 9, Problems(), _LINE_FORMAT, text_first=True, content=sample).texts
        detections = sum(map(_is_scene_name, scenes))
        if detections < max(sample.count(b"\n") / 3, 2):  # A third leaves room for blank lines between them.
            raise UserError(
                f"{source} unpacks to {size / 1e6:,.1f} MB that are not lines `{_LINE_FORMAT}`. "
                "Make the zip again from the Task 1 files."
            )
