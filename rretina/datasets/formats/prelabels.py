"""What the writers for labelling tools share: a model's scores, and boxes that stay rectangles when edited."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rretina.datasets.scenes import Scene
from rretina.geometry import boxes_to_polygons
from rretina.geometry.polygons import clockwise

_RECTANGLE_TOLERANCE = 0.002  # Pixels: the rounding of corners that were saved with three decimals.


@dataclass(frozen=True, eq=False)
class ModelLabelledScene(Scene):
    """A scene whose objects a model found, with their `scores` [N]."""

    model: str = ""
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0))


class Shape(NamedTuple):
    """An object to write.

    `box` is (cx, cy, w, h, degrees from 0 to 360), whose top-left corner before turning is the polygon's first, so
    that the front stays the front. It is None where the polygon is no rectangle. `score` is None but for a model's.
    """

    name: str
    flag: int
    polygon: list[list[float]]
    box: list[float] | None
    score: float | None


def model_of(scenes: Sequence[Scene]) -> str | None:
    """The words that mark a model's labels as such; None for other labels."""
    models = (scene.model for scene in scenes if isinstance(scene, ModelLabelledScene))
    return next((f"model-labelled by {model}" for model in models), None)


def shapes_of(scene: Scene, classes: Sequence[str]) -> Iterator[Shape]:
    polygons = clockwise(scene.objects.polygons)
    first, second, third, fourth = polygons.transpose(1, 0, 2)
    along, across = (second - first + third - fourth) / 2, (fourth - first + third - second) / 2
    angles = np.arctan2(along[:, 1], along[:, 0])
    boxes = np.column_stack([polygons.mean(axis=1), np.hypot(*along.T), np.hypot(*across.T), angles])
    exact = np.abs(boxes_to_polygons(boxes) - polygons).max(axis=(1, 2), initial=0) <= _RECTANGLE_TOLERANCE
    boxes[:, 4] = np.degrees(angles).round(6) % 360
    scores = scene.scores if isinstance(scene, ModelLabelledScene) else None
    for row, (label, flag) in enumerate(zip(scene.objects.labels.tolist(), scene.objects.flags.tolist(), strict=True)):
        # A model's boxes are rectangles, however coarsely their corners were stored.
        box = boxes[row].tolist() if exact[row] or scores is not None else None
        score = None if scores is None else round(float(scores[row]), 4)
        yield Shape(classes[label], flag, polygons[row].round(4).tolist(), box, score)
