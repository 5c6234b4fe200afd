"""Finding a data set's images, their label files and their splits."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rretina._errors import UserError
from rretina._files import walk
from rretina._messages import counted, some_of
from rretina._outputs import RESULTS_OWNER
from rretina.config import DataConfig
from rretina.datasets.account import Inventory
from rretina.datasets.discovery.choosing import pair_files
from rretina.datasets.discovery.data_yaml import (
    DataYaml,
    folders_to_survey,
    read_data_yaml,
    yamls_inside,
)
from rretina.datasets.discovery.files import Entry, File, Remarks
from rretina.datasets.discovery.folder_names import is_image_folder, is_label_folder, split_name
from rretina.datasets.discovery.split_lists import listed_splits
from rretina.datasets.discovery.survey import Listing, Survey, files_in, survey
from rretina.datasets.discovery.yaml_splits import apply_yamls
from rretina.datasets.encoding import check_encoding
from rretina.datasets.formats.table import LABEL_SUFFIXES
from rretina.datasets.formats.yolo_names import YAML_SUFFIXES
from rretina.images.files import is_image
from rretina.images.generated import DATASET_OWNERS, find_generated_files

_CLASS_LIST = re.compile(r".*\.(ya?ml|names)|classes\.txt", re.IGNORECASE)
_REPORT = re.compile(rb'<!doctype html|\{\s*"format_version": \d+,\s*"(formats|protocol)"', re.IGNORECASE)


@dataclass
class Layout:
    """`root` is a folder. `data_yaml` is set where such a file was given as the data set."""

    root: Path
    entries: list[Entry]
    warnings: list[str]
    options: DataConfig = field(default_factory=DataConfig)
    inventory: Inventory = field(default_factory=Inventory)
    data_yaml: Path | None = None


def find_layout(root: Path, options: DataConfig | None = None) -> Layout:
    """Survey a folder, an Ultralytics YAML, or a single image or label file. `options` say how to read labels."""
    options, remarks = options or DataConfig(), Remarks()
    if not root.exists():
        raise UserError(f"{root} does not exist. Name the folder that holds the images and labels.")
    if options.encoding:
        check_encoding(options.encoding)
    given = read_data_yaml(root, options.encoding) if root.is_file() and root.suffix.lower() in YAML_SUFFIXES else None
    alone = root if root.is_file() and not given else None
    root, listing = _list_files(root, given, options)
    listing = listing if alone else _drop_generated_files(root, listing, remarks)
    yamls = [given] if given else [] if alone else yamls_inside(root, listing, options.encoding, remarks.warnings)
    listing += _list_labels_outside(root, options, listing)
    found = survey(root, listing, options, remarks)
    _trust_yamls(found, yamls)
    labels = _named_labels(root, found.labels, options, remarks)
    if alone and found.images:
        labels = labels if options.labels else _labels_beside(alone, found.images[0], options)
    borrowed = [] if found.images else _images_nearby(root, alone, options)
    entries = pair_files(root, found.images or borrowed, labels, options, remarks)
    if borrowed:
        entries = [entry for entry in entries if entry.source]
    entries = _with_splits(root, entries, found.lists, yamls, given is not None, options, remarks)
    if found.other_rasters:
        remarks.leave_out(found.other_rasters, "in a format that is not read, or another form of an image")
        remarks.warnings.append(
            f"Skipped {counted(len(found.other_rasters), 'raster')} in a format that is not read, or beside another "
            f"form of the same image: {some_of(found.other_rasters)}. Convert any that are scenes to PNG or TIFF."
        )
    images = [*(image.path for image in found.images), *found.other_rasters]
    inventory = Inventory(files_in(listing), images, [label.path for label in found.labels], remarks.left_out)
    return Layout(root, entries, remarks.warnings, options, inventory, given.path if given else None)


def _list_files(data: Path, given: DataYaml | None, options: DataConfig) -> tuple[Path, Listing]:
    """The data set's folder, and its files."""
    if given is None:
        return (data.parent, [(data.parent, [data.name])]) if data.is_file() else (data, list(walk(data)))
    homes = folders_to_survey(given, options.encoding)
    are_siblings = len(homes) > 1 and len({os.path.dirname(os.path.abspath(home)) for home in homes}) == 1
    root = Path(os.path.normpath(homes[0] / "..")) if are_siblings else homes[0]
    return root, [item for home in homes for item in walk(home)]


def _drop_generated_files(root: Path, listing: Listing, remarks: Remarks) -> Listing:
    """Predictions, pictures and reports inside a data set are neither its images nor its labels."""
    if not (generated := find_generated_files(root, files_in(listing))):
        return listing
    outputs = (path for path, owner in generated.items() if owner in (RESULTS_OWNER, *DATASET_OWNERS))
    if labels := sorted(path for path in outputs if _has_label_suffix(path.name)):
        remarks.warnings.append(
            f"Skipped {counted(len(generated), 'file')} that rretina wrote, such as {labels[0]}. To read them, name "
            "a map with --labels, or give a data set's own directory."
        )
    return [(directory, [name for name in names if directory / name not in generated]) for directory, names in listing]


def _list_labels_outside(root: Path, options: DataConfig, listing: Listing) -> Listing:
    """The label files that `--labels` names, where they are not among those listed."""
    named = Path(options.labels).expanduser() if options.labels else None
    if named is None or not named.exists():
        return []
    listed = {os.path.abspath(path) for path in files_in(listing)}
    listing = list(walk(named)) if named.is_dir() else [(named.parent, [named.name])]
    # Predictions among other label files are no labels. Where there are no others, they are what was named.
    others = _drop_generated_files(named, listing, Remarks())
    return [
        (folder, [name for name in names if _has_label_suffix(name) and os.path.abspath(folder / name) not in listed])
        for folder, names in (others if any(_has_label_suffix(path.name) for path in files_in(others)) else listing)
    ]


def _has_label_suffix(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in LABEL_SUFFIXES


def _named_labels(root: Path, labels: list[File], options: DataConfig, remarks: Remarks) -> list[File]:
    """`--labels` is a path, or else the name of folders in the data set, such as `labelTxt-v1.5` in each split."""
    if not options.labels:
        return labels
    named = Path(options.labels).expanduser()
    target = Path(os.path.abspath(named)) if named.exists() else None

    def is_named(path: Path) -> bool:
        if target:
            return Path(os.path.abspath(path)).is_relative_to(target)
        return f"/{named.as_posix()}/" in f"/{Path(os.path.relpath(path, root)).as_posix()}/"

    chosen = [label._replace(in_usual_folder=True) for label in labels if is_named(label.path)]
    if not chosen:
        raise UserError(f"--labels names {named}, but there are no label files there, nor under that name in {root}.")
    kept = {label.path for label in chosen}
    remarks.leave_out([label.path for label in labels if label.path not in kept], "not named by --labels")
    return chosen


def _survey_inputs(directory: Path, listing: Listing, options: DataConfig) -> Survey:
    return survey(directory, _drop_generated_files(directory, listing, Remarks()), options, Remarks())


def _labels_beside(image_path: Path, image: File, options: DataConfig) -> list[File]:
    beside = _survey_inputs(image_path.parent, [next(walk(image_path.parent))], options)
    return [label for label in beside.labels if label.stem == image.stem]


def _images_nearby(root: Path, alone: Path | None, options: DataConfig) -> list[File]:
    """The images that belong to a folder of labels, or to one label file: in `images` for `labels`, and so on."""
    start = root.resolve()
    folders = [root] if alone else []
    for label_folder in (start, start.parent):
        if is_label_folder(label_folder.name):
            siblings = (path for path in sorted(label_folder.parent.iterdir()) if is_image_folder(path.name))
            folders += [sibling / start.relative_to(label_folder) for sibling in siblings]
    surveys = (_survey_inputs(folder, list(walk(folder)), options) for folder in folders if folder.is_dir())
    return [image for each in surveys for image in each.images]


def _trust_yamls(found: Survey, yamls: list[DataYaml]) -> None:
    """A list that a YAML names is no label file, and a folder that it names is one for images."""
    lists = {os.path.abspath(path) for each in yamls for path in each.lists}
    if lists:
        found.labels = [label for label in found.labels if os.path.abspath(label.path) not in lists]
        found.lists = [path for path in found.lists if os.path.abspath(path) not in lists]
    folders = {Path(os.path.abspath(path)) for each in yamls for path in each.sources}
    if folders and any(image.in_usual_folder for image in found.images):
        for index, image in enumerate(found.images):
            if not image.in_usual_folder and not folders.isdisjoint(Path(os.path.abspath(image.path)).parents):
                found.images[index] = image._replace(in_usual_folder=True)


def _with_splits(
    root: Path,
    entries: list[Entry],
    lists: list[Path],
    yamls: list[DataYaml],
    only_listed: bool,
    options: DataConfig,
    remarks: Remarks,
) -> list[Entry]:
    """Lists overrule the names of folders, and a YAML overrules both. `only_listed` drops what it does not name."""
    by_list = {path: {split_name(path.stem)} for path in lists if not only_listed}
    for entry, splits in listed_splits(root, entries, by_list, options.encoding, remarks.warnings).items():
        entry.splits = frozenset(splits)
    named = apply_yamls(root, yamls, entries, options.encoding, remarks.warnings)
    if not only_listed:
        return entries
    unlisted = [entry for entry in entries if entry.image and entry not in named]
    paths = (path for entry in unlisted for path in (entry.image, entry.source) if path)
    remarks.leave_out(paths, f"not listed in {yamls[0].path.name}")
    return [entry for entry in entries if entry in named or entry.image is None]


def data_files(root: Path, options: DataConfig | None = None) -> Iterator[Path]:
    """The files that no output may replace: all in the folder but earlier reports, and those read from around it."""
    layout = find_layout(root, options)
    yield from (path for path in (root, *layout.inventory.files) if path.is_file() and not _is_report(path))
    for entry in layout.entries:
        yield from filter(None, (entry.image, entry.source))
    for folder in root.absolute().parents[:3]:
        yield from (path for path in folder.glob("*.*") if _CLASS_LIST.fullmatch(path.name))


def _is_report(path: Path) -> bool:
    if is_image(path.name):
        return False
    with path.open("rb") as file:
        return _REPORT.match(file.read(100)) is not None
