"""Reading the label files of a data set, each by its format's reader."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from rretina._errors import UserError
from rretina._messages import counted, some_of
from rretina.datasets.cleaning import some_locations
from rretina.datasets.discovery.files import Entry
from rretina.datasets.encoding import encoding_warnings
from rretina.datasets.formats import icdar
from rretina.datasets.formats.common import AmbiguousFileError, Context, Labels, Reader, labels_from_rows
from rretina.datasets.formats.five_numbers import LARGEST_FRACTION
from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.formats.table import format_named, formats_with, recognise


def read_labels(entries: Sequence[Entry], context: Context) -> list[Labels]:
    """The labels of each entry. What is wrong goes to the context, with one message for files that share a cause."""
    found: list[Labels] = []
    ambiguous: dict[str, dict[Path, None]] = defaultdict(dict)
    failures: dict[str, None] = {}
    comma_words: list[str] = []
    nothing = labels_from_rows(None)
    for entry in entries:
        assert entry.source
        file, labels = LabelFile(entry.source, context.options.encoding), nothing
        known_problems, is_sound = len(context.problems.messages), False
        try:
            labels = (entry.reader or _reader_for(entry, file, context))(file, entry.image, context)
            is_sound = len(context.problems.messages) == known_problems
        except AmbiguousFileError as error:
            ambiguous[error.cause][error.path] = None
        except UserError as error:
            if str(error) not in failures:
                failures[str(error)] = None
                context.problems.messages.append(str(error))
        except OSError as error:
            context.problems.add(error.filename or entry.source, None, f"cannot be read ({error.strerror}).")
        if not is_sound:
            context.failed.add(entry.source)
        if file.assumed_encoding:
            context.assumed_encodings[file.path] = file.assumed_encoding
        if 0 < np.abs(labels.polygons).max(initial=0) <= LARGEST_FRACTION:
            remark = "with no corner beyond 2 px, as if fractions of the image's size had been read as pixels"
            context.note("label file", remark, entry.source)
        if labels.format == "DOTA" and icdar.has_comma_rows(file):
            comma_words += labels.names
        found.append(labels)
    for cause, (first, *others) in ambiguous.items():
        also = f" The same holds for {counted(len(others), 'other file')}: {some_of(others, 2)}." if others else ""
        context.problems.add(first, None, cause + also)
    _refuse_icdar_beside_dota(entries, found, context)
    _warn_of_transcriptions(comma_words, context)
    for (noun, remark), locations in context.notes.items():
        context.warnings.append(f"{counted(len(locations), noun)} {remark}: {some_locations(locations)}.")
    context.warnings += encoding_warnings(context.assumed_encodings)
    return found


def _reader_for(entry: Entry, file: LabelFile, context: Context) -> Reader:
    named = context.options.label_format
    found = format_named(named) if named else recognise(file)
    if found is None:
        choices = ", ".join(sorted(row.name for row in formats_with(file.path.suffix)))
        cause = (
            f"it is in no format that is recognised. Move it away, or name its format with --label-format: {choices}."
        )
        raise AmbiguousFileError(file.path, cause)
    if found.read:
        return found.read
    assert found.records  # A file for many images that happens to bear the name of one.
    records = list(found.records(file))
    if len(records) != 1 or PureWindowsPath(records[0].file_name).stem != entry.name:
        raise AmbiguousFileError(file.path, f"it labels other images than its own. Add --label-format {found.name}.")
    return records[0].read


def _refuse_icdar_beside_dota(entries: Sequence[Entry], found: Sequence[Labels], context: Context) -> None:
    """An ICDAR file without `###` looks like DOTA's, and each of its words would become a class."""
    examples = {labels.format: entry.source for entry, labels in zip(entries, found, strict=True)}
    if icdar.TITLE in examples and "DOTA" in examples:
        context.problems.add(
            str(examples["DOTA"]),
            None,
            f"its words could be classes, or transcriptions as in {examples[icdar.TITLE]}. "
            "Name the format with --label-format: icdar or dota.",
        )


def _warn_of_transcriptions(words: Sequence[str], context: Context) -> None:
    """Classes repeat, and the words of a text seldom do. `words` end the rows that have ICDAR's commas."""
    different = list(dict.fromkeys(words))
    if len(different) > max(3, len(words) / 3) and not (context.classes_are_fixed or context.options.label_format):
        context.warnings.append(
            f"{counted(len(words), 'object')} have {len(different):,} classes: {some_of(different)}. If these are "
            "transcriptions, add --label-format icdar; if they are classes, --label-format dota."
        )
