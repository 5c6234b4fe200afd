"""Listing a data set's files and sorting them into images, label files, split lists and the rest."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rretina._messages import counted, some_of
from rretina._names import scene_name
from rretina.config import DataConfig
from rretina.datasets.discovery.files import File, Remarks
from rretina.datasets.discovery.folder_names import (
    Parts,
    collection_of,
    is_image_folder,
    is_label_folder,
    is_split_folder,
    spelt_out,
    split_name,
    splits_by_name,
    sure_split_names,
    usual_split,
    without_role,
)
from rretina.datasets.formats import icdar
from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.formats.table import LABEL_SUFFIXES
from rretina.datasets.text import holds_only_prose
from rretina.images.files import PLAIN_SUFFIXES, is_image, is_other_raster

Listing = list[tuple[Path, list[str]]]  # Folders, each with the names of its files.

_NOT_LABELS = re.compile(
    r"((.*[\W_])?classes|class[\W_]?(names|list)|label[\W_]?(map|config)|readme.*|licen[cs]e.*|notes?|requirements"
    r"|.*\.aux|.*\.shp)",
    re.IGNORECASE,
)
_LABEL_TAG = re.compile(r"<(\w+:)?(annotation|hrsc_image)\b", re.IGNORECASE)


@dataclass
class Survey:
    """`labels` holds every file that may be one, judged by its name. `lists` name the scenes of a split."""

    images: list[File] = field(default_factory=list)
    labels: list[File] = field(default_factory=list)
    lists: list[Path] = field(default_factory=list)
    other_rasters: list[Path] = field(default_factory=list)


def survey(root: Path, listing: Listing, options: DataConfig, remarks: Remarks) -> Survey:
    """Sort the listed files. The names of the folders from `root` down say which belong together."""
    found = Survey()
    folders = {folder: spelt_out(Path(os.path.relpath(folder, root)).parts) for folder, names in listing if names}
    splits = _folder_splits(listing, folders, remarks)
    for folder, names in listing:
        parts = folders.get(folder, ())
        group = tuple(part.lower() for part in parts if not (is_image_folder(part) or is_label_folder(part)))
        kin = group, tuple(filter(None, map(without_role, parts))), collection_of(parts), splits.get(parts)
        for_images, for_labels = any(map(is_image_folder, parts)), any(map(is_label_folder, parts))
        for name in names:
            stem, suffix = _stem_and_suffix(name)
            if is_image(name):
                found.images.append(File(folder / name, stem, *kin, for_images))
            elif is_other_raster(name):
                found.other_rasters.append(folder / name)
            elif suffix == ".txt" and "imagesets" in group:
                found.lists += [folder / name] if group[-1] in ("imagesets", "main") else []
            elif suffix in LABEL_SUFFIXES:
                found.labels.append(File(folder / name, stem, *kin, for_labels))
    _drop_second_forms(found)
    stems = {image.stem for image in found.images}
    found.lists += [file.path for file in found.labels if not file.group and file.stem not in stems and _is_list(file)]
    labels = (file for file in found.labels if file.stem in stems or not _is_named_otherwise(file))
    found.labels = list(_by_image_stem(labels, stems, options))
    return found


def is_stray(path: Path) -> bool:
    """Whether a file without an image is a note or another tool's file, by its content."""
    suffix = path.suffix.lower()
    if not path.is_file() or suffix == ".json":
        return False
    if suffix == ".xml":
        text = LabelFile(path).text
        return bool(text.strip()) and not _LABEL_TAG.search(text)
    return suffix != ".txt" or holds_only_prose(LabelFile(path).text)  # A map layer cannot be read without its raster.


def _stem_and_suffix(name: str) -> tuple[str, str]:
    stem, _, suffix = scene_name(name).rpartition(".")
    return stem, f".{suffix.lower()}"


def _folder_splits(listing: Listing, folders: dict[Path, Parts], remarks: Remarks) -> dict[Parts, str | None]:
    if not any(map(usual_split, folders.values())):
        return {}
    label_stems, image_stems = set[str](), {}
    for folder, names in listing:
        label_stems.update(stem for stem, suffix in map(_stem_and_suffix, names) if suffix in LABEL_SUFFIXES)
        if stems := {_stem_and_suffix(name)[0] for name in names if is_image(name)}:
            image_stems[folder] = stems
    labelled = [folder for folder, stems in image_stems.items() if not stems.isdisjoint(label_stems)]
    with_scenes = labelled or list(image_stems) or [folder for folder, parts in folders.items() if parts]
    splits = splits_by_name(set(folders.values()), [folders[folder] for folder in with_scenes])
    if doubtful := [folder for folder in with_scenes if usual_split(folders[folder]) and not splits[folders[folder]]]:
        remarks.warnings.append(
            f"Not taken for a split, since the name only contains a split's word: {some_of(doubtful)} "
            f"({counted(len(doubtful), 'folder')}). To make it one, name it train, val or test."
        )
    elif len(found := {splits[folders[folder]] for folder in with_scenes}) > 1:
        # `train_station` and `test_station` look like twins, until `bus_station` lies beside them.
        guessed = [
            each for each in with_scenes if splits[folders[each]] and not any(map(is_split_folder, folders[each]))
        ]
        if guessed and (None in found or not sure_split_names(splits)):
            remarks.warnings.append(
                f"Taken for splits by a word in their names: {some_of(guessed)}. If they are none, rename them."
            )
    return splits


def _drop_second_forms(found: Survey) -> None:
    """`a.vrt` or `a.jp2` beside `a.tif` is another form of that image."""
    plain = {(image.group, image.stem) for image in found.images if image.path.suffix.lower() in PLAIN_SUFFIXES}
    images = []
    for image in found.images:
        if image.path.suffix.lower() in PLAIN_SUFFIXES or (image.group, image.stem) not in plain:
            images.append(image)
        else:
            found.other_rasters.append(image.path)
    found.images = images


def _is_list(file: File) -> bool:
    return split_name(file.stem) in ("train", "val", "trainval", "test") and file.path.suffix.lower() == ".txt"


def _is_named_otherwise(file: File) -> bool:
    """Whether a file's name shows it to be a note or a list. JSON is judged by its content instead."""
    return file.path.suffix.lower() != ".json" and bool(_NOT_LABELS.fullmatch(file.stem) or _is_list(file))


def _by_image_stem(labels: Iterable[File], stems: set[str], options: DataConfig) -> Iterator[File]:
    """`a.png.xml` labels `a.png`, unless it is the metadata that ArcGIS saves under such a name."""
    for label in labels:
        if label.stem in stems:
            yield label
        elif _is_icdar(label, stems, options):
            yield label._replace(stem=label.stem.removeprefix(icdar.PREFIX), reader=icdar.ICDAR.read)
        elif not is_image(label.stem):
            yield label
        elif label.path.suffix.lower() != ".xml" or not is_stray(label.path):
            stem, suffix = _stem_and_suffix(label.stem)
            yield label._replace(stem=stem, image_suffix=suffix)


def _is_icdar(label: File, stems: set[str], options: DataConfig) -> bool:
    """ICDAR alone names the labels of `img_1.jpg` `gt_img_1.txt`."""
    if not label.stem.startswith(icdar.PREFIX) or label.path.suffix.lower() != ".txt" or not label.path.is_file():
        return False
    if options.label_format:
        return options.label_format == icdar.ICDAR.name
    file = LabelFile(label.path)
    is_background = not file.text.strip() and label.stem.removeprefix(icdar.PREFIX) in stems
    return is_background or icdar.has_comma_rows(file) or icdar.has_unreadable_word(file)


def files_in(listing: Sequence[tuple[Path, list[str]]]) -> list[Path]:
    return [folder / name for folder, names in listing for name in names]
