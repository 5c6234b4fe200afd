"""The ground resolution of training scenes: finding it, bringing scenes to one, and summing it up for the model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rretina._errors import UserError
from rretina._log import logger
from rretina._messages import counted, some_of
from rretina.config import DataConfig, check_scales
from rretina.datasets.scenes import Scene

_SAME_RESOLUTION = 0.02  # A scene this near to `data.gsd` is not worth the blur of resampling.
_PERCENTILES = 10, 50, 90  # The outer ones leave out a few scenes of odd or wrong resolution.


def scene_scales(scene: Scene, data: DataConfig) -> tuple[float, ...]:
    """`data.scales`, times the factor that brings the scene to `data.gsd` where both resolutions are known."""
    factor = scene.gsd / data.gsd if scene.gsd and data.gsd else 1.0
    if abs(factor - 1) <= _SAME_RESOLUTION:
        return data.scales
    scales = tuple(float(f"{scale * factor:.4g}") for scale in data.scales)  # They go into the tiles' names.
    try:
        check_scales(scales)
    except UserError:
        raise UserError(
            f"{scene.image} has {scene.gsd:g} m a pixel, which is too far from data.gsd={data.gsd:g} to resample. "
            "Correct whichever is wrong."
        ) from None
    return scales


def report_resampling(scenes: Sequence[Scene], data: DataConfig) -> None:
    if data.gsd is None:
        return
    if resampled := sum(scene_scales(scene, data) != data.scales for scene in scenes):
        logger.info(f"Resampling {counted(resampled, 'scene')} to {data.gsd:g} m a pixel.")
    if unknown := [scene.name for scene in scenes if scene.gsd is None]:
        logger.warning(
            f"Taking {counted(len(unknown), 'scene')} of unknown resolution to be at data.gsd={data.gsd:g} already: "
            f"{some_of(unknown)}."
        )


def recorded_resolution(scenes: Sequence[Scene], data: DataConfig) -> dict[str, Any]:
    """The settings that tell prediction what the model saw. Empty where `data.gsd` is set, or most scenes lack one."""
    known = [scene.gsd for scene in scenes if scene.gsd]
    if data.gsd or 2 * len(known) < max(len(scenes), 1):
        return {}
    finest, median, coarsest = (float(f"{value:.4g}") for value in np.percentile(known, _PERCENTILES))
    return {"data.gsd": median, "data.gsd_range": (finest, coarsest)}
