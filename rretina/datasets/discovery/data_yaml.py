"""Reading an Ultralytics `data.yaml`, and finding the folders and lists that it names."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from rretina._errors import UserError
from rretina._messages import some_of
from rretina.datasets.discovery.folder_names import is_image_folder
from rretina.datasets.discovery.survey import Listing
from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.formats.yolo_names import YAML_SUFFIXES, read_yaml
from rretina.datasets.text import list_lines
from rretina.images.files import is_image

_KEYS = {"train": "train", "val": "val", "validation": "val", "valid": "val", "test": "test"}


@dataclass
class DataYaml:
    """`sources` are the folders, images and lists of images that it names, each with its splits."""

    path: Path
    bases: list[Path]
    sources: dict[Path, set[str]] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)  # The paths that were not found, each with its split.

    @property
    def lists(self) -> dict[Path, set[str]]:
        return {path: splits for path, splits in self.sources.items() if path.is_file() and not is_image(path.name)}


def read_data_yaml(path: Path, encoding: str | None, inside: Path | None = None) -> DataYaml:
    """With `inside`, only paths in that folder count: a copied data set's YAML still points to the original."""
    document = read_yaml(LabelFile(path, encoding))
    stated = _as_path(document["path"]) if isinstance(document.get("path"), str) else Path()
    # Ultralytics takes `path` from its own folder of data sets, which is usually the YAML's or the one above.
    found = DataYaml(path, [path.parent / stated, path.parent, path.parent / ".." / stated, stated])
    named: dict[str, set[Path]] = defaultdict(set)
    for key, split in _KEYS.items():
        for text in _texts(document.get(key)):
            if source := _locate(text, found.bases, inside):
                named[split].add(source)
            else:
                found.missing[text] = split
    if named.get("val") == named.get("train"):  # Ultralytics needs a `val`, so people repeat `train` for none.
        named.pop("val", None)
    for split, sources in named.items():
        for source in sorted(sources):
            found.sources.setdefault(source, set()).add(split)
    return found


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [text for text in values if isinstance(text, str) and text.lower() not in ("", "null", "none", "~")]


def _as_path(text: str) -> Path:
    return Path(os.path.expanduser(text.replace("\\", "/")))


def _locate(text: str, bases: Sequence[Path], inside: Path | None) -> Path | None:
    """The path as stated, else its longest ending that exists: Roboflow adds `../`, and Colab leaves `/content/`."""
    parts = _as_path(text).parts
    endings = [Path(*parts[start:]) for start in range(len(parts))] or [Path()]
    for index, ending in enumerate(endings):
        if index and len(ending.parts) == 1 and parts[index - 1] != ".." and is_image_folder(ending.name):
            break  # `test/images` is not `images`.
        for base in bases[: 2 if index else None]:
            path = Path(os.path.normpath(base / ending))
            if os.path.exists(path) and (inside is None or _is_under(path, inside)):
                return inside / os.path.relpath(path, inside) if inside else path
    return None


def _is_under(path: Path, folder: Path) -> bool:
    return Path(os.path.abspath(path)).is_relative_to(os.path.abspath(folder))


def yamls_inside(root: Path, listing: Listing, encoding: str | None, warnings: list[str]) -> list[DataYaml]:
    """The YAML files in a data folder that list splits, at most one for each folder."""
    by_folder = defaultdict(list)
    for path in (folder / name for folder, names in listing for name in names if name.lower().endswith(YAML_SUFFIXES)):
        text = LabelFile(path).text if path.is_file() else ""
        if ("train" in text or "val" in text) and ("names" in text or "nc:" in text or path.stem.lower() == "data"):
            try:
                found = read_data_yaml(path, encoding, root)
            except UserError as error:
                warnings.append(f"{error} Its splits are not used.")
            else:
                by_folder[path.parent].append(found)
    chosen = []
    for rivals in by_folder.values():
        rivals = [each for each in rivals if each.path.stem.lower() == "data"] or rivals
        usable = [each for each in rivals if each.sources] or rivals[:1]
        if any(each.sources != usable[0].sources for each in usable):
            names = some_of([each.path for each in usable])
            warnings.append(f"{names} list different splits, so none is used. Give the right one as the data set.")
        else:
            chosen.append(usable[0])
    return chosen


def folders_to_survey(data_yaml: DataYaml, encoding: str | None) -> list[Path]:
    """For a YAML that is given as the data set: the folders that hold its images and the labels beside them."""
    if not data_yaml.sources or "train" in data_yaml.missing.values():
        missing = f"{some_of(list(data_yaml.missing))} not found" if data_yaml.missing else "no `train` or `val` key"
        raise UserError(f"{data_yaml.path}: {missing}. Give `train` and `val` from its `path`, or from its own folder.")
    homes = {_home(Path(os.path.abspath(folder))) for folder in _image_folders(data_yaml, encoding)}
    outermost = sorted(home for home in homes if homes.isdisjoint(home.parents))
    return outermost if data_yaml.path.is_absolute() else [Path(os.path.relpath(home)) for home in outermost]


def _image_folders(data_yaml: DataYaml, encoding: str | None) -> Iterator[Path]:
    lists = data_yaml.lists
    for source in data_yaml.sources:
        if source not in lists:
            yield source if source.is_dir() else source.parent
            continue
        lines = list_lines(LabelFile(source, encoding).text)
        for folder in {str(PurePosixPath(line.replace("\\", "/")).parent) for line in lines}:
            bases = [source.parent, next(filter(Path.is_dir, data_yaml.bases)), *data_yaml.bases]
            yield _locate(folder, bases, None) or source.parent


def _home(folder: Path) -> Path:
    """Ultralytics finds labels by putting `labels` for the last `images` in a path."""
    return next((path.parent for path in (folder, *folder.parents) if path.name == "images"), folder)
