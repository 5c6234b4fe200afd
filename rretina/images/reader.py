"""Windows of a scene as 8-bit channels, whatever its bands and type."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import product

import cv2
import numpy as np

from rretina._errors import UserError
from rretina.config import Radiometry
from rretina.images.channels import in_channel_groups
from rretina.images.georeference import IDENTITY_GRID, Georeference, Resolution, SquareGrid
from rretina.images.radiometry import (
    compute_value_range,
    find_fill_values,
    is_alpha,
    match_fill,
    select_bands,
    select_pixels,
)

_SAMPLE_PATCHES, _PATCH_SIDE = 16, 64
_PIECE_WIDTH, _PIECE_HEIGHT = 4096, 1024  # The most that is read at once for a small scale.
Box = tuple[int, int, int, int]  # Left, top, width and height.
PadValue = Sequence[int] | None  # A value for each channel.
ValueRange = tuple[np.ndarray, np.ndarray] | None  # The values [C] that become 0 and 255, or None for no stretch.


class SceneReader(ABC):
    """An open scene. Windows lie inside it, and may be read from several threads.

    Subclasses give the stored values and tags. What those mean is decided once for the scene, so that its tiles match.
    """

    _nodata: Sequence[float] | None = None  # The tagged value of each selected band.
    _has_alpha_tag = _has_mask = _overrides_band_tags = _is_georeferenced_raster = False

    def __init__(self, name: object, width: int, height: int, radiometry: Radiometry) -> None:
        self.name, self.width, self.height, self._radiometry = name, width, height, radiometry

    @abstractmethod
    def _read_values(self, box: Box) -> np.ndarray:
        """The selected bands [H,W,C], in the scene's own type."""

    @abstractmethod
    def _read_alpha(self, box: Box) -> np.ndarray:
        """The band [H,W] that is tagged as alpha. Called only with `_has_alpha_tag`."""

    def _read_mask(self, box: Box) -> np.ndarray:
        """bool [H,W], false where the file's own mask excludes a pixel."""
        return np.ones((box[3], box[2]), bool)

    @abstractmethod
    def close(self) -> None:
        """Free the pixels or the file."""

    def __enter__(self) -> SceneReader:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def georeference(self) -> Georeference | None:
        return None

    @cached_property
    def resolution(self) -> Resolution:
        return self.georeference.get_resolution(self.width, self.height) if self.georeference else Resolution()

    def require_georeference(self, purpose: str, wgs84: bool = False) -> Georeference:
        """The georeference, or an error that names `purpose`. With `wgs84`, a local CRS is an error too."""
        if self.georeference is None:
            raise UserError(
                f"it has no map coordinates, which {purpose} needs. Use a GeoTIFF, or put a world file and a .prj "
                "beside the image. A raster with only RPCs needs gdalwarp first."
            )
        if wgs84 and not self.georeference.has_wgs84_transform:
            raise UserError(
                f"its coordinate system has no transform to WGS 84, which {purpose} needs. --format gpkg keeps the "
                "raster's own system."
            )
        self.georeference.measure(np.full((1, 4, 2), (self.width / 2, self.height / 2)))
        return self.georeference

    def check_valid_pixels(self) -> None:
        if self.is_empty(0, 0, self.width, self.height):
            cause = "nodata, NaN or masked"
            if self._has_alpha and not self._read_patches(self._read_alpha).any():
                cause = "0 in the alpha band. If that band is not alpha, remove it with gdal_translate -b 1 -b 2 -b 3"
            raise UserError(f"{self.name}: the image has no valid pixel: every pixel is {cause}.")

    @cached_property
    def has_nodata(self) -> bool:
        """Whether any pixel can be nodata, NaN or transparent."""
        return bool(self._nodata or self._has_mask or self.dtype.kind == "f" or self._has_alpha or self._fill_values)

    @property
    def overrides_tags(self) -> bool:
        """Whether band descriptions, pages or pixel values overrule the file's colour interpretation or data type."""
        is_wide = self.dtype != np.uint8
        return self._overrides_band_tags or (is_wide and (self._has_alpha_tag or self.value_range is None))

    def window(self, left: int, top: int, width: int, height: int, pad_value: PadValue = None) -> np.ndarray:
        """uint8 [height,width,channels]: RGB, or else the selected bands. It may share memory with the scene.

        Nodata becomes `pad_value`. Without one, it is black, or keeps its value in an 8-bit file.
        """
        box = left, top, width, height
        pixels = values = self._read_values(box)
        if values.dtype != np.uint8:
            low, high = self.value_range or (0.0, 255.0)
            with np.errstate(over="ignore", invalid="ignore"):
                pixels = np.clip((values - low) * (255 / (high - low)) + 0.5, 0, 255).astype(np.uint8)
            pad_value = pad_value or (0,)
        if pixels.shape[2] == 1:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
        if pad_value and self.has_nodata and not (valid_mask := self._get_valid_mask(values, box)).all():
            pixels = np.where(valid_mask[..., None], pixels, np.array(pad_value, np.uint8))
        return pixels

    def scaled_window(
        self,
        scale: float,
        left: int,
        top: int,
        width: int,
        height: int,
        pad_value: PadValue = None,
        grid: SquareGrid = IDENTITY_GRID,
    ) -> np.ndarray:
        """A window of the scene resampled to `grid` and resized by exactly `scale`, in the pixels of that result."""
        if scale == 1 and grid.is_identity:
            return self.window(left, top, width, height, pad_value)
        # Averaging whole blocks first keeps fine detail from aliasing; the warp does the rest, to a part of a pixel.
        size, scales = np.array([self.width, self.height]), scale * np.array([grid.x_scale, grid.y_scale])
        block = np.floor(1 / scales + 1e-9).clip(1, size).astype(int)
        corners = np.add([[0, 0], [width, 0], [0, height], [width, height]], (left, top))
        corners = grid.to_scene(corners / scale, self.height) / block
        end = (np.ceil(corners.max(axis=0)).astype(int) + 1).clip(1, size // block)
        start = (np.floor(corners.min(axis=0)).astype(int) - 1).clip(0, end - 1)
        pixels = self._read_block_means(block.tolist(), (*start.tolist(), *(end - start).tolist()), pad_value)
        steps = (corners[1:3] - corners[0]).T / (width, height)
        origin = corners[0] + steps.sum(axis=1) / 2  # The centre of the first output pixel.
        matrix, flags = np.column_stack([steps, origin - 0.5 - start]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        pixels = in_channel_groups(
            lambda group, _: cv2.warpAffine(group, matrix, (width, height), None, flags, cv2.BORDER_REPLICATE), pixels
        )
        if grid.shear:  # The scene is a parallelogram in the grid.
            x = (origin[0] + steps[0, 0] * np.arange(width) + steps[0, 1] * np.arange(height)[:, None]) * block[0]
            pixels[(x < 0) | (x > self.width)] = pad_value or 0
        return pixels

    def _read_block_means(self, block: Sequence[int], box: Box, pad_value: PadValue) -> np.ndarray:
        """A window of the scene reduced by the whole factors `block` (x, y). It is read in pieces, to bound memory."""
        (left, top, width, height), (block_width, block_height) = box, block
        if block_width == block_height == 1:
            return self.window(*box, pad_value)
        means = np.empty((height, width, self._radiometry.channels), np.uint8)
        for x, y, columns, rows in _split_box(box, block_width, block_height):
            source_box = x * block_width, y * block_height, columns * block_width, rows * block_height
            piece = means[y - top : y - top + rows, x - left : x - left + columns]
            piece[:] = _shrink(self.window(*source_box, pad_value), columns, rows)
        return means

    def is_empty(self, left: int, top: int, width: int, height: int) -> bool:
        """Whether the window holds only nodata, NaN or transparent pixels."""
        if not self.has_nodata or self.valid(left + width // 2, top + height // 2, 1, 1).any():
            return False
        return not any(self.valid(*piece).any() for piece in _split_box((left, top, width, height)))

    def valid(self, left: int, top: int, width: int, height: int) -> np.ndarray:
        """bool [height,width], false at nodata, NaN and transparent pixels."""
        box = left, top, width, height
        return self._get_valid_mask(self._read_values(box), box)

    def _get_valid_mask(self, values: np.ndarray, box: Box) -> np.ndarray:
        return _exclude_fill(self._get_tagged_mask(values, box), values, self._fill_values)

    def _get_tagged_mask(self, values: np.ndarray, box: Box) -> np.ndarray:
        mask = _exclude_fill(self._read_mask(box), values, [self._nodata] if self._nodata else [])
        if self._has_alpha:
            mask = mask & (self._read_alpha(box) != 0)
        return mask & np.isfinite(values).all(axis=2) if values.dtype.kind == "f" else mask

    @cached_property
    def dtype(self) -> np.dtype:
        return self._read_values((0, 0, 1, 1)).dtype

    @cached_property
    def _has_alpha(self) -> bool:
        return self._has_alpha_tag and is_alpha(self._read_patches(self._read_alpha))

    def _read_patches(self, read: Callable[[Box], np.ndarray]) -> np.ndarray:
        """A grid of patches, joined into one image. Patches cost a large raster less to read than single pixels."""
        columns, rows = _get_patch_spans(self.width), _get_patch_spans(self.height)
        return np.vstack([np.hstack([read((x, y, width, height)) for x, width in columns]) for y, height in rows])

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        """The values [H,W,C] of the patches, and their mask [H,W] according to the tags."""

        def read(box: Box) -> np.ndarray:
            values = self._read_values(box)
            return np.dstack([values, self._get_tagged_mask(values, box)])

        patches = self._read_patches(read)
        return np.ascontiguousarray(patches[..., :-1]), patches[..., -1] != 0

    @cached_property
    def _fill_values(self) -> list[float]:
        if self.dtype == np.uint8:  # Most such scenes have no collar, which their corners show without a sample.
            corners = product((0, self.width - 1), (0, self.height - 1)) if self._is_georeferenced_raster else ()
            if not any(set(self._read_values((x, y, 1, 1)).flat) in ({0}, {255}) for x, y in corners):
                return []
        return find_fill_values(*self._sample, self._is_georeferenced_raster)

    @cached_property
    def value_range(self) -> ValueRange:
        """The stretch of a type wider than 8 bits. Assign it to make several scenes share one."""
        if self._radiometry.value_range:
            return np.array(self._radiometry.value_range[:1], float), np.array(self._radiometry.value_range[1:], float)
        return compute_value_range(self.sample_pixels(), self._radiometry.stretch)

    def sample_pixels(self) -> np.ndarray:
        """Valid pixels [N,C] from all over the scene, in its own type."""
        values, tagged_mask = self._sample
        pixels = select_pixels(values, _exclude_fill(tagged_mask, values, self._fill_values))
        if not len(pixels):  # The data may lie between the patches.
            boxes = _split_box((0, 0, self.width, self.height))
            pixels = np.concatenate([self._read_values(box)[self.valid(*box)][::16].copy() for box in boxes])
        return pixels

    def estimate_valid_area(self) -> float:
        """The number of valid pixels, from a sample."""
        fraction = _exclude_fill(self._sample[1], self._sample[0], self._fill_values).mean() if self.has_nodata else 1
        return float(fraction * self.width * self.height)


def _exclude_fill(mask: np.ndarray, values: np.ndarray, fill_values: Sequence[float | Sequence[float]]) -> np.ndarray:
    for fill_value in fill_values:
        mask = mask & ~match_fill(values, fill_value)
    return mask


def _shrink(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    return in_channel_groups(lambda group, _: cv2.resize(group, (width, height), interpolation=cv2.INTER_AREA), pixels)


def _split_box(box: Box, block_width: int = 1, block_height: int = 1) -> Iterator[Box]:
    """Split a window, counted in blocks of pixels, into pieces that are small enough to read at once."""
    left, top, width, height = box
    columns, rows = max(_PIECE_WIDTH // block_width, 1), max(_PIECE_HEIGHT // block_height, 1)
    for y, x in product(range(top, top + height, rows), range(left, left + width, columns)):
        yield x, y, min(columns, left + width - x), min(rows, top + height - y)


def _get_patch_spans(side: int) -> list[tuple[int, int]]:
    """(start, length) of the patches along a side."""
    if side <= _SAMPLE_PATCHES * _PATCH_SIDE:
        return [(0, side)]
    return [(int(start), _PATCH_SIDE) for start in np.linspace(0, side - _PATCH_SIDE, _SAMPLE_PATCHES)]


class ArrayReader(SceneReader):
    """A scene in memory, [H,W,C]. With `alpha`, the last band is tagged as alpha."""

    def __init__(
        self,
        name: object,
        pixels: np.ndarray,
        radiometry: Radiometry,
        alpha: bool = False,
        read_georeference: Callable[[], Georeference | None] = lambda: None,
    ) -> None:
        super().__init__(name, pixels.shape[1], pixels.shape[0], radiometry)
        indices = [band - 1 for band in select_bands(name, radiometry.bands, pixels.shape[2])]
        self._bands = slice(len(indices)) if indices in ([0], [0, 1, 2]) else indices
        self._pixels, self._read_georeference = pixels, read_georeference
        self._has_alpha_tag = alpha and pixels.shape[2] - 1 not in indices and not pixels[..., -1].all()

    @cached_property
    def georeference(self) -> Georeference | None:
        """Read on first use, since looking for a world file costs as much as decoding a small image."""
        return self._read_georeference()

    def _read_values(self, box: Box) -> np.ndarray:
        left, top, width, height = box
        return self._pixels[top : top + height, left : left + width][..., self._bands]

    def _read_alpha(self, box: Box) -> np.ndarray:
        left, top, width, height = box
        return self._pixels[top : top + height, left : left + width, -1]

    def close(self) -> None:
        self._pixels = self._pixels[:0].copy()


def scaled_size(width: int, height: int, scale: float) -> tuple[int, int]:
    return max(1, round(width * scale)), max(1, round(height * scale))
