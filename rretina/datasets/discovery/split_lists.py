"""Lists of a split's scenes, as in VOC's `ImageSets` and YOLO's `train.txt`."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from rretina._errors import UserError
from rretina._files import same_file
from rretina._messages import counted, some_of
from rretina._names import scene_name
from rretina.datasets.discovery.files import Entry
from rretina.datasets.discovery.folder_names import backwards
from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.text import list_lines


class _Query(NamedTuple):
    """What a list's line says that tells scenes apart. Lines that agree in it are looked up once.

    Attributes:
        ending: The scene's name, then as many of the line's folders, innermost first, as some scene's path ends with.
        folders: How many folders the line names.
        folder: The folder that the line points to, if a scene of that name lies there.
    """

    path: Path
    ending: tuple[str, ...]
    folders: int
    folder: str | None
    suffix: str


class _Index:
    """Entries by their name and the last folders of their path."""

    def __init__(self, root: Path, entries: Iterable[Entry]) -> None:
        self._root, self._folders = root, set()
        self._entries: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
        for entry in entries:
            folder = self._file(entry).absolute().parent
            self._folders.add((entry.name, os.path.abspath(folder)))
            parts = backwards(folder.parts)
            for count in range(len(parts) + 1):
                self._entries[(entry.name, *parts[:count])].append(entry)

    def has(self, name: str) -> bool:
        return (name,) in self._entries

    def query(self, path: Path, text: str) -> _Query:
        named = PurePosixPath(text.replace("\\", "/"))
        name = next(filter(self.has, (text, named.name)), named.stem)
        parts, folder = backwards(named.parent.parts), os.path.abspath(self._home(path) / named.parent)
        endings = ((name, *parts[:count]) for count in range(len(parts), 0, -1))
        ending = next((ending for ending in endings if ending in self._entries), (name,))
        return _Query(path, ending, len(parts), folder if (name, folder) in self._folders else None, named.suffix)

    def best(self, query: _Query, splits: set[str]) -> list[Entry]:
        """The entries that fit equally well."""
        found = self._entries.get(query.ending, [])
        if len(found) < 2:
            return found
        home = self._home(query.path)

        def fit(entry: Entry) -> tuple[bool, bool, bool, bool]:
            file = self._file(entry)
            return (
                os.path.abspath(file.parent) == query.folder,
                file.suffix.lower() == query.suffix.lower(),
                not splits.isdisjoint(entry.splits),
                file.is_relative_to(home),
            )

        fits = list(map(fit, found))
        best = max(fits)
        return [entry for entry, its in zip(found, fits, strict=True) if its == best]

    def _file(self, entry: Entry) -> Path:
        return entry.image or entry.source or self._root

    def _home(self, path: Path) -> Path:
        return next((folder.parent for folder in path.parents if folder.name.lower() == "imagesets"), self._root)


def listed_splits(
    root: Path, entries: list[Entry], lists: Mapping[Path, set[str]], encoding: str | None, warnings: list[str]
) -> dict[Entry, set[str]]:
    """The splits of the scenes that `lists` name. Each list comes with the splits that it stands for."""
    index, lines = _Index(root, entries if lists else ()), defaultdict(list)
    for path in lists:
        texts = [scene_name(line.strip(",;")) for line in list_lines(LabelFile(path, encoding).text)]
        # VOC's lists for single classes have a mark after each name.
        if not all(re.search(r"\s(-1|0|1)$", text) and not index.has(text) for text in texts):
            for text in texts:
                lines[index.query(path, text)].append(text)
    fitting = {query: index.best(query, lists[query.path]) for query in lines}
    closest: dict[Entry, int] = defaultdict(int)
    for query, found in fitting.items():
        for entry in found:
            closest[entry] = max(closest[entry], len(query.ending) - 1)
    listed: dict[Entry, set[str]] = defaultdict(set)
    missing: dict[Path, list[str]] = defaultdict(list)
    for query, found in fitting.items():
        # A line whose own image is missing does not take one of the same name that another line spells out.
        found = [entry for entry in found if len(query.ending) - 1 >= min(closest[entry], query.folders)]
        if not found:
            missing[query.path] += lines[query]
        for entry in found:
            listed[entry].update(lists[query.path])
    for query, found in fitting.items():
        _require_clear(query.path, lines[query][0], found, listed)
    for path, texts in missing.items():
        warnings.append(f"{path} lists {counted(len(texts), 'scene')} with no files: {some_of(texts)}.")
    return dict(listed)


def _require_clear(path: Path, text: str, found: list[Entry], listed: dict[Entry, set[str]]) -> None:
    """A name that fits several scenes does harm once it puts them on both sides of a split."""
    for entry in found[1:]:
        first, splits = found[0], listed.get(entry, set())
        if len(splits & {"train", "val", "test"}) > 1 and not same_file(first.image, entry.image):
            raise UserError(
                f"{path}: {text!r} could be {first.image or first.source} or {entry.image or entry.source}. "
                "Write its path from the data folder."
            )
