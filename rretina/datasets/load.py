"""Reading a data set in any format and layout."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from rretina._errors import UserError
from rretina._messages import counted, did_you_mean, some_of
from rretina._names import class_key
from rretina.config import DataConfig
from rretina.datasets.account import WITH_ERRORS, FileAccount, account_for
from rretina.datasets.classes import ClassEdits, class_keys, classes_found
from rretina.datasets.discovery.files import Entry
from rretina.datasets.discovery.layout import Layout, find_layout
from rretina.datasets.formats.common import Context, Labels
from rretina.datasets.reading import read_labels
from rretina.datasets.scene_names import distinct, with_unique_names
from rretina.datasets.scenes import UNKNOWN_CLASS_ADVICE, Dataset, Scene, locate
from rretina.datasets.splits import select
from rretina.datasets.text import Problems
from rretina.geometry.polygons import clockwise
from rretina.structures import IGNORED, Objects

_MOST_SUGGESTIONS = 100  # Looking for a similar class is slow, and more would not be read.


def read_dataset(
    root: str | Path,
    split: str | Iterable[str] | None = None,
    classes: Sequence[str] | None = None,
    skip_other_classes: bool = False,
    need_images: bool = True,
    unique_names: bool = True,
    options: DataConfig | None = None,
) -> Dataset:
    """The labelled scenes of the named splits, or of all. Without `classes`, they are those found, in order of name.

    Without `unique_names`, scenes of different splits keep a name that they share. `options` say how to read labels.
    """
    layout, problems = find_layout(Path(root), options), Problems()
    entries = select(layout, split)
    dataset = read_entries(layout, entries, problems, classes, skip_other_classes, need_images, keep_ignored=True)
    problems.raise_if_any()
    if not dataset.scenes:
        raise no_labels(layout)
    return with_unique_names(dataset) if unique_names else dataset


def none_pairs(entries: Sequence[Entry]) -> bool:
    """Whether there are images and labels, but no image has labels."""
    has_both = any(entry.image for entry in entries) and any(entry.source for entry in entries)
    return has_both and not any(entry.image and entry.source for entry in entries)


def no_labels(layout: Layout) -> UserError:
    images = [entry.image for entry in layout.entries if entry.image]
    lone = [entry for entry in layout.entries if entry.source and not entry.image]
    if none_pairs(layout.entries):
        return UserError(
            f"No labels in {layout.root} pair with an image: {lone[0].source} is for {lone[0].name!r}, but the images "
            f"have names such as {images[0]} ({counted(len(images), 'image')}, labels for {len(lone):,}). A label file "
            "bears its image's name and is of the same split; --labels names the labels' folder."
        )
    files = account_for(layout.inventory, (), (), {})
    unread = [*files.labels.left_out.items(), *([("of another kind", files.others)] if files.others else [])]
    causes = "".join(f" {counted(len(paths), 'file')} {reason}: {some_of(paths, 2)}." for reason, paths in unread)
    return UserError(
        f"Found no labelled scenes in {layout.root} ({counted(len(images), 'image')}, labels for {len(lone):,})."
        f"{'' if lone else causes} A label file bears its image's name, and lies beside it or in labelTxt/, labels/ "
        "or Annotations/ beside images/. --labels names another folder, and --label-format the format (docs/data.md)."
    )


def read_entries(
    layout: Layout,
    entries: Sequence[Entry],
    problems: Problems,
    classes: Sequence[str] | None = None,
    skip_other_classes: bool = False,
    need_images: bool = True,
    keep_ignored: bool = False,
    all_fronts: bool = True,
) -> Dataset:
    """Read what can be read, and add the rest to `problems`. Scenes of different splits may share a name.

    With `keep_ignored`, the classes that only mark regions to ignore follow the others. Without it, those regions
    get the first label, since training looks only at their flag.

    A counterclockwise polygon keeps its first edge. Without `all_fronts`, only those of `data.heading_classes` do.
    """
    warnings, edits = list(layout.warnings), ClassEdits(layout.options)
    chosen = distinct(entries, warnings)
    unlabelled = [Scene(e.name, e.image, Objects(), splits=e.splits) for e in chosen if e.source is None]
    warnings += _missing_partners(chosen, need_images)
    used = [entry for entry in chosen if entry.source and (entry.image or not need_images)]
    known = class_keys(classes or ()) | edits.keys
    context = Context(layout.root, known, problems, warnings, layout.options, bool(classes), layout.data_yaml)
    found = read_labels(used, context)

    counts = Counter(chain.from_iterable(labels.names for labels in found))
    warnings += edits.warnings(counts) if not problems.messages else []
    ignored = {name for name in counts if edits.ignores(name)}
    classes = tuple(classes or classes_found(_renamed(counts, counts.keys() - ignored, edits)))
    listed = class_keys(classes)
    extra = tuple(name for name in classes_found(_renamed(counts, ignored, edits)) if class_key(name) not in listed)
    extra = extra if keep_ignored or not classes else ()
    index = {class_key(name): label for label, name in enumerate(classes + extra)}
    label_of = {name: index.get(class_key(edits.name(name)), 0 if name in ignored else -1) for name in counts}
    others = {name: count for name, count in counts.items() if label_of[name] < 0}
    if others and skip_other_classes:
        names = some_of([f"{edits.name(name)} ({count:,})" for name, count in others.items()], 20)
        warnings.append(f"Left out {counted(sum(others.values()), 'object')} of other classes: {names}.")
    elif others:
        _report_unknown(used, found, {name: edits.name(name) for name in others}, classes, problems)

    formats = tuple(sorted({labels.format for labels in found if labels.format}))
    files = _account(layout, entries, chosen, used, context.failed)
    with_front = set(classes + extra if all_fronts else layout.options.with_heading(classes))
    fronts = np.array([name in with_front for name in classes + extra] + [False])  # The last is for skipped classes.
    scenes = _scenes(used, found, label_of, ignored, fronts)
    return Dataset(scenes, classes + extra, warnings, formats, unlabelled, files)


def _missing_partners(entries: Sequence[Entry], need_images: bool) -> list[str]:
    warnings = []
    if unlabelled := [entry.image for entry in entries if entry.source is None]:
        warnings.append(
            f"{counted(len(unlabelled), 'image')} without a label file: {some_of(unlabelled)}. "
            "An image with no objects needs an empty one."
        )
    imageless = [entry for entry in entries if entry.image is None]
    if imageless and (need_images or len(imageless) < len(entries)):
        sources = [f"{e.name} in {e.source}" if e.source_is_shared else e.source for e in imageless]
        warnings.append(f"Labels of {counted(len(imageless), 'scene')} without an image: {some_of(sources)}.")
    return warnings


def _renamed(counts: Counter[str], names: set[str], edits: ClassEdits) -> Counter[str]:
    renamed: Counter[str] = Counter()
    for name, count in counts.items():
        if name in names:
            renamed[edits.name(name)] += count
    return renamed


def _account(
    layout: Layout, selected: Sequence[Entry], chosen: Sequence[Entry], used: Sequence[Entry], failed: set[Path]
) -> FileAccount:
    """Each list holds a part of the one before, so the last reason given to a file is the step that dropped it."""
    reasons: dict[Path | None, str] = {}
    for entry in layout.entries:
        reason = f"in the split {'+'.join(sorted(entry.splits))}" if entry.splits else "in no split"
        reasons[entry.image] = reasons[entry.source] = reason
    for entry in selected:
        reasons[entry.image] = reasons[entry.source] = "of a scene that is there twice"
    for entry in chosen:
        reasons[entry.image], reasons[entry.source] = "without labels", "without an image"
    reasons |= dict.fromkeys(failed, WITH_ERRORS)
    label_files = set(layout.inventory.labels) - failed
    images = (entry.image for entry in used if entry.image)
    labels = (entry.source for entry in used if entry.source and entry.source in label_files)
    return account_for(layout.inventory, images, labels, {path: reason for path, reason in reasons.items() if path})


def _report_unknown(
    entries: Sequence[Entry],
    found: Sequence[Labels],
    unknown: dict[str, str],
    classes: Sequence[str],
    problems: Problems,
) -> None:
    """`unknown` holds the names in the labels, each with what it was renamed to."""
    locations = defaultdict(list)
    for entry, labels in zip(entries, found, strict=True):
        for name, location in zip(labels.names, labels.locations, strict=True):
            if name in unknown:
                locations[unknown[name]].append(locate(str(entry.source), location))
    for number, (name, (first, *rest)) in enumerate(locations.items()):
        also = f" Also at {'; '.join(rest[:10])}{f' and {len(rest) - 10:,} more' * (len(rest) > 10)}." if rest else ""
        suggestion = did_you_mean(name.lower(), classes) if number < _MOST_SUGGESTIONS else ""
        problems.add(first, None, f"unknown class {name!r}.{suggestion} {UNKNOWN_CLASS_ADVICE}{also}")


def _scenes(
    entries: Sequence[Entry], found: Sequence[Labels], label_of: dict[str, int], ignored: set[str], fronts: np.ndarray
) -> list[Scene]:
    if not found:
        return []
    labels = np.fromiter(map(label_of.__getitem__, chain.from_iterable(each.names for each in found)), np.int32)
    polygons = clockwise(np.concatenate([each.polygons for each in found]), fronts[labels])
    flags = np.fromiter(chain.from_iterable(each.flags for each in found), np.int8)
    if ignored:
        flags[[name in ignored for each in found for name in each.names]] = IGNORED
    scenes, start, skips_classes = [], 0, -1 in label_of.values()
    for entry, each in zip(entries, found, strict=True):
        rows = slice(start, start := start + len(each.names))
        objects, locations = Objects(polygons[rows], labels[rows], flags[rows]), each.locations
        if skips_classes:
            objects, locations = objects[objects.labels >= 0], locations[objects.labels >= 0]
        scenes.append(
            Scene(entry.name, entry.image, objects, entry.source, locations, entry.splits, each.stated_size, each.gsd)
        )
    return scenes
