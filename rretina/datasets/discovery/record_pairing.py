"""Matching images with the records of files that label many images, such as COCO's."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from rretina._errors import UserError
from rretina._files import same_file
from rretina._names import scene_name
from rretina.datasets.discovery.files import Entry, File, splits_of
from rretina.datasets.discovery.folder_names import backwards, collection_of, shared_ending, split_name
from rretina.datasets.discovery.pairing import are_related, warn_of_guesses
from rretina.datasets.formats.common import Record


class _Claim(NamedTuple):
    """A record and the image that fits it best. `sure` is false when only the file's name speaks for that."""

    document: File
    named: PurePosixPath
    record: Record
    image: File | None = None
    sure: bool = False
    folders_shared: int = 0


class _Images:
    """Images by name and folder, so that a record is not compared with thousands of the same name."""

    def __init__(self, images: Sequence[File]) -> None:
        self._folders = {part for image in images for part in image.group}
        self._index: dict[tuple[object, ...], list[File]] = defaultdict(list)
        for image in images:
            depths = range(len(image.collection) + 1)
            scopes = [("anywhere",), ("at", image.collection), *(("under", image.collection[:n]) for n in depths)]
            scopes += [("in", part) for part in dict.fromkeys(image.group)]
            parts = backwards(image.path.parent.parts)
            scopes += [("ending", parts[:n]) for n in range(1, len(parts) + 1)]
            for name in {scene_name(image.path.name).casefold(), image.stem.casefold()}:
                for scope in scopes:
                    self._index[(name, *scope)].append(image)

    def has(self, named: PurePosixPath) -> bool:
        return (named.name.casefold(), "anywhere") in self._index

    def fit(self, claim: _Claim) -> _Claim:
        """The claim with its best image."""
        named, collection = claim.named, claim.document.collection
        # A stated path is often that of another machine, so only a folder that exists here rules images out.
        here = self._folders.intersection(collection_of(named.parent.parts[-2:])[-1:])
        only = self._only_one_ending_like(named)
        if only and here <= {*only.group} and (best := _best(claim, [only])).sure:
            return best
        if here:
            return _best(claim, self._find(named, [("in", here.pop())]))
        related = [("under", collection), *(("at", collection[:n]) for n in range(len(collection)))]
        best = _best(claim, self._find(named, [*related, *(("in", part.lower()) for part in named.parts)]))
        return best if best.sure else _best(claim, self._find(named, [("anywhere",)]))

    def _only_one_ending_like(self, named: PurePosixPath) -> File | None:
        parts = backwards(named.parent.parts)
        keys = ((named.name.casefold(), "ending", parts[:n]) for n in range(len(parts), 0, -1))
        found = next((self._index[key] for key in keys if key in self._index), [])
        return found[0] if len(found) == 1 else None

    def _find(self, named: PurePosixPath, scopes: Iterable[tuple[object, ...]]) -> list[File]:
        found = (image for scope in scopes for image in self._index.get((named.name.casefold(), *scope), ()))
        return list({id(image): image for image in found}.values())


def pair_records(
    images: list[File], documents: Sequence[tuple[File, list[Record]]], warnings: list[str]
) -> list[Entry]:
    """An entry for each image that the documents name, and for each that they do not."""
    index, claims = _Images(images), []
    for document, records in documents:
        for record in records:
            names = [_as_path(name) for name in (record.file_name, *record.other_names)]
            source = document._replace(split=split_name(record.split)) if record.split else document
            claims.append(index.fit(_Claim(source, next(filter(index.has, names), names[0]), record)))
    closest: dict[File | None, int] = {}
    for claim in filter(lambda claim: claim.sure, claims):
        closest[claim.image] = max(closest.get(claim.image, 0), claim.folders_shared)
    at_home = {claim.document.path for claim in claims if claim.sure}
    entries, guesses = [], []
    for claim in claims:
        image, document = claim.image, claim.document
        if claim.sure:  # `east/a.png` does not take the image of `west/a.png` when its own is missing.
            image = None if claim.folders_shared < min(closest[image], len(claim.named.parent.parts)) else image
        elif image and document.path not in at_home and image not in closest:
            guesses.append((image.path, document.path))
        else:
            image = None
        splits = frozenset([document.split]) if document.split else splits_of(image) if image else frozenset()
        name = image.stem if image else claim.named.stem
        entries.append(Entry(name, image.path if image else None, document.path, splits, claim.record.read, True))
    warn_of_guesses(guesses, warnings)
    taken = {entry.image for entry in entries}
    rest = [Entry(image.stem, image.path, None, splits_of(image)) for image in images if image.path not in taken]
    return entries + rest if entries else []


def _as_path(name: str) -> PurePosixPath:
    return PurePosixPath(scene_name(name.replace("\\", "/")))


def _best(claim: _Claim, images: list[File]) -> _Claim:
    """Of the images with the right name, the one at the stated path, else the one nearest to the document."""
    document, named = claim.document, claim.named

    def fit(image: File) -> tuple[bool, bool, int, bool, int, bool, bool, bool, bool]:
        exact = os.path.normpath(document.path.parent / named) == os.path.normpath(image.path)
        shared = shared_ending(image.path.parent.parts, named.parent.parts)
        spelt_out = 0 < shared == len(named.parent.parts) and not {*image.group}.isdisjoint(map(str.lower, named.parts))
        return (
            exact,
            exact or spelt_out or are_related(image, document),
            shared,
            image.split == document.split,
            shared_ending(image.collection[::-1], document.collection[::-1]),
            document.path.stem.lower() in image.group,
            image.in_usual_folder,
            image.collection == document.collection,
            scene_name(image.path.name) == named.name,
        )

    fits = sorted(((fit(image), image) for image in images), key=lambda pair: pair[0], reverse=True)
    if not fits:
        return claim
    best, image = fits[0]
    rival = next((other for its, other in fits[1:] if its == best and not same_file(image.path, other.path)), None)
    if rival and best[1]:
        raise UserError(
            f"{document.path}: {str(named)!r} could be {image.path} or {rival.path}. If it is neither, add its image. "
            "Else add the folder to its name there (COCO's 'file_name'), or move the label file beside its images."
        )
    return claim if rival else claim._replace(image=image, sure=best[1], folders_shared=best[2])
