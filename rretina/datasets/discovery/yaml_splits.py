"""Giving scenes the splits that an Ultralytics `data.yaml` lists, and taking its unlabelled images for background."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from rretina._messages import some_of
from rretina.datasets.discovery.data_yaml import DataYaml
from rretina.datasets.discovery.files import Entry
from rretina.datasets.discovery.split_lists import listed_splits
from rretina.datasets.formats.common import Context, Labels, labels_from_rows
from rretina.datasets.formats.label_file import LabelFile

_UNLISTED = frozenset(["unlisted"])


def apply_yamls(
    root: Path, yamls: Sequence[DataYaml], entries: list[Entry], encoding: str | None, warnings: list[str]
) -> set[Entry]:
    """Set the entries' splits, and return the entries that the YAML files name."""
    under: dict[Path, list[Entry]] = defaultdict(list)  # The entries whose image is at, or anywhere under, a path.
    for entry in entries if yamls else ():
        if entry.image:
            image = Path(os.path.abspath(entry.image))
            for path in (image, *image.parents):
                under[path].append(entry)
    splits: dict[Entry, set[str]] = defaultdict(set)
    named_by = []
    for data_yaml in yamls:
        named = listed_splits(root, entries, data_yaml.lists, encoding, warnings)
        for source, names in data_yaml.sources.items():
            for entry in under.get(Path(os.path.abspath(source)), ()):
                named.setdefault(entry, set()).update(names)
        for entry, names in named.items():
            splits[entry] |= names
        named_by.append(set(named))
        # Roboflow lists a test split whether or not there is one.
        if missing := [text for text, split in data_yaml.missing.items() if split != "test"]:
            warnings.append(f"{data_yaml.path} lists images that are not in {root}: {some_of(missing)}.")
    for entry, names in splits.items():
        entry.splits = frozenset(names)
    unpaired = {entry.name.casefold() for entry in entries if entry.image is None}
    for data_yaml, its_entries in zip(yamls, named_by, strict=True):
        stated = {split for entry in its_entries for split in entry.splits}
        for entry in under.get(Path(os.path.abspath(data_yaml.path.parent)), ()) if stated else ():
            if entry not in splits and entry.splits <= stated:  # The YAML overrules a folder's name.
                entry.splits = _UNLISTED
        _mark_backgrounds(data_yaml, its_entries, unpaired)
    return set(splits)


def _mark_backgrounds(data_yaml: DataYaml, named: set[Entry], unpaired: set[str]) -> None:
    """Ultralytics takes a listed image without a label file for background.

    A split without any labels, and an image whose labels may only have failed to pair, are not taken so.
    """
    labelled = [entry for entry in named if entry.source and entry.source.suffix.lower() == ".txt"]
    splits = {split for entry in labelled for split in entry.splits}
    taken = {(entry.image.parent, entry.name) for entry in labelled if entry.image}
    for entry in named:
        assert entry.image
        doubtful = entry.name.casefold() in unpaired or (entry.image.parent, entry.name) in taken
        if entry.source is None and entry.splits <= splits and not doubtful:
            entry.source, entry.reader, entry.source_is_shared = data_yaml.path, _no_objects, True


def _no_objects(file: LabelFile, image: Path | None, context: Context) -> Labels:
    return labels_from_rows(None)
