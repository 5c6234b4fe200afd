"""Scenes that share a name: copies are joined, and different scenes are renamed."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rretina._files import compute_digest
from rretina._messages import counted, some_of
from rretina.datasets.discovery.files import Entry
from rretina.datasets.scenes import Dataset


def distinct(entries: Sequence[Entry], warnings: list[str]) -> list[Entry]:
    """Join the copies of a scene, and rename different scenes that share a name and a split."""
    by_name: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_name[entry.name.casefold()].append(entry)
    twice: Counter[str] = Counter()
    result, renamed, names = [], [], _FreeNames(by_name)
    for same_name in by_name.values():
        seen: set[str | None] = set()
        for entry in _without_copies(same_name, twice) if len(same_name) > 1 else same_name:
            folders = entry.splits or {None}
            if not seen.isdisjoint(folders):
                entry = replace(entry, name=names.take(entry.name))
                renamed.append(f"{entry.image or entry.source} is {entry.name}")
            seen.update(folders)
            result.append(entry)
    warnings += [f"For {counted(count, 'image')} that both label, {files}." for files, count in twice.items()]
    if renamed:
        warnings.append(f"{counted(len(renamed), 'scene')} renamed, since others bear their names: {some_of(renamed)}.")
    return result


def with_unique_names(dataset: Dataset) -> Dataset:
    """Rename the scenes that bear the name of one in another split."""
    names, seen = _FreeNames(scene.name for scene in dataset.scenes), set()
    scenes, renamed = [], []
    for scene in dataset.scenes:
        if scene.name.casefold() in seen:
            scene = replace(scene, name=names.take(scene.name))
            renamed.append(f"{scene.image or scene.source} is {scene.name}")
        seen.add(scene.name.casefold())
        scenes.append(scene)
    note = f"{counted(len(renamed), 'scene')} renamed, since other splits use their names: {some_of(renamed)}."
    return replace(dataset, scenes=scenes, warnings=[*dataset.warnings, note]) if renamed else dataset


def content_keys(paths: Iterable[Path]) -> dict[Path, Hashable]:
    """A key for each file, which equals another's when their contents do. Only files of equal size are read."""
    by_size, keys = defaultdict(list), dict[Path, Hashable]()
    for path in dict.fromkeys(paths):
        keys[path] = path
        with suppress(OSError):  # Reported when it is read.
            by_size[path.stat().st_size].append(path)
    for path in (path for alike in by_size.values() if len(alike) > 1 for path in alike):
        with suppress(OSError):
            keys[path] = compute_digest(path)
    return keys


class _FreeNames:
    """Hands out `a-2`, `a-3` and so on, but none that is taken."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = {name.casefold() for name in taken}
        self._next_number: dict[str, int] = {}

    def take(self, name: str) -> str:
        number = self._next_number.get(name.casefold(), 2)
        while f"{name}-{number}".casefold() in self._taken:
            number += 1
        self._taken.add(f"{name}-{number}".casefold())
        self._next_number[name.casefold()] = number + 1
        return f"{name}-{number}"


def _without_copies(same_name: list[Entry], twice: Counter[str]) -> list[Entry]:
    """The first of each set of copies, with the splits of all. `twice` counts the images that two files label."""
    own_files = [entry for entry in same_name if not entry.source_is_shared]
    labels = content_keys(entry.source for entry in own_files if entry.source)
    images = content_keys(entry.image for entry in own_files if entry.image)
    kept: list[Entry] = []
    first_with: dict[Hashable, int] = {}
    for entry in same_name:
        if entry.source_is_shared:
            key: Hashable = ("record", entry.image or entry, entry.splits)
        else:
            key = (entry.source and labels[entry.source], entry.image and images[entry.image])
        index = first_with.setdefault(key, len(kept))
        if index == len(kept) or (entry.source_is_shared and entry.source == kept[index].source):
            kept.append(entry)
            continue
        if entry.source_is_shared:
            twice[f"{kept[index].source} is read, and {entry.source} is not"] += 1
        kept[index] = replace(kept[index], splits=kept[index].splits | entry.splits)
    return kept
