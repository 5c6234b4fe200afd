import csv
import io
import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import shapely

from rretina import UserError
from rretina.results.csv_file import format_csv, get_detection_columns, get_detection_rows
from rretina.results.map_files import write_geojson, write_geopackage
from rretina.results.map_layers import list_map_files, read_map_layers
from rretina.structures import Detections
from tests.rasters import PLACES, place, pyogrio, some_detections, to_degrees, write_raster

FOUND = some_detections(classes=("=1+1", "船, large"))
FIELDS = ["id", "scene", "class", "score", "length_m", "width_m", "area_m2", "bearing"]


def georeference_objects(name):
    return replace(FOUND, georeference=place(name))


def raster(tmp_path, where):
    return write_raster(tmp_path / f"{where}.tif", np.zeros((8, 8, 1), np.uint8), where)


def csv_rows(scene, found, georeference):
    text = format_csv([get_detection_columns(False), *get_detection_rows(scene, found, georeference)])
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_all_forms_hold_the_same_values(tmp_path):
    write_geojson(tmp_path / "a.geojson", "a", georeference_objects("feet"))
    write_geopackage(tmp_path / "a.gpkg", [("a", georeference_objects("feet"))])
    geojson, package = (pyogrio.read_dataframe(tmp_path / name) for name in ("a.geojson", "a.gpkg"))
    frame, rows = replace(FOUND, georeference=place("feet")).to_geopandas(), csv_rows("a", FOUND, place("feet"))
    assert list(package) == [*FIELDS, "geometry"] and package[FIELDS].equals(geojson[FIELDS])
    assert package.crs.to_epsg() == frame.crs.to_epsg() == 2263 and package.geom_equals(frame).all()
    assert list(package["class"]) == list(frame["class"]) and list(package["id"]) == [row["id"] for row in rows]
    for field in FIELDS[3:]:
        np.testing.assert_allclose(frame[field], package[field], atol=1e-4)
        assert [float(row[field]) for row in rows] == list(package[field])
    centres = [(float(row["longitude"]), float(row["latitude"])) for row in rows]
    np.testing.assert_allclose(centres, to_degrees("feet", FOUND.polygons.mean(axis=1)), atol=1e-7, rtol=0)


def test_to_geopandas_needs_map_coordinates_and_no_detections():
    with pytest.raises(UserError, match="no map coordinates"):
        FOUND.to_geopandas()
    assert replace(FOUND, georeference=place("utm"))[FOUND.scores > 1].to_geopandas().crs.to_epsg() == 32633


@pytest.mark.skipif(not shutil.which("ogrinfo"), reason="needs GDAL's ogrinfo")
@pytest.mark.parametrize(
    ("places", "epsg", "kind"),
    [
        (["utm", "south up"], 32633, "Polygon"),
        (["utm", "feet"], 4326, "Polygon"),
        (["utm", "degrees past 180"], 4326, "Multi Polygon"),
        ([], 4326, "Polygon"),
    ],
)
def test_ogrinfo_opens_one_layer_of_all_scenes(tmp_path, places, epsg, kind):
    scenes = [(name, georeference_objects(name)) for name in places]
    write_geopackage(tmp_path / "a.gpkg", [*scenes, *(("empty", objects[:0]) for _, objects in scenes)])
    result = subprocess.run(["ogrinfo", "-al", tmp_path / "a.gpkg"], capture_output=True, encoding="utf-8", check=True)
    assert not result.stderr and result.stdout.count("Layer name:") == 1
    for line in (f"Geometry: {kind}", f"Feature Count: {40 * len(places)}", f'ID["EPSG",{epsg}]]', "bearing: Real"):
        assert line in result.stdout
    assert result.stdout.count("class (String) = 船, large") == 20 * len(places)


def test_csv_of_an_image_without_map_coordinates():
    rows = csv_rows("a", FOUND, None)
    assert {row["length_m"] + row["longitude"] for row in rows} == {""}
    corners = [[float(row[f"{axis}{corner}"]) for corner in "1234" for axis in "xy"] for row in rows]
    np.testing.assert_allclose(corners, FOUND.polygons.reshape(-1, 8), atol=1e-3)


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1"])
def test_a_formula_stays_text_and_a_number_a_number(name):
    (row,) = csv_rows(name, Detections(-FOUND.polygons[:1], FOUND.scores[:1], FOUND.labels[:1], (name,)), None)
    assert (row["id"], row["scene"], row["class"], row["cx"]) == (f"'{name}_1", f"'{name}", f"'{name}", "-500.0")
    assert format_csv([["a;=1", 2]]) == '"a;=1",2\r\n'


def assert_same_boxes(read, written):
    assert shapely.hausdorff_distance(shapely.multipoints(read), shapely.multipoints(written)).max() < 0.02


@pytest.mark.parametrize("form", ["geojson", "gpkg in its own system", "gpkg of all"])
def test_layers_are_read_back_into_pixels(tmp_path, form):
    out = tmp_path / "out"
    out.mkdir()
    for name in PLACES:
        if form == "geojson":
            write_geojson(out / f"{name}.geojson", name, georeference_objects(name))
        elif form == "gpkg in its own system":
            write_geopackage(out / f"{name}.gpkg", [(name, georeference_objects(name))])
    if form == "gpkg of all":
        write_geopackage(out / "a.gpkg", [(name, georeference_objects(name)) for name in PLACES])
    rows = read_map_layers(list_map_files(out), {name: raster(tmp_path, name) for name in PLACES})
    assert sorted(rows.scenes[::40]) == sorted(PLACES) and rows.class_names == FOUND.class_names
    assert_same_boxes(rows.polygons, np.tile(FOUND.polygons, (len(PLACES), 1, 1)))
    assert np.array_equal(rows.labels, np.tile(FOUND.labels, len(PLACES)))
    np.testing.assert_allclose(rows.scores, np.tile(FOUND.scores, len(PLACES)), atol=1e-6)


def first_release(tmp_path, scene, /, **changes):
    """A file as the first release wrote it, with three fields."""
    geometry = shapely.Polygon(to_degrees("utm", FOUND.polygons[0])).__geo_interface__
    feature = {"type": "Feature", "geometry": geometry, "properties": {"class": "ship", "score": 1, "scene": scene}}
    changed = feature | {"properties": feature["properties"] | changes}
    collection = {"type": "FeatureCollection", "format_version": 1, "features": [feature, changed]}
    (tmp_path / "a.geojson").write_text(json.dumps(collection))
    return tmp_path / "a.geojson"


@pytest.mark.parametrize("scene", ["P0001", "0001", "2024-05-01", "12:30:00"])
def test_the_first_releases_geojson_is_read(tmp_path, scene):
    rows = read_map_layers([first_release(tmp_path, scene)], {scene: raster(tmp_path, "utm")})
    assert rows.scenes == [scene, scene]
    assert_same_boxes(rows.polygons, FOUND.polygons[[0, 0]])


def test_what_cannot_be_scored_is_refused(tmp_path):
    images = {"a": raster(tmp_path, "utm")}
    for field in ("score", "class", "scene"):
        with pytest.raises(UserError, match=f"feature 2: it has no {field}"):
            read_map_layers([first_release(tmp_path, "a", **{field: None})], images)
    with pytest.raises(UserError, match="labels have no image"):
        read_map_layers([first_release(tmp_path, "a")], {"a": None})
    write_geopackage(tmp_path / "a.gpkg", [("a", georeference_objects("utm"))])
    with pytest.raises(UserError, match="both hold the scene 'a'"):
        read_map_layers(list_map_files(tmp_path), images)


@pytest.mark.parametrize("other", ["south up", "degrees past 180"])
def test_write_geopackage_gives_same_layer_in_chunks(tmp_path, monkeypatch, other):
    scenes = [(name, georeference_objects(name)) for name in ("utm", "utm", other)]
    write_geopackage(tmp_path / "whole.gpkg", scenes, {"model": "a"})
    monkeypatch.setattr("rretina.results.map_files._CHUNK_ROW_COUNT", 10)
    write_geopackage(tmp_path / "chunks.gpkg", scenes, {"model": "a"})
    whole, chunks = (pyogrio.read_dataframe(tmp_path / name) for name in ("whole.gpkg", "chunks.gpkg"))
    assert len(whole) == 120 and whole.equals(chunks)
