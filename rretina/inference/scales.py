"""The factors by which a scene is resized, so that its objects are as large as those that the model saw."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rretina._errors import UserError
from rretina._log import logger
from rretina.config import DataConfig
from rretina.images.reader import SceneReader
from rretina.inference.inputs import default_scales, get_resolution, get_tile_scale

_TOLERANCE = 1.4  # How far outside its range a model still does well; augmentation alone resizes by up to 1.25.
_MAX_ENLARGEMENT = 8  # At 64 times the work, what the model knows is a few pixels long.
_MAX_REDUCTION = 100
_MAX_WARNINGS = 5
_NO_RESOLUTION = (
    "the model does not record the resolution that it was trained at. Give that in metres a pixel with "
    "--set data.gsd=METRES, or choose --scales"
)


def reset_gsd_range(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A `data.gsd` that the user sets is not covered by the range that training recorded around another."""
    return ({"data.gsd_range": None} if "data.gsd" in settings else {}) | dict(settings)


class ScaleChooser:
    """`scales` override all else. `gsd` is the scenes' resolution in metres a pixel, in place of their own."""

    def __init__(self, data: DataConfig, scales: Sequence[float] | None, gsd: float | None) -> None:
        if gsd and not scales and not data.gsd:
            raise UserError(f"The scenes' resolution is given, but {_NO_RESOLUTION}.")
        self._data, self._scales, self._gsd = data, scales, gsd
        self._logged_factors: set[float] = set()
        self._has_logged = False

    def __call__(self, source: Path | np.ndarray, scene: SceneReader) -> Sequence[float]:
        if self._scales:
            return self._scales
        scales, gsd = default_scales(source, self._data.scales), self._gsd or get_resolution(scene).gsd
        if not gsd:
            return scales
        name, tile_scale = (str(source), get_tile_scale(source)) if isinstance(source, Path) else ("The array", None)
        factor = self._compute_factor(name, gsd * (tile_scale or 1))  # `default_scales` allows for `tile_scale`.
        return [scale * factor for scale in scales]

    def _log_once(self, message: str) -> None:
        if not self._has_logged:
            self._has_logged = True
            logger.info(message)

    def _compute_factor(self, name: str, gsd: float) -> float:
        trained = self._data.gsd
        if not trained:
            self._log_once(f"{name} has {gsd:.3g} m a pixel. Scenes are not resampled, since {_NO_RESOLUTION}.")
            return 1.0
        finest, coarsest = self._data.gsd_range or (trained, trained)
        if finest / _TOLERANCE <= gsd <= coarsest * _TOLERANCE:
            if not trained / _TOLERANCE <= gsd <= trained * _TOLERANCE:  # It may know some classes at one size only.
                self._log_once(
                    f"{name} has {gsd:.3g} m a pixel. The model saw {finest:.3g} to {coarsest:.3g} m, so such scenes "
                    f"are not resampled. To bring them to its usual resolution, add --set data.gsd={trained:.3g}."
                )
            return 1.0
        factor = float(f"{gsd / trained:.3g}")
        if not 1 / _MAX_REDUCTION <= factor <= _MAX_ENLARGEMENT:
            raise UserError(
                f"{name}: its {gsd:.3g} m a pixel is too far from the model's {trained:.3g} m to resample. If that "
                "resolution is wrong, give it with --gsd. To predict all the same, choose --scales."
            )
        if factor not in self._logged_factors and len(self._logged_factors) < _MAX_WARNINGS:
            self._logged_factors.add(factor)
            others = (
                "any other such scene" if len(self._logged_factors) == _MAX_WARNINGS else "any other of that resolution"
            )
            logger.warning(
                f"{name} has {gsd:.3g} m a pixel, and the model was trained at {trained:.3g} m. Resampling it by "
                f"{factor:g}, like {others}; --scales overrides that."
            )
        return factor
