import json
import math
from dataclasses import replace

import numpy as np
import pytest
import shapely

from rretina import UserError
from rretina.images.io import read_image_georeference
from rretina.images.reader import Georeference
from rretina.results.map_files import write_geojson
from rretina.results.map_layers import read_map_layers
from rretina.structures import Detections

rasterio = pytest.importorskip("rasterio")
Affine = rasterio.Affine

BOX = np.array([[10.0, 20], [50, 20], [50, 40], [10, 40]])


def features(tmp_path, crs, transform, polygons=(BOX,), name="ship"):
    found = Detections(
        np.reshape(polygons, (-1, 4, 2)), np.full(len(polygons), 0.5), np.zeros(len(polygons), int), (name,)
    )
    write_geojson(
        tmp_path / "a.geojson", "a", replace(found, georeference=Georeference(rasterio.CRS.from_string(crs), transform))
    )
    collection = json.loads((tmp_path / "a.geojson").read_text())
    assert collection["type"] == "FeatureCollection" and "crs" not in collection
    return collection["features"]


def shape(feature):
    return shapely.from_geojson(json.dumps(feature))


def test_web_mercator_matches_its_textbook_formula(tmp_path):
    (feature,) = features(tmp_path, "EPSG:3857", Affine(2, 0, 1_500_000, 0, -2, 6_000_000), name='a "ship"\n船')
    radius = 6378137
    for column, row in BOX:
        longitude = math.degrees((1_500_000 + 2 * column) / radius)
        latitude = math.degrees(math.atan(math.sinh((6_000_000 - 2 * row) / radius)))
        assert np.abs(np.subtract(feature["geometry"]["coordinates"][0], (longitude, latitude))).sum(1).min() < 2e-9
    assert feature["properties"].items() >= {"id": "a_1", "class": 'a "ship"\n船', "score": 0.5, "scene": "a"}.items()


@pytest.mark.parametrize("row_step", [-0.001, 0.001])
@pytest.mark.parametrize("corners", [BOX, BOX[::-1]])
def test_rings_are_closed_counterclockwise_and_longitude_first(tmp_path, row_step, corners):
    (feature,) = features(tmp_path, "EPSG:4326", Affine(0.001, 0, 120, 0, row_step, 30), [corners])
    (ring,) = feature["geometry"]["coordinates"]
    assert len(ring) == 5 and ring[0] == ring[-1] and shape(feature).exterior.is_ccw
    assert shape(feature).centroid.coords[0] == pytest.approx((120.03, 30 + 30 * row_step))


def test_a_turned_raster_is_placed_by_its_whole_transform(tmp_path):
    (feature,) = features(tmp_path, "EPSG:4326", Affine(0, 0.001, 10, 0.002, 0, 50))
    assert shape(feature).bounds == pytest.approx((10.02, 50.02, 10.04, 50.1))


def test_a_box_across_the_antimeridian_is_cut_in_two(tmp_path):
    across, beyond = features(tmp_path, "EPSG:4326", Affine(0.001, 0, 179.98, 0, -0.001, -17), [BOX, BOX + 100])
    bounds = [part.bounds for part in shape(across).geoms]
    np.testing.assert_allclose(bounds, [(179.99, -17.04, 180, -17.02), (-180, -17.04, -179.97, -17.02)])
    assert shape(beyond).bounds == pytest.approx((-179.91, -17.14, -179.87, -17.12))


def test_a_box_that_was_cut_at_the_antimeridian_is_read_back_with_its_front(tmp_path):
    scene, transform = tmp_path / "a.tif", Affine(0.001, 0, 179.97, 0, -0.001, -17)
    with rasterio.open(scene, "w", "GTiff", 64, 64, 1, "EPSG:4326", transform, "uint8") as raster:
        raster.write(np.ones((1, 64, 64), np.uint8))
    boxes = np.array([np.roll(BOX, turn, axis=0) for turn in range(4)])
    found = Detections(boxes, np.full(4, 0.5), np.zeros(4, int), ("ship",), heading_classes=("ship",))
    write_geojson(tmp_path / "a.geojson", "a", replace(found, georeference=read_image_georeference(scene)))
    assert "MultiPolygon" in (tmp_path / "a.geojson").read_text()
    np.testing.assert_allclose(read_map_layers([tmp_path / "a.geojson"], {"a": scene}).polygons, boxes, atol=0.02)


def test_no_detections_give_an_empty_collection(tmp_path):
    assert features(tmp_path, "EPSG:32633", Affine(1, 0, 500_000, 0, -1, 0), []) == []


@pytest.mark.parametrize("crs", ["EPSG:4326", 'LOCAL_CS["site",UNIT["metre",1]]'])
def test_coordinates_that_are_not_on_the_globe_are_refused(tmp_path, crs):
    with pytest.raises(UserError, match="coordinates"):
        features(tmp_path, crs, Affine(1, 0, 500_000, 0, -1, 4_000_000))
