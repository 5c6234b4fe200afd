"""The manifest of a folder that `crop` made: each tile's position in its scene, and the scenes' own labels."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rretina._errors import UserError
from rretina._files import write_file
from rretina.datasets.discovery.files import Entry
from rretina.datasets.discovery.folder_names import split_name
from rretina.datasets.discovery.layout import Layout
from rretina.datasets.encoding import decode
from rretina.datasets.formats.common import read_json
from rretina.datasets.load import read_entries
from rretina.datasets.scenes import Scene
from rretina.datasets.text import Problems
from rretina.images.georeference import Resolution, SquareGrid
from rretina.images.io import READER_VERSION
from rretina.structures import IGNORED, Objects
from rretina.tiles.grid import Tiling
from rretina.tiles.labels import Tile

MANIFEST_NAME = "manifest.json"
FORMAT_VERSION = 1
SETTINGS_NAME = ".crop.json"


@dataclass(frozen=True)
class TileSet:
    """`scenes` are the labelled whole scenes, whose `image` is None where it is no longer found.

    `sizes` (width, height), `digests` and `resolutions` are those of the image files, also of unlabelled scenes.
    """

    classes: tuple[str, ...]
    tiles: list[Tile]
    tiling: Tiling
    scenes: list[Scene]
    sizes: Mapping[str, tuple[int, int]]
    digests: Mapping[str, str]
    resolutions: Mapping[str, Resolution]
    reader_version: int = READER_VERSION


def write_manifest(folder: Path, tile_set: TileSet, unlabelled: Sequence[Scene] = ()) -> None:
    labelled = set(tile_set.scenes)
    scenes = []
    for scene in [*tile_set.scenes, *unlabelled]:
        assert scene.image
        (width, height), image = tile_set.sizes[scene.name], scene.image.absolute()
        record = {"name": scene.name, "width": width, "height": height, "digest": tile_set.digests[scene.name]}
        record |= {"image": str(image), "relative_image": _relative(image, folder), "bytes": image.stat().st_size}
        gsd, grid = tile_set.resolutions[scene.name]
        record |= {"raster_gsd": gsd, "square_grid": grid}
        if scene in labelled:
            record |= {"polygons": scene.objects.polygons.reshape(-1, 8).tolist()}
            record |= {"labels": scene.objects.labels.tolist(), "flags": scene.objects.flags.tolist()}
        scenes.append(record | ({"gsd": scene.gsd} if scene.gsd else {}))
    tiles = [
        {key: getattr(tile, key) for key in ("name", "scene", "scale", "left", "top", "width", "height")}
        | {"file": f"images/{tile.path.name}", "best_view": tile.best_view.astype(int).tolist()}
        for tile in tile_set.tiles
    ]
    head = {"format_version": FORMAT_VERSION, "tiling": tile_set.tiling.to_json(), "classes": tile_set.classes}
    head |= {"reader_version": tile_set.reader_version}
    write_file(folder / MANIFEST_NAME, json.dumps(head | {"scenes": scenes, "tiles": tiles}) + "\n")


def _relative(image: Path, folder: Path) -> str:
    try:
        return os.path.relpath(image.resolve(), folder.resolve())
    except ValueError:  # They are on different drives.
        return str(image)


def read_manifest(folder: str | Path, labels: bool = True) -> TileSet:
    """The tiles of one folder. Their objects come from its label files, which the user may have corrected."""
    path = Path(folder) / MANIFEST_NAME
    if not path.is_file():
        raise UserError(f"{folder} has no {MANIFEST_NAME}. Run `rretina crop` to make or finish the folder.")
    document = read_json(path)
    try:
        if document["format_version"] > FORMAT_VERSION:
            raise UserError(f"its format version, {document['format_version']}, needs a newer rretina.")
        tile_set = _tile_set(path.parent, document)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except LookupError, TypeError, ValueError, AttributeError:
        raise UserError(f"{path} is damaged, or is not rretina's. Run `rretina crop` again.") from None
    return _with_labels(path.parent, tile_set) if labels else tile_set


def _tile_set(folder: Path, document: Mapping[str, Any]) -> TileSet:
    classes, scenes = tuple(map(str, document["classes"])), []
    for record in document["scenes"]:
        if "polygons" in record:
            polygons = np.array(record["polygons"], np.float64).reshape(len(record["labels"]), 4, 2)
            labels = np.arange(len(classes), dtype=np.int32)[record["labels"]]
            objects = Objects(polygons, labels, np.array(record["flags"], np.int8).reshape(len(labels)))
            paths = (folder / record["relative_image"], Path(record["image"]))
            image = next((path for path in paths if path.is_file() and path.stat().st_size == record["bytes"]), None)
            scenes.append(Scene(record["name"], image, objects, gsd=float(record.get("gsd", 0)) or None))
    tiles = [
        Tile(
            str(record["name"]),
            folder / "images" / Path(record["file"]).name,
            str(record["scene"]),
            float(record["scale"]),
            int(record["left"]),
            int(record["top"]),
            int(record["width"]),
            int(record["height"]),
            Objects(),
            np.array(record["best_view"], bool),
        )
        for record in document["tiles"]
    ]
    sizes = {record["name"]: (int(record["width"]), int(record["height"])) for record in document["scenes"]}
    digests = {record["name"]: str(record["digest"]) for record in document["scenes"]}
    resolutions = {record["name"]: _parse_resolution(record) for record in document["scenes"]}
    tiling, reader_version = Tiling.from_json(document["tiling"]), int(document.get("reader_version", 1))
    return TileSet(classes, tiles, tiling, scenes, sizes, digests, resolutions, reader_version)


def _parse_resolution(record: Mapping[str, Any]) -> Resolution:
    """Older manifests have only `gsd`. That of a photograph is from its label file, which prediction does not read."""
    is_photograph = record.get("image", "").lower().endswith((".png", ".jpg", ".jpeg", ".bmp"))
    gsd = record.get("raster_gsd", None if is_photograph else record.get("gsd"))
    return Resolution(float(gsd) if gsd else None, SquareGrid(*map(float, record.get("square_grid", ()))))


def _with_labels(folder: Path, tile_set: TileSet) -> TileSet:
    labelled = {scene.name for scene in tile_set.scenes}
    entries = [
        Entry(tile.name, tile.path, folder / "labelTxt" / f"{tile.path.stem}.txt", frozenset())
        for tile in tile_set.tiles
        if tile.scene in labelled
    ]
    problems = Problems()
    dataset = read_entries(Layout(folder, entries, []), entries, problems, tile_set.classes)
    problems.raise_if_any()
    by_name, tiles = {scene.name: scene.objects for scene in dataset.scenes}, []
    for tile in tile_set.tiles:
        objects = by_name.get(tile.name, tile.objects)
        edited = len(objects) != len(tile.best_view)
        tiles.append(replace(tile, objects=objects, best_view=objects.flags != IGNORED if edited else tile.best_view))
    return replace(tile_set, tiles=tiles)


def find_cropped(root: Path) -> dict[str, Path]:
    """The folders that `crop` made, by split ("" for `root` itself). One that it did not finish is an error."""
    if not root.is_dir():
        return {}
    folders = {"": root} | {split_name(path.name): path for path in sorted(root.iterdir()) if path.is_dir()}
    found = {name: folder for name, folder in folders.items() if is_crop_directory(folder)}
    for folder in found.values():
        if not (folder / MANIFEST_NAME).is_file():
            raise UserError(f"The cropping of {folder} was not finished. Run the same `rretina crop` again to resume.")
    raw = [folder for name, folder in folders.items() if name in ("train", "val") and name not in found]
    if found and raw:
        raise UserError(f"{raw[0]} is not cropped, but other folders of {root} are. Crop it too, or name the scenes.")
    return found


def is_crop_directory(folder: Path) -> bool:
    if (folder / SETTINGS_NAME).is_file():
        return True
    if not (folder / MANIFEST_NAME).is_file():  # Copying may have left the hidden files behind.
        return False
    return '"tiling"' in decode((folder / MANIFEST_NAME).read_bytes())
