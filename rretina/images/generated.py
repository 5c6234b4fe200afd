"""Finding rretina's own outputs inside a data set, so that they become neither input nor ground truth."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from rretina._errors import UserError
from rretina._files import compute_digest
from rretina._outputs import RESULTS_OWNER, Manifest, is_edited, read_manifests
from rretina.images.files import is_image

DATASET_OWNERS = ("convert", "crop", "demo")


def find_generated_files(root: Path, paths: Collection[Path]) -> dict[Path, str]:
    """Those of `paths`, which lie under `root`, that are outputs and no input, with their owners.

    A data set that rretina wrote is input if it is `root` itself, or if `root` does not hold its source images.
    Pre-labels below `root` must also have been corrected.
    """
    parents = {parent for directory in {path.parent for path in paths} for parent in (directory, *directory.parents)}
    generated: dict[Path, str] = {}
    datasets = []
    for directory in (parent for parent in parents if parent.is_relative_to(root)):
        for owner, manifest in read_manifests(directory).items():
            files = {directory / name: owner for name in manifest.files}
            if owner not in DATASET_OWNERS and not manifest.metadata.get("is_dataset"):
                generated |= files
            elif not manifest.finished and (owner == "convert" or directory == root):
                raise UserError(f"The run that wrote {directory} has not finished. Run the same command again.")
            elif directory != root:
                datasets.append((directory, owner == RESULTS_OWNER, manifest, files))
    outputs, images = set(generated).union(*(files for *_, files in datasets)), defaultdict(list)
    for path in paths if datasets else ():
        if path not in outputs and is_image(path.name):
            images[path.name].append(path)
    for directory, is_prelabels, manifest, files in datasets:
        sources = {row.original: row.original_digest for *_, row in manifest.files.values() if row.original}
        sources = {path: digest for path, digest in sources.items() if is_image(path)}
        sources |= manifest.metadata.get("source_digests", {})
        if is_prelabels:
            is_generated = not _is_corrected(directory, manifest) or _holds_any_source(images, sources)
        else:
            is_generated = all(Path(path).name in images for path in sources) and _holds_any_source(images, sources)
        generated |= files if is_generated else {}
    return {path: generated[path] for path in paths if path in generated}


def _is_corrected(directory: Path, manifest: Manifest) -> bool:
    labels = ((directory / name, rows) for name, rows in manifest.files.items() if not rows[-1].original)
    return any(path.suffix != ".csv" and path.exists() and is_edited(path, rows) for path, rows in labels)


def _holds_any_source(images: Mapping[str, list[Path]], sources: Mapping[str, str | None]) -> bool:
    """`images` are by file name, and `sources` map paths to digests. Cameras give different images one name."""
    return any(
        os.path.abspath(image) == source or compute_digest(image) == digest
        for source, digest in sources.items()
        for image in images.get(Path(source).name, ())
    )
