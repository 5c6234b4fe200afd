"""Labelled scenes, as every format is read into them."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rretina.datasets.account import FileAccount
from rretina.structures import Objects

UNKNOWN_CLASS_ADVICE = (
    "To take the classes from your data, as res50_custom does, --set data.classes=none; "
    "to leave other classes out, --set data.skip_other_classes=True."
)


@dataclass(frozen=True, eq=False)
class Scene:
    """`source` is the label file, and `locations` [N] says where in it each object stands, for messages."""

    name: str
    image: Path | None
    objects: Objects
    source: Path | None = None
    locations: np.ndarray | None = None
    splits: frozenset[str] = frozenset()
    stated_size: tuple[int, int] | None = None  # (width, height), in the formats that record it.
    gsd: float | None = None  # Metres a pixel, where the label file says it.

    def where(self, row: int) -> str:
        """The file and line of an object."""
        if self.source is None or self.locations is None:
            return f"{self.name}, object {row + 1}"
        return locate(self.source, self.locations[row])


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled scenes, and what was learnt in reading them.

    Attributes:
        unlabelled: The images that have no label file, which are not among `scenes`.
    """

    scenes: list[Scene]
    classes: tuple[str, ...]
    warnings: list[str] = field(default_factory=list)
    formats: tuple[str, ...] = ()
    unlabelled: list[Scene] = field(default_factory=list)
    files: FileAccount = field(default_factory=FileAccount)


def locate(path: Path | str, location: int | str | None) -> str:
    """A location is a line number, or words such as "annotation 7" in formats whose lines mean nothing."""
    if location is None:
        return str(path)
    return f"{path}, {location}" if isinstance(location, str) else f"{path}, line {location}"
