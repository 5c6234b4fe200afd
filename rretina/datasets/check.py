"""The work of `check`: everything that can be known about a data set before training."""

import difflib
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rretina._cpus import get_cpu_count
from rretina._errors import UserError
from rretina._log import track
from rretina._messages import counted, some_of
from rretina.config import DOTA_CLASSES, Config, DataConfig, get_provenance
from rretina.datasets.account import WITH_ERRORS, encodable
from rretina.datasets.cleaning import some_locations, trainable
from rretina.datasets.discovery.layout import find_layout
from rretina.datasets.headings import heading_warnings, require_classes
from rretina.datasets.load import no_labels, none_pairs, read_entries
from rretina.datasets.resolution import with_raster_gsd
from rretina.datasets.scenes import Dataset, Scene
from rretina.datasets.splits import leak_warnings, select
from rretina.datasets.text import Problems
from rretina.geometry import polygons_to_boxes
from rretina.images.io import MAX_SCENES_IN_FLIGHT, open_scene
from rretina.structures import DIFFICULT, IGNORED, Objects

_READ_SIDE = 2048
_MIN_BOXES_FOR_UPRIGHT_WARNING = 10
_MAX_CLASSES_FOR_SPELLING = 1000  # Each name is compared with the others.


@dataclass(frozen=True)
class Findings:
    """`sizes` holds the (width, height) of each readable image. Errors stop training; warnings do not."""

    dataset: Dataset
    sizes: dict[Scene, tuple[int, int]]
    splits: dict[str, dict[str, int]]
    classes: dict[str, dict[str, Any]]
    errors: list[str]
    warnings: list[str]


def check_dataset(root: Path, config: Config, split: str | None = None) -> Findings:
    """Read every label and decode every image."""
    data = config.data
    layout, problems = find_layout(root, data), Problems()
    entries = select(layout, split)
    dataset = read_entries(
        layout, entries, problems, data.classes, data.skip_other_classes, need_images=False, keep_ignored=True
    )
    if not dataset.scenes or none_pairs(entries):
        problems.messages.append(str(no_labels(layout)))
    elif not any(scene.image for scene in dataset.scenes):
        dataset.warnings.append(f"{root} has labels without an image, and no images at all. Training needs them.")
    if "data.heading_classes" in get_provenance(config).overridden_keys:
        try:
            require_classes(data.heading_classes or (), dataset.classes)
        except UserError as error:
            problems.messages.append(str(error))
    objects = _all_objects(dataset.scenes)
    if not problems.messages and (objects.flags == IGNORED).all():
        but = " but ignored ones" if len(objects) else ""
        dataset.warnings.append(f"{root} has no objects{but}, so there is nothing to learn. Did the export drop them?")
    sizes = _read_images([*dataset.scenes, *dataset.unlabelled], data, problems)
    damaged = dict.fromkeys(scene.image for scene in dataset.scenes if scene.image and scene not in sizes)
    failed = set(dataset.files.labels.left_out.get(WITH_ERRORS, ()))
    paired = {scene.source for scene in dataset.scenes if scene.image}
    # They are read, so that their errors show, but training leaves them out.
    lone = {scene.source for scene in dataset.scenes if scene.source} - paired - failed if sizes else set()
    files = replace(
        dataset.files,
        images=dataset.files.images.without(damaged, WITH_ERRORS),
        labels=dataset.files.labels.without(sorted(lone), "without an image"),
    )
    sides = polygons_to_boxes(objects.polygons)[:, 2:4]
    trained_lengths = sides[:, 0] * _smallest_scales(dataset.scenes, data) * (objects.flags != IGNORED)
    classes = _class_statistics(dataset.classes, objects, sides, trained_lengths, config)
    in_split = {name: [scene for scene in dataset.scenes if name in scene.splits] for name in ("train", "val")}
    warnings = [
        *dataset.warnings,
        *trainable(dataset.scenes)[1],
        *leak_warnings(in_split["train"], in_split["val"]),
        *_misplaced(dataset.scenes, sizes),
        *_all_upright(objects),
        *heading_warnings(dataset.scenes, dataset.classes, data),
        *_too_long(classes, trained_lengths, config),
        *([] if data.classes else _misspelt(dataset, objects)),
    ]
    errors, warnings = list(map(encodable, problems.messages)), list(map(encodable, warnings))
    return Findings(replace(dataset, files=files), sizes, _split_counts(dataset, failed), classes, errors, warnings)


def _all_objects(scenes: Sequence[Scene]) -> Objects:
    parts = [Objects(), *(scene.objects for scene in scenes)]
    return Objects(
        np.concatenate([part.polygons for part in parts]),
        np.concatenate([part.labels for part in parts]),
        np.concatenate([part.flags for part in parts]),
    )


def _read_images(scenes: Sequence[Scene], data: DataConfig, problems: Problems) -> dict[Scene, tuple[int, int]]:
    def read(image: Path) -> tuple[int, int] | str:
        try:
            with open_scene(image, data.radiometry) as scene:
                scene.check_valid_pixels()
                for top in range(0, scene.height, _READ_SIDE):
                    for left in range(0, scene.width, _READ_SIDE):
                        scene.window(
                            left, top, min(_READ_SIDE, scene.width - left), min(_READ_SIDE, scene.height - top)
                        )
                return scene.width, scene.height
        except UserError as error:
            return str(error)

    images, sizes = {scene: scene.image for scene in scenes if scene.image}, {}
    with ThreadPoolExecutor(min(get_cpu_count(), MAX_SCENES_IN_FLIGHT)) as pool:
        results = track(pool.map(read, images.values()), "Reading images", len(images))
        for scene, result in zip(images, results, strict=True):
            if isinstance(result, str):
                problems.messages.append(result)
            else:
                sizes[scene] = result
    return sizes


def _split_counts(dataset: Dataset, failed: set[Path]) -> dict[str, dict[str, int]]:
    counts: dict[str, dict[str, int]] = {}
    for scene in [*dataset.scenes, *dataset.unlabelled]:
        for name in scene.splits or ("all",):
            row = counts.setdefault(encodable(name), dict.fromkeys(("images", "labelled", "background", "objects"), 0))
            row["images"] += scene.image is not None
            row["labelled"] += scene.source is not None
            row["background"] += scene.source is not None and scene.source not in failed and not len(scene.objects)
            row["objects"] += len(scene.objects)
    return dict(sorted(counts.items()))


def _smallest_scale(data: DataConfig) -> float:
    return min(data.scales) * min(data.pyramid or [1.0])


def _smallest_scales(scenes: Sequence[Scene], data: DataConfig) -> np.ndarray:
    """For each object [N], the smallest factor by which training resizes its scene."""
    factors = (
        [(scene.gsd or data.gsd) / data.gsd for scene in with_raster_gsd(scenes)] if data.gsd else [1.0] * len(scenes)
    )
    return _smallest_scale(data) * np.repeat(factors, np.array([len(scene.objects) for scene in scenes], int))


def _class_statistics(
    classes: Sequence[str], objects: Objects, sides: np.ndarray, trained_lengths: np.ndarray, config: Config
) -> dict[str, dict[str, Any]]:
    """`sides` [N,2] are in scene pixels, long side first, and `trained_lengths` [N] in the pixels of tiles."""
    by_label = np.argsort(objects.labels, kind="stable")
    ends = np.cumsum(np.bincount(objects.labels, minlength=len(classes)))
    statistics = {}
    for name, rows in zip(classes, np.split(by_label, ends), strict=False):
        flags, lengths = objects.flags[rows], trained_lengths[rows]
        statistics[name] = {
            "objects": len(rows),
            "difficult": int((flags == DIFFICULT).sum()),
            "ignored": int((flags == IGNORED).sum()),
            "length": spread(sides[rows, 0]),
            "width": spread(sides[rows, 1]),
            "longer_than_overlap": int((lengths > config.data.tile_overlap).sum()),
            "longer_than_tile": int((lengths > config.data.tile_size).sum()),
            "longer_than_crop": int((lengths > config.input_size).sum()),
        }
    return statistics


def spread(values: np.ndarray) -> dict[str, float] | None:
    if not len(values):
        return None
    return dict(zip(("min", "median", "max"), np.percentile(values, (0, 50, 100)).round(2).tolist(), strict=True))


def _too_long(classes: dict[str, dict[str, Any]], trained_lengths: np.ndarray, config: Config) -> list[str]:
    data = config.data
    if config.input_size < data.tile_size:
        whole, view = "longer_than_crop", f"training crop (train.crop_size, {config.input_size} px)"
    else:
        whole, view = "longer_than_tile", f"tile ({data.tile_size} px)"
    scale = _smallest_scale(data) * min(config.input_size, data.tile_size) / trained_lengths.max(initial=1)
    limits = {
        whole: f"too long for the {view}, so never shown whole. Such objects still train, and "
        f"data.scales={max(math.floor(100 * scale), 1) / 100:g} would fit the longest, as would such a level "
        "in data.pyramid",
        "longer_than_overlap": f"longer than the overlap ({data.tile_overlap} px), so perhaps cut in every tile. "
        "Prediction joins the pieces that overlap, and a larger data.tile_overlap would prevent them",
    }
    warnings = []
    for key, meaning in limits.items():
        if counts := {name: row[key] for name, row in classes.items() if row[key]}:
            listed = some_of([f"{name} ({count:,})" for name, count in counts.items()], 20)
            warnings.append(f"{counted(sum(counts.values()), 'object')} {meaning}: {listed}.")
    return warnings


def _misplaced(scenes: Sequence[Scene], sizes: dict[Scene, tuple[int, int]]) -> list[str]:
    """Signs that labels were drawn on another version of the image."""
    outside, resized = list[str](), []
    for scene in scenes:
        if scene in sizes:
            (x, y), (width, height) = np.ascontiguousarray(scene.objects.polygons.T), sizes[scene]  # Each [4,N].
            beyond = (x.max(axis=0) <= 0) | (y.max(axis=0) <= 0) | (x.min(axis=0) >= width) | (y.min(axis=0) >= height)
            outside += map(scene.where, np.flatnonzero(beyond).tolist())
            if scene.stated_size and scene.stated_size != (width, height):
                stated = " x ".join(map(str, scene.stated_size))
                resized.append(f"{scene.image} is {width} x {height}, and {scene.source} says {stated}")
    causes = (
        (outside, "object", "outside the image"),
        (resized, "image", "not of the size in the labels, perhaps resized or turned by EXIF since"),
    )
    return [f"{counted(len(found), noun)} {cause}: {some_locations(found)}." for found, noun, cause in causes if found]


def _all_upright(objects: Objects) -> list[str]:
    def has_turned(polygons: np.ndarray) -> bool:
        return bool((np.abs(polygons - np.roll(polygons, 1, axis=1)).min(axis=2) > 0.01).any())

    parts = np.array_split(objects.polygons, len(objects) // 10_000 + 1)  # The first usually settles it.
    if len(objects) < _MIN_BOXES_FOR_UPRIGHT_WARNING or any(map(has_turned, parts)):
        return []
    return [f"All {len(objects):,} boxes are upright, so a model would learn no angles. Did the export drop them?"]


def _misspelt(dataset: Dataset, objects: Objects) -> list[str]:
    """With no list of classes to go by, a typing slip would become a class of its own."""
    if len(dataset.classes) > _MAX_CLASSES_FOR_SPELLING:
        return [f"There are {len(dataset.classes):,} classes. If they are transcriptions, add --label-format icdar."]
    counts, warnings = np.bincount(objects.labels, minlength=len(dataset.classes)), []
    for label, name in enumerate(dataset.classes):
        commoner = [dataset.classes[other] for other in np.flatnonzero(counts >= 20 * counts[label])]
        near = difflib.get_close_matches(name, [*DOTA_CLASSES, *commoner], n=1, cutoff=0.85)
        if near and near != [name]:
            scene = next(scene for scene in dataset.scenes if label in scene.objects.labels)
            where = scene.where(int(np.argmax(scene.objects.labels == label)))
            warnings.append(f"{where}: {name!r} is taken as a class of its own. Did you mean {near[0]!r}?")
    return warnings
