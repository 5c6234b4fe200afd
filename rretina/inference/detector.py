"""Detecting objects in scenes of any size."""

import os
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np

from rretina._errors import UserError
from rretina._names import match_classes
from rretina.images.io import open_scene
from rretina.inference.batches import Batcher, PredictedTile
from rretina.inference.inputs import Score, check_options, normalize_scales
from rretina.inference.mosaic import Mosaic
from rretina.inference.read_ahead import read_ahead
from rretina.inference.runtimes.load import load_runtime
from rretina.inference.runtimes.protocol import Runtime
from rretina.inference.scales import ScaleChooser, reset_gsd_range
from rretina.inference.scene_names import name_images
from rretina.inference.scenes import SceneEnd, SceneJob, read_scenes, restrict_to_scene
from rretina.inference.sheets import find_clusters, find_mosaics, read_sheets
from rretina.inference.thresholds import resolve_thresholds
from rretina.structures import Detections
from rretina.tiles.merge import View, merge_views

Image = str | os.PathLike[str] | np.ndarray

_READ_AHEAD_PIXELS, _MAX_TILES_AHEAD = 48 * 800**2, 64


class BatchStore(Protocol):
    """Receives each batch's results, and supplies the tiles that a job with a `first_tile` skips."""

    def read_views(self, key: str, first_tile: int) -> list[View]: ...

    def save_batch(self, scenes: Iterable[tuple[str, Detections]], tiles: Iterable[tuple[str, int, View]]) -> None: ...


def _collect_paths(images: Iterable[Image]) -> tuple[Iterable[Image], dict[int, Path]]:
    """The same images, and the files among them by index. An iterator of arrays stays lazy, to bound memory."""
    if not isinstance(images, Sequence):
        iterator = iter(images)
        head = list(islice(iterator, 1))
        if not head or not isinstance(head[0], str | os.PathLike):
            return chain(head, iterator), {}
        images = [*head, *iterator]
    files = {index: image for index, image in enumerate(images) if isinstance(image, str | os.PathLike)}
    return images, {index: Path(os.path.abspath(file)) for index, file in files.items()}


class Detector:
    """Finds rotated objects with a trained network. Get one with `Detector.load`.

    Attributes:
        class_names: The model's classes.
        config: Its settings.
    """

    def __init__(self, runtime: Runtime) -> None:
        if runtime.config.data.classes is None:
            raise ValueError("A detector needs a config with classes.")
        self.runtime, self.config = runtime, runtime.config
        self.class_names: tuple[str, ...] = runtime.config.data.classes
        self.default_score: Score = None  # The `score` that the settings of `load` imply.
        self._batcher = Batcher(runtime, self.class_names)

    @classmethod
    def load(
        cls,
        run: str | os.PathLike[str],
        *,
        runtime: str | None = None,
        settings: Mapping[str, Any] | None = None,
        gpus: Sequence[int] | None = None,
    ) -> Detector:
        """Load a model.

        Args:
            run: A run directory, a model directory such as `RUN/best`, an ONNX file, or a name from `rretina models`.
            runtime: "tensorflow", "onnxruntime" or "openvino". The default suits the model.
            settings: Dotted keys that change how it predicts, as `rretina predict --set` takes them.
            gpus: The GPUs to spread the tiles over; `[]` means the CPU. The default is the first GPU.

        Example:
            >>> detector = rretina.Detector.load("runs/dota", settings={"data.bands": (3, 2, 1)})
        """
        detector = cls(load_runtime(run, gpus, runtime, reset_gsd_range(settings or {})))
        if "predict.class_scores" in (settings or {}):
            match_classes(detector.config.predict.class_scores or (), detector.class_names, "predict.class_scores")
            detector.default_score = "best"
        elif "predict.score" in (settings or {}):
            detector.default_score = detector.config.predict.score
        return detector

    def predict(
        self,
        image: Image | Iterable[Image],
        *,
        score: Score = None,
        scales: Sequence[float] | None = None,
        flip: bool = False,
        gsd: float | None = None,
        mosaic: bool | None = None,
    ) -> Any:
        """Detect objects, best first, in pixels of the image. An image that cannot be read raises `UserError`.

        Args:
            image: A file or an array [H,W,C], a list of those, or a directory.
            score: The lowest score to keep. The default, or "best", is each class's threshold from validation, and
                `candidates` then holds the lower scores that AP needs.
            scales: Resize the image by these factors. By default it is resampled only if its resolution is known,
                and lies clearly outside what the model saw.
            flip: Also look at each tile mirrored left to right and top to bottom.
            gsd: The image's resolution in metres a pixel, in place of what a raster states.
            mosaic: Whether rasters that adjoin or overlap are one mosaic, in which an object belongs only to the raster
                with its centre. By default they are, unless their pixels show two dates.

        Returns:
            `Detections` for one image, a list of them for a list, and a dict by scene name for a directory.

        Example:
            >>> detector.predict("scene.tif").counts()
            {'plane': 3, 'ship': 12}
        """
        check_options(score, gsd)
        chooser = ScaleChooser(self.config.data, normalize_scales(scales), gsd)
        thresholds = resolve_thresholds(self.config, self.default_score if score is None else score)

        def create_job(image: Image) -> SceneJob:
            if isinstance(image, list | tuple):
                raise UserError("A list stands for several images. Pass the pixels of each as a NumPy array.")
            source = Path(image) if isinstance(image, str | os.PathLike) else image
            return SceneJob(partial(open_scene, source, self.config.data.radiometry), partial(chooser, source))

        def run_all(jobs: Iterable[SceneJob]) -> list[Detections]:
            scenes = []
            with closing(self.run_jobs(jobs, thresholds.candidate_score, flip)) as results:
                for result in results:
                    if isinstance(result, Exception):
                        raise result
                    scenes.append(result)
            return scenes

        def predict_all(images: Iterable[Image]) -> list[Detections]:
            images, paths = _collect_paths(images)
            first_indices = {path: index for index, path in reversed(paths.items())}
            sheets = (
                [] if mosaic is False or len(paths) < 2 else read_sheets({str(path): path for path in first_indices})
            )
            groups = find_mosaics(find_clusters(sheets), self.config.data.radiometry, mosaic)
            scenes = run_all(map(create_job, images))
            merged: dict[Path | None, Detections] = {}
            for group in groups:
                joined = Mosaic(group, self.config, chooser)
                at_seams = run_all(map(joined.create_job, group))
                pairs = {
                    sheet: (scenes[first_indices[sheet.path]], boxes)
                    for sheet, boxes in zip(group, at_seams, strict=True)
                }
                merge = joined.create_merger(pairs.__getitem__)
                merged |= {sheet.path: merge(sheet) for sheet in group}
            return [
                scene.select_objects(thresholds.class_scores, merged=merged.get(paths.get(index)))
                for index, scene in enumerate(scenes)
            ]

        if isinstance(image, str | os.PathLike) and Path(image).is_dir():
            paths = name_images([Path(image)])
            return dict(zip(paths, predict_all(paths.values()), strict=True))
        if isinstance(image, str | bytes) or hasattr(image, "__array__") or not isinstance(image, Iterable):
            return predict_all([cast(Image, image)])[0]
        return predict_all(image)

    def run_jobs(
        self, jobs: Iterable[SceneJob], score: float | None = None, flip: bool = False, store: BatchStore | None = None
    ) -> Generator[Detections | Exception]:
        """Internal. Yield each scene's candidates in order, or the error that kept it from being read.

        A thread reads ahead across scenes, and a batch may hold tiles of several. `store` gets whole batches,
        so a resumed run forms the same batches, and gets the same numbers to the last bit.
        """
        min_score = self.config.predict.score if score is None else score
        depth = max(min(_READ_AHEAD_PIXELS // self.config.data.tile_size**2, _MAX_TILES_AHEAD), 2)
        views: list[View] = []
        with closing(read_ahead(read_scenes(jobs, self.runtime, flip), depth)) as items:
            for batch in self._batcher.run(items, min_score):
                finished = []
                for item in batch:
                    if isinstance(item, SceneEnd):
                        job = item.job
                        earlier = store.read_views(job.key, job.first_tile) if store and job.first_tile else []
                        finished.append((job.key, item.error or self._merge_views(earlier + views, item)))
                        views = []
                    elif len(item.view.detections):
                        views.append(item.view)
                if store:
                    scenes = [(key, candidates) for key, candidates in finished if isinstance(candidates, Detections)]
                    store.save_batch(scenes, [item for item in batch if isinstance(item, PredictedTile)])
                yield from (result for _, result in finished)

    def _merge_views(self, views: Sequence[View], end: SceneEnd) -> Detections | Exception:
        if not views:
            candidates = Detections.empty(self.class_names)
        elif len(views) == 1 and self.runtime.own_nms:
            candidates = views[0].detections
        else:
            candidates = merge_views(views, end.size, self.config.predict.merge_iou)
        data = self.config.data
        heading_classes = data.with_heading(self.class_names)
        return restrict_to_scene(replace(candidates, radiometry=data.radiometry, heading_classes=heading_classes), end)
