"""Rasters read by window through rasterio, so that memory does not grow with them."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window

from rretina._errors import UserError
from rretina.config import Radiometry
from rretina.images.failures import create_damage_error
from rretina.images.gdal import open_page, open_raster, read_georeference, use_gdal
from rretina.images.header import Header
from rretina.images.radiometry import find_rgb_bands, select_bands
from rretina.images.reader import Box, SceneReader

_COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_MIN_CACHE, _MAX_CACHE, _CACHED_ROWS = 32 << 20, 512 << 20, 1100


class RasterReader(SceneReader):
    def __init__(self, path: Path, header: Header, radiometry: Radiometry) -> None:
        super().__init__(path, header.width, header.height, radiometry)
        self._path, self._header, self._lock = path, header, threading.Lock()
        with ExitStack() as stack:
            self._raster = stack.enter_context(closing(open_raster(path)))
            with use_gdal(path):
                self.georeference = read_georeference(self._raster, path, header.to_upright)
                self._is_georeferenced_raster = self.georeference is not None
                self._select_bands(radiometry.bands, stack)
                self._inspect_bands()
                for raster, _ in self._sources:
                    self._check_complete(raster)
            self._limit_cache()
            self._open_datasets = stack.pop_all()

    def _select_bands(self, bands: Sequence[int] | None, stack: ExitStack) -> None:
        """Set `_sources`: each dataset to read, with its band numbers."""
        raster = self._raster
        # GDAL describes each page as "Page 1 (40P x 30L x 1B)". One of another size is a thumbnail or an overview.
        suffix, descriptions = f"({raster.width}P x {raster.height}L x 1B)", raster.tags(ns="SUBDATASETS").values()
        pages = [int(text.split()[1]) for text in descriptions if text.startswith("Page ") and text.endswith(suffix)]
        if raster.driver == "GTiff" and raster.count == 1 and len(pages) > 1 and not _has_palette(raster):
            selected = [sorted(pages)[band - 1] for band in select_bands(self._path, bands, len(pages))]
            self._sources = [(stack.enter_context(closing(open_page(self._path, page))), [1]) for page in selected]
            self._overrides_band_tags = True
            return
        has_colours = set(_COLOURS) <= set(raster.colorinterp)
        tagged = [raster.colorinterp.index(colour) + 1 for colour in _COLOURS] if has_colours else None
        described = find_rgb_bands(raster.descriptions) if bands is None else None
        self._overrides_band_tags = described not in (None, tagged or [1, 2, 3])
        selected = select_bands(self._path, described or tagged if bands is None else bands, raster.count)
        self._sources = [(raster, selected)]

    def _inspect_bands(self) -> None:
        raster, bands = self._sources[0]
        if len({source.dtypes[band - 1] for source, numbers in self._sources for band in numbers}) > 1:
            raise UserError(f"{self._path}: the selected bands differ in type. Convert them with gdal_translate -ot.")
        self._palette = None
        if _has_palette(raster):
            if len(bands) not in (1, 3):
                raise UserError(f"{self._path}: the image has a palette, so it cannot give the bands {bands}.")
            self._palette = np.array([colour[:3] for _, colour in sorted(raster.colormap(1).items())], np.uint8)
        # GDAL's mask trusts any alpha tag, and ignores one beside a nodata value or in a fifth band.
        flags = set(raster.mask_flag_enums[bands[0] - 1])
        nodata = [source.nodatavals[band - 1] for source, numbers in self._sources for band in numbers]
        if self._palette is None and None not in nodata:
            self._nodata = nodata
        ignored_flags = {MaskFlags.all_valid, MaskFlags.alpha}
        self._has_mask = not flags & ignored_flags and not (self._nodata and flags == {MaskFlags.nodata})
        if ColorInterp.alpha in raster.colorinterp:
            self._alpha_band = raster.colorinterp.index(ColorInterp.alpha) + 1
            description = (raster.descriptions[self._alpha_band - 1] or "").lower()
            self._has_alpha_tag = self._alpha_band not in bands and not ("nir" in description or "infra" in description)

    def _check_complete(self, raster: DatasetReader) -> None:
        """Find a truncated file now, rather than after most of its windows are used."""
        end = 0
        if raster.driver == "GTiff":
            rows, columns = raster.block_shapes[-1]
            last = f"{(raster.width - 1) // columns}_{(raster.height - 1) // rows}"
            items = (f"BLOCK_OFFSET_{last}", f"BLOCK_SIZE_{last}")
            end = sum(int(raster.get_tag_item(item, "TIFF", bidx=raster.count) or 0) for item in items)
        shape = raster.shape[::-1] if self._header.orientation > 4 else raster.shape
        if end > self._path.stat().st_size or shape != (self.height, self.width):
            raise create_damage_error(self._path)

    def _limit_cache(self) -> None:
        """GDAL would fill 5% of the memory with blocks. A striped file needs room for the strips of a row of tiles."""
        if "GDAL_CACHEMAX" not in os.environ:
            pixel_bytes = len(self._sources) * self._raster.count * self.dtype.itemsize
            # A VRT hides its sources' strips, and a block of JPEG 2000 is too slow to decode twice.
            columns = self._raster.block_shapes[0][1] if self._raster.driver == "GTiff" else 2 * self.width
            cache_bytes = _CACHED_ROWS * columns * pixel_bytes
            rasterio.env.set_gdal_config("GDAL_CACHEMAX", min(max(cache_bytes, _MIN_CACHE), _MAX_CACHE))

    def _read_planes(self, read: Callable[..., np.ndarray], bands: list[int], box: Box) -> list[np.ndarray]:
        """An upright plane [H,W] for each of `bands`. GDAL ignores the orientation tag."""
        (left, top, width, height), (x_mirrored, y_mirrored) = box, self._header.mirrored
        x, y = self.width - left - width if x_mirrored else left, self.height - top - height if y_mirrored else top
        window = Window(y, x, height, width) if self._header.orientation > 4 else Window(x, y, width, height)
        with self._lock, use_gdal(self._path):
            return list(map(self._header.orient, read(bands, window=window)))

    def _read_values(self, box: Box) -> np.ndarray:
        planes = [plane for raster, bands in self._sources for plane in self._read_planes(raster.read, bands, box)]
        if self._palette is not None:
            return self._palette.take(planes[0], axis=0, mode="clip")
        values = np.ascontiguousarray(np.stack(planes, axis=2))
        return np.abs(values) if values.dtype.kind == "c" else values

    def _read_alpha(self, box: Box) -> np.ndarray:
        return self._read_planes(self._raster.read, [self._alpha_band], box)[0]

    def _read_mask(self, box: Box) -> np.ndarray:
        if not self._has_mask:
            return super()._read_mask(box)
        raster, bands = self._sources[0]
        return np.asarray(np.any(self._read_planes(raster.read_masks, bands, box), axis=0))

    def close(self) -> None:
        with self._lock:
            self._open_datasets.close()


def _has_palette(raster: DatasetReader) -> bool:
    return bool(raster.colorinterp[0] == ColorInterp.palette)
