"""Matching detections to labelled objects, by the rules of the DOTA devkit."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rretina._errors import UserError
from rretina._messages import did_you_mean
from rretina._names import class_key, parse_tile_name
from rretina.datasets.scenes import Dataset, Scene
from rretina.geometry.polygons import overlapping_pairs
from rretina.structures import Detections


@dataclass(frozen=True)
class Boxes:
    """The boxes of all scenes: polygons [N,4,2], and [N] indices into the classes and the scenes."""

    polygons: np.ndarray
    labels: np.ndarray
    scenes: np.ndarray


@dataclass(frozen=True)
class Matches:
    """Every detection, best first, with its nearest object. These do not depend on the IoU threshold."""

    classes: tuple[str, ...]
    scenes: list[Scene]
    objects: Boxes
    ignored: np.ndarray  # [M] objects that are neither true positives nor misses
    found: Boxes
    scores: np.ndarray  # [N]
    nearest: np.ndarray  # [N] the object of its class that a detection overlaps most, or -1
    nearest_iou: np.ndarray  # [N]
    pairs: tuple[np.ndarray, np.ndarray, np.ndarray]  # detection, object and IoU of all overlaps, in any class
    order: np.ndarray  # [N] each detection's index among those of all scenes, as they were given

    def match(self, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """Masks [N] of the true positives and the false positives. A detection on an ignored object is neither."""
        matched = self.nearest_iou > threshold
        claims = np.flatnonzero(matched)
        claims = claims[~self.ignored[self.nearest[claims]]]
        first_claims = np.full(len(self.ignored), len(matched))
        np.minimum.at(first_claims, self.nearest[claims], claims)
        true_positives, false_positives = np.zeros_like(matched), ~matched
        true_positives[first_claims[first_claims < len(matched)]] = True
        false_positives[claims] = ~true_positives[claims]
        return true_positives, false_positives


def match_detections(detections: Mapping[str, Detections], truth: Dataset, count_difficult: bool = False) -> Matches:
    """Pair detections with objects. Classes that only the detections name come after those of `truth`."""
    _require_labelled(detections, truth)
    classes, label_maps = _join_classes(truth.classes, [found.class_names for found in detections.values()])
    indices = {scene.name: index for index, scene in enumerate(truth.scenes)}
    labelled = [scene.objects for scene in truth.scenes]
    first_objects = np.cumsum([0, *(len(objects.labels) for objects in labelled)])
    objects = Boxes(
        _join([objects.polygons for objects in labelled], np.zeros((0, 4, 2))),
        _join([objects.labels for objects in labelled]),
        np.repeat(np.arange(len(labelled)), np.diff(first_objects)),
    )
    flags = _join([objects.flags for objects in labelled])

    rows, columns, ious, start = [], [], [], 0
    for name, found in detections.items():
        row, column, iou = overlapping_pairs(found.polygons, labelled[indices[name]].polygons)
        rows.append(row + start)
        columns.append(column + first_objects[indices[name]])
        ious.append(iou)
        start += len(found)

    parts = list(detections.values())
    scores = _join([found.scores for found in parts], np.zeros(0))
    file_orders = [found.file_order for found in parts if found.file_order is not None]
    order = np.lexsort((_join(file_orders) if len(file_orders) == len(parts) else np.arange(len(scores)), -scores))
    boxes = Boxes(
        _join([found.polygons for found in parts], np.zeros((0, 4, 2))).take(order, axis=0),
        _join([label_maps[found.class_names][found.labels] for found in parts if len(found)])[order],
        _join([np.full(len(found), indices[name]) for name, found in detections.items()])[order],
    )
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    pairs = ranks[_join(rows)], _join(columns), _join(ious, np.zeros(0))
    nearest, nearest_iou = _nearest_in_class(boxes, objects, *pairs)
    ignored = (flags != 0) & (not count_difficult)
    return Matches(classes, truth.scenes, objects, ignored, boxes, scores[order], nearest, nearest_iou, pairs, order)


def _join(parts: list[np.ndarray], empty: np.ndarray | None = None) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.int64) if empty is None else empty, *parts])


def _join_classes(
    labelled: tuple[str, ...], class_lists: list[tuple[str, ...]]
) -> tuple[tuple[str, ...], dict[tuple[str, ...], np.ndarray]]:
    """All class names, and for each of `class_lists` the table from its labels to theirs."""
    names = list(labelled)
    labels = {class_key(name): label for label, name in enumerate(names)}
    tables = {}
    for class_list in dict.fromkeys(class_lists):
        for name in class_list:
            if labels.setdefault(class_key(name), len(names)) == len(names):
                names.append(name)
        tables[class_list] = np.array([labels[class_key(name)] for name in class_list], np.int64)
    return tuple(names), tables


def _nearest_in_class(
    found: Boxes, objects: Boxes, rows: np.ndarray, columns: np.ndarray, iou: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    pairs = np.flatnonzero(found.labels[rows] == objects.labels[columns])
    pairs = pairs[np.argsort(-iou[pairs], kind="stable")]  # stable: of equal IoUs, the first object wins
    best = pairs[np.unique(rows[pairs], return_index=True)[1]]
    nearest, nearest_iou = np.full(len(found.labels), -1), np.zeros(len(found.labels))
    nearest[rows[best]], nearest_iou[rows[best]] = columns[best], iou[best]
    return nearest, nearest_iou


def _require_labelled(detections: Mapping[str, Detections], truth: Dataset) -> None:
    names = {scene.name for scene in truth.scenes}
    unknown = [name for name in detections if name not in names]
    if not unknown:
        return
    listed = ", ".join(map(repr, unknown[:5])) + (", ..." if len(unknown) > 5 else "")
    problem = f"There are detections on {len(unknown)} scene(s) without labels: {listed}."
    if any((tile := parse_tile_name(name)) and tile.scene in names for name in unknown):
        raise UserError(f"{problem} They are tiles of labelled scenes. Merge them first: rretina merge DETECTIONS OUT")
    raise UserError(
        f"{problem}{did_you_mean(unknown[0], names)} Check that the labels are of the same split. "
        "A scene with no objects needs an empty label file."
    )
