"""`rretina.merge`."""

import os
from collections.abc import Mapping
from pathlib import Path

from rretina._errors import UserError
from rretina._log import logger, track
from rretina._names import match_classes
from rretina.results.directory import ResultsDirectory
from rretina.results.read import DetectionsByScene, list_detection_files, read_detections, read_results_manifest
from rretina.results.store import ResultsMetadata, SceneRecord
from rretina.results.writers import WRITERS, Results
from rretina.structures import Detections
from rretina.tiles.labels import Tile
from rretina.tiles.manifest import MANIFEST_NAME, find_cropped, read_manifest
from rretina.tiles.merge import DEFAULT_IOU, merge_views
from rretina.tiles.placement import exceed_tile_size, place_tiles, views_by_scene

_DEFAULT_SIZE = 800


def merge(
    results: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    iou: float | None = None,
    class_iou: Mapping[str, float] | None = None,
    tiles: str | os.PathLike[str] | None = None,
    size: int | None = None,
    overwrite: bool = False,
) -> dict[str, Detections]:
    """Merge the detections of tiles into those of whole scenes.

    Args:
        results: Task 1 files (a directory or a zip) or our JSON, whose scene names are tile names.
        out: A directory for the merged Task 1 files. None writes nothing.
        iou: Use the devkit's plain NMS at this threshold, in place of the seam rule at 0.1.
        class_iou: Other thresholds for some classes, under either rule.
        tiles: The directory that `crop` made. The default is the one that `predict` read.
        size: A tile's side, where neither a manifest nor its name gives it. The default is 800.
        overwrite: Also replace edited files, files that `merge` did not write, and other scenes' results.

    Returns:
        The detections of each scene, by its name.

    Example:
        >>> rretina.evaluate(rretina.merge("tile-results"), "DOTA", split="val")
    """
    results, size = Path(results), _DEFAULT_SIZE if size is None else size
    if size < 1:
        raise UserError(f"--size must be 1 or more, but is {size}.")
    # Resolved one by one, since the inputs may be links to the results that a new run removes.
    inputs = list(list_detection_files(results))
    if out is not None and any(
        Path(out).resolve() in (path.parent.resolve(), path.resolve().parent) for path in inputs
    ):
        raise UserError(f"{out} holds the tile results. Choose another directory for the merged ones.")
    by_tile = read_detections(results)
    if not by_tile.finished:
        logger.warning(f"the run that wrote {results} has not finished, so the merged results are marked unfinished.")
    thresholds = _resolve_iou_thresholds(iou, class_iou or {}, by_tile.class_names)
    placements = place_tiles(list(by_tile), _read_manifest_tiles(results, Path(tiles) if tiles else None))

    seams, candidates = iou is None, {name: tile.candidates for name, tile in by_tile.items()}
    unsized = {name: candidates[name] for name, placement in placements.items() if not placement.size}
    if seams and exceed_tile_size(unsized, size):
        logger.warning(
            f"the tiles are larger than {size} px, so their edges are unknown. Give --size to use the seam rule."
        )
        seams = False
    views = views_by_scene(candidates, placements, size)
    merged = DetectionsByScene(
        (scene, merge_views(views[scene], None, thresholds, seams)) for scene in track(views, "Merging", len(views))
    )
    merged.class_names, merged.finished, merged.thresholds = by_tile.class_names, by_tile.finished, by_tile.thresholds
    if out is not None:
        write_merged_results(Path(out), merged, overwrite)
    before, after = sum(map(len, candidates.values())), sum(map(len, merged.values()))
    logger.info(
        f"Merged {before:,} detections on {len(by_tile):,} tiles into {after:,} on {len(merged):,} scenes, "
        f"by {'the seam rule' if seams else 'plain NMS'}."
    )
    return merged


def write_merged_results(directory: Path, merged: DetectionsByScene, overwrite: bool = False) -> None:
    metadata = ResultsMetadata(
        command="merge",
        format="dota",
        thresholds=merged.thresholds,
        class_names=merged.class_names,
        heading_classes=sorted({name for scene in merged.values() for name in scene.heading_classes}),
        scenes=dict.fromkeys(merged, SceneRecord()),
    )
    with ResultsDirectory(directory, overwrite) as output:
        output.check_results_replaceable(metadata)
        WRITERS[metadata.format].write(output, Results(metadata, merged.items()))
        output.commit_results(metadata, merged.finished)


def _resolve_iou_thresholds(
    iou: float | None, class_iou: Mapping[str, float], class_names: tuple[str, ...]
) -> dict[str, float]:
    thresholds = dict.fromkeys(class_names, DEFAULT_IOU if iou is None else iou)
    thresholds.update(zip(match_classes(class_iou, class_names, "--class-iou"), class_iou.values(), strict=True))
    if not all(0 <= value <= 1 for value in thresholds.values()):
        raise UserError(f"An IoU threshold must lie between 0 and 1, but they are {sorted(set(thresholds.values()))}.")
    return thresholds


def _read_manifest_tiles(results: Path, cropped: Path | None) -> list[Tile]:
    if cropped:
        directories = find_cropped(cropped).values() or [cropped]
        return [tile for directory in directories for tile in read_manifest(directory, labels=False).tiles]
    tiles = []
    for directory in _find_tile_directories(results if results.is_dir() else results.parent):
        try:
            tiles += read_manifest(directory, labels=False).tiles
        except UserError as error:
            logger.warning(f"tiles are placed by their names alone, unless --tiles names their directory: {error}")
    return tiles


def _find_tile_directories(results: Path) -> list[Path]:
    """Those that `predict` read, else the crop directory that holds the results, with its splits."""
    if recorded := ResultsMetadata.from_json(read_results_manifest(results).metadata).find_tile_directories(results):
        return recorded
    for parent in results, results.resolve().parent:
        directories = (parent / split for split in ("", "train", "val", "trainval", "test", "unsplit"))
        if matches := [directory for directory in directories if (directory / MANIFEST_NAME).is_file()]:
            return matches
    return []
