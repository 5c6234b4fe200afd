"""`rretina.predict`: sources -> jobs -> `Detector` -> candidates in the SQLite file -> writers."""

# Without this, `inspect.signature` would evaluate the names that only type checkers import.
from __future__ import annotations

import errno
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rretina._errors import RunStopped, UserError, require_extra
from rretina._files import DISK_FULL
from rretina._log import logger, track
from rretina._messages import counted, some_of
from rretina.api._prediction_run import PredictionRun, list_images
from rretina.config import Radiometry
from rretina.images.io import open_scene, write_image
from rretina.images.mosaic import Sheet
from rretina.inference.inputs import Score, check_options, find_crop_directory, get_tile_scale, normalize_scales
from rretina.inference.progress import PredictionCache, Throttle
from rretina.results.csv_file import format_csv
from rretina.results.directory import ResultsDirectory, find_lost_scenes, list_differences
from rretina.results.names import COUNTS_NAME, PICTURES, SUBMISSION_NAME, get_picture_name
from rretina.results.store import ResultsMetadata, SceneRecord, StoredScenes, describe_tile_directories
from rretina.results.writers import WRITERS, Results, write_chunks, write_submission
from rretina.visualize.pictures import draw_scene

if TYPE_CHECKING:
    import pandas

_COUNT_COLUMNS = ("scene", "class", "count")

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class PredictResult:
    """What `rretina.predict` wrote. It can be passed wherever a path can.

    Attributes:
        path: The output directory.
        counts: A DataFrame with the rows of counts.csv: `scene`, `class` and `count`.
        thresholds: The score from which each class is counted.
    """

    path: Path
    thresholds: dict[str, float]
    count_rows: list[tuple[str, str, int]] = field(repr=False)

    @property
    def counts(self) -> pandas.DataFrame:
        import pandas

        return pandas.DataFrame(self.count_rows, columns=_COUNT_COLUMNS).astype({"count": "int64"})

    def __fspath__(self) -> str:
        return os.fspath(self.path)


class ImagesFailed(UserError):
    """Some images could not be predicted. `result` describes the others, which were written."""

    result: PredictResult


def predict(
    model: StrPath,
    images: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    format: str | None = None,
    append: bool = False,
    overwrite: bool = False,
    draw: bool = False,
    zip: bool = False,
    score: Score = None,
    classes: str | Sequence[str] | None = None,
    split: str | None = None,
    scales: Sequence[float] | None = None,
    gsd: float | None = None,
    aoi: StrPath | None = None,
    mosaic: bool | None = None,
    flip: bool = False,
    settings: Mapping[str, Any] | None = None,
    runtime: str | None = None,
    gpus: Sequence[int] | None = None,
) -> PredictResult:
    """Detect objects in images, and write the results and their counts. The same call resumes an interrupted run.

    If an image cannot be read, the others are still written, and `UserError` is raised afterwards.

    Args:
        model: A run or model directory, an ONNX file, or a name from `rretina models`.
        images: An image file or a directory of them, or several of those.
        out: The output directory.
        format: "dota" or "json" for scoring; "geojson", "gpkg" or "csv" for maps; "dota-labels", "yolo", "coco",
            "labelme", "cvat" or "label-studio" for labels to correct. The default is "dota", or with `append`, the
            format of the results in `out`.
        append: Add these scenes to the results in `out`.
        overwrite: Also replace edited files, files that rretina did not write, and other scenes' results.
        draw: Draw each scene's objects into `out`/pictures.
        zip: Also write a submission for the DOTA server.
        score: The lowest score to keep, in place of each class's threshold. "best" keeps those thresholds, and
            applies them to "dota" and "json" files too.
        classes: Keep only these.
        split: `images` is a data set: predict only this split of it.
        scales: Resize each scene by these factors.
        gsd: The images' resolution in metres a pixel, in place of what a raster states.
        aoi: A vector file. Only objects whose centre lies in its polygons are kept.
        mosaic: Whether rasters that adjoin or overlap are one mosaic, in which each object is counted once. By default
            they are, unless their pixels show two dates, or `format` is one of labels.
        flip: Also predict both mirror images of each tile.
        settings: Dotted keys that change how the model predicts, as `--set` takes them.
        runtime: "tensorflow", "onnxruntime" or "openvino". The default suits the model.
        gpus: The GPUs to use; `[]` means the CPU. The default is the first GPU.

    Returns:
        The output directory's `path`, the `counts` of all its scenes, and the `thresholds`.

    Example:
        >>> rretina.predict("runs/dota", "harbour.tif", out="map", format="gpkg").counts
    """
    check_options(score, gsd)
    scales, aoi_path = normalize_scales(scales), Path(aoi) if aoi else None
    sources = [Path(images)] if isinstance(images, str | os.PathLike) else [Path(image) for image in images]
    paths = list_images(sources, split)
    output = ResultsDirectory(Path(out), overwrite, [*paths.values(), aoi_path])
    format = format or (output.read_metadata().format if append else None) or "dota"
    _check_flags(format, append, overwrite, draw, zip, paths)
    if mosaic and WRITERS[format].is_dataset:
        raise UserError(f"--mosaic cannot be combined with --format {format}: each image needs all of its own labels.")
    run = PredictionRun(
        model, format, runtime, gpus, settings or {}, score=score, scales=scales, gsd=gsd, aoi=aoi_path, flip=flip
    )
    metadata = run.create_metadata(paths, classes)
    try:
        with output:
            tile_directories = list(filter(None, map(find_crop_directory, paths.values())))
            new_keys = {scene.key for scene in metadata.scenes.values()}
            if append:
                metadata = replace(metadata, scenes=output.get_appended_scenes(metadata))
                tile_directories += output.read_metadata().find_tile_directories(output.path)
            metadata = replace(metadata, tile_directories=describe_tile_directories(tile_directories, output.path))
            other_names = [*map(get_picture_name, metadata.scenes if draw else ()), *[SUBMISSION_NAME] * zip]
            output.check_results_replaceable(metadata, other_names)

            start_time = time.monotonic()
            new_names = {name for name, scene in metadata.scenes.items() if scene.key in new_keys}
            metadata, mosaics = run.find_mosaics(metadata, new_names, output.path, mosaic)
            result = _predict_and_commit(run, output, metadata, mosaics, append=append, draw=draw, zip=zip)
    except OSError as error:
        if error.errno not in (*DISK_FULL, errno.EIO):
            raise
        raise RunStopped(
            f"Cannot write {error.filename or out}: {error.strerror}. The finished scenes are saved. Free some disk "
            "space, and run the same command to resume."
        ) from None
    logger.info(
        f"{counted(len(paths) - len(run.failed), 'scene')} in {time.monotonic() - start_time:.1f} s. Results: {out}"
    )
    if draw:
        logger.info(f"Pictures: {output.path / PICTURES}")
    if WRITERS[format].holds_candidates and run.score is None:
        logger.info("The files also hold low scores, which mAP needs. `--score best` keeps only the counted objects.")
    if aoi and not result.count_rows:
        logger.warning(f"nothing was found inside {aoi}. Check that its polygons lie over the scenes.")
    if metadata.tile_directories:
        logger.info("These are the results of tiles, which overlap. `rretina merge` joins them into scenes.")
    if run.failed:
        images_failed = ImagesFailed(_describe_failures(run, metadata))
        images_failed.result = result
        raise images_failed
    return result


def _check_flags(format: str, append: bool, overwrite: bool, draw: bool, zip: bool, paths: Mapping[str, Path]) -> None:
    if format not in WRITERS:
        raise UserError(f"format must be one of {', '.join(WRITERS)}, but is {format!r}.")
    if append and overwrite:
        raise UserError("--append keeps the earlier results and --overwrite removes them. Pass only one of the two.")
    if module := WRITERS[format].required_module:
        require_extra("geo", module, f"--format {format}")
    if zip and format != "dota":
        raise UserError(f"--zip packs DOTA's Task 1 files, so it cannot be combined with --format {format}.")
    if zip and (tile := next(filter(get_tile_scale, paths.values()), None)):
        raise UserError(f"A submission is scored on whole scenes, but {tile} is a tile. Predict on the scenes.")
    if draw and WRITERS[format].is_dataset:
        raise UserError(
            f"--draw cannot be combined with --format {format}: the pictures would be read as images of the data set. "
            "The labelling tool shows the boxes."
        )


def _predict_and_commit(
    run: PredictionRun,
    output: ResultsDirectory,
    metadata: ResultsMetadata,
    mosaics: Sequence[Sequence[Sheet]],
    *,
    append: bool,
    draw: bool,
    zip: bool,
) -> PredictResult:
    previous_metadata, radiometry = output.read_metadata(), run.detector.config.data.radiometry
    previous = previous_metadata.scenes
    cache, objects_only = PredictionCache(output.path, run.detector.class_names), run.score == "best"
    # Unfinished results never take the place of finished ones.
    has_finished_results = output.overwrite or (output.manifest.files and output.manifest.finished)
    shows_progress = WRITERS[metadata.format].shows_progress and not (has_finished_results or (append and previous))

    def select_finished_scenes() -> ResultsMetadata:
        cache.flush()
        saved = {name: scene for name, scene in metadata.scenes.items() if scene.key in cache.finished_keys}
        return replace(metadata, scenes={name: scene for name, scene in saved.items() if name not in run.failed})

    def commit_progress() -> None:
        if shows_progress and not find_lost_scenes(previous, (partial := select_finished_scenes()).scenes):
            _stage_results(output, partial, radiometry, objects_only)
            missing_scenes = [name for name in metadata.scenes if name not in partial.scenes]
            output.commit_results(replace(partial, missing_scenes=missing_scenes), finished=False)

    kept_keys, throttle = {scene.key for scene in previous.values()} if append else set(), Throttle()
    new_scenes = {name: scene for name, scene in metadata.scenes.items() if scene.key not in kept_keys}
    run.predict_scenes(new_scenes, cache, lambda: throttle.call(commit_progress))
    records = [run.predict_mosaic(sheets, metadata, cache, output.path) for sheets in mosaics]
    metadata = replace(metadata, scenes=dict(chain(metadata.scenes.items(), *map(dict.items, records))))
    final = select_finished_scenes()
    # A run with failures may add to the earlier results, but takes nothing from them.
    alters_previous = has_finished_results and not output.overwrite and list_differences(previous_metadata, final)
    if run.failed and (not final.scenes or alters_previous or find_lost_scenes(previous, final.scenes)):
        raise UserError(f"{_describe_failures(run, metadata)} The results in {output.path} stay as they were.")
    _stage_pictures(output, final, radiometry, draw, previous if append else {})
    result = _stage_results(output, final, radiometry, objects_only)
    if zip:
        write_submission(output, final.class_names)
    output.commit_results(final)
    cache.prune(final.list_keys())
    if COUNTS_NAME not in output.manifest.files:
        logger.warning(f"rretina did not write {output.path / COUNTS_NAME}, so it stays and no counts are written.")
    return result


def _describe_failures(run: PredictionRun, metadata: ResultsMetadata) -> str:
    return f"{len(run.failed):,} of {len(metadata.scenes):,} images failed: {some_of(list(run.failed.values()))}."


def _stage_results(
    output: ResultsDirectory, metadata: ResultsMetadata, radiometry: Radiometry, objects_only: bool
) -> PredictResult:
    writer = WRITERS[metadata.format]
    scenes = StoredScenes(output.path, metadata, as_candidates=writer.holds_candidates and not objects_only)
    writer.write(output, Results(metadata, scenes, radiometry))
    stored = StoredScenes(output.path, metadata)
    count_rows = [(name, *row) for name, objects in stored for row in objects.counts().items()]
    if output.overwrite or COUNTS_NAME in output.manifest.files or not os.path.lexists(output.path / COUNTS_NAME):
        write_chunks(output, COUNTS_NAME, [format_csv([_COUNT_COLUMNS, *count_rows])])
    return PredictResult(output.path, {name: metadata.thresholds[name] for name in metadata.class_names}, count_rows)


def _stage_pictures(
    output: ResultsDirectory,
    metadata: ResultsMetadata,
    radiometry: Radiometry,
    draw: bool,
    kept_scenes: Mapping[str, SceneRecord],
) -> None:
    """The pictures of `kept_scenes` are drawn again only if their mosaic changed. Other images may no longer exist."""
    stored = StoredScenes(output.path, metadata)
    for name, scene in track(metadata.scenes.items(), "Drawing", len(metadata.scenes)) if draw or kept_scenes else ():
        picture_name = get_picture_name(name)
        has_picture = name in kept_scenes and picture_name in output.manifest.files
        if has_picture and kept_scenes[name].mosaic_key == scene.mosaic_key:
            output.keep(picture_name)
        elif has_picture or (draw and (name not in kept_scenes or os.path.exists(scene.path))):
            objects = stored.read_scene(name)
            with open_scene(Path(scene.path), radiometry.for_pictures()) as image:
                picture = draw_scene(
                    image, objects.polygons, objects.labels, objects.class_names, objects.scores, objects.has_heading
                )
            with output.stage(picture_name) as path:
                write_image(path, picture)
