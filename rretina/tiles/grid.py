"""Where tiles lie in a scene."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from rretina._errors import UserError
from rretina._names import tile_name
from rretina.config import MIN_SCALE, Radiometry, check_scales
from rretina.images.reader import scaled_size
from rretina.tiles.files import SUFFIXES


class Window(NamedTuple):
    """A tile's position and size, in pixels of the scene at `scale`."""

    scale: float
    left: int
    top: int
    width: int
    height: int


def with_coarse_scales(scales: Sequence[float], reductions: Sequence[float] | None) -> tuple[float, ...]:
    """`scales`, and then the smallest of them times each of `reductions`."""
    coarse = (max(float(f"{min(scales) * factor:.4g}"), MIN_SCALE) for factor in reductions or ())
    return tuple(dict.fromkeys((*scales, *coarse)))


@dataclass(frozen=True)
class Tiling:
    """Everything that decides the pixels of tiles."""

    size: int = 800
    overlap: int = 200
    scales: tuple[float, ...] = (1.0,)
    tile_format: str = "png"
    bands: tuple[int, ...] | None = None
    stretch: tuple[float, float] = (2.0, 98.0)
    value_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.overlap < self.size:
            raise UserError(f"The overlap ({self.overlap}) must be 0 or more, and below the tile size ({self.size}).")
        check_scales(self.scales)

    @property
    def radiometry(self) -> Radiometry:
        return Radiometry(self.bands, self.stretch, self.value_range)

    def to_json(self) -> dict[str, Any]:
        """The settings as manifests store them. One that is added later must be left out where it has its default."""
        keys = "size", "overlap", "scales", "tile_format", "bands", "stretch"
        return {key: getattr(self, key) for key in (*keys, *(["value_range"] if self.value_range else []))}

    @staticmethod
    def from_json(values: Mapping[str, Any]) -> Tiling:
        fields: dict[str, Any] = {key: tuple(item) if isinstance(item, list) else item for key, item in values.items()}
        return Tiling(**fields)

    def signature(self) -> str:
        """The text that data fingerprints and cache folders hash. Stored runs depend on every character of it."""
        return f"Tiling({', '.join(f'{key}={value!r}' for key, value in self.to_json().items())})"

    def windows(self, width: int, height: int) -> Iterator[Window]:
        """The tiles of a scene, scale by scale and row by row."""
        for scale in self.scales:
            columns, rows = scaled_size(width, height, scale)
            for top, left in product(self._origins(rows), self._origins(columns)):
                yield Window(scale, left, top, min(self.size, columns), min(self.size, rows))

    def count(self, width: int, height: int) -> tuple[int, int]:
        """How many windows a scene has, and how many pixels they hold in all, without listing them."""
        windows = pixels = 0
        for scale in self.scales:
            columns, rows = scaled_size(width, height, scale)
            count = (len(self._inner_origins(columns)) + 1) * (len(self._inner_origins(rows)) + 1)
            windows += count
            pixels += count * min(self.size, columns) * min(self.size, rows)
        return windows, pixels

    def _inner_origins(self, side: int) -> range:
        return range(0, side - self.size, self.size - self.overlap)

    def _origins(self, side: int) -> list[int]:
        """Where the tiles along one side start. The last is moved back inside the scene."""
        return [*self._inner_origins(side), max(side - self.size, 0)]

    def file_name(self, scene: str, window: Window) -> str:
        return tile_name(scene, *window[:3]) + SUFFIXES[self.tile_format]
