"""The first half of `rretina.predict`: from sources to jobs, and through the detector into the cache."""

import os
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import rretina
from rretina._errors import UserError
from rretina._files import compute_digest
from rretina._log import logger, track
from rretina._messages import counted, some_of
from rretina._names import match_classes
from rretina.config import flat_settings
from rretina.images.area import read_area
from rretina.images.files import list_scene_files
from rretina.images.header import read_header
from rretina.images.io import open_scene
from rretina.images.mosaic import Sheet
from rretina.images.reader import SceneReader
from rretina.inference.detector import Detector
from rretina.inference.inputs import Score
from rretina.inference.mosaic import Mosaic
from rretina.inference.progress import PredictionCache, compute_fingerprint, compute_key, read_file_stamps
from rretina.inference.runtimes.load import onnx_file
from rretina.inference.scales import ScaleChooser
from rretina.inference.scene_names import name_images
from rretina.inference.scenes import SceneJob
from rretina.inference.sheets import find_clusters, find_mosaics, read_sheets
from rretina.inference.thresholds import resolve_thresholds
from rretina.model.store import find_model
from rretina.results.store import ResultsMetadata, SceneRecord, read_candidates
from rretina.results.writers import WRITERS

_SETTINGS_WITHOUT_EFFECT = ("predict.batch_size", "predict.class_scores")  # They do not change the candidates.


def list_images(sources: Sequence[Path], split: str | None) -> dict[str, Path]:
    """The images to predict, by scene name."""
    if split is None:
        return name_images(sources)
    from rretina.datasets.discovery.layout import find_layout
    from rretina.datasets.splits import select

    paths = []
    for source in sources:
        layout = find_layout(source)
        for warning in layout.warnings:
            logger.warning(warning)
        entries = select(layout, split)
        paths += [entry.image for entry in entries if entry.image]
        if missing := [entry.name for entry in entries if not entry.image]:
            logger.warning(f"{counted(len(missing), 'scene')} of that split without an image: {some_of(missing)}.")
    if not paths:
        raise UserError(f"The split {split!r} has no images in {some_of(sources)}.")
    return name_images(sources, paths)


class PredictionRun:
    """A loaded model, and the options that decide its candidates. It changes no visible file."""

    def __init__(
        self,
        model: str | os.PathLike[str],
        format: str,
        runtime: str | None,
        gpus: Sequence[int] | None,
        settings: Mapping[str, Any],
        *,
        score: Score,
        scales: Sequence[float] | None,
        gsd: float | None,
        aoi: Path | None,
        flip: bool,
    ) -> None:
        self._format, self._flip, self._area = format, flip, read_area(aoi) if aoi else None
        self.failed: dict[str, Path] = {}  # The images that could not be predicted, by scene name.
        onnx_path = onnx_file(model)
        weights_path = onnx_path or find_model(model) / "weights.safetensors"
        while True:  # Training may replace the weights while they are being loaded.
            stamps = read_file_stamps(filter(Path.is_file, [weights_path]))  # Loading reports a missing file.
            self.detector = Detector.load(model, runtime=runtime, settings=settings, gpus=gpus)
            digest = compute_digest(weights_path)
            if stamps == read_file_stamps([weights_path]):
                break
        config = self.detector.config
        self._model = {"name": onnx_path.stem if onnx_path else config.name, "digest": digest}
        self._scale_chooser = ScaleChooser(config.data, scales, gsd)
        self.score = self.detector.default_score if score is None else score
        self._thresholds = resolve_thresholds(config, self.score)
        effective = {key: value for key, value in flat_settings(config).items() if key not in _SETTINGS_WITHOUT_EFFECT}
        area = [(str(crs), shape.wkb_hex) for crs, shape in self._area.parts] if self._area else None
        options = runtime, self._thresholds.candidate_score, scales, gsd, flip, area
        self._settings_key = compute_key(digest, effective, options)

    def create_metadata(self, paths: Mapping[str, Path], classes: str | Sequence[str] | None) -> ResultsMetadata:
        """The metadata of the results, if every image of `paths` can be predicted."""
        all_names = self.detector.class_names
        selected = match_classes(classes or (), all_names, "--classes") or all_names
        class_names = [name for name in all_names if name in selected]
        return ResultsMetadata(
            command="predict",
            format=self._format,
            is_dataset=WRITERS[self._format].is_dataset,
            model=self._model,
            thresholds=dict(zip(all_names, self._thresholds.class_scores, strict=True)),
            candidate_score=self._thresholds.candidate_score,
            class_names=class_names,
            heading_classes=self.detector.config.data.with_heading(class_names),
            scenes={name: self._create_scene_record(name, path) for name, path in paths.items()},
        )

    def _create_scene_record(self, name: str, path: Path) -> SceneRecord:
        fingerprint, stamps, size = uuid.uuid4().hex, None, (0, 0)
        with suppress(UserError, OSError):  # Opening the scene reports it.
            files = list_scene_files(path)
            # A GIS writes statistics to an `.aux.xml` when it shows a raster, which stays the same image.
            fingerprint = compute_fingerprint(file for file in files if not file.name.endswith(".aux.xml"))
            stamps = read_file_stamps(files)
            size = read_header(path)[:2]
        key = compute_key(rretina.__version__, self._settings_key, name, fingerprint, stamps)
        return SceneRecord(os.path.abspath(path), fingerprint, self._settings_key, key, *size)

    def find_mosaics(
        self, metadata: ResultsMetadata, new_names: Collection[str], directory: Path, mosaic: bool | None
    ) -> tuple[ResultsMetadata, list[list[Sheet]]]:
        """`metadata` with new records for the earlier scenes that the new ones touch, and the mosaics among them."""
        scenes = dict(metadata.scenes)
        if mosaic is False or metadata.is_dataset or len(scenes) < 2:
            return metadata, []
        sheets = read_sheets({name: Path(scenes[name].path) for name in new_names})
        for name, scene in scenes.items() if sheets else ():  # The images of earlier scenes may no longer exist.
            if name not in new_names and (stored := read_candidates(directory, scene.key, metadata).georeference):
                sheets.append(Sheet(name, Path(scene.path), stored, scene.width, scene.height))
        clusters = [cluster for cluster in find_clusters(sheets) if any(sheet.name in new_names for sheet in cluster)]
        for sheet in (sheet for cluster in clusters for sheet in cluster if sheet.name not in new_names):
            earlier, scenes[sheet.name] = scenes[sheet.name], self._create_scene_record(sheet.name, sheet.path)
            if (earlier.fingerprint, earlier.settings_key) != (scenes[sheet.name].fingerprint, self._settings_key):
                raise UserError(
                    f"--append: the new rasters may form a mosaic with {sheet.path}, which is missing, has changed, or "
                    "was predicted with other settings. Restore it, or pass --no-mosaic to count them on their own."
                )
        return replace(metadata, scenes=scenes), find_mosaics(clusters, self.detector.config.data.radiometry, mosaic)

    def predict_scenes(
        self, scenes: Mapping[str, SceneRecord], cache: PredictionCache, on_scene: Callable[[], None]
    ) -> None:
        """Bring the candidates of `scenes` into `cache`. `on_scene` is called after each scene but the last."""
        logger.info(f"Predicting {counted(len(scenes), 'image')} on the {self.detector.runtime.device}.")

        remaining = {name: scene for name, scene in scenes.items() if scene.key not in cache.finished_keys}
        if len(remaining) < len(scenes):
            logger.info(f"Resuming: {len(scenes) - len(remaining):,} of {counted(len(scenes), 'scene')} are saved.")
        for name, scene in scenes.items():
            if name in remaining and scene.key in cache.first_tiles:
                logger.info(f"Resuming {name} after {counted(cache.first_tiles[scene.key], 'tile')}.")
            elif name not in remaining and WRITERS[self._format].required_coordinates:
                try:  # It may have been saved for a format that needs no coordinates.
                    self._open_scene(Path(scene.path)).close()
                except (UserError, OSError) as error:
                    self._report_failure(name, scene.path, error)
        jobs = (self._create_job(scene, cache.first_tiles.get(scene.key, 0)) for scene in remaining.values())
        self._run_jobs(jobs, remaining, cache, "Predicting", on_scene)

    def predict_mosaic(
        self, sheets: Sequence[Sheet], metadata: ResultsMetadata, cache: PredictionCache, directory: Path
    ) -> dict[str, SceneRecord]:
        """Bring each sheet's share of the mosaic into `cache`, after `predict_scenes`. Returns the sheets' records."""
        sheets = [sheet for sheet in sheets if sheet.name not in self.failed]
        if len(sheets) < 2:
            return {}
        mosaic = Mosaic(sheets, self.detector.config, self._scale_chooser)
        stretch = {
            dtype: limits and [side.tolist() for side in limits] for dtype, limits in mosaic.value_ranges.items()
        }
        scenes = {sheet.name: metadata.scenes[sheet.name] for sheet in sheets}
        for sheet, others in mosaic.neighbourhoods.items():
            key = compute_key(sheet.name, [scenes[other.name].key for other in others], stretch)
            scenes[sheet.name] = scenes[sheet.name]._replace(seam_key=key)

        remaining = {sheet: key for sheet in sheets if (key := scenes[sheet.name].seam_key) not in cache.finished_keys}
        jobs = (
            replace(mosaic.create_job(sheet, self._area), key=key, first_tile=cache.first_tiles.get(key, 0))
            for sheet, key in remaining.items()
        )
        self._run_jobs(jobs, {sheet.name: scenes[sheet.name] for sheet in remaining}, cache, "Predicting seams")
        if any(sheet.name in self.failed for sheet in sheets):
            return self.predict_mosaic(sheets, metadata, cache, directory)

        read = partial(read_candidates, directory, metadata=metadata)
        merge = mosaic.create_merger(lambda sheet: (read(scenes[sheet.name].key), read(scenes[sheet.name].seam_key)))
        for sheet in track(sheets, "Merging sheets", len(sheets)):
            key = compute_key(sheet.name, [scenes[other.name].seam_key for other in mosaic.neighbourhoods[sheet]])
            scenes[sheet.name] = scenes[sheet.name]._replace(mosaic_key=key)
            if key not in cache.finished_keys:
                cache.save_batch([(key, merge(sheet))], [])
        return scenes

    def _run_jobs(
        self,
        jobs: Iterable[SceneJob],
        scenes: Mapping[str, SceneRecord],
        cache: PredictionCache,
        description: str,
        on_scene: Callable[[], None] = lambda: None,
    ) -> None:
        """`jobs` has one job for each of `scenes`."""
        last_name = next(reversed(list(scenes)), None)
        try:
            with closing(self.detector.run_jobs(jobs, self._thresholds.candidate_score, self._flip, cache)) as outcomes:
                for outcome, name in zip(track(outcomes, description, len(scenes)), scenes, strict=True):
                    if isinstance(outcome, Exception):
                        self._report_failure(name, scenes[name].path, outcome)
                    elif name != last_name:
                        on_scene()
        finally:
            cache.flush()

    def _report_failure(self, name: str, path: str, error: Exception) -> None:
        self.failed[name] = Path(path)
        message = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        logger.error(f"{path}: {message.removeprefix(f'{path}: ')}")

    def _create_job(self, scene: SceneRecord, first_tile: int) -> SceneJob:
        path = Path(scene.path)
        scales = partial(self._scale_chooser, path)
        return SceneJob(partial(self._open_scene, path), scales, self._area, scene.key, first_tile)

    def _open_scene(self, path: Path) -> SceneReader:
        """Refuses a scene that the format cannot hold, before any work is spent on it."""
        scene = open_scene(path, self.detector.config.data.radiometry)
        try:
            if coordinates := WRITERS[self._format].required_coordinates:
                scene.require_georeference(f"--format {self._format}", wgs84=coordinates == "degrees")
        except UserError:
            scene.close()
            raise
        return scene
