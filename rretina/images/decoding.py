"""PNG, JPEG and BMP files, which are decoded whole: their limits and completeness."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import simplejpeg

from rretina._errors import UserError
from rretina._log import logger
from rretina._opencv import MAX_PIXELS
from rretina.images.failures import create_damage_error, create_memory_error
from rretina.images.header import Header

MAX_SIDE = 1_000_000
_PNG_END = b"IEND\xaeB`\x82"
_JPEG_PIXELS_PER_BYTE = 8 * 64  # At the very most: a block of 8 x 8 pixels takes at least a bit.
# libjpeg reports lost pixels only as text. These messages are about cameras' quirks and variants that simplejpeg lacks.
_JPEG_QUIRKS = re.compile(r": \d extraneous|Invalid SOS|subsampling|precision|color conversion")
_JPEG_SURPLUS = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")  # Not a stuffed byte, a restart marker or padding.
_JPEG_END, _START_OF_SCAN, _BASELINE_FRAMES, _PROGRESSIVE_FRAME = b"\xff\xd9", 0xDA, (0xC0, 0xC1), 0xC2
_MIN_SCAN_LOG_ODDS = 5  # Random bytes exceed it with a probability below e ** -5.
_MAX_DIRECT_JPEG_PIXELS = 2**29  # simplejpeg counts bytes in 32 bits.

cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # Failures are reported here, with the file's name.


def check_limits(path: Path, header: Header) -> None:
    """Refuse, from its header alone, an image that cannot be decoded whole."""
    size = f"{header.width:,} x {header.height:,} px"
    if header.width * header.height > MAX_PIXELS or max(header.width, header.height) > MAX_SIDE:
        raise UserError(
            f"{path}: {size} is too large: the limit for images decoded whole is "
            f"{MAX_PIXELS:,} pixels and {MAX_SIDE:,} a side. A TIFF has no limit."
        )
    if header.driver == "JPEG" and header.width * header.height > _JPEG_PIXELS_PER_BYTE * path.stat().st_size:
        raise UserError(
            f"{path}: the image is damaged or truncated: it declares {size}, which {path.stat().st_size:,} bytes "
            "cannot hold. Copy or download it again, or remove it."
        )


def decode_image(path: Path, header: Header) -> np.ndarray:
    """The upright pixels [H,W,C], in the file's own type and order of bands."""
    check_limits(path, header)
    try:
        return header.orient(decode_bytes(path, path.read_bytes(), cv2.IMREAD_UNCHANGED))
    except MemoryError:
        raise create_memory_error(path) from None


def decode_bytes(path: Path, content: bytes, flags: int) -> np.ndarray:
    """The pixels [H,W,C] of a complete file, red first. `flags` are OpenCV's."""
    if not _is_complete(content):
        raise create_damage_error(path)
    if content.startswith(b"\xff\xd8") and (pixels := _decode_jpeg(path, content, flags)) is not None:
        return pixels
    pixels = _decode_with_opencv(path, content, flags)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif pixels.shape[2] == 3 and pixels.dtype == np.uint8:
        cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=pixels)
    elif pixels.shape[2] >= 3:
        pixels[..., [0, 2]] = pixels[..., [2, 0]]
    return pixels


def _decode_jpeg(path: Path, content: bytes, flags: int, strict: bool = True) -> np.ndarray | None:
    """Decode with libjpeg's warnings as errors, since OpenCV fills lost pixels in. None leaves the file to OpenCV."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(content)
    except ValueError, KeyError:  # An unusual header, which need not mean that pixels are lost.
        return None
    try:
        if colours in ("CMYK", "YCCK") or width * height > _MAX_DIRECT_JPEG_PIXELS:
            simplejpeg.decode_jpeg(content, "GRAY", min_height=1, min_width=1, strict=strict)  # Only checks it.
            return None
        grey = colours == "Gray" and flags == cv2.IMREAD_UNCHANGED
        return np.asarray(simplejpeg.decode_jpeg(content, "GRAY" if grey else "RGB", strict=strict))
    except ValueError as error:
        if "memory" in str(error).lower():
            raise MemoryError from None
        if strict and (stripped := _strip_vendor_data(path, content)):
            return _decode_jpeg(path, stripped, flags, strict=False)
        if not _JPEG_QUIRKS.search(str(error)):
            raise UserError(
                f"{path}: the image is damaged or truncated ({error}). Copy or download it again, or, if it looks "
                "right, save it again."
            ) from None
    return None


def _strip_vendor_data(path: Path, content: bytes) -> bytes | None:
    """The file up to the end of its last scan, or None unless its only fault is vendor data after that scan."""
    if not (end := _find_end_of_scans(content)):
        return None
    stripped = content[:end] + _JPEG_END
    try:
        simplejpeg.decode_jpeg(stripped, "GRAY", min_height=1, min_width=1)
    except ValueError as error:
        if not (match := _JPEG_SURPLUS.search(str(error))):
            return None
        # Damage can also leave bytes over. Those hold no marker, and at least one in 256 of them is 0xFF.
        surplus = content[end - int(match[1]) : end]
        may_be_scan = 100 <= len(surplus) < 1000 * (surplus.count(0xFF) + 1) and len(set(surplus)) > 2
        if may_be_scan and content.startswith(_JPEG_END, end):
            if any(marker == _PROGRESSIVE_FRAME for _, marker, _ in _iterate_jpeg_segments(stripped)):
                return None  # There, a lost part of any scan ends like this.
            if _compute_scan_log_odds(content[: end - len(surplus)], surplus) > _MIN_SCAN_LOG_ODDS:
                return None
            logger.warning(f"{path}: {len(surplus):,} bytes follow its pixels. They are vendor data, or it is damaged.")
    return stripped


def _compute_scan_log_odds(decoded: bytes, surplus: bytes) -> float:
    """The log likelihood ratio that `surplus` has the byte frequencies of the `decoded` scan, against random bytes."""
    counts = np.bincount(np.frombuffer(decoded[len(decoded) // 2 :][-(1 << 20) :], np.uint8), minlength=256) + 1
    return float(np.log(256 * counts / counts.sum())[np.frombuffer(surplus, np.uint8)].sum())


def _find_end_of_scans(content: bytes) -> int | None:
    """The offset of the marker after the scan that completes the image, or None if a scan is missing."""
    missing_count = None  # Of the 64 coefficients of each component, those whose last bit is yet to come.
    for offset, marker, payload in _iterate_jpeg_segments(content):
        if missing_count == 0:
            return offset
        if marker in (*_BASELINE_FRAMES, _PROGRESSIVE_FRAME) and len(payload) > 5:
            missing_count = 64 * payload[5]
        elif marker == _START_OF_SCAN and missing_count and len(payload) > 3 and not payload[-1] & 0x0F:
            missing_count -= payload[0] * (payload[-2] - payload[-3] + 1)
    return None


def _iterate_jpeg_segments(content: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Each segment's offset, marker and payload."""
    end = 2
    while match := _JPEG_MARKER.search(content, end):
        end = match.end() + int.from_bytes(content[match.end() : match.end() + 2])
        yield match.start(), match[0][1], content[match.end() + 2 : end]


def _decode_with_opencv(path: Path, content: bytes, flags: int) -> np.ndarray:
    try:
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error as error:
        if "MAX_IMAGE" in str(error):
            raise UserError(f"{path}: OpenCV's size limit is too low. Import rretina before cv2.") from None
        if re.search("Insufficient memory|bad_alloc", str(error)):
            raise MemoryError from None
        pixels = None
    if pixels is None:
        raise create_damage_error(path)
    return pixels


def check_complete(path: Path) -> None:
    """Find a truncated PNG or JPEG without decoding it. Nearly always, its first and last bytes tell."""
    with path.open("rb") as file:
        start = file.read(4)
        file.seek(max(0, file.seek(0, os.SEEK_END) - 8))
        usual = not start.startswith((b"\x89PNG", b"\xff\xd8")) or file.read().endswith((_JPEG_END, _PNG_END))
    if not usual and not _is_complete(path.read_bytes()):
        raise create_damage_error(path)


def _is_complete(content: bytes) -> bool:
    """Whether the end marker is there; without it, OpenCV may fill the rest of a picture with grey."""
    if content.startswith(b"\x89PNG"):
        return content.rfind(_PNG_END) > 0
    if content.startswith(b"\xff\xd8"):
        # Skip the segments before the pixels, since a thumbnail in them has an end marker of its own.
        scan_offsets = (offset for offset, marker, _ in _iterate_jpeg_segments(content) if marker == _START_OF_SCAN)
        return content.rfind(_JPEG_END, next(scan_offsets, len(content))) > 0
    return bool(content)
