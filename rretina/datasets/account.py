"""Accounting for every file of a data set: which were used, and why each of the others was not."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rretina._messages import counted

WITH_ERRORS = "with errors"


@dataclass(frozen=True)
class Inventory:
    """All the files found, the images and the possible label files among them, and why some were left out."""

    files: list[Path] = field(default_factory=list)
    images: list[Path] = field(default_factory=list)
    labels: list[Path] = field(default_factory=list)
    left_out: dict[Path, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Tally:
    """The files of one kind. `left_out` lists them by reason."""

    used: int = 0
    left_out: dict[str, list[Path]] = field(default_factory=dict)

    @property
    def found(self) -> int:
        return self.used + sum(map(len, self.left_out.values()))

    def describe(self, noun: str) -> str:
        reasons = "; ".join(f"{len(paths):,} {reason}" for reason, paths in self.left_out.items())
        return f"{self.used:,} of {counted(self.found, noun)}" + (f" (left out: {reasons})" if reasons else "")

    def without(self, paths: Collection[Path], reason: str) -> Tally:
        """The tally once `paths`, which counted as used, are left out."""
        return (
            Tally(self.used - len(paths), {**self.left_out, reason: [*self.left_out.get(reason, ()), *paths]})
            if paths
            else self
        )

    def to_json(self) -> dict[str, Any]:
        left_out = {encodable(reason): list(map(encodable, paths)) for reason, paths in self.left_out.items()}
        return {"found": self.found, "used": self.used, "left_out": left_out}


@dataclass(frozen=True)
class FileAccount:
    """`others` are neither images nor label files: lists of classes and splits, notes, and so on."""

    images: Tally = field(default_factory=Tally)
    labels: Tally = field(default_factory=Tally)
    others: list[Path] = field(default_factory=list)

    def summary(self) -> str:
        return f"Used {self.images.describe('image')} and {self.labels.describe('label file')}."

    def to_json(self) -> dict[str, Any]:
        others = list(map(encodable, self.others))
        return {"images": self.images.to_json(), "labels": self.labels.to_json(), "others": others}


def account_for(
    inventory: Inventory, images: Iterable[Path], labels: Iterable[Path], reasons: Mapping[Path, str]
) -> FileAccount:
    """The account of a reading that used these `images` and `labels`, and left out others for `reasons` of its own."""
    reasons = {**inventory.left_out, **reasons}
    sorted_files = {*inventory.images, *inventory.labels}
    others = [path for path in inventory.files if path not in sorted_files]
    return FileAccount(_tally(inventory.images, images, reasons), _tally(inventory.labels, labels, reasons), others)


def _tally(found: list[Path], used: Iterable[Path], reasons: Mapping[Path, str]) -> Tally:
    used, left_out = set(used), defaultdict(list)
    for path in found:
        if path not in used:
            left_out[reasons.get(path, "without a partner")].append(path)
    return Tally(len(used), dict(left_out))


def encodable(text: object) -> str:
    """File names from an archive in another encoding cannot be written as UTF-8."""
    return str(text).encode(errors="backslashreplace").decode()
