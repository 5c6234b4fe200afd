"""Counting: the threshold from which each class's boxes are objects, and the error of the counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rretina.evaluation.matching import Matches
from rretina.structures import DEFAULT_THRESHOLD

# The default weighs as much as this many correct detections. On resampled DOTA scenes, 10 to 20 counted best.
_DEFAULT_WEIGHT = 20


def fit_thresholds(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Each class's counting threshold, from the JSON of an evaluation. A class without a true positive has none.

    It is the score with the best F1, shrunk toward the default: on a few objects, that score is mostly noise.
    """
    thresholds = {}
    for name, row in metrics.get("classes", {}).items():
        if best := row["best_f1"]:
            true_positive_count = best["recall"] * row["objects"]
            weight = true_positive_count / (true_positive_count + _DEFAULT_WEIGHT)
            thresholds[name] = round(DEFAULT_THRESHOLD + weight * (best["score"] - DEFAULT_THRESHOLD), 4)
    return thresholds


def compute_count_errors(matches: Matches, counted_mask: np.ndarray) -> np.ndarray:
    """[C] the absolute difference between counted and labelled objects, summed over the scenes.

    `counted_mask` [N] selects among the detections of `matches`. Ignored objects are left out.
    """
    differences = np.zeros((len(matches.classes), len(matches.scenes)), np.int64)
    for boxes, mask, step in (matches.found, counted_mask, 1), (matches.objects, ~matches.ignored, -1):
        np.add.at(differences, (boxes.labels[mask], boxes.scenes[mask]), step)
    return np.abs(differences).sum(axis=1)
