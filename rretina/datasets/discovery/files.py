"""The files of a data set, and the record of those that are left out."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rretina.datasets.formats.common import Reader


class File(NamedTuple):
    """An image or a label file, with what its folders' names say about it.

    Attributes:
        stem: The name of the scene that it shows or labels.
        group: The path from the root, without the folders for images or labels.
        twin: The same, but it keeps those folders' suffixes, such as the 2 of `images2`.
        collection: `group` without the splits.
        in_usual_folder: Whether it lies in a folder for its kind, such as `images` or `labelTxt`.
        image_suffix: The `.png` of a label file `a.png.xml`.
        reader: Set where the file's name shows its format.
    """

    path: Path
    stem: str
    group: tuple[str, ...]
    twin: tuple[str, ...]
    collection: tuple[str, ...]
    split: str | None
    in_usual_folder: bool
    image_suffix: str = ""
    reader: Reader | None = None


@dataclass(eq=False)
class Entry:
    """An image, its label file, or both. `reader` is set where the format is already known."""

    name: str
    image: Path | None
    source: Path | None
    splits: frozenset[str]
    reader: Reader | None = None
    source_is_shared: bool = False  # Whether the label file is one for many images.


@dataclass
class Remarks:
    """The warnings of a survey, and the reason for each file that it left out."""

    warnings: list[str] = field(default_factory=list)
    left_out: dict[Path, str] = field(default_factory=dict)

    def leave_out(self, paths: Iterable[Path], reason: str) -> None:
        self.left_out.update(dict.fromkeys(paths, reason))


def splits_of(*files: File) -> frozenset[str]:
    usual = next((file.split for file in files if file.split), None)
    return frozenset([usual] if usual else files[0].group[:1])


def grouped(files: Iterable[File], key: Callable[[File], Hashable]) -> dict[Hashable, list[File]]:
    groups = defaultdict(list)
    for file in files:
        groups[key(file)].append(file)
    return dict(groups)
