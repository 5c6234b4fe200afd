"""Where the errors are: by object size, between classes, and one by one."""

import math
from dataclasses import dataclass

import numpy as np

from rretina.evaluation.curves import Curve
from rretina.evaluation.scoring import MATCH_IOU, Evaluation
from rretina.geometry.polygons import polygon_areas

# The side, in pixels, of a square of the same area.
SIZE_RANGES = {"under 16 px": (0, 16), "16-32 px": (16, 32), "32-96 px": (32, 96), "over 96 px": (96, math.inf)}
_FALLBACK_SCORE = 0.25  # the threshold of a class that has no true positive to choose one by


@dataclass(frozen=True)
class SizeScore:
    objects: int
    ap50: float | None


def ap_by_size(evaluation: Evaluation) -> dict[str, list[SizeScore]]:
    """For each scored class, AP50 in each of SIZE_RANGES.

    A true positive counts in its object's range and a false positive in its own, so no detection counts twice.
    """
    matches = evaluation.matches
    true_positives, false_positives = matches.match(MATCH_IOU)
    object_sizes = np.sqrt(polygon_areas(matches.objects.polygons))
    sizes = np.sqrt(polygon_areas(matches.found.polygons))
    sizes[true_positives] = object_sizes[matches.nearest[true_positives]]

    def score_range(label: int, low: float, high: float) -> SizeScore:
        counted = (matches.objects.labels == label) & ~matches.ignored
        objects = int(np.sum(counted & (object_sizes >= low) & (object_sizes < high)))
        if not objects:
            return SizeScore(0, None)
        rows = (matches.found.labels == label) & (sizes >= low) & (sizes < high)
        curve = Curve.trace(matches.scores[rows], true_positives[rows], false_positives[rows], objects)
        return SizeScore(objects, curve.average_precision(evaluation.method))

    return {row.name: [score_range(row.label, *limits) for limits in SIZE_RANGES.values()] for row in evaluation.scored}


def _chosen(evaluation: Evaluation, labels: np.ndarray) -> np.ndarray:
    return np.isin(labels, [score.label for score in evaluation.classes])


def _confident(evaluation: Evaluation) -> np.ndarray:
    """[N] the detections at or above their class's best-F1 threshold."""
    thresholds = np.full(len(evaluation.matches.classes), np.inf)
    for score in evaluation.classes:
        thresholds[score.label] = score.best.score if score.best else _FALLBACK_SCORE
    return evaluation.matches.scores >= thresholds[evaluation.matches.found.labels]


def confusion_matrix(evaluation: Evaluation) -> np.ndarray:
    """[C+1,C+1] counts over `evaluation.classes`: rows are objects, columns detections, and the last of each is none.

    The diagonal holds the true positives at each class's best-F1 threshold. A false positive on an object of another
    class that nothing has found is a confusion.
    """
    matches, none = evaluation.matches, len(evaluation.classes)
    index_of = np.full(len(matches.classes), none)
    index_of[[score.label for score in evaluation.classes]] = np.arange(none)
    true_indices, found_indices = index_of[matches.objects.labels], index_of[matches.found.labels]
    true_positives, false_positives = (outcome & _confident(evaluation) for outcome in matches.match(MATCH_IOU))
    missed = _chosen(evaluation, matches.objects.labels) & ~matches.ignored
    missed[matches.nearest[true_positives]] = False

    counts = np.zeros((none + 1, none + 1), np.int64)
    np.add.at(counts, (found_indices[true_positives], found_indices[true_positives]), 1)
    rows, columns, iou = matches.pairs
    confused = (
        (iou > MATCH_IOU) & false_positives[rows] & missed[columns] & (found_indices[rows] != true_indices[columns])
    )
    pairs = np.flatnonzero(confused)
    for pair in pairs[np.lexsort((-iou[pairs], rows[pairs]))]:
        row, column = rows[pair], columns[pair]
        if false_positives[row] and missed[column]:
            false_positives[row] = missed[column] = False
            counts[true_indices[column], found_indices[row]] += 1
    np.add.at(counts, (true_indices[missed], none), 1)
    np.add.at(counts, (none, found_indices[false_positives]), 1)
    return counts


def worst_misses(evaluation: Evaluation) -> np.ndarray:
    """The objects that no detection found at any score, largest first."""
    matches = evaluation.matches
    missed = _chosen(evaluation, matches.objects.labels) & ~matches.ignored
    missed[matches.nearest[matches.match(MATCH_IOU)[0]]] = False
    rows = np.flatnonzero(missed)
    return rows[np.argsort(-polygon_areas(matches.objects.polygons[rows]), kind="stable")]


def worst_false_positives(evaluation: Evaluation) -> np.ndarray:
    """The false positives, most confident first."""
    matches = evaluation.matches
    return np.flatnonzero(matches.match(MATCH_IOU)[1] & _chosen(evaluation, matches.found.labels))
