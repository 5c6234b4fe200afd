"""What an image file says of itself before any pixel is decoded."""

import struct
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import BmpImagePlugin, Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from rretina._errors import UserError
from rretina.images.failures import create_damage_error
from rretina.images.signatures import detect_driver

DECODED_DRIVERS = ("PNG", "JPEG", "BMP")  # These are decoded whole, without rasterio.
_ORIENTATION, _PNG_BIT_DEPTH_OFFSET = 274, 24
_HEADER_READERS: dict[str | None, Callable[[BinaryIO], Image.Image]] = {
    "PNG": PngImagePlugin.PngImageFile,
    "JPEG": JpegImagePlugin.JpegImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
}
_PIXEL_LIMIT_LOCK = threading.Lock()


class Header(NamedTuple):
    """`width` and `height` are those of the upright picture, and `driver` is GDAL's name for the format."""

    width: int
    height: int
    driver: str
    orientation: int = 1  # EXIF's, from 1 to 8.
    is_plain: bool = False  # Whether it is a PNG, JPEG or BMP of at most 8 bits, without transparency.

    def to_upright(self, points: np.ndarray) -> np.ndarray:
        """Points [...,2] in the pixels as they are stored -> in the upright picture."""
        if self.orientation > 4:
            points = points[..., ::-1]
        return np.where(self.mirrored, (self.width, self.height) - points, points)

    def orient(self, pixels: np.ndarray) -> np.ndarray:
        """Pixels [H,W,...] as they are stored -> an upright view of them."""
        x_step, y_step = (-1 if mirrored else 1 for mirrored in self.mirrored)
        return (pixels.swapaxes(0, 1) if self.orientation > 4 else pixels)[::y_step, ::x_step]

    @property
    def mirrored(self) -> tuple[bool, bool]:
        """Whether x and y run backwards in the file, once an orientation above 4 has swapped them."""
        return self.orientation in (2, 3, 6, 7), self.orientation in (3, 4, 7, 8)


def read_header(path: Path) -> Header:
    try:
        file = path.open("rb")
    except OSError as error:
        raise UserError(f"{path}: cannot open the image ({error.strerror}).") from None
    with file:
        start = file.read(32)
        file.seek(0)
        driver = detect_driver(start)
        if not start:
            raise UserError(f"{path}: the file is empty. Copy or download it again, or remove it.")
        if driver not in (*DECODED_DRIVERS, "GTiff"):
            from rretina.images.gdal import open_raster

            with open_raster(path) as raster:
                return Header(raster.width, raster.height, raster.driver)
        try:
            with warnings.catch_warnings(action="ignore"):
                header = _read_tiff_header(file, start) if driver == "GTiff" else _read_pillow_header(file, start)
        except Exception:  # Pillow has no one error for a malformed header.
            raise create_damage_error(path) from None
    if min(header.width, header.height) < 1:
        raise create_damage_error(path)
    if header.orientation not in range(1, 9):
        return header._replace(orientation=1)
    return header._replace(width=header.height, height=header.width) if header.orientation > 4 else header


def _read_pillow_header(file: BinaryIO, start: bytes) -> Header:
    driver = str(detect_driver(start))
    # Pillow applies its process-wide pixel limit while it parses a JPEG header. `check_limits` applies ours.
    with _PIXEL_LIMIT_LOCK:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            image, exif = _HEADER_READERS[driver](file), Image.Exif()
        finally:
            Image.MAX_IMAGE_PIXELS = limit
    try:
        exif.load(image.info.get("exif", b""))
        orientation = exif.get(_ORIENTATION, 1)
    except SyntaxError, ValueError, struct.error:
        orientation = 1
    is_16_bit = driver == "PNG" and start[_PNG_BIT_DEPTH_OFFSET] > 8
    return Header(*image.size, driver, orientation, not (is_16_bit or image.has_transparency_data))


def _read_tiff_header(file: BinaryIO, start: bytes) -> Header:
    """GDAL reports neither the orientation tag, nor that truncation has removed pages, which may be bands."""
    # Pillow knows BigTIFF only by its little-endian signature, so the byte order is passed separately.
    signature = b"II+\0" + start[4:16] if b"+" in start[2:4] else start[:8]
    tags = TiffImagePlugin.ImageFileDirectory_v2(signature, prefix=start[:2])
    offsets = {file.seek(tags.next or 0)}
    tags.load(file)
    width, height = int(tags[TiffImagePlugin.IMAGEWIDTH]), int(tags[TiffImagePlugin.IMAGELENGTH])
    header = Header(width, height, "GTiff", tags.get(_ORIENTATION, 1))
    while tags.next and tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1) == 1:
        if tags.next in offsets:  # Pillow leaves `next` unchanged when a directory is incomplete.
            raise EOFError
        offsets.add(file.seek(tags.next))
        tags.load(file)
    return header
