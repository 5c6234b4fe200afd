"""The errors that every reader of images gives."""

from pathlib import Path

from rretina._errors import UserError


def create_damage_error(path: Path) -> UserError:
    return UserError(f"{path}: the image is damaged or truncated. Copy or download it again, or remove it.")


def create_memory_error(path: Path) -> UserError:
    return UserError(
        f"{path}: out of memory while decoding the image. Free some memory, or save it as a tiled GeoTIFF, which is "
        "read by window."
    )


def create_reference_error(path: Path, cause: str) -> UserError:
    return UserError(
        f"{path}: {cause}. Reading an image runs no code and uses no network. If you trust the file, make a GeoTIFF of "
        "it with gdal_translate."
    )
