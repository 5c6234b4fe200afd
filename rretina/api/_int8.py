"""The data of an int8 export: tiles to calibrate on, and other scenes to measure what quantizing cost."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import onnx

from rretina._errors import UserError
from rretina._log import logger, track
from rretina._messages import counted
from rretina.config import Config, DataConfig
from rretina.datasets.discovery.layout import find_layout
from rretina.datasets.load import read_entries
from rretina.datasets.scene_names import with_unique_names
from rretina.datasets.scenes import Dataset, Scene
from rretina.datasets.splits import select, source_scene
from rretina.datasets.text import Problems
from rretina.evaluation.scores import Scores
from rretina.evaluation.scoring import evaluate
from rretina.images.io import image_size, open_scene
from rretina.inference.detector import Detector
from rretina.inference.inputs import default_scales
from rretina.inference.runtimes.exported import RawExportRuntime
from rretina.inference.runtimes.sessions import open_session
from rretina.tiles.grid import Tiling, Window

_CALIBRATION_TILES = 32
_SCORED_TILES = 200  # Scoring then takes minutes on a CPU, however large the data set is.


def select_scenes(root: Path, config: Config, options: DataConfig) -> tuple[list[Scene], Dataset]:
    """The scenes to calibrate on, and labelled ones to score: the val or test split, or else half of the scenes."""
    dataset = _read_dataset(root, config, options)
    random = np.random.default_rng(0)
    scenes = [scene for scene in (*dataset.scenes, *dataset.unlabelled) if scene.image]
    scenes = [scenes[index] for index in random.permutation(len(scenes))]
    if not scenes:
        raise UserError(f"--int8 needs images to calibrate on, and {root} has none.")
    labelled = [scene for scene in scenes if scene.source]
    val, test = ([scene for scene in labelled if split in scene.splits] for split in ("val", "test"))
    sources = list(dict.fromkeys(source_scene(scene.name) for scene in labelled))
    half = set(sources[: len(sources) // 2])

    for held_out in val, test, [scene for scene in labelled if source_scene(scene.name) in half]:
        # Tiles of one scene stay on one side.
        held_out_sources = {source_scene(scene.name) for scene in held_out}
        calibration = [scene for scene in scenes if source_scene(scene.name) not in held_out_sources][
            :_CALIBRATION_TILES
        ]
        scored = _select_within_budget(held_out, config)
        if calibration and any(len(scene.objects) for scene in scored):
            logger.info(
                f"Calibrating on {counted(len(calibration), 'scene')}, and scoring on {counted(len(scored), 'other')}."
            )
            return calibration, replace(dataset, scenes=scored)
    logger.warning(
        f"The AP that int8 costs is not measured: that takes two scenes or more in {root}, with labels of the model's "
        "classes."
    )
    return scenes[:_CALIBRATION_TILES], replace(dataset, scenes=[])


def _read_dataset(root: Path, config: Config, options: DataConfig) -> Dataset:
    layout, problems = find_layout(root, options), Problems()
    dataset = read_entries(layout, select(layout, None), problems, config.data.classes, skip_other_classes=True)
    problems.raise_if_any()
    for message in dataset.warnings if dataset.scenes else ():  # A plain directory of images is fine here.
        logger.warning(message)
    return with_unique_names(dataset)


def _list_windows(scene: Scene, config: Config) -> list[Window]:
    assert scene.image
    data = config.data
    tiling = Tiling(data.tile_size, data.tile_overlap, tuple(default_scales(scene.image, data.scales)))
    return list(tiling.windows(*image_size(scene.image)))


def _select_within_budget(scenes: Sequence[Scene], config: Config) -> list[Scene]:
    selected, tiles = [], 0
    for scene in scenes:
        if tiles >= _SCORED_TILES:
            break
        selected.append(scene)
        tiles += len(_list_windows(scene, config))
    return selected


def sample_calibration_tiles(scenes: Sequence[Scene], config: Config) -> Iterator[np.ndarray]:
    """uint8 [H,W,C]: equally many from each scene, at random among those that are not blank."""
    random, tiles_per_scene, has_tiles = np.random.default_rng(0), math.ceil(_CALIBRATION_TILES / len(scenes)), False
    for scene in track(scenes, "Calibrating", len(scenes)):
        assert scene.image
        windows = _list_windows(scene, config)
        with open_scene(scene.image, config.data.radiometry) as image:
            shuffled = (windows[int(index)] for index in random.permutation(len(windows)))
            tiles = (image.scaled_window(*window, config.input.pad_value) for window in shuffled)
            for tile in islice((tile for tile in tiles if (tile != tile[0, 0]).any()), tiles_per_scene):
                has_tiles = True
                yield tile
    if not has_tiles:
        raise UserError("The scenes for --int8 are blank, so they cannot calibrate a model.")


def score_graph(graph: onnx.ModelProto, name: str, config: Config, truth: Dataset) -> Scores:
    logger.info(f"Scoring the {name} model.")
    detector = Detector(RawExportRuntime(open_session(graph, f"the {name} model", "onnxruntime", gpus=()), config))
    scenes = track(truth.scenes, "Scoring", len(truth.scenes))
    detections = {scene.name: detector.predict(scene.image) for scene in scenes if scene.image}
    return Scores(evaluate(detections, truth).to_json())
