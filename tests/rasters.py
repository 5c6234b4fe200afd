"""Rasters, vector files and detections for the tests of maps. Importing it skips them without the geo extra."""

import numpy as np
import pytest
import shapely

from rretina.geometry import boxes_to_polygons
from rretina.images.georeference import Georeference
from rretina.structures import Detections

rasterio, pyogrio, pyproj = map(pytest.importorskip, ("rasterio", "pyogrio", "pyproj"))
Affine = rasterio.Affine

# Each is about 1,000 px of pixels that are near half a metre on the ground.
PLACES = {
    "utm": ("EPSG:32633", Affine(0.5, 0, 700_000, 0, -0.5, 6_500_000)),
    "degrees at 60 north": ("EPSG:4326", Affine(5e-6, 0, 10, 0, -5e-6, 60)),
    "web mercator": ("EPSG:3857", Affine(1, 0, 1_100_000, 0, -1, 8_400_000)),
    "feet": ("EPSG:2263", Affine(1.5, 0, 980_000, 0, -1.5, 200_000)),
    "turned": ("EPSG:32756", Affine(0.4, 0.3, 334_000, 0.3, -0.4, 6_250_000)),
    "south up": ("EPSG:32633", Affine(0.5, 0, 300_000, 0, 0.5, 5_000_000)),
    "northing first": ("EPSG:31467", Affine(0.5, 0, 3_500_000, 0, -0.5, 5_400_000)),
    "polar": ("EPSG:3031", Affine(0.5, 0, 300_000, 0, -0.5, -1_300_000)),
    "degrees past 180": ("EPSG:4326", Affine(5e-6, 0, 179.9975, 0, -5e-6, -17)),
    "utm across 180": ("EPSG:32760", Affine(0.5, 0, 819_200, 0, -0.5, 8_118_000)),
}


def place(name):
    crs, transform = PLACES[name]
    return Georeference(rasterio.CRS.from_string(crs), transform)


def to_degrees(name, pixels):
    """Pixels [...,2] -> longitude and latitude, by pyproj."""
    crs, transform = PLACES[name]
    to_wgs84 = pyproj.Transformer.from_crs(crs, 4326, always_xy=True)
    (a, b, c, d, e, f), x, y = transform[:6], pixels[..., 0], pixels[..., 1]
    return np.stack(to_wgs84.transform(a * x + b * y + c, d * x + e * y + f), axis=-1)


def write_raster(path, pixels, where=None, driver="GTiff", **options):
    """`pixels` is [H,W,C], and `where` one of `PLACES`."""
    height, width, count = pixels.shape
    if where:
        options["crs"], options["transform"] = PLACES[where]
    with rasterio.open(path, "w", driver, width, height, count, dtype=pixels.dtype, **options) as raster:
        raster.write(pixels.transpose(2, 0, 1))
    return path


def write_shapes(path, shapes, crs="EPSG:4326", **options):
    options |= {"crs": crs, "geometry_type": "Unknown", "driver": "KML" if path.suffix == ".kml" else None}
    pyogrio.raw.write(str(path), shapely.to_wkb(shapes), [np.zeros(len(shapes))], ["depth"], **options)
    return path


def some_detections(count=40, classes=("ship", "plane")):
    """Turned boxes in 1,000 px square. The first lies at its centre."""
    random = np.random.default_rng(0)
    boxes = random.uniform((50, 50, 30, 5, -1.5), (950, 950, 90, 25, 1.5), (count, 5))
    boxes[:1, :2] = 500
    return Detections(boxes_to_polygons(boxes), np.linspace(0.9, 0.1, count), np.arange(count) % len(classes), classes)
