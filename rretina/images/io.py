"""Reading and writing images. Every reader gives upright 8-bit pixels; docs/images.md has the rules."""

from pathlib import Path

import cv2
import numpy as np

from rretina._errors import UserError
from rretina._files import write_file
from rretina.config import Radiometry
from rretina.images.decoding import check_complete, check_limits, decode_image
from rretina.images.failures import create_damage_error
from rretina.images.files import find_georeference_files
from rretina.images.georeference import Georeference, Resolution
from rretina.images.header import DECODED_DRIVERS, Header, read_header
from rretina.images.reader import ArrayReader, SceneReader

MAX_SCENES_IN_FLIGHT = 4  # Decoded at once, which bounds the memory of threaded readers.
READER_VERSION = 2  # Stored with tiles. It increases when the same file and settings may give other pixels.
_JPEG_QUALITY = 95


def open_scene(source: str | Path | np.ndarray, radiometry: Radiometry = Radiometry()) -> SceneReader:
    """Open a file, or an array [H,W] or [H,W,C]."""
    if not isinstance(source, str | Path):
        return ArrayReader("The array", _convert_array(np.asarray(source), max(radiometry.bands or [0])), radiometry)
    path = Path(source)
    header = read_header(path)
    if header.driver not in DECODED_DRIVERS:
        from rretina.images.raster import RasterReader

        return RasterReader(path, header, radiometry)
    pixels = decode_image(path, header)
    if pixels.shape[:2] != (header.height, header.width):  # A damaged header can state two sizes.
        raise create_damage_error(path)
    return ArrayReader(path, pixels, radiometry, pixels.shape[2] in (2, 4), lambda: _read_georeference(path, header))


def has_reading_changed(path: Path, radiometry: Radiometry) -> bool:
    """Whether the network may get other pixels from `path` than it did with `READER_VERSION` 1."""
    if read_header(path).is_plain:
        return False
    with open_scene(path, radiometry) as scene:
        return scene.has_nodata or scene.overrides_tags


def _read_georeference(path: Path, header: Header) -> Georeference | None:
    if header.driver in DECODED_DRIVERS and not find_georeference_files(path):
        return None
    from rretina.images.gdal import open_raster, read_georeference, use_gdal

    with open_raster(path) as raster, use_gdal(path):
        return read_georeference(raster, path, header.to_upright)


def _convert_array(array: np.ndarray, last_band: int) -> np.ndarray:
    if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "buif":
        raise UserError(f"An image must be a numeric array [H,W] or [H,W,C], but got {array.dtype} {array.shape}.")
    if array.ndim == 3 and array.shape[0] <= max(4, last_band) and array.shape[2] > max(16, 2 * last_band):
        raise UserError(f"An array of shape {array.shape} has its bands first. Pass array.transpose(1, 2, 0).")
    return np.atleast_3d(array * np.uint8(255) if array.dtype == bool else array)


def image_size(path: Path) -> tuple[int, int]:
    """(width, height) without decoding. An image that is too large, or plainly cut short, is an error."""
    header = read_header(path)
    if header.driver in DECODED_DRIVERS:
        check_limits(path, header)
        check_complete(path)
    return header.width, header.height


def read_image_georeference(path: Path) -> Georeference | None:
    """Where an image lies, without decoding it."""
    return _read_georeference(path, read_header(path))


def read_resolution(path: Path) -> Resolution:
    """The size and shape of an image's pixels on the ground, without decoding it."""
    header = read_header(path)
    georeference = _read_georeference(path, header)
    return georeference.get_resolution(header.width, header.height) if georeference else Resolution()


def write_image(path: str | Path, rgb: np.ndarray) -> int:
    """Write uint8 RGB [H,W,3] in the format of the path's extension, all or nothing. Returns the file's size."""
    path = Path(path)
    options = [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY] if path.suffix.lower() in (".jpg", ".jpeg") else []
    try:
        written, encoded = cv2.imencode(path.suffix, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), options)
    except cv2.error:
        written = False
    if not written:
        raise UserError(f"{path}: cannot write a {rgb.shape[1]} x {rgb.shape[0]} image of this type. Name it .png.")
    write_file(path, encoded.tobytes())
    return encoded.size
