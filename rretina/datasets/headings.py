"""Whether labels can teach headings. Many tools order a box's corners by a rule, which says nothing of its front."""

from collections.abc import Sequence

import numpy as np

from rretina._names import match_classes
from rretina.config import DataConfig
from rretina.datasets.scenes import Scene
from rretina.geometry.fronts import forward_vectors, headings_of
from rretina.structures import IGNORED

_MIN_OBJECTS = 20  # Fewer may well face one way.
_NEARLY_ALL = 0.98
_HALF_TURN = np.pi + 1e-3  # With room for rounded corners.
_ELONGATED = 1.5
_MAX_FLANKS = 0.3  # The share of long objects that may start with a long edge, as a glider does.


def require_classes(heading_classes: Sequence[str], classes: Sequence[str]) -> None:
    match_classes(heading_classes, classes, "data.heading_classes")


def heading_warnings(scenes: Sequence[Scene], classes: Sequence[str], data: DataConfig) -> list[str]:
    """A warning for each class of `data.heading_classes` whose first edges carry no information."""
    if not scenes or not data.heading_classes:
        return []
    polygons = np.concatenate([scene.objects.polygons for scene in scenes])
    labels = np.concatenate([np.where(s.objects.flags == IGNORED, -1, s.objects.labels) for s in scenes])
    causes = {name: _why_no_front(polygons[labels == classes.index(name)]) for name in data.with_heading(classes)}
    return [
        f"The labels of {name!r} do not seem to mark a front: {cause}. Its headings would mean nothing. Start each "
        "polygon with the front edge, or leave the class out of data.heading_classes."
        for name, cause in causes.items()
        if cause
    ]


def _why_no_front(polygons: np.ndarray) -> str | None:
    if len(polygons) < _MIN_OBJECTS:
        return None
    headings = np.sort(headings_of(polygons))
    ends = np.searchsorted(np.concatenate([headings, headings + 2 * np.pi]), headings + _HALF_TURN)
    if (ends - np.arange(len(headings))).max() >= _NEARLY_ALL * len(headings):
        x, y = np.cos(headings).sum(), np.sin(headings).sum()
        side = ("right", "bottom", "left", "top")[round(np.arctan2(y, x) / (np.pi / 2))]
        return f"the first edges of its {len(polygons):,} objects all face toward the {side} of the image"
    length = np.linalg.norm(forward_vectors(polygons), axis=1)
    width = np.linalg.norm(forward_vectors(np.roll(polygons, 1, axis=1)), axis=1)
    short_first, long_first = (length > _ELONGATED * width).sum(), (width > _ELONGATED * length).sum()
    elongated = short_first + long_first
    if elongated >= max(_MIN_OBJECTS, len(polygons) / 2) and long_first > _MAX_FLANKS * elongated:
        return f"{short_first:,} start with a short edge and {long_first:,} with a long one"
    return None
