import json
import logging
import shutil
import zipfile

import numpy as np
import pytest
import shapely

from rretina import UserError
from rretina.images.area import read_area
from rretina.images.io import open_scene
from tests.rasters import PLACES, pyproj, to_degrees, write_raster, write_shapes

RING = shapely.box(100, 200, 400, 700) - shapely.box(200, 300, 300, 400)


def in_pixels(tmp_path, path, where="utm"):
    with open_scene(write_raster(tmp_path / "a.tif", np.zeros((1000, 1000, 1), np.uint8), where)) as scene:
        return read_area(path).in_pixels(scene)


def ring_in_degrees(where="utm"):
    return shapely.transform(RING, lambda pixels: to_degrees(where, pixels))


@pytest.mark.parametrize("where", PLACES)
def test_an_area_lands_on_its_pixels(tmp_path, where):
    area = in_pixels(tmp_path, write_shapes(tmp_path / "area.gpkg", [ring_in_degrees(where)]), where)
    assert (area ^ RING).area < 1e-3 * RING.area


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson", "fgb", "kml", "gml", "tab", "zip", "kmz"])
def test_any_vector_format_in_another_system(tmp_path, suffix):
    crs = 4326 if suffix in ("kml", "kmz") else 3857
    project = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform
    ring = shapely.transform(ring_in_degrees(), lambda points: np.column_stack(project(*points.T)))
    (tmp_path / "in").mkdir()
    plain = {"zip": "shp", "kmz": "kml"}.get(suffix, suffix)
    path = write_shapes(tmp_path / "in" / f"área.{plain}", [ring], f"EPSG:{crs}")
    path = path.parent.rename(tmp_path / "new! #1") / path.name
    if plain != suffix:
        path = tmp_path / f"area.{suffix}"
        shutil.move(shutil.make_archive(str(tmp_path / "packed"), "zip", tmp_path, "new! #1"), path)
    assert (in_pixels(tmp_path, path) ^ RING).area < 1e-3 * RING.area


@pytest.mark.parametrize("where", PLACES)
def test_the_whole_world_covers_a_scene_and_a_far_place_misses_it(tmp_path, where):
    world = write_shapes(tmp_path / "world.geojson", [shapely.box(-180, -90, 180, 90)])
    assert (shapely.box(0, 0, 1000, 1000) - in_pixels(tmp_path, world, where)).area < 0.01
    far = write_shapes(tmp_path / "far.gpkg", [shapely.box(400_000, 0, 600_000, 100_000)], "EPSG:32647")
    assert in_pixels(tmp_path, far, where).is_empty


def test_all_layers_count_and_other_shapes_are_named(tmp_path, caplog):
    left, right = (
        shapely.transform(RING & shapely.box(x, 0, x + 250, 1000), lambda pixels: to_degrees("utm", pixels))
        for x in (0, 250)
    )
    write_shapes(tmp_path / "area.gpkg", [left, shapely.Point(1, 2), None], layer="one")
    write_shapes(tmp_path / "area.gpkg", [right], layer="two")
    with caplog.at_level(logging.WARNING, "rretina"):
        assert in_pixels(tmp_path, tmp_path / "area.gpkg").area == pytest.approx(RING.area, rel=1e-3)
    assert "1 other shape" in caplog.text and "1 feature whose shape is missing" in caplog.text


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
def test_a_bad_area_is_refused_with_its_cause(tmp_path):
    metres = shapely.box(700_000, 6_000_000, 700_100, 6_000_100)
    (tmp_path / "metres.geojson").write_text(shapely.to_geojson(metres))
    (tmp_path / "cut.geojson").write_text(shapely.to_geojson(RING)[:50])
    features = [
        {"type": kind, "geometry": shapely.box(1, 2, 3, 4).__geo_interface__} for kind in ("Feature", "feature")
    ]
    (tmp_path / "untyped.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    (tmp_path / "list.json").write_text(json.dumps([1]))
    (tmp_path / "cut.gpkg").write_bytes(write_shapes(tmp_path / "whole.gpkg", [metres]).read_bytes()[:5000])
    zipfile.ZipFile(tmp_path / "empty.zip", "w").close()
    causes = {
        write_shapes(tmp_path / "points.gpkg", [shapely.Point(1, 2)]).name: "no polygons",
        write_shapes(tmp_path / "nowhere.shp", [metres], None).name: "no coordinate system",
        "metres.geojson": "do not fit",
        "cut.geojson": "cannot read",
        "cut.gpkg": "cannot read",
        "untyped.geojson": "feature 2: it lacks",
        "list.json": "not GeoJSON",
        "empty.zip": "no Shapefile",
        "missing.gpkg": "No such file",
    }
    for name, cause in causes.items():
        with pytest.raises(UserError, match=f"{name}.*{cause}"):
            read_area(tmp_path / name)
