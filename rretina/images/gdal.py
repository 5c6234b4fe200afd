"""Opening users' rasters with GDAL, so that no code runs and nothing is fetched.

GDAL lets a file name other datasets, and opens those with any driver, the network's included. So the file itself is
opened only by a driver for plain data, and whatever it names is checked before GDAL follows it.
"""

import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError, CPLE_OutOfMemoryError
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.session import DummySession

from rretina._errors import UserError
from rretina._log import logger
from rretina.images.failures import create_damage_error, create_memory_error, create_reference_error
from rretina.images.georeference import Georeference
from rretina.images.signatures import detect_driver
from rretina.images.vrt import list_vrt_sources

# Formats that hold their own pixels, besides those of `signatures`. Not every build of GDAL has them all.
_OTHER_DRIVERS = (
    *("AAIGrid", "AVIF", "BIGGIF", "BSB", "BT", "COSAR", "DOQ1", "DOQ2", "DTED", "ECW", "EHdr", "ENVI", "FITS", "GIF"),
    *("GPKG", "GRIB", "GS7BG", "GSAG", "GSBG", "HDF5", "HDF5Image", "HEIF", "ISCE", "JPEGXL", "KEA", "KRO", "LAN"),
    *("MBTiles", "MrSID", "netCDF", "PNM", "RMF", "ROI_PAC", "RRASTER", "RST", "SAGA", "SAR_CEOS", "SRTMHGT", "TGA"),
    *("USGSDEM", "VICAR", "WEBP", "XYZ"),
)
_OPTIONS = {
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "VRT_NUM_THREADS": "1",  # Other threads would not see these options.
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # So that GDAL looks only for the sidecars that were checked.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",
}
_HEAD_BYTES = 4096
_POINTER = re.compile(rb"<(VRTDataset|GDALTileIndex|GDAL_WM|WCS_GDAL)|gdal_streamed_alg")


@contextmanager
def use_gdal(path: Path) -> Iterator[None]:
    """Call GDAL inside this. It sets the options, and words the errors."""
    try:
        with rasterio.Env(session=DummySession(), **_OPTIONS):
            yield
    except (RasterioError, CPLE_BaseError) as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, CPLE_OutOfMemoryError):
            cause = cause.__cause__
        raise (create_memory_error if cause else create_damage_error)(path) from None
    except UnicodeEncodeError:
        raise UserError(f"{path}: rasterio needs file names in UTF-8. Rename the file.") from None


def open_raster(path: Path) -> DatasetReader:
    return _open_checked(path, {path: None})


def list_raster_files(path: Path) -> list[Path]:
    """The file, and all that GDAL opens with it: a VRT's sources at any depth, masks, overviews and headers."""
    seen = {path: None}
    with _open_checked(path, seen) as raster, use_gdal(path):
        listed = [] if raster.driver == "VRT" else [Path(name) for name in raster.files[1:]]
    return list(dict.fromkeys([*seen, *listed]))


def _open_checked(path: Path, seen: dict[Path, None], named_by: Path | None = None) -> DatasetReader:
    drivers = _get_drivers(path, named_by)
    for linked in [*_find_sidecar_datasets(path), *(list_vrt_sources(path) if drivers == ["VRT"] else ())]:
        plain = linked.parent.resolve() / linked.name
        if plain not in seen:
            seen[plain] = None
            _open_checked(linked, seen, path).close()
    raster = _open(path, drivers)
    with use_gdal(path):
        overviews = raster.get_tag_item("OVERVIEW_FILE", "OVERVIEWS")
    if overviews or not raster.count:
        raster.close()
        if overviews:
            raise create_reference_error(path, f"it takes its overviews from {overviews[:200]}")
        raise UserError(f"{path}: the file holds several images, or none. Take one out with gdal_translate.")
    return raster


def _get_drivers(path: Path, named_by: Path | None) -> Sequence[str]:
    """The drivers that may open a file. One that another names must leave GDAL no choice, since we cannot say."""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise UserError(f"{path}: cannot open the image ({error.strerror}).") from None
    driver, text = detect_driver(head), head.partition(b"\0")[0]
    if driver is None and b"<VRTDataset" in text[:1024]:
        return ["VRT"]
    if named_by and (driver is None or _POINTER.search(text)):
        raise create_reference_error(
            named_by, f"it uses {path}, which is not a TIFF, JPEG 2000, NITF, IMG, PNG, JPEG or VRT"
        )
    return [driver] if driver else _OTHER_DRIVERS


def _find_sidecar_datasets(path: Path) -> list[Path]:
    """The overviews and masks beside a raster."""
    names = [f"{path}{suffix}" for suffix in (".ovr", ".OVR", ".msk", ".MSK", ".aux", ".AUX")]
    names += [f"{path.with_suffix('')}{suffix}" for suffix in (".aux", ".AUX")]
    return [Path(name) for name in names if os.path.isfile(name) and not _is_foreign_aux(Path(name))]


def _is_foreign_aux(path: Path) -> bool:
    """Other programs write `.aux` files too, which GDAL leaves alone."""
    with path.open("rb") as file:
        return path.suffix.lower() == ".aux" and not file.read(15).upper().startswith(b"EHFA_HEADER_TAG")


def open_page(path: Path, page: int) -> DatasetReader:
    """One page, counted from 1, of a TIFF that `open_raster` has accepted."""
    return _open(path, ["GTiff"], f"GTIFF_DIR:{page}:")


def _open(path: Path, drivers: Sequence[str], prefix: str = "") -> DatasetReader:
    with use_gdal(path), warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        try:
            return DatasetReader(f"{prefix}{path.absolute()}", driver=list(drivers))
        except RasterioError:
            if len(drivers) == 1:
                raise
    raise UserError(
        f"{path}: the file is not an image in a format that is read. If it is a product's index or describes a web "
        "service, name the image file itself, or make a GeoTIFF of it with gdal_translate."
    )


def read_georeference(
    raster: DatasetReader, path: Path, to_upright: Callable[[np.ndarray], np.ndarray]
) -> Georeference | None:
    """The georeference of the upright image. GDAL reads a world file, but for most formats not its `.prj`."""
    points, crs = raster.gcps if raster.transform.is_identity else ([], raster.crs)
    if (raster.transform.is_identity and not points) or raster.transform.is_degenerate:
        return None
    for prj in (path.with_suffix(".prj"), path.with_suffix(".PRJ")):
        if not crs and prj.is_file():
            try:
                crs = rasterio.CRS.from_wkt(prj.read_text(encoding="utf-8-sig", errors="replace").strip())
            except CRSError:
                logger.warning(f"{prj} is not a coordinate system in WKT, so {path.name} has no map coordinates.")
    if not crs:
        return None
    if points:
        pixels, coordinates = np.array([[(point.col, point.row), (point.x, point.y)] for point in points]).swapaxes(
            0, 1
        )
        return Georeference.from_gcps(_identify_crs(crs), to_upright(pixels), coordinates)
    origin, x_end, y_end = to_upright(np.array([[0.0, 0], [1, 0], [0, 1]]))
    orientation = rasterio.Affine(*np.column_stack([x_end - origin, y_end - origin, origin]).ravel().tolist())
    return Georeference(_identify_crs(crs), raster.transform @ ~orientation)


@lru_cache
def _identify_crs(crs: rasterio.CRS) -> rasterio.CRS:
    """Restore the EPSG code that ESRI's WKT omits. A CRS with a code or a datum shift of its own is kept."""
    code = None if re.search(r"TOWGS84|AUTHORITY\[[^]]*]]$", crs.to_wkt()) else crs.to_epsg()
    return rasterio.CRS.from_epsg(code) if code else crs
