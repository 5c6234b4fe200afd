"""Finding image files, and the other files that belong to an image."""

import os
import sqlite3
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from rretina._errors import UserError
from rretina._files import walk
from rretina._log import logger
from rretina._messages import counted, some_of
from rretina.images.vrt import list_vrt_sources

PLAIN_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
IMAGE_SUFFIXES = (*PLAIN_SUFFIXES, ".jp2", ".j2k", ".vrt", ".ntf", ".nitf", ".img")
# A directory is not searched for these: most are previews or hold other data as often as pictures.
_OTHER_RASTER_SUFFIXES = (
    *(".arw", ".asc", ".avif", ".bil", ".bip", ".bsq", ".btf", ".cr2", ".dng", ".ecw", ".ers", ".exr", ".fits"),
    *(".geotiff", ".gif", ".grd", ".gtif", ".gtiff", ".h5", ".hdf", ".hdf5", ".he5", ".heic", ".heif", ".j2c"),
    *(".jfif", ".jpe", ".jpf", ".jpx", ".jxl", ".kea", ".mbtiles", ".nc", ".nef", ".nsf", ".pgm", ".pix", ".pnm"),
    *(".ppm", ".sdat", ".sid", ".tga", ".webp"),
)
_ENVI_SUFFIXES = ("", ".bin", ".dat", ".envi", ".raw")
_WORLD_SUFFIXES = (".wld", ".tfw", ".tifw", ".tiffw", ".pgw", ".pngw", ".jgw", ".jpgw", ".jpegw", ".bpw", ".bmpw")
_SIDECAR_SUFFIXES = (*_WORLD_SUFFIXES, ".j2w", ".prj", ".aux.xml", ".aux", ".ovr", ".msk")


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_other_raster(name: str) -> bool:
    """Whether a file's name is that of a raster that is read only when it is named."""
    return name.lower().endswith(_OTHER_RASTER_SUFFIXES)


def is_sidecar(name: str) -> bool:
    """Whether a file's name is that of one that GIS programs keep beside an image."""
    return name.lower().endswith(_SIDECAR_SUFFIXES)


def find_images(paths: Iterable[str | Path]) -> list[Path]:
    """The named files, and the images in the named directories and below, each once. It warns of rasters left out."""
    images_by_path: dict[str, Path] = {}
    skipped: list[Path] = []
    for path in map(Path, paths):
        if not path.exists():
            raise UserError(f"{path} does not exist. Name an image, or a directory of images.")
        images, others = _search_directory(path) if path.is_dir() else ([path], [])
        if not images:
            hint = f"To read {others[0]}, name the file itself." if others else "Name a directory that does."
            raise UserError(f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)}). {hint}")
        skipped += others
        for image in images:
            images_by_path.setdefault(os.path.abspath(image), image)
    if skipped := [path for path in skipped if os.path.abspath(path) not in images_by_path]:
        logger.warning(
            f"{counted(len(skipped), 'raster')} left out, for the format or as another form of images beside them: "
            f"{some_of(skipped)}. To read one, name the file itself."
        )
    return list(images_by_path.values())


def _search_directory(root: Path) -> tuple[list[Path], list[Path]]:
    """A directory's images, and the rasters that are left out. Among those is a VRT whose sources are there too."""
    rasters = [directory / name for directory, names in walk(root) for name in names if _is_raster(directory / name)]
    others = {path for path in rasters if not is_image(path.name)}
    if mosaics := [path for path in rasters if path.suffix.lower() == ".vrt"]:
        present = {path.resolve() for path in rasters if path not in others}
        for mosaic in mosaics:
            with suppress(UserError, OSError):  # Reported when it is read.
                if any(source.resolve() in present for source in list_vrt_sources(mosaic)):
                    others.add(mosaic)
    return [path for path in rasters if path not in others], sorted(others)


def _is_raster(path: Path) -> bool:
    """ENVI files and GeoPackages share their extensions with files that hold no picture."""
    if path.suffix.lower() in _ENVI_SUFFIXES:
        return os.path.isfile(f"{path}.hdr") or os.path.isfile(path.with_suffix(".hdr"))
    if path.suffix.lower() == ".gpkg":
        uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"  # Or SQLite might write beside the file.
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as package:
            return package.execute("SELECT 1 FROM gpkg_tile_matrix_set").fetchone() is not None
    return is_image(path.name) or is_other_raster(path.name)


def list_pixel_files(path: Path) -> list[Path]:
    """The files that an image's pixels come from, itself first: a VRT's sources at any depth, or an ENVI header."""
    from rretina.images.header import DECODED_DRIVERS, read_header  # Pillow is slow to import.

    if path.suffix.lower() in PLAIN_SUFFIXES or read_header(path).driver in (*DECODED_DRIVERS, "GTiff"):
        return [path]
    from rretina.images.gdal import list_raster_files

    return [file for file in list_raster_files(path) if not is_sidecar(file.name) or file.suffix.lower() == ".msk"]


def find_georeference_files(path: Path) -> list[Path]:
    """The files beside an image that say where it lies: a world file, a `.prj`, or GDAL's `.aux.xml`."""
    stem, suffix = os.path.splitext(path)
    endings = (".wld", ".prj", f"{suffix}w", f"{suffix[:2]}{suffix[-1:]}w")
    names = [f"{path}.aux.xml", *(stem + case(ending) for ending in endings for case in (str.lower, str.upper))]
    return [Path(name) for name in names if os.path.isfile(name)]


def list_scene_files(path: Path) -> list[Path]:
    """Every file that decides a scene's pixels, nodata or position, itself first. A change in any is a new scene."""
    mask = Path(f"{path}.msk")
    return list(
        dict.fromkeys([*list_pixel_files(path), *find_georeference_files(path), *([mask] if mask.is_file() else [])])
    )
