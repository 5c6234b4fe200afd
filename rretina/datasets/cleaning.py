"""Leaving out the objects that nothing can be learned from."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rretina._messages import counted
from rretina.datasets.scenes import Scene
from rretina.geometry.polygons import signed_areas
from rretina.structures import Objects

_MIN_AREA = 1e-6
_MAX_NAMED = 10
_STEPS_A_PIXEL = 10_000
_SUM_WEIGHTS = np.array([1, 1_000_003] * 4)


def unusable(objects: Objects) -> tuple[np.ndarray, np.ndarray]:
    """Masks [N] of the objects with no area, and of those that repeat another's class and corners in any order."""
    flat = np.abs(signed_areas(objects.polygons)) < _MIN_AREA
    steps = np.rint(objects.polygons * _STEPS_A_PIXEL).astype(np.int64)
    # Copies have equal sums, and few other objects do, so only those are compared.
    sums = steps.reshape(-1, 8) @ _SUM_WEIGHTS
    ordered = np.sort(sums)
    shared = ordered[1:][ordered[1:] == ordered[:-1]]
    repeated, seen = np.zeros(len(objects), bool), set()
    if len(shared):
        alike = np.flatnonzero(np.isin(sums, shared))
        alike = alike[np.argsort(objects.flags[alike], kind="stable")]  # Of two copies, the one that counts is kept.
        corners = np.sort(steps[alike] @ np.array([1, 1j]), axis=1) + 0.0
        for row, its_corners in zip(alike.tolist(), corners, strict=True):
            key = objects.labels[row], its_corners.tobytes()
            repeated[row] = key in seen
            seen.add(key)
    return flat, repeated & ~flat


def trainable(scenes: Sequence[Scene]) -> tuple[list[Scene], list[str]]:
    """The scenes without zero-area and duplicate objects, and a counted warning for each kind."""
    cleaned, locations = [], {"zero-area object": list[str](), "duplicate object": list[str]()}
    for scene in scenes:
        masks = unusable(scene.objects)
        for kind, mask in zip(locations, masks, strict=True):
            locations[kind] += map(scene.where, np.flatnonzero(mask).tolist())
        kept = ~(masks[0] | masks[1])
        if not kept.all():
            lines = None if scene.locations is None else scene.locations[kept]
            scene = replace(scene, objects=scene.objects[kept], locations=lines)
        cleaned.append(scene)
    return cleaned, [
        f"{counted(len(found), kind)} left out of training: {some_locations(found)}."
        for kind, found in locations.items()
        if found
    ]


def some_locations(locations: Sequence[str]) -> str:
    more = f" and {len(locations) - _MAX_NAMED:,} more" if len(locations) > _MAX_NAMED else ""
    return "; ".join(locations[:_MAX_NAMED]) + more
