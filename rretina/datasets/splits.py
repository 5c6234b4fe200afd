"""Choosing the entries of splits."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from rretina._errors import UserError
from rretina._messages import counted, did_you_mean, some_of
from rretina._names import parse_tile_name
from rretina.datasets.discovery.files import Entry
from rretina.datasets.discovery.folder_names import split_name, usual_split
from rretina.datasets.discovery.layout import Layout
from rretina.datasets.scene_names import content_keys
from rretina.datasets.scenes import Scene

_ROBOFLOW_SUFFIX = re.compile(r"_[a-z]+\.rf\.[0-9a-f]+$")


def split_names(text: str | Iterable[str]) -> list[str]:
    return [split_name(name) for name in (text.split(",") if isinstance(text, str) else text)]


def check_splits(root: Path, wanted: Iterable[str], present: Iterable[str]) -> None:
    present = sorted(set(present))
    for name in wanted:
        if name not in present:
            found = f"It has: {some_of(present, 20)}." if present else "It has no splits, so name none."
            raise UserError(f"{root} has no split {name!r}.{did_you_mean(name, present)} {found}")


def select(layout: Layout, split: str | Iterable[str] | None) -> list[Entry]:
    """The entries of the named splits, or all."""
    entries = layout.entries
    if split is not None:
        wanted, present = split_names(split), {name for entry in entries for name in entry.splits}
        if present or wanted != [usual_split(layout.root.resolve().parts[-2:])]:
            check_splits(layout.root, wanted, present)
            entries = [entry for entry in entries if not entry.splits.isdisjoint(wanted)]
    return entries


def by_folder(scenes: Iterable[Scene]) -> dict[str, list[Scene]]:
    """Scenes by the sub-folder that they are written to. SSDD's `test_inshore` adds nothing to its `test`."""
    folders = defaultdict(list)
    for scene in scenes:
        usual = [name for name in ("train", "val", "test") if name in scene.splits]
        for name in usual or sorted(scene.splits)[:1] or [""]:
            folders[name].append(scene)
    if "" in folders and len(folders) > 1:
        folders["unsplit"] += folders.pop("")
    return dict(folders)


def source_scene(name: str) -> str:
    """The scene behind a devkit tile or a Roboflow copy. Parts of one scene belong on one side of a split."""
    name = _ROBOFLOW_SUFFIX.sub("", name)
    return tile.scene if (tile := parse_tile_name(name)) else name


def leak_warnings(train: Sequence[Scene], val: Sequence[Scene]) -> list[str]:
    """Warnings about validation scenes that are trained on: the same image under any name, or tiles of one scene."""
    keys = content_keys(scene.image for scene in ([*train, *val] if train and val else ()) if scene.image)
    trained = {keys.get(scene.image) for scene in train if scene.image}
    names, sources = {scene.name for scene in train}, {source_scene(scene.name) for scene in train}
    same, alike = [], []
    for scene in val:
        if scene.image and keys.get(scene.image) in trained:
            same.append(scene.name)
        elif scene.name in names or source_scene(scene.name) in sources:
            alike.append(scene.name)
    causes = (
        (same, "in both train and val"),
        (alike, "in both train and val by name, as copies or as tiles of one scene would be"),
    )
    return [
        f"{counted(len(found), 'scene')} {cause}: {some_of(found)}. Validation on scenes that train scores too high."
        for found, cause in causes
        if found
    ]
