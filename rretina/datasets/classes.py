"""Which classes a data set has, and what `--rename` and `--ignore-class` make of the names in its labels."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from rretina._errors import UserError
from rretina._messages import did_you_mean
from rretina._names import class_key
from rretina.config import DOTA_CLASSES, DataConfig
from rretina.datasets.formats.common import REGION

_DOTA_SPELLINGS = {class_key(name): name for name in (*DOTA_CLASSES, "container-crane", "airport", "helipad")}


class ClassEdits:
    """The user's changes to class names. Each name is renamed once, so two can be swapped."""

    def __init__(self, options: DataConfig) -> None:
        self._renames, self._ignored = options.rename or {}, options.ignore_classes or ()
        self._new_names: dict[str, str] = {}
        for old, new in self._renames.items():
            if self._new_names.setdefault(class_key(old), new) != new:
                raise UserError(f"--rename gives {old!r} two new names. Case, spaces and hyphens do not count.")
        self._ignored_keys = {class_key(name) for name in (*self._ignored, REGION)}

    @property
    def keys(self) -> frozenset[str]:
        """Those of the classes that the user expects in the labels."""
        return frozenset(map(class_key, (*self._renames, *self._ignored)))

    def name(self, old: str) -> str:
        return self._new_names.get(class_key(old), old)

    def ignores(self, old: str) -> bool:
        """Whether a class is ignored, under its old name or its new one."""
        return not self._ignored_keys.isdisjoint((class_key(old), class_key(self.name(old))))

    def warnings(self, found: Iterable[str]) -> list[str]:
        """One for each name that the user gave and no label has."""
        found = list(found)
        old_keys, new_keys = {class_key(name) for name in found}, {class_key(self.name(name)) for name in found}
        absent = [("--rename", name) for name in self._renames if class_key(name) not in old_keys]
        absent += [("--ignore-class", name) for name in self._ignored if class_key(name) not in old_keys | new_keys]
        return [f"{flag} names {name!r}, but no label has it.{did_you_mean(name, found)}" for flag, name in absent]


def class_keys(classes: Sequence[str]) -> frozenset[str]:
    counts = Counter(map(class_key, classes))
    if alike := [name for name in classes if counts[class_key(name)] > 1]:
        raise UserError(f"The classes {alike} differ only in case, spaces, hyphens or underscores. Keep one of each.")
    return frozenset(counts)


def classes_found(counts: Counter[str]) -> list[str]:
    """Each class under DOTA's spelling if it has one, else under its most common one, in order of name."""
    spellings: dict[str, str] = {}
    for name, _ in counts.most_common():
        printable = "".join(letter for letter in name if unicodedata.category(letter) != "Cc")
        spelling = _DOTA_SPELLINGS.get(class_key(name), unicodedata.normalize("NFC", printable) or "-")
        spellings.setdefault(class_key(spelling), spelling)
    return [spellings[key] for key in sorted(spellings)]
