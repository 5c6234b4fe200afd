"""Choosing among a folder's label files, which may be of several formats, and pairing those with the images."""

import re
from collections import Counter
from pathlib import Path

from rretina._errors import UserError
from rretina._messages import counted, some_of
from rretina.config import DataConfig
from rretina.datasets.discovery.files import Entry, File, Remarks
from rretina.datasets.discovery.folder_names import spelt_out, splits_by_name
from rretina.datasets.discovery.pairing import pair_by_name
from rretina.datasets.discovery.record_pairing import pair_records
from rretina.datasets.discovery.survey import is_stray
from rretina.datasets.encoding import encoding_warnings
from rretina.datasets.formats.common import Format
from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.formats.table import FORMATS, format_named, recognise
from rretina.datasets.formats.vector import LAYER_SUFFIXES

_FIRST_CHOICE = (".txt", ".xml", ".geojson")
_JSON_LABEL_KEYS = re.compile(r'"(annotations|categories|file_name|shapes|imagePath|original_width)"')
_NO_LABELS = "not in a known label format"
_Document = tuple[File, LabelFile, Format]


def pair_files(
    root: Path, images: list[File], labels: list[File], options: DataConfig, remarks: Remarks
) -> list[Entry]:
    """Text, XML and GeoJSON under an image's name come first; then files for many images; then the other formats."""
    named = format_named(options.label_format) if options.label_format else None
    if named:
        others = {label.path for label in labels if label.path.suffix.lower() not in named.suffixes}
        remarks.leave_out(others, f"not of the format {named.name}")
        labels = [label for label in labels if label.path not in others]
    first = [] if named and named.records else [file for file in labels if file.path.suffix.lower() in _FIRST_CHOICE]
    attempt = Remarks()
    entries = pair_by_name(images, first, attempt, bool(options.labels))
    paired = {entry.source for entry in entries if entry.image and entry.source}
    lacking = {entry.name.casefold() for entry in entries if entry.source is None}
    rest = [label for label in labels if label.path not in paired and _may_add(label, named)]
    if paired and not lacking:
        remarks.leave_out([label.path for label in rest], "not read, since every image has other labels")
        rest = []
    documents, singles = _classify(rest, lacking, named, bool(paired), options, remarks)
    from_documents = [] if paired else _pair_documents(root, images, documents, options, remarks)
    if from_documents and not (singles and images and not any(e.image and e.source for e in from_documents)):
        unread = [label.path for label in (*first, *singles) if label.path not in {doc[0].path for doc in documents}]
        remarks.leave_out(unread, "not read, since another file labels the images")
        return from_documents
    if documents:
        _warn_of_unread(documents, remarks)
    labelled = {entry.name for entry in entries if entry.image and entry.source}
    remarks.leave_out([file.path for file in singles], "passed over for another of the same scene")
    if singles := [file for file in singles if file.stem not in labelled or file.stem.casefold() in lacking]:
        attempt = Remarks()
        entries = pair_by_name(images, first + singles, attempt, bool(options.labels))
    remarks.warnings += attempt.warnings
    remarks.left_out |= attempt.left_out
    return _without_strays(entries, remarks)


def _may_add(label: File, named: Format | None) -> bool:
    """Whether a file that no image took may yet hold labels: of many images, or in a format of second choice."""
    suffix = label.path.suffix.lower()
    if suffix == ".xml":
        return bool(named.records) if named else is_stray(label.path)
    return suffix not in _FIRST_CHOICE


def _classify(
    labels: list[File], lacking: set[str], named: Format | None, lenient: bool, options: DataConfig, remarks: Remarks
) -> tuple[list[_Document], list[File]]:
    """The files for many images, and those for one. `lacking` holds the names of the images without labels."""
    documents, singles, unknown = [], [], []
    for label in labels:
        file, has_image = LabelFile(label.path, options.encoding), label.stem.casefold() in lacking
        if label.path.suffix.lower() in LAYER_SUFFIXES or (has_image and named and named.read):
            singles.append(label)
            continue
        try:
            found = recognise(file)
        except UserError, OSError:
            meant = label.path.suffix.lower() == ".json" and label.path.is_file()
            meant = meant and bool(_JSON_LABEL_KEYS.search(LabelFile(label.path).text))
            if meant and has_image:
                singles.append(label)  # Its reader reports it, among the problems of the other files.
            elif (meant and not lenient) or (named and len(labels) == 1):
                raise
            else:
                remarks.leave_out([label.path], "not valid JSON or XML")
                remarks.warnings.append(
                    f"Skipped {label.path}, which cannot be read as {label.path.suffix[1:].upper()}."
                )
            continue
        if found is None or (named and found is not named):
            unknown.append((label, file))
        elif found.records:
            documents.append((label, file, found))
        else:
            singles.append(label)
    if named and named.records and not documents:  # The reader says what they lack.
        return [(label, file, named) for label, file in unknown], []
    remarks.leave_out([label.path for label, _ in unknown], f"not of the format {named.name}" if named else _NO_LABELS)
    return documents, singles


def _pair_documents(
    root: Path, images: list[File], documents: list[_Document], options: DataConfig, remarks: Remarks
) -> list[Entry]:
    """Only one format is read, since tools export the same labels in several. COCO goes first."""
    if not documents:
        return []
    chosen = min((found for _, _, found in documents), key=lambda found: found is not FORMATS["coco"])
    assert chosen.records
    read = [(label, file) for label, file, found in documents if found is chosen]
    paths = [spelt_out(_parts_under(root, label.path.with_suffix(""))) for label, _ in read]
    splits = splits_by_name(paths, paths)
    records = [
        (label._replace(split=splits[parts] or label.split), list(chosen.records(file)))
        for (label, file), parts in zip(read, paths, strict=True)
    ]
    entries = pair_records(images, records, [] if options.labels else remarks.warnings)
    remarks.warnings += encoding_warnings({label.path: file.assumed_encoding for label, file in read})
    remarks.leave_out([label.path for label, each in records if not each], "names no image")
    if entries and len(read) < len(documents):
        _warn_of_unread([document for document in documents if document[2] is not chosen], remarks)
    return entries


def _parts_under(root: Path, path: Path) -> tuple[str, ...]:
    return path.relative_to(root).parts if path.is_relative_to(root) else (path.name,)


def _warn_of_unread(documents: list[_Document], remarks: Remarks) -> None:
    paths = [label.path for label, _, _ in documents]
    remarks.leave_out([path for path in paths if path not in remarks.left_out], "not read, since other labels are")
    remarks.warnings.append(
        f"{counted(len(paths), 'label file')} not read, since there are labels in another format: {some_of(paths)}. "
        f"To read these instead, add --label-format {documents[0][2].name}."
    )


def _without_strays(entries: list[Entry], remarks: Remarks) -> list[Entry]:
    """Leave out notes and other tools' files. One with an image, or like all the others, is left to its reader."""
    lone = [entry.source for entry in entries if entry.source and not entry.image]
    suffixes = [path.suffix.lower() for path in lone]
    only_labels = lone and not any(entry.source and entry.image for entry in entries)
    usual = Counter(suffixes).most_common(1)[0][0] if only_labels else None
    strays = {path for path, suffix in zip(lone, suffixes, strict=True) if suffix != usual and is_stray(path)}
    if strays:
        remarks.leave_out(strays, "without an image, and with no labels that can be read without one")
        remarks.warnings.append(
            f"Skipped {counted(len(strays), 'file')} without an image, and with no labels that can be read without "
            f"one: {some_of(sorted(strays))}."
        )
    return [entry for entry in entries if entry.source not in strays] if strays else entries
