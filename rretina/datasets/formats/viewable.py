"""Images for labelling tools, which show only 8-bit pictures and differ on EXIF rotation."""

import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from rretina._errors import UserError
from rretina.config import Radiometry
from rretina.datasets.formats.writing import image_name, in_folder
from rretina.datasets.scenes import Scene

# A little under what Pillow opens, which CVAT uses. Browsers and Qt give up not far above it.
MAX_PIXELS = 150_000_000
_SHOWS_TIFF = {"labelme": True, "cvat": True, "label-studio": False}
_PLAIN_COMPRESSIONS = ("raw", "tiff_lzw", "tiff_adobe_deflate", "tiff_deflate", "jpeg", "packbits")
_PNG_BIT_DEPTH = 24  # The offset of that byte.


def viewable_name(scene: Scene, tool: str) -> str:
    return f"{scene.name}.png" if scene.image and needs_png(scene.image, tool) else image_name(scene)


def viewable_files(scenes: Iterable[Scene], folder: str, tool: str) -> Iterator[tuple[str, Path]]:
    """Where each scene's image goes, and its source."""
    for scene in scenes:
        if scene.image:
            yield in_folder(folder, viewable_name(scene, tool)), scene.image


def is_too_large(image: Path, format: str) -> bool:
    """Whether `format` is a labelling tool's, and the image too large for it."""
    if format not in _SHOWS_TIFF:
        return False
    from rretina.images.io import image_size

    width, height = image_size(image)
    return width * height > MAX_PIXELS


def needs_png(image: Path, format: str) -> bool:
    """Whether `format` is a labelling tool's, and the tool would not show the pixels that a model sees."""
    if format not in _SHOWS_TIFF or is_too_large(image, format):
        return False
    from rretina.images.header import read_header

    header = read_header(image)
    if header.orientation != 1:
        return True
    if header.driver == "GTiff":
        return not (_SHOWS_TIFF[format] and _is_plain_tiff(image))
    if header.driver == "PNG":
        with image.open("rb") as file:
            return file.read(_PNG_BIT_DEPTH + 1)[-1] > 8
    return header.driver not in ("JPEG", "BMP")


def _is_plain_tiff(image: Path) -> bool:
    """Grey or RGB of 8 bits. A fourth band would be shown as transparency."""
    from PIL import TiffImagePlugin

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with TiffImagePlugin.TiffImageFile(image) as tiff:
                bits, compression = tiff.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE), tiff.info["compression"]
    except Exception:  # Pillow has no one error for a layout that it does not know.
        return False
    return bits in ((8,), (8, 8, 8)) and compression in _PLAIN_COMPRESSIONS


def as_png(image: Path, radiometry: Radiometry) -> bytes:
    """The upright 8-bit picture that a model sees."""
    import cv2

    from rretina.images.io import open_scene

    with open_scene(image, radiometry.for_pictures()) as scene:
        pixels = cv2.cvtColor(scene.window(0, 0, scene.width, scene.height), cv2.COLOR_RGB2BGR)
    written, encoded = cv2.imencode(".png", pixels)
    if not written:
        raise UserError(f"{image}: cannot write it as a PNG. Cut it into tiles with `rretina crop` first.")
    return encoded.tobytes()
