"""Matching images with the label files that bear their names."""

import re
from collections.abc import Callable, Hashable
from itertools import islice, product
from pathlib import Path

from rretina._messages import counted, some_of
from rretina.datasets.discovery.files import Entry as Entry
from rretina.datasets.discovery.files import File, Remarks, grouped, splits_of
from rretina.datasets.formats.vector import LAYER_SUFFIXES

_UPRIGHT_BOXES = re.compile(r"horizontal|hbb", re.IGNORECASE)

_Pair = tuple[File, File]
_Key = Callable[[File], Hashable]
# From the closest kinship to the loosest.
_KEYS: tuple[_Key, ...] = (
    lambda file: (file.twin, file.stem),
    lambda file: (file.group, file.stem),
    lambda file: (file.split, file.stem.casefold()),
    lambda file: file.stem.casefold(),
)


def pair_by_name(images: list[File], labels: list[File], remarks: Remarks, labels_named: bool) -> list[Entry]:
    """An entry for each image, and for each label file that no image takes.

    With `labels_named`, the user has said where the labels are, so pairing across folders is no guess.
    """
    # Where the usual folders exist, a file outside them that has no partner may be a mask, a preview or a note.
    has_image_folder = any(image.in_usual_folder for image in images)
    has_label_folder = any(label.in_usual_folder for label in labels)
    labels = sorted(labels, key=_preference) if has_label_folder else labels
    pairs = _match(images, labels, are_related)
    guesses = _match_unrelated(images, labels, pairs)
    guesses += _match_layers(images, labels, pairs + guesses)
    if labels_named and not pairs + guesses and len(images) == len(labels) == 1 and _is_layer(labels[0]):
        pairs = [(images[0], labels[0])]
    if not labels_named:
        warn_of_guesses([(image.path, label.path) for image, label in guesses], remarks.warnings)
    pairs += guesses
    entries = [
        Entry(image.stem, image.path, label.path, splits_of(image, label), label.reader) for image, label in pairs
    ]
    taken, passed_over, outside = {(entry.splits, entry.name): entry.source for entry in entries}, [], []
    with_image = {entry.name: entry.source for entry in entries}
    for label in _unpaired(labels, pairs):
        if other := taken.get((splits_of(label), label.stem)) or (not label.split and with_image.get(label.stem)):
            passed_over.append(f"{other} is read, and {label.path} is not")
            remarks.leave_out([label.path], "passed over for another of the same scene")
        elif label.in_usual_folder or not has_label_folder:
            entries.append(Entry(label.stem, None, label.path, splits_of(label), label.reader))
            taken[entries[-1].splits, label.stem] = label.path
        else:
            outside.append(label.path)
    labelled_folders = {image.path.parent for image, _ in pairs}
    for image in _unpaired(images, pairs):
        among_scenes = image.path.parent in labelled_folders or (image.split and not image.collection)
        if image.in_usual_folder or not has_image_folder or among_scenes:
            entries.append(Entry(image.stem, image.path, None, splits_of(image)))
        else:
            outside.append(image.path)
    if passed_over:
        remarks.warnings.append(
            f"{counted(len(passed_over), 'label file')} passed over for another of the same scene: "
            f"{passed_over[0]}. Choose with --labels or --label-format."
        )
    if outside:
        remarks.leave_out(outside, "outside the folders for images and labels")
        remarks.warnings.append(
            f"Skipped {counted(len(outside), 'file')} outside the folders for images and labels, without a label file "
            f"or an image: {some_of(outside)}. Move any that belong to the data set into those folders."
        )
    return sorted(entries, key=lambda entry: (sorted(entry.splits), entry.name))


def _match(images: list[File], labels: list[File], allowed: Callable[[File, File], bool]) -> list[_Pair]:
    """The pairs of one name that leave no doubt."""
    pairs: list[_Pair] = []
    for key in _KEYS:
        if not images or not labels:
            break
        labels_by_key = grouped(labels, key)
        for value, candidates in grouped(images, key).items():
            rivals = [image for image in candidates if image.in_usual_folder] or candidates
            if all(rival.path.parent == rivals[0].path.parent for rival in rivals[1:]):
                possible = product(rivals, labels_by_key.get(value, ()))
                pairs += islice((pair for pair in possible if _may_pair(*pair) and allowed(*pair)), 1)
        images, labels = _unpaired(images, pairs), _unpaired(labels, pairs)
    return pairs


def _match_unrelated(images: list[File], labels: list[File], pairs: list[_Pair]) -> list[_Pair]:
    """Folders such as `photos` and `truth`. One that has partners of its own takes none from elsewhere."""
    if len(pairs) in (len(images), len(labels)):
        return []
    busy = {file.path.parent for pair in pairs for file in pair}
    images, labels = ([file for file in files if file.path.parent not in busy] for files in (images, labels))
    return _match(images, labels, lambda image, label: True)


def _match_layers(images: list[File], labels: list[File], pairs: list[_Pair]) -> list[_Pair]:
    """QGIS names a file after its layer, so the only TIFF and the only label file of a folder belong together."""
    layers = [label for label in _unpaired(labels, pairs) if _is_layer(label)]
    found = []
    if layers:
        images_in, labels_in = (grouped(files, lambda file: file.group) for files in (images, labels))
        free = {image.path for image in _unpaired(images, pairs)}
        for label in layers:
            beside = images_in.get(label.group, [])
            if len(beside) == len(labels_in[label.group]) == 1 and beside[0].path.suffix.lower() in (".tif", ".tiff"):
                found += [(image, label) for image in beside if image.path in free]
    return found


def _is_layer(label: File) -> bool:
    return label.path.suffix.lower() in LAYER_SUFFIXES


def warn_of_guesses(pairs: list[tuple[Path, Path]], warnings: list[str]) -> None:
    if pairs:
        warnings.append(
            f"Guessed the labels of {counted(len(pairs), 'image')}, as {pairs[0][1]} for {pairs[0][0]}. If that is "
            "wrong, move them apart; to confirm it, name the labels with --labels."
        )


def _unpaired(files: list[File], pairs: list[_Pair]) -> list[File]:
    used = {id(file) for pair in pairs for file in pair}
    return [file for file in files if id(file) not in used]


def are_related(image: File, label: File) -> bool:
    """Whether both are of one split and one collection, or one lies above the other."""
    nested = all(a == b for a, b in zip(image.collection, label.collection, strict=False))
    return nested and _may_pair(image, label)


def _may_pair(image: File, label: File) -> bool:
    named = not label.image_suffix or image.path.suffix.lower() == label.image_suffix
    return named and len({image.split, label.split} - {None, "trainval"}) < 2


def _preference(label: File) -> tuple[bool, bool]:
    """Data sets such as DIOR and DOTA ship upright boxes beside the oriented ones."""
    return _UPRIGHT_BOXES.search("/".join(label.twin)) is not None, not label.in_usual_folder
