"""The ground resolution of labelled scenes."""

from collections.abc import Iterable
from dataclasses import replace

from rretina._errors import UserError
from rretina.datasets.scenes import Scene
from rretina.images.io import read_resolution


def with_raster_gsd(scenes: Iterable[Scene]) -> list[Scene]:
    """A raster's own resolution goes before the one in its label file."""
    return [replace(scene, gsd=_read_raster_gsd(scene) or scene.gsd) for scene in scenes]


def _read_raster_gsd(scene: Scene) -> float | None:
    try:
        return read_resolution(scene.image).gsd if scene.image else None
    except UserError:  # Cutting the scenes reports all bad images together.
        return None
