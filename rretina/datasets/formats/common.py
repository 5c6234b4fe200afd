"""What a format is, and what the readers of all formats take and give."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rretina._errors import UserError
from rretina.config import DataConfig
from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.formats.values import to_number
from rretina.datasets.scenes import Scene
from rretina.datasets.text import Problems


class Labels(NamedTuple):
    """A scene's objects as its file has them: polygons [N,4,2] in pixels, and names, flags and locations for each.

    `format` is the title that `check` shows, or None for an empty file that could be of any format.
    """

    format: str | None
    polygons: np.ndarray
    names: list[str]
    flags: Sequence[int]
    locations: np.ndarray
    stated_size: tuple[int, int] | None = None
    gsd: float | None = None


class Row(NamedTuple):
    """One object. `name` is `REGION` for an area to ignore that has no class."""

    polygon: np.ndarray
    name: str
    flag: int
    location: int | str


REGION = "ignored-region"


@dataclass
class Context:
    """What the files of one data set share.

    Attributes:
        known: The keys of the classes that the user named: to train on, to rename or to ignore.
        classes_are_fixed: Whether any other class is an error.
        data_yaml: The file that was given as the data set, whose class names then hold.
        assumed_encodings: For each file read, the legacy encoding that it was taken to be in, or None.
        failed: The label files with an error.
    """

    root: Path
    known: frozenset[str]
    problems: Problems
    warnings: list[str] = field(default_factory=list)
    options: DataConfig = field(default_factory=DataConfig)
    classes_are_fixed: bool = False
    data_yaml: Path | None = None
    assumed_encodings: dict[Path, str | None] = field(default_factory=dict)
    failed: set[Path] = field(default_factory=set)
    class_and_flag: dict[str, tuple[str, int]] = field(default_factory=dict)
    yolo_names: dict[Path, dict[int, str] | None] = field(default_factory=dict)
    class_lists: dict[Path, dict[int, str] | None] = field(default_factory=dict)
    notes: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    def note(self, noun: str, remark: str, location: Path | str) -> None:
        """Count a case towards one warning for the whole data set: "3 <noun>s <remark>: <the first locations>."."""
        self.notes.setdefault((noun, remark), []).append(str(location))


class AmbiguousFileError(UserError):
    """A file that can be read in several ways. Files with the same `cause`, which names the flag, share a message."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: {cause}")
        self.path, self.cause = path, cause


# The labels of one image, from its label file and the image, which may be missing.
Reader = Callable[[LabelFile, Path | None, Context], Labels]
# From the scenes of each split ("" for none), the classes and a list to add warnings to: each file's relative path,
# with its text or the image to copy there.
Writer = Callable[[Mapping[str, Sequence[Scene]], Sequence[str], list[str]], Iterator[tuple[str, str | Path]]]


class Record(NamedTuple):
    """One image of a file that labels many. `other_names` are tried in turn when no image has `file_name`."""

    file_name: str
    read: Reader
    other_names: tuple[str, ...] = ()
    split: str | None = None  # Where the file states it.


class Format(NamedTuple):
    """A row of the table of formats.

    Attributes:
        name: As `--label-format` and `convert --to` take it.
        suffixes: Those of its files, in lower case.
        recognises: Whether a file shows something that only this format has. None if it must always be named.
        read: The reader, where a file labels one image and bears its name.
        records: In place of `read`, where a file labels many images and names them itself.
        write: The writer, if there is one.
    """

    name: str
    suffixes: tuple[str, ...]
    recognises: Callable[[LabelFile], bool] | None
    read: Reader | None = None
    records: Callable[[LabelFile], Iterable[Record]] | None = None
    write: Writer | None = None


def labels_from_rows(
    format: str | None, rows: Sequence[Row] = (), width: object = None, height: object = None
) -> Labels:
    polygons = np.array([row.polygon for row in rows], np.float64).reshape(-1, 4, 2)
    locations = np.array([row.location for row in rows], object)
    try:
        size = round(to_number(width, "width")), round(to_number(height, "height"))
    except ValueError:
        size = 0, 0
    names, flags = [row.name for row in rows], [row.flag for row in rows]
    return Labels(format, polygons, names, flags, locations, size if min(size) > 0 else None)


def read_json(path: Path) -> Any:
    return LabelFile(path).json
