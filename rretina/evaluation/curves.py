"""Precision-recall curves, and the metrics read from them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

ApMethod = Literal["voc07", "area"]

# As the devkit computes them: 0.3, 0.6 and 0.7 come out one rounding step high, which moves some APs.
_VOC07_LEVELS = np.arange(0.0, 1.1, 0.1)


@dataclass(frozen=True)
class OperatingPoint:
    """The result of keeping the detections that score at least `score`."""

    score: float
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Curve:
    """[N] values after each detection, best first."""

    scores: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    @staticmethod
    def trace(scores: np.ndarray, true_positives: np.ndarray, false_positives: np.ndarray, objects: int) -> Curve:
        """From scores [N], best first, and masks [N] of the outcomes. There must be at least one object."""
        counted = true_positives | false_positives
        found = np.cumsum(true_positives[counted])
        return Curve(scores[counted], found / np.arange(1, len(found) + 1), found / objects)

    def average_precision(self, method: ApMethod) -> float:
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        if method == "area":
            return float(np.sum(np.diff(self.recall, prepend=0.0) * envelope))
        return float(np.append(envelope, 0.0)[np.searchsorted(self.recall, _VOC07_LEVELS)].mean())

    def best_point(self) -> OperatingPoint | None:
        """Where F1 is highest; None without a true positive."""
        if not self.recall.any():
            return None
        f1 = 2 * self.precision * self.recall / np.maximum(self.precision + self.recall, 1e-300)
        f1[:-1][self.scores[:-1] == self.scores[1:]] = -1  # no threshold falls between equal scores
        best = f1.argmax()
        return OperatingPoint(*(float(values[best]) for values in (self.scores, self.precision, self.recall, f1)))
