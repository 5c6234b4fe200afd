import json
import shutil
import subprocess
from itertools import product

import numpy as np
import pytest
from PIL import Image
from rasterio.control import GroundControlPoint

from rretina import UserError
from rretina.images.files import list_scene_files
from rretina.images.georeference import Georeference
from rretina.images.io import open_scene, read_image_georeference, read_resolution
from tests.rasters import PLACES, place, pyproj, rasterio, some_detections, to_degrees, write_raster

GEOD = pyproj.Geod(ellps="WGS84")
BLACK = np.zeros((30, 40, 3), np.uint8)


@pytest.mark.parametrize("name", PLACES)
def test_sizes_and_bearings_are_those_of_pyproj_geodesics(name):
    polygons = some_detections().polygons
    measured = place(name).measure(polygons)
    middles = to_degrees(name, (polygons + np.roll(polygons, -1, axis=1)) / 2)
    centres = to_degrees(name, polygons.mean(axis=1))
    for row, corners in enumerate(to_degrees(name, polygons)):
        sides = [GEOD.inv(*middles[row, end], *middles[row, end + 2])[2] for end in (0, 1)]
        bearing = GEOD.inv(*centres[row], *middles[row, np.argmax(sides)])[0]
        assert (measured["width_m"][row], measured["length_m"][row]) == pytest.approx(sorted(sides), rel=1e-5)
        assert measured["area_m2"][row] == pytest.approx(abs(GEOD.polygon_area_perimeter(*corners.T)[0]), rel=1e-4)
        assert (measured["bearing"][row] - bearing + 90) % 180 - 90 == pytest.approx(0, abs=1e-3)
    assert ((measured["bearing"] >= 0) & (measured["bearing"] < 180)).all()


def test_the_long_side_is_the_one_on_the_ground():
    wide_in_pixels = np.array([[[0.0, 0], [30, 0], [30, 20], [0, 20]]])
    measured = place("degrees at 60 north").measure(wide_in_pixels)
    assert measured["length_m"] == pytest.approx(11.14, abs=0.01) and np.sin(np.radians(measured["bearing"])) < 1e-6


@pytest.mark.parametrize("name", PLACES)
def test_degrees_go_back_to_their_pixels_also_after_json(name):
    pixels = some_detections().polygons
    degrees = (to_degrees(name, pixels) + 180) % 360 - 180
    stored = Georeference.from_json(json.loads(json.dumps(place(name).to_json())))
    assert stored == place(name)
    np.testing.assert_allclose(stored.to_pixels(degrees, "EPSG:4326"), pixels, atol=0.02)


@pytest.mark.parametrize(("name", "metres"), [("web mercator", 0.5), ("feet", 0.457), ("degrees at 60 north", 0.279)])
def test_the_ground_resolution_is_in_metres(tmp_path, name, metres):
    path = write_raster(tmp_path / "a.tif", BLACK, name)
    with open_scene(path) as scene:
        assert scene.resolution.gsd == read_resolution(path).gsd == pytest.approx(metres, abs=0.002)


def test_a_raster_off_the_globe_has_no_resolution_and_makes_no_map(tmp_path):
    with open_scene(write_raster(tmp_path / "a.tif", BLACK, crs="EPSG:4326", transform=PLACES["utm"][1])) as scene:
        assert scene.resolution.gsd is None
        with pytest.raises(UserError, match="coordinate system"):
            scene.require_georeference("--format gpkg")


@pytest.mark.parametrize(("image", "world"), [("png", "pgw"), ("jpg", "jgw"), ("JPG", "wld"), ("tif", "tfw")])
def test_a_world_file_and_a_prj_place_an_image(tmp_path, image, world):
    path = tmp_path / f"a.{image}"
    Image.fromarray(BLACK).save(path)
    (tmp_path / f"a.{world}").write_text("0.5\r\n0\r\n0\r\n-0.5\r\n700000.25\r\n6499999.75\r\n")
    with open_scene(path) as scene, pytest.raises(UserError, match=r"--aoi.*\.prj"):
        scene.require_georeference("--aoi")
    (tmp_path / "a.prj").write_text(pyproj.CRS(32633).to_wkt("WKT1_ESRI"))
    with open_scene(path) as scene:
        assert scene.georeference.transform == PLACES["utm"][1] and scene.georeference.crs.to_epsg() == 32633
        assert scene.georeference.to_json()["crs"].endswith('ID["EPSG",32633]]')
    assert set(list_scene_files(path)) == set(tmp_path.iterdir())


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_world_file_refers_to_the_pixels_as_stored(tmp_path, orientation):
    pixels, exif = BLACK.copy(), Image.Exif()
    pixels[3, 7], exif[274] = 255, orientation
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    (tmp_path / "a.pgw").write_text("2\n0\n0\n-2\n1\n-1\n")
    (tmp_path / "a.prj").write_text(rasterio.CRS.from_epsg(3857).to_wkt())
    with open_scene(tmp_path / "a.png") as scene:
        bright = np.argwhere(scene.window(0, 0, scene.width, scene.height)[..., 0])[0, ::-1] + 0.5
    assert tuple(read_image_georeference(tmp_path / "a.png").to_map(bright)) == (15, -7)


@pytest.mark.parametrize(
    ("crs", "step", "metres"),
    [
        ('LOCAL_CS["site",UNIT["foot",0.3048]]', 2, 0.6096),
        ('LOCAL_CS["site",UNIT["metre",1]]', 0.5, 0.5),
        ("IAU_2015:49910", 0.5, 0.5),
        ("IAU_2015:49900", 1e-5, 3_396_190 * np.radians(1e-5)),
    ],
)
def test_measure_uses_units_of_crs_without_wgs84_transform(tmp_path, crs, step, metres):
    path = write_raster(tmp_path / "a.tif", BLACK, crs=crs, transform=rasterio.Affine(step, 0, 10, 0, -step, 0))
    with open_scene(path) as scene:
        georeference = scene.require_georeference("--format gpkg")
        assert scene.resolution.gsd == pytest.approx(metres, rel=1e-4) and not georeference.has_wgs84_transform
        with pytest.raises(UserError, match="no transform to WGS 84"):
            scene.require_georeference("--format geojson", wgs84=True)
    box = np.array([[[0.0, 0], [30, 0], [30, 10], [0, 10]]])
    measures = georeference.measure(box)
    assert [*measures["length_m"], *measures["bearing"]] == pytest.approx([30 * metres, 90], rel=1e-4)
    np.testing.assert_allclose(georeference.to_pixels(georeference.to_map(box), georeference.crs), box, atol=1e-6)


def write_gcp_raster(path, transform, pixels, curvature=0):
    gcps = []
    for x, y in pixels:
        longitude, latitude = transform @ (x + curvature * y**2, y)
        gcps.append(GroundControlPoint(y, x, (longitude + 180) % 360 - 180, latitude))
    return write_raster(path, BLACK, crs="EPSG:4326", gcps=gcps)


@pytest.mark.parametrize("name", ["degrees at 60 north", "degrees past 180"])
@pytest.mark.parametrize("side_count", [2, 5])
def test_ground_control_points_measure_as_their_affine_transform(tmp_path, name, side_count):
    expected = place(name)._replace(transform=PLACES[name][1] @ rasterio.Affine.rotation(10))
    pixels = product(np.linspace(0, 1000, side_count), repeat=2)
    actual = read_image_georeference(write_gcp_raster(tmp_path / "a.tif", expected.transform, pixels))
    assert Georeference.from_json(json.loads(json.dumps(actual.to_json()))) == actual
    polygons = some_detections().polygons
    np.testing.assert_allclose(actual.to_pixels(expected.to_degrees(polygons), "EPSG:4326"), polygons, atol=0.01)
    for key, values in expected.measure(polygons).items():
        np.testing.assert_allclose(actual.measure(polygons)[key], values, rtol=1e-4)
    assert actual.measure(polygons[:0])["length_m"].shape == (0,)


@pytest.mark.skipif(not shutil.which("gdaltransform"), reason="needs gdal-bin")
def test_to_map_matches_gdaltransform_on_curved_swath(tmp_path):
    pixels = product(np.linspace(0, 1000, 5), repeat=2)
    path = write_gcp_raster(tmp_path / "a.tif", PLACES["degrees at 60 north"][1], pixels, curvature=1e-4)
    points = some_detections().polygons[:, 0]
    lines = "".join(f"{x} {y}\n" for x, y in points)
    output = subprocess.check_output(["gdaltransform", "-tps", "-output_xy", path], input=lines, text=True)
    # rasterio fits the spline from the map to pixels, and GDAL's tools the reverse. 1e-6 degrees is 0.2 px.
    np.testing.assert_allclose(read_image_georeference(path).to_map(points), np.loadtxt(output.splitlines()), 0, 1e-6)


def test_collinear_ground_control_points_give_no_georeference(tmp_path):
    path = write_gcp_raster(tmp_path / "a.tif", PLACES["degrees at 60 north"][1], [(0, 0), (5, 5), (9, 9)])
    assert read_image_georeference(path) is None
