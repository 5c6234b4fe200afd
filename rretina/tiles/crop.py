"""The work of `crop`: tiles, their DOTA labels and a manifest, in a directory for each split."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rretina._errors import UserError
from rretina._files import check_outside, compute_digest, visible_names, write_file, write_json
from rretina._log import logger
from rretina._messages import counted, some_of
from rretina._names import parse_tile_name
from rretina._outputs import OutputDirectory, is_edited
from rretina.config import DataConfig
from rretina.datasets.cleaning import trainable
from rretina.datasets.discovery.layout import find_layout
from rretina.datasets.formats.common import read_json
from rretina.datasets.formats.dota import dota_text, one_word
from rretina.datasets.load import read_entries
from rretina.datasets.resolution import with_raster_gsd
from rretina.datasets.scenes import Scene
from rretina.datasets.splits import by_folder, select
from rretina.datasets.text import Problems
from rretina.images.io import image_size, read_resolution
from rretina.tiles.files import read_tile
from rretina.tiles.grid import Tiling
from rretina.tiles.labels import Tile, label_tiles
from rretina.tiles.manifest import FORMAT_VERSION, MANIFEST_NAME, SETTINGS_NAME, TileSet, read_manifest, write_manifest
from rretina.tiles.writer import (
    JOURNAL_NAME,
    Source,
    check_tile_count,
    cut_scenes,
    get_tile_paths,
    lock_directory,
    read_journal,
)

_MIN_VISIBLE = DataConfig().min_visible
_LEGACY_DIGESTS_NAME = ".labels.json"  # Version 0.1.0 kept the label files' digests here, 16 digits of each.


class CropResult(NamedTuple):
    """`reused` counts the scenes whose tiles an earlier run had written."""

    folder: Path
    scenes: int
    tiles: int
    reused: int


def crop_dataset(
    root: Path,
    out: Path,
    tiling: Tiling,
    split: str | None = None,
    options: DataConfig | None = None,
    overwrite: bool = False,
) -> Iterator[CropResult]:
    """Crop the images under `root`, labelled or not, yielding as each split's directory is finished."""
    check_outside(out, root)
    layout, problems = find_layout(root, options), Problems()
    dataset = read_entries(layout, select(layout, split), problems)
    problems.raise_if_any()
    scenes, dropped = trainable(with_raster_gsd(dataset.scenes))
    if not scenes and not dataset.unlabelled:
        raise UserError(f"{root} holds no images. Name the directory that has the scenes.")
    has_labels = any(entry.source for entry in layout.entries)
    for warning in [*dataset.warnings, *dropped] if has_labels else layout.warnings:
        logger.warning(warning)
    directories = {out / name: group for name, group in by_folder([*scenes, *dataset.unlabelled]).items()}
    changed_tiles = {}
    for directory, group in directories.items():
        _check_tile_counts(group, tiling)
        changed_tiles[directory] = _find_changed_tiles(directory, tiling)
        if not overwrite:
            _check_usable(directory, group, tiling)
            _check_unedited(directory, changed_tiles[directory])
    for directory, group in directories.items():
        inputs = (path for scene in group for path in (scene.image, scene.source))
        with lock_directory(directory), OutputDirectory(directory, "crop", overwrite, inputs) as output:
            try:
                _check_usable(directory, group, tiling)  # Again, since another process may have held the lock.
            except UserError:
                if not overwrite:
                    raise
                _remove_tiles(output)
            for path in changed_tiles[directory]:
                path.unlink(missing_ok=True)
            result = _crop_split(output, group, tuple(map(one_word, dataset.classes)), tiling)
        yield result


def _describe_settings(tiling: Tiling) -> object:
    return json.loads(json.dumps({"format_version": FORMAT_VERSION, "tiling": tiling.to_json()}))


def _check_usable(directory: Path, scenes: Sequence[Scene], tiling: Tiling) -> None:
    """Only an empty directory is written to, or one that the same command began."""
    hint = "Name another directory, or pass --overwrite."
    if not (directory / SETTINGS_NAME).exists():
        if visible_names(directory):
            raise UserError(f"{directory} holds other files ({some_of(visible_names(directory))}). {hint}")
    elif (earlier := read_json(directory / SETTINGS_NAME)) != _describe_settings(tiling):
        raise UserError(f"{directory} was cropped with other settings: {json.dumps(earlier)}. {hint}")
    elif others := sorted(read_journal(directory).keys() - {scene.name for scene in scenes}):
        raise UserError(f"{directory} holds tiles of other scenes ({some_of(others)}). {hint}")


def _remove_tiles(output: OutputDirectory) -> None:
    """Remove an earlier crop's tiles and their labels. Other files stay."""
    scenes, paths = read_journal(output.path), [*output.path.glob("images/*"), *output.path.glob("labelTxt/*")]
    paths = [path for path in paths if (tile := parse_tile_name(path.stem)) and tile.scene in scenes]
    output.check_replaceable(path.relative_to(output.path).as_posix() for path in paths)
    for path in output.path / MANIFEST_NAME, *paths, output.path / JOURNAL_NAME:
        path.unlink(missing_ok=True)


def _find_changed_tiles(directory: Path, tiling: Tiling) -> list[Path]:
    """Those that differ from what was written. An interrupted run or an earlier version recorded only their sizes."""
    files = OutputDirectory(directory, "crop").manifest.files if (directory / MANIFEST_NAME).exists() else {}
    changed = []
    for cut in read_journal(directory).values():
        for path, size in zip(get_tile_paths(cut, directory / "images", tiling), cut.tile_bytes, strict=False):
            records = files.get(f"images/{path.name}")
            if path.is_file() and (is_edited(path.resolve(), records) if records else path.stat().st_size != size):
                changed.append(path)
    return changed


def _check_unedited(directory: Path, changed_tiles: Iterable[Path]) -> None:
    """A tile or a manifest that cannot be read is damaged rather than edited, and is made again."""
    edited = []
    for path in changed_tiles:
        with suppress(UserError):
            read_tile(path)
            edited.append(path)
    if edited:
        raise UserError(
            f"Cropping again would replace {counted(len(edited), 'edited tile')}: {some_of(edited)}. Move what you "
            "want to keep and delete the rest, name another directory, or pass --overwrite."
        )
    try:
        read_manifest(directory, labels=False)
    except UserError:
        return
    output = OutputDirectory(directory, "crop")
    output.check_replaceable(output.manifest.files.keys() & {MANIFEST_NAME})


def _check_tile_counts(scenes: Sequence[Scene], tiling: Tiling) -> None:
    """Before the directory records its settings, so that the user can try others in the same one."""
    for image in filter(None, (scene.image for scene in scenes)):
        try:
            size = image_size(image)
        except UserError:  # Cutting the scenes reports all bad images together.
            continue
        check_tile_count(image, size, tiling)


def _crop_split(
    output: OutputDirectory, scenes: Sequence[Scene], classes: tuple[str, ...], tiling: Tiling
) -> CropResult:
    directory = output.path
    write_json(directory / SETTINGS_NAME, _describe_settings(tiling))
    (directory / MANIFEST_NAME).unlink(missing_ok=True)  # It is written last, and so marks a whole directory.
    cuts, fresh = cut_scenes({scene.name: Source(scene.image, tiling) for scene in scenes if scene.image}, directory)
    sizes = {name: (cut.width, cut.height) for name, cut in cuts.items()}
    labelled, tiles = [scene for scene in scenes if scene.source], []
    for scene in scenes:
        tiles += label_tiles(scene.name, scene.objects, sizes[scene.name], tiling, directory / "images", _MIN_VISIBLE)
    if names := {scene.name for scene in labelled}:
        _write_labels(output, (tile for tile in tiles if tile.scene in names), classes)
    digests = {name: cut.digest for name, cut in cuts.items()}
    resolutions = {scene.name: read_resolution(scene.image) for scene in scenes if scene.image}
    tile_set = TileSet(classes, tiles, tiling, labelled, sizes, digests, resolutions)
    write_manifest(directory, tile_set, [scene for scene in scenes if not scene.source])
    for name in MANIFEST_NAME, *(f"images/{tile.path.name}" for tile in tiles):
        output.adopt(name)
    source_digests = {os.path.abspath(scene.image): digests[scene.name] for scene in scenes if scene.image}
    output.commit({"source_digests": source_digests})
    (directory / _LEGACY_DIGESTS_NAME).unlink(missing_ok=True)
    return CropResult(directory, len(scenes), len(tiles), len(scenes) - fresh)


def _write_labels(output: OutputDirectory, tiles: Iterable[Tile], classes: tuple[str, ...]) -> None:
    """Update the label files in place, except those that the user edited or wrote."""
    (output.path / "labelTxt").mkdir(exist_ok=True)
    legacy_path = output.path / _LEGACY_DIGESTS_NAME
    legacy_digests, edited = read_json(legacy_path) if legacy_path.exists() else {}, []
    for tile in tiles:
        name, content = f"labelTxt/{tile.name}.txt", dota_text(tile.objects, classes).encode()
        path, records = output.path / name, output.manifest.files.get(name, ())
        if not path.exists() or path.read_bytes() != content:
            is_replaceable = output.overwrite or not path.exists() or not is_edited(path, records)
            if not is_replaceable and compute_digest(path)[:16] != legacy_digests.get(tile.name):
                edited.append(path)
                if records:
                    output.keep(name)
                continue
            write_file(path, content)
        output.adopt(name)
    if edited:
        logger.warning(
            f"Kept {counted(len(edited), 'edited label file')}, without any change made to the scenes' labels since: "
            f"{some_of(edited)}. Delete one to remake it, or pass --overwrite."
        )
