"""Tile files: PNG and JPEG, and the cache's own lossless form, which decodes several times as fast as PNG.

A `.zst` tile is one Zstandard frame with a checksum. Its rows come in groups of eight, of which the last is padded.
It holds the height and width as two little-endian uint32, the middle row of each group, and then each row's difference
from that middle row. The number of channels follows from its length.
"""

import io
import struct
from compression import zstd
from pathlib import Path

import cv2
import numpy as np

from rretina._errors import UserError
from rretina._files import write_file
from rretina.images.decoding import decode_bytes
from rretina.images.io import write_image

SUFFIXES = {"png": ".png", "jpeg": ".jpg", "zstd": ".zst"}
MAX_TILE_BYTES = 2**30  # More than the largest RGB tile that a config allows.
_SHAPE = struct.Struct("<II")
_ROWS_IN_GROUP = 8  # They do not build on each other, so decoding is one addition and not one for each row.
# Long matches only: in photographs short ones save nothing, and they slow decoding down.
_COMPRESSION: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.min_match: 7,
    zstd.CompressionParameter.hash_log: 8,
    zstd.CompressionParameter.checksum_flag: 1,
}


def write_tile(path: Path, pixels: np.ndarray) -> int:
    """Write uint8 [H,W,C] in the format of the path's extension, all or nothing. Returns the file's size."""
    if path.suffix != SUFFIXES["zstd"]:
        return write_image(path, pixels)
    height, width = pixels.shape[:2]
    padded = np.pad(pixels, [(0, -height % _ROWS_IN_GROUP), (0, 0), (0, 0)], "edge")
    groups = padded.reshape(-1, _ROWS_IN_GROUP, pixels[0].size)
    middles = groups[:, _ROWS_IN_GROUP // 2, None]
    stored = _SHAPE.pack(height, width) + middles.tobytes() + (groups - middles).tobytes()
    content = zstd.compress(stored, options=_COMPRESSION)
    write_file(path, content)
    return len(content)


def read_tile(path: Path) -> np.ndarray:
    """One of our own tiles as uint8 [H,W,C], without the work on headers that users' images need."""
    try:
        with io.FileIO(path) as file:  # Unbuffered, which holds the GIL for less time.
            content = file.readall()
        if str(path).endswith(SUFFIXES["zstd"]):
            return _decompress(content)
        return decode_bytes(path, content, cv2.IMREAD_COLOR)
    except (OSError, ValueError, TypeError, zstd.ZstdError) as error:
        cause = f"cannot be read ({error.strerror})" if isinstance(error, OSError) else "is damaged or truncated"
        raise UserError(f"{path}: the tile {cause}. Delete it, and run `train` or `crop` again to remake it.") from None


def _decompress(content: bytes) -> np.ndarray:
    decompressor = zstd.ZstdDecompressor()
    stored = decompressor.decompress(content, MAX_TILE_BYTES)
    if not decompressor.eof:
        raise ValueError("The frame is truncated, or longer than MAX_TILE_BYTES.")
    height, width = _SHAPE.unpack_from(stored)
    groups = -(-height // _ROWS_IN_GROUP)
    row = (len(stored) - _SHAPE.size) // (groups * (_ROWS_IN_GROUP + 1))
    middles = np.ndarray((groups, 1, row), np.uint8, stored, _SHAPE.size)
    differences = np.ndarray((groups, _ROWS_IN_GROUP, row), np.uint8, stored, _SHAPE.size + middles.size)
    pixels = np.empty((groups * _ROWS_IN_GROUP, width, row // width), np.uint8)
    padded, pixels = pixels.reshape(differences.shape), pixels[:height]
    np.add(differences, middles, padded)  # Last, since what follows it would run with cold caches.
    return pixels
