"""Average precision and its companions, for each class and over all."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from rretina._messages import did_you_mean
from rretina._names import class_key, match_classes
from rretina.datasets.scenes import Dataset
from rretina.evaluation.counting import compute_count_errors
from rretina.evaluation.curves import ApMethod, Curve, OperatingPoint
from rretina.evaluation.matching import Matches, match_detections
from rretina.geometry.fronts import headings_of
from rretina.structures import Detections, get_class_thresholds

MATCH_IOU = 0.5
_HEADING_TOLERANCE = np.radians(45)
_THRESHOLDS = [percent / 100 for percent in range(50, 100, 5)]
_FORMAT_VERSION = 1


@dataclass(frozen=True)
class ClassScore:
    """The metrics of one class. They are None when it has no object that counts."""

    name: str
    label: int
    objects: int
    ignored_objects: int
    detections: int
    ap50: float | None = None
    ap75: float | None = None
    ap50_95: float | None = None
    recall: float | None = None
    count_error: float | None = None
    best: OperatingPoint | None = None
    curve: Curve | None = None
    has_heading: bool = False
    heading_accuracy: float | None = None


@dataclass(frozen=True)
class Evaluation:
    classes: list[ClassScore]
    matches: Matches
    method: ApMethod
    count_difficult: bool

    @property
    def scored(self) -> list[ClassScore]:
        """The classes that the means are taken over."""
        return [score for score in self.classes if score.objects]

    @property
    def map50(self) -> float | None:
        return self._mean("ap50")

    @property
    def scenes_without_detections(self) -> int:
        return len(self.matches.scenes) - len(np.unique(self.matches.found.scenes))

    def _mean(self, metric: str) -> float | None:
        return float(np.mean([getattr(score, metric) for score in self.scored])) if self.scored else None

    def notes(self) -> list[str]:
        """What a reader must know before trusting the means."""
        notes = []
        absent = [score for score in self.classes if not score.objects and not score.ignored_objects]
        difficult = [score for score in self.classes if not score.objects and score.ignored_objects]
        for reason, scores in ("no objects", absent), ("only difficult objects", difficult):
            if scores:
                notes.append(f"Left out of the mean, with {reason}: {', '.join(score.name for score in scores)}.")
        if undetected := [score.name for score in self.scored if not score.detections]:
            notes.append(f"Scored 0, with objects and no detections: {', '.join(undetected)}.")
            notes += [
                f"The labels have no {score.name!r}, which has detections.{hint}"
                for score in absent
                if score.detections and (hint := did_you_mean(score.name, undetected))
            ]
        if self.scenes_without_detections:
            notes.append(
                f"{self.scenes_without_detections} of {len(self.matches.scenes)} labelled scenes have no detections; "
                "their objects count as misses."
            )
        return notes

    def to_json(self) -> dict[str, Any]:
        """All metrics, as fractions."""
        metrics = "ap50", "ap75", "ap50_95", "recall", "count_error", "objects", "ignored_objects", "detections"
        return {
            "format_version": _FORMAT_VERSION,
            "protocol": {
                "name": "DOTA Task 1",
                "ap": self.method,
                "difficult": "counted" if self.count_difficult else "ignored",
                "match": "polygon IoU strictly above the threshold",
                "equal_scores": "file order",
                "classes_in_mean": [score.name for score in self.scored],
            },
            "map50": self.map50,
            "map75": self._mean("ap75"),
            "map50_95": self._mean("ap50_95"),
            "mean_recall": self._mean("recall"),
            "scenes": len(self.matches.scenes),
            "scenes_without_detections": self.scenes_without_detections,
            "classes": {
                score.name: {metric: getattr(score, metric) for metric in metrics}
                | {"best_f1": asdict(score.best) if score.best else None}
                | ({"heading_accuracy": score.heading_accuracy} if score.has_heading else {})
                for score in self.classes
            },
            "notes": self.notes(),
        }


def evaluate(
    detections: Mapping[str, Detections],
    truth: Dataset,
    classes: str | Sequence[str] | None = None,
    method: ApMethod = "voc07",
    count_difficult: bool = False,
    thresholds: Mapping[str, float] | None = None,
    heading_classes: Iterable[str] | None = None,
) -> Evaluation:
    """Score detections, by scene name, against `truth`. The defaults are the official DOTA-v1.0 protocol.

    `thresholds`, by class name, select the objects to count in scenes whose detections are plain candidates.
    `heading_classes` replaces those that the detections name.
    """
    matches = match_detections({name: scene.candidates for name, scene in detections.items()}, truth, count_difficult)
    outcomes = [matches.match(threshold) for threshold in _THRESHOLDS]
    counted_mask = _find_objects(detections.values(), thresholds)[matches.order] & np.logical_or(*outcomes[0])
    count_errors = compute_count_errors(matches, counted_mask)
    selected = matches.classes if classes is None else match_classes(classes, matches.classes, "--classes")
    labels = map(matches.classes.index, dict.fromkeys(selected))
    scores = [_score_class(matches, label, outcomes, method, int(count_errors[label])) for label in labels]
    heading_classes = heading_classes or {name for scene in detections.values() for name in scene.heading_classes}
    keys = set(map(class_key, heading_classes))
    scores = [_with_heading(s, matches, outcomes[0][0]) if class_key(s.name) in keys else s for s in scores]
    return Evaluation(scores, matches, method, count_difficult)


def _find_objects(scenes: Collection[Detections], thresholds: Mapping[str, float] | None) -> np.ndarray:
    """A mask of the objects among the candidates of all scenes."""
    tables = {names: get_class_thresholds(names, thresholds) for names in {scene.class_names for scene in scenes}}
    return np.concatenate([np.zeros(0, bool), *(scene.find_object_mask(tables[scene.class_names]) for scene in scenes)])


def _with_heading(score: ClassScore, matches: Matches, true_positives: np.ndarray) -> ClassScore:
    """Adds the fraction of the true positives, at the best-F1 threshold, that face the way that their objects do."""
    if score.best is None:
        return replace(score, has_heading=True)
    rows = true_positives & (matches.found.labels == score.label) & (matches.scores >= score.best.score)
    errors = headings_of(matches.found.polygons[rows]) - headings_of(matches.objects.polygons[matches.nearest[rows]])
    return replace(
        score, has_heading=True, heading_accuracy=float(np.mean(np.cos(errors) >= np.cos(_HEADING_TOLERANCE)))
    )


def _score_class(
    matches: Matches, label: int, outcomes: list[tuple[np.ndarray, np.ndarray]], method: ApMethod, miscount: int
) -> ClassScore:
    rows = np.flatnonzero(matches.found.labels == label)
    ignored = matches.ignored[matches.objects.labels == label]
    objects = int(np.sum(~ignored))
    counts = matches.classes[label], label, objects, int(ignored.sum()), len(rows)
    if not objects:
        return ClassScore(*counts)
    curves = [Curve.trace(matches.scores[rows], true[rows], false[rows], objects) for true, false in outcomes]
    aps = [curve.average_precision(method) for curve in curves]
    return ClassScore(
        *counts,
        ap50=aps[0],
        ap75=aps[_THRESHOLDS.index(0.75)],
        ap50_95=float(np.mean(aps)),
        recall=float(curves[0].recall.max(initial=0)),
        count_error=miscount / objects,
        best=curves[0].best_point(),
        curve=curves[0],
    )
